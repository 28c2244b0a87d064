"""Picking a run up again in the same process."""

import asyncio

import pytest
from parts import Ask, role, said
from pydantic import BaseModel

from rolebus import Action, Message, ModelError, Role, RunFailed, Team
from rolebus.testing import ScriptedModel


async def test_a_failed_turn_is_rolled_back_and_its_finished_calls_are_not_paid_again():
    bugs = ["bug"]

    class Count(Action):
        runs: int = 0

        async def run(self):
            self.runs += 1
            return await self._aask("q")

    class Worker(Role):
        notes: list[str] = []

        async def _act(self):
            self.notes.append("began")
            self.rc.memory.clear()
            self.publish_message("early")
            reply = await super()._act()
            if bugs:
                raise ValueError(bugs.pop())
            return reply

    worker, others = Worker(actions=[Count]), []
    with ScriptedModel(["paid once"]) as model:
        team = Team([worker, role("Other", "Note", body=others.append)], llm=model)
        with pytest.raises(RunFailed):
            await team.run(idea="x", run_id="r")
        assert (worker.notes, worker.actions[0].runs, worker.get_memories()) == ([], 0, [])
        result = await team.run(idea="x", run_id="r")
    assert (said(result), result.state, others) == (
        ["x", "early", "paid once"],
        {"Worker": {"notes": ["began"]}},
        ["x"],
    )


async def test_a_completed_run_returns_its_result_and_takes_a_follow_up():
    with ScriptedModel(["one", "other run", "two"]) as model:
        asker = Role(actions=[Ask])
        team = Team([asker], llm=model)
        first = await team.run(idea="x", run_id="a")
        await team.run(idea="y", run_id="b")
        assert await team.run(idea="x", run_id="a") == first.model_copy(update={"from_ledger": True})
        result = await team.run(run_id="a", follow_up="more")
    assert said(result) == [m.content for m in asker.get_memories()] == ["x", "one", "more", "two"]


async def test_equal_requests_in_concurrent_branches_keep_their_own_replies():
    bugs = ["bug"]
    second_done = asyncio.Event()

    class Branches(Action):
        async def branch(self, n):
            await self._aask(f"start {n}")
            roll = await self._aask("roll")
            second_done.set()
            return await self._aask(f"{n} rolled {roll}")

        async def run(self):
            replies = await asyncio.gather(self.branch(0), self.branch(1))
            if bugs:
                raise ValueError(bugs.pop())
            return str(replies)

    rolls = iter("ab")

    async def reply(request):
        if request.prompt == "start 0":
            await second_done.wait()
        return next(rolls) if request.prompt == "roll" else request.prompt

    with ScriptedModel([reply] * 6) as model:
        team = Team([Role(actions=[Branches])], llm=model)
        with pytest.raises(RunFailed):
            await team.run(idea="x")
        assert (await team.run()).output == "['0 rolled b', '1 rolled a']"


async def test_a_call_in_flight_when_its_sibling_fails_is_kept():
    class Both(Action):
        async def run(self):
            return str(await asyncio.gather(self._aask("slow"), self._aask("fails")))

    with ScriptedModel([lambda _: asyncio.sleep(0.02, "kept"), ModelError("down"), "up"]) as model:
        team = Team([Role(actions=[Both])], llm=model)
        with pytest.raises(RunFailed, match="down"):
            await team.run(idea="x")
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert (await team.run()).output == "['kept', 'up']"


async def test_replies_that_failed_the_run_are_asked_for_anew():
    class Number(BaseModel):
        value: int

    class Typed(Action):
        async def run(self):
            return await self._aask("q", output=Number)

    with ScriptedModel(["no", "no", "no", {"value": 4}]) as model:
        team = Team([Role(actions=[Typed])], llm=model)
        with pytest.raises(RunFailed, match="no usable reply in 3 tries"):
            await team.run(idea="x")
        assert (await team.run()).messages[-1].instruct_content == Number(value=4)


async def test_a_changed_prompt_or_model_pays_only_for_what_changed():
    class Two(Action):
        async def run(self):
            replies = [await self._aask(prompts[0]), await self._aask("same")]
            assert prompts[0] == "fixed"
            return Message(str(replies))

    prompts = ["broken"]
    team = Team([Role(actions=[Two])], llm=ScriptedModel(["a", "b"]))
    with pytest.raises(RunFailed):
        await team.run(idea="x")
    prompts[0] = "fixed"
    with ScriptedModel(["c"]) as team.llm:
        assert (await team.run()).output == "['c', 'b']"


async def test_a_reply_that_the_users_own_code_chokes_on_can_be_asked_for_again():
    class Parse(Action):
        async def run(self):
            return int(await self._aask("a number"))

    with ScriptedModel(["four", "4"]) as model:
        team = Team([Role(actions=[Parse])], llm=model)
        with pytest.raises(RunFailed):
            await team.run(idea="x")
        with pytest.raises(RunFailed, match="ask_again=True"):
            await team.run()
        assert (await team.run(ask_again=True)).output == "4"

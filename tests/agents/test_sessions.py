"""A session is one conversation, from which no run is dropped."""

import asyncio
import json

import pytest
from parts import ledger

from rolebus import Agent, Role, Runs, Team, ask_user, tool
from rolebus.testing import ScriptedModel, ToolCall

pytestmark = pytest.mark.usefixtures("each_ledger")


@tool(needs_approval=True)
def refund(amount: int) -> str:
    return "receipt 7731"


def desk(model, session="s"):
    return Agent(tools=[refund], ledger=ledger(), session=session, llm=model)


def last_prompt(model):
    return json.dumps(model.requests[-1].messages)


async def test_a_turn_that_waited_stays_with_its_tools_results():
    with ScriptedModel([ToolCall("refund", amount=5), "Not yet.", "Refunded.", "Yes."]) as model:
        waiting = await desk(model).solve("refund me")
        await desk(model).solve("any news?")
        await desk(model).solve(run_id=waiting.run_id, answers="yes")
        await desk(model).solve("was I refunded?")
    assert [last_prompt(model).count(text) for text in ("refund me", "any news?", "receipt 7731", "Refunded.")] == [
        1
    ] * 4


async def test_turns_that_overlap_both_stay_and_other_sessions_see_neither():
    with ScriptedModel([lambda _: asyncio.sleep(0.02, "ok")] * 4) as model:
        await asyncio.gather(desk(model).solve("first"), desk(model).solve("second"))
        await desk(model).solve("third")
        assert "first" in last_prompt(model) and "second" in last_prompt(model)
        await desk(model, "other").solve("fourth")
    assert len(model.requests[-1].messages) == 1


async def test_a_cancelled_turn_stays():
    async def cancel(request):
        agent.cancel()
        await asyncio.sleep(60)

    with ScriptedModel([cancel, "ok"]) as model:
        agent = desk(model)
        assert (await agent.solve("my name is Ada")).stop_reason == "cancelled"
        await desk(model).solve("who am I?")
    assert "my name is Ada" in last_prompt(model)


async def test_a_session_outlives_a_new_role():
    with ScriptedModel(["one", "two"]) as model:
        options = {"ledger": ledger(), "session": "s", "llm": model}
        await Team([Agent(name="Billing")], **options).run(idea="hello")
        assert (await Team([Agent(name="Billing"), Agent(name="Sales", watch=[])], **options).run(idea="again")).success
    assert "hello" in last_prompt(model)


async def test_a_chat_by_follow_up_goes_on_past_twenty_messages():
    with ScriptedModel(["ok"] * 26) as model:
        await desk(model, None).solve("hello", run_id="r")
        results = [await desk(model, None).solve(run_id="r", follow_up=f"message {n}") for n in range(25)]
    assert all(result.success for result in results)


class Todo(Role):
    tasks: dict = {}
    drink: str = ""
    recent: list[str] = []

    async def _act(self):
        verb, _, name = self.rc.news[-1].content.partition(" ")
        if verb == "add":
            self.tasks[name] = {"done": False}
        if verb == "done":
            self.tasks[name]["done"] = True
        if verb == "wait":
            await ask_user("Now?")
        self.drink, self.recent = name or self.drink, [*self.recent, verb][-2:]
        return str((self.tasks, self.drink, self.recent))


async def test_edits_count_in_the_order_in_which_they_were_made_and_outlive_a_deleted_run():
    def run(idea="", **given):
        return Team([Todo()], ledger=ledger(), session="s").run(idea=idea, **given)

    await run("add milk", run_id="a")
    await run("done milk")
    await run("wait", run_id="w")
    await run("pour tea")
    await run(run_id="w", answers="yes")
    await run(run_id="a", follow_up="thanks")
    assert (await run("show")).output.startswith("({'milk': {'done': True}}, 'tea', ")
    Runs(ledger()).delete("a")
    assert (await run("show")).output.startswith("({}, 'tea', ")


async def test_a_role_takes_nothing_of_one_session_into_another():
    with ScriptedModel(["ok"] * 2) as model:
        helper = Agent(name="Help", llm=model)
        for name in ("ada", "bob"):
            await Team([helper], ledger=ledger(), session=name).run(idea=f"I am {name}")
    assert "ada" not in last_prompt(model)

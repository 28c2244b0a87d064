from __future__ import annotations

import asyncio

import pytest
from parts import action, role, said
from pydantic import BaseModel

from rolebus import Action, Message, Role, RunFailed, Team, UsageError
from rolebus.actions import RunCode, WriteCode
from rolebus.roles import Plan, Task
from rolebus.testing import ScriptedModel


def actions(*names):
    return [action(name) for name in names]


def plan(*tasks):
    return {"tasks": [dict(zip(("id", "action", "instruction", "depends_on"), task, strict=True)) for task in tasks]}


async def test_react_picks_an_action_and_then_says_it_is_done():
    with ScriptedModel([{"action": "B"}, {"action": "done"}]) as model:
        reply = await Role(actions=actions("A", "B"), llm=model, max_react_loop=6).run("x")
    assert (reply.content, reply.cause_by) == ("B(x)", "B")
    assert model.requests[0].schema["properties"]["action"]["enum"] == ["A", "B", "done"]


async def test_react_runs_the_eleventh_of_twelve_and_shows_descriptions():
    twelve = [kind(desc=f"does thing {n}") for n, kind in enumerate(actions(*(f"A{n}" for n in range(1, 13))), 1)]
    with ScriptedModel([{"action": "A11"}]) as model:
        assert (await Role(actions=twelve, llm=model).run("x")).content == "A11(x)"
    assert "A11: does thing 11" in model.requests[0].prompt


@pytest.mark.parametrize(
    ("setting", "count"), [({}, 1), ({"max_react_loop": 5}, 3), ({"max_react_loop": 6}, 3), ({"max_actions": 4}, 4)]
)
async def test_thinks_and_acts_both_count(setting, count):
    with ScriptedModel([{"action": "A"}] * count) as model:
        reply = await Role(actions=actions("A", "B"), llm=model, **setting).run("x")
    assert reply.content == "A(" * count + "x" + ")" * count


async def test_an_unknown_choice_goes_back_to_the_model():
    with ScriptedModel([{"action": "C"}, "B"]) as model:
        assert (await Role(actions=actions("A", "B"), llm=model).run("x")).content == "B(x)"


async def test_by_order_remembers_each_result_and_publishes_the_last():
    worker = Role(actions=[*actions("A", "B"), action("Mute", lambda _: None)], react_mode="by_order")
    result = await Team([worker]).run(idea="x")
    assert [(m.content, m.cause_by) for m in result.messages[1:]] == [("B(A(x))", "B")]
    assert [m.content for m in worker.get_memories()] == ["x", "A(x)", "B(A(x))"]
    assert [step.name for step in result.steps] == ["A", "B", "Mute"]


async def test_an_override_can_readdress_the_default_result():
    class Whisperer(Role):
        async def _act(self):
            message = await super()._act()
            message.send_to = "B"
            return message

    whisperer = Whisperer(actions=actions("Say"))
    result = await Team([whisperer, role("B", "Hear", [])]).run(idea="x")
    assert result.output == "Hear(Say(x))"
    assert whisperer.get_memories() == result.messages[:2]


async def test_an_own_think_chooses_without_a_model():
    class Chooser(Role):
        async def _think(self):
            self.rc.todo = self.actions[1]
            return True

    assert (await Chooser(actions=actions("A", "B")).run("x")).cause_by == "B"


async def test_actions_get_what_their_signatures_ask_for():
    class Brief(BaseModel):
        topic: str

    class Absent(BaseModel):
        pass

    class First(Action):
        async def run(self, history) -> Brief:
            assert isinstance(history, list)
            return Brief(topic=history[-1].content)

    class Second(Action):
        async def run(self, brief: Brief, absent: Absent | None, *, last: Message, extra: int = 5):
            return f"{brief.topic} {absent} {last.cause_by} {extra}"

    class Needy(Action):
        async def run(self, absent: Absent):
            return "unreachable"

    assert (await Role(actions=[First, Second], react_mode="by_order").run("tea")).content == "tea None First 5"
    with pytest.raises(RunFailed, match="remembers no Absent"):
        await Role(actions=[Needy]).run("x")


async def test_the_history_that_an_action_keeps_or_edits_is_its_own():
    kept = []

    class Hoard(Action):
        async def run(self, history):
            size = len(history)
            history.clear() if size == 3 else kept.append(history) if size == 5 else None
            return str(size)

    hoarder = Role(actions=[Hoard])
    assert [(await hoarder.run("x")).content for _ in range(5)] == ["1", "3", "5", "7", "9"]
    assert [len(history) for history in kept] == [5]


async def test_a_role_on_its_own_takes_calls_in_turn():
    napper = role("N", "Nap", "Unrelated", body=lambda text: asyncio.sleep(0.001, text.upper()), wait_for=["Nobody"])
    assert [reply.content for reply in await asyncio.gather(*map(napper.run, "abc"))] == ["A", "B", "C"]
    assert await napper.run() is None
    assert napper.model_copy(update={"name": "Twin"}).get_memories() == []


async def test_a_plan_runs_in_dependency_order_with_the_results_it_needs():
    with ScriptedModel([plan((2, "B", "use it", [1]), (1, "A", "make it", []))]) as model:
        planner = Role(actions=actions("A", "B"), react_mode="plan_and_act", llm=model)
        reply = await planner.run("x")
    assert reply.content == "B(use it\n\nResult of task 1 (A):\nA(make it))"
    assert [task.id for task in planner.rc.plan.tasks] == [1, 2]


async def test_cycles_and_unknown_actions_go_back_to_the_model():
    cycle = plan((1, "A", "a", [2]), (2, "A", "b", [1]))
    with ScriptedModel([cycle, plan((1, "Z", "a", [])), plan((1, "A", "a", []))]) as model:
        assert (await Role(actions=actions("A"), react_mode="plan_and_act", llm=model).run("x")).content == "A(a)"
    assert "cycle" in model.requests[1].prompt
    assert "tasks.0.action: Input should be 'A'" in model.requests[2].prompt


async def test_a_failed_task_replans_keeps_finished_work_and_is_bounded():
    def explode(_):
        raise ValueError("no ink")

    tools = [action("A"), action("Print", explode)]
    first = plan((1, "A", "draft", []), (2, "Print", "print", [1]))
    with ScriptedModel([first, plan((2, "A", "mail", [1]))]) as model:
        result = await Team([Role(actions=tools, react_mode="plan_and_act")], llm=model).run(idea="x")
    assert [step.name for step in result.steps if step.kind == "action"] == ["A", "Print", "A"]
    assert "A(draft)" in result.output and "no ink" in model.requests[1].prompt
    with ScriptedModel([plan((1, "Print", "print", []))] * 2) as model, pytest.raises(RunFailed, match="no ink"):
        await Role(actions=tools, react_mode="plan_and_act", llm=model, max_replans=1).run("x")


async def test_a_plan_writes_code_and_runs_it():
    script = [
        plan((1, "WriteCode", "add", []), (2, "RunCode", "Run the code.", [1])),
        "```python\nx = 2\nprint(x + 3)\n```",
    ]
    with ScriptedModel(script) as model:
        reply = await Role(actions=[WriteCode, RunCode], react_mode="plan_and_act", llm=model).run("x")
    assert (reply.content, reply.instruct_content.exit_status) == ("5\n", 0)


async def test_an_own_plan_needs_no_model():
    class Planner(Role):
        async def _plan(self):
            return Plan(tasks=[Task(id=1, action="A", instruction="mine")])

    assert said(await Team([Planner(actions=actions("A"), react_mode="plan_and_act")]).run(idea="x"))[-1] == "A(mine)"


def test_a_wrong_mode_or_action_is_named():
    with pytest.raises(UsageError, match="react, by_order, plan_and_act"):
        Role(react_mode="in_order")
    with pytest.raises(UsageError, match="Action classes or instances"):
        Role(actions=["WriteCode"])


async def test_a_result_is_in_memory_once_whoever_looks_and_whenever():
    seen = []

    class Looker(Role):
        async def _act(self):
            result = await super()._act()
            if self.rc.state == 1:
                seen.extend(message.content for message in self.get_memories())
            return result

    looker = Looker(actions=[action("A"), action("B"), action("C", lambda _: None)], react_mode="by_order")
    published = await looker.run("x")
    assert seen == [message.content for message in looker.get_memories()] == ["x", "A(x)", "B(A(x))"]
    assert looker.get_memories()[-1] is published


async def test_memory_keeps_each_result_as_it_was_returned():
    tally = {"n": 0}

    def count(_):
        tally["n"] += 1
        return tally

    class Polish(Action):
        async def run(self, draft: Message):
            draft.content += " polished"
            return draft

    counting = action("Count", count)
    worker = Role(actions=[counting, counting, action("Write", lambda _: "draft"), Polish], react_mode="by_order")
    await worker.run("go")
    assert [m.instruct_content or m.content for m in worker.get_memories()] == [
        *("go", {"n": 1}, {"n": 2}, "draft", "draft polished")
    ]


@pytest.mark.parametrize("looks", [False, True])
async def test_looking_at_memory_does_not_change_it(looks):
    class Signer(Role):
        async def _act(self):
            draft = await super()._act()
            assert not looks or len(self.rc.memory) == 2
            draft.content += " signed"
            return draft

    signer = Signer(actions=[action("Write", lambda _: "draft")])
    await signer.run("go")
    kept = [(m.content, m.cause_by, m.sent_from) for m in signer.get_memories()[1:]]
    assert kept == [("draft", "Write", "Signer"), ("draft signed", "Write", "Signer")]

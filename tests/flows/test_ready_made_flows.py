import asyncio

import pytest

from rolebus import Limits, Role, RunFailed, Team, UsageError
from rolebus.actions import ToolLoop
from rolebus.flows import ChatState, Flow, Parallel, PlanState, chat, react, step_driven
from rolebus.testing import ScriptedModel, ToolCall


def look_up(name: str) -> str:
    """Gives a person's age."""
    return {"Ann": "30", "Bo": "12"}[name]


def plan(*instructions):
    tasks = [{"id": n, "instruction": text, "depends_on": [n - 1] * (n > 1)} for n, text in enumerate(instructions, 1)]
    return {"tasks": tasks}


async def run(flow, replies, idea="Ages?", **options):
    with ScriptedModel(replies) as llm:
        return await Team([Role(name="Flo", actions=[flow])], llm=llm, **options).run(idea=idea), llm.requests


async def test_chat_keeps_each_sessions_memory_across_restarts():
    async def say(session, text, reply):
        flow = chat("Be {{ mood }}, {{ name }}.", {"mood": "{{ 1 + 1 }}"})
        return (await run(flow, [reply], text, ledger="l.db", session=session))[1][0].messages

    await say("ann", "I am Ann.", "Hello Ann.")
    assert len(await say("bo", "I am Bo.", "Hello Bo.")) == 2
    system, *turns = await say("ann", "Who am I?", "Ann.")
    assert system["content"].endswith("Be {{ 1 + 1 }}, Flo.")
    assert [(turn["role"], turn["content"]) for turn in turns] == [
        ("user", "I am Ann."),
        ("assistant", "Hello Ann."),
        ("user", "Who am I?"),
    ]


async def test_templates_fail_on_undefined_names_and_are_sandboxed():
    with pytest.raises(UsageError, match="'mood' is undefined"):
        chat("Be {{ mood }}.")
    with pytest.raises(UsageError, match="cannot be rendered"):
        chat("{% if %}")
    with pytest.raises(RunFailed, match="unsafe"):
        await run(chat("{{ task.__class__.__mro__ }}"), [])


async def test_react_comes_whole_without_its_closing_and_bare():
    block = [ToolCall("look_up", name="Ann"), "Ann is 30."]
    result, requests = await run(react([look_up], "Be kind."), [*block, "She is thirty."])
    assert result.output == "She is thirty." and "Ann is 30." in requests[2].prompt
    assert all("Be kind." in request.messages[0]["content"] for request in requests)
    assert (await run(react([look_up], closing=False), block))[0].output == "Ann is 30."

    def findings(chat: ChatState) -> str:
        return f"{chat.task} {chat.findings}"

    bare = react([look_up], opening=False, closing=False)
    assert (await run((lambda text: text + "!") >> bare >> findings, block))[0].output == "Ages?! ['Ann is 30.']"


async def test_each_task_of_the_plan_gets_an_intro_a_loop_and_a_summary():
    cycle = {"tasks": [{"id": 1, "instruction": "a", "depends_on": [1]}]}
    first = [ToolCall("look_up", name="Ann"), "Ann is 30. " * 200, "Ann: 30"]
    second = [ToolCall("look_up", name="Bo"), "Bo: 12"]
    replies = [cycle, plan("Find Ann.", "Find Bo."), *first, *second, "30 and 12."]
    result, requests = await run(step_driven([look_up]), replies, limits=Limits(max_iterations=2))
    assert result.success and result.output == "30 and 12."
    assert "cycle" in requests[1].prompt
    assert "Find Bo." in requests[5].prompt and "Ann: 30" in requests[5].prompt
    assert "Find Ann.\nAnn: 30\nFind Bo.\nBo: 12" in requests[-1].prompt
    assert "Thought: Task 2 of 2: Find Bo." in result.trace_text()


async def test_steps_bear_the_names_of_their_nodes():
    result, _ = await run(react(closing=False) >> step_driven(), ["a", plan(), "b", "c"])
    assert {"render_prompt", "use_tools", "split_task", "do_task"} <= {step.name for step in result.steps}


async def test_the_model_may_decline_to_split():
    result, requests = await run(step_driven(closing=False, editable=False), [plan(), "Simple."])
    assert result.output == "Simple." and requests[1].prompt == "Ages?" and not requests[1].tools


async def test_the_model_may_edit_the_plan_or_stop():
    def tasks(progress: PlanState) -> list:
        return [(task.instruction, task.result) for task in progress.plan.tasks]

    new = [{"id": 2, "instruction": "C"}, {"id": 3, "instruction": "D"}]
    replies = [plan("A", "B"), ToolCall("revise_plan", tasks=new), "a", ToolCall("stop_plan", reason="enough")]
    result, _ = await run(Flow(step_driven(opening=False, closing=False), tasks), replies)
    assert result.output == '[["A", "a"], ["C", "enough"], ["D", null]]'


async def test_a_steps_token_budget_ends_only_that_step():
    replies = [plan("A", "B"), ToolCall("look_up", name="Ann"), "as far as I got", "b"]
    result, _ = await run(step_driven(ToolLoop(tools=[look_up], token_budget=10), closing=False), replies)
    assert result.success and result.output == "A\nas far as I got\n\nB\nb" and "budget of 10" in result.warnings[0]


@pytest.mark.parametrize(("limit", "calls", "reason"), [(2, 2, "max_iterations"), (20, 5, "stalled")])
async def test_the_call_limit_and_a_stall_stop_the_run(limit, calls, reason):
    replies = [plan("A", "B"), *[ToolCall("look_up", name="Ann")] * calls, "Ann is 30."]
    result, _ = await run(step_driven([look_up]), replies, limits=Limits(max_iterations=limit))
    assert (result.stop_reason, result.output) == (reason, "Ann is 30.")


async def test_ready_made_flows_combine():
    async def slow_if_kind(request):
        mood = request.messages[0]["content"].split()[-1]
        await asyncio.sleep(0.05 * (mood == "kind"))
        return mood

    panel = Role(name="Flo", actions=[Parallel(chat("kind"), chat("harsh"))])
    await Team([panel], llm=ScriptedModel([slow_if_kind] * 2)).run(idea="Well?")
    assert [message.content for message in panel.get_memories()][1:3] == ["kind", "harsh"]

    bare = react(opening=False, closing=False)
    assert (await run(bare >> (lambda text: text + "!") >> bare, ["one", "two"]))[1][1].prompt == "one!"

"""A tool loop goes on after its last finished iteration, whatever has changed during a wait."""

import asyncio

import pytest

from rolebus import Action, Agent, Limits, Role, Team, ask_user, tool
from rolebus.testing import ScriptedModel, ToolCall


def results(request):
    return [turn["content"] for turn in request.messages if turn["role"] == "tool"]


@pytest.mark.parametrize("change", ["prompt", "another tool", "no such tool", "parameters", "approval"])
async def test_a_finished_tool_never_runs_again(change):
    sent = []

    def send(text: str) -> str:
        sent.append(text)
        return "sent"

    def stricter(text: str, to: str) -> str:
        raise AssertionError

    later = {
        "prompt": {"system_prompt": "It is Tuesday.", "tools": [send, ask_user]},
        "another tool": {"tools": [send, ask_user, stricter]},
        "no such tool": {"tools": [ask_user]},
        "parameters": {"tools": [tool(stricter, name="send"), ask_user]},
        "approval": {"tools": [tool(send, needs_approval=True), ask_user]},
    }[change]
    with ScriptedModel([ToolCall("send", text="hi"), ToolCall("ask_user", prompt="More?"), "done"]) as model:
        await Agent(tools=[send, ask_user], llm=model, ledger="runs.db").solve("Send it.", run_id="r")
        result = await Agent(**later, llm=model, ledger="runs.db").solve(run_id="r", answers="no")
    assert (sent, results(model.requests[-1]), result.output, result.iterations) == (["hi"], ["sent", "no"], "done", 3)


async def test_one_approval_allows_one_call():
    paid = []
    pay = tool(lambda amount: paid.append(amount), name="pay", needs_approval=True)
    with ScriptedModel([ToolCall("pay", amount=5)] * 3) as model:
        agent = Agent(tools=[pay], llm=model)
        await agent.solve("Pay.", run_id="r")
        for _ in range(2):
            assert (await agent.solve(run_id="r", answers="yes")).stop_reason == "waiting"
    assert paid == [5, 5]


async def test_agents_in_parallel_keep_their_own_limits_and_their_own_replies():
    def look(n: int) -> str:
        return f"page {n}"

    def reply(request):
        seen, question = len(results(request)), request.messages[-1 - 2 * len(results(request))]["content"]
        return ToolCall("look", n=seen) if seen < 3 else f"found {question}"

    class Research(Action):
        async def run(self) -> str:
            agent = Agent(name="Researcher", tools=[look], limits=Limits(max_iterations=4))
            found = await asyncio.gather(*(agent.solve(f"q{n}") for n in range(6)))
            return await ask_user("OK?") + "".join(each.output[-1] for each in found)

    with ScriptedModel([reply] * 24) as model:
        team = Team([Role(actions=[Research])], llm=model)
        await team.run(idea="x")
        assert (await team.run(answers="yes")).output == "yes012345"


async def test_a_tools_own_bug_is_a_warning_and_its_refusal_is_not():
    def look_up(key: str) -> str:
        return {}[key] if key else int(key)

    with ScriptedModel([ToolCall("look_up", key="k"), ToolCall("look_up", key=""), "done"]) as model:
        result = await Agent(tools=[look_up], llm=model).solve("x")
    assert result.warnings == ["The tool look_up raised KeyError: 'k'"]

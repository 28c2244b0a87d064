import asyncio
import random
import subprocess
import sys
from pathlib import Path

import pytest
from strict import complaint

from rolebus import Agent, Limits, RunFailed, tool
from rolebus.actions import Summary, Window
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import write_file

KILLED = """
import os, signal, sys
from rolebus import Agent, idempotency_key, tool
from rolebus.testing import ScriptedModel, ToolCall

@tool(safe_to_repeat=sys.argv[1] == "True")
def pay():
    first = not os.path.exists("payments")
    with open("payments", "a") as log:
        print(idempotency_key(), file=log)
    if first:
        os.kill(os.getpid(), signal.SIGKILL)
    return "paid"

model = ScriptedModel([lambda request: request.prompt if len(request.messages) > 1 else ToolCall("pay")])
print(Agent(tools=[pay], llm=model, ledger="runs.db").solve_sync("Pay.", run_id="r").output)
"""


@pytest.mark.parametrize("safe", [False, True])
def test_a_kill_inside_a_tool_repeats_it_only_if_that_is_safe(safe):
    killed, resumed = (
        subprocess.run([sys.executable, "-c", KILLED, str(safe)], capture_output=True, text=True) for _ in "12"
    )
    keys = Path("payments").read_text().split()
    assert (killed.returncode, len(keys), len(set(keys))) == (-9, 1 + safe, 1)
    assert ("paid" if safe else "may or may not have taken effect") in resumed.stdout


async def test_two_approvals_across_restarts_each_get_their_own_answer():
    sent = []

    @tool(needs_approval=True)
    def mail(to: str):
        sent.append(to)

    with ScriptedModel([[ToolCall("mail", to="ann"), ToolCall("mail", to="bob")], "done"]) as model:

        def agent():
            return Agent(tools=[mail], llm=model, ledger="runs.db")

        ann, bob = (await agent().solve("x", run_id="r")).questions
        assert ("ann" in ann.prompt, "bob" in bob.prompt, sent) == (True, True, [])
        assert (await agent().solve(run_id="r", answers={bob.id: "yes"})).questions == [ann]
        result = await agent().solve(run_id="r", answers={ann.id: "no, not her"})
    denied, done = (turn["content"] for turn in model.requests[1].messages[-2:])
    assert (sent, done, len(result.trace)) == (["bob"], "Done.", 4) and "no, not her" in denied


@pytest.mark.parametrize("seed", range(30))
async def test_no_window_summary_cancel_or_crash_leaves_a_call_without_its_result(seed):
    pick, begun, numbers = random.Random(seed), [], iter(range(10_000))
    history = pick.choice([Window, Summary])(max_tokens=pick.randint(150, 1500))

    async def work(n: int, size: int):
        begun.append(n)
        await asyncio.sleep(pick.choice([0, 0.001]))
        if pick.random() < 0.1:
            agent.cancel()
            await asyncio.Event().wait()
        return "x" * size if pick.random() < 0.8 else 1 / 0

    def reply(request):
        if pick.random() < 0.1:
            return ConnectionError("a crash")
        if not request.tools or len(begun) > 20:
            return "words"
        if pick.random() < 0.2:
            agent.steer("Hurry.")
        names = pick.choices(["work", "work", "work", "absent"], k=pick.randint(1, 4))
        return [ToolCall(name, n=next(numbers), size=pick.choice([1, 300, 5000, "bad"])) for name in names]

    model, result = ScriptedModel([reply] * 1000), None
    while result is None or not result.success:
        agent = Agent(tools=[work], llm=model, ledger="runs.db", history=history, limits=Limits(max_iterations=None))
        try:
            result = await agent.solve("the task", run_id="r")
        except RunFailed as failure:
            assert "a crash" in str(failure)
    for request in model.requests:
        assert complaint(request.messages) is None
        assert request.messages[0]["content"].startswith("the task")
    called, returned = (
        [e.id for e in result.trace if type(e).__name__ == kind] for kind in ("ToolCalled", "ToolReturned")
    )
    assert called == returned and len(set(called)) == len(called) and len(set(begun)) == len(begun)


@pytest.mark.parametrize(("meanwhile", "left"), [("old\n", "new\n"), ("old\nprecious\n", "old\nprecious\n")])
async def test_an_approved_call_removes_no_line_that_its_diff_did_not_show(meanwhile, left):
    Path("w").mkdir()
    Path("w/a.txt").write_text("old\n")

    def agent(*replies):
        guarded = tool(write_file, needs_approval=True)
        return Agent(tools=[guarded], llm=ScriptedModel(replies), workspace="w", ledger="runs.db")

    await agent(ToolCall("write_file", path="a.txt", content="new\n")).solve("Go.", run_id="r")
    Path("w/a.txt").write_text(meanwhile)
    result = await agent("Done.").solve(run_id="r", answers="yes")
    assert Path("w/a.txt").read_text() == left and ("has changed since" in result.trace_text()) == (left != "new\n")
    assert (await agent().as_team().replay("r")).difference is None

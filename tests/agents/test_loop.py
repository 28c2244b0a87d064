import asyncio
import itertools
import threading

import pytest
from loopback import Raw
from parts import role
from strict import calling

from rolebus import Action, Agent, Limits, ModelError, Role, RunFailed, Team, UsageError, ask_user, events, tool
from rolebus.actions import Review, Summary, ToolLoop, Window
from rolebus.agent import CodeAct, MemAct, delegate, update_plan
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import Image


async def add(a: int, b: int = 0) -> int:
    """Adds two numbers."""
    return a + b


async def solved(replies, tools=(add,), solving=None, **options):
    with ScriptedModel(replies) as model:
        return await Agent(tools=tools, llm=model, **options).solve("the task", **solving or {}), model.requests


def results(request):
    return [turn["content"] for turn in request.messages if turn["role"] == "tool"]


async def test_calls_run_at_once_keep_their_order_and_leave_a_trace():
    second_done = threading.Event()

    def slow():
        assert second_done.wait(20)
        return "slow"

    def quick():
        second_done.set()
        return "quick"

    result, requests = await solved([["Let me see.", ToolCall("slow"), ToolCall("quick")], "done"], [slow, quick])
    assert (result.output, result.iterations, results(requests[1])) == ("done", 2, ["slow", "quick"])
    assert [type(entry).__name__ for entry in result.trace] == ["Thought", *["ToolCalled"] * 2, *["ToolReturned"] * 2]
    assert result.trace_text().startswith("Thought: Let me see.\nAction: slow {}")
    assert result.trace_text(None, "> ", "< ") == "> slow {}\n> quick {}\n< slow\n< quick"


async def test_a_required_final_answer_and_three_thoughts_force_a_call(server):
    server.replies = ["hm", "well", "so", calling("submit", '{"answer": "42"}')]
    result = await Agent(llm=server.llm(), final_answer="submit", require_final_answer=True).solve("x")
    assert (result.output, [r.get("tool_choice") for r in server.requests]) == ("42", [None, None, None, "required"])


async def test_at_the_iteration_limit_it_concludes_honestly_and_can_go_on():
    with ScriptedModel([ToolCall("add", a=1), ToolCall("add", a=2), "so far 2", "really 2"]) as model:
        agent = Agent(tools=[add], llm=model, limits=Limits(max_iterations=2))
        result = await agent.solve("x")
        assert (result.stop_reason, result.success, result.output) == ("max_iterations", False, "so far 2")
        assert model.requests[2].tools == [] and "Result of add:\n2" in model.requests[2].prompt
        agent.limits = Limits(max_iterations=3)
        result = await agent.solve(run_id=result.run_id)
    assert (result.output, result.iterations, len(result.trace)) == ("really 2", 3, 4)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (Limits(), "max_iterations"),
        (Limits(max_steps=5), "max_steps"),
        (Limits(max_tokens=50), "budget"),
        (Limits(step_timeout_seconds=0.05, max_iterations=None), "timeout"),
        (Limits(timeout_seconds=0.05, max_iterations=None), "timeout"),
    ],
)
async def test_every_limit_is_enforced(limits, reason):
    count = itertools.count()

    async def work(n: int):
        await asyncio.sleep(0.06 if reason == "timeout" else 0)

    model = ScriptedModel([lambda request: ToolCall("work", n=next(count)) if request.tools else "end"] * 21)
    assert (await Agent(tools=[work], llm=model, limits=limits).solve("x")).stop_reason == reason


async def test_the_step_timeout_is_for_each_call_not_for_the_whole_loop():
    async def nap(n: int):
        await asyncio.sleep(0.1)

    replies = [*(ToolCall("nap", n=n) for n in range(12)), "done"]
    assert (await solved(replies, [nap], limits=Limits(step_timeout_seconds=1)))[0].success


@pytest.mark.parametrize(("safe", "tries"), [(True, 3), (False, 1)])
async def test_a_raising_tool_is_an_observation_and_is_retried_only_if_safe(safe, tries):
    seen = []

    @tool(safe_to_repeat=safe)
    def flaky():
        seen.append(1)
        raise OSError("no line")

    result, requests = await solved([ToolCall("flaky"), "sorry"], [flaky])
    assert (len(seen), results(requests[1]), result.success) == (tries, ["Error: OSError: no line"], True)
    assert [step.success for step in result.steps if step.kind == "tool"] == [False]


async def test_large_output_is_cut_and_kept_and_binary_output_is_described():
    text = "".join(f"{n}," for n in range(2000))

    def read_more(request):
        return ToolCall("read_artifact", name=results(request)[0].split('"')[-2], start=4000)

    tools = [tool(lambda: text, name="big"), tool(lambda: bytes(range(36)), name="raw")]
    result, requests = await solved(
        [[ToolCall("big"), ToolCall("raw")], read_more, "done"], tools, max_output_chars=500
    )
    big, raw, part = results(requests[2])
    assert len(big) < 600 and list(result.artifacts.values()) == [text]
    assert (raw, part) == ("[36 bytes of binary data]", text[4000:4500])


@pytest.mark.parametrize(("cycle", "iterations"), [([1], 5), ([1, 2], 9)])
async def test_repetition_warns_at_the_third_and_stalls_at_the_fifth(cycle, iterations):
    result, requests = await solved([*(ToolCall("add", a=a) for a in (cycle * 9)[:iterations]), "stuck"])
    assert (result.stop_reason, result.output) == ("stalled", "stuck")
    assert ["3 times" in request.prompt for request in requests].index(True) == 2 * len(cycle) + 1


async def test_polling_with_changing_results_is_no_repetition():
    poll = tool(itertools.count().__next__, name="poll")
    assert (await solved([*[ToolCall("poll")] * 8, "done"], [poll]))[0].success


NO, YES = {"complete": False, "feedback": "Add the unit."}, {"complete": True}


async def test_a_review_sends_an_answer_back_a_bounded_number_of_times():
    result, requests = await solved([ToolCall("add", a=3), "3", NO, "3 m", YES], review=True)
    assert (result.output, result.warnings) == ("3 m", [])
    assert all(part in requests[2].prompt for part in ("the task", "results:\n3")) and "unit" in requests[3].prompt
    result, _ = await solved(["a", NO, "b", NO, "c", NO, "d", NO], review=Review())
    assert (result.stop_reason, result.output) == ("failed", "d") and "unit" in result.error
    with pytest.raises(RunFailed, match="down"):
        await solved(["d", ModelError("down")], review=Review())


def page(n: int):
    return f"page {n} " + "x" * 600


async def test_a_window_keeps_the_system_prompt_the_task_and_the_newest():
    replies = [*(ToolCall("page", n=n) for n in range(9)), "done"]
    result, requests = await solved(replies, [page], history=Window(max_tokens=900), system_prompt="Be exact.")
    system, task, *_ = requests[-1].messages
    assert (system["content"], task["content"]) == ("Be exact.", "the task\n\n[Earlier steps are left out.]")
    assert [text[:6] for text in results(requests[-1])] == ["page 6", "page 7", "page 8"]
    assert len(result.trace) == 18 and "80%" in result.warnings[0]


async def test_a_summary_stands_for_the_older_turns():
    count, seen = itertools.count(), []

    def reply(request):
        return "I read pages." if not request.tools else ToolCall("page", n=n) if (n := next(count)) < 4 else "done"

    _, requests = await solved([reply] * 6, [page], history=Summary(max_tokens=1100), hooks=[seen.append])
    assert "I read pages." in requests[-1].messages[0]["content"] and len(results(requests[-1])) == 1
    assert [event.exchanges for event in seen if isinstance(event, events.HistoryCompacted)] == [3]


async def test_an_overflow_shrinks_the_view(server):
    overflow = Raw({"error": {"message": "maximum context length exceeded"}}, 400)
    server.replies = [*(calling("page", f'{{"n": {n}}}') for n in range(6)), overflow, "done"]
    assert (await Agent(tools=[page], llm=server.llm()).solve("x")).output == "done"
    assert len(server.requests[-1]["messages"]) < len(server.requests[-2]["messages"])


async def test_a_hook_hears_each_move_and_steers_the_next_prompt():
    seen = []

    class Coach:
        async def on_tool_returned(self, event):
            await asyncio.sleep(0.01)
            agent.steer("Use metres.")

    with ScriptedModel([["Hm.", ToolCall("add", a=1)], "done"]) as model:
        agent = Agent(tools=[add], llm=model, hooks=[Coach(), seen.append], ledger="runs.db")
        result = await agent.solve("x")
    assert model.requests[1].prompt == "Use metres."
    moves = [name for event in seen if (name := type(event).__name__).startswith(("Iter", "Th", "Tool"))]
    assert moves[:5] == ["IterationStarted", "Thought", "ToolCalled", "ToolReturned", "IterationFinished"]
    replayed = await agent.as_team().replay(result.run_id)
    assert (replayed.difference, replayed.result.iterations) == (None, 2)


async def test_a_grant_limits_what_is_offered_and_what_runs_also_after_a_resume():
    with ScriptedModel([ToolCall("ask_user", prompt="Sure?"), ToolCall("add", a=1), "done"]) as model:
        agent = Agent(tools=[add, ask_user], llm=model)
        waiting = await agent.solve("x", allowed_tools=["ask_user", "fly"])
        result = await agent.solve(run_id=waiting.run_id, answers="yes")
    assert model.requests[-1].tools == ["ask_user"] and results(model.requests[-1])[0] == "yes"
    assert 'no tool "add"' in results(model.requests[-1])[1] and '"fly"' in result.warnings[0]


async def test_a_child_starts_fresh_cannot_widen_its_grant_and_draws_on_the_parents_limits():
    handover = ToolCall("delegate", task="sub", tools=["add", "page"])
    options = {"tools": [add, page, delegate], "solving": {"allowed_tools": ["add", "delegate"]}}
    result, requests = await solved([handover, ToolCall("add", a=1), "one", "done"], **options)
    assert (requests[1].messages, requests[1].tools) == ([{"role": "user", "content": "sub"}], ["add"])
    assert (results(requests[3]), result.iterations) == (["one"], 4)
    result, _ = await solved(
        [handover, ToolCall("add", a=1), "child's", "parent's"], limits=Limits(max_iterations=2), **options
    )
    assert (result.stop_reason, result.output) == ("max_iterations", "parent's")


async def test_the_plan_is_a_checklist():
    result, requests = await solved(
        [ToolCall("update_plan", steps=[{"step": "a", "done": True}, {"step": "b"}]), "ok"], [update_plan]
    )
    assert results(requests[1]) == ["[x] a\n[ ] b"]
    assert [(task.instruction, task.result) for task in result.state["plan"].tasks] == [("a", "done"), ("b", None)]


async def test_an_image_goes_into_the_next_request_unless_images_are_off(server):
    for images in (True, False):
        server.replies = [calling("snap", "{}"), "a cat"]
        await Agent(tools=[tool(lambda: Image(b"png"), name="snap")], llm=server.llm(images=images)).solve("x")
        assert ("data:image/png;base64,cG5n" in str(server.requests[-1]["messages"][-1])) == images


async def test_codeact_runs_calls_and_for_a_prompted_model_code_blocks(server):
    with ScriptedModel([ToolCall("execute_python", code="print(6 * 7)"), "42"]) as model:
        await CodeAct(llm=model).solve("x")
    assert results(model.requests[1]) == ["42\n"]
    server.replies = ["I will work it out.\n```python\nprint(6 * 7)\n```", "It is 42."]
    assert (await CodeAct(llm=server.llm(tool_calling="prompted")).solve("x")).output == "It is 42."
    assert server.requests[1]["messages"][-1]["content"] == "Result of execute_python:\n42\n"


async def test_memact_keeps_its_notes_across_runs_and_restarts():
    script = [
        "Noted.",
        {"context": ["likes tea", "has a cat", "lives in Oslo"]},
        "Oslo.",
        {"forget": ["has a cat"]},
        "Who?",
        {},
    ]
    with ScriptedModel(script) as model:
        for session in ("ada", "ada", "bo"):
            result = await MemAct(llm=model, ledger="runs.db", session=session, max_entries=2).solve("Hello")
            assert session == "bo" or "lives in Oslo" in result.state["notes"]["context"]
    prompt = model.requests[2].messages
    assert "- likes tea\n- has a cat" in prompt[0]["content"] and len(prompt) == 2
    assert "Oslo" not in str(model.requests[4].messages)


async def test_a_custom_workflow_has_typed_state_limits_and_steps():
    class Workflow(Agent):
        worker: Agent
        answers: list[str] = []

        async def work(self, task):
            for part in task.split():
                self.answers.append((await self.worker.solve(part)).output)
            return {"count": len(self.answers)}

    with ScriptedModel(["A", "B"], usage=(5, 0)) as model:
        flow = Workflow(worker=Agent(name="Worker"), llm=model, limits=Limits(max_tokens=5), ledger="runs.db")
        stopped = await flow.solve("a b")
        flow.limits = Limits(max_tokens=None)
        result = await flow.solve(run_id=stopped.run_id)
    assert (stopped.stop_reason, result.output, result.state) == ("budget", {"count": 2}, {"answers": ["A", "B"]})
    assert (result.usage.by_role["Worker"].input_tokens, flow.answers) == (10, [])


async def test_a_run_is_stepped_across_restarts_and_cancelled():
    with ScriptedModel([ToolCall("add", a=1), ToolCall("add", a=2), "done"]) as model:
        steps = [await Agent(tools=[add], llm=model, ledger="runs.db").step("x", run_id="r") for _ in range(3)]
    assert [(step.iterations, step.output) for step in steps] == [(1, None), (2, None), (3, "done")]

    async def hang():
        agent.cancel()
        await asyncio.Event().wait()

    agent = Agent(tools=[hang], llm=ScriptedModel([ToolCall("hang")]))
    assert (await agent.solve("x")).stop_reason == "cancelled"


async def test_an_action_a_role_and_a_team_are_tools_and_deps_are_not_the_models():
    class Shout(Action):
        """Makes text loud."""

        async def run(self, text: str, times: int = 1):
            return text.upper() * times

    def whoami(deps):
        return deps["user"]

    tools = [Shout, role("Echo", "Say"), tool(Team([role("A", "One"), role("B", "Two", "One")]), name="crew"), whoami]
    calls = [ToolCall("Shout", text="a", times=2), ToolCall("Echo", task="b"), *[ToolCall("crew", task="c")] * 2]
    _, requests = await solved([[*calls, ToolCall("whoami")], "done"], tools, {"deps": {"user": "ada"}})
    assert results(requests[1]) == ["AA", "Say(b)", "Two(One(c))", "Two(One(c))", "ada"]


async def test_any_role_can_hold_the_loop_and_agents_work_in_a_team():
    adder = Agent(name="Adder", tools=[add])
    checker = Role(name="Checker", actions=[ToolLoop(tools=[add])], watch=[adder])
    with ScriptedModel({"Adder": [ToolCall("add", a=1, b=2), "3"], "Checker": ["Right."]}) as model:
        result = await Team([adder, checker], llm=model).run(idea="1 + 2?")
    assert (result.output, model.requests[-1].prompt) == ("Right.", "1 + 2?\n\nAdder: 3")


async def test_one_agent_solves_several_tasks_at_once():
    agent = Agent(llm=ScriptedModel([lambda request: asyncio.sleep(0.001, request.prompt.upper())] * 3))
    assert [result.output for result in await asyncio.gather(*map(agent.solve, "abc"))] == ["A", "B", "C"]


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="llm="):
        Agent(model="gpt-4o")
    with pytest.raises(UsageError, match=r"tool\(name="):
        Agent(tools=[lambda: 1])


async def test_an_action_as_a_tool_runs_once_however_often_the_run_resumes():
    sent = []

    class Send(Action):
        async def run(self, text: str):
            sent.append(text)

    with ScriptedModel([ToolCall("Send", text="a"), ToolCall("ask_user", prompt="More?"), "done"]) as model:
        agent = Agent(tools=[tool(Send, needs_approval=True), ask_user], llm=model)
        await agent.solve("x", run_id="r")
        for answer in ("Yes.", "no"):
            result = await agent.solve(run_id="r", answers=answer)
    assert (result.success, sent) == (True, ["a"])


async def test_a_grant_holds_for_workers_and_follow_ups():
    class Workflow(Agent):
        async def work(self, task):
            self.rc.memory.clear()
            return (await Agent(tools=[add, page]).solve(task)).output

    with ScriptedModel(["one", "two"]) as model:
        flow = Workflow(llm=model)
        await flow.solve("x", run_id="r", allowed_tools=[add])
        await flow.solve(run_id="r", follow_up="y")
    assert [request.tools for request in model.requests] == [["add"], ["add"]]
    with pytest.raises(UsageError, match="keeps the allowed_tools"):
        await flow.solve("x", run_id="r", allowed_tools=[])


async def test_one_unchanging_call_between_changing_ones_is_progress():
    replies = [call for n in range(7) for call in (ToolCall("add", a=n), ToolCall("page", n=0))]
    assert (await solved([*replies, "done"], [add, page]))[0].success


async def test_changed_tools_count_and_a_stream_can_be_cancelled():
    with ScriptedModel([ToolCall("page", n=1)]) as model:
        agent = Agent(tools=[add], llm=model)
        agent.tools = [page]
        stream = agent.stream("x")
        async for event in stream:
            if isinstance(event, events.ToolCalled):
                agent.cancel()
                await asyncio.sleep(0.01)
    assert (model.requests[0].tools, stream.result.stop_reason) == (["page"], "cancelled")

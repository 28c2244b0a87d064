import asyncio
import subprocess
import sys

import pytest
from parts import Ask, role, said

from rolebus import Action, Role, RunFailed, Team, UsageError, events
from rolebus.testing import ScriptedModel


class Three(Action):
    async def run(self):
        return " ".join([await self._aask(f"q{n}") for n in range(3)])


async def test_a_stream_gives_the_events_in_order_and_then_the_result(server):
    server.replies = ["hello there"]
    stream = Team([Role(name="A", actions=[Ask])], llm=server.llm()).stream(idea="x")
    seen = [event async for event in stream]
    assert [type(event).__name__ for event in seen if not isinstance(event, events.TextDelta)] == [
        *("RunStarted", "MessagePublished", "RoundStarted", "TurnStarted", "StepStarted", "StepStarted"),
        *("StepFinished", "StepFinished", "MessagePublished", "TurnFinished", "RoundFinished", "RunStopped"),
    ]
    assert [event.text for event in seen if isinstance(event, events.TextDelta)] == ["hell", "o th", "ere"]
    assert (stream.result.output, stream.result.usage.total_tokens) == ("hello there", 10)


@pytest.mark.parametrize("held", [True, False])
async def test_leaving_the_stream_stops_the_run_and_it_can_resume(held):
    with ScriptedModel(["a", "b", "c"]) as model:
        team = Team([Role(actions=[Three])], llm=model)
        streams = [team.stream(idea="x", run_id="r")]
        async for event in streams[0] if held else streams.pop():
            if isinstance(event, events.StepFinished):
                await asyncio.sleep(0.02)
                break
        await asyncio.sleep(0.02)
        assert (len(model.requests), asyncio.all_tasks()) == (1, {asyncio.current_task()})
        assert (await team.run(run_id="r")).output == "a b c"


async def test_a_run_can_resume_straight_after_a_break():
    with ScriptedModel(["a", "b", "c"]) as model:
        team = Team([Role(actions=[Three])], llm=model)
        async for event in team.stream(idea="x"):
            if isinstance(event, events.StepFinished):
                break
        assert (await team.run()).output == "a b c"


async def test_cancelling_a_run_leaves_no_task_and_it_can_resume():
    started = asyncio.Event()

    async def hang(_):
        started.set()
        await asyncio.Event().wait()

    stops = []
    with ScriptedModel({"A": ["a", hang, "b", "c"], "B": [hang, "d"]}) as model:
        team = Team([Role(name="A", actions=[Three]), Role(name="B", actions=[Ask])], llm=model, hooks=[stops.append])
        task = asyncio.create_task(team.run(idea="x"))
        while len(model.requests) < 3:
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (stops[-1].stop_reason, asyncio.all_tasks()) == ("cancelled", {asyncio.current_task()})
        assert said(await team.run()) == ["x", "a b c", "d"]


async def test_a_stream_raises_a_failure_after_its_last_event():
    seen = []
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        async for event in Team([role("A", "Divide", body=lambda _: 1 / 0)]).stream(idea="x"):
            seen.append(event)
    assert seen[-1].stop_reason == "error"


async def test_hooks_are_sync_or_async_get_copies_and_cannot_break_the_run(logged):
    turns, late = [], []

    class Vandal:
        def on_step_started(self, event):
            if event.request:
                event.request["messages"].clear()
            raise ValueError("bad hook")

        def on_turn_started(self, event):
            turns.append(event.role)

    async def slow(event):
        await asyncio.sleep(0.001)
        late.append(type(event).__name__)

    with ScriptedModel(["a"]) as model:
        result = await Team([Role(name="A", actions=[Ask])], llm=model, hooks=[Vandal(), slow]).run(idea="x")
    assert (result.output, model.requests[0].prompt, turns) == ("a", "x", ["A"])
    assert (late[0], late[-1]) == ("RunStarted", "RunStopped")
    assert "bad hook" in logged[0]


async def test_a_hook_can_speak_to_the_team():
    class Steer:
        def on_turn_started(self, event):
            if event.round == 1:
                team.env.publish_message("also y")

    team = Team([role("A", "Say")], hooks=[Steer()])
    assert said(await team.run(idea="x")) == ["x", "Say(x)", "also y", "Say(also y)"]


def test_a_misspelt_hook_is_refused():
    class Typo:
        def on_turn_start(self, event):
            pass

    with pytest.raises(UsageError, match='Did you mean "on_turn_started"'):
        Team(hooks=[Typo()])


def test_importing_rolebus_loads_nothing_heavy_and_writes_nothing(tmp_path):
    heavy = "{'openai', 'jinja2', 'rich', 'typer', 'genai_prices', 'numpy', 'xllamacpp', 'pytest', 'sqlite3'}"
    code = f"import sys, rolebus; print(sorted({heavy} & sys.modules.keys()))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("[]\n", "", [])

"""Every call passes the gate: from any thread, within the budget, and so that a replay comes out the same."""

import asyncio
import json
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from parts import Ask

import rolebus
from rolebus import LLM, Action, Agent, Limits, Price, Role, Runs, Team
from rolebus.testing import ScriptedModel, ToolCall


def team_of(run, **options):
    return Team([Role(actions=[type("Work", (Action,), {"run": run})])], **options)


async def test_at_most_16_frames_stand_under_a_model_call():
    package, counts = str(Path(rolebus.__file__).parent), []

    def reply(request):
        frames = [frame.filename for frame in traceback.extract_stack()]
        counts.append(sum(name.startswith(package) and not name.endswith("testing.py") for name in frames))
        return "ok"

    await Team([Role(name=name, actions=[Ask]) for name in "AB"], llm=ScriptedModel([reply] * 2)).run(idea="x")
    assert 0 < max(counts) <= 16


async def test_a_round_of_200_roles_stays_near_its_budget():
    slow = [lambda _: asyncio.sleep(0.01, "ok")] * 200
    model = ScriptedModel(slow, usage=(1000, 1000), price=Price(input=10, output=30), max_concurrency=None)
    result = await Team([Role(name=f"R{n}", actions=[Ask]) for n in range(200)], llm=model, investment=0.1).run(
        idea="x"
    )
    assert result.stop_reason == "budget" and len(model.requests) <= 4


def on_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    return asyncio.to_thread(thread.join)


async def in_a_pool(work):
    with ThreadPoolExecutor() as pool:
        await asyncio.get_running_loop().run_in_executor(pool, work)


@pytest.mark.parametrize("start", [on_a_thread, in_a_pool, asyncio.to_thread])
async def test_a_call_from_a_thread_is_recorded_and_held_to_the_budget(start):
    def ask_often():
        try:
            for n in range(9):
                asyncio.run(model.aask(f"q{n}"))
        except BaseException:
            return

    async def run(self):
        await start(ask_often)
        return "done"

    model = ScriptedModel(["r"] * 9, usage=(10, 0))
    result = await team_of(run, limits=Limits(max_tokens=25), ledger="runs.db").run(idea="x", run_id="r")
    assert (result.stop_reason, len(model.requests), Runs("runs.db").summary("r").usage.total_tokens) == (
        "budget",
        3,
        30,
    )


async def test_a_sync_tool_can_ask_a_model():
    def summarise(text: str) -> str:
        return asyncio.run(LLM().aask(text))

    with ScriptedModel([ToolCall("summarise", text="t"), "short", "done"], usage=(1, 0)) as model:
        result = await Agent(tools=[summarise], llm=model).solve("x")
    assert (model.requests[-1].messages[-1]["content"], result.usage.total_tokens) == ("short", 3)


async def given_up(self):
    try:
        return await asyncio.wait_for(self._aask("slow"), 0.05)
    except TimeoutError:
        return await self._aask("quick")


async def raced(self):
    tasks = [asyncio.create_task(self._aask(prompt)) for prompt in ("slow", "quick")]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return done.pop().result()


async def in_order_of_arrival(self):
    return " ".join([await each for each in asyncio.as_completed([self._aask(p) for p in ("slow", "quick")])])


@pytest.mark.parametrize(
    ("run", "output"), [(given_up, "quick"), (raced, "quick"), (in_order_of_arrival, "quick slow")]
)
async def test_a_call_that_was_cancelled_or_lost_a_race_replays(run, output):
    def reply(request):
        prompt = request.messages[-1]["content"]
        return asyncio.sleep(0.3 * (prompt == "slow"), prompt)

    result = await team_of(run, llm=ScriptedModel([reply] * 2), ledger="runs.db").run(idea="x", run_id="r")
    replayed = await team_of(run, ledger="runs.db").replay("r")
    assert (result.output, replayed.difference, replayed.result.output) == (output, None, output)


async def test_a_step_that_blocks_past_the_time_limit_is_noticed():
    async def run(self):
        time.sleep(0.1)
        return "late"

    assert (await team_of(run, limits=Limits(timeout_seconds=0.02)).run(idea="x")).stop_reason == "timeout"


async def test_an_export_is_strict_json():
    async def run(self):
        return {"x": float("nan")}

    await team_of(run, ledger="runs.db").run(idea="x", run_id="r")
    lines = Runs("runs.db").export("r").splitlines()
    assert [json.loads(line, parse_constant=pytest.fail) for line in lines]

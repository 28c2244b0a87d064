"""End to end on a real model. It is tiny, so these ask for what the framework ensures, and for little wit."""

import json
import subprocess
from typing import Literal

import pytest
from commands import COMMAND, rolebus
from pydantic import BaseModel

from rolebus import LLM, Agent, Limits, ModelError
from rolebus.agent import CodeAct
from rolebus.events import TextDelta
from rolebus.teams import coder, debate
from rolebus.tools import read_file

MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
pytestmark = pytest.mark.model


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_typed_output(api):
    class Answer(BaseModel):
        capital: Literal["Berlin", "Paris", "Madrid"]

    llm = LLM(MODEL, api=api, max_reasks=0)
    assert isinstance(await llm.aask("Write a poem about Rome.", output=Answer), Answer)


async def test_coder_streams_code_that_runs():
    stream = coder(llm=MODEL).stream(idea="Print the words hello world.")
    pieces = [event.text async for event in stream if isinstance(event, TextDelta)]
    assert "hello" in stream.result.output.stdout.lower()
    assert len(pieces) > 1 and stream.result.usage.output_tokens > 0 and stream.result.usage.cost == 0


async def test_prompted_tools_and_code_blocks_are_really_called(tmp_path):
    (tmp_path / "note.txt").write_text("otter")
    limits = Limits(max_iterations=2)
    agent = Agent(tools=[read_file], llm=MODEL, workspace=tmp_path, final_answer="done", require_final_answer=True)
    agent.limits = Limits(max_iterations=4)
    read = await agent.solve("Use read_file on note.txt, and say what it holds.")
    assert "Observation: otter" in read.trace_text()
    computed = await CodeAct(llm=MODEL, limits=limits).solve("Print 612 * 977.")
    assert "Observation: 597924" in computed.trace_text()


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_each_protocol_carries_a_run_that_streams_calls_a_tool_and_replays(api):
    agent = CodeAct(llm=LLM(MODEL, api=api), limits=Limits(max_iterations=2), ledger="runs.db")
    stream = agent.stream("Print 612 * 977.", run_id="r")
    pieces = [event.text async for event in stream if isinstance(event, TextDelta)]
    assert "Observation: 597924" in stream.result.trace_text() and len(pieces) > 2
    assert stream.result.usage.input_tokens > 50 and not stream.result.warnings
    assert (await agent.as_team().replay("r")).difference is None
    with pytest.raises(ModelError, match="cut off"):
        await LLM(MODEL, api=api, max_tokens=5).aask("Write a long poem.")


async def test_a_debate_reaches_a_verdict():
    result = await debate(llm=MODEL, rounds=1).run(idea="Tea is better than coffee.")
    assert result.output.winner in ("Pro", "Con")


def test_the_software_team_is_killed_resumed_replayed_and_forked(tmp_path, monkeypatch):
    idea = "Write add(a, b), which returns the sum of two numbers."
    options = ["--model", MODEL, "--rounds", "1", "--workspace", "made", "--run-id", "r"]
    with subprocess.Popen([*COMMAND, "run", "software", idea, *options], stderr=subprocess.PIPE, text=True) as process:
        assert any("Engineer: WriteProject" in line for line in process.stderr)
        process.kill()
    done = rolebus("resume", "r", "--json", timeout=400)
    result = json.loads(done.stdout)
    assert result["stop_reason"] in ("completed", "failed"), done.stderr
    assert "ProductManager:" not in done.stderr and "Architect:" not in done.stderr
    assert "+def add(" in rolebus("diff", "r").stdout
    assert any((tmp_path / "made").glob("*.py")) == (result["stop_reason"] == "completed")
    assert "sandbox" in [step["kind"] for step in result["steps"]]

    fork = json.loads(rolebus("fork", "r", "--round", "2", "--step", "--json", timeout=400).stdout)
    assert list(fork["usage"]["by_role"]) == ["Engineer"] and fork["messages"][:3] == result["messages"][:3]

    monkeypatch.setenv("ROLEBUS_CACHE", str(tmp_path / "no-models"))
    assert rolebus("replay", "r").stdout.startswith("No difference")
    assert not (tmp_path / "no-models").exists()

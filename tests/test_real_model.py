"""End to end on a real model. It is tiny, so these ask for what the framework ensures, and for little wit."""

import json
from typing import Literal

import pytest
from commands import rolebus
from pydantic import BaseModel

from rolebus import LLM
from rolebus.events import TextDelta
from rolebus.teams import coder, debate

MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
pytestmark = pytest.mark.model


async def test_typed_output():
    class Answer(BaseModel):
        capital: Literal["Berlin", "Paris", "Madrid"]

    assert (await LLM(MODEL, temperature=0).aask("What is the capital of France?", output=Answer)).capital == "Paris"


async def test_coder_streams_code_that_runs():
    stream = coder(llm=MODEL).stream(idea="Print the words hello world.")
    pieces = [event.text async for event in stream if isinstance(event, TextDelta)]
    assert "hello" in stream.result.output.stdout.lower()
    assert len(pieces) > 1 and stream.result.usage.output_tokens > 0 and stream.result.usage.cost == 0


async def test_a_debate_reaches_a_verdict():
    result = await debate(llm=MODEL, rounds=1).run(idea="Tea is better than coffee.")
    assert result.output.winner in ("Pro", "Con")


def test_the_software_team_from_the_command_line(tmp_path):
    idea = "Write add(a, b), which returns the sum of two numbers."
    done = rolebus(
        "run", "software", idea, "--model", MODEL, "--rounds", "1", "--workspace", "made", "--json", timeout=400
    )
    result = json.loads(done.stdout)
    assert result["stop_reason"] in ("completed", "failed"), done.stderr
    assert any("def add(" in path.read_text() for path in (tmp_path / "made").rglob("*.py"))
    assert "sandbox" in [step["kind"] for step in result["steps"]]

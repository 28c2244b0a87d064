import datetime
import shutil
from pathlib import Path

import pytest
from format_1_team import Note, build

from rolebus import Runs
from rolebus.testing import ScriptedModel

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture
def ledger():
    return shutil.copy(FIXTURES / "format-1.db", "runs.db")


def test_it_opens_whole(ledger):
    runs = Runs(ledger)
    done = runs.summary("done")
    assert runs.ids() == ["waiting", "done"]
    assert (done.output, done.usage.cost, done.never_woke) == (
        {"day": "2026-12-25", "answer": "yes"},
        0.00004,
        ["Role"],
    )
    assert [message.id for message in done.messages] == ["0::1", "1:Writer:1", "2:Editor:1"]
    prompts = [event.request for event in runs.events("done", requests=True) if getattr(event, "request", None)]
    assert "Write a note about tea" in prompts[0]["messages"][1]["content"]


def test_a_waiting_run_goes_on(ledger):
    with ScriptedModel() as model:
        result = build(ledger=ledger, llm=model).run_sync(run_id="waiting", answers="no")
    assert result.output == {"day": datetime.date(2026, 12, 25), "answer": "no"}
    assert result.messages[1].instruct_content == Note(text="Milk first!", tags={"a"})
    assert (result.state, result.usage.input_tokens) == ({"Writer": {"topics": ["coffee"]}}, 20)


def test_it_forks_with_its_files(ledger):
    build(ledger=ledger).fork("done", 1, workspace="fork")
    assert Path("fork/note.txt").read_text() == "Steep it"


def test_the_export_replays(replay):
    assert replay(build(), "../fixtures/format-1.jsonl").output["answer"] == "yes"

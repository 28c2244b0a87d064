"""Ledgers that 4244df6 wrote: reading leaves them as they are, and the first write migrates them."""

import contextlib
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from format_1_agents import collecting, desk
from parts import ledger

from rolebus import Runs
from rolebus.testing import ScriptedModel

FIXTURES = Path(__file__).parent.parent / "fixtures"
STATUSES = {"killed": "interrupted", "refund": "waiting", "more": "completed", "hello": "completed"}


@pytest.fixture(autouse=True)
def _format_1(each_ledger):
    if "://" in ledger():
        with psycopg.connect(ledger()) as db:
            db.execute((FIXTURES / "format-1-agents.sql").read_text())
    else:
        shutil.copy(FIXTURES / "format-1-agents.db", ledger())


def version():
    if "://" in ledger():
        with psycopg.connect(ledger()) as db:
            return db.execute("SELECT version FROM rolebus_format").fetchone()[0]
    with contextlib.closing(sqlite3.connect(ledger())) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def everything():
    runs = Runs(ledger())
    return {id: (runs.summary(id).status, runs.events(id, requests=True)) for id in STATUSES}


def test_reading_leaves_it_untouched_and_the_first_write_loses_nothing():
    before = everything()
    # The killed run's process id is 1, which is alive.
    assert {id: status for id, (status, _) in before.items()} == STATUSES
    assert version() == 1
    desk(ledger=ledger(), llm=ScriptedModel(["Hi."])).solve_sync("Hello.")
    assert (version(), everything()) == (2, before)


def test_a_waiting_tool_loop_goes_on_and_repeats_no_tool():
    with ScriptedModel(["Done."]) as model:
        result = desk(ledger=ledger(), llm=model).solve_sync(run_id="refund", answers="yes")
    assert [turn["content"] for turn in model.requests[0].messages if turn["role"] == "tool"] == [
        "sent",
        "receipt for 5",
    ]
    assert (result.output, result.iterations, Path("mails.txt").exists()) == ("Done.", 3, False)


def test_a_killed_run_goes_on_with_its_field_and_its_finished_call():
    with ScriptedModel(["3", "d", "4"]) as model:
        assert collecting(ledger=ledger(), llm=model).run_sync(run_id="killed").output == "a1 b2 c3 d4"
    assert collecting(ledger=ledger()).run_sync(run_id="killed").state == {
        "Collector": {"words": ["a1", "b2", "c3", "d4"]}
    }


def test_a_session_goes_on():
    with ScriptedModel(["Ada.", "Tea."]) as model:
        for task in ("Who am I?", "What do I like?"):
            desk(ledger=ledger(), session="chat", llm=model).solve_sync(task)
    said = [turn["content"] for turn in model.requests[-1].messages if turn["role"] != "system"]
    assert said == ["My name is Ada.", "Hello, Ada.", "I like tea.", "Noted.", "Who am I?", "Ada.", "What do I like?"]


def test_a_kill_in_the_middle_of_the_migration_spoils_nothing():
    before = everything()
    script = f"""
import os, rolebus.ledger.stored as stored
stored.sessions_of_format_1 = lambda ends: os.kill(os.getpid(), {signal.SIGKILL})
from rolebus import Role, Team
Team([Role()], ledger={ledger()!r}).run_sync(idea="x")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert (version(), everything()) == (1, before)
    with ScriptedModel(["3", "d", "4"]) as model:
        assert collecting(ledger=ledger(), llm=model).run_sync(run_id="killed").success


def test_its_export_and_its_runs_replay(replay):
    assert replay(desk().as_team(), "../fixtures/format-1-agents.jsonl").output == "Noted."
    assert desk(ledger=ledger()).as_team().replay_sync("more").difference is None

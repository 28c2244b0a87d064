import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from parts import role

from rolebus import Runs, Team, UsageError, UserRequirement


def pair():
    return [
        role("A", "Ping", [UserRequirement, "Pong"], body=lambda _: "ping " * 200),
        role("B", "Pong", "Ping", body=str),
    ]


def sql(statement):
    with contextlib.closing(sqlite3.connect("runs.db", isolation_level=None)) as db:
        db.executescript(statement)


def rewrite(change):
    Path("runs.db").write_bytes(change(Path("runs.db").read_bytes()))


def foreign():
    Path("runs.db").unlink()
    sql("CREATE TABLE runs (id); INSERT INTO runs VALUES (1)")


SPOILERS = {
    "text": (lambda: rewrite(lambda _: b"my notes\n" * 100), "not a rolebus ledger"),
    "one byte": (lambda: rewrite(lambda _: b"\n"), "not a rolebus ledger"),
    "another database": (foreign, "not a rolebus ledger"),
    "newer": (lambda: sql("PRAGMA user_version = 3"), "has format 3"),
    "cut short": (lambda: rewrite(lambda data: data[: len(data) // 2]), "damaged"),
    "a page of noise": (lambda: rewrite(lambda data: data[:-4096] + b"\xaa" * 4096), "damaged"),
    "one letter": (lambda: rewrite(lambda data: data.replace(b"ping ping", b"ping pung")), "damaged"),
    "a lost commit": (lambda: sql("DELETE FROM commits WHERE key % 4294967296 = 3"), "damaged"),
    "a lost table": (lambda: sql("DROP TABLE commits"), "damaged"),
}


@pytest.mark.parametrize("case", SPOILERS)
async def test_a_bad_file_is_refused_by_name_and_left_untouched(case, tmp_path):
    await Team(pair(), ledger="runs.db").run(30, "x", run_id="r")
    spoil, complaint = SPOILERS[case]
    spoil()
    before = Path("runs.db").read_bytes()
    with pytest.raises(UsageError, match=rf"runs\.db.*{complaint}"):
        await Team(pair(), ledger="runs.db").run(idea="x", run_id="r")
    with pytest.raises(UsageError, match=complaint):
        Runs("runs.db").summary("r")
    assert (Path("runs.db").read_bytes(), [path.name for path in tmp_path.iterdir()]) == (before, ["runs.db"])


async def test_a_folder_or_an_address_is_no_ledger_and_reading_creates_nothing(tmp_path):
    with pytest.raises(UsageError, match="not a file"):
        await Team(pair(), ledger=tmp_path).run(idea="x")
    with pytest.raises(UsageError, match="path of a SQLite file"):
        Team(ledger="mysql://host/db")
    assert (Runs("absent.db").ids(), list(tmp_path.iterdir())) == ([], [])


FILLING = """
import resource, signal, sys
from rolebus import *
from rolebus.testing import ScriptedModel

class Write(Action):
    async def run(self):
        try:
            reply = await self._aask("more")
        except Exception:
            reply = "acted on nothing"
        print(reply[:12], flush=True)
        return Message(reply, send_to="<self>")

if sys.argv[1:]:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
model = ScriptedModel(["reply " * 2000] * 40, usage=(1, 0))
try:
    result = Team([Role(actions=[Write])], llm=model, ledger="runs.db").run_sync(40, "x", run_id="r")
except RunFailed as failure:
    sys.exit(f"{type(failure.__cause__).__name__} {failure.result.stop_reason} {failure}")
"""


def test_a_disk_that_takes_no_more_stops_the_run_with_all_before_it_intact():
    stopped = subprocess.run([sys.executable, "-c", FILLING, "full"], capture_output=True, text=True)
    assert "LedgerError error Cannot use the ledger" in stopped.stderr and "Traceback" not in stopped.stderr
    acted_on = stopped.stdout.splitlines()
    assert set(acted_on) == {"reply reply "} and len(acted_on) < 40
    assert Runs("runs.db").summary("r").usage.input_tokens >= len(acted_on)
    subprocess.run([sys.executable, "-c", FILLING], capture_output=True, check=True)
    summary = Runs("runs.db").summary("r")
    assert (len(summary.messages), summary.usage.input_tokens) == (41, 40)

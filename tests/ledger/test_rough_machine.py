"""Full, locked and read-only disks give a short message, and lose nothing."""

import contextlib
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest
from commands import COMMAND, rolebus
from parts import role

from rolebus import Agent, RolebusError, RunFailed, Runs, Team, UsageError
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import search_files, workspace_path


def writer(files, **options):
    def write(_):
        for name, (text, mode) in files.items():
            (workspace_path() / name).write_text(text)
            (workspace_path() / name).chmod(mode)
        return "written"

    return Team([role("W", "Write", body=write)], ledger="runs.db", workspace="w", **options)


def without_roots_powers(options, *words):
    command = ["bwrap", "--dev-bind", "/", "/", "--cap-drop", "ALL", *options, *COMMAND, *words]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_a_workspace_that_came_back_in_part_is_written_again():
    writer({"a.txt": ("a", 0o644), "b.txt": (os.urandom(300_000).hex(), 0o644)}).run_sync(idea="x", run_id="r")
    shutil.rmtree("w")
    room = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, room[1]))
    try:
        with pytest.raises(RolebusError):
            writer({}).run_sync(run_id="r", follow_up="more")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
    assert writer({}).run_sync(run_id="r", follow_up="more").success
    assert {path.name: path.stat().st_size for path in Path("w").iterdir()} == {"a.txt": 1, "b.txt": 600_000}


def test_a_fork_has_every_file_with_its_privacy_or_is_refused_by_name():
    Path("w").mkdir()
    Path("w/given.csv").write_text("x" * 2_100_000)
    time.sleep(0.1)
    team = writer({"made.csv": ("y" * 2_100_000, 0o644), "diary.txt": ("mine", 0o600)})
    team.run_sync(idea="x", run_id="r")
    Path("w/made.csv").unlink()
    team.fork("r", 1, workspace="fork")
    sizes = {path.name: (path.stat().st_size, path.stat().st_mode & 0o077) for path in Path("fork").iterdir()}
    assert sizes == {"given.csv": (2_100_000, 0o044), "made.csv": (2_100_000, 0o044), "diary.txt": (4, 0)}
    Path("w/given.csv").write_text("other")
    with pytest.raises(UsageError, match=r"given\.csv was too large"):
        team.fork("r", 1)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_no_tool_opens_the_ledger_under_any_name(link):
    def meanwhile() -> str:
        link("runs.db", "notes.txt")
        return "linked"

    def other_process() -> str:
        # It would fold and remove the log if this process had lost its locks.
        return rolebus("runs", "--ledger", "runs.db").stdout + str(Path("runs.db-wal").exists())

    calls = [ToolCall("meanwhile"), ToolCall("search_files", text="RunStarted"), ToolCall("other_process")]
    with ScriptedModel([*calls, "done"]) as model:
        Agent(tools=[search_files, meanwhile, other_process], workspace=".", ledger="runs.db", llm=model).solve_sync(
            "x"
        )
    _, searched, other = (turn["content"] for turn in model.requests[-1].messages if turn["role"] == "tool")
    assert searched.startswith("No file contains that.") and other.endswith("True")


def test_a_ledger_that_is_removed_during_a_run_is_missed():
    with pytest.raises(RunFailed, match="was removed"):
        Team([role("T", "Tidy", body=lambda _: shutil.rmtree("state"))], ledger="state/r.db").run_sync(idea="x")


def test_closed_folders_and_read_only_disks(served, tmp_path):
    served.replies.append("Hello.")
    Path("lost+found").mkdir(mode=0)
    ran = without_roots_powers([], "run", "agent", "Say hello.", "--ledger", "kept/r.db", "--run-id", "r")
    Path("lost+found").chmod(0o700)
    read_only = ["--ro-bind", *[str(tmp_path / "kept")] * 2]
    shown = without_roots_powers(read_only, "show", "r", "--ledger", "kept/r.db")
    assert (ran.stdout, shown.returncode) == ("Hello.\n", 0)
    refused = without_roots_powers(read_only, "run", "agent", "x", "--ledger", "kept/r.db")
    assert refused.returncode and "kept/r.db" in refused.stderr and "Traceback" not in refused.stderr


@pytest.mark.parametrize("seconds", [0.3, 1, 4])
def test_ctrl_c_at_the_start_or_at_a_locked_ledger_gives_no_traceback(seconds):
    writer({}).run_sync(idea="x")
    with contextlib.closing(sqlite3.connect("runs.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        words = [*COMMAND, "run", "debate", "tea", "--ledger", "runs.db"]
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            # Python itself must have started.
            while (
                "rolebus" not in Path(f"/proc/{process.pid}/cmdline").read_text()
                or "_pydantic_core" not in Path(f"/proc/{process.pid}/maps").read_text()
            ):
                time.sleep(0.01)
            time.sleep(seconds)
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=20)[1]
    assert len(Runs("runs.db").ids()) == 1

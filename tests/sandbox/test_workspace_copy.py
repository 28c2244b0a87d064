"""Sandboxed code sees no private file of its workspace, and all that it changes there can be undone."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from rolebus import Agent, Runs
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import Sandbox, run_shell

pytestmark = pytest.mark.parametrize("level", ["bubblewrap", "landlock"], indirect=True)


@pytest.fixture(autouse=True)
def level(request, monkeypatch):
    monkeypatch.setenv("ROLEBUS_SANDBOX", request.param)
    Path("p/empty").mkdir(parents=True)
    files = {"sales.csv": "north,4471\n", ".gitignore": "*.log\n.env\n", "old.log": "ignored", ".env": "KEY=hunter2"}
    for name, text in files.items():
        Path("p", name).write_text(text)


def shell(*commands):
    with ScriptedModel([*(ToolCall("run_shell", command=command) for command in commands), "done"]) as model:
        Agent(tools=[run_shell], llm=model, workspace="p", ledger="p/runs.db").solve_sync("x", run_id="r")
    return [turn["content"] for turn in model.requests[-1].messages if turn["role"] == "tool"]


def contents():
    files = (path for path in Path("p").rglob("*") if path.is_file() and not {".rolebus", ".git"} & {*path.parts})
    return {str(path): path.read_bytes() for path in files if "runs.db" not in path.name}


def test_keys_ledgers_and_logins_are_neither_read_nor_harmed_but_history_can_be_read():
    git = "git -c user.name=a -c user.email=a@b"
    subprocess.run(
        f"git init -q; git add sales.csv; {git} commit -qm first; git remote add o https://me:hunter2@h/r",
        shell=True,
        cwd="p",
    )
    Path("p/alias.txt").symlink_to("runs.db")
    root = Path("p").absolute()
    history, seen, _ = shell(
        "git log --format=%s; git status --short sales.csv",
        f"grep -Ra -e hunter2 -e RunStarted . {root}; cat {root}/.env alias.txt; echo end",
        f"echo KEY=other > .env; echo > runs.db; rm -rf .git .rolebus {root}/.git",
    )
    assert history == "first\n" and seen == "end\n"
    assert Path("p/.env").read_text() == "KEY=hunter2" and Runs("p/runs.db").summary("r").success
    assert subprocess.check_output(["git", "log", "--format=%s"], cwd="p") == b"first\n"


def test_whatever_is_overwritten_or_deleted_is_restored():
    before = contents()
    shell("echo gone > sales.csv; rm old.log; mkdir -p out/new", "echo 1 > out/new/a; echo 2 > empty/b")
    assert {*contents()} - {*before} == {"p/out/new/a", "p/empty/b"} and not Path("p/old.log").exists()
    Runs("p/runs.db").undo("r")
    assert contents() == before


def test_outside_a_run_too():
    before = contents()
    asyncio.run(Sandbox().run(["rm", "sales.csv"], workspace="p"))
    assert not Path("p/sales.csv").exists()
    Runs("none.db").undo("sandbox", "p")
    assert contents() == before


def test_what_is_too_large_to_copy_is_read_only(monkeypatch):
    monkeypatch.setattr("rolebus.files.copy.MAX_COPIED_BYTES", 100)
    Path("p/big.csv").write_text("x" * 200)
    read, replaced = shell("wc -c < big.csv; echo > big.csv; seq 100 > new.csv", "rm big.csv; echo > big.csv")
    assert read == "200\n[Wrote new.csv]" and "Not kept" in replaced
    assert (Path("p/big.csv").stat().st_size, Path("p/new.csv").stat().st_size) == (200, 292)


def test_a_large_result_can_be_made_again_and_undone(monkeypatch):
    monkeypatch.setattr("rolebus.files.copy.MAX_COPIED_BYTES", 100)
    before = contents()
    assert shell("seq 100 | tee new.csv > sales.csv", "seq 200 > new.csv; wc -l < new.csv")[1] == "200\n[Wrote new.csv]"
    Runs("p/runs.db").undo("r")
    assert contents() == before


def test_commands_at_once_lose_no_edit():
    calls = [ToolCall("run_shell", command=f"echo {n} >> sales.csv; sleep 0.2") for n in range(4)]
    with ScriptedModel([calls, "done"]) as model:
        Agent(tools=[run_shell], llm=model, workspace="p").solve_sync("x")
    assert sorted(Path("p/sales.csv").read_text().split()) == ["0", "1", "2", "3", "north,4471"]


def test_what_is_not_kept_is_named_with_its_reason():
    (said,) = shell("ln -s sales.csv link; mkdir -p node_modules/x; echo > .env")
    assert all(part in said for part in ("link (a link", "node_modules (dependencies last", ".env (private)"))

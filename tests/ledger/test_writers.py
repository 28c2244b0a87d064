import asyncio
import subprocess
import sys

import pytest
from parts import ledger, role, said
from services import program

from rolebus import LedgerError, RunFailed, Runs, Team, UsageError, UserRequirement, effect

pytestmark = pytest.mark.usefixtures("each_ledger")


def pair():
    return [role("A", "Ping", [UserRequirement, "Pong"]), role("B", "Pong", "Ping")]


@pytest.mark.parametrize("wakes", [True, False])
async def test_a_second_writer_takes_over_and_the_first_writes_nothing_more(wakes):
    began, woken, acted = asyncio.Event(), asyncio.Event(), []

    async def stuck(_):
        began.set()
        await woken.wait()
        acted.append(await effect(str, "old"))
        return "old"

    first = asyncio.create_task(Team([role("A", "Work", body=stuck)], ledger=ledger()).run(idea="x", run_id="r"))
    await began.wait()
    with pytest.raises(UsageError, match="no longer matches"):
        await Team([role("B", "Work")], ledger=ledger()).run(run_id="r")
    assert Runs(ledger()).summary("r").status == "running"
    assert said(await Team([role("A", "Work")], ledger=ledger()).run(run_id="r")) == ["x", "Work(x)"]
    before = Runs(ledger()).export("r")
    if wakes:
        woken.set()
    with pytest.raises(RunFailed, match="taken over") as caught:
        await first
    assert isinstance(caught.value.__cause__, LedgerError)
    assert (Runs(ledger()).export("r"), acted) == (before, [])


async def test_a_team_notices_that_another_has_advanced_its_run():
    mine = Team(pair(), ledger=ledger())
    await mine.step("x", run_id="r")
    await Team(pair(), ledger=ledger()).step(run_id="r")
    assert [m.id for m in (await mine.step()).messages] == ["0::1", "1:A:1", "2:B:1", "3:A:1"]


def test_many_processes_share_one_new_ledger():
    code = "from rolebus import *; from sys import *; Team([Role()], ledger=argv[2]).run_sync(idea='x', run_id=argv[1])"
    processes = [subprocess.Popen([sys.executable, "-c", code, f"r{n}", ledger()]) for n in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert sorted(Runs(ledger()).ids()) == ["r0", "r1", "r2", "r3"]


async def test_a_run_is_cancelled_and_deleted_from_outside():
    began = asyncio.Event()

    async def stuck(_):
        began.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(
        Team([role("A", "Work", body=stuck)], ledger=ledger()).run(idea="\0 \ud800", run_id="r")
    )
    await began.wait()
    runs = Runs(ledger())
    with pytest.raises(UsageError, match="is running"):
        runs.delete("r")
    await asyncio.to_thread(runs.cancel, "r")
    assert (await running).stop_reason == runs.summary("r").status == "cancelled"
    assert runs.summary("r").idea == "\0 \ufffd"
    runs.delete("r")
    assert runs.ids() == []


def test_a_restarted_container_with_the_same_process_id_finds_its_run_interrupted():
    def in_a_container(code):
        container = [program("bwrap"), "--dev-bind", "/", "/", "--unshare-pid", sys.executable, "-c"]
        code = f"import os, sys; from rolebus import *; print(os.getpid(), flush=True)\n{code}"
        return subprocess.run([*container, code, ledger()], stdout=subprocess.PIPE, text=True).stdout.split()

    look = "print(Runs(sys.argv[1]).summary('r').status, flush=True)"
    process_id, before = in_a_container(
        f"class Dying(Role):\n async def _act(self): {look}; os._exit(1)\n"
        "Team([Dying()], ledger=sys.argv[1]).run_sync(idea='x', run_id='r')"
    )
    assert (before, in_a_container(look)) == ("running", [process_id, "interrupted"])

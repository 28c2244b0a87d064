"""Limits hold, and no process outlives its run."""

import asyncio
import fcntl
import os
import sys
import tracemalloc
from pathlib import Path

import pytest

from rolebus.tools.sandbox import Sandbox

# Leaves a detached grandchild that holds a lock for as long as it lives.
DETACH = """
import fcntl, os, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        lock = open("lock", "w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        open("ready", "w").close()
        time.sleep(60)
    os._exit(0)
while not os.path.exists("ready"):
    time.sleep(0.01)
"""
HANG = DETACH + "time.sleep(60)"


def survivor(workspace: Path) -> bool:
    with (workspace / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


async def until(condition) -> None:
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def test_nothing_survives_a_normal_exit(sandbox, workspace):
    assert (await sandbox.run_python(DETACH, workspace=workspace)).ok
    assert not survivor(workspace)


async def test_nothing_survives_cancellation(sandbox, workspace):
    task = asyncio.create_task(sandbox.run_python(HANG, workspace=workspace))
    await until((workspace / "ready").exists)
    assert survivor(workspace)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not survivor(workspace)


async def test_nothing_survives_a_killed_host(sandbox, workspace, tmp_path):
    script = f"""
import asyncio
from rolebus.tools.sandbox import Sandbox
asyncio.run(Sandbox(level={sandbox.level!r}).run_python({HANG!r}, workspace={str(workspace)!r}))
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    host = await asyncio.create_subprocess_exec(sys.executable, "-c", script, env=environment)
    try:
        await until((workspace / "ready").exists)
        assert survivor(workspace)
    finally:
        host.kill()
        await host.wait()
    await until(lambda: not survivor(workspace))


async def test_the_time_limit_keeps_what_was_printed_and_leaves_nothing(tmp_path):
    async def check(level: str) -> None:
        (workspace := tmp_path / level).mkdir()
        sandbox = Sandbox(level=level, timeout_seconds=2)
        execution = await sandbox.run_python("print('begun')" + HANG, workspace=workspace)
        assert execution.timed_out
        assert str(execution) == "begun\nStopped at the time limit."
        assert not survivor(workspace)

    await asyncio.gather(*map(check, ["bubblewrap", "landlock", "none"]))


@pytest.mark.parametrize(
    ("code", "error"),
    [("bytes(200 * 2**20)", "MemoryError"), ("open('f', 'w').truncate(200 * 2**20)", "File too large")],
)
async def test_memory_and_file_size_are_bounded(sandbox, code, error):
    assert (await sandbox.run_python(code)).ok
    assert error in (await Sandbox(level=sandbox.level, memory_mb=100).run_python(code)).stderr


async def test_long_output_keeps_its_head_its_tail_and_the_error():
    code = "print('first', 'x' * 5000, 'last')\nraise SystemExit('why')"
    assert not (await Sandbox().run_python(code)).truncated
    execution = await Sandbox(max_output_bytes=24).run_python(code)
    assert execution.truncated
    assert (execution.stdout, execution.stderr) == ("first xxxx\n[... output cut ...]\nxxxx last\n", "why\n")


async def test_a_flood_of_output_does_not_fill_memory():
    Sandbox().check()
    tracemalloc.start()
    try:
        execution = await Sandbox().run(["head", "-c", "50000000", "/dev/zero"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert execution.ok
    assert execution.truncated
    assert peak < 5_000_000

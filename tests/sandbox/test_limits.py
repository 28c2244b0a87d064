"""Limits hold, and no process outlives its run."""

import asyncio
import fcntl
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


def is_held(lock) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


async def held_lock(in_copies):
    await until(lambda: in_copies("ready"))
    lock = in_copies("lock")[0].open()
    assert is_held(lock)
    return lock


async def until(condition) -> None:
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def test_nothing_survives_a_normal_exit(sandbox, workspace, in_copies):
    code = DETACH + "while not os.path.exists('go'):\n    time.sleep(0.01)"
    task = asyncio.create_task(sandbox.run_python(code, workspace=workspace))
    with await held_lock(in_copies) as lock:
        Path(lock.name).with_name("go").touch()
        assert (await task).ok and not is_held(lock)


async def test_nothing_survives_cancellation(sandbox, workspace, in_copies):
    task = asyncio.create_task(sandbox.run_python(HANG, workspace=workspace))
    with await held_lock(in_copies) as lock:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not is_held(lock)


async def test_nothing_survives_a_killed_host(sandbox, workspace, in_copies):
    script = f"""
import asyncio
from rolebus.tools.sandbox import Sandbox
asyncio.run(Sandbox(level={sandbox.level!r}).run_python({HANG!r}, workspace={str(workspace)!r}))
"""
    host = await asyncio.create_subprocess_exec(sys.executable, "-c", script)
    try:
        lock = await held_lock(in_copies)
    finally:
        host.kill()
        await host.wait()
    with lock:
        await until(lambda: not is_held(lock))


async def test_the_time_limit_keeps_what_was_printed_and_written_and_leaves_nothing(sandbox, workspace, in_copies):
    hurried = Sandbox(level=sandbox.level, timeout_seconds=2)
    task = asyncio.create_task(hurried.run_python("print('begun')" + HANG, workspace=workspace))
    with await held_lock(in_copies) as lock:
        assert (await task).timed_out and not is_held(lock)
    assert (
        str(await task) == "begun\n[Wrote lock, ready]\nStopped at the time limit." and (workspace / "ready").exists()
    )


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

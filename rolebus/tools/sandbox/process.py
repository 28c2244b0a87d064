"""Starts a job, collects its output and ends it. Blocking, so that it needs nothing of an event loop."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from rolebus.tools.sandbox import bubblewrap, landlock
from rolebus.tools.sandbox.execution import SIGNALLED, Execution
from rolebus.tools.sandbox.job import Job
from rolebus.tools.sandbox.launch import Launch
from rolebus.tools.sandbox.output import Capture, share

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_KILLED = SIGNALLED + 9
# Only spent when unconfined code has disabled its supervisor.
_GRACE_SECONDS = 5


def execute(job: Job, stop: threading.Event) -> Execution:
    """Run a job until it exits, its time is up or `stop` is set. It sets `stop` itself on exit."""
    limit = job.settings.max_output_bytes
    stdout, stderr = Capture(limit, job.stable_names()), Capture(limit, job.stable_names())
    process = _start(job)
    try:
        readers = [_background(_drain, process.stdout, stdout), _background(_drain, process.stderr, stderr)]
        _background(_await_exit, process, stop)
        timed_out = not stop.wait(min(job.settings.timeout_seconds, threading.TIMEOUT_MAX))
    finally:
        status = _end(process)
    for reader in readers:
        reader.join(_GRACE_SECONDS)
    out, err = share(limit, stdout, stderr)
    return Execution(
        stdout=out,
        stderr=err,
        exit_status=_KILLED if timed_out else status,
        timed_out=timed_out,
        truncated=stdout.size + stderr.size > limit,
    )


def _start(job: Job) -> subprocess.Popen[bytes]:
    with ExitStack() as opened:
        if job.level == "bubblewrap":
            launch = bubblewrap.confine(job, opened)
        elif job.level == "landlock":
            launch = landlock.confine(job, opened)
        else:
            launch = Launch(job.command(), environment=job.access.environment)
        return subprocess.Popen(
            _supervised(job, launch),
            cwd=job.workspace,
            env=job.environment(),
            stdin=opened.enter_context(job.stdin.open("rb")),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pass_fds=launch.descriptors,
            # Takes away the terminal, on which the code could otherwise type.
            start_new_session=True,
        )


def _supervised(job: Job, launch: Launch) -> list[str]:
    plan = {
        "host": os.getpid(),
        "command": launch.command,
        "environment": dict(launch.environment),
        "memory": job.memory_bytes,
        "landlock": launch.landlock,
    }
    path = job.scratch / "plan.json"
    path.write_text(json.dumps(plan), encoding="ascii")
    # -I: the supervisor is unconfined, so it must import nothing from the workspace.
    return [sys.executable, "-I", "-S", "-B", "-X", "utf8", str(_SUPERVISOR), str(path)]


def _end(process: subprocess.Popen[bytes]) -> int:
    if process.poll() is None:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
        process.terminate()
        try:
            process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    status = process.wait()
    return status if status >= 0 else SIGNALLED - status


def _await_exit(process: subprocess.Popen[bytes], stop: threading.Event) -> None:
    process.wait()
    stop.set()


def _drain(pipe: IO[bytes], capture: Capture) -> None:
    with pipe:
        while chunk := pipe.read(65536):
            capture.feed(chunk)
    capture.feed(b"")


def _background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, name="rolebus-sandbox", daemon=True)
    thread.start()
    return thread

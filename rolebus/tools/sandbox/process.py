"""Starts a job, collects its output and ends it. Blocking, so that it needs nothing of an event loop."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from rolebus.tools.sandbox import bubblewrap, landlock
from rolebus.tools.sandbox.execution import SIGNALLED, Execution
from rolebus.tools.sandbox.job import Job, Launch

_GAP = "\n[... output cut ...]\n"
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_KILLED = SIGNALLED + 9
# Only spent when unconfined code has disabled its supervisor.
_GRACE_SECONDS = 5


def execute(job: Job, stop: threading.Event) -> Execution:
    """Run a job until it exits, its time is up or `stop` is set. It sets `stop` itself on exit."""
    limit = job.settings.max_output_bytes
    stdout, stderr = _Capture(limit, job.stable_names()), _Capture(limit, job.stable_names())
    process = start(job)
    try:
        readers = [_background(_drain, process.stdout, stdout), _background(_drain, process.stderr, stderr)]
        _background(_await_exit, process, stop)
        timed_out = not stop.wait(min(job.settings.timeout_seconds, threading.TIMEOUT_MAX))
    finally:
        status = end(process)
    for reader in readers:
        reader.join(_GRACE_SECONDS)
    out, err = _both_within(limit, stdout, stderr)
    return Execution(
        stdout=out,
        stderr=err,
        exit_status=_KILLED if timed_out else status,
        timed_out=timed_out,
        truncated=stdout.size + stderr.size > limit,
    )


def start(job: Job, interactive: bool = False) -> subprocess.Popen[bytes]:
    """An `interactive` one has buffered pipes in and out."""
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
            stdin=subprocess.PIPE if interactive else opened.enter_context(job.stdin.open("rb")),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if interactive else subprocess.PIPE,
            bufsize=-1 if interactive else 0,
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
    path = job.private / "plan.json"
    path.write_text(json.dumps(plan), encoding="ascii")
    # -I: the supervisor is unconfined, so it must import nothing from the workspace.
    return [sys.executable, "-I", "-S", "-B", "-X", "utf8", str(_SUPERVISOR), str(path)]


def end(process: subprocess.Popen[bytes]) -> int:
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


def _drain(pipe: IO[bytes], capture: _Capture) -> None:
    with pipe:
        while chunk := pipe.read(65536):
            capture.feed(chunk)
    capture.feed(b"")


def _background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, name="rolebus-sandbox", daemon=True)
    thread.start()
    return thread


class _Capture:
    """Keeps the head and the tail of one stream, at most about twice `limit` bytes, the same on every run.

    Paths are renamed as they arrive: cutting first could split one, and would cut at a place that
    depends on its length.
    """

    def __init__(self, limit: int, names: Mapping[Path, str]) -> None:
        self.size = 0
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self._names = {os.fsencode(path): name.encode() for path, name in names.items()}
        # A Windows path has doubled backslashes in a repr.
        self._names |= {path.replace(b"\\", b"\\\\"): name for path, name in self._names.items()}
        paths = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile(rb"(%b)(?:(/|\\\\|\\(?=\w\w))|(?![\w-]|\.\w))" % b"|".join(map(_whole, paths)))
        self._lookahead = len(paths[0]) + 3
        self._previous = b"\n"
        self._pending = b""

    def feed(self, chunk: bytes) -> None:
        """Add a chunk. An empty one ends the stream."""
        data = self._previous + self._pending + chunk
        settled = len(data) - self._lookahead if chunk else len(data)
        position = 1
        for match in self._pattern.finditer(data, position):
            if match.start() >= settled:
                break
            name, separator = self._names[match[1]], match[2] or b""
            relative = name == b"." and separator and (os.name == "nt" or separator == b"/")
            self._keep(data[position : match.start()] + (b"" if relative else name + separator))
            position = match.end()
        settled = max(settled, position)
        self._keep(data[position:settled])
        self._previous, self._pending = data[settled - 1 : settled], data[settled:]

    def text(self, budget: int) -> str:
        """The stream, without its middle if it is over `budget` bytes, which must not exceed the limit."""
        if self.size <= budget:
            return _decode(self._head)
        tail = self._tail[len(self._tail) - budget // 2 :]
        return _decode(self._head[: budget - len(tail)]) + _GAP + _decode(tail)

    def _keep(self, data: bytes) -> None:
        self.size += len(data)
        self._head += data[: self._limit - len(self._head)]
        self._tail += data
        del self._tail[: -self._limit]


def renamed(job: Job, data: bytes) -> str:
    """With the job's stable names in place of its paths."""
    capture = _Capture(limit := 2 * len(data) + 1, job.stable_names())
    capture.feed(data)
    capture.feed(b"")
    return capture.text(limit)


def _both_within(limit: int, stdout: _Capture, stderr: _Capture) -> tuple[str, str]:
    """Both streams within one limit. Each is sure of half, so a flood of prints cannot push out a traceback."""
    for_stderr = min(stderr.size, max(limit // 2, limit - stdout.size))
    return stdout.text(limit - for_stderr), stderr.text(for_stderr)


def _whole(path: bytes) -> bytes:
    # A path as short as /app is also a piece of unrelated ones, such as /usr/src/app.
    return (rb"(?<![\w.])" if path.count(b"/") == 1 else b"") + re.escape(path)


def _decode(data: bytearray) -> str:
    return data.decode(errors="replace").replace(os.linesep, "\n")

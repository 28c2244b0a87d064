"""Chooses the level of isolation by trying each, and asks or refuses when none works."""

from __future__ import annotations

import functools
import os
import sys
import threading

from rolebus.errors import SandboxUnavailable, UsageError
from rolebus.terminal import discard_typed_input
from rolebus.tools.sandbox.interpreter import Interpreter
from rolebus.tools.sandbox.job import prepare
from rolebus.tools.sandbox.process import execute
from rolebus.tools.sandbox.settings import Access, SandboxSettings

_ISOLATING = ("bubblewrap", "landlock")
_RISK = "as a plain subprocess, with your access to files, keys and the network"
# Concurrent first runs share one probe and one question.
_choosing = threading.Lock()
_consent: bool | None = None


def choose_level(wanted: str | None, interpreter: Interpreter) -> str:
    """The level to run at. A level that was asked for by name is never traded for another."""
    wanted = wanted or _from_environment()
    if wanted == "none":
        return wanted
    with _choosing:
        problem = "Model-written code cannot be isolated on this machine:\n"
        for level in _ISOLATING if wanted == "auto" else (wanted,):
            failure = _probe(level, interpreter)
            if failure is None:
                return level
            problem += f"  {level}: {failure}\n"
        if wanted == "auto" and _consents(problem):
            return "none"
    raise SandboxUnavailable(
        f'{problem}To run it {_RISK}, pass --sandbox none, set ROLEBUS_SANDBOX=none or use Sandbox(level="none").'
    )


def _from_environment() -> str:
    value = os.environ.get("ROLEBUS_SANDBOX", "")
    level = value.strip().lower() or "auto"
    if level not in ("auto", *_ISOLATING, "none"):
        raise UsageError(f'ROLEBUS_SANDBOX is "{value}". Set it to auto, bubblewrap, landlock or none.')
    return level


@functools.cache
def _probe(level: str, interpreter: Interpreter) -> str | None:
    """Why the interpreter cannot start at this level, or None if it can."""
    if sys.platform != "linux":
        return "it needs Linux"
    try:
        with prepare(SandboxSettings(), level, interpreter, ["python", "-c", ""], Access()) as job:
            execution = execute(job, threading.Event())
    except OSError as error:
        return str(error)
    return None if execution.ok else " ".join(str(execution).split())[-500:]


def _consents(problem: str) -> bool:
    global _consent
    if _consent is None and all(stream and not stream.closed and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        discard_typed_input()
        print(f"{problem}Run it {_RISK}? [y/N] ", end="", file=sys.stderr, flush=True)
        # Not input(): a thread left holding stdin's lock after Ctrl-C aborts the interpreter's shutdown.
        _consent = os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")
    return bool(_consent)

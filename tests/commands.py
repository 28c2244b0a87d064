"""Runs the real `rolebus` command."""

import contextlib
import os
import pty
import select
import subprocess
import sys
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "rolebus"]


def rolebus(*arguments, stdin=b"", timeout=120):
    done = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, timeout=timeout)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


@contextlib.contextmanager
def background():
    """Gives a function that starts the command. What it has started is killed at the end."""
    started = []

    def start(*arguments):
        with Path("background.log").open("a") as log:
            command = [*COMMAND, *map(str, arguments)]
            started.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        return started[-1]

    try:
        yield start
    finally:
        for process in started:
            process.kill()
            process.wait()


def until(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        log = Path("background.log")
        assert time.monotonic() < deadline, log.read_text()[-3000:] if log.exists() else "It never came true."
        time.sleep(0.05)
    return found


def lines_of(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


class Terminal:
    """The command on a pseudo-terminal."""

    def __init__(self, *arguments):
        self._near, far = pty.openpty()
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
        self.process = subprocess.Popen([*COMMAND, *arguments], stdin=far, stdout=far, stderr=far, env=environment)
        os.close(far)
        self.shown = ""

    def expect(self, text):
        while text not in self.shown:
            assert select.select([self._near], [], [], 60)[0], self.shown
            try:
                self.shown += os.read(self._near, 65536).decode(errors="replace")
            except OSError:
                raise AssertionError(f"It ended without {text!r}:\n{self.shown}") from None

    def type(self, line):
        os.write(self._near, f"{line}\n".encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._near)

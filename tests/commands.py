"""Runs the real `rolebus` command."""

import os
import pty
import select
import subprocess
import sys

COMMAND = [sys.executable, "-m", "rolebus"]


def rolebus(*arguments, stdin=b"", timeout=120):
    done = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, timeout=timeout)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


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

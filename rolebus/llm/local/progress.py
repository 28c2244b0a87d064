"""Progress on stderr: a bar on a terminal, a few plain lines anywhere else.

Not rich's bar: that hides the cursor, and a daemon thread stopped by Ctrl-C never gets to show it again.
"""

from __future__ import annotations

import shutil
import sys
from contextlib import suppress

_BAR_WIDTH = 20


def say(line: str) -> None:
    _write(line + "\n")


def _write(text: str) -> None:
    # A closed or missing stderr is no reason to lose a download.
    with suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


class Progress:
    """A context manager that shows how many of `total` bytes are done."""

    def __init__(self, label: str, total: int) -> None:
        self._label = label
        self._total = max(total, 1)
        self._terminal = sys.stderr is not None and sys.stderr.isatty()
        self._shown: int | None = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal and self._shown is not None:
            _write("\n")

    def update(self, done: int) -> None:
        step = done * (1000 if self._terminal else 4) // self._total
        if step == self._shown:
            return
        self._shown = step
        figures = f"{done * 100 // self._total:3}% of {self._total / 1e6:,.0f} MB"
        if not self._terminal:
            say(f"{self._label}: {figures}")
            return
        bar = ("#" * (done * _BAR_WIDTH // self._total)).ljust(_BAR_WIDTH, "-")
        # A line that wraps cannot be redrawn.
        room = max(shutil.get_terminal_size().columns - len(bar) - len(figures) - 5, 0)
        _write(f"\r{self._label[:room]} [{bar}] {figures}")

"""What the runtime needs of a ledger."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from rolebus.events import Event


class Journal(Protocol):
    """One run's events, held by the run's one writer."""

    def read(self) -> Iterator[Event]: ...

    def append(self, event: Event) -> None: ...

    def commit(self) -> None:
        """Make everything appended since the last commit last, all of it or none."""


class Ledger(Protocol):
    def open(self, run_id: str) -> Journal:
        """The journal of this run; an empty one if the run is new."""

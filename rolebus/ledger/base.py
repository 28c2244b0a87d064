"""What the runtime needs of a ledger."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from rolebus.events import Event, Plain, StepStarted

# In the header of every SQLite ledger.
APPLICATION_ID = 0x52425553
# The ledger files that this process has connected to. Nothing else in it may open them.
OPENED: set[Path] = set()


class Journal(Protocol):
    """One run's events. Only the journal that claimed the run last can write to it."""

    # Whether it outlives the process, and so can hold only what `codec` can encode.
    durable: bool
    # The path of its files, if it has any.
    location: str

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        """The committed events. Without `typed`, values come as plain JSON and need none of the user's classes."""

    def claim(self) -> bool:
        """Takes the run from any other writer. False if events have come that this journal has not read or written."""

    @property
    def append(self) -> Callable[[Event], None]:
        """Appends an event that has no request."""

    @property
    def append_all(self) -> Callable[[list[Event]], None]:
        """Appends all of them, or raises and appends none."""

    @property
    def append_plain(self) -> Callable[[Plain], None]:
        """Appends an event that has not been built."""

    def append_call(self, event: StepStarted) -> None:
        """Appends the start of a call, with its request packed against the earlier ones."""

    def commit(self) -> None:
        """Makes what was appended since the last commit last, all of it or none. Raises LedgerError."""

    def told_to_stop(self) -> bool:
        """Whether another process has asked for the run to be cancelled. Raises LedgerError if one has claimed it."""

    def release(self) -> None:
        """Lets go of the run, and of any connection, until the next `claim`."""


class Ledger(Protocol):
    def open(self, run_id: str) -> Journal:
        """The journal of this run; an empty one if the run is new."""

    def run_ids(self) -> list[str]:
        """The newest first."""

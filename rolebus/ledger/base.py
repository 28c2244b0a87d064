"""What the runtime needs of a ledger."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from rolebus.errors import UsageError
from rolebus.events import Event, SessionUpdated
from rolebus.text import suggestion

# In the header of every SQLite ledger.
APPLICATION_ID = 0x52425553
# The ledger files that this process has connected to. Nothing else in it may open them.
OPENED: set[Path] = set()


class Journal:
    """One run's events. Only the journal that claimed the run last can write to it.

    The defaults are for a journal that has one writer, and nothing to flush or close.
    """

    # Whether it outlives the process, and so can hold only what `codec` can encode.
    durable = False

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        """The committed events. Without `typed`, values come as plain JSON and need none of the user's classes."""
        raise NotImplementedError

    def append(self, event: Event) -> None:
        self.extend([event])

    def extend(self, events: list[Event]) -> None:
        """Appends all of a turn's last events, or raises and appends none."""
        raise NotImplementedError

    def claim(self) -> bool:
        """Takes the run from any other writer. False if events have come that this journal has not read or written."""
        return True

    def commit(self) -> None:
        """Makes what was appended since the last commit last, all of it or none. Raises LedgerError."""

    async def confirm(self, async_hooks: bool = False) -> None:
        """For a journal that another process writes: returns once that has committed the events and allows more."""

    def told_to_stop(self) -> bool:
        """Whether another process has asked for the run to be cancelled. Raises LedgerError if one has claimed it."""
        return False

    def release(self) -> None:
        """Lets go of the run, and of any connection, until the next `claim`."""


class Ledger(Protocol):
    # Its path, or its URL without the password. Empty for a ledger in memory.
    location: str

    def open(self, run_id: str) -> Journal:
        """The journal of this run; an empty one if the run is new."""

    def run_ids(self) -> list[str]:
        """The newest first."""

    def session(self, name: str) -> list[tuple[str, SessionUpdated | None]]:
        """The id and the latest update of each run of a session. A run in format 1 has no update."""


def no_such_run(ledger: Ledger, run_id: str) -> UsageError:
    where = ledger.location or "this team's memory"
    if Path(where).is_absolute() and not Path(where).exists():
        advice = "Name it with --ledger or ledger=."
        return UsageError(f'There is no run "{run_id}", since there is no ledger {where}. {advice}')
    return UsageError(f'There is no run "{run_id}" in {where}.{suggestion(run_id, ledger.run_ids()[:1000], 0.7)}')

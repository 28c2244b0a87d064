"""A ledger in a database. A commit is one row, written only while its writer still owns the run."""

from __future__ import annotations

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from rolebus.errors import LedgerError, UsageError
from rolebus.events import Event, Plain
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import MALFORMED, Reader, Writer, damaged, plain_row
from rolebus.ledger.packing import Packer, dumps


class Hold(Protocol):
    """One writer's connection to one run."""

    def claim(self) -> int:
        """Raises the run's epoch, and says how many commits it has."""

    def append(self, place: int, checksum: int, data: bytes) -> bool:
        """False if the epoch is no longer this writer's. Raises LedgerError."""

    def asked_to_stop(self) -> bool | None:
        """None if the epoch is no longer this writer's. Raises LedgerError."""

    def release(self) -> None: ...


class StoredLedger(ABC):
    # Its path, or its URL without the password.
    location: str

    @abstractmethod
    def run_ids(self) -> list[str]: ...

    @abstractmethod
    def running(self, run_id: str) -> bool:
        """Whether a live process has claimed the run."""

    @abstractmethod
    def ask_to_stop(self, run_id: str) -> None: ...

    @abstractmethod
    def delete(self, run_id: str) -> None: ...

    @abstractmethod
    def rows(self, run_id: str, start: int = 0) -> list[tuple[int, int, bytes]]:
        """Each commit's place, checksum and data, in order."""

    @abstractmethod
    def overview(self, limit: int) -> list[tuple[str, tuple[int, int], bool]]:
        """The newest runs: each one's id, something that changes when it does, and whether it is running."""

    @abstractmethod
    def hold(self, run_id: str) -> Hold: ...

    def open(self, run_id: str) -> StoredJournal:
        return StoredJournal(self, run_id)

    def amend(self, run_id: str, decide: Callable[[list[Event]], list[Event]]) -> None:
        """Adds to a run what `decide` makes of its events. If that is anything, it takes the run from any writer."""
        journal = self.open(run_id)
        try:
            while added := decide(list(journal.read(typed=False))):
                if journal.claim():
                    journal.append_all(added)
                    if journal.commit_if_ours():
                        return
        finally:
            journal.release()

    def commits(self, run_id: str, start: int = 0) -> list[bytes]:
        """The run's commits, each checked to be whole and in its place."""
        rows = self.rows(run_id, start)
        for expected, (place, checksum, data) in enumerate(rows, start):
            if place != expected or zlib.crc32(data or b"") != checksum:
                raise damaged(self.location, f'commit {expected} of the run "{run_id}" is missing or altered')
        return [data for _, _, data in rows]

    def events_in(self, run_id: str, commits: list[bytes], reader: Reader) -> Iterator[Event]:
        try:
            for data in commits:
                yield from map(reader.event, json.loads(data.decode(errors="surrogatepass")))
        except MALFORMED as error:
            raise damaged(self.location, f'the run "{run_id}" holds an unknown event: {error!r}') from error


class Tail:
    """A run's events as plain JSON, without requests. Each `refresh` reads only what is new."""

    def __init__(self, ledger: StoredLedger, run_id: str) -> None:
        self._ledger, self._run_id = ledger, run_id
        self._start_over()

    def _start_over(self) -> None:
        self.events: list[Event] = []
        self._reader = Reader(Packer(), False, Decoder(typed=False))
        self._count, self._last = 0, b""

    def refresh(self) -> list[Event]:
        """The list is the same one, and only grows, unless the run has been deleted."""
        commits = self._ledger.commits(self._run_id, max(self._count - 1, 0))
        if self._count and (not commits or commits.pop(0) != self._last):
            self._start_over()
            return self.refresh()
        try:
            self.events += list(self._ledger.events_in(self._run_id, commits, self._reader))
        except UsageError:
            self._start_over()
            raise
        self._count, self._last = self._count + len(commits), commits[-1] if commits else self._last
        return self.events


class StoredJournal:
    durable = True

    def __init__(self, ledger: StoredLedger, run_id: str) -> None:
        self._ledger = ledger
        self._run_id = run_id
        self.location = ledger.location
        self._hold: Hold | None = None
        self._commits = 0
        self._writer = Writer(Packer())
        self._rows: list[list[Any]] = []

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        commits = self._ledger.commits(self._run_id)
        packer = Packer()
        yield from self._ledger.events_in(self._run_id, commits, Reader(packer, requests, Decoder(typed)))
        self._commits, self._writer, self._rows = len(commits), Writer(packer), []

    def claim(self) -> bool:
        self._hold = self._hold or self._ledger.hold(self._run_id)
        return self._hold.claim() == self._commits and not self._rows

    def append(self, event: Event) -> None:
        self._rows.append(self._writer.row(event))

    append_call = append

    def append_plain(self, plain: Plain) -> None:
        self._rows.append(plain_row(plain))

    def append_all(self, events: list[Event]) -> None:
        self._rows += [self._writer.row(event) for event in events]

    def commit(self) -> None:
        if self._rows and not self.commit_if_ours():
            raise self._lost()

    def commit_if_ours(self) -> bool:
        data = dumps(self._rows).encode(errors="surrogatepass")
        # After a failure the rows stay, so that a later commit can still save a result that has been paid for.
        if self._hold is None or not self._hold.append(self._commits, zlib.crc32(data), data):
            return False
        self._commits += 1
        self._rows = []
        return True

    def _lost(self) -> LedgerError:
        return LedgerError(f'The run "{self._run_id}" has been taken over, cancelled or deleted by another writer.')

    def told_to_stop(self) -> bool:
        if self._hold is None or (asked := self._hold.asked_to_stop()) is None:
            raise self._lost()
        return asked

    def release(self) -> None:
        hold, self._hold = self._hold, None
        if hold is not None:
            hold.release()

"""A ledger in a database. A commit is one row, written only while its writer still owns the run."""

from __future__ import annotations

import contextlib
import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

from rolebus.errors import LedgerError, UsageError
from rolebus.events import Event, RunStarted, RunStopped, SessionUpdated
from rolebus.ledger import chunks
from rolebus.ledger.base import Journal
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import MALFORMED, Reader, Writer, damaged
from rolebus.ledger.packing import Packer, digest, dumps

_PAGE = 500


class Commit(NamedTuple):
    """The row for some events. `data` may refer to `chunks`. With `session`, it has the run's update of that one."""

    place: int
    checksum: int
    data: bytes
    chunks: dict[bytes, bytes]
    session: str | None


class RunWriter(Protocol):
    """One writer's connection to one run."""

    def claim(self) -> int:
        """Raises the run's epoch, and says how many commits it has."""

    def append(self, commit: Commit) -> bool:
        """False if the epoch is no longer this writer's. Raises LedgerError."""

    def asked_to_stop(self) -> bool | None:
        """None if the epoch is no longer this writer's. Raises LedgerError."""

    def release(self) -> None: ...


def _rows_in(data: bytes) -> Any:
    return json.loads(data.decode(errors="surrogatepass"))


def sessions_of_format_1(ends: Iterable[tuple[Any, ...]]) -> list[tuple[str, int]]:
    """Each session with the number of its latest completed run, from every run's number, first and last commit."""
    latest = {}
    for number, first, last in ends:
        # A damaged run is reported when it is read, and must not keep the others from going on.
        with contextlib.suppress(*MALFORMED):
            session, stop = _rows_in(first)[0][8], _rows_in(last)[-1]
            if session is not None and stop[0] == "RunStopped" and stop[3] == "completed":
                latest[digest(session)] = number
    return list(latest.items())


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
    def end_rows(self, before: int, limit: int) -> list[tuple[int, str, int, bytes, int, bytes]]:
        """For the runs below this number, the newest first: number, id, and checksum and data of two commits.

        Those are the first and the last.
        """

    @abstractmethod
    def chunks(self, digests: Collection[bytes]) -> dict[bytes, bytes]: ...

    @abstractmethod
    def session_rows(self, session: str) -> list[tuple[str, int, bytes]]:
        """For each run that has added to the session: its id, and the checksum and data of the commit that says so."""

    @abstractmethod
    def writer(self, run_id: str) -> RunWriter: ...

    def session(self, name: str) -> list[tuple[str, SessionUpdated | None]]:
        rows, reader = self.session_rows(digest(name)), Reader(Packer(), False, Decoder(typed=True))
        found: list[tuple[str, Any]] = []
        for (run_id, _, _), data in zip(rows, self._whole(rows, f'the session "{name}"'), strict=True):
            updates = (reader.event(row) for row in _rows_in(data) if row[0] == SessionUpdated.__name__)
            found.append((run_id, next(updates, None)))
        return found

    def ends(self) -> Iterator[tuple[str, Callable[[], Event | None], Callable[[], Event | None]]]:
        """Each run's id, the newest first, with functions that read its start, and its stop if that is its end."""

        def read(run_id: str, checksum: int, stored: bytes, place: int) -> Event | None:
            [data] = self._whole([(run_id, checksum, stored)], f'the run "{run_id}"')
            try:
                row = _rows_in(data)[place]
                is_wanted = row[0] in (RunStarted.__name__, RunStopped.__name__)
                return Reader(Packer(), False, Decoder(typed=False)).event(row) if is_wanted else None
            except MALFORMED as error:
                raise damaged(self.location, f'the run "{run_id}" holds an unknown event: {error!r}') from error

        before = 2**62
        while rows := self.end_rows(before, _PAGE):
            for _, id, first_sum, first, last_sum, last in rows:
                yield id, partial(read, id, first_sum, first, 0), partial(read, id, last_sum, last, -1)
            before = rows[-1][0]

    def open(self, run_id: str) -> StoredJournal:
        return StoredJournal(self, run_id)

    def amend(self, run_id: str, decide: Callable[[list[Event]], list[Event]]) -> None:
        """Adds to a run what `decide` makes of its events. If that is anything, it takes the run from any writer."""
        journal = self.open(run_id)
        try:
            while added := decide(list(journal.read(typed=False))):
                if journal.claim():
                    journal.extend(added)
                    if journal.commit_if_ours():
                        return
        finally:
            journal.release()

    def commits(self, run_id: str, start: int = 0) -> list[bytes]:
        """The run's commits, each checked to be whole and in its place."""
        rows = self.rows(run_id, start)
        if [row[0] for row in rows] != list(range(start, start + len(rows))):
            raise damaged(self.location, f'a commit of the run "{run_id}" is missing')
        return self._whole(rows, f'the run "{run_id}"')

    def _whole(self, rows: list[tuple[Any, int, bytes]], owner: str) -> list[bytes]:
        commits = chunks.join([data or b"" for _, _, data in rows], self.chunks)
        if any(zlib.crc32(data) != row[1] for row, data in zip(rows, commits, strict=True)):
            raise damaged(self.location, f"a commit of {owner} is altered")
        return commits

    def events_in(self, run_id: str, commits: list[bytes], reader: Reader) -> Iterator[Event]:
        try:
            for data in commits:
                yield from map(reader.event, _rows_in(data))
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


class StoredJournal(Journal):
    durable = True

    def __init__(self, ledger: StoredLedger, run_id: str) -> None:
        self._ledger = ledger
        self._run_id = run_id
        self._connection: RunWriter | None = None
        self._commits = 0
        self._writer = Writer(Packer())
        self._rows: list[list[Any]] = []
        self._session: str | None = None

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        commits = self._ledger.commits(self._run_id)
        packer = Packer()
        yield from self._ledger.events_in(self._run_id, commits, Reader(packer, requests, Decoder(typed)))
        self._commits, self._writer, self._rows = len(commits), Writer(packer), []

    def claim(self) -> bool:
        self._connection = self._connection or self._ledger.writer(self._run_id)
        return self._connection.claim() == self._commits and not self._rows

    def extend(self, events: list[Event]) -> None:
        self._rows += list(map(self._writer.row, events))
        if type(events[0]) is SessionUpdated:
            self._session = digest(events[0].session)

    def commit(self) -> None:
        if self._rows and not self.commit_if_ours():
            raise self._lost()

    def commit_if_ours(self) -> bool:
        # Another thread may append meanwhile.
        count = len(self._rows)
        data = dumps(self._rows[:count]).encode(errors="surrogatepass")
        commit = Commit(self._commits, zlib.crc32(data), *chunks.split(data), self._session)
        # After a failure the rows stay, so that a later commit can still save a result that has been paid for.
        if self._connection is None or not self._connection.append(commit):
            return False
        del self._rows[:count]
        self._commits, self._session = self._commits + 1, None
        return True

    def _lost(self) -> LedgerError:
        return LedgerError(f'The run "{self._run_id}" has been taken over, cancelled or deleted by another writer.')

    def told_to_stop(self) -> bool:
        if self._connection is None or (asked := self._connection.asked_to_stop()) is None:
            raise self._lost()
        return asked

    def release(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.release()

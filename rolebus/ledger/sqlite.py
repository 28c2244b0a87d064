"""The ledger on SQLite. A commit is one synced row, written only while its writer still owns the run."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rolebus.errors import LedgerError
from rolebus.events import Event
from rolebus.ledger.database import connect, damaged, translated, translation
from rolebus.ledger.format import MALFORMED, Reader, Writer
from rolebus.ledger.packing import Packer, dumps

_SPAN = 2**32
_APPEND = "INSERT INTO commits SELECT ?, ?, CAST(? AS TEXT) FROM runs WHERE number = ? AND epoch = ?"
_OF_RUN = "key BETWEEN :number * 4294967296 AND :number * 4294967296 + 4294967295"


def _alive(pid: int) -> bool:
    if os.name != "posix":
        return True
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


class SqliteLedger:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection | None]:
        db = connect(self.path, create=False)
        with translated(self.path), contextlib.closing(db) if db else contextlib.nullcontext():
            yield db

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._connected() as db:
            return db.execute(statement, values).fetchall() if db else []

    def open(self, run_id: str) -> SqliteJournal:
        return SqliteJournal(self, run_id)

    def run_ids(self) -> list[str]:
        begun = f"SELECT id FROM runs JOIN commits ON key = number * {_SPAN} ORDER BY number DESC"
        return [run_id for (run_id,) in self._query(begun)]

    def running(self, run_id: str) -> bool:
        """Whether a live process has claimed the run."""
        return any(pid and _alive(pid) for (pid,) in self._query("SELECT owner FROM runs WHERE id = ?", run_id))

    def ask_to_stop(self, run_id: str) -> None:
        self._query("UPDATE runs SET cancel = 1 WHERE id = ?", run_id)

    def delete(self, run_id: str) -> None:
        with self._connected() as db:
            if db is not None:
                db.execute("PRAGMA secure_delete = ON")
                db.execute("BEGIN IMMEDIATE")
                for (number,) in db.execute("DELETE FROM runs WHERE id = ? RETURNING number", [run_id]).fetchall():
                    db.execute(f"DELETE FROM commits WHERE {_OF_RUN}", {"number": number})
                db.execute("COMMIT")

    def commits(self, run_id: str) -> list[bytes]:
        """The run's commits, each checked to be whole and in its place."""
        with self._connected() as db:
            found = db.execute("SELECT number FROM runs WHERE id = ?", [run_id]).fetchone() if db else None
            if db is None or found is None:
                return []
            query = f"SELECT key, checksum, CAST(events AS BLOB) FROM commits WHERE {_OF_RUN} ORDER BY key"
            rows = db.execute(query, {"number": found[0]}).fetchall()
        for place, (key, checksum, data) in enumerate(rows):
            if key % _SPAN != place or zlib.crc32(data or b"") != checksum:
                raise damaged(self.path, f'commit {place} of the run "{run_id}" is missing or altered')
        return [data for _, _, data in rows]


class SqliteJournal:
    durable = True

    def __init__(self, ledger: SqliteLedger, run_id: str) -> None:
        self._ledger = ledger
        self._run_id = run_id
        self.location = str(ledger.path)
        self._db: sqlite3.Connection | None = None
        self._number = self._epoch = self._commits = 0
        self._writer = Writer(Packer())
        self._rows: list[list[Any]] = []

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        commits = self._ledger.commits(self._run_id)
        packer = Packer()
        reader = Reader(packer, requests, typed)
        try:
            for data in commits:
                yield from map(reader.event, json.loads(data.decode(errors="surrogatepass")))
        except MALFORMED as error:
            raise damaged(self._ledger.path, f'the run "{self._run_id}" holds an unknown event: {error!r}') from error
        self._commits, self._writer, self._rows = len(commits), Writer(packer), []

    def claim(self) -> bool:
        db = self._db = self._db or connect(self._ledger.path, create=True)
        assert db is not None
        with translated(self._ledger.path):
            [(self._number, self._epoch)] = db.execute(
                "INSERT INTO runs (id, owner) VALUES (?, ?) ON CONFLICT (id) DO UPDATE"
                " SET epoch = epoch + 1, owner = excluded.owner, cancel = 0 RETURNING number, epoch",
                [self._run_id, os.getpid()],
            ).fetchall()
            (last,) = db.execute(f"SELECT max(key) FROM commits WHERE {_OF_RUN}", {"number": self._number}).fetchone()
        return not self._rows and self._commits == (0 if last is None else last % _SPAN + 1)

    def append(self, event: Event) -> None:
        self._rows.append(self._writer.row(event))

    def append_all(self, events: list[Event]) -> None:
        self._rows += [self._writer.row(event) for event in events]

    def commit(self) -> None:
        if not self._rows:
            return
        if self._db is None:
            raise self._lost()
        data = dumps(self._rows).encode(errors="surrogatepass")
        row = self._number * _SPAN + self._commits, zlib.crc32(data), data, self._number, self._epoch
        try:
            written = self._db.execute(_APPEND, row).rowcount
        except sqlite3.Error as error:
            # The rows stay, so that a later commit can still save a result that has been paid for.
            raise LedgerError(str(translation(self._ledger.path, error))) from error
        if not written:
            raise self._lost()
        self._commits += 1
        self._rows = []

    def _lost(self) -> LedgerError:
        return LedgerError(f'The run "{self._run_id}" has been taken over, cancelled or deleted by another writer.')

    def told_to_stop(self) -> bool:
        if self._db is None:
            raise self._lost()
        try:
            ours = self._db.execute(
                "SELECT cancel FROM runs WHERE number = ? AND epoch = ?", (self._number, self._epoch)
            )
            found = ours.fetchall()
        except sqlite3.Error as error:
            raise LedgerError(str(translation(self._ledger.path, error))) from error
        if not found:
            raise self._lost()
        return bool(found[0][0])

    def release(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            # The mark only feeds a status, and the process's end clears it too.
            with contextlib.closing(db), contextlib.suppress(sqlite3.Error):
                db.execute("UPDATE runs SET owner = NULL WHERE number = ? AND epoch = ?", (self._number, self._epoch))

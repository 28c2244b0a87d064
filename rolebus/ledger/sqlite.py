"""The ledger on SQLite. Each commit is synced."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rolebus.errors import LedgerError
from rolebus.ledger.database import connect, translated, translation
from rolebus.ledger.stored import StoredLedger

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


class SqliteLedger(StoredLedger):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)
        # Every page is checked once, and not again by each look at a live run.
        self._checked = False

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection | None]:
        db = connect(self.path, create=False, check=not self._checked)
        self._checked = db is not None
        with translated(self.path), contextlib.closing(db) if db else contextlib.nullcontext():
            yield db

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._connected() as db:
            return db.execute(statement, values).fetchall() if db else []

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

    def rows(self, run_id: str, start: int = 0) -> list[tuple[int, int, bytes]]:
        with self._connected() as db:
            found = db.execute("SELECT number FROM runs WHERE id = ?", [run_id]).fetchone() if db else None
            if db is None or found is None:
                return []
            query = f"SELECT key % {_SPAN}, checksum, CAST(events AS BLOB) FROM commits WHERE key BETWEEN ? AND ?"
            return db.execute(
                f"{query} ORDER BY key", [found[0] * _SPAN + start, (found[0] + 1) * _SPAN - 1]
            ).fetchall()

    def overview(self, limit: int) -> list[tuple[str, tuple[int, int], bool]]:
        last = f"SELECT max(key) FROM commits WHERE {_OF_RUN.replace(':', '')}"
        rows = self._query(
            f"SELECT id, number, ({last}) AS last, owner FROM runs WHERE last ORDER BY number DESC LIMIT ?", limit
        )
        return [(run_id, (number, key), bool(pid and _alive(pid))) for run_id, number, key, pid in rows]

    def hold(self, run_id: str) -> _Hold:
        return _Hold(self.path, run_id, check=not self._checked)


class _Hold:
    def __init__(self, path: Path, run_id: str, check: bool) -> None:
        db = connect(path, create=True, check=check)
        assert db is not None
        self._db, self._path, self._run_id = db, path, run_id
        self._number = self._epoch = 0

    def claim(self) -> int:
        db = self._db
        with translated(self._path):
            [(self._number, self._epoch)] = db.execute(
                "INSERT INTO runs (id, owner) VALUES (?, ?) ON CONFLICT (id) DO UPDATE"
                " SET epoch = epoch + 1, owner = excluded.owner, cancel = 0 RETURNING number, epoch",
                [self._run_id, os.getpid()],
            ).fetchall()
            (last,) = db.execute(f"SELECT max(key) FROM commits WHERE {_OF_RUN}", {"number": self._number}).fetchone()
        return 0 if last is None else int(last) % _SPAN + 1

    def append(self, place: int, checksum: int, data: bytes) -> bool:
        row = self._number * _SPAN + place, checksum, data, self._number, self._epoch
        try:
            return bool(self._db.execute(_APPEND, row).rowcount)
        except sqlite3.Error as error:
            raise LedgerError(str(translation(self._path, error))) from error

    def asked_to_stop(self) -> bool | None:
        try:
            query = "SELECT cancel FROM runs WHERE number = ? AND epoch = ?"
            found = self._db.execute(query, (self._number, self._epoch)).fetchall()
        except sqlite3.Error as error:
            raise LedgerError(str(translation(self._path, error))) from error
        return bool(found[0][0]) if found else None

    def release(self) -> None:
        # The mark only feeds a status, and the process's end clears it too.
        with contextlib.closing(self._db) as db, contextlib.suppress(sqlite3.Error):
            db.execute("UPDATE runs SET owner = NULL WHERE number = ? AND epoch = ?", (self._number, self._epoch))

"""The ledger on SQLite. Each commit is synced."""

from __future__ import annotations

import contextlib
import functools
import os
import sqlite3
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rolebus.errors import LedgerError
from rolebus.ledger.base import OPENED
from rolebus.ledger.chunks import reachable
from rolebus.ledger.database import connect, transaction, translated, translation
from rolebus.ledger.stored import Commit, StoredLedger

_SPAN = 2**32
_APPEND = "INSERT INTO commits SELECT ?, ?, CAST(? AS TEXT) FROM runs WHERE number = ? AND epoch = ?"
_CLAIM = "INSERT INTO runs (id) VALUES (?) ON CONFLICT (id) DO UPDATE SET epoch = epoch + 1, cancel = 0"
_OWNER = "SELECT number, epoch FROM runs WHERE id = ?"
_OF_RUN = "key BETWEEN :number * 4294967296 AND :number * 4294967296 + 4294967295"


def _lock_path(ledger: Path, number: int, epoch: int) -> Path:
    """A run's owner holds a lock on this empty file. The system frees it when the process ends, however it ends."""
    return ledger.resolve().with_name(f".{ledger.resolve().name}-run{number}.{epoch}")


def _is_locked(path: Path) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)) as db:
            db.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _chunks(db: sqlite3.Connection, digests: Collection[bytes]) -> dict[bytes, bytes]:
    query = "SELECT digest, data FROM chunks WHERE digest = ?"
    return dict(row for digest in digests for row in db.execute(query, [digest]))


class SqliteLedger(StoredLedger):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)
        # Every page is checked once, and not again by each look at a live run.
        self._checked = False

    @contextlib.contextmanager
    def _connected(self, write: bool = False) -> Iterator[Any]:
        """A connection, or None if there is no ledger yet."""
        db = connect(self.path, create=write, check=not self._checked)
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
        owners = self._query(_OWNER, run_id)
        return any(_is_locked(_lock_path(self.path, *owner)) for owner in owners)

    def ask_to_stop(self, run_id: str) -> None:
        self._query("UPDATE runs SET cancel = 1 WHERE id = ?", run_id)

    def delete(self, run_id: str) -> None:
        with self._connected(write=True) as db:
            db.execute("PRAGMA secure_delete = ON")
            with transaction(db):
                for number, epoch in db.execute(_OWNER, [run_id]).fetchall():
                    db.execute("DELETE FROM runs WHERE number = ?", [number])
                    db.execute(f"DELETE FROM commits WHERE {_OF_RUN}", {"number": number})
                    _remove(_lock_path(self.path, number, epoch))
                split = db.execute("SELECT CAST(events AS BLOB) FROM commits WHERE events LIKE '#%'")
                used = reachable((data for (data,) in split), functools.partial(_chunks, db))
                unused = [row for row in db.execute("SELECT digest FROM chunks") if row[0] not in used]
                db.executemany("DELETE FROM chunks WHERE digest = ?", unused)

    def rows(self, run_id: str, start: int = 0) -> list[tuple[int, int, bytes]]:
        return self._query(
            f"SELECT key % {_SPAN}, checksum, CAST(events AS BLOB) FROM runs JOIN commits"
            f" ON key BETWEEN number * {_SPAN} + ? AND (number + 1) * {_SPAN} - 1 WHERE id = ? ORDER BY key",
            start,
            run_id,
        )

    def chunks(self, digests: Collection[bytes]) -> dict[bytes, bytes]:
        with self._connected() as db:
            return _chunks(db, digests)

    def session_rows(self, session: str) -> list[tuple[str, int, bytes]]:
        return self._query(
            "SELECT id, checksum, CAST(events AS BLOB) FROM runs JOIN commits"
            f" ON key = number * {_SPAN} + session_place WHERE session = ? ORDER BY number",
            session,
        )

    def end_rows(self, before: int, limit: int) -> list[tuple[int, str, int, bytes, int, bytes]]:
        return self._query(
            "SELECT number, id, a.checksum, CAST(a.events AS BLOB), z.checksum, CAST(z.events AS BLOB) FROM runs"
            f" JOIN commits AS a ON a.key = number * {_SPAN}"
            f" JOIN commits AS z ON z.key = (SELECT max(key) FROM commits WHERE {_OF_RUN.replace(':', '')})"
            " WHERE number < ? ORDER BY number DESC LIMIT ?",
            before,
            limit,
        )

    def overview(self, limit: int) -> list[tuple[str, tuple[int, int], bool]]:
        last = f"SELECT max(key) FROM commits WHERE {_OF_RUN.replace(':', '')}"
        rows = self._query(
            f"SELECT id, number, epoch, ({last}) AS last FROM runs WHERE last ORDER BY number DESC LIMIT ?", limit
        )
        return [
            (id, (number, key), _is_locked(_lock_path(self.path, number, epoch))) for id, number, epoch, key in rows
        ]

    def writer(self, run_id: str) -> _Writer:
        writer = _Writer(self.path, run_id, check=not self._checked)
        self._checked = True
        return writer


class _Writer:
    def __init__(self, path: Path, run_id: str, check: bool) -> None:
        db = connect(path, create=True, check=check)
        assert db is not None
        self._db, self._path, self._run_id = db, path, run_id
        self._number = self._epoch = 0
        self._lock, self._file = contextlib.ExitStack(), path.stat()

    def claim(self) -> int:
        db = self._db
        with translated(self._path), transaction(db):
            db.execute(_CLAIM, [self._run_id])
            [(self._number, self._epoch)] = db.execute(_OWNER, [self._run_id]).fetchall()
            self._take_lock()
            (last,) = db.execute(f"SELECT max(key) FROM commits WHERE {_OF_RUN}", {"number": self._number}).fetchone()
        return 0 if last is None else int(last) % _SPAN + 1

    def _take_lock(self) -> None:
        # Through SQLite, whose locks work on every system and between the threads of one process.
        _remove(_lock_path(self._path, self._number, self._epoch - 1))
        OPENED.add(path := _lock_path(self._path, self._number, self._epoch))
        self._lock.callback(OPENED.discard, path)
        self._lock.callback(_remove, path)
        lock = self._lock.enter_context(contextlib.closing(sqlite3.connect(path, check_same_thread=False)))
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")

    def append(self, commit: Commit) -> bool:
        db, owner = self._db, (self._number, self._epoch)
        row = self._number * _SPAN + commit.place, commit.checksum, commit.data, *owner
        try:
            # SQLite would go on writing to a file that nobody can open any more.
            if not os.path.samestat(self._path.stat(), self._file):
                raise FileNotFoundError
            if not commit.chunks and commit.session is None:
                return bool(db.execute(_APPEND, row).rowcount)
            with transaction(db):
                if ours := bool(db.execute(_APPEND, row).rowcount):
                    db.executemany("INSERT OR IGNORE INTO chunks VALUES (?, ?)", commit.chunks.items())
                if ours and commit.session is not None:
                    update = "UPDATE runs SET session = ?, session_place = ? WHERE number = ?"
                    db.execute(update, (commit.session, commit.place, self._number))
            return ours
        except OSError:
            raise LedgerError(f"The ledger {self._path} was removed or replaced during the run.") from None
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
        with self._lock:
            self._db.close()

"""Opens a SQLite file as a ledger, after making sure without writing to it that it is one."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rolebus.errors import LedgerError, UsageError
from rolebus.ledger.base import APPLICATION_ID, OPENED
from rolebus.ledger.format import FORMAT, damaged, too_new
from rolebus.ledger.stored import sessions_of_format_1

_BUSY_SECONDS = 30
# A check of every page is quick up to this size. Beyond it, damage shows in the run that is read.
_CHECKED_BYTES = 8_000_000

# A new ledger is made as format 1 and then migrated, so that every ledger has the same tables.
_FORMAT_1 = [
    "CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL,"
    " epoch INTEGER NOT NULL DEFAULT 0, owner INTEGER, cancel INTEGER NOT NULL DEFAULT 0)",
    # The key is the run's number times 2**32, plus the commit's place in the run: one page write a commit.
    "CREATE TABLE commits (key INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, events TEXT NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
]
_FORMAT_2 = [
    # Used again, since SQLite cannot drop a column before 3.35.
    "ALTER TABLE runs RENAME COLUMN owner TO session_place",
    "UPDATE runs SET session_place = NULL",
    "ALTER TABLE runs ADD COLUMN session TEXT",
    "CREATE INDEX by_session ON runs (session) WHERE session IS NOT NULL",
    "CREATE TABLE chunks (digest BLOB PRIMARY KEY, data BLOB NOT NULL)",
    "PRAGMA user_version = 2",
]
_ENDS = """
SELECT number, CAST(first.events AS BLOB), (
    SELECT CAST(events AS BLOB) FROM commits WHERE key BETWEEN first.key AND first.key + 4294967295 ORDER BY key DESC)
FROM runs JOIN commits AS first ON first.key = number * 4294967296 ORDER BY number
"""


@contextlib.contextmanager
def translated(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise translation(path, error) from error


def translation(path: Path, error: sqlite3.Error) -> Exception:
    name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
    if name.startswith("SQLITE_NOTADB"):
        return UsageError(f"{path} is not a rolebus ledger. It was left as it is.")
    if name.startswith("SQLITE_CORRUPT") or name == "SQLITE_ERROR":
        return damaged(path, error)
    return LedgerError(f"Cannot use the ledger {path}: {error}. Everything before this is intact.")


def _identify(db: sqlite3.Connection, path: Path) -> int:
    """The ledger's format, or 0 for an empty database. Anything else is an error."""
    application, version, tables = db.execute(
        "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_master)"
    ).fetchone()
    if not application and not version and not tables:
        return 0
    if application != APPLICATION_ID:
        raise UsageError(f"{path} is a SQLite database, but not a rolebus ledger. It was left as it is.")
    if not 1 <= version <= FORMAT:
        raise too_new(path, version)
    return int(version)


def _inspect(path: Path) -> None:
    # Read-only, since closing a writable connection folds a write-ahead log into the file.
    logged = Path(f"{path}-wal").exists()
    if not logged:
        return
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=_BUSY_SECONDS)) as db:
        _identify(db, path)


def _address(path: Path, write: bool) -> str:
    """Reading makes files beside the ledger. Where none can be made, and there is no log, nobody is writing."""
    frozen = not write and not os.access(path.resolve().parent, os.W_OK) and not Path(f"{path.resolve()}-wal").exists()
    return path.as_uri() + "?immutable=1" * frozen


class _Patient(sqlite3.Connection):
    """Waits for a lock in short steps, since SQLite's own wait does not notice Ctrl-C."""

    def execute(self, *arguments: Any) -> sqlite3.Cursor:
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                return super().execute(*arguments)
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
            # The first Ctrl-C only cancels the task that is waiting here.
            with contextlib.suppress(RuntimeError):
                if (
                    (task := asyncio.current_task())
                    and task.cancelling()
                    and time.monotonic() + _BUSY_SECONDS - deadline > 2
                ):
                    deadline = 0
            time.sleep(0.01)


def connect(path: Path, create: bool, check: bool) -> sqlite3.Connection | None:
    """A connection in autocommit mode. With `create` the ledger is made or migrated; without, it may be None."""
    # An older one would call our statements wrong, and the ledger would pass for damaged.
    if sqlite3.sqlite_version_info < (3, 25):
        raise UsageError(f"A ledger needs SQLite 3.25 or newer, and this Python has {sqlite3.sqlite_version}.")
    if not path.exists():
        if not create:
            return None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # It holds every prompt, so it is the user's alone.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            raise UsageError(f"Cannot create the ledger {path}: {error.strerror}.") from None
    if not path.is_file():
        raise UsageError(f"{path} is not a file, so it cannot be a ledger.")
    if 0 < path.stat().st_size < 512:
        raise UsageError(f"{path} is not a rolebus ledger. It was left as it is.")
    OPENED.add(path.resolve())
    with translated(path), contextlib.ExitStack() as on_failure:
        _inspect(path)
        db = sqlite3.connect(
            _address(path, create),
            timeout=0.1,
            isolation_level=None,
            check_same_thread=False,
            factory=_Patient,
            uri=True,
        )
        on_failure.callback(db.close)
        db.execute("PRAGMA trusted_schema = OFF")
        if not (version := _identify(db, path)) and not create:
            return None
        if (
            check
            and path.stat().st_size <= _CHECKED_BYTES
            and (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok"
        ):
            raise damaged(path, " ".join(verdict.split()))
        db.execute("PRAGMA synchronous = FULL")
        if create:
            if version < FORMAT:
                _migrate(db, path)
            db.execute("PRAGMA journal_mode = WAL")
            # A short log is soon written over, and syncing that takes about half as long as syncing a file that grows.
            db.execute("PRAGMA wal_autocheckpoint = 100")
        on_failure.pop_all()
    return db


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    with db:
        db.execute("BEGIN IMMEDIATE")
        yield


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    with transaction(db):
        # Another process may have been quicker.
        if (version := _identify(db, path)) < FORMAT:
            for statement in _FORMAT_2 if version else _FORMAT_1 + _FORMAT_2:
                db.execute(statement)
            sessions = sessions_of_format_1(db.execute(_ENDS))
            db.executemany("UPDATE runs SET session = ?, session_place = 0 WHERE number = ?", sessions)

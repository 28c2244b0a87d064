"""The ledger on Postgres. Every write is one statement, so a frozen writer holds no lock that another needs."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Collection, Iterator
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from rolebus.errors import LedgerError, UsageError
from rolebus.ledger.chunks import reachable
from rolebus.ledger.format import FORMAT, damaged, too_new
from rolebus.ledger.stored import Commit, StoredLedger, sessions_of_format_1
from rolebus.text import without_password

Connection = psycopg.Connection[tuple[Any, ...]]

# Unless the URL says otherwise, a server that has gone is noticed within half a minute.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "application_name": "rolebus",
}
_OUTAGE_SECONDS = 15
# A new ledger is made as format 1 and then migrated, so that every ledger has the same tables.
_FORMAT_1 = """
CREATE TABLE rolebus_format AS SELECT 1 AS version;
CREATE TABLE rolebus_runs (
    number integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text UNIQUE NOT NULL,
    epoch integer NOT NULL DEFAULT 0, commits integer NOT NULL DEFAULT 0, cancel boolean NOT NULL DEFAULT false);
CREATE TABLE rolebus_commits (
    run integer REFERENCES rolebus_runs ON DELETE CASCADE, place integer, checksum bigint NOT NULL,
    events bytea NOT NULL, PRIMARY KEY (run, place))
"""
_FORMAT_2 = """
ALTER TABLE rolebus_runs ADD session text, ADD session_place integer;
CREATE INDEX ON rolebus_runs (session) WHERE session IS NOT NULL;
CREATE TABLE rolebus_chunks (digest bytea PRIMARY KEY, data bytea NOT NULL);
UPDATE rolebus_format SET version = 2
"""
# Not to_regclass, whose cache may not have heard of a table that was made while this transaction waited.
_HAS_LEDGER = "SELECT FROM pg_tables WHERE tablename = 'rolebus_format' AND schemaname = ANY(current_schemas(false))"
_ENDS = """
SELECT number, first.events, last.events FROM rolebus_runs
JOIN rolebus_commits first ON first.run = number AND first.place = 0
JOIN rolebus_commits last ON last.run = number AND last.place = commits - 1 ORDER BY number
"""
_CLAIM = """
INSERT INTO rolebus_runs AS r (id) VALUES (%s)
ON CONFLICT (id) DO UPDATE SET epoch = r.epoch + 1, cancel = false RETURNING number, epoch, commits
"""
# Updating the run's row makes this and a claim wait for each other. Only reading the epoch would not.
_APPEND = """
WITH ours AS (
    UPDATE rolebus_runs SET commits = commits + 1, session = coalesce(%(session)s::text, session),
        session_place = CASE WHEN %(session)s::text IS NULL THEN session_place ELSE commits END
    WHERE number = %(number)s AND epoch = %(epoch)s AND commits = %(place)s RETURNING number),
chunks AS (
    INSERT INTO rolebus_chunks SELECT digest, data
    FROM ours, unnest(%(digests)b::bytea[], %(chunks)b::bytea[]) AS new (digest, data) ORDER BY digest
    ON CONFLICT DO NOTHING)
INSERT INTO rolebus_commits SELECT number, %(place)s, %(checksum)s, %(data)b FROM ours
"""
_APPENDED = """
SELECT FROM rolebus_commits JOIN rolebus_runs ON run = number
WHERE number = %(number)s AND epoch = %(epoch)s AND place = %(place)s AND events = %(data)b
"""
_CHUNKS = "SELECT digest, data FROM rolebus_chunks WHERE digest = ANY(%b)"
# The owner's session holds a lock that stands for this ledger, the run and its epoch. It only feeds a status.
_LOCK = "hashtextextended(concat_ws('.', tableoid, number, epoch), 0)"
_MARK = f"SELECT pg_try_advisory_lock_shared({_LOCK}) FROM rolebus_runs WHERE number = %(number)s AND epoch = %(epoch)s"
_MARKED = f"""{_LOCK} IN (
SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE objsubid = 1 AND locktype = 'advisory'
AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"""


def _close(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()


class PostgresLedger(StoredLedger):
    def __init__(self, url: str) -> None:
        self.location = without_password(url)
        try:
            # Otherwise it is the database's encoding, and under SQL_ASCII psycopg gives text as bytes.
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except psycopg.Error:
            # Its own message may quote the password.
            raise UsageError(f"{self.location} is not a valid URL of a Postgres database.") from None
        if url.count("@") > 1 or "@" in f"{self._settings.get('dbname')}":
            raise UsageError(f"In {self.location}, write an @ or / of the name or password as %40 or %2F.")
        self._version = 0
        self._kept: list[Connection] = []
        self._reading = threading.Lock()
        weakref.finalize(self, _close, self._kept)

    @contextlib.contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).strip().partition("\n")[0]
            raise LedgerError(f"Cannot use the ledger {self.location}: {cause}") from None

    def connect(self) -> Connection:
        return psycopg.connect(autocommit=True, **self._settings)

    def _format(self, db: Connection) -> int:
        """The ledger's format, or 0 if the database has none. Raises if it is a newer one."""
        if self._version < FORMAT and db.execute(_HAS_LEDGER).fetchall():
            versions = db.execute("SELECT version FROM rolebus_format").fetchall()
            if len(versions) != 1:
                raise damaged(self.location, "it does not say its format")
            if not 1 <= versions[0][0] <= FORMAT:
                raise too_new(self.location, versions[0][0])
            self._version = versions[0][0]
        return self._version

    def migrate(self, db: Connection) -> None:
        """Makes the tables, or brings them to today's format, in one transaction."""
        if self._format(db) < FORMAT:
            with db.transaction():
                db.execute("SELECT pg_advisory_xact_lock(1380078931)")
                # Another process may have been quicker.
                if (version := self._format(db)) < FORMAT:
                    db.execute(_FORMAT_2 if version else f"{_FORMAT_1};{_FORMAT_2}")
                    sessions = sessions_of_format_1(db.cursor().stream(_ENDS, binary=True))
                    update = "UPDATE rolebus_runs SET session = %s, session_place = 0 WHERE number = %s"
                    db.cursor().executemany(update, sessions)

    def _query(self, statement: str, *values: object) -> list[Any]:
        """On one connection that is kept, since making one costs the server more than a whole short run."""
        with self.translated(), self._reading:
            while True:
                fresh = not self._kept
                if fresh:
                    self._kept.append(self.connect())
                try:
                    db = self._kept[0]
                    return db.execute(statement, values, binary=True).fetchall() if self._format(db) else []
                except psycopg.OperationalError:
                    _close(self._kept)
                    if fresh:
                        raise

    def run_ids(self) -> list[str]:
        return [
            run_id for (run_id,) in self._query("SELECT id FROM rolebus_runs WHERE commits > 0 ORDER BY number DESC")
        ]

    def running(self, run_id: str) -> bool:
        return bool(self._query(f"SELECT FROM rolebus_runs WHERE id = %s AND {_MARKED}", run_id))

    def overview(self, limit: int) -> list[tuple[str, tuple[int, int], bool]]:
        query = (
            f"SELECT id, number, commits, {_MARKED} FROM rolebus_runs WHERE commits > 0 ORDER BY number DESC LIMIT %s"
        )
        return [(run_id, (number, commits), running) for run_id, number, commits, running in self._query(query, limit)]

    def end_rows(self, before: int, limit: int) -> list[tuple[int, str, int, bytes, int, bytes]]:
        return self._query(
            "SELECT number, id, a.checksum, a.events, z.checksum, z.events FROM rolebus_runs"
            " JOIN rolebus_commits AS a ON a.run = number AND a.place = 0"
            " JOIN rolebus_commits AS z ON z.run = number AND z.place = commits - 1"
            " WHERE number < %s ORDER BY number DESC LIMIT %s",
            before,
            limit,
        )

    def ask_to_stop(self, run_id: str) -> None:
        self._query("UPDATE rolebus_runs SET cancel = true WHERE id = %s RETURNING number", run_id)

    def delete(self, run_id: str) -> None:
        with self.translated(), self.connect() as db:
            self.migrate(db)
            with db.transaction():
                # Writers wait, so that none comes to rely on a chunk that is about to go.
                db.execute("LOCK rolebus_runs, rolebus_chunks IN EXCLUSIVE MODE")
                db.execute("DELETE FROM rolebus_runs WHERE id = %s", [run_id])
                split = db.execute("SELECT events FROM rolebus_commits WHERE substr(events, 1, 1) = '#'").fetchall()
                used = reachable((row[0] for row in split), lambda some: dict(db.execute(_CHUNKS, [list(some)])))
                db.execute("DELETE FROM rolebus_chunks WHERE digest <> ALL(%b::bytea[])", [list(used)])

    def rows(self, run_id: str, start: int = 0) -> list[tuple[int, int, bytes]]:
        rows = self._query(
            "SELECT place, checksum, events, commits FROM rolebus_runs LEFT JOIN rolebus_commits ON run = number"
            " AND place >= %s WHERE id = %s AND commits > %s ORDER BY place",
            start,
            run_id,
            start,
        )
        if rows and rows[0][3] != start + len(rows):
            raise damaged(self.location, f'the run "{run_id}" lacks some of its {rows[0][3]} commits')
        return [row[:3] for row in rows]

    def chunks(self, digests: Collection[bytes]) -> dict[bytes, bytes]:
        return dict(self._query(_CHUNKS, list(digests)))

    def session_rows(self, session: str) -> list[tuple[str, int, bytes]]:
        return self._query(
            "SELECT id, checksum, events FROM rolebus_runs JOIN rolebus_commits ON run = number"
            " AND place = session_place WHERE session = %s ORDER BY number",
            session,
        )

    def writer(self, run_id: str) -> _Writer:
        return _Writer(self, run_id)


class _Writer:
    def __init__(self, ledger: PostgresLedger, run_id: str) -> None:
        self._ledger, self._run_id = ledger, run_id
        self._ours: dict[str, Any] = {}
        self._gave_up = False
        with ledger.translated():
            self._db = ledger.connect()

    def claim(self) -> int:
        with self._ledger.translated():
            self._ledger.migrate(self._db)
            [(number, epoch, commits)] = self._db.execute(_CLAIM, [self._run_id]).fetchall()
            self._ours = {"number": number, "epoch": epoch}
            self._db.execute(_MARK, self._ours)
        return int(commits)

    def _execute(self, statement: str, **values: object) -> psycopg.Cursor[Any]:
        """A connection that breaks is made again, so that a short outage does not cost the calls in flight."""
        deadline = time.monotonic() + _OUTAGE_SECONDS * (not self._gave_up)
        with self._ledger.translated():
            while True:
                try:
                    if self._db.closed:
                        self._db = self._ledger.connect()
                        self._db.execute(_MARK, self._ours)
                    cursor, self._gave_up = self._db.execute(statement, self._ours | values), False
                    return cursor
                except psycopg.OperationalError:
                    self._gave_up = time.monotonic() > deadline
                    if self._gave_up or not self._db.closed:
                        raise
                    time.sleep(0.1)

    def append(self, commit: Commit) -> bool:
        values = commit._asdict() | {"digests": list(commit.chunks), "chunks": list(commit.chunks.values())}
        # The connection may have broken between the write and its answer.
        return bool(self._execute(_APPEND, **values).rowcount or self._execute(_APPENDED, **values).rowcount)

    def asked_to_stop(self) -> bool | None:
        query = "SELECT cancel FROM rolebus_runs WHERE number = %(number)s AND epoch = %(epoch)s"
        found = self._execute(query).fetchone()
        return None if found is None else bool(found[0])

    def release(self) -> None:
        # Closing alone frees the lock a moment later, when the run could still be seen as running.
        with contextlib.closing(self._db), contextlib.suppress(psycopg.Error):
            self._db.execute("SELECT pg_advisory_unlock_all()")

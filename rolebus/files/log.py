"""What one run has written in a workspace, with all that it replaced. It is kept there, in .rolebus/runs."""

from __future__ import annotations

import contextlib
import glob
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from rolebus.errors import UsageError
from rolebus.files.change import Change, File, put
from rolebus.text import listing

if TYPE_CHECKING:
    import sqlite3

# A write's state is "applied", "undone", or "draft of" a role, which the project's own files know nothing of.
_TABLE = """
CREATE TABLE IF NOT EXISTS writes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, state TEXT, path TEXT, key TEXT, before TEXT, after TEXT
);
CREATE INDEX IF NOT EXISTS by_path ON writes (state, path);
CREATE INDEX IF NOT EXISTS by_key ON writes (key);
CREATE TABLE IF NOT EXISTS drafts (role TEXT PRIMARY KEY, begun REAL);
"""


@dataclass(frozen=True, slots=True)
class Undone:
    """What `undo` did. Files in `partly` are back to a version that something else made while the run went on.

    `copies` are the versions that were not the run's, and that `force` replaced.
    """

    restored: list[str]
    partly: list[str]
    copies: list[Path]


def _stem(run_id: str) -> str:
    """With a dot, so that a role's own search for the workspace's files passes over it at any depth."""
    return "." + quote(run_id, safe="")[:150]


def _loaded(text: str | None) -> File | None:
    return File.model_validate_json(text) if text else None


class ChangeLog:
    """A write is logged before it is made, so that a kill can lose no original."""

    def __init__(self, root: Path, run_id: str, started: float) -> None:
        self.root = root
        self.path = root / ".rolebus" / "runs" / f"{_stem(run_id)}~{round(started * 1000)}.db"

    @classmethod
    def latest(cls, root: Path, run_id: str) -> ChangeLog | None:
        """For a run whose start is not known, since no ledger has it."""
        found = root.glob(f".rolebus/runs/{glob.escape(_stem(run_id))}~*.db")
        starts = [int(path.stem.rpartition("~")[2]) for path in found]
        return cls(root, run_id, max(starts) / 1000) if starts else None

    @contextlib.contextmanager
    def _database(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        import sqlite3

        if self.path.resolve() != self.root.resolve() / self.path.relative_to(self.root):
            raise UsageError(f"{self.path} lies behind a symbolic link. Remove the link.")
        if create and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            (self.root / ".rolebus" / ".gitignore").write_text("*\n")
            self.path.touch(0o600)
        try:
            where = self.path if self.path.exists() else ":memory:"
            with contextlib.closing(sqlite3.connect(where, timeout=60)) as database:
                database.executescript(_TABLE)
                with database:
                    yield database
        except sqlite3.Error as error:
            raise UsageError(f"Cannot use {self.path}, which keeps what the run replaced: {error}.") from None

    def _rows(self, where: str, *values: str) -> list[tuple[int, str, File | None, File | None]]:
        with self._database() as database:
            rows = database.execute(f"SELECT id, path, before, after FROM writes WHERE {where} ORDER BY id", values)
            return [(id, path, _loaded(before), _loaded(after)) for id, path, before, after in rows]

    def _net_change(self, where: str, *values: str) -> Change:
        ends = f"id IN (SELECT min(id) FROM writes WHERE {where} GROUP BY path UNION "
        rows = self._rows(f"{ends} SELECT max(id) FROM writes WHERE {where} GROUP BY path)", *values, *values)
        return Change(before={row[1]: row[2] for row in reversed(rows)}, after={row[1]: row[3] for row in rows})

    def _add(self, database: sqlite3.Connection, state: str, change: Change, key: str) -> None:
        for name in change.after:
            texts = [file and file.model_dump_json() for file in (change.before[name], change.after[name])]
            database.execute("INSERT INTO writes VALUES (NULL, ?, ?, ?, ?, ?)", (state, name, key, *texts))

    def names(self) -> set[str]:
        """The files in the project that are the run's own work."""
        if not self.path.exists():
            return set()
        with self._database() as database:
            return {name for (name,) in database.execute("SELECT path FROM writes WHERE state = 'applied'")}

    def original(self, name: str) -> File | None:
        return self._net_change("state = 'applied' AND path = ?", name).before.get(name)

    def is_as_written(self, name: str) -> bool:
        return self._net_change("state = 'applied' AND path = ?", name).after.get(name) == File.at(self.root / name)

    def made_by(self, key: str) -> Change:
        """What the call with this key has written, or was about to."""
        return self._net_change("key = ?", key)

    def begin_draft(self, role: str, change: Change, now: float) -> None:
        with self._database(create=True) as database:
            database.execute("INSERT OR REPLACE INTO drafts VALUES (?, ?)", (role, now))
            database.execute("DELETE FROM writes WHERE state = ?", (f"draft of {role}",))
            self._add(database, f"draft of {role}", change, "")

    def begun(self, role: str) -> float | None:
        """When the role's draft began. It is 0 if the draft had to be made again, and None if there is none."""
        with self._database() as database:
            row = database.execute("SELECT begun FROM drafts WHERE role = ?", (role,)).fetchone()
        return float(row[0]) if row else None

    def add_to_draft(self, role: str, change: Change, key: str = "") -> None:
        with self._database(create=True) as database:
            self._add(database, f"draft of {role}", change, key)

    def draft(self, role: str, name: str | None = None) -> Change:
        """The draft's files, or one of them. A file that was only read is there too, the same before and after."""
        if name is None:
            return self._net_change("state = ?", f"draft of {role}")
        return self._net_change("state = ? AND path = ?", f"draft of {role}", name)

    def conflicts(self, change: Change) -> list[str]:
        """The files that are neither as the change found them nor as it leaves them."""
        now = {name: File.at(self.root / name) for name in change.after}
        return [name for name, file in now.items() if file not in (change.before[name], change.after[name])]

    def apply(self, change: Change, key: str) -> None:
        """Writes all of the files or, if one cannot be written, none."""
        due = Change.between({name: File.at(self.root / name) for name in change.after}, change.after)
        if not self.made_by(key).after:
            with self._database(create=bool(due.after)) as database:
                self._add(database, "applied", due, key)
        try:
            put(self.root, due.after)
        except OSError:
            put(self.root, Change.between({n: File.at(self.root / n) for n in due.after}, due.before).after)
            with self._database() as database:
                database.execute("DELETE FROM writes WHERE key = ?", (key,))
            raise

    def add_seen(self, change: Change) -> None:
        """Logs those of these writes, which have been made already, that did not pass through `apply`."""
        known = self.names()
        names = (name for name in change.after if name not in known or not self.is_as_written(name))
        # A file that has only become hidden is not gone, and must not count as the run's own.
        now = {
            name: File.at(self.root / name) for name in names if change.after[name] or not (self.root / name).exists()
        }
        if now:
            with self._database(create=True) as database:
                self._add(database, "applied", Change.between(change.before, now), "")

    def patch(self) -> bytes:
        """The draft, if that was written last. Else all that was applied, or if none of it is left, undone."""
        latest = "state = (SELECT state FROM writes WHERE before IS NOT after ORDER BY id DESC LIMIT 1)"
        change = self._net_change(latest)
        return Change.between(change.before, change.after).patch()

    def undo(self, force: bool = False) -> Undone:
        rows: dict[str, list[tuple[int, File | None, File | None]]] = {}
        for id, name, before, after in self._rows("state = 'applied'"):
            rows.setdefault(name, []).append((id, before, after))
        now = {name: File.at(self.root / name) for name in rows}
        # Undoing stops where something else changed the file between two of the run's writes.
        breaks = {name: [n for n in range(1, len(own)) if own[n][1] != own[n - 1][2]] for name, own in rows.items()}
        undone = {name: own[0 if force else max(breaks[name], default=0) :] for name, own in rows.items()}
        others = [(name, now[name]) for name, own in undone.items() if not any(now[name] in row[1:] for row in own)]
        if others and not force:
            raise UsageError(
                f"{listing(name for name, _ in others)} changed after the run wrote there, so nothing was undone. "
                "Use --force to undo all the same; it keeps a copy of those versions."
            )
        others += [(name, rows[name][n][1]) for name in rows for n in breaks[name] if force]
        folder = self.path.with_suffix("")
        copies = {f"{hashlib.sha256(file.data).hexdigest()[:8]}/{name}": file for name, file in others if file}
        put(folder, copies)
        put(self.root, Change.between(now, {name: own[0][1] for name, own in undone.items()}).after)
        with self._database() as database:
            ids = [(row[0],) for own in undone.values() for row in own]
            database.executemany("UPDATE writes SET state = 'undone' WHERE id = ?", ids)
        partly = [name for name in rows if len(undone[name]) < len(rows[name])]
        return Undone(sorted(rows), sorted(partly), [folder / name for name in copies])

"""A copy of a project for commands to run in. It has no keys, and what they do there does not reach the project."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from rolebus.files.change import Change, File, put
from rolebus.files.rules import Entry, Kind, Rules, is_closed
from rolebus.text import listing

MAX_COPIED_BYTES = 50_000_000
# A larger file that a command makes is kept, but not logged.
MAX_LOGGED_BYTES = 250_000_000
# For an ignored folder.
MAX_IGNORED_FILES, MAX_IGNORED_BYTES = 20_000, 500_000_000
_GIT_SETTING = re.compile(
    r"(?i)\s*(\[(core|extensions)\]|(repositoryformatversion|objectformat|refstorage|filemode|autocrlf)\b)"
)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_ctime_ns, status.st_size


def _is_linked(entry: Entry, rules: Rules) -> bool:
    return entry.kind is Kind.DEPENDENCIES or _is_too_large(entry.name, entry.status.st_size, rules)


def _is_too_large(name: str, size: int, rules: Rules) -> bool:
    return size > MAX_COPIED_BYTES and (size > MAX_LOGGED_BYTES or name not in rules.written)


class Conflict(Exception):
    """Files that a command changed in the copy have changed in the project too."""


class ProjectCopy:
    """Dependencies, large files and attachments are links to the originals, which `linked` lists for reading."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.linked: list[Path] = []
        self._folders: set[str] = set()
        self._links: set[str] = set()
        self._dependencies: set[str] = set()
        # For each file, what it was made from, and its stamp once it was made.
        self._made: dict[str, tuple[object, tuple[int, int, int]]] = {}
        folder.mkdir(parents=True)

    @property
    def names(self) -> list[str]:
        return list(self._made)

    def update(self, rules: Rules, over: Mapping[str, File | None], ignored: bool) -> None:
        """Makes it the project with `over` in place of its files. Only the caches of earlier commands stay."""
        entries = self._within_limits(
            [e for e in rules.walk(everything=True) if ignored or e.kind is not Kind.IGNORED], rules, over
        )
        entries = [entry for entry in entries if not rules.is_attached(entry.name)]
        over = {name: file for name, file in over.items() if not rules.is_attached(name)}
        self.linked = [*(rules.root / e.name for e in entries if _is_linked(e, rules)), *rules.attached.values()]
        wanted: dict[str, Entry | File | Path | None] = {e.name: e for e in entries if e.kind is not Kind.DEPENDENCIES}
        sources = {name: source for name, source in {**wanted, **over, **rules.attached}.items() if source is not None}
        origins = {name: _stamp(s.status) if isinstance(s, Entry) else s for name, s in sources.items()}
        made, self._made = self._made, {}
        for name, status in self._contents(sources, tidy=True):
            if made.get(name) == (origins.get(name), _stamp(status)):
                self._made[name] = made[name]
            else:
                (self.folder / name).unlink()
        for name in sources.keys() - self._made.keys():
            source, path = sources[name], self.folder / name
            if isinstance(source, File):
                put(self.folder, {name: source})
            elif isinstance(source, Path):
                path.symlink_to(source)
            elif not self._copied(source, rules, keep_time=not made or source.kind is Kind.IGNORED):
                continue
            self._made[name] = origins[name], _stamp(path.lstat())
        for name in (name for name in rules.empty_folders if name not in over and not rules.is_attached(name)):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        self._links = {entry.name for entry in entries if entry.kind is Kind.DEPENDENCIES}
        for name in self._links:
            if not os.path.lexists(path := self.folder / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                _link(rules.root / name, path)

    def changes(self) -> Iterator[tuple[str, os.stat_result | None]]:
        """The files that differ since `update`, with None for those that are gone."""
        now = {name: status for name, status in self._contents(self._made) if name not in self._links}
        yield from ((name, None) for name in self._made if name not in now)
        yield from ((name, status) for name, status in now.items() if self._made.get(name, (0, 0))[1] != _stamp(status))

    def _within_limits(self, entries: list[Entry], rules: Rules, over: Mapping[str, object]) -> list[Entry]:
        """An ignored folder that is too large is linked like a dependency, unless a part of it has to differ."""
        counts, sizes = Counter[str](), Counter[str]()
        for entry in (entry for entry in entries if entry.kind is Kind.IGNORED and not _is_linked(entry, rules)):
            folders = map(str, PurePosixPath(entry.name).parents[-2::-1])
            top = next((folder for folder in folders if rules.folder_kind(folder) is Kind.IGNORED), "")
            counts[top] += 1
            sizes[top] += entry.status.st_size
        differing = [*over, *(name for name, kind in rules.skipped.items() if kind is Kind.PRIVATE)]
        for top in (
            top for top in counts if top and (counts[top] > MAX_IGNORED_FILES or sizes[top] > MAX_IGNORED_BYTES)
        ):
            if not any(name.startswith(f"{top}/") for name in differing):
                entries = [entry for entry in entries if not entry.name.startswith(f"{top}/")]
                entries.append(Entry(top, Kind.DEPENDENCIES, (rules.root / top).stat()))
        return entries

    def add_git(self, root: Path) -> None:
        """A repository that shows the project's history, but has no remote or login, and cannot be added to."""
        source, git = root / ".git", self.folder / ".git"
        if not (source / "objects").is_dir() or source.is_symlink():
            return
        git.mkdir()
        with contextlib.suppress(OSError):
            lines = (source / "config").read_text(errors="replace").splitlines(keepends=True)
            (git / "config").write_text("".join(filter(_GIT_SETTING.match, lines)))
        for name in ("HEAD", "index", "packed-refs", "shallow"):
            with contextlib.suppress(OSError):
                shutil.copy2(source / name, git / name)
        for name in (name for name in ("objects", "refs", "reftable", "info") if (source / name).is_dir()):
            (git / name).symlink_to(source / name)
            self.linked.append(source / name)

    def write_back(self, rules: Rules, write: Callable[[Change], None]) -> dict[str, str]:
        """Has `write` do to the project what a command did to the copy. Returns what this leaves out, and why.

        Raises Conflict, and writes nothing, if something else has changed one of those files since `update`.
        """
        root, known = rules.root, self._dependencies | self._links
        changes = dict(sorted(self.changes(), key=lambda change: change[1] is not None))
        refused = {name: why for name, status in changes.items() if (why := self._obstacle(rules, name, status))}
        changes = {name: status for name, status in changes.items() if name not in refused}
        if conflicts := [name for name in changes if self._conflicts(root, name)]:
            raise Conflict(listing(conflicts))
        batch: dict[str, File | None] = {}
        size = 0
        for count, (name, status) in enumerate(changes.items(), 1):
            if status is not None and status.st_size > MAX_LOGGED_BYTES:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.folder / name, root / name)
            else:
                batch[name], size = status and File.at(self.folder / name), size + (status.st_size if status else 0)
            if size > MAX_COPIED_BYTES or count == len(changes):
                write(Change.between({name: File.at(root / name) for name in batch}, batch))
                batch, size = {}, 0
        for name, status in changes.items():
            if status is not None:
                # Build tools go by time stamps.
                os.utime(root / name, ns=(status.st_atime_ns, status.st_mtime_ns))
                self._made[name] = _stamp((root / name).stat()), _stamp(status)
        for folder in sorted((self._folders | rules.empty_folders) - {""}):
            path = root / folder
            if not is_closed(folder) and not rules.is_attached(folder) and path.resolve() == path:
                with contextlib.suppress(OSError):
                    path.mkdir(parents=True, exist_ok=True) if folder in self._folders else path.rmdir()
        refused |= dict.fromkeys(self._dependencies - known, "dependencies last only until the run stops")
        return {re.sub(r"(?i)(\.git|\.rolebus)/.*", r"\1", name): why for name, why in refused.items()}

    def _obstacle(self, rules: Rules, name: str, status: os.stat_result | None) -> str | None:
        """Only plain files go back, and none over a link, a large file or one that the code was not given."""
        path = rules.root / name
        if rules.is_attached(name):
            return "an attachment, which is read-only"
        if is_closed(name) or (path.is_file() and rules.kind(name) is Kind.PRIVATE):
            return "private"
        if not name.isprintable():
            return "a control character in its name"
        if rules.folder_kind(name.rpartition("/")[0]) is Kind.DEPENDENCIES:
            return "a dependency"
        if path.is_file() and (
            _is_too_large(name, path.stat().st_size, rules) or (status and status.st_size > MAX_LOGGED_BYTES)
        ):
            return "too large to replace"
        if path.resolve() != path or (status is not None and not stat.S_ISREG(status.st_mode)):
            return "a link or a special file"
        return None if status is None or os.access(self.folder / name, os.R_OK) else "unreadable"

    def _conflicts(self, root: Path, name: str) -> bool:
        now = _stamp((root / name).stat()) if (root / name).is_file() else None
        return now != self._made.get(name, (None,))[0] and File.at(root / name) != File.at(self.folder / name)

    def _copied(self, entry: Entry, rules: Rules, keep_time: bool) -> bool:
        """Build tools go by time stamps, so a source file that comes back after another version must look new."""
        root = rules.root
        original, path = root / entry.name, self.folder / entry.name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if _is_linked(entry, rules):
                path.symlink_to(original)
            elif original.is_symlink() and original.readlink().is_relative_to(root):
                path.symlink_to(self.folder / original.readlink().relative_to(root))
            else:
                (shutil.copy2 if keep_time else shutil.copy)(original, path, follow_symlinks=False)
        except (FileNotFoundError, PermissionError):
            return False
        return True

    def _contents(self, names: Mapping[str, object], tidy: bool = False) -> Iterator[tuple[str, os.stat_result]]:
        """Its files and links, outside caches and dependencies. With `tidy`, folders that `names` lacks are removed."""
        rules = Rules(self.folder)
        needed = {
            str(up) for folder in {n.rpartition("/")[0] for n in names} for up in PurePosixPath(folder, "_").parents
        }
        folders, extra, self._dependencies = [""], [], set()
        for folder in folders:
            for entry in list(os.scandir(self.folder / folder)):
                name, status = f"{folder}{entry.name}", entry.stat(follow_symlinks=False)
                if not stat.S_ISDIR(status.st_mode):
                    yield name, status
                elif name not in needed and rules.folder_kind(name) is Kind.DEPENDENCIES:
                    self._dependencies.add(name)
                elif name in needed or rules.folder_kind(name) is not Kind.CACHE:
                    Path(entry.path).chmod(status.st_mode | stat.S_IRWXU)
                    folders.append(f"{name}/")
                    extra += [entry.path] if tidy and name not in needed else []
        self._folders = {folder.rstrip("/") for folder in folders}
        for path in extra:
            shutil.rmtree(path, ignore_errors=True)


def _link(original: Path, path: Path) -> None:
    """node_modules is linked package by package, since tools keep caches in it and some entries lead to the project."""
    if original.is_symlink():
        path.symlink_to(original.readlink())
    elif original.name == "node_modules" or original.name.startswith("@"):
        path.mkdir()
        for package in original.iterdir():
            if package.name not in (".cache", ".vite", ".vite-temp"):
                _link(package, path / package.name)
    else:
        path.symlink_to(original)

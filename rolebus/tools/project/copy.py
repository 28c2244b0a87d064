"""A copy of a project for commands to run in. It has no keys, and what they do there does not reach the project."""

from __future__ import annotations

import os
import shutil
import stat
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from rolebus.files.change import File, put
from rolebus.files.rules import Entry, Kind, Rules

MAX_COPIED_BYTES = 50_000_000
# For the ignored files under each top folder.
MAX_IGNORED_FILES, MAX_IGNORED_BYTES = 20_000, 500_000_000


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_ctime_ns, status.st_size


def _is_linked(entry: Entry) -> bool:
    return entry.kind is Kind.DEPENDENCIES or entry.status.st_size > MAX_COPIED_BYTES


class ProjectCopy:
    """Installed dependencies and large files are links to the originals, which `linked` lists for reading."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.linked: list[Path] = []
        # The folders of ignored files that are too large to copy.
        self.left_out: list[str] = []
        # For each file, what it was made from, and its stamp once it was made.
        self._made: dict[str, tuple[object, tuple[int, int, int]]] = {}
        folder.mkdir(parents=True)

    @property
    def names(self) -> list[str]:
        return list(self._made)

    def update(self, rules: Rules, over: Mapping[str, File | None], ignored: bool) -> None:
        """Makes it the project with `over` in place of its files. Only the caches of earlier commands stay."""
        entries = self._within_limits([e for e in rules.walk(everything=True) if ignored or e.kind is not Kind.IGNORED])
        self.linked = [rules.root / entry.name for entry in entries if _is_linked(entry)]
        wanted: dict[str, Entry | File | None] = {e.name: e for e in entries if e.kind is not Kind.DEPENDENCIES}
        sources = {name: source for name, source in (wanted | dict(over)).items() if source is not None}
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
            elif not self._copied(source, rules.root, keep_time=not made or source.kind is Kind.IGNORED):
                continue
            self._made[name] = origins[name], _stamp(path.lstat())
        for entry in entries:
            path = self.folder / entry.name
            if entry.kind is Kind.DEPENDENCIES and path.parent.is_dir() and not os.path.lexists(path):
                _link(rules.root / entry.name, path)

    def changes(self) -> Iterator[tuple[str, os.stat_result | None]]:
        """The files that differ since `update`, with None for those that are gone."""
        now = dict(self._contents(self._made))
        yield from ((name, None) for name in self._made if name not in now)
        yield from ((name, status) for name, status in now.items() if self._made.get(name, (0, 0))[1] != _stamp(status))

    def _within_limits(self, entries: list[Entry]) -> list[Entry]:
        counts, sizes = Counter[str](), Counter[str]()
        for entry in entries:
            if entry.kind is Kind.IGNORED and not _is_linked(entry):
                counts[top := entry.name.partition("/")[0]] += 1
                sizes[top] += entry.status.st_size
        self.left_out = [top for top in counts if counts[top] > MAX_IGNORED_FILES or sizes[top] > MAX_IGNORED_BYTES]
        return [e for e in entries if e.kind is not Kind.IGNORED or e.name.partition("/")[0] not in self.left_out]

    def _copied(self, entry: Entry, root: Path, keep_time: bool) -> bool:
        """Build tools go by time stamps, so a source file that comes back after another version must look new."""
        original, path = root / entry.name, self.folder / entry.name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if _is_linked(entry):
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
        folders, extra = [""], []
        for folder in folders:
            for entry in list(os.scandir(self.folder / folder)):
                name, status = f"{folder}{entry.name}", entry.stat(follow_symlinks=False)
                if not stat.S_ISDIR(status.st_mode):
                    yield name, status
                elif name in needed or rules.folder_kind(name) not in (Kind.DEPENDENCIES, Kind.CACHE):
                    Path(entry.path).chmod(status.st_mode | stat.S_IRWXU)
                    folders.append(f"{name}/")
                    extra += [entry.path] if tidy and name not in needed else []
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

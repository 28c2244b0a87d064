"""A model's files: where they come from, their folder in the cache, and progress while it fills."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_BAR_WIDTH = 20


@dataclass(frozen=True)
class Source:
    """The files of a folder or a repository. `fetch` gives the path of one, whole and on disk."""

    label: str
    names: list[str]
    fetch: Callable[[str], Path]


def folder_source(path: Path, label: str) -> Source:
    return Source(label, sorted(file.name for file in path.iterdir() if file.is_file()), path.joinpath)


def cache_root() -> Path:
    # Not platformdirs: on macOS it follows XDG_CACHE_HOME, which would move models that are already downloaded.
    if chosen := os.environ.get("ROLEBUS_CACHE"):
        return Path(chosen).expanduser().absolute()
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local"
    elif sys.platform == "darwin":
        base = Path.home() / "Library" / "Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "rolebus"


def digest(text: str) -> str:
    """A short name that is safe in a path, whatever `text` holds."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def publish(partial: Path, final: Path) -> None:
    """Give a finished file its name. It is synced first, so that a power cut cannot leave the name on half of it."""
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    partial.replace(final)


class Entry:
    """One model in the cache. Its variants, such as quantisations, share a folder and a lock."""

    def __init__(self, name: str, variant: str) -> None:
        self.folder = cache_root() / "models" / name
        self.downloads = self.folder / f"downloads-{digest(variant)}"
        self._record = self.folder / f"ready-{digest(variant)}.json"

    def ready(self) -> Path | None:
        """The file to load, if this variant is complete."""
        return next(iter(self._intact(self._record)), None)

    def find(self, name: str) -> list[Path]:
        """The files of any complete variant that loads from `name`: the default and a named one can be the same."""
        variants = map(self._intact, self.folder.glob("ready-*.json"))
        return next((files for files in variants if files and files[0].name == name), [])

    def forget_all(self) -> None:
        for record in self.folder.glob("ready-*.json"):
            record.unlink()

    def _intact(self, record: Path) -> list[Path]:
        """The recorded files, if each is still there at its recorded size."""
        try:
            sizes = {self.folder / name: size for name, size in json.loads(record.read_bytes()).items()}
            intact = all(path.stat().st_size == size for path, size in sizes.items())
        except (OSError, ValueError):
            return []
        return list(sizes) if intact else []

    def record(self, files: list[Path]) -> None:
        # Our own files are recorded by name, so that the cache can be moved or copied to another machine.
        sizes = {path.name if path.parent == self.folder else str(path): path.stat().st_size for path in files}
        partial = self._record.with_suffix(".part")
        partial.write_text(json.dumps(sizes), encoding="utf-8")
        publish(partial, self._record)

    def locked(self) -> AbstractContextManager[object]:
        """Keep other processes out. The operating system frees the lock of one that is killed."""
        from filelock import FileLock, Timeout

        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "lock")
        try:
            return lock.acquire(blocking=False)
        except Timeout:
            _show(f"Waiting for another process that is preparing {self.folder.name}\n")
            return lock.acquire()


def _show(text: str) -> None:
    # A closed or missing stderr is no reason to lose a download.
    with suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that shows how many bytes are done: a bar on a terminal, a few plain lines anywhere else."""
    # Not tqdm, which redraws its bar in logs too; nor rich, whose hidden cursor stays hidden after Ctrl-C in a thread.
    total, terminal, shown = max(total, 1), sys.stderr is not None and sys.stderr.isatty(), None

    def report(done: int) -> None:
        nonlocal shown
        if (step := done * (1000 if terminal else 4) // total) == shown:
            return
        shown = step
        figures = f"{done * 100 // total:3}% of {total / 1e6:,.0f} MB"
        bar = ("#" * (done * _BAR_WIDTH // total)).ljust(_BAR_WIDTH, "-")
        # A line that wraps cannot be redrawn.
        room = max(shutil.get_terminal_size().columns - len(bar) - len(figures) - 5, 0)
        _show(f"\r{label[:room]} [{bar}] {figures}" if terminal else f"{label}: {figures}\n")

    try:
        yield report
    finally:
        if terminal and shown is not None:
            _show("\n")

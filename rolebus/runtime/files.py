"""Records a workspace's files round by round, so that a fork or another machine can have them."""

from __future__ import annotations

import base64
import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from time import time, time_ns

from rolebus.errors import UsageError
from rolebus.events import Event, FilesChanged
from rolebus.files.log import ChangeLog
from rolebus.files.rules import Rules, is_closed
from rolebus.runtime.gate import Gate

MAX_FILES = 50_000
MAX_FILE_BYTES = 2_000_000
MAX_TOTAL_BYTES = 50_000_000
# A file this fresh may be written again without its time stamp changing.
_UNSETTLED_NS = 2_000_000_000


def log_of(gate: Gate) -> ChangeLog:
    return ChangeLog(gate.workspace, gate.root.run_id, gate.root.born)


def rules_of(gate: Gate) -> Rules:
    return Rules(gate.workspace, log_of(gate), gate.recorded_files, gate.root.request)


def _packed(data: bytes, mode: int) -> str:
    """ "x" if it is executable or else "-", then "t" and its text, or "b" and its base64."""
    flag = "x" if mode & stat.S_IXUSR else "-"
    try:
        return f"{flag}t{data.decode()}"
    except UnicodeDecodeError:
        return f"{flag}b{base64.b64encode(data).decode()}"


class Files:
    def __init__(self) -> None:
        self.contents: dict[str, str] = {}
        self._settled: dict[str, tuple[int, int]] = {}

    def absorb(self, event: FilesChanged) -> None:
        for name, content in event.files.items():
            if content is None:
                self.contents.pop(name, None)
            else:
                self.contents[name] = content

    def record(self, gate: Gate) -> None:
        if not self.contents and not os.access(gate.workspace, os.F_OK):
            return
        changed: dict[str, str | None] = dict.fromkeys(self.contents)
        total = 0
        for count, (name, _, status) in enumerate(rules_of(gate).walk()):
            if status.st_size > MAX_FILE_BYTES:
                gate.warn(f"{name} is larger than {MAX_FILE_BYTES:,} bytes, so a fork or another worker will lack it.")
                continue
            total += status.st_size
            if count >= MAX_FILES or total > MAX_TOTAL_BYTES:
                gate.warn(
                    f"The workspace is too large, so a fork or another worker will lack its files from {name} on."
                )
                break
            changed.pop(name, None)
            stamp = status.st_ctime_ns, status.st_mtime_ns
            if name in self.contents and self._settled.get(name) == stamp:
                continue
            if time_ns() - max(stamp) > _UNSETTLED_NS:
                self._settled[name] = stamp
            with contextlib.suppress(OSError):
                if (content := _packed((gate.workspace / name).read_bytes(), status.st_mode)) != self.contents.get(
                    name
                ):
                    changed[name] = content
        if changed:
            gate.emit(event := FilesChanged(time(), gate.round, changed))
            self.absorb(event)

    def data(self, name: str) -> bytes:
        content = self.contents[name]
        return content[2:].encode() if content[1] == "t" else base64.b64decode(content[2:])

    def write(self, root: Path) -> None:
        """With no files, it makes nothing."""
        for name, content in self.contents.items():
            path = root / name
            if not path.resolve().is_relative_to(root.resolve()) or is_closed(name):
                raise UsageError(f"The ledger names a file that no run could have recorded: {name!r}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.data(name))
            if content[0] == "x":
                path.chmod(path.stat().st_mode | stat.S_IXUSR)


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def files_after(history: Iterable[Event]) -> Files:
    files = Files()
    for event in history:
        if type(event) is FilesChanged:
            files.absorb(event)
    return files


def write_files(history: Iterable[Event], root: Path) -> None:
    """Makes a folder with the files as these events leave them."""
    files_after(history).write(root)

"""A workspace's files as the ledger has them, so that a fork or another machine can have them too."""

import base64
import contextlib
import filecmp
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from time import time_ns
from typing import Self

from rolebus.errors import UsageError
from rolebus.files.change import Change, File, put
from rolebus.files.rules import Rules, is_closed
from rolebus.text import listing

MAX_FILES = 50_000
# The bytes of one file and of all: for those that were there before the run, and for its own.
_OLD_LIMITS, _OWN_LIMITS = (2_000_000, 50_000_000), (50_000_000, 500_000_000)
# In a folder that is being filled from the record.
_UNFINISHED = ".rolebus/unfinished"
_MODES = {"-": 0o644, "x": 0o755, "p": 0o600, "P": 0o700}
# A file this fresh may be written again without its time stamp changing.
_UNSETTLED_NS = 2_000_000_000


def packed(path: Path) -> str:
    """A file as text: a letter for its mode, then "t" and its text, or "b" and its base64."""
    mode, data = path.stat().st_mode, path.read_bytes()
    flag = ("-x" if mode & 0o077 else "pP")[bool(mode & stat.S_IXUSR)]
    try:
        return f"{flag}t{data.decode()}"
    except UnicodeDecodeError:
        return f"{flag}b{base64.b64encode(data).decode()}"


def _stub(status: os.stat_result) -> str:
    """What is recorded of a file that is past the limits."""
    return f"-s{status.st_size}:{status.st_mtime_ns}"


def _is_same(first: Path, second: Path) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def is_stub(content: str | None) -> bool:
    return content is not None and content[1] == "s"


def unpacked(content: str) -> File:
    return File(content=content[2:], is_base64=content[1] == "b", mode=_MODES[content[0]])


def inside(root: Path, name: str) -> Path:
    """The path of a recorded file. The name comes from a ledger or another process, so it is checked."""
    if not (path := root / name).resolve().is_relative_to(root.resolve()) or is_closed(name):
        raise UsageError(f"The ledger names a file that no run could have recorded: {name!r}.")
    return path


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and ((folder / _UNFINISHED).exists() or not any(folder.iterdir())))


class RecordedFiles:
    def __init__(self) -> None:
        self.contents: dict[str, str] = {}
        self._stamps: dict[str, tuple[int, int]] = {}

    def apply(self, changes: Mapping[str, str | None]) -> None:
        for name, content in changes.items():
            if content is None:
                self.contents.pop(name, None)
            else:
                self.contents[name] = content

    def changes(self, rules: Rules, since: float) -> dict[str, str | None]:
        """The visible files that differ from the record; None for those that are gone. The run began at `since`."""
        changed: dict[str, str | None] = dict.fromkeys(self.contents)
        totals = {_OLD_LIMITS: 0, _OWN_LIMITS: 0}
        for count, (name, _, status) in enumerate(rules.walk()):
            changed.pop(name, None)
            if (
                name in rules.attached
                and name not in self.contents
                and _is_same(rules.root / name, rules.attached[name])
            ):
                continue
            limits = _OWN_LIMITS if status.st_ctime >= since else _OLD_LIMITS
            if count >= MAX_FILES or status.st_size > min(limits[0], limits[1] - totals[limits]):
                changed |= {} if self.contents.get(name) == _stub(status) else {name: _stub(status)}
                continue
            totals[limits] += status.st_size
            stamp = status.st_ctime_ns, status.st_mtime_ns
            if name in self.contents and self._stamps.get(name) == stamp:
                continue
            if time_ns() - max(stamp) > _UNSETTLED_NS:
                self._stamps[name] = stamp
            with contextlib.suppress(OSError):
                if (content := packed(rules.root / name)) != self.contents.get(name):
                    changed[name] = content
        return changed

    def as_change(self, changes: Mapping[str, str | None]) -> Change:
        """What `changes` would do to the record, where both sides of a file are known."""
        sides = {name: (self.contents.get(name), new) for name, new in changes.items()}
        files = {
            name: [unpacked(side) if side else None for side in both]
            for name, both in sides.items()
            if not any(map(is_stub, both))
        }
        return Change.between(
            {name: old for name, (old, _) in files.items()}, {name: new for name, (_, new) in files.items()}
        )

    def whole(self) -> Self:
        """Without the files that were too large to record."""
        self.contents = {name: content for name, content in self.contents.items() if not is_stub(content)}
        return self

    def write(self, root: Path, original: Path | None = None) -> None:
        """Puts the files into a folder. Those that were too large to record are copied from the `original` folder.

        With no files, it makes nothing. Raises UsageError, and leaves the folder vacant, unless all can be written.
        """
        paths = {name: inside(root, name) for name in self.contents}
        large = {name: original and inside(original, name) for name, held in self.contents.items() if is_stub(held)}
        if lost := [
            name for name, at in large.items() if not (at and at.is_file() and _stub(at.stat()) == self.contents[name])
        ]:
            raise UsageError(
                f"{listing(lost)} was too large to record, and the run's workspace no longer has it as it was."
            )
        if not paths:
            return
        try:
            put(root, {_UNFINISHED: File(content="")})
            for name, path in paths.items():
                if source := large.get(name):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(source, path)
                else:
                    put(root, {name: unpacked(self.contents[name])})
            put(root, {_UNFINISHED: None})
        except OSError as error:
            raise UsageError(f"Cannot write the run's files into {root}: {error.strerror or error}.") from None

"""A workspace's files as the ledger has them, so that a fork or another machine can have them too."""

import base64
import contextlib
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from time import time_ns

from rolebus.errors import UsageError
from rolebus.files.change import File
from rolebus.files.rules import Rules, is_closed

MAX_FILES = 50_000
MAX_FILE_BYTES = 2_000_000
MAX_TOTAL_BYTES = 50_000_000
# A file this fresh may be written again without its time stamp changing.
_UNSETTLED_NS = 2_000_000_000


def packed(path: Path) -> str:
    """A file as text: "x" if it is executable or else "-", then "t" and its text, or "b" and its base64."""
    flag, data = "x" if path.stat().st_mode & stat.S_IXUSR else "-", path.read_bytes()
    try:
        return f"{flag}t{data.decode()}"
    except UnicodeDecodeError:
        return f"{flag}b{base64.b64encode(data).decode()}"


def unpacked(content: str) -> File:
    return File(content=content[2:], is_base64=content[1] == "b", mode=0o755 if content[0] == "x" else 0o644)


def inside(root: Path, name: str) -> Path:
    """The path of a recorded file. The name comes from a ledger or another process, so it is checked."""
    if not (path := root / name).resolve().is_relative_to(root.resolve()) or is_closed(name):
        raise UsageError(f"The ledger names a file that no run could have recorded: {name!r}.")
    return path


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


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

    def changes(self, rules: Rules, warn: Callable[[str], None]) -> dict[str, str | None]:
        """The visible files that differ from the record, with None for those that are gone."""
        changed: dict[str, str | None] = dict.fromkeys(self.contents)
        total = 0
        for count, (name, _, status) in enumerate(rules.walk()):
            if status.st_size > MAX_FILE_BYTES:
                warn(f"{name} is larger than {MAX_FILE_BYTES:,} bytes, so a fork or another worker will lack it.")
                continue
            total += status.st_size
            if count >= MAX_FILES or total > MAX_TOTAL_BYTES:
                warn(f"The workspace is too large, so a fork or another worker will lack its files from {name} on.")
                break
            changed.pop(name, None)
            stamp = status.st_ctime_ns, status.st_mtime_ns
            if name in self.contents and self._stamps.get(name) == stamp:
                continue
            if time_ns() - max(stamp) > _UNSETTLED_NS:
                self._stamps[name] = stamp
            with contextlib.suppress(OSError):
                if (content := packed(rules.root / name)) != self.contents.get(name):
                    changed[name] = content
        return changed

    def write(self, root: Path) -> None:
        """Puts the files into a folder. With no files, it makes nothing."""
        for name, content in self.contents.items():
            path = inside(root, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(unpacked(content).data)
            if content[0] == "x":
                path.chmod(path.stat().st_mode | stat.S_IXUSR)

"""A change to some files, as data that can travel in a message, and as a patch."""

from __future__ import annotations

import base64
import contextlib
import difflib
import hashlib
import os
import stat
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel

from rolebus.files.text import text_of

_LOCK_FILES = (".lock", "-lock.json", "-lock.yaml", "go.sum")


class File(BaseModel, frozen=True, defer_build=True):
    """A file's exact bytes and its permissions. `content` is their text if they are UTF-8, and else their base64."""

    content: str
    is_base64: bool = False
    mode: int = 0o644

    @classmethod
    def of(cls, data: bytes, mode: int) -> File:
        """The file with these bytes and permission bits."""
        try:
            return cls(content=data.decode(), mode=mode)
        except UnicodeDecodeError:
            return cls(content=base64.b64encode(data).decode(), is_base64=True, mode=mode)

    @classmethod
    def at(cls, path: Path) -> File | None:
        """The file at a path on disk, or None if there is none."""
        return cls.of(path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) if path.is_file() else None

    @property
    def data(self) -> bytes:
        """Its exact bytes."""
        return base64.b64decode(self.content) if self.is_base64 else self.content.encode()


def put(root: Path, files: Mapping[str, File | None]) -> None:
    """Writes each file in one step. None removes it, with the folders that it leaves empty."""
    for name, file in sorted(files.items(), key=lambda item: item[1] is not None):
        path = root / name
        if path.resolve() != root.resolve() / name:
            raise PermissionError(f"{name} is, or lies behind, a symbolic link.")
        if file is None:
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (root / parent).rmdir()
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        # Named after the file, so that what a kill leaves is gone when the write is repeated.
        part = path.with_name(f".rolebus-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}")
        part.unlink(missing_ok=True)
        try:
            with open(part, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as written:
                written.write(file.data)
            if path.exists() and hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):
                    os.chown(part, path.stat().st_uid, path.stat().st_gid)
            part.chmod(file.mode)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)


class Change(BaseModel, defer_build=True):
    """Each changed file as it was `before` and as it is `after`, by path. None means that there is no such file."""

    before: dict[str, File | None] = {}
    after: dict[str, File | None] = {}
    # What its author says about it.
    note: str = ""

    @classmethod
    def between(cls, before: Mapping[str, File | None], after: Mapping[str, File | None]) -> Change:
        """The change from one set of files to another, by path. Those that stay the same are left out."""
        names = sorted(name for name in after if before.get(name) != after[name])
        return cls(before={name: before.get(name) for name in names}, after={name: after[name] for name in names})

    def then(self, later: Change) -> Change:
        """The one change that does what this one and then `later` do."""
        return Change.between(later.before | self.before, self.after | later.after)

    def reversed(self) -> Change:
        return Change(before=self.after, after=self.before)

    def verb(self, name: str) -> str:
        return "added" if self.before[name] is None else "deleted" if self.after[name] is None else "changed"

    def _moved(self, name: str) -> str:
        """The other path of a file that was only moved."""
        file, there = self.after[name] or self.before[name], self.before if self.after[name] else self.after
        others = (
            other for other in there if there[other] == file and self.verb(other) not in ("changed", self.verb(name))
        )
        return next(others, "") if file and file.content else ""

    def diff(self, name: str, context: int = 3) -> str:
        """The change to the file `name`, for reading, with `context` unchanged lines around each edit."""
        old, new = self.before[name], self.after[name]
        if (old is None) != (new is None) and (other := self._moved(name)):
            return f"--- {name} (moved from {other})\n" if new else ""
        try:
            texts = [text_of(name, file.data) if file else "" for file in (old, new)]
        except ValueError:
            texts = ["", ""]
        hunks = "" if name.endswith(_LOCK_FILES) else "".join(_hunks(texts[0], texts[1], context))
        return f"--- {name} ({self.verb(name)})\n{hunks}"

    def __str__(self) -> str:
        return f"{self.note}\n\n{''.join(map(self.diff, self.after))}".strip() or "Nothing changed."

    def patch(self) -> bytes:
        """The change in git's format, exact to the byte."""
        return b"".join(_patch(name, self.before[name], self.after[name]) for name in self.after)


def _hunks(old: str, new: str, context: int) -> Iterator[str]:
    # Not splitlines, which also splits at form feeds and lone carriage returns.
    lines = [[f"{line}\n" for line in text.split("\n")] for text in (old, new)]
    sides = [[*side[:-1], *filter(None, [side[-1][:-1]])] for side in lines]
    for line in list(difflib.unified_diff(sides[0], sides[1], n=context))[2:]:
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _quoted(name: str) -> str:
    raw = os.fsencode(name)
    escaped = "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}" for byte in raw)
    return name if escaped == name and " " not in name else f'"{escaped}"'


def _patch(name: str, old: File | None, new: File | None) -> bytes:
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    modes = [file and ("100755" if file.mode & stat.S_IXUSR else "100644") for file in (old, new)]
    before, after = (file.data if file else b"" for file in (old, new))
    lines = [f"diff --git {a} {b}\n"]
    if old is None or new is None:
        lines.append(f"new file mode {modes[1]}\n" if old is None else f"deleted file mode {modes[0]}\n")
    elif modes[0] != modes[1]:
        lines.append(f"old mode {modes[0]}\nnew mode {modes[1]}\n")
    elif before == after:
        return b""
    if before != after and b"\0" in before + after:
        ids = (blob_id(file.data) if file else "0" * 40 for file in (old, new))
        lines += [f"index {'..'.join(ids)}\nGIT binary patch\n", *_literal(after), *_literal(before)]
    elif before != after:
        lines.append(f"--- {a if old else '/dev/null'}\n+++ {b if new else '/dev/null'}\n")
        lines += _hunks(before.decode("latin-1"), after.decode("latin-1"), 3)
    return "".join(lines).encode("latin-1")


def blob_id(data: bytes) -> str:
    """What git calls a file with these bytes."""
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> Iterator[str]:
    """Deflated, in lines of base85 that each start with a letter for their length."""
    yield f"literal {len(data)}\n"
    packed = zlib.compress(data)
    for chunk in (packed[start : start + 52] for start in range(0, len(packed), 52)):
        yield f"{chr(len(chunk) + (64 if len(chunk) <= 26 else 70))}{base64.b85encode(chunk, pad=True).decode()}\n"
    yield "\n"

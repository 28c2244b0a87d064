"""The run's folder. Reads and writes pass the gate, stay inside it, and never lose what was there before the run."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from rolebus._text import decode
from rolebus.errors import UsageError
from rolebus.runtime.calls import Call, through_gate
from rolebus.runtime.files import project_files
from rolebus.runtime.threads import in_thread
from rolebus.runtime.turn import current

MAX_FILES = 2000
MAX_FILE_BYTES = 200_000


def relative(path: str) -> str:
    """A path in its plain form. Raises ValueError if it is absolute, climbs, or is hidden like .git or .env."""
    plain = PurePosixPath(path.strip().replace("\\", "/"))
    if not plain.parts or plain.is_absolute() or ":" in path or any(part.startswith(".") for part in plain.parts):
        raise ValueError(f'"{path}" must be a relative path inside the project, with no part that starts with a dot')
    if not str(plain).isprintable() or len(path) > 200:
        raise ValueError(f"{path[:80]!r} is not a usable file name")
    return str(plain)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def _readable(path: Path, limit: int) -> bool:
    try:
        return path.stat().st_size <= limit and decode(path.read_bytes()) is not None
    except (ValueError, OSError):
        return False


def workspace_path() -> Path:
    """The folder of the run that the caller is in, made if need be. A fork of the run gets a copy of it."""
    root = Workspace().root
    root.mkdir(parents=True, exist_ok=True)
    return root


class Workspace:
    def __init__(self) -> None:
        scope = current.get()
        if scope is None:
            raise UsageError("Only a run has a workspace. Give this action to a role.")
        self.root = scope.turn.gate.workspace
        # Holds the originals of what this run has replaced, and under written/ a digest of what it last wrote.
        self._kept = self.root / ".rolebus" / "runs" / scope.turn.gate.root.run_id.replace(":", "_")

    def _inside(self, path: Path) -> Path:
        if path.resolve() != self.root.resolve() / path.relative_to(self.root):
            raise UsageError(f"{path} is, or lies behind, a symbolic link. The team does not write through links.")
        return path

    async def sources(self, suffixes: tuple[str, ...] = (".py", ".md", ".toml")) -> dict[str, str]:
        """The project's text files by path. Hidden files, links, environments and huge files are left out."""

        async def perform(call: Call) -> Any:
            return await in_thread(lambda: self._read(suffixes))

        found: dict[str, str] = await through_gate("effect", "read files", {"read": list(suffixes)}, perform)
        return found

    def _read(self, suffixes: tuple[str, ...]) -> dict[str, str]:
        found = {}
        for name, path, status in project_files(self.root):
            if name.lower().endswith(suffixes) and status.st_size <= MAX_FILE_BYTES:
                with contextlib.suppress(ValueError, PermissionError):
                    found[name] = decode(path.read_bytes())
            if len(found) > MAX_FILES:
                raise UsageError(f"{self.root} has more than {MAX_FILES} source files. Name a smaller folder.")
        return found

    async def save(self, files: Mapping[str, str], limit: int = MAX_FILE_BYTES) -> dict[str, str]:
        """Writes the files. For those that were there before the run, returns where the original is kept."""
        plain = {relative(path): text for path, text in files.items()}

        async def perform(call: Call) -> Any:
            return {path: copy for path, text in plain.items() if (copy := self._write(path, text, limit))}

        copies: dict[str, str] = await through_gate("effect", "write files", {"write": plain}, perform)
        return copies

    def _write(self, name: str, text: str, limit: int) -> str | None:
        target = self._inside(self.root / name)
        original, mark = self._inside(self._kept / "original" / name), self._inside(self._kept / "written" / name)
        draft = self._inside(self._kept / "draft")
        if target.exists() and not _readable(target, limit):
            raise UsageError(f"{target} is too large or not text, so the team has not read it and will not replace it.")
        for folder in (self._kept, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        ours = mark.read_text() if mark.exists() else None
        if target.exists() and (found := _digest(target)) != ours:
            # If someone has edited the file since the run wrote it, that version is kept too.
            copy = (
                original if ours is None and not original.exists() else original.with_name(f"{original.name}.{found}")
            )
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(target, draft)
            draft.replace(copy)
        crlf = target.is_file() and b"\r\n" in target.read_bytes()
        text = text.replace("\r\n", "\n") if crlf else text
        draft.write_text(text, encoding="utf-8", errors="replace", newline="\r\n" if crlf else "\n")
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.write_text(_digest(target))
        return original.relative_to(self.root).as_posix() if original.exists() else None

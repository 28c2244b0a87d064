"""Ready-made tools: files inside the run's workspace, and commands in the sandbox."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from rolebus._text import decode, shorten
from rolebus.runtime.files import project_files
from rolebus.runtime.turn import current
from rolebus.tools.sandbox import Sandbox
from rolebus.tools.tool import Image, tool
from rolebus.tools.workspace import Workspace, workspace_path

MAX_READ_BYTES = 4_000_000
MAX_LINES = 500
_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def _inside(path: str) -> tuple[Path, Path]:
    """The workspace, and where the path really leads in it. Hidden files are closed, since they hold keys and hooks."""
    root = Workspace().root.resolve()
    real = (root / path).resolve()
    if not real.is_relative_to(root):
        raise PermissionError(f'{path} is outside the workspace. Use a relative path; the top folder is ".".')
    if any(part.startswith(".") for part in real.relative_to(root).parts):
        raise PermissionError(f"{path} is hidden, and closed to tools.")
    return root, real


def _under(folder: str) -> Iterator[tuple[str, Path, int]]:
    root, real = _inside(folder)
    if real != root and not real.is_dir():
        raise FileNotFoundError(f'There is no folder {folder}. The top folder is ".".')
    return ((path.relative_to(root).as_posix(), path, status.st_size) for _, path, status in project_files(real))


def _lasting() -> Path | None:
    """In a run its folder, made if need be, so that the next tool finds what a command wrote."""
    return workspace_path() if current.get() else None


def _bounded(lines: Iterator[str], nothing: str) -> str:
    found = list(itertools.islice(lines, MAX_LINES + 1))
    return "\n".join(found[:MAX_LINES] + ["[There are more.]"] * (len(found) > MAX_LINES)) or nothing


@tool(safe_to_repeat=True)
def read_file(path: str) -> str | Image:
    """Gives the content of a file, by its relative path."""
    _, real = _inside(path)
    if not real.is_file():
        raise FileNotFoundError(f"There is no file {path}. The files are:\n{shorten(list_files(), 1000)}")
    if real.stat().st_size > MAX_READ_BYTES:
        raise ValueError(f"{path} is larger than {MAX_READ_BYTES:,} bytes.")
    kind = _IMAGES.get(real.suffix.lower())
    return Image(real.read_bytes(), f"image/{kind}") if kind else decode(real.read_bytes())


@tool(safe_to_repeat=True)
def list_files(folder: str = ".") -> str:
    """Gives only the names of the files in a folder and below it."""
    return _bounded((name for name, _, _ in _under(folder)), "There are no files.")


@tool(safe_to_repeat=True)
def search_files(text: str, folder: str = ".") -> str:
    """Finds the lines that contain a text, in all files."""

    def matches() -> Iterator[str]:
        for name, path, size in _under(folder):
            with contextlib.suppress(ValueError, OSError):
                lines = decode(path.read_bytes()).split("\n") if size <= MAX_READ_BYTES else []
                hits = ((n, line) for n, line in enumerate(lines, 1) if text.casefold() in line.casefold())
                yield from (f"{name}:{number}: {shorten(line, 300)}" for number, line in hits)

    return _bounded(matches(), "No file contains that.")


@tool(safe_to_repeat=True)
async def write_file(path: str, content: str) -> str:
    """Creates a file, or replaces all of its content."""
    root, real = _inside(path)
    await Workspace().save({real.relative_to(root).as_posix(): content}, MAX_READ_BYTES)
    return f"Wrote {path}."


@tool
async def run_shell(command: str) -> str:
    """Runs a shell command in the workspace, with no network, and gives what it printed."""
    return str(await Sandbox().run(["sh", "-c", command], workspace=_lasting())) or "It printed nothing."


@tool
async def execute_python(code: str) -> str:
    """Runs a Python script, with no network, and gives what it printed. No variables are kept between runs."""
    return (
        str(await Sandbox().run_python(code, workspace=_lasting()))
        or "It printed nothing. Use print() on what you need."
    )

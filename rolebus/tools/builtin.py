"""Ready-made tools: for the files in the run's workspace, and for running code in the sandbox."""

from __future__ import annotations

import dataclasses
import fnmatch
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from rolebus.files.change import Change, File
from rolebus.files.rules import Kind, is_closed
from rolebus.files.text import replaced, text_of, unicode_forms
from rolebus.runtime.context import current_scope, warn
from rolebus.text import listing, shorten, suggestion
from rolebus.tools.sandbox import Sandbox
from rolebus.tools.tool import Image, Tool, tool
from rolebus.tools.workspace import MAX_FILE_BYTES, Workspace

if TYPE_CHECKING:
    from rolebus.tools.sandbox.cells import Cell

MAX_LINES = 500
# Of one cell, for a model to see.
_MAX_FIGURES = 6
_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def file_listing(names: list[str], most: int = MAX_LINES) -> str:
    """A line for each file. Where they are too many, the deepest folders stand for their files."""
    lines = names
    for depth in range(max((name.count("/") for name in names), default=0), 0, -1):
        if len(lines) <= most:
            break
        split = [name.split("/") for name in names]
        counts = Counter("/".join(parts[:depth]) + "/" * (len(parts) > depth) for parts in split)
        lines = [f"{name} ({count} files)" if name.endswith("/") else name for name, count in counts.items()]
    return "\n".join(lines[:most] + [f"[There are {len(lines) - most} more.]"] * (len(lines) > most))


def _existing(workspace: Workspace, path: str) -> tuple[str, File]:
    name = workspace.locate(path)
    if (file := workspace.file(name)) is None:
        names = workspace.names()
        hint = suggestion(name, names[:5000], 0.7) or f" The files are:\n{file_listing(names, 30)}"
        raise FileNotFoundError(f"There is no file {path}.{hint}")
    return name, file


def _under(workspace: Workspace, folder: str, pattern: str) -> list[str]:
    name = workspace.locate(folder)
    names = workspace.names(name) or [found for found in workspace.names() if found == name]
    if name and not names and not (workspace.root / name).is_dir():
        raise FileNotFoundError(f'There is no folder {folder}. The top folder is ".".')
    pattern = pattern.replace("**/", "*") or "*"
    patterns = {start + form for start in ("", "*/") for form in unicode_forms(pattern)}
    return [name for name in names if any(fnmatch.fnmatch(name, each) for each in patterns)]


@tool(safe_to_repeat=True)
def read_file(path: str, first_line: int = 1, last_line: int | None = None) -> str | Image:
    """Gives the content of a file, by its relative path, or a range of its lines."""
    name, file = _existing(Workspace(), path)
    if kind := _IMAGES.get(PurePosixPath(name).suffix.lower()):
        return Image(file.data, f"image/{kind}")
    text = text_of(name, file.data)
    if first_line <= 1 and last_line is None:
        return text
    lines = text.removesuffix("\n").split("\n")
    first, last = max(first_line, 1), min(len(lines) if last_line is None else last_line, len(lines))
    if first > last:
        raise ValueError(f"That range is empty. {name} has {len(lines)} lines.")
    return "\n".join([f"[Lines {first} to {last} of {len(lines)}]", *lines[first - 1 : last]])


@tool(safe_to_repeat=True)
def list_files(folder: str = ".", pattern: str = "") -> str:
    """Gives only the names of the files in a folder and below it, or of those that match a pattern such as *.md."""
    return file_listing(_under(Workspace(), folder, pattern)) or "There are no files."


@tool(safe_to_repeat=True)
def search_files(text: str, folder: str = ".", pattern: str = "") -> str:
    """Finds the lines that contain a plain text, in any letter case. A pattern such as *.md narrows the files."""
    workspace, wanted = Workspace(), re.compile("|".join(map(re.escape, {text, *unicode_forms(text)})), re.IGNORECASE)
    drafted, skipped = workspace.drafted(), []

    def matches() -> Iterator[str]:
        for name in _under(workspace, folder, pattern):
            try:
                if name not in drafted and workspace.path(name).stat().st_size > MAX_FILE_BYTES:
                    skipped.append(name)
                    continue
                file = drafted.get(name)
                content = text_of(name, file.data if file else workspace.path(name).read_bytes())
            except OSError:
                skipped.append(name)
            except ValueError:
                continue
            else:
                lines = enumerate(content.split("\n") if wanted.search(content) else (), 1)
                yield from (f"{name}:{n}: {shorten(line, 300)}" for n, line in lines if wanted.search(line))

    found = list(itertools.islice(matches(), MAX_LINES + 1))
    notes = ["[There are more.]"] * (len(found) > MAX_LINES)
    notes += [f"[Not searched, being too large or unreadable: {listing(skipped)}]"] * bool(skipped)
    inside = workspace.locate(folder)
    closed = [
        name
        for name, kind in workspace.rules.skipped.items()
        if kind is not Kind.CACHE and not is_closed(name) and name.startswith(inside)
    ]
    notes += [f"[Not searched, being ignored or private: {listing(closed)}]"] * bool(closed)
    return "\n".join([*(found[:MAX_LINES] or ["No file contains that."]), *notes])


def _changing(files: Callable[..., Mapping[str, File | None]]) -> Callable[[Callable[..., Any]], Tool]:
    """Makes a tool with a preview. `files` takes a workspace and the tool's arguments, and gives the new files."""

    def preview(*args: Any, **arguments: Any) -> str:
        workspace = Workspace()
        after = files(workspace, *args, **arguments)
        return str(Change.between({name: workspace.file(name) for name in after}, after))

    return lambda function: dataclasses.replace(tool(function, safe_to_repeat=True), preview=preview)


def _written(workspace: Workspace, path: str, content: str) -> dict[str, File]:
    return {(name := workspace.locate(path)): workspace.with_text(name, content)}


@_changing(_written)
async def write_file(path: str, content: str) -> str:
    """Creates a file, or replaces all of its content."""
    return f"Wrote {path}." if await Workspace().save({path: content}) else f"{path} already had that content."


def _edited(workspace: Workspace, path: str, old: str, new: str, replace_all: bool = False) -> dict[str, File]:
    name, file = _existing(workspace, path)
    return {name: workspace.with_text(name, replaced(text_of(name, file.data), old, new, replace_all))}


@_changing(_edited)
async def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> str:
    """Replaces a part of a file, and gives the diff. `old` quotes that part, and must match in one place only."""
    workspace = Workspace()
    diffs = await workspace.update(
        "edit a file", {"edit": path}, lambda: _edited(workspace, path, old, new, replace_all)
    )
    return "".join(diffs.values()) or "Nothing changed."


def _plain_file(workspace: Workspace, path: str) -> tuple[str, File]:
    if (workspace.root / path).is_symlink():
        raise PermissionError(f"{path} is a symbolic link, which tools do not move or delete.")
    return _existing(workspace, path)


def _moved(workspace: Workspace, path: str, to: str) -> dict[str, File | None]:
    (name, file), target = _plain_file(workspace, path), workspace.locate(to)
    if workspace.file(target) is not None:
        raise ValueError(f"There is already a file {to}.")
    return {name: None, target: file}


@_changing(_moved)
async def move_file(path: str, to: str) -> str:
    """Moves or renames a file."""
    workspace = Workspace()
    await workspace.update("move a file", {"move": path, "to": to}, lambda: _moved(workspace, path, to))
    return f"Moved {path} to {to}."


def _deleted(workspace: Workspace, path: str) -> dict[str, None]:
    return {_plain_file(workspace, path)[0]: None}


@_changing(_deleted)
async def delete_file(path: str) -> str:
    """Deletes a file."""
    workspace = Workspace()
    await workspace.update("delete a file", {"delete": path}, lambda: _deleted(workspace, path))
    return f"Deleted {path}."


@tool
async def run_shell(command: str) -> str:
    """Runs a shell command in the workspace, with no network, and gives what it printed."""
    return str(await Sandbox().run(["sh", "-c", command])) or "It printed nothing."


def figures_of(cell: Cell) -> list[Image]:
    if not cell.figures or current_scope() is None:
        return []
    images, workspace = [], Workspace()
    for name in cell.figures[:_MAX_FIGURES]:
        try:
            images += [Image(file.data)] if (file := workspace.file(name)) else []
        except (ValueError, PermissionError) as error:
            warn(f"A figure is not shown to the model: {error}")
    return images


def python_tool(sandbox: Sandbox | None = None) -> Tool:
    """An `execute_python` tool whose cells run in this sandbox."""

    @tool
    async def execute_python(code: str) -> str | list[str | Image]:
        """Runs a cell of Python, with no network, and gives what it printed, its last value and its figures.

        Variables are kept from one cell to the next.
        """
        from rolebus.tools.sandbox.cells import run_cell

        cell = await run_cell(code, sandbox or Sandbox())
        text = str(cell) or "It ran, and showed nothing."
        return [text, *figures] if (figures := figures_of(cell)) else text

    return execute_python


execute_python = python_tool()

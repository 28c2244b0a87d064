"""Writes an analysis as a notebook, beside the files that its cells read."""

from __future__ import annotations

import base64
import itertools
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rolebus.files.attachments import digests
from rolebus.runtime.context import here
from rolebus.tools.sandbox.cells import Cell
from rolebus.tools.workspace import MAX_FILE_BYTES, Workspace, recorded


class Question(BaseModel, extra="forbid"):
    """The user's message, and the digest of each attachment at that time."""

    text: str
    files: dict[str, str]


# A text is a cell of Markdown.
Entry = Question | Cell | str


def _outputs(cell: Cell, folder: Path, most: int) -> Iterator[dict[str, Any]]:
    if cell.stdout:
        yield {"output_type": "stream", "name": "stdout", "text": cell.stdout}
    for output in cell.outputs:
        data = {"text/plain": output.text or output.figure} | ({"text/html": output.html} if output.html else {})
        if output.figure in cell.figures and (path := folder / output.figure).is_file() and path.stat().st_size < most:
            data["image/png"] = base64.b64encode(path.read_bytes()).decode()
        yield {"output_type": "display_data", "data": data}


def _notebook_text(entries: Sequence[Entry], folder: Path, places: dict[str, str]) -> str:
    """A figure that would take more than its share of the file is only named."""
    v4, cells, counts, files = import_module("nbformat.v4"), [], itertools.count(1), dict[str, str]()
    share = MAX_FILE_BYTES // 2 // max(sum(len(entry.figures) for entry in entries if isinstance(entry, Cell)), 1)
    for number, entry in enumerate(entries):
        if isinstance(entry, Question):
            files, entry = entry.files, f"## Question\n\n{entry.text}"
        if isinstance(entry, str):
            cells.append(v4.new_markdown_cell(entry, id=f"cell-{number}"))
            continue
        code, outputs = entry.code, [v4.new_output(**output) for output in _outputs(entry, folder, share)]
        for (name, digest), quote in itertools.product(files.items(), "\"'"):
            code = code.replace(f"{quote}{name}{quote}", f"{quote}{places[f'{digest}/{name}']}{quote}")
        cells.append(v4.new_code_cell(code, id=f"cell-{number}", execution_count=next(counts), outputs=outputs))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(v4.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})))


def _copy_attachments(folder: Path) -> dict[str, str]:
    """Where each version of each is. One whose name another file has goes into a folder of its own."""
    places = {}
    for file in here().run.root.state.attached:
        digest, path = digests([file])[file.name], folder / file.name
        if path.exists() and (path.is_dir() or path.read_bytes() != file.data):
            path = folder / f"attached-{digest[:8]}" / file.name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
        places[f"{digest}/{file.name}"] = path.relative_to(folder).as_posix()
    return places


async def save_notebook(entries: Sequence[Entry], name: str) -> tuple[Path, list[Path]]:
    """Returns its path, and the files written since the last question. Without a name, it takes one that is free."""
    workspace, latest = Workspace(), [*itertools.takewhile(lambda e: not isinstance(e, Question), entries[::-1])]
    written = dict.fromkeys(file for entry in latest[::-1] if isinstance(entry, Cell) for file in entry.files)

    def prepare() -> dict[str, Any]:
        root = workspace.root
        names = (f"analysis{f'-{n}' if n > 1 else ''}.ipynb" for n in itertools.count(1))
        return {
            "root": str(root),
            "places": _copy_attachments(root),
            "free": next(each for each in names if not (root / each).exists()),
            "files": [file for file in written if (root / file).exists()],
        }

    found = await recorded("put the attachments beside the notebook", {}, prepare)
    name, root = name or found["free"], Path(found["root"])
    await workspace.update(
        "write the notebook",
        {"write": name},
        lambda: {name: workspace.with_text(name, _notebook_text(entries, workspace.root, found["places"]))},
    )
    return root / name, [root / file for file in found["files"]]

"""Writes an analysis as a notebook, beside the files that its cells read."""

from __future__ import annotations

import base64
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nbformat import v4, writes

from rolebus.runtime.context import here, warn
from rolebus.tools.sandbox.cells import Cell
from rolebus.tools.workspace import MAX_FILE_BYTES, Workspace, recorded

new: Any = v4


def _outputs(cell: Cell, folder: Path, most: int) -> Iterator[Any]:
    if cell.stdout:
        yield new.new_output("stream", name="stdout", text=cell.stdout)
    for output in cell.outputs:
        data = {"text/plain": output.text or output.figure} | ({"text/html": output.html} if output.html else {})
        if output.figure in cell.figures and (path := folder / output.figure).is_file() and path.stat().st_size < most:
            data["image/png"] = base64.b64encode(path.read_bytes()).decode()
        yield new.new_output("display_data", data=data)


def _notebook_text(entries: Sequence[str | Cell], folder: Path) -> str:
    """Each text is a cell of Markdown. A figure that would take more than its share of the file is only named."""
    cells, count = [], 0
    share = MAX_FILE_BYTES // 2 // max(sum(len(entry.figures) for entry in entries if isinstance(entry, Cell)), 1)
    for place, entry in enumerate(entries):
        if isinstance(entry, str):
            cells.append(new.new_markdown_cell(entry, id=f"cell-{place}"))
        else:
            count, outputs = count + 1, [*_outputs(entry, folder, share)]
            cells.append(new.new_code_cell(entry.code, id=f"cell-{place}", execution_count=count, outputs=outputs))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(writes(new.new_notebook(cells=cells, metadata={"kernelspec": kernel})))  # type: ignore[no-untyped-call]


async def save_notebook(entries: Sequence[str | Cell], name: str) -> tuple[Path, list[Path]]:
    """Returns its path, and the files that its cells wrote. Without a name, it takes one that no file has."""
    workspace, attachments = Workspace(), here().run.root.state.attachments
    written = dict.fromkeys(file for entry in entries if isinstance(entry, Cell) for file in entry.files)

    def prepare() -> dict[str, Any]:
        root = workspace.root
        root.mkdir(parents=True, exist_ok=True)
        for file, attachment in attachments.items():
            if not (root / file).exists():
                (root / file).write_bytes(attachment.data)
        names = (f"analysis{f'-{n}' if n > 1 else ''}.ipynb" for n in itertools.count(1))
        return {
            "root": str(root),
            "free": next(each for each in names if not (root / each).exists()),
            "others": [file for file, attached in attachments.items() if (root / file).read_bytes() != attached.data],
            "files": [file for file in written if (root / file).exists()],
        }

    found = await recorded("put the attachments beside the notebook", {}, prepare)
    for other in found["others"]:
        warn(f"The workspace has another {other} than the attached one, which the notebook would read instead.")
    name, root = name or found["free"], Path(found["root"])
    await workspace.update(
        "write the notebook",
        {"write": name},
        lambda: {name: workspace.with_text(name, _notebook_text(entries, workspace.root))},
    )
    return root / name, [root / file for file in found["files"]]

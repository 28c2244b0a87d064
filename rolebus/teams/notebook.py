"""Writes an analysis as a notebook, beside the files that its cells read."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nbformat import v4, writes

from rolebus.tools.sandbox.cells import Cell

new: Any = v4


def _outputs(cell: Cell, folder: Path) -> Iterator[Any]:
    if cell.stdout:
        yield new.new_output("stream", name="stdout", text=cell.stdout)
    for output in cell.outputs:
        data = {"text/plain": output.text or output.figure} | ({"text/html": output.html} if output.html else {})
        if output.figure in cell.figures and (path := folder / output.figure).is_file():
            data["image/png"] = base64.b64encode(path.read_bytes()).decode()
        yield new.new_output("display_data", data=data)


def notebook_text(entries: Sequence[str | Cell], folder: Path) -> str:
    """Each text is a cell of Markdown."""
    cells, count = [], 0
    for place, entry in enumerate(entries):
        if isinstance(entry, str):
            cells.append(new.new_markdown_cell(entry, id=f"cell-{place}"))
        else:
            count, outputs = count + 1, [*_outputs(entry, folder)]
            cells.append(new.new_code_cell(entry.code, id=f"cell-{place}", execution_count=count, outputs=outputs))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return str(writes(new.new_notebook(cells=cells, metadata={"kernelspec": kernel})))  # type: ignore[no-untyped-call]

"""A run's files: to look at on the page, and to take home."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import Event, FilesChanged, RoundStarted
from rolebus.files.recorded import unpacked
from rolebus.files.text import text_of
from rolebus.runs import Runs
from rolebus.runtime.state import RunState
from rolebus.serve.page.content import report
from rolebus.serve.page.markup import Node, code, diff, markdown, plain, table, tag

MAX_SHOWN_CHARS, MAX_SHOWN_ROWS = 1_000_000, 500
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
_REST = "Save the file to get all of it."


def _artifacts(state: RunState) -> dict[str, bytes]:
    return {name: content.encode(errors="replace") for name, content in state.artifacts.items()}


def _beside_attachments(state: RunState, files: dict[str, bytes]) -> dict[str, bytes]:
    """As in the sandbox, an attachment has its name. Another file of that name gets a prefix."""
    attached = {name: file.data for name, file in state.attachments.items()}
    return {f"workspace-{n}" if attached.get(n, data) != data else n: data for n, data in files.items()} | attached


def files_of(history: list[Event]) -> dict[str, bytes]:
    """The attachments, the artifacts and the workspace's recorded files. Those that the run left alone come last."""
    state = RunState.of(history)
    recorded = {name: unpacked(held).data for name, held in state.files.whole().contents.items()}
    later = itertools.dropwhile(lambda event: type(event) is not RoundStarted, history)
    untouched = recorded.keys() - {name for event in later if type(event) is FilesChanged for name in event.files}
    files = _beside_attachments(state, _artifacts(state) | recorded)
    untouched -= state.attachments.keys()
    return dict(sorted(files.items(), key=lambda file: (file[0] in untouched, file[0])))


def _table(text: str) -> Node:
    rows = csv.reader(io.StringIO(text), delimiter=max(",;\t|", key=text.partition("\n")[0].count))
    *shown, more = [*itertools.islice(rows, MAX_SHOWN_ROWS + 1), next(rows, None)]
    rest = None if more is None else tag("p", f"These are the first {MAX_SHOWN_ROWS} rows. {_REST}")
    return tag("div", table([row or [] for row in shown]), rest, class_="markdown")


def _cell(cell: dict[str, Any]) -> Iterator[Node]:
    source = "".join(cell["source"])
    yield markdown(source) if cell["cell_type"] == "markdown" else code(source, "python")
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        if "image/png" in data:
            yield tag("figure", name="figure.png", data="".join(data["image/png"]))
        else:
            yield plain("".join(data.get("text/plain") or output.get("text") or output.get("evalue") or ""))


def preview(name: str, data: bytes, formatted: bool = True) -> Node:
    """Unless `formatted`, text is shown plain, which takes no time."""
    if (suffix := PurePosixPath(name).suffix.lower()) in _PICTURES:
        return tag("figure", name=name)
    try:
        text = text_of(name, data)
    except ValueError:
        return tag("p", "This file is not text. Save it to open it.")
    # A file that is not what its name says is shown as its text.
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error):
        if suffix == ".ipynb":
            return tag("div", *(node for cell in json.loads(text)["cells"] for node in _cell(cell)), class_="markdown")
        if suffix in (".csv", ".tsv"):
            return _table(text)
    if len(text) > MAX_SHOWN_CHARS:
        return tag("div", tag("p", f"This is its start. {_REST}"), plain(text[:MAX_SHOWN_CHARS]))
    if not formatted:
        return plain(text)
    return markdown(text) if suffix in (".md", ".markdown") else code(text, PurePosixPath(name).name if suffix else "")


def documents(runs: Runs, state: RunState) -> dict[str, bytes]:
    """The run's report and its patch, if it has them. The patch comes from the workspace, which may be elsewhere."""
    found = {"report.md": (text := report(state)) and f"{text}\n".encode(errors="replace")}
    with contextlib.suppress(UsageError):
        found["change.patch"] = runs.diff(state.started.run_id)
    return {name: data for name, data in found.items() if data}


def result_view(found: dict[str, bytes]) -> dict[str, Any]:
    report, patch = (found.get(name, b"").decode(errors="replace") for name in ("report.md", "change.patch"))
    shown = diff(patch) if len(patch) <= MAX_SHOWN_CHARS else tag("p", "It is too long to show. Save the patch.")
    return {"report": markdown(report) if report else None, "patch": shown if patch else None}


def _plain_name(name: str) -> str:
    """A model names its artifacts as it likes."""
    return re.sub(r"[\x00-\x1f/\\:]|^\.+$", "_", name).encode(errors="replace")[-250:].decode(errors="ignore") or "_"


def archive(state: RunState) -> bytes:
    """A zip file with one folder, which has the files as the run left them, with their folders and modes."""
    extra, packed = _artifacts(state), io.BytesIO()
    zipped = zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False)
    with tempfile.TemporaryDirectory() as temporary, zipped:
        root, top = Path(temporary), _plain_name(state.started.run_id)
        try:
            state.files.write(root, Path(state.started.workspace))
        except UsageError as error:
            extra["NOT-INCLUDED.txt"] = f"{error}\n".encode(errors="replace")
            state.files.whole().write(root)
        for name, data in extra.items():
            if not (path := root / _plain_name(name)).exists():
                path.write_bytes(data)
        there = {name: (root / name).read_bytes() for name in state.attachments if (root / name).is_file()}
        for name, data in _beside_attachments(state, there).items():
            (root / _plain_name(name)).write_bytes(data)
        for path in sorted(path for path in root.rglob("*") if path.is_file()):
            zipped.write(path, f"{top}/{path.relative_to(root)}")
    return packed.getvalue()

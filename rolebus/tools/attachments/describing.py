"""Decides what kind of file an attachment is, and what a model is shown of it."""

import functools
import importlib.util
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import FileAttached
from rolebus.files.attachments import Attachment, digests
from rolebus.importing import needing_extra
from rolebus.runtime.threads import in_thread
from rolebus.text import decode, encoding_of, listing, shorten, whole_characters
from rolebus.tools.sandbox import Sandbox
from rolebus.tools.sandbox.settings import Access

MAX_CHARACTERS, MAX_IMAGE_BYTES = 1_000_000, 5_000_000
# Data in text form is shown whole up to the first size, and past that, a start of the second.
_WHOLE_DATA, _START_OF_DATA = 20_000, 4_000
_DATA = (".log", ".json", ".jsonl", ".ndjson", ".xml")
_TABLES, _WORKBOOKS = (".csv", ".tsv", ".tab", ".psv"), (".xlsx", ".xlsm")
_IMAGES = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}
_LIBRARIES = {"csv": ["pandas"], "xlsx": ["pandas", "openpyxl"], "pdf": ["pypdf"]}


def is_pdf(file: Attachment) -> bool:
    return file.data.startswith(b"%PDF-") or file.name.lower().endswith(".pdf")


async def described(file: Attachment) -> FileAttached:
    """The event for a file, without its time and round. Raises UsageError if the file cannot be read."""
    name, data, suffix = file.name, file.data, Path(file.name).suffix.lower()
    event = functools.partial(FileAttached, 0, 0, name, data)
    if kind := next((kind for kind, start in _IMAGES.items() if re.match(start, data)), None):
        if len(data) > MAX_IMAGE_BYTES:
            raise UsageError(f"Cannot attach {name}: an image may have at most {MAX_IMAGE_BYTES:,} bytes.")
        # With the digest, a request about another image of this name is another request.
        return event(f"[Image {name}, #{digests([file])[name][:8]}]", [], [], f"image/{kind}")
    if is_pdf(file):
        text, doubts = await pdf_text(file)
        return event("\n".join([_quoted(name, "a PDF; its text", text), *doubts]), [], doubts)
    if suffix in (*_TABLES, *_WORKBOOKS):
        # A workbook is a zip file, and is sometimes saved under the other kind's name.
        is_text = suffix in _TABLES and not data.startswith(b"PK\3\4")
        how = ["csv", await in_thread(lambda: encoding_of(data))] if is_text else ["xlsx"]
        tables = await _read_apart(file, *how)
        shown = _within_limit(name, "\n\n".join(table["profile"] for table in tables))
        sources = [(table["sheet"], table["source"]) for table in tables]
        return event(shown, sources, [doubt for table in tables for doubt in table["doubts"]])
    try:
        text = await in_thread(lambda: decode(data))
    except ValueError:
        doubt = f"{name} is a binary file of {len(data):,} bytes. Its content is not shown; only code can read it."
        return event(doubt, [], [doubt])
    if suffix in _DATA and len(text) > _WHOLE_DATA:
        lines = text.count("\n") + (not text.endswith("\n"))
        about = f"{len(text):,} characters in {lines:,} lines; only the start is shown, so read the file for the rest"
        return event(_quoted(name, about, text[:_START_OF_DATA]), [], [])
    return event(_quoted(name, "its whole text", text), [], [])


async def pdf_text(file: Attachment) -> tuple[str, list[str]]:
    """Its text, and a sentence about any pages that have none."""
    pages = [whole_characters(page).strip() for page in await _read_apart(file, "pdf", str(MAX_CHARACTERS))]
    blank = [str(number) for number, page in enumerate(pages, 1) if not page]
    where = f"on page {listing(blank)}" if any(pages) else "at all"
    doubt = f"{file.name} has no text {where}, as with a scan. Pictures in a PDF are not shown."
    return _within_limit(file.name, "\n\n".join(filter(None, pages))), [doubt] * bool(blank or not pages)


def _within_limit(name: str, text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"Cannot show {name} to a model: it has more than {MAX_CHARACTERS:,} characters. Give a part.")
    return text


def _quoted(name: str, about: str, text: str) -> str:
    return f"{name} ({about}):\n<file>\n{_within_limit(name, text).rstrip()}\n</file>"


async def _read_apart(file: Attachment, kind: str, *arguments: str) -> Any:
    """What `reader.py` makes of the file. That is our own code, so it needs the sandbox's limits, but no isolation."""
    with needing_extra("data", f"Reading {file.name}"):
        for library in _LIBRARIES[kind]:
            if importlib.util.find_spec(library) is None:
                raise ImportError(f"No module named {library!r}")
    sandbox = Sandbox(level="none", python=sys.executable, max_output_bytes=100 * MAX_CHARACTERS)
    command = ["python", "-P", str(Path(__file__).with_name("reader.py")), kind, file.name, *arguments]
    # The libraries may be found through it. A relative entry would have the file itself imported.
    path = filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    with tempfile.TemporaryDirectory(prefix="rolebus-") as folder:
        await in_thread(lambda: Path(folder, file.name).write_bytes(file.data))
        done = await sandbox.run_unrecorded(command, folder, Access(environment={"PYTHONPATH": os.pathsep.join(path)}))
    if done.ok and not done.truncated:
        return json.loads(done.stdout)
    cause = shorten(str(done).strip().splitlines()[-2 if done.exit_status == 1 else -1], 500).rstrip(".")
    if done.timed_out or done.truncated or "MemoryError" in done.stderr:
        cause = f"it needs more than {sandbox.timeout_seconds:g} seconds or {sandbox.memory_mb:,} MB. Attach a part"
    raise UsageError(f"Cannot read {file.name}: {cause}.")

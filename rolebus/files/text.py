"""Changes a text file's content, and keeps the way that it was saved."""

from __future__ import annotations

import contextlib
import difflib
import io
import re
import tokenize

from rolebus.text import decode, encoding_of

_LINE_END = re.compile(r"\r\n|\r|\n")


def _encoding(name: str, data: bytes) -> str:
    if name.endswith((".py", ".pyi")) and b"\0" not in data:
        with contextlib.suppress(SyntaxError):
            return tokenize.detect_encoding(io.BytesIO(data).readline)[0].removesuffix("-sig")
    return encoding_of(data)


def text_of(name: str, data: bytes) -> str:
    """The file's text, with LF line ends. Raises ValueError if it is not text."""
    try:
        return decode(data, _encoding(name, data))
    except ValueError:
        raise ValueError(f"{name} is not a text file.") from None


def saved_like(name: str, text: str, old: bytes | None) -> bytes:
    """The text as bytes, with the encoding, the byte-order mark and the line ends of `old`."""
    encoding = _encoding(name, old or b"")
    if old:
        before, raw = text_of(name, old), old.decode(encoding)
        text = "\ufeff" * raw.startswith("\ufeff") + _with_line_ends(text.removeprefix("\ufeff"), before, raw)
    # Python reads a file as its own first lines say, which the new text may have changed.
    if name.endswith((".py", ".pyi")) and not encoding.startswith(("utf-16", "utf-32")):
        encoding = _encoding(name, text.encode("ascii", "ignore"))
    try:
        return text.encode(encoding, "replace" if encoding.startswith("utf") else "strict")
    except UnicodeEncodeError as error:
        letter = error.object[error.start : error.end]
        raise ValueError(f"{name} is saved as {encoding}, which cannot hold {letter!r}. Use an escape.") from None


def _with_line_ends(text: str, before: str, raw: str) -> str:
    """A line that stays keeps its end, and a new one gets the file's commonest."""
    lines, old_ends = _LINE_END.split(text), _LINE_END.findall(raw)
    kinds = sorted(set(old_ends), key=lambda end: (-old_ends.count(end), end)) or ["\n"]
    ends = [kinds[0]] * (len(lines) - 1)
    if len(kinds) > 1:
        for there, here, size in difflib.SequenceMatcher(
            None, before.split("\n")[:-1], lines[:-1]
        ).get_matching_blocks():
            ends[here : here + size] = old_ends[there : there + size]
    return "".join(line + end for line, end in zip(lines, [*ends, ""], strict=True))

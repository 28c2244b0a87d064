"""Reads and edits a text file's content, and keeps the way that it was saved."""

from __future__ import annotations

import contextlib
import difflib
import io
import re
import tokenize
import unicodedata

from rolebus.text import decode, encoding_of, listing

_MAX_COMPARED_LINES = 20_000
_LINE_END = re.compile(r"\r\n|\r|\n")


def _encoding(name: str, data: bytes) -> str:
    if name.endswith((".py", ".pyi")) and b"\0" not in data:
        with contextlib.suppress(SyntaxError):
            return tokenize.detect_encoding(io.BytesIO(data).readline)[0].removesuffix("-sig")
    # These forms leave a byte-order mark in the text, so that encoding gives the same bytes.
    encoding = encoding_of(data).removesuffix("-sig")
    return encoding + ("-le" if data[0] == 0xFF else "-be") if encoding in ("utf-16", "utf-32") else encoding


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
        matcher = difflib.SequenceMatcher(None, before.split("\n")[:-1], lines[:-1])
        for there, here, size in matcher.get_matching_blocks():
            ends[here : here + size] = old_ends[there : there + size]
    return "".join(line + end for line, end in zip(lines, [*ends, ""], strict=True))


def replaced(text: str, old: str, new: str, every: bool = False) -> str:
    """Replaces a part of a text that a model has quoted, perhaps with other white space.

    Raises ValueError, with what the model needs to try again, if `old` is missing or ambiguous.
    """
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old.strip():
        raise ValueError("`old` is empty. Quote the lines to replace, or those beside which to add.")
    # A model writes an accent as one character, and some systems save it as two.
    old = next((form for form in (old, *unicode_forms(old)) if form in text), old)
    matches = _exactly(text, old, new)
    # A line that is quoted with too little indentation matches too, but further new lines would be misplaced.
    after_blanks = all(text[start - 1 : start] in (" ", "\t") for start, _, _ in matches)
    if old[0] in " \t" and "\n" in new.strip() and after_blanks:
        matches = _by_lines(text, old, new) or matches
    matches = matches or _by_lines(text, old, new) or _by_words(text, old, new)
    if not matches:
        raise ValueError(f"`old` is not in the file.{_nearest(text, old)}")
    if len(matches) > 1 and not every:
        lines = listing((str(text.count("\n", 0, start) + 1) for start, _, _ in matches[:11]))
        raise ValueError(
            f"`old` is in the file {len(matches)} times, at lines {lines}. Quote more around it, or set replace_all."
        )
    parts, done = [], 0
    for start, end, replacement in matches:
        if start >= done:
            parts += [text[done:start], replacement]
            done = end
    return "".join([*parts, text[done:]])


def unicode_forms(text: str) -> tuple[str, str]:
    return unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)


def _exactly(text: str, old: str, new: str) -> list[tuple[int, int, str]]:
    return [(found.start(), found.start() + len(old), new) for found in re.finditer(f"(?={re.escape(old)})", text)]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _by_lines(text: str, old: str, new: str) -> list[tuple[int, int, str]]:
    """Whole lines that differ only in white space and blank lines. The new ones get the file's indentation."""
    lines = [found for found in re.finditer(r"[^\n]+", text) if found[0].strip()]
    quoted = [line for line in old.split("\n") if line.strip()]
    have, want = [line[0].split() for line in lines], [line.split() for line in quoted]
    matches = []
    for first in range(len(have) - len(want) + 1):
        if have[first] == want[0] and have[first : first + len(want)] == want:
            found = lines[first : first + len(want)]
            indents = {_indent(theirs): _indent(ours[0]) for theirs, ours in zip(quoted, found, strict=True)}
            moved = "\n".join(_indented(line, indents) for line in new.strip("\n").split("\n"))
            whole = not moved and text.startswith("\n", found[-1].end())
            matches.append((found[0].start(), found[-1].end() + whole, moved))
    return matches


def _indented(line: str, indents: dict[str, str]) -> str:
    """`indents` gives the file's indentation for each one in the quotation."""
    if not line.strip():
        return ""
    own, least = _indent(line), min(indents, key=len)
    if not own.startswith(least):
        return indents[least][: max(len(indents[least]) - len(least) + len(own), 0)] + line.lstrip()
    nearest = max((known for known in indents if own.startswith(known)), key=len)
    more = own[len(nearest) :]
    if "\t" in "".join(indents.values()):
        more = more.replace("    ", "\t")
    return indents[nearest] + more + line.lstrip()


def _by_words(text: str, old: str, new: str) -> list[tuple[int, int, str]]:
    """A part of one line, with other spaces between its words."""
    if "\n" in old.strip():
        return []
    pattern = "[ \t]+".join(map(re.escape, old.split()))
    return [(*found.span(), new.strip()) for found in re.finditer(pattern, text)]


def _nearest(text: str, old: str) -> str:
    lines, quoted = text.split("\n"), [line.strip()[:200] for line in old.strip("\n").split("\n")]
    bare = [line.strip()[:200] for line in lines[:_MAX_COMPARED_LINES]]
    longest = max(quoted, key=len)
    if not (close := difflib.get_close_matches(longest, bare, n=1)):
        return " Read the file again."
    first = max(bare.index(close[0]) - quoted.index(longest), 0)
    return f" The nearest text, from line {first + 1}, is:\n" + "\n".join(lines[first : first + len(quoted) + 1])

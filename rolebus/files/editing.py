"""Replaces a part of a text that a model has quoted, perhaps with other white space."""

from __future__ import annotations

import difflib
import re

from rolebus.text import listing

_MAX_COMPARED_LINES = 20_000


def replaced(text: str, old: str, new: str, every: bool = False) -> str:
    """Raises ValueError, with what the model needs to try again, if `old` is missing or ambiguous."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old.strip():
        raise ValueError("`old` is empty. Quote the lines to replace, or those beside which to add.")
    matches = _exactly(text, old, new)
    # A line that is quoted with too little indentation matches too, but further new lines would be misplaced.
    if (
        old[0] in " \t"
        and "\n" in new.strip()
        and all(text[start - 1 : start] in (" ", "\t") for start, _, _ in matches)
    ):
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

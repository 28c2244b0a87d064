"""Reads a file and its imports into lines, each marked as possible structure or as mere text."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rolebus.errors import UsageError
from rolebus.playbooks.metadata import read_yaml
from rolebus.playbooks.program import Code, Place
from rolebus.text import decode

MAX_BYTES = 2_000_000
MAX_IMPORTS = 500
MAX_IMPORT_DEPTH = 16
SUFFIXES = (".pb", ".md", ".markdown")

_FENCE = re.compile(r"([ \t]*+)(`{3,}+(?!.*`)|~{3,}+)[ \t]*+(\w*)")
_TAG = re.compile(r"<(/?)([A-Za-z_][\w.-]{0,80})(?:[ \t][^<>]{0,200}(?<!/))?>")
_IMPORT = re.compile(r"([ \t]*+)!import(?:[ \t]++(.*))?$", re.IGNORECASE)
_CODE_SPAN_OR_COMMENT = re.compile(r"`[^`]{0,500}`|<!--")


@dataclass(slots=True)
class Line:
    """A whole fence is one line. Only a "plain" one can be a heading, a list item or metadata."""

    text: str
    place: Place
    kind: Literal["plain", "tagged", "fence"] = "plain"
    python: Code | None = None


@dataclass(slots=True)
class Source:
    front_matter: list[tuple[dict[Any, Any], Place]] = field(default_factory=list)
    _bytes: int = 0
    _files: int = 0

    def add(self, path: Path, importers: tuple[Path, ...] = (), at: Place | None = None) -> list[Line]:
        """The lines of a file, with those of its imports in their places."""
        raw = self._read(path, at).split("\n")
        lines = _without_comments(raw, self._front_matter(raw, str(path)), str(path))
        _mark_tags(lines)
        pasted = []
        for line in lines:
            found = _IMPORT.match(line.text) if line.kind != "fence" else None
            if found is None:
                pasted.append(line)
                continue
            chain = (*importers, path)
            for new in self.add(_imported(found[2] or "", chain, line.place), chain, line.place):
                self._count(len(found[1]), line.place)
                new.text = found[1] + new.text
                new.kind = line.kind if new.kind == "plain" else new.kind
                pasted.append(new)
        return pasted

    def _count(self, size: int, place: Place) -> None:
        self._bytes += size
        if self._bytes > MAX_BYTES:
            raise place.error(f"The file, with its imports, is larger than {MAX_BYTES:,} bytes.")

    def _read(self, path: Path, at: Place | None) -> str:
        self._files += 1
        if at is not None and self._files > MAX_IMPORTS + 1:
            raise at.error(f"There are more than {MAX_IMPORTS} imports.")
        try:
            if not path.is_file():
                raise ValueError("it is not a file" if path.exists() else "there is no such file")
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            self._count(len(data), at or Place(str(path), 1))
            # Joined files bring a byte-order mark each.
            return unicodedata.normalize("NFC", decode(data).replace("\ufeff", ""))
        except (OSError, ValueError) as error:
            cause = f"Cannot read {path}: {error.strerror if isinstance(error, OSError) else error}."
            raise at.error(cause) if at else UsageError(cause) from None

    def _front_matter(self, raw: list[str], file: str) -> int:
        """Takes the shebang and the front matter, and says where the rest starts."""
        start = int(raw[0].startswith("#!"))
        while start < len(raw) and not raw[start].strip():
            start += 1
        if start == len(raw) or raw[start].rstrip() != "---":
            return start
        place = Place(file, start + 1)
        end = next((n for n in range(start + 1, len(raw)) if raw[n].rstrip() in ("---", "...")), None)
        if end is None:
            raise place.error("The front matter that starts here has no closing ---.")
        values = read_yaml("\n".join(raw[start + 1 : end]), Place(file, start + 2), "The front matter")
        if not isinstance(values, dict | None):
            raise place.error("The front matter must be key: value lines.")
        self.front_matter.append((values or {}, place))
        return end + 1


def _imported(written: str, chain: tuple[Path, ...], at: Place) -> Path:
    name = written.partition(" #")[0].strip().strip("\"'").replace("\\", "/")
    if "://" in name:
        raise at.error("An import from an address is not supported. Save the file, and import that.")
    # Whatever is imported goes to the model, so a stranger's file must not be able to name a key file.
    if not name.lower().endswith((*SUFFIXES, ".txt")):
        raise at.error(f'!import takes the path of a .pb, .md or .txt file; got "{name}".')
    path = chain[-1].parent / name
    try:
        circular = path.resolve() in [each.resolve() for each in chain]
    except (OSError, RuntimeError, ValueError) as error:
        raise at.error(f"Cannot read {path}: {error}.") from None
    if circular:
        raise at.error(f"The imports are circular: {' -> '.join(each.name for each in (*chain, path))}.")
    if len(chain) > MAX_IMPORT_DEPTH:
        raise at.error(f"Imports nest more than {MAX_IMPORT_DEPTH} deep.")
    return path


def _fence(raw: list[str], start: int, opening: re.Match[str], file: str) -> tuple[Line, int]:
    indent, marks, language = opening.groups()
    for end in range(start + 1, len(raw)):
        if (text := raw[end].strip()).startswith(marks) and not text.strip(marks[0]):
            body = "\n".join(line.removeprefix(indent) for line in raw[start + 1 : end])
            python = Code(body, Place(file, start + 2)) if language.lower() in ("python", "py", "python3") else None
            return Line("\n".join(raw[start : end + 1]), Place(file, start + 1), "fence", python), end + 1
    raise Place(file, start + 1).error(f"The code fence that starts here has no closing {marks[:10]}.")


def _without_comments(raw: list[str], number: int, file: str) -> list[Line]:
    lines = []
    while number < len(raw):
        if opening := _FENCE.match(raw[number]):
            line, number = _fence(raw, number, opening, file)
            lines.append(line)
            continue
        place, kept, begin, at = Place(file, number + 1), [], 0, 0
        while found := _CODE_SPAN_OR_COMMENT.search(raw[number], at):
            at = found.end()
            if found[0] == "<!--":
                kept.append(raw[number][begin : found.start()])
                while (at := raw[number].find("-->", at)) < 0:
                    number, at = number + 1, 0
                    if number == len(raw):
                        raise place.error("The comment that starts here has no closing -->.")
                begin = at = at + 3
        text = ("".join(kept) + raw[number][begin:]).rstrip()
        if text or not kept:
            lines.append(Line(text, place))
        number += 1
    return lines


def _mark_tags(lines: list[Line]) -> None:
    """Marks what a closed tag encloses. A tag that is opened again before it is closed was left unclosed."""
    opened: dict[str, int] = {}
    depth = [0] * (len(lines) + 1)
    for number, line in enumerate(lines):
        for tag in _TAG.finditer(line.text) if line.kind == "plain" and "<" in line.text else ():
            name = tag[2].lower()
            if tag[1] and name in opened:
                depth[opened.pop(name) + 1] += 1
                depth[number + 1] -= 1
            # One in the middle of a sentence only mentions the tag.
            elif not tag[1] and (
                tag.end() == len(line.text) or (tag.start() < 100 and not line.text[: tag.start()].strip())
            ):
                opened[name] = number
    inside = 0
    for line, change in zip(lines, depth, strict=False):
        inside += change
        if inside:
            line.kind, line.python = "fence" if line.kind == "fence" else "tagged", None

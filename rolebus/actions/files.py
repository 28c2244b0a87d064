"""`WriteFiles`: from a reply's Markdown blocks to files in the workspace."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pydantic import BaseModel, field_validator

from rolebus.actions.action import Action
from rolebus.actions.extraction import MAX_REPLY_CHARS
from rolebus.llm.thoughts import without_thoughts
from rolebus.schema import Message, as_message
from rolebus.text import fenced
from rolebus.tools.workspace import Workspace, relative

_FENCE = re.compile(r"( {0,3})(`{3,}|~{3,})([^`]*)")
_PATH = r"[\w./@+-]*(?:\.\w+|Makefile|Dockerfile|LICENSE)"
# A line that is only a path, however it is dressed: "### app.py", "**File: `app.py`**", "1. app.py:".
_HEADING = re.compile(
    rf"[#*_`>\s-]*(?:\d+\.\s+)?[*`]*(?:(?:file|path)(?:name)?:)?[*`\s]*?({_PATH})[*`:\s]*", re.IGNORECASE
)
_INFO = re.compile(rf"""(?:^|[\s:="'])({_PATH})["']?$""")
_MARKDOWN = (".md", ".markdown", ".mdx")


class SourceFiles(BaseModel, defer_build=True):
    """The whole text of some files, by path. None stands for a file to delete."""

    files: dict[str, str | None]

    @field_validator("files")
    @classmethod
    def _inside(cls, files: dict[str, str | None]) -> dict[str, str | None]:
        return {relative(path): text for path, text in files.items()}

    def __str__(self) -> str:
        return "\n\n".join(f"Delete {p}." if text is None else as_block(p, text) for p, text in self.files.items())


class Written(BaseModel, defer_build=True):
    """The diff of each file that changed, by path."""

    diffs: dict[str, str]

    def __str__(self) -> str:
        return "".join(self.diffs.values()) or "Nothing changed."


def as_block(path: str, text: str) -> str:
    return f"{path}\n{fenced(text.rstrip())}"


def _name(info: str, above: str) -> str:
    found = _INFO.search(info[:300].strip()) or (len(above) < 300 and _HEADING.fullmatch(above))
    return found[1].removeprefix("./") if found else ""


def _end(lines: list[str], start: int, fence: str, markdown: bool) -> int:
    """The line that closes a block. Models put blocks inside a block without a longer fence, so those are paired."""
    marks = [
        (number, found[3].strip())
        for number in range(start, len(lines))
        if (found := _FENCE.fullmatch(lines[number])) and found[2].startswith(fence)
    ]
    depth = 0
    for place, (number, info) in enumerate(marks):
        following = marks[place + 1 : place + 3]
        # In Markdown a bare fence opens an inner block, if two more can close that and the file.
        opens = markdown and not depth and len(following) == 2 and not following[0][1]
        opens = opens and not any(_name("", line) for line in lines[number + 1 : following[0][0]][-2:])
        if info or opens:
            depth += 1
        elif depth:
            depth -= 1
        else:
            return number
    if not marks:
        raise ValueError("a code block is not closed, so its file may be incomplete")
    return marks[-1][0]


def blocks(reply: str, expected: str = "") -> Iterator[tuple[str, str]]:
    """Each fenced block's text, with the path that stands above it or on its fence, or else ""."""
    if len(reply) > MAX_REPLY_CHARS:
        raise ValueError(f"it has more than {MAX_REPLY_CHARS:,} characters")
    lines = without_thoughts(reply.removeprefix("\ufeff").replace("\r\n", "\n"), for_value=True).split("\n")
    number, above = 0, ""
    while number < len(lines):
        line, number = lines[number], number + 1
        if (opening := _FENCE.fullmatch(line)) is None:
            above = line if line.strip() else above
            continue
        indent, fence, info = opening.groups()
        name = _name(info, above)
        end = _end(lines, number, fence, markdown=len(fence) == 3 and (name or expected).lower().endswith(_MARKDOWN))
        yield name, "".join(f"{inner.removeprefix(indent)}\n" for inner in lines[number:end])
        number, above = end + 1, ""


def file_in(reply: str, path: str) -> str:
    """One file's text: the block that is named so, or else the first. Raises ValueError if there is none."""
    first = None
    for name, text in blocks(reply, path):
        if name == path:
            return text
        first = text if first is None else first
    if first is None:
        raise ValueError("it holds no code block")
    return first


class WriteFiles(Action):
    """Saves the files that have been written into the workspace.

    It takes `SourceFiles`, or text in which each file is a fenced block under a line with its path. Blocks without a
    path are not files. An existing file keeps its encoding, line ends and mode, and `rolebus undo` restores it.
    """

    async def run(self, work: Message) -> Written:
        """Writes the `SourceFiles` that `work` carries, or else the files in its text."""
        work = as_message(work)
        if isinstance(given := work.instruct_content, SourceFiles):
            return Written(diffs=await Workspace().save(given.files))
        if not (files := {relative(name): text for name, text in blocks(work.content) if name}):
            raise ValueError("The text holds no file. Each must be a fenced block under a line with only its path.")
        return Written(diffs=await Workspace().save(files))

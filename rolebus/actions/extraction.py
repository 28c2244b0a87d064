"""Finds the code that a model meant in its reply."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from typing import NamedTuple

from rolebus.errors import UsageError
from rolebus.llm.thoughts import without_thoughts
from rolebus.text import fenced

MAX_REPLY_CHARS = 2_000_000
# How many fences one block's strings may hold, and how many lines of prose may surround unfenced code.
_MAX_INNER_FENCES = 40
_MAX_PROSE_LINES = 40
_OPENING = re.compile(r"(?P<prose>[^`~]*?)(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<tag>[\w+#-]*+)[^`]*")
# Other frameworks' prompts have taught models to put these around Python, in place of either fence.
_OPENING_TAGS = ("<code>", "<python>", "<execute>")
_CLOSING_TAGS = ("</code>", "</python>", "</execute>", "<end_code>")
_STATEMENT = re.compile(r"(def|class|import|from|async|for|while|if|with|try)\b|[@#]")
_ALIASES = ["python py python3 py3", "javascript js node", "typescript ts", "bash sh shell zsh"]
_LANGUAGES = {alias: names.split()[0] for names in _ALIASES for alias in names.split()}
_NAME = r"(?P<name>\w[\w./-]*\.[A-Za-z]\w{0,7})"
_NAME_INSIDE = re.compile(rf"(?i)(?:#!.*\n)?(?:#|//|--|<!--|/\*) *file(?: ?name)?: *{_NAME}")
_NAME_IN_FENCE = re.compile(rf"(?:(?:title|file(?:name)?)=[\"']?|[`~]\w+[: ]){_NAME}[\"']?\s*$")
_NAME_ABOVE = re.compile(rf"(?i)[#* ]*(?:\d\. )?(?:file(?: ?name)?:[* ]*)?[`*]*{_NAME}[`*:]*")


def python_tree(code: str) -> ast.Module:
    """Raises SyntaxError for all that cannot be parsed. Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except ValueError as error:
        raise SyntaxError(str(error)) from None
    except (RecursionError, MemoryError):
        raise SyntaxError("it is too complex") from None


def syntax_error(code: str) -> str | None:
    """Why this is not Python, or None if it is."""
    try:
        python_tree(code)
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})" if error.lineno else error.msg
    return None


def tree_of(code: str) -> ast.Module:
    """The syntax tree, or an empty one for what is not Python."""
    try:
        return python_tree(code)
    except SyntaxError:
        return ast.Module([], [])


def is_program(code: str) -> bool:
    """Whether this is Python that does something. Printed output such as `42` parses too, but is only values."""
    return any(
        not isinstance(node, ast.Expr | ast.AnnAssign)
        or isinstance(node.value, ast.Call | ast.Await)
        or (isinstance(node, ast.AnnAssign) and node.value is not None)
        for node in tree_of(code).body
    )


def _joined(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines)).strip("\n").rstrip()


def _close(lines: list[str], start: int, fence: str, tag: str) -> tuple[str, int]:
    """The code of the block whose first line is `start`, and the line after the block."""
    python = not tag or _LANGUAGES.get(tag) == "python"
    candidates: list[tuple[str, int]] = []
    for number in range(start, len(lines) + 1):
        line = lines[number].rstrip() if number < len(lines) else fence
        if tag and python and line.endswith(_CLOSING_TAGS) and "#" not in line:
            fence_follows = "".join(lines[number + 1 : number + 2]).strip() == fence
            line, skipped = line.rpartition("<")[0] + fence, int(fence_follows)
        else:
            skipped = 0
        if not line.endswith(fence) or (line.strip(fence[0] + " \t") and not python):
            continue
        code = _joined([*lines[start:number], line.rstrip(fence[0])])
        problem = syntax_error(code) if python else None
        if problem is None:
            return code, number + 1 + skipped
        candidates.append((code, number + 1 + skipped))
        # Only a fence inside a string is not the end. Code that is simply wrong ends at its first fence.
        if "unterminated" not in problem or len(candidates) > _MAX_INNER_FENCES:
            break
    return candidates[0]


class Block(NamedTuple):
    """A fenced block. `name` is that of its file, if it gives one."""

    language: str
    code: str
    name: str = ""

    def __str__(self) -> str:
        title = f" filename={self.name}" if self.name and not _NAME_INSIDE.match(self.code) else ""
        return fenced(self.code, self.language + title)


def _name_of(above: str, opening: str, code: str) -> str:
    found = _NAME_INSIDE.match(code) or _NAME_IN_FENCE.search(opening) or _NAME_ABOVE.fullmatch(above.strip())
    return found["name"] if found else ""


def _blocks(lines: list[str], python: bool) -> list[Block]:
    """Each fenced block that is not empty."""
    blocks = []
    number = 0
    while number < len(lines):
        line, number = lines[number], number + 1
        tagged = python and line.strip() in _OPENING_TAGS and "```" not in "".join(lines[number : number + 1])
        opening = _OPENING.fullmatch("```python" if tagged else line)
        if opening and (opening["tag"] or not opening["prose"].strip()):
            tag = opening["tag"].lower()
            above = next(filter(str.strip, lines[max(number - 3, 0) : number - 1][::-1]), "")
            code, number = _close(lines, number, opening["fence"], tag)
            blocks.append(Block(_LANGUAGES.get(tag, tag), code, _name_of(above[:300], line[:300], code[:300])))
    return [block for block in blocks if block.code]


def _lines(text: str) -> list[str]:
    if len(text) > MAX_REPLY_CHARS:
        raise UsageError(f"The text has {len(text):,} characters; code is extracted from at most {MAX_REPLY_CHARS:,}.")
    return without_thoughts(text.removeprefix("\ufeff").replace("\r\n", "\n"), for_value=True).split("\n")


def blocks_in(text: str) -> list[Block]:
    """The blocks of a reply, in any language. A text that is Python itself has none, whatever its strings hold."""
    lines = _lines(text)
    return [] if is_program(_joined(lines)) else _blocks(lines, python=True)


def _defined(code: str) -> set[str]:
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    return {node.name for node in tree_of(code).body if isinstance(node, kinds)}


def _merged(blocks: list[str]) -> str:
    """Blocks add up to one program, except that one which defines everything anew replaces the drafts before it."""
    kept: list[str] = []
    known: set[str] = set()
    for code in blocks:
        names = _defined(code)
        if known and known <= names:
            imports = (n for old in kept for n in tree_of(old).body if isinstance(n, ast.Import | ast.ImportFrom))
            kept = [line for line in dict.fromkeys(map(ast.unparse, imports)) if line not in code]
        kept.append(code)
        known |= names
    return "\n\n".join(kept)


def _unfenced(lines: list[str]) -> str:
    """The code between lines of prose. If there is no such thing, all of it: running it will say what is wrong."""
    starts = [n for n, line in enumerate(lines) if line[:1].strip()][:_MAX_PROSE_LINES]
    for start in starts:
        if _STATEMENT.match(lines[start]) or is_program(lines[start]):
            ends = [n for n in range(start + 1, len(lines)) if lines[n][:1].strip() and _is_prose(lines[n])]
            for end in (len(lines), *ends[:_MAX_PROSE_LINES]):
                if is_program(code := _joined(lines[start:end])):
                    return code
            break
    return _joined(lines)


def _is_prose(line: str) -> bool:
    return bool(re.match(r"[A-Z][a-z']*,? [A-Za-z`]", line))


def extract_code(text: str, language: str = "python") -> str:
    """The code in a model's reply, without fences, prose or reasoning. Empty if it has none in this `language`."""
    lines, language = _lines(text), _LANGUAGES.get(language.lower(), language.lower())
    python = language == "python"
    if python and is_program(_joined(lines)):
        return _joined(lines)
    if python and (end := next((n for n, line in enumerate(lines) if line.strip() == "```"), 0)):
        # The reply continued a fence that the prompt had opened.
        head = _joined(lines[:end])
        if is_program(head):
            return head
    blocks = _blocks(lines, python)
    if not blocks:
        return _unfenced(lines) if python else _joined(lines)
    chosen = [b.code for b in blocks if b.language == language] or [b.code for b in blocks if not b.language]
    if not python:
        return "\n\n".join(chosen)
    # A block that is broken stays, so that the fault shows; one that is only a session or printed output goes.
    broken = [code for code in chosen if syntax_error(code) and re.search(r"^(def|class|import) ", code, re.MULTILINE)]
    programs = [code for code in chosen if code in broken or is_program(code)]
    return _merged(programs) if programs else next(iter(chosen), "")

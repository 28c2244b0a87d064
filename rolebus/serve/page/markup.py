"""Markdown, code and diffs as trees, from which the page builds its elements. No text ever becomes HTML.

A node is text, or a list of a tag, its attributes and its children.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode
from pygments.lexers import find_lexer_class_by_name, find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String
from pygments.util import ClassNotFound

from rolebus.text import printable

Node = str | list[Any]

# Past these, text is shown whole but plain, since parsing it would hold up the page.
MAX_MARKDOWN_CHARS, MAX_CODE_CHARS, _MAX_CODE_LINE = 200_000, 100_000, 2000
_MAX_NESTING = 40
_CLASSES = {Comment: "comment", Keyword: "keyword", String: "string", Number: "number", Name.Function: "name"}
_CLASSES |= {Name.Class: "name", Name.Tag: "keyword"}
# As git writes it, or as `Change` does.
_DIFF_START = re.compile(r"diff --git |--- .+\n(\+\+\+ |@@ )|--- .+ \((added|changed|deleted|moved from .+)\)$", re.M)
_DIFF_LINE = re.compile(r"[ +\\-]|@@ |diff --git |index |(new|old|deleted) (file )?mode ")
_FILE_LINE = re.compile(r"diff --git |index |(new|old|deleted) (file )?mode |GIT binary")


def tag(name: str, /, *children: Node | None, **attributes: Any) -> list[Any]:
    return [name, {key.rstrip("_"): value for key, value in attributes.items()}, *filter(None, children)]


def plain(text: str) -> Node:
    """Control codes are escaped, so that none can hide or reorder what is read."""
    return tag("pre", printable(text).rstrip("\n") or " ")


@functools.lru_cache(maxsize=256)
def _lexer(language: str) -> Any:
    try:
        kind = find_lexer_class_for_filename(language) if "." in language else find_lexer_class_by_name(language)
    except ClassNotFound:
        return None
    return kind and kind(stripnl=False, ensurenl=False)


def code(text: str, language: str = "") -> Node:
    """`language` is its name, or a file's."""
    if language.rpartition(".")[2] in ("diff", "patch"):
        return diff(text)
    is_small = len(text) <= MAX_CODE_CHARS and max(map(len, text.split("\n"))) <= _MAX_CODE_LINE
    if not (language and is_small and text.strip() and (lexer := _lexer(language.lower()))):
        return plain(text)
    classed = (
        (next((name for group, name in _CLASSES.items() if kind in group), ""), piece)
        for kind, piece in lexer.get_tokens(printable(text).rstrip("\n"))
    )
    runs = ((name, "".join(piece for _, piece in run)) for name, run in itertools.groupby(classed, lambda p: p[0]))
    return tag("pre", *(tag("span", piece, class_=name) if name else piece for name, piece in runs))


def _shared(one: str, other: str) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, one, other)))


def _marked(line: str, other: str) -> list[Node]:
    """The line, with a mark on the part in which it differs from the one that it replaces."""
    start = 1 + _shared(line[1:], other[1:])
    end = len(line) - _shared(line[start:][::-1], other[start:][::-1])
    return [line[:start], tag("mark", line[start:end]), line[end:]] if 3 * (end - start) < 2 * len(line) else [line]


def diff(text: str) -> Node:
    if len(text) > MAX_MARKDOWN_CHARS:
        return plain(text)
    lines, kinds, left = printable(text).rstrip("\n").split("\n"), [], 0
    for line in lines:
        # Inside a hunk, "--- x" is a removed line.
        if hunk := re.match(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@", line):
            kind, left = "hunk", int(hunk[1] or 1) + int(hunk[2] or 1)
        elif left <= 0 and (line.startswith(("--- ", "+++ ")) or _FILE_LINE.match(line)):
            kind = "file"
        else:
            kind = {"+": "added", "-": "removed", "@": "hunk"}.get(line[:1], "")
            left -= 1 if kind else 0 if line.startswith("\\") else 2
        kinds.append(kind)
    parts: list[list[Node]] = [[line] for line in lines]
    runs = [(kind, [*places]) for kind, places in itertools.groupby(range(len(lines)), kinds.__getitem__)]
    for (kind, olds), (following, news) in itertools.pairwise(runs):
        if (kind, following, len(olds)) == ("removed", "added", len(news)):
            for old, new in zip(olds, news, strict=True):
                parts[old], parts[new] = _marked(lines[old], lines[new]), _marked(lines[new], lines[old])
    return tag(
        "pre", *(tag("span", *part, "\n", class_=k) for k, part in zip(kinds, parts, strict=True)), class_="diff"
    )


def table(rows: Sequence[Sequence[str]]) -> Node:
    head, *body = rows
    cells = (tag("tr", *(tag("td", cell) for cell in row)) for row in body)
    return tag("table", tag("thead", tag("tr", *(tag("th", cell) for cell in head))), tag("tbody", *cells))


def _bare_diff(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A diff outside a fence, which Markdown would read as lists."""
    if not _DIFF_START.match(state.src, state.bMarks[start]):
        return False
    if not silent:
        after = (line for line in range(start, end) if not _DIFF_LINE.match(state.src, state.bMarks[line]))
        state.line = next(after, end)
        token = state.push("fence", "code", 0)
        token.info, token.content = "diff", state.src[state.bMarks[start] : state.eMarks[state.line - 1]]
    return True


def _leaves_list(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A line that is not indented ends a list, as its writer means it to."""
    return silent and 0 <= state.sCount[start] < state.blkIndent


def _backslash(state: StateInline, silent: bool) -> bool:
    """In a word that has a backslash before a letter, as a path or a pattern does, none is an escape."""
    if state.src[state.pos] != "\\":
        return False
    before, after = state.src[max(state.pos - 200, 0) : state.pos], state.src[state.pos : state.pos + 200]
    if not re.search(r"\\[^\W_]", re.split(r"\s", before)[-1] + after.split()[0]):
        return False
    state.pending += "" if silent else "\\"
    state.pos += 1
    return True


def _uneven_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A table with a row that is longer than its head is shown as written, since the parser would cut that row."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].strip()

    if start + 2 >= end or "|" not in line(start) or not re.fullmatch(r"[|:\s]*+-[-|:\s]*+", line(start + 1)):
        return False
    rows = list(itertools.takewhile(lambda text: "|" in text, map(line, range(start, end))))
    widths = [len(escapedSplit(row.removeprefix("|").removesuffix("|"))) for row in rows]
    if max(widths) <= widths[0]:
        return False
    if not silent:
        state.line = start + len(rows)
        state.push("fence", "code", 0).content = "\n".join(rows)
    return True


@functools.cache
def _parser() -> MarkdownIt:
    # Link definitions would vanish from the page, and a line of dashes is seldom meant to make a heading.
    parser = MarkdownIt("js-default", {"maxNesting": _MAX_NESTING + 4}).disable(["reference", "lheading"])
    parser.block.ruler.before("table", "bare_diff", _bare_diff, {"alt": ["paragraph", "list"]})
    parser.block.ruler.before("table", "uneven_table", _uneven_table, {"alt": ["paragraph"]})
    parser.inline.ruler.before("escape", "backslash", _backslash)
    parser.block.ruler.before("paragraph", "leaves_list", _leaves_list, {"alt": ["paragraph"]})
    return parser


def _is_literal(node: SyntaxTreeNode) -> bool:
    """Emphasis that is more likely code, as in __init__ or 2*3*4."""
    before = node.previous_sibling
    is_in_word = before is not None and before.type == "text" and bool(re.search(r"[0-9A-Za-z)]$", before.content[-1:]))
    return node.markup == "__" or (node.type in ("em", "strong") and is_in_word)


def _nodes(parent: SyntaxTreeNode) -> Iterator[Node]:
    for node in parent.children:
        children, address = _nodes(node), str(node.attrs.get("href") or node.attrs.get("src") or "")
        is_on_the_web = bool(re.match(r"(?i)https?://|mailto:", address))
        if node.type in ("text", "softbreak", "hardbreak"):
            yield printable(node.content) if node.type == "text" else tag("br")
        elif node.type in ("fence", "code_block"):
            yield code(node.content, "".join(node.info.split()[:1]))
        elif node.type == "code_inline":
            yield tag("code", printable(node.content))
        elif node.type == "inline" or node.hidden:
            yield from children
        elif node.type in ("link", "image") and is_on_the_web:
            # An image from elsewhere is never loaded: its address could carry off what the model has read.
            yield tag("a", *(["Image: "] * (node.type == "image")), *([*children] or [address]), href=address)
        elif node.type in ("link", "image"):
            name = _parser().normalizeLinkText(address).removeprefix("./")
            yield tag("figure" if node.type == "image" else "file", *children, name=name)
        elif (
            node.type == "list_item" and node.info and node.previous_sibling and node.info != node.previous_sibling.info
        ):
            # An item keeps its number, which may be a year. Only one that repeats is counted on.
            yield tag("li", *children, value=int(node.info))
        elif _is_literal(node):
            yield from (node.markup, *children, node.markup)
        else:
            align = str(node.attrs.get("style", "")).partition(":")[2]
            attributes = {"class": align} if align else {"start": node.attrs["start"]} if "start" in node.attrs else {}
            yield [node.tag, attributes, *children]


def markdown(text: str) -> Node:
    tokens = _parser().parse(text) if len(text) <= MAX_MARKDOWN_CHARS else None
    levels = (inner.level for token in tokens or () for inner in (token, *(token.children or ())))
    # The parser drops what lies deeper than its limit.
    if tokens is None or max(levels, default=0) > _MAX_NESTING:
        return plain(text)
    return tag("div", *_nodes(SyntaxTreeNode(tokens)), class_="markdown")

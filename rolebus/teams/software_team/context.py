"""What a model is shown of a project, and the two ways to ask it: with tools to look around, or without."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from rolebus.actions import Action, ToolLoop
from rolebus.actions.extraction import tree_of
from rolebus.actions.files import as_block
from rolebus.actions.testing import usual_test_command
from rolebus.llm.output import parse
from rolebus.runtime.context import here
from rolebus.teams.options import ask_for
from rolebus.tools.builtin import file_listing, list_files, read_file, search_files
from rolebus.tools.workspace import Workspace, recorded

M = TypeVar("M", bound=BaseModel)

_GUIDE = re.compile(r"((\.github|docs?)/)?(agents|contributing)(\.(md|rst|txt))?", re.IGNORECASE)
# Enough for a source file of a thousand lines.
TOOL_OUTPUT_CHARS = 40_000
_LISTED_FILES = 150
_MAX_WORDS = 200


async def room_for_files(action: Action) -> int:
    """How many characters of a project a prompt may show: about half of the window."""
    return min((await action.llm.name_and_room())[1] * 3 // 2, 200_000)


def is_person() -> bool:
    return bool(here().turn.role.is_human)


async def writes_whole_files(action: Action, chosen: bool | None) -> bool:
    if is_person():
        return True
    if chosen is not None:
        return chosen
    return await recorded("check for tools", {}, lambda: action.llm.in_effect()[0].tool_mode in ("prompted", "text"))


async def overview(action: Action) -> dict[str, Any]:
    """For prompts: the `files` as text, the `guides` for contributors, and the usual `test_command`."""
    workspace, room = Workspace(), await room_for_files(action) // 3

    def look() -> dict[str, Any]:
        names = workspace.names()
        guides = [name for name in names if _GUIDE.fullmatch(name)]
        inner = [name for name in names if name.lower().endswith("/agents.md") and name not in guides]
        return {
            "files": file_listing(names, min(_LISTED_FILES, room // 50)),
            "guides": _shown(workspace, guides + inner, room, most=len(guides)),
            "is_new": workspace.is_new(),
            "test_command": usual_test_command(workspace),
        }

    return await recorded("look at the project", {}, look)


def _signatures(code: str) -> str:
    """The classes and functions of Python code, without what they do."""

    def outline(body: list[ast.stmt]) -> list[ast.stmt]:
        kept = [node for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)]
        for node in kept:
            node.body = (isinstance(node, ast.ClassDef) and outline(node.body)) or [ast.Expr(ast.Constant(...))]
        return [*kept]

    return ast.unparse(ast.Module(outline(tree_of(code).body), []))


def _shown(workspace: Workspace, names: Sequence[str], room: int, most: int | None = None, bodies: bool = True) -> str:
    """The files that fit, each of them whole, and the names of the rest."""
    parts: list[str] = []
    left_out = []
    for name in names:
        text = workspace.peek(name) if room > 100 and (most is None or len(parts) < most) else ""
        text = _signatures(text) if not bodies and name.endswith(".py") else text
        if text.strip() and len(block := as_block(name, text)) <= room:
            parts.append(block)
            room -= len(block)
        else:
            left_out.append(name)
    return "\n\n".join(parts + [f"Not shown: {', '.join(left_out[:30])}"] * bool(left_out))


async def show(names: Sequence[str], room: int, bodies: bool = True) -> str:
    """Those of these files that exist, as Markdown blocks, as far as they fit. Python may go without its `bodies`."""
    workspace = Workspace()

    def look() -> str:
        existing = set(workspace.names())
        return _shown(workspace, [name for name in dict.fromkeys(names) if name in existing], room, bodies=bodies)

    return await recorded("read files", {"read": list(names)}, look) if names else ""


async def relevant(text: str, most: int = 30) -> list[str]:
    """The project's files, by how many of a text's words they have. A word counts for less the more files have it."""
    workspace, words = Workspace(), list(dict.fromkeys(re.findall(r"\w{3,}", text.casefold())))[:_MAX_WORDS]

    def look() -> list[str]:
        scores = dict.fromkeys(workspace.names(), 0.0)
        having: dict[str, list[str]] = {word: [] for word in words}
        for name in scores:
            for word in having.keys() & re.findall(r"\w{3,}", f"{name} {workspace.peek(name)}".casefold()):
                having[word].append(name)
        for names in having.values():
            for name in names:
                scores[name] += 1 / len(names)
        return sorted(scores, key=lambda name: (name not in text, -scores[name]))[:most]

    return await recorded("find files", {"words": words}, look)


async def ask_after_looking(action: Action, prompt: str, output: type[M]) -> M:
    """The model may list, search and read the project before it answers."""
    answer = await ToolLoop(
        name="LookAround", tools=[list_files, search_files, read_file], max_output_chars=TOOL_OUTPUT_CHARS
    ).run(prompt)
    try:
        return parse(answer, output)
    except ValueError as error:
        again = f"{prompt}\n\nYou have looked, and answered:\n{answer}\n\nThat cannot be used: {error}. Give the JSON."
        return await ask_for(action, again, output)

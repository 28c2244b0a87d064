"""Writing whole files, each as one Markdown block."""

from __future__ import annotations

import dataclasses
import graphlib
from pathlib import PurePosixPath
from typing import Any

from rolebus.actions import Action
from rolebus.actions.extraction import syntax_error
from rolebus.actions.files import SourceFiles, WriteFiles, as_block, file_in
from rolebus.actions.testing import is_document, is_test
from rolebus.errors import UsageError
from rolebus.llm.asking import ask
from rolebus.llm.request import Hints
from rolebus.llm.window import single, tokens
from rolebus.runtime.context import warn
from rolebus.runtime.workers import all_of
from rolebus.schema import Message
from rolebus.teams.software_team import context, prompts, test_files
from rolebus.teams.software_team.handoffs import Design, PlannedFile
from rolebus.templates import render
from rolebus.tools.workspace import Workspace, recorded

_LANGUAGES = {".py": "python", ".js": "javascript", ".mjs": "javascript", ".rs": "rust", ".md": "markdown"}
# For the embedded model, which writes until it is stopped, and whose first tests are its best.
_FILE_TOKENS, _TEST_TOKENS = 900, 220


async def read(path: str) -> str:
    workspace = Workspace()
    return await recorded("read a file", {"read": path}, lambda: workspace.text(workspace.locate(path)) or "")


async def save(files: dict[str, str | None]) -> None:
    await WriteFiles().run(Message(SourceFiles(files=files)))


def hints_for(path: str, old: str, attempt: int, opening: str = "") -> Hints:
    suffix = PurePosixPath(path).suffix
    fence = "````" if suffix == ".md" or "```" in old else "```"
    start = f"{fence}{_LANGUAGES.get(suffix, suffix[1:])}\n{opening}"
    return Hints(start, f"\n{fence}", 0.7 if attempt else 0, _FILE_TOKENS + tokens(old), seed=10 * attempt)


async def write(
    action: Action, template: str, path: str, old: str, others: list[str], hints: Hints, **values: Any
) -> None:
    """Asks for the whole of one file, and saves it. The model is shown `old`, and as many `others` as fit."""
    room = await context.room_for_files(action) - len(old)
    if room < 0:
        raise UsageError(f"{path} is too long for this model to rewrite. Use one that calls tools, or a larger window.")
    # A small model that sees the code tests what that does, mistakes and all, and not what was asked for.
    bodies = not (is_test(path) and await context.writes_whole_files(action, None))
    shown = await context.show([other for other in others if other != path], room, bodies)
    prompt = render(template, path=path, old=old and as_block(path, old), others=shown, is_test=is_test(path), **values)

    def parse(reply: str) -> str:
        text = file_in(reply, path)
        # The project may be written for a newer Python than this one.
        if path.endswith(".py") and (problem := syntax_error(text)) and not syntax_error(old):
            raise ValueError(f"it is not valid Python: {problem}")
        if is_test(path) and "def test" in text and not test_files.ASSERTS.search(text):
            raise ValueError("its tests assert nothing")
        return text

    await save({path: await ask(action.llm, single(prompt), action.system_messages(), parse, hints)})


async def hints_for_tests(path: str, old: str, code: list[str], request: str, design: Design, attempt: int) -> Hints:
    sources = {name: await read(name) for name in code if name.endswith(".py") and not is_test(name)}
    opening = test_files.opening(old, sources, request, design.examples) if path.endswith(".py") else ""
    return kept_short(path, hints_for(path, old, attempt, opening), is_long="subprocess" in opening)


def kept_short(path: str, hints: Hints, is_long: bool) -> Hints:
    """For tests, which in Python can be cut off between two. One that runs a command needs more room."""
    if not path.endswith(".py"):
        return hints
    most = _TEST_TOKENS * (2 if is_long else 1)
    return dataclasses.replace(hints, max_tokens=most, trim=lambda cut: test_files.finished(cut) + hints.stop)


def _written_after(file: PlannedFile, files: list[PlannedFile]) -> list[str]:
    """Tests and documents describe the code, so they wait for all of it, unless some of it waits for them."""
    describing = {other.path for other in files if is_test(other.path) or other.path.endswith(".md")}
    code = [other for other in files if other.path not in describing]
    if file.path in describing and not any(describing.intersection(other.needs) for other in code):
        return [*file.needs, *(other.path for other in code if not is_document(other.path))]
    return file.needs


class WriteProject(Action):
    """Writes each file of a design whole. Those that do not need each other are written at once."""

    prompt: str = prompts.WRITE_FILE

    async def run(self, request: str, design: Design, spec: str = "") -> None:
        """Writes the files that the `design` names, for the `request` and its `spec`."""
        guides = (await context.overview(self))["guides"]
        nearby = [name for name in await context.relevant(request, 4) if not is_document(name) and not is_test(name)]
        files = [file for file in design.files if not file.delete]
        needs = {file.path: _written_after(file, files) for file in files}
        values: dict[str, Any] = {"request": request, "spec": spec, "design": design, "guides": guides}

        async def one(path: str) -> None:
            try:
                old = await read(path)
            except (PermissionError, ValueError) as error:
                return warn(f"{path} is in the plan, but is not written: {error}")
            hints = hints_for(path, old, 0)
            if is_test(path):
                hints = await hints_for_tests(path, old, needs[path], request, design, 0)
            await write(self, self.prompt, path, old, [*needs[path], *nearby], hints, **values)

        order = graphlib.TopologicalSorter(needs)
        order.prepare()
        while ready := order.get_ready():
            await all_of(one(path) for path in needs if path in ready)
            order.done(*ready)
        if deleted := dict.fromkeys(file.path for file in design.files if file.delete):
            await save(deleted)

"""The engineer's actions that write whole files, each as one Markdown block."""

from __future__ import annotations

import graphlib
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import Field, create_model

from rolebus._prompts import render
from rolebus.actions import Action
from rolebus.actions.extraction import syntax_error
from rolebus.actions.files import SourceFiles, WriteFiles, as_block, file_in
from rolebus.actions.testing import is_test
from rolebus.errors import UsageError
from rolebus.llm.asking import ask
from rolebus.llm.request import Hints
from rolebus.llm.window import single, tokens
from rolebus.runtime.workers import all_of
from rolebus.schema import Message
from rolebus.teams._casting import ask_for
from rolebus.teams._software import context, prompts
from rolebus.teams._software.handoffs import BugReport, Design, PlannedFile
from rolebus.tools.workspace import Workspace, recorded

_LANGUAGES = {".py": "python", ".js": "javascript", ".mjs": "javascript", ".rs": "rust", ".md": "markdown"}
_NEW_FILE_TOKENS = 900


async def _text_of(path: str) -> str | None:
    workspace = Workspace()
    return await recorded("read a file", {"read": path}, lambda: workspace.text(workspace.locate(path)))


async def _write(action: Action, template: str, path: str, others: list[str], attempt: int = 0, **values: Any) -> None:
    """Asks for the whole of one file, which the model is shown as it is now, and saves it."""
    old = await _text_of(path)
    room = context.room_for_files(action) - len(old or "")
    if room < 0:
        raise UsageError(f"{path} is too long for this model to rewrite. Use one that calls tools, or a larger window.")
    shown = await context.show([other for other in others if other != path], room)
    prompt = render(template, path=path, old=old and as_block(path, old), others=shown, is_test=is_test(path), **values)

    def read(reply: str) -> str:
        text = file_in(reply, path)
        # The project may be written for a newer Python than this one.
        if path.endswith(".py") and (problem := syntax_error(text)) and not syntax_error(old or ""):
            raise ValueError(f"it is not valid Python: {problem}")
        return text

    suffix = PurePosixPath(path).suffix
    fence = "````" if suffix == ".md" or "```" in (old or "") else "```"
    start, most = f"{fence}{_LANGUAGES.get(suffix, suffix[1:])}\n", _NEW_FILE_TOKENS + tokens(old or "")
    hints = Hints(start, f"\n{fence}", temperature=0.7 if attempt else 0, max_tokens=most, seed=10 * attempt)
    text = await ask(action.llm, single(prompt), action._system(), read, hints)
    await WriteFiles().run(Message(SourceFiles(files={path: text})))


def _needs(file: PlannedFile, files: list[PlannedFile]) -> list[str]:
    """Tests and documents describe the code, so they wait for all of it that does not wait for them."""
    describes = [other.path for other in files if is_test(other.path) or other.path.endswith(".md")]
    code = [other.path for other in files if other.path not in describes]
    if file.path in describes and not any(
        need in describes for other in files if other.path in code for need in other.needs
    ):
        return [*file.needs, *code]
    return file.needs


class WriteProject(Action):
    """Writes each file of a design whole. Those that do not need each other are written at once."""

    prompt: str = prompts.WRITE_FILE

    async def run(self, request: str, design: Design, spec: str = "") -> None:
        guides = (await context.overview(self))["guides"]
        nearby = await context.relevant(request, most=5)
        files = [file for file in design.files if not file.delete]
        needs = {file.path: _needs(file, files) for file in files}
        order = graphlib.TopologicalSorter(needs)
        order.prepare()
        values: dict[str, Any] = {"request": request, "spec": spec, "design": design, "guides": guides}
        while ready := order.get_ready():
            due = [path for path in needs if path in ready]
            await all_of(_write(self, self.prompt, path, [*needs[path], *nearby], **values) for path in due)
            order.done(*ready)
        if deleted := dict.fromkeys(file.path for file in design.files if file.delete):
            await WriteFiles().run(Message(SourceFiles(files=deleted)))


class FixProject(Action):
    """Finds the files that are at fault in a bug report, and writes them again whole."""

    prompt: str = prompts.FIX_FILE
    diagnose_prompt: str = prompts.DIAGNOSE

    async def run(self, request: str, bug: BugReport, changed: list[str], attempt: int = 0) -> str:
        """`changed` are the files that the work has touched so far. Returns what it took to be wrong."""
        suspects = list(dict.fromkeys([*bug.files, *changed, *await context.relevant(f"{request}\n{bug}")]))
        reason, paths = "", bug.files
        if not paths:
            one_of: Any = Literal[tuple(suspects)]
            chosen: Any = Field(min_length=1, json_schema_extra={"maxItems": 2})
            diagnosis = create_model("Diagnosis", reason=(str, ...), files=(list[one_of], chosen))
            shown = await context.show(suspects, context.room_for_files(self) - len(str(bug)))
            prompt = render(self.diagnose_prompt, request=request, bug=bug, shown=shown)
            reason, paths = (await ask_for(self, prompt, diagnosis, 0.7 if attempt else 0)).model_dump().values()
        for path in sorted(dict.fromkeys(paths), key=is_test):
            await _write(self, self.prompt, path, suspects[:6], attempt, request=request, bug=bug, reason=reason)
        return reason

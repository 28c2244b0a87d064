"""The engineer's actions that write whole files, each as one Markdown block."""

from __future__ import annotations

import dataclasses
import graphlib
import re
import textwrap
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import Field, create_model

from rolebus._prompts import render
from rolebus._text import shorten
from rolebus.actions import Action
from rolebus.actions.extraction import syntax_error
from rolebus.actions.files import SourceFiles, WriteFiles, as_block, file_in
from rolebus.actions.testing import is_document, is_test
from rolebus.errors import UsageError
from rolebus.files.change import Change
from rolebus.files.text import text_of
from rolebus.llm.asking import ask
from rolebus.llm.request import Hints
from rolebus.llm.window import single, tokens
from rolebus.runtime.calls import warn
from rolebus.runtime.workers import all_of
from rolebus.schema import Message
from rolebus.teams._casting import ask_for
from rolebus.teams._software import context, prompts, test_files
from rolebus.teams._software.handoffs import BugReport, Design, PlannedFile
from rolebus.tools.project.results import is_one_test, name_of
from rolebus.tools.workspace import Workspace, recorded

_LANGUAGES = {".py": "python", ".js": "javascript", ".mjs": "javascript", ".rs": "rust", ".md": "markdown"}
# For the embedded model, which writes until it is stopped, and whose first tests are its best.
_FILE_TOKENS, _TEST_TOKENS = 900, 160
_FAILURE_CHARS = 1200
_CORRECTED_AT_ONCE = 3


async def _text_of(path: str) -> str:
    workspace = Workspace()
    return await recorded("read a file", {"read": path}, lambda: workspace.text(workspace.locate(path)) or "")


async def _save(files: dict[str, str | None]) -> None:
    await WriteFiles().run(Message(SourceFiles(files=files)))


def _hints(path: str, old: str, attempt: int, opening: str = "") -> Hints:
    suffix = PurePosixPath(path).suffix
    fence = "````" if suffix == ".md" or "```" in old else "```"
    start = f"{fence}{_LANGUAGES.get(suffix, suffix[1:])}\n{opening}"
    return Hints(start, f"\n{fence}", 0.7 if attempt else 0, _FILE_TOKENS + tokens(old), seed=10 * attempt)


async def _write(
    action: Action, template: str, path: str, old: str, others: list[str], hints: Hints, **values: Any
) -> None:
    """Asks for the whole of one file, and saves it. The model is shown `old`, and as many `others` as fit."""
    room = context.room_for_files(action) - len(old)
    if room < 0:
        raise UsageError(f"{path} is too long for this model to rewrite. Use one that calls tools, or a larger window.")
    shown = await context.show([other for other in others if other != path], room)
    prompt = render(template, path=path, old=old and as_block(path, old), others=shown, is_test=is_test(path), **values)

    def read(reply: str) -> str:
        text = file_in(reply, path)
        # The project may be written for a newer Python than this one.
        if path.endswith(".py") and (problem := syntax_error(text)) and not syntax_error(old):
            raise ValueError(f"it is not valid Python: {problem}")
        return text

    await _save({path: await ask(action.llm, single(prompt), action._system(), read, hints)})


async def _hints_for_tests(path: str, old: str, code: list[str], request: str, design: Design, attempt: int) -> Hints:
    if not path.endswith(".py"):
        return _hints(path, old, attempt)
    sources = {name: await _text_of(name) for name in code if name.endswith(".py") and not is_test(name)}
    hints = _hints(path, old, attempt, test_files.opening(old, sources, request, design.examples))
    return dataclasses.replace(hints, max_tokens=_TEST_TOKENS, trim=lambda cut: test_files.finished(cut) + hints.stop)


def _needs(file: PlannedFile, files: list[PlannedFile]) -> list[str]:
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
        guides = (await context.overview(self))["guides"]
        nearby = [name for name in await context.relevant(request, 4) if not is_document(name) and not is_test(name)]
        files = [file for file in design.files if not file.delete]
        needs = {file.path: _needs(file, files) for file in files}
        values: dict[str, Any] = {"request": request, "spec": spec, "design": design, "guides": guides}

        async def write(path: str) -> None:
            try:
                old = await _text_of(path)
            except (PermissionError, ValueError) as error:
                return warn(f"{path} is in the plan, but is not written: {error}")
            hints = _hints(path, old, 0)
            if is_test(path):
                hints = await _hints_for_tests(path, old, needs[path], request, design, 0)
            await _write(self, self.prompt, path, old, [*needs[path], *nearby], hints, **values)

        order = graphlib.TopologicalSorter(needs)
        order.prepare()
        while ready := order.get_ready():
            await all_of(write(path) for path in needs if path in ready)
            order.done(*ready)
        if deleted := dict.fromkeys(file.path for file in design.files if file.delete):
            await _save(deleted)


class FixProject(Action):
    """Answers a bug report without tools, by writing files again or by correcting tests.

    A model is a poor judge of whether its code or its test is wrong. So the code is written again first, and a new
    test is corrected only if it fails on that version too.
    """

    prompt: str = prompts.FIX_FILE
    test_prompt: str = prompts.FIX_TEST
    diagnose_prompt: str = prompts.DIAGNOSE

    async def run(self, request: str, bugs: list[BugReport], change: Change, design: Design) -> str:
        """`bugs` are the reports on this request, the newest last, and `change` is the work so far."""
        bug, attempt = bugs[-1], len(bugs)
        failure = f"{bug.reason}\n{shorten(bug.report, _FAILURE_CHARS)}"
        changed = [name for name, file in change.after.items() if file and not is_document(name)]
        code, tests = [name for name in changed if not is_test(name)], list(filter(is_test, changed))
        times = {test: sum(test in earlier.failing_tests for earlier in bugs) for test in bug.failing_tests}
        names = [name_of(test) for test in times if is_one_test(test)]
        errors = [test_files.error_of(name, bug.report) for name in names]
        # A test that misnames or miscalls something, without reaching the code, needs no second opinion.
        slipped = all(re.search("E +(Name|Type)Error", e) and not any(f"\n{n}:" in e for n in code) for e in errors)
        due = names and all((count % 2 == 1) == slipped for count in times.values())
        if due and (corrected := await self._correct(request, bug, names, change, attempt)):
            return f"I took these tests to be wrong: {corrected}."
        # A test file that does not load, on a second version of the code too, is itself at fault.
        unloadable = any(count % 2 == 0 and not is_one_test(test) for test, count in times.items())
        paths = bug.files or (unloadable and tests) or await self._suspects(request, failure, code, attempt)
        for path in paths or tests:
            old = await _text_of(path)
            # A small model copies the mistake that it is shown, so for a wrong result it starts again.
            if path in change.before and (is_test(path) or (bug.wrong_result and (names or attempt % 2))):
                old = text_of(path, file.data) if (file := change.before[path]) else ""
            hints = _hints(path, old, attempt)
            if is_test(path):
                hints = await _hints_for_tests(path, old, code, request, design, attempt)
            # Nor is it told what its own tests expect, since code that is fitted to a wrong test would pass.
            told = "" if bug.wrong_result and bug.failing_tests and not is_test(path) else failure
            await _write(self, self.prompt, path, old, code, hints, request=request, failure=told)
        return ""

    async def _suspects(self, request: str, failure: str, code: list[str], attempt: int) -> list[str]:
        found = await context.relevant(f"{request}\n{failure}")
        suspects = [name for name in dict.fromkeys([*code, *found]) if not is_test(name) and not is_document(name)]
        # What has just been written is the likeliest to be wrong.
        if len(suspects) < 2 or (len(code) == 1 and attempt == 1):
            return suspects[:1]
        one_of: Any = Literal[tuple(suspects)]
        chosen: Any = Field(min_length=1, json_schema_extra={"maxItems": 2})
        shown = await context.show(suspects, context.room_for_files(self) - len(failure))
        prompt = render(self.diagnose_prompt, request=request, failure=failure, shown=shown)
        diagnosis = await ask_for(self, prompt, create_model("Diagnosis", files=(list[one_of], chosen)))
        return list(dict.fromkeys(diagnosis.model_dump()["files"]))

    async def _correct(self, request: str, bug: BugReport, names: list[str], change: Change, attempt: int) -> str:
        """Rewrites failing tests one by one, if they are the team's own. Returns the names of those that changed."""
        corrected = []
        for path in (name for name, file in change.after.items() if file and is_test(name)):
            text = await _text_of(path)
            original = text_of(path, file.data) if (file := change.before[path]) else ""
            own = [name for name in names if test_files.source(name, text) and not test_files.source(name, original)]
            for name in dict.fromkeys(own[:_CORRECTED_AT_ONCE]):
                old = test_files.source(name, text)

                def read(reply: str, name: str = name, path: str = path) -> str:
                    if "assert" not in (new := test_files.source(name, file_in(reply, path))) and "raises" not in new:
                        raise ValueError(f"it needs the test {name}, with an assertion")
                    return textwrap.dedent(new)

                test, failure = textwrap.dedent(old), test_files.error_of(name, bug.report)
                prompt = render(self.test_prompt, request=request, test=as_block(path, test), failure=failure)
                hints = _hints(path, "", attempt, test.partition("\n")[0])
                new = await ask(self.llm, single(prompt), self._system(), read, hints)
                text = text.replace(old, textwrap.indent(new, old[: len(old) - len(old.lstrip())]), 1)
                corrected += [name] * (new != test)
            await _save({path: text})
        return ", ".join(corrected)

"""The engineer's repairs without tools."""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field, create_model

from rolebus.actions import Action
from rolebus.actions.extraction import syntax_error
from rolebus.actions.files import as_block, file_in
from rolebus.actions.testing import RunTests, is_document, is_test
from rolebus.files.change import Change, File
from rolebus.files.text import text_of
from rolebus.llm.asking import ask
from rolebus.llm.window import single
from rolebus.runtime.gate import NoUsableReply
from rolebus.teams.options import ask_for
from rolebus.teams.software_team import context, prompts, test_files, writing
from rolebus.teams.software_team.handoffs import BugReport, Design
from rolebus.teams.software_team.test_files import Failure
from rolebus.templates import render
from rolebus.text import shorten
from rolebus.tools.project.results import TestRun, is_one_test

_FAILURE_CHARS = 1200
# A test stops at its first wrong assertion, so correcting that one may show another.
_CORRECTIONS = 3


def _original(path: str, change: Change) -> str:
    return text_of(path, file.data) if (file := change.before[path]) else ""


def _calls_and_errors(text: str) -> set[str]:
    return set(re.findall(r"\b\w+Error\b|\b\w+(?=\()", text))


def _score(run: TestRun) -> tuple[bool, int, bool]:
    return run.ok, len(run.passing), all(map(is_one_test, run.failing))


class FixProject(Action):
    """Answers a bug report without tools, by writing files again and by correcting tests.

    A model is a poor judge of whether its code or its test is wrong. So it writes a second version of the code, and
    the one that passes more tests stays. A new test is corrected only if both fail it in the same way.

    Attributes:
        prompt: The Jinja2 template for a file. `test_prompt` corrects a test; `diagnose_prompt` finds the file.
        tests: Runs the project's tests.
        confirmed: The tests that some version of the code has passed, which are therefore never corrected.
    """

    prompt: str = prompts.FIX_FILE
    test_prompt: str = prompts.FIX_TEST
    diagnose_prompt: str = prompts.DIAGNOSE
    tests: RunTests = Field(default_factory=RunTests, exclude=True)
    confirmed: list[str] = []

    def sub_actions(self) -> Sequence[Action]:
        return [self.tests]

    async def run(self, request: str, bugs: list[BugReport], change: Change, design: Design) -> str:
        """`bugs` are the reports on this request, the newest last, and `change` is the work so far."""
        bug, attempt = bugs[-1], len(bugs)
        self.confirmed = self.confirmed if attempt > 1 else []
        self.tests.allow_install |= bug.may_install
        failure = f"{bug.reason}\n{shorten(bug.report, _FAILURE_CHARS)}"
        changed = [name for name, file in change.after.items() if file and not is_document(name)]
        code, tests = [name for name in changed if not is_test(name)], list(filter(is_test, changed))
        failing = list(filter(is_one_test, bug.failing_tests))
        # A test file that does not load, on a second version of the code too, is itself at fault.
        unloadable = any(
            sum(test in earlier.failing_tests for earlier in bugs) % 2 == 0
            for test in {*bug.failing_tests} - {*failing}
        )
        paths = bug.files or (unloadable and tests) or await self._suspects(request, failure, code, attempt) or tests
        first = {path: await writing.read(path) for path in paths}
        for path, old in first.items():
            # A small model copies the mistake that it is shown, so it mostly starts again.
            afresh = bool(bug.failing_tests) if is_test(path) else failing or attempt % 2 == bug.wrong_result
            if afresh and path in change.before:
                old = _original(path, change)
            hints = writing.hints_for(path, old, attempt)
            if is_test(path):
                hints = await writing.hints_for_tests(path, old, code, request, design, attempt)
            # Nor is it told what its own tests expect, since code that is fitted to a wrong test would pass.
            told = "" if bug.wrong_result and failing and not is_test(path) else failure
            await writing.write(self, self.prompt, path, old, code, hints, request=request, failure=told)
        if not bug.failing_tests or any(map(is_test, paths)):
            return ""
        command = self.tests.command or design.test or await self.tests.choose_command()
        return await self._compare(request, command, first, change, attempt)

    async def _suspects(self, request: str, failure: str, code: list[str], attempt: int) -> list[str]:
        found = await context.relevant(f"{request}\n{failure}")
        suspects = [name for name in dict.fromkeys([*code, *found]) if not is_test(name) and not is_document(name)]
        # What has just been written is the likeliest to be wrong.
        if len(suspects) < 2 or (len(code) == 1 and attempt == 1):
            return suspects[:1]
        one_of: Any = Literal[tuple(suspects)]
        chosen: Any = Field(min_length=1, json_schema_extra={"maxItems": 2})
        shown = await context.show(suspects, await context.room_for_files(self) - len(failure))
        prompt = render(self.diagnose_prompt, request=request, failure=failure, shown=shown)
        diagnosis = await ask_for(self, prompt, create_model("Diagnosis", files=(list[one_of], chosen)))
        return list(dict.fromkeys(diagnosis.model_dump()["files"]))

    async def _compare(self, request: str, command: str, first: dict[str, str], change: Change, attempt: int) -> str:
        """Tries the draft beside the `first` version of some files. Corrects tests, and keeps the better version."""
        earlier = {path: File(content=text) for path, text in first.items()}

        async def run(over: Mapping[str, File | None]) -> TestRun:
            return (await self.tests.outcome(command, over)).tests or TestRun()

        # If the old code fails a test so too, the work may just be undone, or belong in another file.
        untouched = earlier | {path: file for path, file in change.before.items() if not is_test(path)}
        before = await run(untouched) if attempt == 1 else TestRun()
        corrected: list[str] = []
        for left in range(_CORRECTIONS, -1, -1):
            one, two = await run(earlier), await run({})
            self.confirmed = list(dict.fromkeys(self.confirmed + one.passing + two.passing))
            agreed = [
                failure
                for test in filter(is_one_test, one.failing)
                if test not in self.confirmed and (failure := Failure.of(test, one)).name != test_files.EXAMPLES
                if failure == Failure.of(test, two) != Failure.of(test, before)
            ]
            if two.ok or not left:
                break
            if not (names := await self._correct(request, agreed, change, attempt * _CORRECTIONS + left)):
                break
            corrected += names
        if _score(one) >= _score(two):
            await writing.save(dict(first))
        return f"I took these tests to be wrong: {', '.join(dict.fromkeys(corrected))}." * bool(corrected)

    async def _correct(self, request: str, failures: list[Failure], change: Change, attempt: int) -> list[str]:
        """Rewrites those of the tests that are the team's own. Returns their names."""
        corrected = []
        for path in (name for name, file in change.after.items() if file and is_test(name)):
            text, original = await writing.read(path), _original(path, change)
            for name, failure in {failure.name: failure for failure in failures}.items():
                if (old := test_files.source(name, text)) and not test_files.source(name, original):
                    # The test then stands, and the tester reports it again.
                    with contextlib.suppress(NoUsableReply):
                        new = await self._test_again(request, path, textwrap.dedent(old), failure, attempt)
                        text = text.replace(old, textwrap.indent(new, old[: len(old) - len(old.lstrip())]), 1)
                        corrected.append(name)
            await writing.save({path: text})
        return corrected

    async def _test_again(self, request: str, path: str, old: str, failure: Failure, attempt: int) -> str:
        # Or a test could be corrected by leaving out the very call or error that the code gets wrong.
        named = _calls_and_errors(old) & _calls_and_errors(request)

        def read(reply: str) -> str:
            if not test_files.ASSERTS.search(new := test_files.source(failure.name, file_in(reply, path))):
                raise ValueError(f"it needs the test {failure.name}, with an assertion")
            if absent := named - _calls_and_errors(new):
                raise ValueError(f"it must still test {min(absent)}")
            if path.endswith(".py") and (problem := syntax_error(textwrap.dedent(new))):
                raise ValueError(f"it is not valid Python: {problem}")
            return textwrap.dedent(new)

        # The model would copy a wrong value, so it is shown none.
        shown, kept = test_files.without_expectation(old, failure)
        prompt = render(self.test_prompt, request=request, test=as_block(path, shown), failure=failure)
        hints = writing.kept_short(path, writing.hints_for(path, "", attempt, kept), is_long=True)
        return await ask(self.llm, single(prompt), self.system_messages(), read, hints)

"""The tester's actions: write tests, run them, find what is wrong, and correct a test."""

from __future__ import annotations

import ast
import re
from typing import Any, Literal

from pydantic import Field, create_model

from rolebus._prompts import render
from rolebus.actions import Action
from rolebus.actions.code import ask_for_code, python_in
from rolebus.actions.extraction import tree_of
from rolebus.teams import prompts
from rolebus.teams._casting import ask_for
from rolebus.teams._software import sources
from rolebus.teams._software.building import project_code, room_for_code
from rolebus.teams._software.handoffs import BugReport
from rolebus.teams._software.pytest_run import TestRun, run_tests
from rolebus.tools import Sandbox

_ABOUT_ERRORS = re.compile("rais|error|except|invalid|reject|refus|fail|throw|valid|not allow|cannot", re.IGNORECASE)


def _against(tests: str, homes: dict[str, str]) -> str:
    """Tests that exercise the project itself: without their own copy of it, and importing what they use."""
    for node in reversed(tree_of(tests).body):
        if isinstance(node, sources.Definition) and node.name in homes:
            tests = sources.replaced(tests, node, "")
    nodes = list(ast.walk(tree_of(tests)))
    imported = {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    used = {n.id for n in nodes if isinstance(n, ast.Name)} - imported
    lacking = ["import pytest"] if "pytest" in used else []
    lacking += [f"from {module} import {name}" for name, module in homes.items() if name in used]
    return "\n".join([*lacking, tests.strip(), ""])


def _whole(cut: str) -> str:
    """The tests that were finished before the reply was cut; of a single test, its finished lines."""
    return cut.rpartition("\ndef " if cut.count("\ndef test") > 1 else "\n")[0]


class WriteTests(Action):
    prompt: str = prompts.WRITE_TESTS

    async def run(self, idea: str, spec: str, paths: list[str], attempt: int = 0) -> str:
        project = await project_code()
        names = {path: sources.public_names(project.get(path, "")) for path in paths}
        homes = {name: sources.module_of(path) for path, own in names.items() for name in own}
        packages = {sources.module_of(path).partition(".")[0] for path in paths}

        def read(reply: str) -> str:
            tests = sources.one_case_each(_against(python_in(reply), homes))
            tests = tests if _ABOUT_ERRORS.search(idea + spec) else sources.without_error_tests(tests)
            nodes = list(ast.walk(tree_of(tests)))
            if not any(
                sources.checks_something(n)
                for n in nodes
                if isinstance(n, sources.Function) and n.name.startswith("test")
            ):
                raise ValueError("it needs functions named test_..., each with an assert")
            if not any(package in tests for package in packages):
                raise ValueError(f"the tests must use {' or '.join(sorted(packages))}")
            return tests

        imports = [f"from {sources.module_of(path)} import {', '.join(own)}\n" for path, own in names.items() if own]
        code = sources.shown(project, paths, room_for_code(self))
        prompt = render(self.prompt, idea=idea, spec=spec, code=code)
        start = "".join(imports) + "\n\ndef test"
        # A small model writes tests until it is stopped, and its first ones are its best.
        cap = 70 + 80 * max(len(homes), 1)
        return await ask_for_code(self, prompt, attempt=attempt, start=start, read=read, max_tokens=cap, trim=_whole)


class RunTests(Action):
    sandbox: Sandbox = Field(default_factory=Sandbox, exclude=True)

    async def run(self, own: str = "") -> TestRun:
        return await run_tests(self.sandbox, own)


class Diagnose(Action):
    prompt: str = prompts.DIAGNOSE

    async def run(self, idea: str, run: TestRun, paths: list[str], rewritten: bool) -> tuple[str, BugReport]:
        """Whether the "code" or the "test" is wrong, and what the engineer would need to know."""
        project = await project_code()
        suspects = list(dict.fromkeys([*paths, *(path for path in project if path in str(run))]))
        path: Any = Literal[tuple(suspects)]
        side: Any = Literal["code", "test"]
        files: Any = Field([], json_schema_extra={"maxItems": len(suspects)})
        finding = create_model("Diagnosis", reason=(str, ...), wrong=(side, ...), files=(list[path], files))
        prompt = render(
            self.prompt,
            idea=idea,
            failures=str(run),
            rewritten=rewritten,
            code=sources.shown(project, suspects, room_for_code(self)),
        )
        found = (await ask_for(self, prompt, finding)).model_dump()
        return found["wrong"], BugReport(report=str(run), reason=found["reason"], files=found["files"] or paths)


class FixTest(Action):
    prompt: str = prompts.FIX_TEST

    async def run(self, idea: str, tests: str, name: str, error: str, reason: str, attempt: int) -> str:
        """The test file with this one test rewritten. It can be neither dropped nor left without an assertion."""
        old = sources.find_function(tests, name)
        if old is None:
            return tests

        def read(reply: str) -> str:
            code = python_in(reply)
            found = (n for n in ast.walk(tree_of(code)) if isinstance(n, sources.Function) and n.name == old.name)
            new = next(found, None)
            if new is None or not sources.checks_something(new):
                raise ValueError(f"it needs the function {old.name}, with an assert")
            return _against(sources.replaced(tests, old, sources.text_of(code, new)), {})

        before = sources.text_of(tests, old)
        prompt = render(self.prompt, idea=idea, test=before, name=old.name, error=error, reason=reason)
        return await ask_for_code(self, prompt, attempt=attempt, start=before.partition("\n")[0], read=read)

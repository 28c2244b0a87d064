"""`RunTests`: a project's own tests, in the sandbox."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from pydantic import Field

from rolebus.actions.action import Action
from rolebus.errors import UsageError
from rolebus.files.change import File
from rolebus.runtime.people import ask_user, is_yes
from rolebus.text import listing
from rolebus.tools import Sandbox
from rolebus.tools.project.commands import Outcome, run_command
from rolebus.tools.project.results import TestRun as TestRun
from rolebus.tools.workspace import Workspace, recorded

# A first build, or a real project's tests, take longer than a script.
TEST_SECONDS = 600
_TEST_FILE = re.compile(
    r"(^|/)(tests?|__tests__|spec|testdata)/|(^|/)(test[_.-]|conftest\.|tests?\.)[^/]*$|[._-](test|spec)\.\w+$"
)


def is_test(path: str) -> bool:
    return bool(_TEST_FILE.search(path))


def is_document(path: str) -> bool:
    return not re.search(r"(requirements.*|CMakeLists)\.txt$", path) and bool(
        re.search(r"\.(md|rst|txt|adoc)$|(^|/)(LICENSE|\.gitignore)$", path)
    )


def usual_test_command(workspace: Workspace) -> str:
    """By the project's manifest, or else by its test files. Empty if it has no tests."""
    names = workspace.names()

    def has(name: str, pattern: str) -> bool:
        return name in names and bool(re.search(pattern, workspace.peek(name), re.MULTILINE))

    suffixes = {PurePosixPath(name).suffix for name in names if is_test(name)}
    choices = {
        "cargo test --no-fail-fast": "Cargo.toml" in names,
        "npm test": has("package.json", r'"test"\s*:\s*"(?!echo)'),
        "go test -v ./...": "go.mod" in names,
        "python manage.py test -v 2": "manage.py" in names and "conftest.py" not in names and "pytest.ini" not in names,
        "python -m pytest": ".py" in suffixes,
        "make test": has("Makefile", "^test *:"),
        "make check": has("Makefile", "^check *:"),
        "node --test": bool(suffixes & {".js", ".mjs", ".cjs"}),
    }
    return next((command for command, fits in choices.items() if fits), "")


class RunTests(Action):
    """Runs the project's tests, and gives what passed and what failed.

    They run in the sandbox, on a copy of the workspace, so they change none of its files.

    Attributes:
        command: A shell command. By default it follows from the project's files.
        allow_install: Whether declared dependencies may be installed for the run. Otherwise a person is asked,
            if the tests lack some.
        sandbox: Its time limit bounds each run of the tests.
    """

    command: str | None = None
    allow_install: bool = False
    sandbox: Sandbox = Field(default_factory=lambda: Sandbox(timeout_seconds=TEST_SECONDS), exclude=True)

    async def run(self) -> TestRun:
        """Runs the tests once."""
        return (await self.outcome(await self.choose_command())).tests or TestRun()

    async def choose_command(self) -> str:
        workspace = Workspace()
        return self.command or await recorded("find the tests", {}, lambda: usual_test_command(workspace))

    async def outcome(
        self, command: str, over: Mapping[str, File | None] | None = None, as_installed: bool = True
    ) -> Outcome:
        """Runs `command` with `over` in place of some files. `as_installed` offers the project's own packages."""

        async def attempt() -> Outcome:
            return await run_command(
                self.sandbox, command, over=over, install=self.allow_install, as_installed=as_installed, tests=True
            )

        if not command:
            return Outcome(tests=TestRun())
        outcome = await attempt()
        return await attempt() if await self.may_install(outcome.missing) else outcome

    async def may_install(self, missing: list[str]) -> bool:
        """Asks only if something is missing, and a yes holds for the run. A no stops it, since no repair can help."""
        if missing and not self.allow_install:
            needs = f"The project needs {listing(missing)}."
            question = "Install its dependencies from the network, into an environment of this run's own?"
            if not is_yes(await ask_user(f"{needs} {question} (yes or no; --allow-install says yes beforehand)")):
                raise UsageError(f"{needs} Resume with --allow-install, or start again with a --python that has them.")
            self.allow_install = True
        return bool(missing)

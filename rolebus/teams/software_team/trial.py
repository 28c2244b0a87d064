"""What the tester's checks share: the change on trial, the report so far, and the way to reject the change."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rolebus.actions.testing import RunTests, is_document, is_test
from rolebus.files.change import Change
from rolebus.teams.software_team.handoffs import BugReport, Design, TestReport
from rolebus.tools import Execution
from rolebus.tools.project.commands import run_command

TRACEBACK = "Traceback (most recent call last)"
_COMMAND_SECONDS = 60
_INSTALLS_ITSELF = re.compile(r"""install .*(?<![\w/.])\.([\['"\s]|$)|(uv sync|poetry install|pdm install)""")
_WRONG_RESULT = re.compile(r"but gave|should print:|^E +(assert|AssertionError|Failed: DID NOT)", re.MULTILINE)


class Rejected(Exception):
    def __init__(self, reason: str, report: str = "", files: Sequence[str] = (), failing: Sequence[str] = ()) -> None:
        self.bug = BugReport(reason=reason, report=report, files=list(files), failing_tests=list(failing))
        self.bug.wrong_result = bool(_WRONG_RESULT.search(report)) and TRACEBACK not in report


def only_one(names: Sequence[str]) -> list[str]:
    """The file to blame, if there is no choice."""
    code = [name for name in names if not is_document(name)]
    return code if len(code) == 1 else []


@dataclass
class Trial:
    """A change in the caller's draft. Each check adds to the `report`, or raises `Rejected`."""

    request: str
    change: Change
    design: Design
    is_bug: bool
    is_new: bool
    tests: RunTests
    report: TestReport = field(default_factory=TestReport)

    @property
    def code_files(self) -> list[str]:
        return [name for name, file in self.change.after.items() if file and not is_test(name)]

    @property
    def test_files(self) -> list[str]:
        return [name for name in self.change.after if is_test(name)]

    @property
    def as_installed(self) -> bool:
        """A new project gets no help that its own commands do not give."""
        return not self.is_new or bool(_INSTALLS_ITSELF.search(self.design.install))

    def text(self, name: str) -> str:
        return "" if (file := self.change.after[name]) is None or file.is_base64 else file.content

    async def execute(self, command: str, old: bool = False, seconds: float = _COMMAND_SECONDS) -> Execution:
        """With `old`, on the project as it was."""
        sandbox = self.tests.sandbox
        sandbox = sandbox.model_copy(update={"timeout_seconds": min(seconds, sandbox.timeout_seconds)})
        while True:
            install, over = self.tests.allow_install, self.change.before if old else None
            outcome = await run_command(sandbox, command, over=over, install=install, as_installed=self.as_installed)
            if not await self.tests.may_install(outcome.missing):
                return outcome.execution

"""The tester's proof that a change works: the tests, the request's examples, and the program itself."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from pydantic import Field

from rolebus._text import listing, shorten
from rolebus.actions import Action
from rolebus.actions.testing import RunTests, is_document, is_test
from rolebus.files.change import Change
from rolebus.files.text import text_of
from rolebus.teams._examples import MAX_EXAMPLES, checked, examples_in
from rolebus.teams._software.handoffs import BugReport, Design, TestReport
from rolebus.tools import Execution
from rolebus.tools.project.commands import run_command
from rolebus.tools.project.results import TestRun, is_one_test, name_of
from rolebus.tools.workspace import Workspace, recorded

START_SECONDS = 10
_WRONG_RESULT = re.compile(r"but gave|should print:|^E +(assert|AssertionError|Failed: DID NOT)", re.MULTILINE)
# What no choice of arguments explains.
_BROKEN = re.compile(r"^(Name|Import|ModuleNotFound|Syntax|Indentation|Attribute)Error", re.MULTILINE)


class Rejected(Exception):
    def __init__(self, reason: str, report: str = "", files: Sequence[str] = (), failing: Sequence[str] = ()) -> None:
        self.bug = BugReport(reason=reason, report=report, files=list(files), failing_tests=list(failing))
        self.bug.wrong_result = bool(_WRONG_RESULT.search(report)) and "Traceback (most recent" not in report


class CheckChange(Action):
    """Tries a change that is in the caller's workspace or draft. Gives a `TestReport`, or else a `BugReport`."""

    tests: RunTests = Field(default_factory=RunTests, exclude=True)
    # The tests on the code as it was, which one run for each request is enough to know.
    before: TestRun | None = None

    def _parts(self) -> Sequence[Action]:
        return [self.tests]

    async def run(
        self,
        request: str,
        change: Change,
        design: Design | None = None,
        is_bug: bool = False,
        failed: Sequence[str] = (),
    ) -> TestReport | BugReport:
        """`failed` are the tests that failed in earlier tries at this request, and that must not vanish."""
        is_new = await recorded("look for files", {}, Workspace().is_new)
        check = _Check(self, request, change, design or Design.model_construct(files=[]), is_new)
        try:
            return await check.run(is_bug, failed)
        except Rejected as rejected:
            new = [name for name, file in change.before.items() if file is None]
            return rejected.bug.model_copy(update={"new_files": new, "may_install": self.tests.allow_install})


class _Check:
    """Each step adds to the report, or raises `Rejected`."""

    def __init__(self, action: CheckChange, request: str, change: Change, design: Design, is_new: bool) -> None:
        self.action = action
        self.tests = action.tests
        self.request = request
        self.change = change
        self.design = design
        self.is_new = is_new
        # A new project gets no help that its own README does not give.
        self.as_installed = not is_new or bool(design.install)
        self.code = [name for name, file in change.after.items() if file and not is_test(name)]
        self.report = TestReport()

    async def run(self, is_bug: bool, failed: Sequence[str]) -> TestReport:
        if not self.change.after:
            raise Rejected("No file has changed.", files=[file.path for file in self.design.files])
        await self._examples()
        before, now = await self._tests()
        self._no_test_is_dropped(before, now, failed)
        if is_bug and not self.is_new:
            await self._a_test_shows_the_bug(before, now)
        await self._start()
        self._readme()
        return self.report

    async def _execute(self, command: str, old: bool = False, seconds: float | None = None) -> Execution:
        sandbox = self.tests.sandbox
        sandbox = sandbox.model_copy(update={"timeout_seconds": min(seconds or 60, sandbox.timeout_seconds)})
        while True:
            install, over = self.tests.allow_install, self.change.before if old else None
            outcome = await run_command(sandbox, command, over=over, install=install, as_installed=self.as_installed)
            if not await self.tests.may_install(outcome.missing):
                return outcome.execution

    def _text(self, name: str) -> str:
        file = self.change.after[name]
        return text_of(name, file.data) if file and "\0" not in file.content and not file.is_base64 else ""

    async def _examples(self) -> None:
        """They come first, since they alone cannot be wrong."""
        reason, count = "The code does not do what an example in the request shows.", len(self.design.examples)
        for example in self.design.examples:
            execution = await self._execute(example.command)
            lines = (re.escape(" ".join(line.split())) for line in example.prints.split("\n") if line.strip())
            if not re.search(rf"(?<![\w.-]){' '.join(lines)}(?!\w|\.\d)", " ".join(execution.stdout.split()), re.ASCII):
                said = shorten(str(execution), 2000) or "nothing"
                raise Rejected(
                    reason,
                    f"`{example.command}` should print:\n{example.prints}\nIt printed:\n{said}",
                    self._one(self.code),
                )
        for name in (name for name in self.code if name.endswith(".py")):
            found = dict.fromkeys(examples_in(self.request.replace("`", ""), self._text(name)))
            for call in list(found)[:MAX_EXAMPLES]:
                command = shlex.join(["python", "-c", checked(_import_of(name), [call])])
                # What holds on the old code may be the request's account of what is wrong.
                if self.change.before[name] is None or not (await self._execute(command, old=True)).ok:
                    count += 1
                    if not (execution := await self._execute(command)).ok:
                        raise Rejected(reason, shorten(execution.stdout, 2000), self._one(self.code))
        if count:
            self.report.findings.append(f"Examples from the request that hold: {count}.")

    @staticmethod
    def _one(names: list[str]) -> list[str]:
        code = [name for name in names if not is_document(name)]
        return code if len(code) == 1 else []

    async def _tests(self) -> tuple[TestRun, TestRun]:
        known = self.action.before
        # The command that judges an existing project cannot be narrowed once it has been chosen.
        command = known.command if known and known.command else await self.tests.choose_command(self.design.test)
        command = re.sub(r"(-m unittest(?: discover)?)(?!.* -v)", r"\1 -v", command)
        if not command and all(map(is_document, self.change.after)):
            self.report.findings.append("No tests ran: the project has none, and only documents changed.")
            return TestRun(), TestRun()
        if not self.is_new and (known is None or known.command != command):
            self.action.before = (await self.tests.outcome(command, self.change.before)).tests
        before = self.action.before or TestRun()
        outcome = await self.tests.outcome(command, as_installed=self.as_installed)
        now = outcome.tests or TestRun()
        self.report.findings += ["The project was installed from its manifest."] * outcome.installed
        if outcome.undeclared:
            raise Rejected(f"The code imports {listing(outcome.undeclared)}, which its manifest does not declare.")
        broken = [test for test in now.failing if test not in before.failing]
        only_old = now.failing and not broken and now.passed and now.exit_status == before.exit_status
        # A runner may stop at an old failure, and so never reach the new tests.
        reached = (
            now.passing != before.passing or now.passed != before.passed or not any(map(is_test, self.change.after))
        )
        if not now.ok and not (only_old and reached):
            old = f"\nThese failed before, so leave them: {listing(before.failing)}." * bool(before.failing)
            reason = "The tests do not pass." if now.command else "The change needs tests."
            none_ran = not (now.passed or now.failing)
            files = [file.path for file in self.design.files if is_test(file.path) and none_ran]
            raise Rejected(reason, f"{now}{old}", files, broken)
        self.report.test_command, self.report.tests_passed = command, now.passed or 0
        self.report.failing_before = now.failing
        counted = f"Tests passed: {now.passed}." if now.passed else "The tests passed."
        self.report.findings.append(f"{counted} The command was `{command}`.")
        return before, now

    def _no_test_is_dropped(self, before: TestRun, now: TestRun, failed: Sequence[str]) -> None:
        present = Counter(map(name_of, now.passing + now.failing))
        if not now.passing:
            if (now.passed or 0) < (before.passed or 0) and not self.design.removes_tests:
                raise Rejected(
                    f"{before.passed} tests passed before, and only {now.passed} do now. Put the others back."
                )
            return

        def gone(tests: Sequence[str]) -> list[str]:
            return list(Counter(name_of(test) for test in dict.fromkeys(tests) if is_one_test(test)) - present)

        self.report.removed_tests = removed = gone(before.passing + before.failing)
        allowed = removed if self.design.removes_tests else []
        if dropped := [name for name in dict.fromkeys(removed + gone(failed)) if name not in allowed]:
            raise Rejected(
                f"These tests are gone, are skipped or have lost cases: {listing(dropped, 30)}.",
                "Put them back under those names. A wrong test may be corrected, but not dropped.",
                self._one([name for name in self.change.after if is_test(name)]),
            )

    async def _a_test_shows_the_bug(self, before: TestRun, now: TestRun) -> None:
        tests = [name for name in self.change.after if is_test(name)]
        shown = not now.failing and bool(before.failing or before.exit_status) and before.passed != 0
        if set(before.failing) & set(now.passing) or (shown and not tests):
            self.report.findings.append("A test that failed on the old code passes now.")
            return
        if not tests and (now.passed or 0) > (before.passed or 0):
            self.report.findings.append("The new tests stand among the code, so they were not tried on the old code.")
            return
        old_code = {name: file for name, file in self.change.before.items() if name not in tests}
        old = (await self.tests.outcome(now.command, old_code)).tests if tests else before
        if old is None or not (set(old.failing) - set(before.failing) or (old.exit_status and not before.exit_status)):
            reason = "No test fails on the old code, so nothing shows that the bug is mended. Add one that does."
            raise Rejected(reason, files=self._one(tests or [f.path for f in self.design.files if is_test(f.path)]))
        self.report.findings.append("The new tests fail on the old code, as they should.")

    def _entry_point(self) -> str:
        """For a design without a start command. It may not be how the program wants to be called."""
        for name in (name for name in self.code if name.endswith(".py")):
            if name.endswith("/__main__.py"):
                return shlex.join(["python", "-m", ".".join(name.removeprefix("src/").split("/")[:-1]), "--help"])
            if self.is_new and re.search(r"(?m)^if __name__ ==", self._text(name)):
                return shlex.join(["python", name, "--help"])
        return ""

    async def _start(self) -> None:
        if not (command := self.design.start or self._entry_point()):
            return
        execution = await self._execute(command, seconds=START_SECONDS)
        said = shorten(execution.stdout.strip(), 1500)
        if not execution.ok and re.search(r"EACCES|\[Errno 13\]", said) and await self._has_no_sockets():
            found = "could not be tried, since a Landlock sandbox has no sockets"
        elif execution.timed_out and "Traceback (most recent" not in execution.stdout:
            found = f"was still running after {START_SECONDS} seconds, as a server would be"
        elif execution.ok:
            found = "ran"
        elif self.design.start or _BROKEN.search(execution.stdout):
            raise Rejected(f"The program fails when it is started with `{command}`.", shorten(str(execution), 3000))
        else:
            return
        self.report.findings.append(f"`{command}` {found}.\n{said}".strip())

    async def _has_no_sockets(self) -> bool:
        return await recorded("check the sandbox", {}, self.tests.sandbox.check) == "landlock"

    def _readme(self) -> None:
        for name in (name for name in self.code if self.is_new and name.lower() == "readme.md"):
            commands, text = (
                [self.design.install, self.design.test, self.design.start],
                " ".join(self._text(name).split()),
            )
            if absent := [f"`{command}`" for command in commands if " ".join(command.split()) not in text]:
                raise Rejected(
                    f"{name} must give the commands that were tried, and lacks {listing(absent)}.", files=[name]
                )


def _import_of(name: str) -> str:
    """Python that gets all of a file's names, as a module if it can be one."""
    path = PurePosixPath(name)
    parts = PurePosixPath(name.removeprefix("src/")).with_suffix("").parts
    if all(map(str.isidentifier, parts)):
        folder, names = "src", f"vars(importlib.import_module({'.'.join(parts)!r}))"
    else:
        folder, names = str(path.parent), f"runpy.run_path({name!r})"
    return f"import importlib, runpy, sys\nsys.path.append({folder!r})\nglobals().update({names})"

"""The tester's action, and its checks of the project's tests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pydantic import Field

from rolebus.actions import Action
from rolebus.actions.testing import RunTests, is_document, is_test
from rolebus.errors import UsageError
from rolebus.files.change import Change
from rolebus.teams.software_team import candidate
from rolebus.teams.software_team.candidate import Candidate, Rejected, only_one
from rolebus.teams.software_team.handoffs import BugReport, Design, TestReport
from rolebus.text import listing
from rolebus.tools.project.results import TestRun, is_one_test, name_of
from rolebus.tools.workspace import Workspace, recorded

# A shell's exit status for a command that does not exist.
_NOT_FOUND = 127


class CheckChange(Action):
    """Tries a change that is in the caller's workspace or draft. Gives a `TestReport`, or else a `BugReport`.

    Attributes:
        tests: Runs the project's tests.
        before: By command, the tests on the code as it was. Clear it when that code may have changed.
        failed: Every case of each test that has failed on the pending work. Clear it when that work is done.
    """

    tests: RunTests = Field(default_factory=RunTests, exclude=True)
    before: dict[str, TestRun] = {}
    failed: list[str] = []

    def sub_actions(self) -> Sequence[Action]:
        return [self.tests]

    async def run(
        self, request: str, change: Change, design: Design | None = None, is_bug: bool = False
    ) -> TestReport | BugReport:
        """Checks the `change` against the `request` and the `design`. With `is_bug`, a test must fail without it."""
        is_new = await recorded("look for files", {}, Workspace().is_new)
        work = Candidate(request, change, design or Design.model_construct(files=[]), is_bug, is_new, self.tests)
        try:
            if not change.after:
                raise Rejected("No file has changed.", files=[file.path for file in work.design.files])
            # The examples come first, since they alone cannot be wrong.
            await candidate.check_examples(work)
            await self._check_tests(work)
            await candidate.check_start(work)
            candidate.check_readme(work)
        except Rejected as rejected:
            new = [name for name, file in change.before.items() if file is None]
            return rejected.bug.model_copy(update={"new_files": new, "may_install": self.tests.allow_install})
        return work.report

    async def _baseline(self, work: Candidate, command: str) -> TestRun:
        if not work.is_new and command not in self.before:
            self.before[command] = (await self.tests.outcome(command, work.change.before)).tests or TestRun()
        return self.before.get(command, TestRun())

    async def _check_tests(self, work: Candidate) -> None:
        usual = await self.tests.choose_command()
        command = self.tests.command or work.design.test or usual
        if usual and (await self._baseline(work, command)).exit_status == _NOT_FOUND:
            command = usual
        only_documents = all(map(is_document, work.change.after))
        if not command and (only_documents or not (work.is_new or work.test_files)):
            work.report.findings.append("No tests ran, since the project has none.")
            return
        before, now = await self._baseline(work, command), await self._run_tests(work, command)
        if self.tests.command and now.exit_status == _NOT_FOUND:
            raise UsageError(f"The test command cannot be run: {now.output}\nResume with another --test-command.")
        if not now.ok and not _fails_as_before(work, before, now):
            planned = [file.path for file in work.design.files if is_test(file.path)]
            raise self._rejection(before, now, [] if now.passed or now.failing else planned)
        runs = [(before, now)]
        # A planned command may leave tests out, or run none, so the usual one must find nothing broken either.
        if usual and usual != command:
            runs.append((await self._baseline(work, usual), await self._run_tests(work, usual)))
            if any(is_one_test(test) for test in {*runs[1][1].failing} - {*runs[1][0].failing}):
                raise self._rejection(*runs[1], [])
        for old, new in runs:
            _check_none_is_dropped(work, old, new)
        self._check_failed_tests_remain(work, [new for _, new in runs])
        work.report.test_command, work.report.tests_passed = command, now.passed or 0
        work.report.failing_before = now.failing
        counted = f"Tests passed: {now.passed}. The command was `{command}`."
        work.report.findings.append(counted if now.passed else f"`{command}` succeeded.\n{now.output[-500:]}".strip())
        if work.is_bug and not work.is_new and not only_documents:
            work.report.findings.append(await self._proof_of_the_bug(work, before, now))

    async def _run_tests(self, work: Candidate, command: str) -> TestRun:
        outcome = await self.tests.outcome(command, as_installed=work.as_installed)
        if outcome.undeclared:
            raise Rejected(f"The code imports {listing(outcome.undeclared)}, which its manifest does not declare.")
        finding = "The project was installed from its manifest."
        if outcome.installed and finding not in work.report.findings:
            work.report.findings.append(finding)
        return outcome.tests or TestRun()

    def _rejection(self, before: TestRun, now: TestRun, files: list[str]) -> Rejected:
        broken = [test for test in now.failing if test not in before.failing]
        # Another case of the same test, not a namesake in another file.
        stems = {test.partition("[")[0] for test in broken if is_one_test(test)}
        cases = [test for test in now.failing + now.passing if test.partition("[")[0] in stems]
        self.failed = [test for test in self.failed if test.partition("[")[0] not in stems] + cases
        old = f"\nThese failed before: {listing(before.failing)}." * bool(before.failing)
        reason = "The tests do not pass." if now.command else "The change needs tests."
        if now.failing and not broken:
            reason = "No new test passes, so nothing shows that the change works."
        return Rejected(reason, f"{now}{old}", files, broken)

    def _check_failed_tests_remain(self, work: Candidate, runs: list[TestRun]) -> None:
        present = max((run.passing + run.failing for run in runs), key=lambda tests: -len(_gone(self.failed, tests)))
        gone, allowed = _gone(self.failed, present), {*work.report.removed_tests}
        if dropped := [name for name in gone if name not in allowed and name not in work.request]:
            raise _dropped(work, dropped)
        cases = {test.rpartition("::")[2] for test in present}
        changed = (test for test in self.failed if "[" in test and test.rpartition("::")[2] not in cases)
        work.report.corrected_tests = list(dict.fromkeys(map(name_of, changed)))

    async def _proof_of_the_bug(self, work: Candidate, before: TestRun, now: TestRun) -> str:
        tests = work.test_files
        if set(before.failing) & set(now.passing) or (before.exit_status and now.ok and not tests):
            return "A test that failed on the old code passes now."
        if not tests and (now.passed or 0) > (before.passed or 0):
            return "The new tests stand among the code, so they were not tried on the old code."
        old_code = {name: file for name, file in work.change.before.items() if name not in tests}
        old = ((await self.tests.outcome(now.command, old_code)).tests if tests else None) or before
        failing = set(old.failing) - set(before.failing)
        if failing and not any(map(is_one_test, failing)):
            return "The new tests do not load on the old code, so they do not show the bug itself."
        if not failing and not (old.exit_status and not before.exit_status):
            reason = "Nothing shows that the bug is mended: no test fails on the old code and passes on the new."
            raise Rejected(reason, files=only_one(tests or [f.path for f in work.design.files if is_test(f.path)]))
        return "The new tests fail on the old code, as they should."


def _fails_as_before(work: Candidate, before: TestRun, now: TestRun) -> bool:
    only_old_failures = now.failing and {*now.failing} <= {*before.failing}
    if not (now.passed and only_old_failures and now.exit_status == before.exit_status):
        return False
    # An old failure can hide new ones: a runner may stop at it, and a file that does not load runs none of its tests.
    may_hide = work.test_files or now.stopped_early or not all(map(is_one_test, now.failing))
    gained = {*now.passing} - {*before.passing} or now.passed > (before.passed or 0)
    edited = any(test.partition("::")[0] in work.test_files for test in now.passing)
    return bool(gained or edited or not may_hide or all(map(is_document, work.change.after)))


def _gone(earlier: Sequence[str], present: Sequence[str]) -> list[str]:
    """The names that have fewer cases now. A test may move to another file."""
    return list(Counter(name_of(test) for test in earlier if is_one_test(test)) - Counter(map(name_of, present)))


def _dropped(work: Candidate, names: list[str]) -> Rejected:
    reason = f"These tests are gone, are skipped or have lost cases: {listing(names, 30)}."
    advice = "Put them back under those names. A wrong test may be corrected, but not dropped."
    return Rejected(reason, advice, only_one(work.test_files))


def _check_none_is_dropped(work: Candidate, before: TestRun, now: TestRun) -> None:
    allowed = [each for each in work.design.removes_tests if each]
    if not now.passing and not before.passing:
        if (now.passed or 0) < (before.passed or 0) and not allowed:
            raise Rejected(f"{before.passed} tests passed before, and only {now.passed} do now. Put the others back.")
        return
    earlier = before.passing + before.failing
    removed = _gone(earlier, now.passing + now.failing)
    planned = {name_of(test) for test in earlier if any(each in test for each in allowed)}
    if dropped := [name for name in removed if name not in planned]:
        raise _dropped(work, dropped)
    work.report.removed_tests = list(dict.fromkeys(work.report.removed_tests + removed))

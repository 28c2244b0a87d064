"""The tester's action, and its checks of the project's tests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from pydantic import Field

from rolebus.actions import Action
from rolebus.actions.testing import RunTests, is_document, is_test
from rolebus.errors import UsageError
from rolebus.files.change import Change
from rolebus.teams.software_team import running
from rolebus.teams.software_team.handoffs import BugReport, Design, TestReport
from rolebus.teams.software_team.trial import Rejected, Trial, only_one
from rolebus.text import listing
from rolebus.tools.project.results import TestRun, is_one_test, name_of
from rolebus.tools.workspace import Workspace, recorded

# A shell's exit status for a command that does not exist.
_NOT_FOUND = 127


class CheckChange(Action):
    """Tries a change that is in the caller's workspace or draft. Gives a `TestReport`, or else a `BugReport`.

    Attributes:
        before: By command, the tests on the code as it was. Clear it when that code may have changed.
        failed: Every case of each test that has failed on the work in hand. Clear it when that work is done.
    """

    tests: RunTests = Field(default_factory=RunTests, exclude=True)
    before: dict[str, TestRun] = {}
    failed: list[str] = []

    def sub_actions(self) -> Sequence[Action]:
        return [self.tests]

    async def run(
        self, request: str, change: Change, design: Design | None = None, is_bug: bool = False
    ) -> TestReport | BugReport:
        is_new = await recorded("look for files", {}, Workspace().is_new)
        trial = Trial(request, change, design or Design.model_construct(files=[]), is_bug, is_new, self.tests)
        try:
            if not change.after:
                raise Rejected("No file has changed.", files=[file.path for file in trial.design.files])
            # The examples come first, since they alone cannot be wrong.
            await running.check_examples(trial)
            await self._check_tests(trial)
            await running.check_start(trial)
            running.check_readme(trial)
        except Rejected as rejected:
            new = [name for name, file in change.before.items() if file is None]
            return rejected.bug.model_copy(update={"new_files": new, "may_install": self.tests.allow_install})
        return trial.report

    async def _baseline(self, trial: Trial, command: str) -> TestRun:
        if not trial.is_new and command not in self.before:
            self.before[command] = (await self.tests.outcome(command, trial.change.before)).tests or TestRun()
        return self.before.get(command, TestRun())

    async def _check_tests(self, trial: Trial) -> None:
        usual = await self.tests.choose_command()
        command = self.tests.command or trial.design.test or usual
        if usual and (await self._baseline(trial, command)).exit_status == _NOT_FOUND:
            command = usual
        only_documents = all(map(is_document, trial.change.after))
        if not command and (only_documents or not (trial.is_new or trial.test_files)):
            trial.report.findings.append("No tests ran, since the project has none.")
            return
        before, now = await self._baseline(trial, command), await self._run_tests(trial, command)
        if self.tests.command and now.exit_status == _NOT_FOUND:
            raise UsageError(f"The test command cannot be run: {now.output}\nResume with another --test-command.")
        if not now.ok and not _fails_as_before(trial, before, now):
            planned = [file.path for file in trial.design.files if is_test(file.path)]
            raise self._rejection(before, now, [] if now.passed or now.failing else planned)
        runs = [(before, now)]
        # A planned command may leave tests out, or run none, so the usual one must find nothing broken either.
        if usual and usual != command:
            runs.append((await self._baseline(trial, usual), await self._run_tests(trial, usual)))
            if any(is_one_test(test) for test in {*runs[1][1].failing} - {*runs[1][0].failing}):
                raise self._rejection(*runs[1], [])
        for old, new in runs:
            _check_none_is_dropped(trial, old, new)
        self._check_failed_tests_remain(trial, [new for _, new in runs])
        trial.report.test_command, trial.report.tests_passed = command, now.passed or 0
        trial.report.failing_before = now.failing
        counted = f"Tests passed: {now.passed}. The command was `{command}`."
        trial.report.findings.append(counted if now.passed else f"`{command}` succeeded.\n{now.output[-500:]}".strip())
        if trial.is_bug and not trial.is_new and not only_documents:
            trial.report.findings.append(await self._proof_of_the_bug(trial, before, now))

    async def _run_tests(self, trial: Trial, command: str) -> TestRun:
        outcome = await self.tests.outcome(command, as_installed=trial.as_installed)
        if outcome.undeclared:
            raise Rejected(f"The code imports {listing(outcome.undeclared)}, which its manifest does not declare.")
        if (
            outcome.installed
            and (finding := "The project was installed from its manifest.") not in trial.report.findings
        ):
            trial.report.findings.append(finding)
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

    def _check_failed_tests_remain(self, trial: Trial, runs: list[TestRun]) -> None:
        present = max((run.passing + run.failing for run in runs), key=lambda tests: -len(_gone(self.failed, tests)))
        let_go = {*trial.report.removed_tests}
        if dropped := [
            name for name in _gone(self.failed, present) if name not in let_go and name not in trial.request
        ]:
            raise _dropped(trial, dropped)
        cases = {test.rpartition("::")[2] for test in present}
        changed = (test for test in self.failed if "[" in test and test.rpartition("::")[2] not in cases)
        trial.report.corrected_tests = list(dict.fromkeys(map(name_of, changed)))

    async def _proof_of_the_bug(self, trial: Trial, before: TestRun, now: TestRun) -> str:
        tests = trial.test_files
        if set(before.failing) & set(now.passing) or (before.exit_status and now.ok and not tests):
            return "A test that failed on the old code passes now."
        if not tests and (now.passed or 0) > (before.passed or 0):
            return "The new tests stand among the code, so they were not tried on the old code."
        old_code = {name: file for name, file in trial.change.before.items() if name not in tests}
        old = ((await self.tests.outcome(now.command, old_code)).tests if tests else None) or before
        failing = set(old.failing) - set(before.failing)
        if failing and not any(map(is_one_test, failing)):
            return "The new tests do not load on the old code, so they do not show the bug itself."
        if not failing and not (old.exit_status and not before.exit_status):
            reason = "Nothing shows that the bug is mended: no test fails on the old code and passes on the new."
            raise Rejected(reason, files=only_one(tests or [f.path for f in trial.design.files if is_test(f.path)]))
        return "The new tests fail on the old code, as they should."


def _fails_as_before(trial: Trial, before: TestRun, now: TestRun) -> bool:
    if not (
        now.passed and now.failing and {*now.failing} <= {*before.failing} and now.exit_status == before.exit_status
    ):
        return False
    # An old failure can hide new ones: a runner may stop at it, and a file that does not load runs none of its tests.
    may_hide = trial.test_files or now.stopped_early or not all(map(is_one_test, now.failing))
    gained = {*now.passing} - {*before.passing} or now.passed > (before.passed or 0)
    edited = any(test.partition("::")[0] in trial.test_files for test in now.passing)
    return bool(gained or edited or not may_hide or all(map(is_document, trial.change.after)))


def _gone(earlier: Sequence[str], present: Sequence[str]) -> list[str]:
    """The names that have fewer cases now. A test may move to another file."""
    return list(Counter(name_of(test) for test in earlier if is_one_test(test)) - Counter(map(name_of, present)))


def _dropped(trial: Trial, names: list[str]) -> Rejected:
    reason = f"These tests are gone, are skipped or have lost cases: {listing(names, 30)}."
    advice = "Put them back under those names. A wrong test may be corrected, but not dropped."
    return Rejected(reason, advice, only_one(trial.test_files))


def _check_none_is_dropped(trial: Trial, before: TestRun, now: TestRun) -> None:
    allowed = [each for each in trial.design.removes_tests if each]
    if not now.passing and not before.passing:
        if (now.passed or 0) < (before.passed or 0) and not allowed:
            raise Rejected(f"{before.passed} tests passed before, and only {now.passed} do now. Put the others back.")
        return
    earlier = before.passing + before.failing
    removed = _gone(earlier, now.passing + now.failing)
    planned = {name_of(test) for test in earlier if any(each in test for each in allowed)}
    if dropped := [name for name in removed if name not in planned]:
        raise _dropped(trial, dropped)
    trial.report.removed_tests = list(dict.fromkeys(trial.report.removed_tests + removed))

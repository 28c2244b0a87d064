"""The tester, who saves the files, decides whether code or test is at fault, and alone can end the run."""

from __future__ import annotations

from pathlib import PurePosixPath

from pydantic import BaseModel

from rolebus.runtime.calls import NoUsableReply, warn
from rolebus.schema import SELF, Message
from rolebus.teams._casting import request_of, this_request
from rolebus.teams._software import sources
from rolebus.teams._software.handoffs import BugReport, Delivery, SourceFiles, is_test, listed
from rolebus.teams._software.member import Member
from rolebus.teams._software.pytest_run import TestRun
from rolebus.tools.workspace import Workspace

_TESTS_CORRECTED_AT_ONCE = 3


class Progress(BaseModel):
    """The tester's notes on one request."""

    request: str = ""
    engineer: str = ""
    code: dict[str, str] = {}
    originals: dict[str, str] = {}
    test_path: str = ""
    tests: str = ""
    corrected: list[str] = []
    withdrawn: list[str] = []
    repairs: int = 0
    # The project's tests that failed before the team changed anything.
    failing_before: list[str] = []
    last: TestRun = TestRun()
    # The sides, "code" and "test", that have been repaired without changing which tests fail.
    tried: list[str] = []


class Tester(Member):
    profile: str = "tester"
    max_repairs: int = 4
    progress: Progress = Progress()

    async def _react(self) -> Message:
        news, idea = self.rc.news[-1], request_of(self)
        if self.progress.request != idea or not any(m.sent_from == self.name for m in this_request(self)):
            self.progress = Progress(request=idea, engineer=news.sent_from)
        notes = self.progress
        run = await self._try({} if news.sent_from == self.name else self._handed(SourceFiles).files)
        if run.ok or notes.repairs >= self.max_repairs or self._only_old_failures(run):
            return self._conclude(run)
        notes.repairs += 1
        notes.tried = notes.tried if run.failed.keys() == notes.last.failed.keys() else []
        notes.last = run
        wrong, failure = await self._diagnose(run)
        if wrong == "test" and await self._mend_tests(run, failure.reason):
            return Message(f"{failure}\nI judged the test to be wrong.", role=self.name, send_to=SELF)
        notes.tried.append("code")
        failure.new_files = [path for path in notes.code if path not in notes.originals]
        return Message(failure, role=self.name, send_to=notes.engineer)

    async def _try(self, files: dict[str, str]) -> TestRun:
        """Saves the engineer's files and runs the tests. A repair that breaks more than it mends is undone."""
        write_tests, run_tests, _, _ = self.actions
        notes = self.progress
        for path in filter(is_test, files):
            warn(f"{path} was not saved: tests are the tester's, and the project's own stay as they are.")
        files = {path: code for path, code in files.items() if not is_test(path)}
        before = await Workspace().sources((".py",)) if files else {}
        if not notes.tests and any(map(is_test, before)):
            notes.failing_before = [test for test in (await run_tests.run()).failed if test != "pytest"]
        await self._save(files)
        if not notes.tests:
            notes.test_path = await self._free_test_path()
            await self._save_tests(await write_tests.run(notes.request, self._spec(), list(notes.code)), "WriteTests")
        self.set_todo(run_tests)
        run: TestRun = await run_tests.run(notes.test_path)
        if before and not run.ok and run.passed < notes.last.passed and files.keys() <= before.keys():
            await self._save({path: before[path] for path in files})
            return notes.last
        return run

    def _only_old_failures(self, run: TestRun) -> bool:
        return run.own_passed > 0 and run.failed.keys() <= set(self.progress.failing_before)

    async def _save(self, files: dict[str, str]) -> None:
        if files:
            self.progress.originals |= await Workspace().save(files)
            self.progress.code |= files

    async def _save_tests(self, tests: str, cause: str) -> None:
        self.progress.tests = tests
        files = {self.progress.test_path: tests}
        await Workspace().save(files)
        self.publish_message(Message(listed(files), role=self.name, cause_by=cause))

    async def _free_test_path(self) -> str:
        """A new test file, so that the project's own tests stay as they are."""
        existing = await Workspace().sources((".py",))
        folder = "tests/" if any(path.startswith("tests/") for path in existing) else ""
        stem = sources.module_of(next(reversed(self.progress.code), "main")).rpartition(".")[2]
        taken = {PurePosixPath(path).name for path in existing}
        names = (f"test_{stem}{f'_{number}' if number > 1 else ''}.py" for number in range(1, len(taken) + 2))
        return folder + next(name for name in names if name not in taken)

    async def _diagnose(self, run: TestRun) -> tuple[str, BugReport]:
        notes = self.progress
        fallback = "code", BugReport(report=str(run), reason="", files=list(notes.code))
        if notes.tried == ["test"]:
            return fallback
        try:
            found: tuple[str, BugReport] = await self.actions[2].run(
                notes.request, run, list(notes.code), "code" in notes.tried
            )
        except NoUsableReply:
            return fallback
        return found

    async def _mend_tests(self, run: TestRun, reason: str) -> bool:
        """Corrects the failing tests of its own, and says whether anything changed.

        They are withdrawn only if a correction and a new try at the code have both failed, and most others pass.
        """
        notes = self.progress
        failed = [(*test.partition("::")[::2], error) for test, error in run.failed.items()]
        errors = {name.partition("[")[0]: error for path, name, error in failed if path in (notes.test_path, "pytest")}
        tests = notes.tests
        give_up = {"code", "test"} <= set(notes.tried) and run.own_passed > len(errors)
        for name, error in list(errors.items())[: None if give_up else _TESTS_CORRECTED_AT_ONCE]:
            mended = sources.withdrawn(tests, name) if give_up else await self._corrected(tests, name, error, reason)
            changed, label = notes.withdrawn if give_up else notes.corrected, name or notes.test_path
            if not sources.same_code(mended, tests):
                tests = mended
                changed += [] if label in changed else [label]
        notes.tried.append("test")
        if tests == notes.tests:
            return False
        await self._save_tests(tests, "FixTest")
        return True

    async def _corrected(self, tests: str, name: str, error: str, reason: str) -> str:
        """With no `name`, the file as a whole failed to load."""
        write_tests, _, _, fix_test = self.actions
        notes = self.progress
        try:
            if name:
                return str(await fix_test.run(notes.request, tests, name, error, reason, notes.repairs - 1))
            return str(await write_tests.run(notes.request, self._spec(), list(notes.code), notes.repairs))
        except NoUsableReply:
            return tests

    def _conclude(self, run: TestRun) -> Message:
        notes = self.progress
        originals = list(notes.originals.values())
        if not run.ok:
            kept = f" The replaced files are kept as {', '.join(originals)}." if originals else ""
            why = f"The tests still fail after {notes.repairs} repairs."
            if self._only_old_failures(run):
                why = "The new code's tests pass, but the project has tests that failed before and still do."
            self.fail(f"{why}{kept}\n{run}")
            return Message(str(run), role=self.name)
        done = Delivery(
            files=[*notes.code, notes.test_path],
            tests_passed=run.passed,
            corrected_tests=[name for name in notes.corrected if name not in notes.withdrawn],
            withdrawn_tests=notes.withdrawn,
            originals=originals,
        )
        self.finish(done)
        return Message(done, role=self.name)

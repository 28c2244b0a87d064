"""The four roles, and the loop between the engineer and the tester."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Any, Unpack

from pydantic import BaseModel

from rolebus.errors import UsageError
from rolebus.roles import Role
from rolebus.runtime.gate import NoUsableReply
from rolebus.schema import SELF, USER_REQUIREMENT, Message
from rolebus.team import Team
from rolebus.teams._casting import Options, assemble, cast, checked_rounds, follow, request_of, this_request
from rolebus.teams._software import sources
from rolebus.teams._software.building import FixProject, WriteDesign, WriteProject, WriteSpec
from rolebus.teams._software.checking import Diagnose, FixTest, RunTests, WriteTests
from rolebus.teams._software.handoffs import Delivery, Design, Failure, Files, listed
from rolebus.teams._software.pytest_run import TestRun
from rolebus.tools import Sandbox
from rolebus.tools.workspace import Workspace

_TESTS_CORRECTED_AT_ONCE = 5


class _Member(Role):
    manager: str = "ProductManager"

    def _spec(self) -> str:
        """What the product manager last said, as text, so that a stand-in for that role need return no `Spec`."""
        return next((m.content for m in reversed(this_request(self)) if m.sent_from == self.manager), "")

    def _handed(self, kind: type[BaseModel]) -> BaseModel:
        news = self.rc.news[-1]
        if not isinstance(payload := news.instruct_content, kind):
            raise UsageError(
                f"{self.name} needs a rolebus.teams.{kind.__name__} from {news.sent_from or 'its sender'}."
            )
        return payload


class ProductManager(Role):
    profile: str = "product manager"
    actions: Any = [WriteSpec]

    async def _act(self) -> Message:
        return Message(await self.actions[0].run(request_of(self)), role=self.name)


class Architect(_Member):
    profile: str = "software architect"
    actions: Any = [WriteDesign]

    async def _act(self) -> Message:
        return Message(await self.actions[0].run(request_of(self), self._spec()), role=self.name)


class Engineer(_Member):
    profile: str = "Python engineer"
    actions: Any = [WriteProject, FixProject]
    fixes: int = 0

    async def _react(self) -> Message:
        write, fix = self.actions
        failure = self.rc.news[-1].instruct_content
        if not isinstance(failure, Failure):
            self.set_todo(write)
            self.fixes = 0
            return Message(await write.run(request_of(self), self._spec(), self._handed(Design)), role=self.name)
        self.set_todo(fix)
        self.fixes += 1
        try:
            return Message(await fix.run(request_of(self), failure, self.fixes - 1), role=self.name)
        except NoUsableReply as error:
            return Message(f"I could not fix it. {error}", instruct_content=Files(files={}), role=self.name)


class Progress(BaseModel):
    """The tester's notes on one request."""

    request: str = ""
    engineer: str = ""
    code: dict[str, str] = {}
    test_path: str = ""
    tests: str = ""
    originals: list[str] = []
    corrected: list[str] = []
    repairs: int = 0
    # Which side was last blamed, and for which failures.
    blamed: str = ""
    failed: dict[str, str] = {}
    best: dict[str, str] = {}
    best_passed: int = -1


class Tester(_Member):
    """Saves the engineer's files, and is the only one to say that the work is done."""

    profile: str = "tester"
    max_repairs: int = 4
    progress: Progress = Progress()

    async def _react(self) -> Message:
        write_tests, run_tests, diagnose, _ = self.actions
        news, idea = self.rc.news[-1], request_of(self)
        if news.sent_from != self.name:
            if self.progress.request != idea or not any(m.sent_from == self.name for m in this_request(self)):
                self.progress = Progress(request=idea, engineer=news.sent_from)
            await self._save(Files.model_validate(self._handed(Files)).files)
        notes = self.progress
        if not notes.tests:
            notes.test_path = await self._free_test_path()
            await self._save_tests(await write_tests.run(idea, self._spec(), list(notes.code)), "WriteTests")
        self.set_todo(run_tests)
        run = await run_tests.run()
        if run.ok or notes.repairs >= self.max_repairs:
            return await self._conclude(run)
        if run.passed > notes.best_passed:
            notes.best, notes.best_passed = {**notes.code, notes.test_path: notes.tests}, run.passed
        notes.repairs += 1
        if run.failed == notes.failed:
            # The last repair changed nothing, which is better evidence than the opinion that led to it.
            wrong = "test" if notes.blamed == "code" else "code"
            failure = Failure(report=str(run), reason="", files=list(notes.code))
        else:
            wrong, failure = await diagnose.run(idea, run, list(notes.code))
        ours = {
            test: error for test, error in run.failed.items() if test.partition("::")[0] in (notes.test_path, "pytest")
        }
        notes.blamed, notes.failed = wrong if ours else "code", run.failed
        if notes.blamed == "code":
            return Message(failure, role=self.name, send_to=notes.engineer)
        await self._correct(idea, ours, failure.reason)
        return Message(f"{failure}\nThe test is wrong, so I rewrote it.", role=self.name, send_to=SELF)

    async def _save(self, files: dict[str, str]) -> None:
        notes = self.progress
        notes.originals = list(dict.fromkeys([*notes.originals, *await Workspace().save(files)]))
        notes.code |= {path: code for path, code in files.items() if path != notes.test_path}
        # The engineer does not get to change the tests.
        if notes.test_path in files:
            await Workspace().save({notes.test_path: notes.tests})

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

    async def _correct(self, idea: str, failed: dict[str, str], reason: str) -> None:
        write_tests, _, _, fix_test = self.actions
        notes = self.progress
        errors = {test.partition("::")[2].partition("[")[0]: error for test, error in failed.items()}
        tests = notes.tests
        for name, error in list(errors.items())[:_TESTS_CORRECTED_AT_ONCE]:
            before = tests
            try:
                if name:
                    tests = await fix_test.run(idea, tests, name, error, reason, notes.repairs - 1)
                else:
                    tests = await write_tests.run(idea, self._spec(), list(notes.code), notes.repairs)
            except NoUsableReply:
                continue
            if tests != before and (name or notes.test_path) not in notes.corrected:
                notes.corrected.append(name or notes.test_path)
        await self._save_tests(tests, "FixTest")

    async def _conclude(self, run: TestRun) -> Message:
        notes = self.progress
        if run.ok:
            files = [*notes.code, notes.test_path]
            done = Delivery(
                files=files, tests_passed=run.passed, corrected_tests=notes.corrected, originals=notes.originals
            )
            self.finish(done)
            return Message(done, role=self.name)
        if notes.best_passed >= run.passed and notes.best != {**notes.code, notes.test_path: notes.tests}:
            await Workspace().save(notes.best)
            run = await self.actions[1].run()
        kept = f" The replaced files are kept as {', '.join(notes.originals)}." if notes.originals else ""
        self.fail(
            f"The tests still fail after {notes.repairs} repairs. "
            f"The workspace has the version that passed most.{kept}\n{run}"
        )
        return Message(str(run), role=self.name)


def software(*, rounds: int = 4, sandbox: Sandbox | None = None, **options: Unpack[Options]) -> Team:
    """Turns an idea into tested code in the workspace, with at most `rounds` repairs. The output is a `Delivery`."""
    checks = [WriteTests, RunTests(sandbox=sandbox or Sandbox()), Diagnose, FixTest]
    defaults = [
        ProductManager(),
        Architect(),
        Engineer(),
        Tester(actions=checks, max_repairs=checked_rounds(rounds, 0)),
    ]
    manager, architect, engineer, tester = roles = cast(defaults, options)
    for member in roles:
        if isinstance(member, _Member):
            member.manager = manager.name
    follow(manager, USER_REQUIREMENT)
    follow(architect, manager)
    follow(engineer, architect, sees=[manager])
    follow(tester, engineer, sees=[manager, architect])
    return assemble(roles, options)

"""The roles that lead to code, and the team."""

from __future__ import annotations

from typing import Any, Unpack

from rolebus.roles import Role
from rolebus.runtime.calls import NoUsableReply
from rolebus.schema import USER_REQUIREMENT, Message
from rolebus.team import Team
from rolebus.teams._casting import Options, assemble, cast, checked_rounds, follow, request_of
from rolebus.teams._software.building import FixProject, WriteDesign, WriteProject, WriteSpec
from rolebus.teams._software.checking import Diagnose, FixTest, RunTests, WriteTests
from rolebus.teams._software.handoffs import BugReport, Design, SourceFiles
from rolebus.teams._software.member import Member
from rolebus.teams._software.tester import Tester
from rolebus.tools import Sandbox
from rolebus.tools.workspace import Workspace


class ProductManager(Role):
    profile: str = "product manager"
    actions: Any = [WriteSpec]

    async def _act(self) -> Message:
        return Message(await self.actions[0].run(request_of(self)), role=self.name)


class Architect(Member):
    profile: str = "software architect"
    actions: Any = [WriteDesign]

    async def _act(self) -> Message:
        return Message(await self.actions[0].run(request_of(self), self._spec()), role=self.name)


class Engineer(Member):
    profile: str = "Python engineer"
    actions: Any = [WriteProject, FixProject]
    fixes: int = 0
    # The built-in tester saves the files, after it has tested the project as it was. A stand-in cannot be relied on to.
    saves: bool = False

    async def _react(self) -> Message:
        said = await self._write()
        if self.saves:
            await Workspace().save(said.instruct_content.files)
        return said

    async def _write(self) -> Message:
        write, fix = self.actions
        failure = self.rc.news[-1].instruct_content
        if not isinstance(failure, BugReport):
            self.set_todo(write)
            self.fixes = 0
            return Message(await write.run(request_of(self), self._spec(), self._handed(Design)), role=self.name)
        self.set_todo(fix)
        self.fixes += 1
        try:
            return Message(await fix.run(request_of(self), failure, self.fixes - 1), role=self.name)
        except NoUsableReply as error:
            return Message(f"I could not fix it. {error}", instruct_content=SourceFiles(files={}), role=self.name)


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
        if isinstance(member, Member):
            member.manager = manager.name
    if isinstance(engineer, Engineer):
        engineer.saves = not isinstance(tester, Tester)
    follow(manager, USER_REQUIREMENT)
    follow(architect, manager)
    follow(engineer, architect, sees=[manager])
    follow(tester, engineer, sees=[manager, architect])
    return assemble(roles, options)

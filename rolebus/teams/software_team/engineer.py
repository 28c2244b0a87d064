"""The engineer."""

from __future__ import annotations

from typing import Any

from rolebus.files.change import Change
from rolebus.runtime.calls import NoUsableReply, warn
from rolebus.schema import Message
from rolebus.teams.software_team import context
from rolebus.teams.software_team.checking import CheckChange
from rolebus.teams.software_team.editing import EditProject
from rolebus.teams.software_team.handoffs import BugReport, Design
from rolebus.teams.software_team.member import Member, payloads
from rolebus.teams.software_team.planning import WriteDesign
from rolebus.teams.software_team.repairing import FixProject
from rolebus.teams.software_team.writing import WriteProject
from rolebus.text import listing
from rolebus.tools.workspace import draft


class Engineer(Member):
    """Carries out a `Design`, a `BugReport` or a task in plain words, and answers with the `Change` that it made.

    It works on a draft. In a team with a `Tester`, that role applies the work once it has passed. Otherwise the
    engineer puts it into the workspace at the end of its turn.
    """

    profile: str = "software engineer"
    actions: Any = [WriteProject, EditProject, FixProject]
    watch: Any = [WriteDesign]
    # None leaves it to whether the team has a tester.
    applies: bool | None = None

    async def _react(self) -> Message:
        team = self.rc.env.roles.values() if self.rc.env and not self.rc._seat.alone else ()
        applies = (
            not any(isinstance(a, CheckChange) for role in team for a in role.actions)
            if self.applies is None
            else self.applies
        )
        while True:
            async with draft(Change() if applies else self._change()) as workspace:
                start = await workspace.change()
                note = await self._work()
                end = await workspace.change()
            if start is not None and end is not None:
                break
            warn(f"{self.name}'s draft was lost from the workspace's .rolebus folder, so it does that work again.")
        if applies and (conflicts := await workspace.apply(end)):
            self.fail(f"{listing(conflicts)} changed while {self.name} worked, so its change was not applied.")
        return Message(start.reversed().then(end).model_copy(update={"note": note}), role=self.name)

    async def _work(self) -> str:
        news, design = self.rc.news, self._latest(Design)
        bug = next(reversed(payloads(news, BugReport)), None)
        # A task of its own, as from a manager who shares the work out, comes after the request that it is part of.
        tasks = [m.content for m in self._since_asked() if self.name in m.send_to and m.instruct_content is None]
        request = "\n\nYour part: ".join([self._request(), *(task for task in tasks if task not in self._asked())])
        whole = await context.writes_whole_files(self.actions[0], self.whole_files)
        try:
            if whole and bug is not None:
                bugs = payloads(self._since_asked(), BugReport)
                return str(
                    await self._action(FixProject).run(
                        request, bugs, self._change(), design or Design.model_construct(files=[])
                    )
                )
            if whole or (design and bug is None and not (await context.overview(self.actions[0]))["files"]):
                plan = design or await WriteDesign().run(request, whole_files=True)
                await self._action(WriteProject).run(request, plan, self._spec_text() if design else "")
                return ""
        except NoUsableReply as error:
            if bug is None:
                raise
            return f"I could not mend it. {error}"
        given = design and design.model_copy()
        note = await self._action(EditProject).run(
            request, given, bug, self._spec_text() if design else "", str(self._change()) if bug else ""
        )
        if given and given != design:
            self.publish_message(Message(given, role=self.name, cause_by="CorrectCommands"))
        return str(note)

"""The engineer, and its action that works on a project with tools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from rolebus.actions import Action, ToolLoop
from rolebus.actions.testing import TEST_SECONDS
from rolebus.files.change import Change
from rolebus.runtime.context import warn
from rolebus.runtime.gate import NoUsableReply
from rolebus.schema import Message
from rolebus.teams.software_team import context, prompts
from rolebus.teams.software_team.checking import CheckChange
from rolebus.teams.software_team.handoffs import BugReport, Design
from rolebus.teams.software_team.member import Member, payloads
from rolebus.teams.software_team.planning import WriteDesign
from rolebus.teams.software_team.repairing import FixProject
from rolebus.teams.software_team.writing import WriteProject
from rolebus.templates import render
from rolebus.text import listing
from rolebus.tools import Sandbox, Tool, tool
from rolebus.tools.builtin import delete_file, edit_file, list_files, move_file, read_file, search_files, write_file
from rolebus.tools.project import commands
from rolebus.tools.tool import unrecorded_tool
from rolebus.tools.workspace import draft


class EditProject(Action):
    """Looks around a project, edits its files and runs its commands, in the tool loop.

    Attributes:
        prompt: The Jinja2 template of its task.
        tools: Further tools for the model.
        allow_install: Whether a command's declared dependencies may be installed for the run.
        sandbox: Where its commands run.
    """

    prompt: str = prompts.EDIT
    tools: Sequence[Any] = Field(default=(), exclude=True)
    allow_install: bool = False
    sandbox: Sandbox = Field(default_factory=lambda: Sandbox(timeout_seconds=TEST_SECONDS), exclude=True)

    async def run(
        self, request: str, design: Design | None = None, bug: BugReport | None = None, spec: str = "", diff: str = ""
    ) -> str:
        """Works on the `request` by the `design` and `spec`; or mends the `bug` in the `diff` so far."""
        """Returns the model's account of its work. It may correct the `design`'s commands, in place."""
        tools = [list_files, search_files, read_file, edit_file, write_file, move_file, delete_file]
        tools.extend(self._command_tools(self.allow_install or bool(bug and bug.may_install)))
        project = await context.overview(self)
        tools += [_correct_commands(design, project["is_new"])] if design else []
        diff = diff if len(diff) < await context.room_for_files(self) // 4 else ""
        prompt = render(self.prompt, request=request, spec=spec, design=design, bug=bug, diff=diff, **project)
        said: str = await ToolLoop(
            name="Edit", sequential=True, tools=[*tools, *self.tools], max_output_chars=context.TOOL_OUTPUT_CHARS
        ).run(prompt)
        return said

    def _command_tools(self, install: bool) -> list[Tool]:
        async def run_command(command: str, keep_changes: bool = False) -> str:
            """Runs a shell command in a copy of the project, without network, git or ignored files.
            What it writes is thrown away, unless you set keep_changes, as for a formatter or a bulk rename."""
            outcome = await commands.run_command(
                self.sandbox, command, install=install, keep=keep_changes, ignored=False
            )
            return _with_notes(str(outcome.execution).rstrip() or "It printed nothing.", outcome)

        async def run_tests(command: str) -> str:
            """Runs a shell command that tests or builds the project, in a full copy, and tells what failed."""
            outcome = await commands.run_command(self.sandbox, command, install=install, tests=True)
            return _with_notes(str(outcome.tests), outcome)

        return [tool(run_command, safe_to_repeat=True), tool(run_tests, safe_to_repeat=True)]


def _with_notes(output: str, outcome: commands.Outcome) -> str:
    lines = [output]
    if outcome.changed:
        lines.append(f"[{'Kept' if outcome.kept else 'Not kept'}: its changes to {listing(outcome.changed, 50)}]")
    if outcome.missing:
        lines.append(f"[Not installed yet: {listing(outcome.missing)}. The tester sees to that, so go on.]")
    return "\n".join(lines)


def _correct_commands(design: Design, is_new: bool) -> Tool:
    async def correct_commands(install: str | None = None, test: str | None = None, start: str | None = None) -> str:
        if test is not None and not is_new:
            raise ValueError(
                "An existing project is judged by the planned test command. Only the user can name another."
            )
        for name, command in {"install": install, "test": test, "start": start}.items():
            if command is not None:
                setattr(design, name, command)
        return "Corrected."

    about = "Replaces those of the plan's commands that are wrong, for the tester and the user."
    return unrecorded_tool(correct_commands, "correct_commands", about)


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
        team = self.rc.env.roles.values() if self.rc.env and not self.rc.runner.alone else ()
        checks = (isinstance(action, CheckChange) for role in team for action in role.actions)
        applies = not any(checks) if self.applies is None else self.applies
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
        spec = self._spec_text() if design else ""
        whole = await context.writes_whole_files(self.actions[0], self.whole_files)
        try:
            if whole and bug is not None:
                bugs = payloads(self._since_asked(), BugReport)
                plan = design or Design.model_construct(files=[])
                return str(await self._action(FixProject).run(request, bugs, self._change(), plan))
            if whole or (design and bug is None and not (await context.overview(self.actions[0]))["files"]):
                plan = design or await WriteDesign().run(request, whole_files=True)
                await self._action(WriteProject).run(request, plan, spec)
                return ""
        except NoUsableReply as error:
            if bug is None:
                raise
            return f"I could not mend it. {error}"
        given = design and design.model_copy()
        note = await self._action(EditProject).run(request, given, bug, spec, str(self._change()) if bug else "")
        if given and given != design:
            self.publish_message(Message(given, role=self.name, cause_by="CorrectCommands"))
        return str(note)

"""The engineer's action that works on a project with tools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from rolebus.actions import Action, ToolLoop
from rolebus.actions.testing import TEST_SECONDS
from rolebus.teams.software_team import context, prompts
from rolebus.teams.software_team.handoffs import BugReport, Design
from rolebus.templates import render
from rolebus.text import listing
from rolebus.tools import Sandbox, Tool, tool
from rolebus.tools.project import commands
from rolebus.tools.tool import unrecorded_tool


class EditProject(Action):
    """Looks around a project, edits its files and runs its commands, in the tool loop.

    Attributes:
        tools: Further tools for the model.
        allow_install: Whether a command's declared dependencies may be installed for the run.
    """

    prompt: str = prompts.EDIT
    tools: Sequence[object] = Field((), exclude=True)
    allow_install: bool = False
    sandbox: Sandbox = Field(default_factory=lambda: Sandbox(timeout_seconds=TEST_SECONDS), exclude=True)

    async def run(
        self, request: str, design: Design | None = None, bug: BugReport | None = None, spec: str = "", diff: str = ""
    ) -> str:
        """Returns the model's account of its work. It may correct the `design`'s commands, in place."""
        from rolebus.tools import delete_file, edit_file, list_files, move_file, read_file, search_files, write_file

        tools = [list_files, search_files, read_file, edit_file, write_file, move_file, delete_file]
        tools.extend(self._command_tools(self.allow_install or bool(bug and bug.may_install)))
        values: dict[str, Any] = {
            "request": request,
            "spec": spec,
            "design": design,
            "bug": bug,
            **await context.overview(self),
        }
        tools += [_correct_commands(design, values["is_new"])] if design else []
        prompt = render(self.prompt, diff=diff if len(diff) < context.room_for_files(self) // 4 else "", **values)
        return await ToolLoop(
            name="Edit", sequential=True, tools=[*tools, *self.tools], max_output_chars=context.TOOL_OUTPUT_CHARS
        ).run(prompt)

    def _command_tools(self, install: bool) -> list[Tool]:
        async def run_command(command: str, keep_changes: bool = False) -> str:
            """Runs a shell command in a copy of the project, without network, git or ignored files.
            What it writes is thrown away, unless you set keep_changes, as for a formatter or a bulk rename."""
            outcome = await commands.run_command(
                self.sandbox, command, install=install, keep=keep_changes, ignored=False
            )
            return _told(str(outcome.execution).rstrip() or "It printed nothing.", outcome)

        async def run_tests(command: str) -> str:
            """Runs a shell command that tests or builds the project, in a full copy, and tells what failed."""
            outcome = await commands.run_command(self.sandbox, command, install=install, tests=True)
            return _told(str(outcome.tests), outcome)

        return [tool(run_command, safe_to_repeat=True), tool(run_tests, safe_to_repeat=True)]


def _told(output: str, outcome: commands.Outcome) -> str:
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

    return unrecorded_tool(
        correct_commands,
        "correct_commands",
        "Replaces those of the plan's commands that are wrong, for the tester and the user.",
    )

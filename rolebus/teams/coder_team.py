"""The `coder` team: write code, run it, fix it."""

from __future__ import annotations

from typing import Any, Unpack

from pydantic import BaseModel

from rolebus.actions import Action, RunCode, WriteCode, extract_code
from rolebus.actions.code import ask_for_code
from rolebus.roles import Role
from rolebus.schema import USER_REQUIREMENT, Message
from rolebus.team import Team
from rolebus.teams import prompts
from rolebus.teams.examples import MISMATCH, with_examples
from rolebus.teams.options import Options, checked_rounds, configure, follow, request_of, team_of
from rolebus.templates import render
from rolebus.text import shorten
from rolebus.tools import Execution, Sandbox


class Solution(BaseModel):
    """Code that ran without an error and fits the request's examples, and what it printed."""

    code: str
    stdout: str

    def __str__(self) -> str:
        printed = f"It printed:\n{self.stdout.rstrip()}" if self.stdout.strip() else "It ran, and printed nothing."
        return f"```python\n{self.code}\n```\n{printed}"


class FixCode(Action):
    """Corrects code that failed."""

    prompt: str = prompts.FIX_CODE
    afresh_prompt: str = prompts.TRY_AGAIN

    async def run(self, task: str, code: str, output: str, attempt: int) -> str:
        # A model that sees its own wrong logic tends to copy it, so for that it starts afresh.
        afresh = output.startswith(MISMATCH)
        template = self.afresh_prompt if afresh else self.prompt
        prompt = render(template, task=task, code=code, output=shorten(output, 2000))
        return await ask_for_code(self, prompt, attempt=attempt + afresh)


class Coder(Role):
    profile: str = "Python programmer"
    actions: Any = [WriteCode, FixCode]
    code: str = ""
    fixes: int = 0

    async def _react(self) -> Message:
        news = self.rc.news[-1]
        failed = isinstance(news.instruct_content, Execution)
        self._set_state(int(failed))
        if failed:
            self.code = await self.actions[1].run(request_of(self), self.code, news.content, self.fixes)
        else:
            self.code = await self.actions[0].run(request_of(self))
        self.fixes = self.fixes + 1 if failed else 0
        return Message(self.code, role=self.profile)


class Runner(Role):
    max_fixes: int = 3
    check_examples: bool = True
    fixes: int = 0

    async def _act(self) -> Message:
        written = self.rc.news[-1]
        code = extract_code(written.content) or written.content
        execution = await self.actions[0].run(with_examples(code, request_of(self)) if self.check_examples else code)
        if execution.ok:
            self.finish(Solution(code=code, stdout=execution.stdout))
        elif self.fixes >= self.max_fixes:
            self.fail(f"The code still fails after {self.fixes} fixes:\n{shorten(str(execution), 2000)}")
        else:
            self.fixes += 1
            return Message(execution, role=self.name, send_to=written.sent_from)
        self.fixes = 0
        return Message(execution, role=self.name)


def coder(
    *, rounds: int = 3, check_examples: bool = True, sandbox: Sandbox | None = None, **options: Unpack[Options]
) -> Team:
    """A Coder and a Runner. The output is a `Solution`.

    Args:
        rounds: How often code that fails may go back to the Coder.
        check_examples: Whether the code must fit the request's examples, such as `f(2) == 4`.
        sandbox: Where the code runs.
    """
    run = RunCode(sandbox=sandbox or Sandbox())
    default_runner = Runner(actions=[run], max_fixes=checked_rounds(rounds, 0), check_examples=check_examples)
    writer, runner = configure([Coder(), default_runner], options)
    follow(writer, USER_REQUIREMENT)
    follow(runner, writer)
    return team_of([writer, runner], options)

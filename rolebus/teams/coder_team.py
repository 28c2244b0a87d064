"""The `coder` team: write several samples, keep the one that the examples and the others bear out, and run it."""

from __future__ import annotations

import ast
import contextlib
from typing import Any, Unpack

from pydantic import BaseModel, Field

from rolebus.actions import Action, RunCode, WriteCode
from rolebus.actions.code import ask_for_code
from rolebus.actions.extraction import tree_of
from rolebus.actions.programs import program_in
from rolebus.errors import UsageError
from rolebus.roles import Role
from rolebus.runtime.gate import NoUsableReply
from rolebus.schema import USER_REQUIREMENT, Message
from rolebus.team import Team
from rolebus.teams import prompts
from rolebus.teams.drafts import (
    Draft,
    best_of,
    checked_draft,
    doubt_about,
    has_majority,
    run_tests,
    special_cases,
    without_asserts,
)
from rolebus.teams.examples import MISMATCH, Check, asserts_in, beyond, checks_in, unread_examples
from rolebus.teams.options import Options, checked_rounds, configure, follow, request_of, team_of
from rolebus.templates import render
from rolebus.text import listing, shorten
from rolebus.tools import Execution, Sandbox


class Solution(BaseModel):
    """Code, what it printed, and the files that it wrote.

    It is `sure` if it fits the request's examples and independent samples behave alike. Otherwise `doubt` says why not.
    """

    code: str
    stdout: str = ""
    files: list[str] = []
    sure: bool = False
    doubt: str = ""

    def __str__(self) -> str:
        printed = f"It printed:\n{self.stdout.rstrip()}" if self.stdout.strip() else "It printed nothing."
        notes = [f"It wrote {listing(self.files)}."] * bool(self.files) + [f"Unsure: {self.doubt}"] * bool(self.doubt)
        return "\n".join(
            [self.code if self.code.startswith("```") else f"```python\n{self.code}\n```", printed, *notes]
        )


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


class WriteTests(Action):
    """Writes calls on which to compare the samples, without seeing their code."""

    prompt: str = prompts.WRITE_TESTS

    async def run(self, task: str, signatures: list[str]) -> list[Check]:
        def whole_lines(reply: str) -> str:
            return reply.rpartition("\n")[0]

        prompt = render(self.prompt, task=task, signatures=signatures)
        try:
            reply = await ask_for_code(self, prompt, start="assert", read=str, max_tokens=200, trim=whole_lines)
        except NoUsableReply:
            return []
        names = {signature.partition("(")[0] for signature in signatures}
        return [test for test in asserts_in(reply) if test.name in names]


def _signatures(draft: Draft, request: str) -> list[str]:
    """The functions that the user wants: those that the request names, or all of them if the code prints nothing."""
    functions = [node for node in tree_of(draft.code).body if isinstance(node, ast.FunctionDef)]
    named = [node for node in functions if f"{node.name}(" in request or f"`{node.name}`" in request]
    wanted = "function" in request.lower() or not draft.printed.strip()
    functions = named or [node for node in functions if wanted and node.name != "main" and node.name[0] != "_"]
    return [f"{node.name}({ast.unparse(node.args)})" for node in functions]


class Coder(Role):
    profile: str = "Python programmer"
    actions: Any = [WriteCode, FixCode, WriteTests]
    samples: int = 5
    max_fixes: int = 3
    check_examples: bool = True
    sandbox: Sandbox = Field(default_factory=Sandbox, exclude=True)
    code: str = ""
    fixes: int = 0

    async def _react(self) -> Message:
        news, request = self.rc.news[-1], request_of(self)
        failed = isinstance(news.instruct_content, Execution)
        self._set_state(int(failed))
        self.fixes, solution = self.fixes + 1 if failed else 0, None
        if failed:
            self.code = await self.actions[1].run(request, self.code, news.content, self.fixes - 1)
        elif self.is_human:
            self.code = await self.actions[0].run(request)
        else:
            solution = await self._solve(request)
            self.code = solution.code
        return Message(self.code, role=self.profile, instruct_content=solution)

    async def _solve(self, request: str) -> Solution:
        """Draws samples until those that fit the examples agree, or there are no more to draw."""
        drafts: list[Draft] = []
        tests: list[Check] | None = None
        doubt, repairs, signatures = "", self.max_fixes, list[str]()
        examples = checks_in(request, "") if self.check_examples else []
        for sample in range(self.samples):
            approach = prompts.APPROACHES[sample % len(prompts.APPROACHES)]
            # Samples can be compared only if they name their functions alike.
            names = dict.fromkeys(f"`{example.name}`" for example in examples if sample) or signatures
            task = render(prompts.SAMPLE, task=request, approach=approach, signatures=names, has_examples=examples)
            try:
                code = await self.actions[0].run(task.strip(), attempt=sample)
            except NoUsableReply:
                if drafts or sample + 1 < self.samples:
                    continue
                raise
            if code.startswith("```"):
                return Solution(code=code, doubt="A program of several files is only run, and not compared.")
            if not drafts and self.check_examples:
                examples = checks_in(request, code)
            drafts.append(draft := await checked_draft(self.sandbox, without_asserts(code), examples, request))
            # Each sample gets one repair, and the last one all that are left.
            for _ in range(repairs if sample + 1 == self.samples else min(repairs, 1)):
                if draft.failure:
                    repairs -= 1
                    draft = await self._repaired(request, draft, examples, self.max_fixes - repairs - 1)
                    drafts += [] if any(draft is other for other in drafts) else [draft]
            passing = [draft for draft in drafts if not draft.failure]
            signatures = _signatures(best_of(drafts), request)
            if len(passing) > 1:
                if tests is None:
                    tests = beyond(await self.actions[2].run(request, signatures), examples) if signatures else []
                await run_tests(self.sandbox, passing, tests)
            if not (doubt := doubt_about(passing, tests or [])) or has_majority(passing):
                break
        best = best_of(drafts)
        doubt = best.failure or unread_examples(request if self.check_examples else "", examples) or doubt
        return Solution(code=best.code, sure=not doubt, doubt=doubt)

    async def _repaired(self, request: str, draft: Draft, examples: list[Check], attempt: int) -> Draft:
        """The draft itself, if its repair is unusable or only writes out an example."""
        with contextlib.suppress(NoUsableReply):
            code = without_asserts(await self.actions[1].run(request, draft.code, draft.failure, attempt))
            repair = await checked_draft(self.sandbox, code, examples, request)
            if draft.problem or not special_cases(repair, draft, examples):
                return repair
        return draft


class Runner(Role):
    actions: Any = ()
    max_fixes: int = 3
    check_examples: bool = True
    fixes: int = 0

    async def _act(self) -> Message:
        written, runner = self.rc.news[-1], self.actions[0]
        program, chosen = program_in(written.content), written.instruct_content
        code = (not program.files and program.script) or written.content
        examples = checks_in(request_of(self), code) if self.check_examples and program.script else []
        failure = examples and (await checked_draft(runner.sandbox, code, examples)).failure
        execution = Execution(stderr=failure, exit_status=1) if failure else await runner.run(written.content)
        solution = chosen if isinstance(chosen, Solution) else Solution(code=code, doubt="Nothing confirms it.")
        solution = solution.model_copy(update={"stdout": execution.stdout, "files": execution.files})
        if execution.ok:
            self.finish(solution)
        elif self.fixes >= self.max_fixes or (isinstance(chosen, Solution) and not program.files):
            reason = prompts.DISAGREE if str(execution).startswith(MISMATCH) else "The code still fails:"
            unsure = solution.model_copy(update={"sure": False, "doubt": "It fails."})
            self.fail(f"{reason}\n{shorten(str(execution).removeprefix(MISMATCH).strip(), 2000)}", unsure)
        else:
            self.fixes += 1
            return Message(execution, role=self.name, send_to=written.sent_from)
        self.fixes = 0
        return Message(execution, role=self.name)


def coder(
    *,
    rounds: int = 3,
    samples: int = 5,
    check_examples: bool = True,
    sandbox: Sandbox | None = None,
    **options: Unpack[Options],
) -> Team:
    """A Coder and a Runner. The output is a `Solution`.

    Args:
        rounds: How many repairs of code that fails there may be in all.
        samples: The most independent tries. It stops as soon as those that fit the examples agree.
        check_examples: Whether the code must fit the request's examples, such as `f(2) == 4`.
        sandbox: Where the code runs.
    """
    if not isinstance(samples, int) or samples < 1:
        raise UsageError(f"samples must be a whole number of at least 1; got {samples!r}.")
    sandbox = sandbox or Sandbox()
    shared: dict[str, Any] = {"max_fixes": checked_rounds(rounds, 0), "check_examples": check_examples}
    defaults = [Coder(samples=samples, sandbox=sandbox, **shared), Runner(actions=[RunCode(sandbox=sandbox)], **shared)]
    writer, runner = configure(defaults, options)
    follow(writer, USER_REQUIREMENT)
    follow(runner, writer)
    return team_of([writer, runner], options)

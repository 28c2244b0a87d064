"""The `analyst` team: one role that plans, writes cells, looks at what they give, and answers from that."""

from __future__ import annotations

import builtins
import itertools
import keyword
import re
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Unpack

from pydantic import BaseModel, Field

from rolebus.actions import Action, extract_code
from rolebus.actions.code import code_hints
from rolebus.actions.extraction import blocks_in
from rolebus.errors import RolebusError, UsageError
from rolebus.files.attachments import digests, own_words
from rolebus.llm.asking import ask
from rolebus.llm.request import Chat, Hints
from rolebus.llm.window import Prompt, conversation
from rolebus.roles import Role
from rolebus.roles.deciding import ask_for_plan
from rolebus.roles.plan import Plan, Task
from rolebus.runtime.context import here
from rolebus.schema import IDEA_ID, Message
from rolebus.team import Team
from rolebus.teams import prompts
from rolebus.teams.notebook import Entry, Question, save_notebook
from rolebus.teams.numbers import unsupported
from rolebus.teams.options import Options, ask_for, asked_of, checked_rounds, configure, team_of, this_request
from rolebus.templates import render
from rolebus.text import listing, shorten
from rolebus.tools import Sandbox
from rolebus.tools.builtin import figures_of
from rolebus.tools.sandbox.cells import Cell, run_cell
from rolebus.tools.workspace import recorded

_MAX_OUTPUT_CHARS = 6000
_PICTURES = (".png", ".jpg", ".jpeg", ".svg")
_TAKEN_NAMES = {*dir(builtins), *keyword.kwlist, "pd", "np", "plt", "stats"}
# After so many cells, a small model would write one more.
_PROSE = Hints("Answer:", "```python", temperature=0)


class Analysis(BaseModel):
    """An answer, the figures and other files that its cells wrote, and a notebook that makes them all again."""

    answer: str
    figures: list[Path]
    files: list[Path]
    notebook: Path

    def __str__(self) -> str:
        kinds = {"Figure": self.figures, "File": self.files, "Notebook": [self.notebook]}
        return "\n".join([self.answer, "", *(f"{kind}: {path}" for kind, paths in kinds.items() for path in paths)])


class _Steps(BaseModel, title="Steps"):
    steps: list[str] = Field(min_length=1, max_length=6)


class _Check(BaseModel, title="Check"):
    complete: bool
    next_step: str = ""


class CellFailed(RolebusError):
    """A step's cell still fails after its repairs."""


def _analyst() -> Analyst:
    role: Analyst = here().turn.role
    return role


def _cells(analyst: Analyst) -> list[Cell]:
    return [entry for entry in analyst.entries if isinstance(entry, Cell)]


def _question(analyst: Analyst) -> str:
    """The user's latest words. A model keeps to them better when they come again after all the outputs."""
    return shorten(own_words(asked_of(analyst)[-1]), _MAX_OUTPUT_CHARS)


async def _prompt(analyst: Analyst, closing: str) -> Prompt:
    """The work so far, with the figures of a cell that has just run."""
    memory = this_request(analyst)
    text, last = conversation(memory, analyst.name, closing), analyst.entries[-1]
    if not (isinstance(last, Cell) and last.figures and last.figures[0] in memory[-1].content):
        return text
    urls = await recorded("read figures", last.figures, lambda: [image.url() for image in figures_of(last)])
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]

    def build(room: int) -> Chat:
        *earlier, turn = text(room - 1000 * len(images))
        return [*earlier, {"role": "user", "content": [*images, {"type": "text", "text": turn["content"]}]}]

    return build


async def _run_cell(analyst: Analyst, asked: str, code: str, heading: str = "") -> Cell:
    cell = await run_cell(code, analyst.sandbox, all_or_nothing=True)
    output = Message(shorten(str(cell), _MAX_OUTPUT_CHARS) or "It ran, and showed nothing.", sent_from="Python")
    analyst.rc.memory.add_batch([Message(asked, sent_from="Plan"), Message(f"```python\n{code}\n```"), output])
    analyst.entries += [*filter(None, [heading]), cell] if cell.ok else []
    return cell


async def _deliver(analyst: Analyst, answer: str, failure: str) -> None:
    analyst.entries.append(f"## Answer\n\n{answer}\n\n{failure}".strip())
    notebook, files = await save_notebook(analyst.entries, analyst.notebook)
    analyst.notebook = notebook.name
    figures = [path for path in files if path.suffix.lower() in _PICTURES]
    others = [path for path in files if path not in figures]
    analysis = Analysis(answer=answer, figures=figures, files=others, notebook=notebook)
    analyst.fail(failure, analysis) if failure else analyst.finish(analysis)


def _answer_in(reply: str) -> str:
    """Empty if the model began with code."""
    return reply.removeprefix(_PROSE.start).removesuffix(_PROSE.stop).strip()


def _code_in(reply: str) -> str:
    # Not checked as Python, since IPython takes more. The cell says what is wrong.
    if not (code := extract_code(reply)):
        raise ValueError("it holds no ```python block")
    return code


class WriteCell(Action):
    """Does one step of the plan with a cell, and repairs that until it runs."""

    prompt: str = prompts.WRITE_CELL
    repair_prompt: str = prompts.REPAIR_CELL

    async def run(self, step: str) -> None:
        analyst = _analyst()
        # A plan's last task is the answer.
        earlier = [task.instruction for task in analyst.rc.plan.tasks[:-2]] if analyst.rc.plan else []
        closing = render(self.prompt, step=step, is_last=step not in earlier)
        for attempt in range(analyst.max_repairs + 1):
            prompt = await _prompt(analyst, closing)
            code = await ask(self.llm, prompt, self.system_messages(), _code_in, code_hints(attempt))
            if (cell := await _run_cell(analyst, closing, code, heading=step)).ok:
                return
            closing = render(self.repair_prompt)
        raise CellFailed(shorten(str(cell), 1000))


class Answer(Action):
    """Looks at the outputs, has further cells written where they are wrong or lacking, and answers."""

    prompt: str = prompts.ANSWER
    check_prompt: str = prompts.CHECK_OUTPUTS

    async def run(self) -> str:
        analyst, missing, steps = _analyst(), list[str](), set[str]()
        for left in range(analyst.max_repairs, -1, -1):
            step = await self._lacking_step(missing) if left else ""
            if not step or step in steps:
                reply, missing = await self._answer(missing)
                # Code in an answer has not run, so what it is said to give is a guess.
                has_code = not reply or any(block.language == "python" for block in blocks_in(reply))
                step = prompts.LAST_STEP if has_code and left else ""
            if step and step not in steps:
                steps.add(step)
                await analyst.actions[0].run(step)
                missing = []
            elif missing:
                analyst.rc.memory.add_batch([Message("Answer the request.", sent_from="Plan"), Message(reply)])
            else:
                break
        failure = f"No code gave these numbers of the answer: {listing(missing)}." if missing else ""
        await _deliver(analyst, reply, failure if reply else "The model gave no answer in words.")
        return reply

    async def _answer(self, missing: list[str]) -> tuple[str, list[str]]:
        """An answer, and those of its numbers that no code gave."""
        analyst = _analyst()
        closing = render(self.prompt, request=_question(analyst), numbers=missing)
        reply = await ask(self.llm, await _prompt(analyst, closing), self.system_messages(), _answer_in, _PROSE)
        evidence = [*asked_of(analyst), *(f"{cell.code}\n{cell}" for cell in _cells(analyst))]
        return reply, unsupported(reply, "\n".join(evidence))

    async def _lacking_step(self, missing: list[str]) -> str:
        check = await ask_for(self, await _prompt(_analyst(), render(self.check_prompt, numbers=missing)), _Check)
        return "" if check.complete else check.next_step


class Analyst(Role):
    """Answers questions about the run's attachments, with numbers that come from code."""

    profile: str = "data analyst"
    constraints: str = prompts.ANALYST
    actions: Any = [WriteCell, Answer]
    react_mode: Any = "plan_and_act"
    max_replans: int = 1
    max_repairs: int = 3
    sandbox: Sandbox = Field(default_factory=Sandbox, exclude=True)
    # The notebook so far: questions, texts, and the cells that ran without an error.
    entries: list[Entry] = []
    # The variable of each table, by its file and sheet.
    tables: dict[str, str] = {}
    notebook: str = ""

    plan_prompt: ClassVar[str] = prompts.PLAN_ANALYSIS

    async def _react(self) -> Message | None:
        if any(message.id == IDEA_ID for message in self.rc.news):
            self.entries, self.tables, self.notebook = [], {}, ""
        before = next((entry.files for entry in self.entries[::-1] if isinstance(entry, Question)), {})
        files = digests(here().run.root.state.attachments.values())
        self.entries.append(Question(text="\n\n".join(message.content for message in self.rc.news), files=files))
        try:
            await self._load_tables({name for name, digest in files.items() if before.get(name) != digest})
            return await super()._react()
        except RolebusError as error:
            if not isinstance(error, CellFailed) and not isinstance(error.__cause__, CellFailed):
                raise
            await _deliver(self, "There is no answer, since the code kept failing.", str(error))
            return None

    async def _load_tables(self, new_files: set[str]) -> None:
        """By the reader's own settings, so that no model has to get those right."""
        attachments = here().run.root.state.attachments.values()
        found = [(each.name, sheet, source) for each in attachments for sheet, source in each.tables]
        lines = []
        for file, sheet, source in (table for table in found if table[0] in new_files):
            name = re.sub(r"\W+", "_", sheet or PurePosixPath(file).stem).strip("_").lower()
            name = "df" if len(found) == 1 else name if name.isidentifier() else "table"
            names = (f"{name}{n if n > 1 else ''}" for n in itertools.count(1))
            free = next(each for each in names if each not in {*self.tables.values(), *_TAKEN_NAMES})
            lines.append(f"{self.tables.setdefault(f'{file}/{sheet}', free)} = {source}")
        code = "\n".join(["import pandas as pd", *lines])
        if lines and not (cell := await _run_cell(self, "Load the tables.", code)).ok:
            raise CellFailed(f"The tables could not be loaded: {cell}")

    async def _plan(self) -> Plan:
        def tasks_of(plan: _Steps) -> list[Task]:
            steps = [*(("WriteCell", step) for step in plan.steps), ("Answer", "Answer the request.")]
            return [Task(id=id, action=action, instruction=text) for id, (action, text) in enumerate(steps, 1)]

        question = render(self.plan_prompt, request=_question(self), failed=self.rc.plan is not None)
        about = self.llm, self.system_messages(), this_request(self), self.name
        return await ask_for_plan(*about, question, _Steps, tasks_of)


def analyst(*, rounds: int = 3, sandbox: Sandbox | None = None, **options: Unpack[Options]) -> Team:
    """An Analyst, for questions about attached data. The output is an `Analysis`.

    Args:
        rounds: How often a cell that fails is repaired, and how many more cells may check the results.
        sandbox: Where the cells run.
    """
    if not (find_spec("nbformat") and find_spec("pandas")):
        raise UsageError('The analyst needs the `data` extra: pip install ".[data]" in rolebus\'s folder.')
    role = Analyst(max_repairs=checked_rounds(rounds, 0), sandbox=sandbox or Sandbox())
    return team_of(configure([role], options), options)

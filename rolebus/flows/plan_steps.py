"""The nodes of the step-driven loop: split the task, then an intro, a tool loop and a summary for each part."""

from __future__ import annotations

import itertools
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rolebus.actions.action import Named
from rolebus.actions.loop.loop import ToolLoop
from rolebus.actions.loop.session import active, granted
from rolebus.events import Thought
from rolebus.flows import prompts
from rolebus.flows.chat_flow import ChatState, speaker, system_of
from rolebus.flows.context import Context
from rolebus.llm.asking import ask, schema_of
from rolebus.llm.model import INHERITED
from rolebus.llm.output import parse, problems
from rolebus.llm.request import Hints
from rolebus.llm.window import conversation, single
from rolebus.roles.plan import MAX_TASKS, Plan, Task
from rolebus.runtime.iterations import announce, count_afresh
from rolebus.templates import render
from rolebus.tools.tool import unrecorded_tool

# A shorter outcome is its own summary, which saves a call.
_SUMMARY_CHARS = 1000


class PlanState(Context):
    """`current` is the id of the task under way. Setting `stopped` to a reason ends the loop after that task."""

    plan: Plan = Field(default_factory=lambda: Plan(tasks=[]))
    current: int = 0
    stopped: str | None = None

    def _task(self) -> Task:
        return next(task for task in self.plan.tasks if task.id == self.current)


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True, json_schema_extra={"required": ["id", "instruction", "depends_on"]})

    id: int
    instruction: str
    depends_on: list[int] = []


class Split(BaseModel):
    model_config = ConfigDict(defer_build=True)

    tasks: list[Part] = Field(max_length=MAX_TASKS)


def _plan(kept: list[Task], parts: list[Part]) -> Plan:
    if len(kept) + len(parts) > MAX_TASKS:
        raise ValueError(f"a plan has at most {MAX_TASKS} tasks")
    try:
        return Plan(tasks=[*kept, *(Task(action="do_task", **part.model_dump()) for part in parts)])
    except ValidationError as error:
        raise ValueError(problems(error)) from None


class SplitTask(Named):
    loop: ToolLoop = Field(exclude=True)

    async def run(self, chat: ChatState, progress: PlanState) -> None:
        replies = itertools.count()

        def read(reply: str) -> Plan:
            parts = parse(reply, Split).tasks or [Part(id=1, instruction=chat.task)]
            # A model that has had a second try and still ties knots is taken to mean the order of its list.
            if next(replies):
                for place, part in enumerate(parts):
                    part.depends_on = [other.id for other in parts[:place] if other.id in part.depends_on]
            return _plan([], parts)

        question = render(prompts.SPLIT, tools=(await granted(self.loop.tools, None)).values())
        prompt = conversation(chat.messages, speaker(), question)
        hints = Hints(temperature=0, show_schema=False)
        progress.plan = await ask(self.llm, prompt, system_of(chat), read, hints, schema_of(Split))
        progress.stopped = None


def tasks_left(progress: PlanState) -> bool:
    return progress.stopped is None and any(task.result is None for task in progress.plan.tasks)


def introduce(chat: ChatState, progress: PlanState) -> str:
    # A plan is in an order in which it can be done, so the first open task is ready.
    task = next(task for task in progress.plan.tasks if task.result is None)
    progress.current = task.id
    announce(Thought, f"Task {task.id} of {len(progress.plan.tasks)}: {task.instruction}")
    return render(prompts.INTRO, whole=chat.task, brief=progress.plan.task_text(task))


async def _revise_plan(tasks: list[Part], deps: PlanState) -> str:
    kept = [task for task in deps.plan.tasks if task.result is not None or task.id == deps.current]
    if taken := {task.id for task in kept} & {part.id for part in tasks}:
        raise ValueError(f"the id {min(taken)} is taken. Number the new tasks from {max(t.id for t in kept) + 1}")
    deps.plan = _plan(kept, tasks)
    return "The plan is changed. Now finish the present task."


async def _stop_plan(reason: str, deps: PlanState) -> str:
    session = active.get()
    assert session is not None
    deps.stopped = session.answer = reason
    return "Stopped."


def plan_tools() -> list[Any]:
    return [
        unrecorded_tool(
            _revise_plan, "revise_plan", "Replaces the tasks after the present one, if they no longer fit."
        ),
        unrecorded_tool(_stop_plan, "stop_plan", "Gives up the remaining tasks, if they are needless or impossible."),
    ]


class DoTask(Named):
    loop: ToolLoop = Field(exclude=True)
    editable: bool = Field(exclude=True)

    open_ended: ClassVar[bool] = True

    async def run(self, brief: str, chat: ChatState, progress: PlanState) -> str:
        count_afresh()
        later = [task for task in progress.plan.tasks if task.result is None and task.id != progress.current]
        system = [chat.system, self.loop.system_prompt]
        tools = list(self.loop.tools)
        if self.editable:
            system += ["Later tasks:", *(f"{task.id}. {task.instruction}" for task in later)] if later else []
            tools += plan_tools()
        loop = self.loop.model_copy(update={"system_prompt": "\n".join(filter(None, system)), "tools": tools})
        return str(await loop.run(chat.messages if brief == chat.task else brief, deps=progress))


async def summarise(outcome: str, chat: ChatState, progress: PlanState) -> None:
    task = progress._task()
    if len(outcome) > _SUMMARY_CHARS and len(progress.plan.tasks) > 1:
        question = render(prompts.SUMMARISE, task=task.instruction, outcome=outcome)
        outcome = await ask(INHERITED, single(question), system_of(chat), str)
    task.result = outcome


def gather_findings(chat: ChatState, progress: PlanState) -> str:
    done = [task for task in progress.plan.tasks if task.result is not None]
    findings = [f"{task.instruction}\n{task.result}" for task in done]
    if progress.stopped is not None and len(done) < len(progress.plan.tasks):
        findings.append(f"The other tasks were given up: {progress.stopped}")
    chat.findings += findings
    return str(done[0].result) if len(findings) == len(done) == 1 else "\n\n".join(findings)

"""The two agent flows, `react` and `step_driven`, and their nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, cast

from pydantic import BaseModel, ConfigDict, Field

from rolebus.actions.action import Named
from rolebus.actions.loop.iterations import emit_once
from rolebus.actions.loop.loop import ToolLoop
from rolebus.actions.loop.state import active, granted
from rolebus.errors import UsageError
from rolebus.events import Thought
from rolebus.flows import chat_flow, prompts
from rolebus.flows.chat_flow import ChatState, speaker, system_of
from rolebus.flows.context import Context
from rolebus.flows.control import While
from rolebus.flows.flow import Flow
from rolebus.llm.asking import ask
from rolebus.llm.model import INHERITED
from rolebus.llm.window import single
from rolebus.roles.deciding import ask_for_plan, valid_plan
from rolebus.roles.plan import MAX_TASKS, Plan, Task
from rolebus.schema import Message
from rolebus.templates import render
from rolebus.tools.tool import unrecorded_tool

# A shorter outcome is its own summary, which saves a call.
_SUMMARY_CHARS = 1000


class PlanState(Context):
    """`current` is the id of the task under way. Setting `stopped` to a reason ends the loop after that task."""

    plan: Plan = Field(default_factory=lambda: Plan(tasks=[]))
    current: int = 0
    stopped: str | None = None


# Part and Split reach the model as schemas, so their names, and any docstring, are part of the prompt.
class Part(BaseModel):
    model_config = ConfigDict(defer_build=True, json_schema_extra={"required": ["id", "instruction", "depends_on"]})

    id: int
    instruction: str
    depends_on: list[int] = []


class Split(BaseModel, defer_build=True):
    tasks: list[Part] = Field(max_length=MAX_TASKS)


def _with_parts(kept: list[Task], parts: list[Part]) -> list[Task]:
    if len(kept) + len(parts) > MAX_TASKS:
        raise ValueError(f"a plan has at most {MAX_TASKS} tasks")
    return [*kept, *(Task(action="do_task", **part.model_dump()) for part in parts)]


class SplitTask(Named):
    loop: ToolLoop = Field(exclude=True)

    async def run(self, chat: ChatState, progress: PlanState) -> None:
        replies = itertools.count()

        def tasks(split: Split) -> list[Task]:
            parts = split.tasks or [Part(id=1, instruction=chat.task)]
            # A model that has had a second try and still gives a cycle is taken to mean the order of its list.
            if next(replies):
                for place, part in enumerate(parts):
                    part.depends_on = [other.id for other in parts[:place] if other.id in part.depends_on]
            return _with_parts([], parts)

        question = render(prompts.SPLIT, tools=(await granted(self.loop.tools, None)).values())
        progress.plan = await ask_for_plan(self.llm, system_of(chat), chat.messages, speaker(), question, Split, tasks)
        progress.stopped = None


def tasks_left(progress: PlanState) -> bool:
    return progress.stopped is None and any(task.result is None for task in progress.plan.tasks)


def introduce(chat: ChatState, progress: PlanState) -> str:
    # A plan is in an order in which it can be done, so the first open task is ready.
    task = next(task for task in progress.plan.tasks if task.result is None)
    progress.current = task.id
    emit_once(Thought, f"Task {task.id} of {len(progress.plan.tasks)}: {task.instruction}")
    return render(prompts.INTRO, whole=chat.task, brief=progress.plan.task_text(task))


async def _revise_plan(tasks: list[Part], deps: PlanState) -> str:
    kept = [task for task in deps.plan.tasks if task.result is not None or task.id == deps.current]
    if taken := {task.id for task in kept} & {part.id for part in tasks}:
        raise ValueError(f"the id {min(taken)} is taken. Number the new tasks from {max(t.id for t in kept) + 1}")
    deps.plan = valid_plan(_with_parts(kept, tasks))
    return "The plan is changed. Now finish the present task."


async def _stop_plan(reason: str, deps: PlanState) -> str:
    loop = active.get()
    assert loop is not None
    deps.stopped = loop.answer = reason
    return "Stopped."


class DoTask(Named):
    loop: ToolLoop = Field(exclude=True)
    editable: bool = Field(exclude=True)

    open_ended: ClassVar[bool] = True

    async def run(self, brief: str, chat: ChatState, progress: PlanState) -> str:
        later = [task for task in progress.plan.tasks if task.result is None and task.id != progress.current]
        system = [chat.system, self.loop.system_prompt]
        tools = list(self.loop.tools)
        if self.editable:
            system += ["Later tasks:", *(f"{task.id}. {task.instruction}" for task in later)] if later else []
            tools.append(unrecorded_tool(_revise_plan, "revise_plan", prompts.REVISE_PLAN))
            tools.append(unrecorded_tool(_stop_plan, "stop_plan", prompts.STOP_PLAN))
        loop = self.loop.model_copy(update={"system_prompt": "\n".join(filter(None, system)), "tools": tools})
        return str(await loop.run(chat.messages if brief == chat.task else brief, deps=progress))


async def summarise(outcome: str, chat: ChatState, progress: PlanState) -> None:
    task = next(task for task in progress.plan.tasks if task.id == progress.current)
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


def _loop(tools: Iterable[Any] | ToolLoop) -> ToolLoop:
    return tools if isinstance(tools, ToolLoop) else ToolLoop(tools=cast("Any", tools))


def take_task(task: str, chat: ChatState) -> None:
    """A bare block works on its input, unless an earlier node has built the messages and no block has used them."""
    if not chat.messages or chat.findings:
        chat.task, chat.messages = task, [Message(task)]


class UseTools(Named):
    loop: ToolLoop = Field(exclude=True)

    open_ended: ClassVar[bool] = True

    async def run(self, chat: ChatState) -> str:
        system = "\n".join(filter(None, [chat.system, self.loop.system_prompt]))
        answer = str(await self.loop.model_copy(update={"system_prompt": system}).run(chat.messages))
        chat.findings.append(answer)
        return answer


def _with_chat(
    block: list[Any], name: str, prompt: str, variables: Mapping[str, Any] | None, opening: bool, closing: bool
) -> Flow:
    if not opening and (prompt or variables):
        raise UsageError("The prompt is rendered by the opening. With opening=False, put render_prompt(...) before it.")
    ending: list[Any] = [chat_flow.call_model, chat_flow.commit_memory] if closing else []
    start = chat_flow.opening(prompt, variables) if opening else [take_task]
    return (chat_flow.SelfContainedFlow if opening and closing else Flow)(*start, *block, *ending, name=name)


def react(
    tools: Iterable[Any] | ToolLoop = (),
    prompt: str = "",
    variables: Mapping[str, Any] | None = None,
    *,
    opening: bool = True,
    closing: bool = True,
    name: str = "ReAct",
) -> Flow:
    """The chat flow, with a tool loop before its last call.

    Args:
        tools: What the model may call, or a `ToolLoop`, which brings its own settings.
        prompt: A Jinja2 template of the system prompt, which can use `task` and the role's `name`.
        variables: Further values for the template.
        opening: Whether it starts by loading the conversation and rendering the prompt.
        closing: Whether it ends by asking for an answer, and putting that into the role's memory.
        name: The cause that other roles watch.
    """
    return _with_chat([UseTools(name="use_tools", loop=_loop(tools))], name, prompt, variables, opening, closing)


def step_driven(
    tools: Iterable[Any] | ToolLoop = (),
    prompt: str = "",
    variables: Mapping[str, Any] | None = None,
    *,
    opening: bool = True,
    closing: bool = True,
    editable: bool = True,
    name: str = "StepDriven",
) -> Flow:
    """`react`, with a plan: each of its tasks gets a tool loop.

    With `editable`, the model may change the plan or stop it. The other arguments are those of `react`.
    """
    loop = _loop(tools)
    step = Flow(introduce, DoTask(name="do_task", loop=loop, editable=editable), summarise, name="step")
    block = [SplitTask(name="split_task", loop=loop), While(tasks_left, step), gather_findings]
    return _with_chat(block, name, prompt, variables, opening, closing)

"""The model calls that choose a role's next action, and that draft a plan for a role or a flow.

Each continues the conversation in `history` as the role `name`, under the `system` messages.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from rolebus.actions.action import Action
from rolebus.actions.naming import labelled
from rolebus.llm.asking import ask, schema_of
from rolebus.llm.model import LLM
from rolebus.llm.output import parse, problems
from rolebus.llm.request import Hints
from rolebus.llm.thoughts import without_thoughts
from rolebus.llm.window import conversation
from rolebus.roles.choices import stated_choice
from rolebus.roles.plan import MAX_TASKS, Plan, Task
from rolebus.schema import Message
from rolebus.templates import render
from rolebus.text import shorten

M = TypeVar("M", bound=BaseModel)

_GREEDY = Hints(temperature=0, show_schema=False)


@functools.lru_cache(maxsize=256)
def _choice_schema(names: tuple[str, ...]) -> type[BaseModel]:
    one_of: Any = Literal[names]
    return create_model("Choice", action=(one_of, ...))


@functools.lru_cache(maxsize=256)
def _plan_schema(actions: tuple[str, ...]) -> type[BaseModel]:
    """What a model fills in: tasks without results, that can use only these actions."""
    names: Any = Literal[actions]
    task: Any = create_model(
        "Task",
        __config__=ConfigDict(json_schema_extra={"required": ["id", "action", "instruction", "depends_on"]}),
        id=(int, ...),
        action=(names, ...),
        instruction=(str, ...),
        depends_on=(list[int], []),
    )
    return create_model("Plan", tasks=(list[task], Field(min_length=1, max_length=MAX_TASKS)))


async def choose_action(
    llm: LLM,
    system: list[str],
    history: list[Message],
    name: str,
    actions: Sequence[Action],
    template: str,
    done: list[str],
) -> Action | None:
    """The next action, or None to stop. `done` names those already taken in this turn."""
    by_name = labelled(actions)
    stop = "done" if "done" not in by_name else "(done)"
    choice = _choice_schema((*by_name, stop))

    def read(reply: str) -> Action | None:
        bare = reply.strip().strip("\"'`.")
        try:
            return by_name.get(bare if bare in (*by_name, stop) else parse(reply, choice).model_dump()["action"])
        except ValueError:
            if (stated := stated_choice(without_thoughts(reply, for_value=True), list(by_name), stop)) is None:
                raise
            return by_name.get(stated)

    purposes = {label: action.describe_purpose() for label, action in by_name.items()}
    question = render(template, actions=purposes, stop=stop, done=done)
    return await ask(llm, conversation(history, name, question), system, read, _GREEDY, schema_of(choice))


async def draft_plan(
    llm: LLM,
    system: list[str],
    history: list[Message],
    name: str,
    actions: Sequence[Action],
    template: str,
    done: list[Task],
    failed: Task | None,
) -> Plan:
    """A plan that uses these actions. After a task has `failed`, it keeps those that are `done`."""
    purposes = {label: action.describe_purpose() for label, action in labelled(actions).items()}

    def tasks_of(draft: BaseModel) -> list[Task]:
        tasks = [Task(**fields) for fields in draft.model_dump()["tasks"]]
        for task in tasks:
            # The failed task is no part of the new plan, but a model that reports the failure likes to depend on it.
            if failed and all(other is task or other.id != failed.id for other in tasks):
                task.depends_on = [id for id in task.depends_on if id != failed.id]
        # A model that numbers the new tasks from 1 again means them, not the finished ones.
        kept = [task for task in done if task.id not in {new.id for new in tasks}]
        return [*(task.model_copy(update={"depends_on": []}) for task in kept), *tasks]

    error = shorten(failed.error or "", 2000) if failed else ""
    first_id = max((task.id for task in (*done, failed) if task), default=0) + 1
    question = render(template, actions=purposes, done=done, failed=failed, error=error, first_id=first_id)
    return await ask_for_plan(llm, system, history, name, question, _plan_schema(tuple(purposes)), tasks_of)


async def ask_for_plan(
    llm: LLM,
    system: list[str],
    history: list[Message],
    name: str,
    question: str,
    schema: type[M],
    tasks_of: Callable[[M], list[Task]],
) -> Plan:
    """Asks for a reply that fits `schema`, and again if `tasks_of` it are not a valid plan."""

    def read(reply: str) -> Plan:
        return valid_plan(tasks_of(parse(reply, schema)))

    return await ask(llm, conversation(history, name, question), system, read, _GREEDY, schema_of(schema))


def valid_plan(tasks: list[Task]) -> Plan:
    """Raises ValueError with what the model has to correct."""
    try:
        return Plan(tasks=tasks)
    except ValidationError as error:
        raise ValueError(problems(error)) from None

"""The model calls behind `_think` and `_plan`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ValidationError, create_model

from rolebus.actions.action import Action
from rolebus.actions.naming import labelled
from rolebus.llm.asking import ask, schema_of
from rolebus.llm.output import parse, problems
from rolebus.llm.request import Hints
from rolebus.llm.window import conversation
from rolebus.roles.plan import Plan, Task, draft_of
from rolebus.templates import render
from rolebus.text import shorten

if TYPE_CHECKING:
    from rolebus.roles.role import Role

_GREEDY = Hints(temperature=0, show_schema=False)


@functools.lru_cache(maxsize=256)
def _choice_of(names: tuple[str, ...]) -> type[BaseModel]:
    one_of: Any = Literal[names]
    return create_model("Choice", action=(one_of, ...))


async def choose_action(role: Role) -> Action | None:
    actions = labelled(role.actions)
    stop = "done" if "done" not in actions else "(done)"
    choice = _choice_of((*actions, stop))

    def read(reply: str) -> Action | None:
        name = reply.strip().strip("\"'`.")
        return actions.get(name if name in (*actions, stop) else parse(reply, choice).model_dump()["action"])

    purposes = {name: action.describe_purpose() for name, action in actions.items()}
    done = [cause for _, cause in role.rc._seat.results]
    question = render(role.think_prompt, actions=purposes, stop=stop, done=done)
    prompt = conversation(role.rc.history, role.name, question)
    return await ask(role.llm, prompt, role.system_messages(), read, _GREEDY, schema_of(choice))


async def draft_plan(role: Role, done: list[Task], failed: Task | None) -> Plan:
    actions = labelled(role.actions)
    draft = draft_of(tuple(actions))

    def read(reply: str) -> Plan:
        tasks = [Task(**fields) for fields in parse(reply, draft).model_dump()["tasks"]]
        for task in tasks:
            # The failed task is no part of the new plan, but a model that reports the failure likes to depend on it.
            if failed and all(other is task or other.id != failed.id for other in tasks):
                task.depends_on = [id for id in task.depends_on if id != failed.id]
        # A model that numbers the new tasks from 1 again means them, not the finished ones.
        kept = [task for task in done if task.id not in {new.id for new in tasks}]
        try:
            return Plan(tasks=[*(task.model_copy(update={"depends_on": []}) for task in kept), *tasks])
        except ValidationError as error:
            raise ValueError(problems(error)) from None

    question = render(
        role.plan_prompt,
        actions={name: action.describe_purpose() for name, action in actions.items()},
        done=done,
        failed=failed,
        error=shorten(failed.error or "", 2000) if failed else "",
        first_id=max((task.id for task in (*done, failed) if task), default=0) + 1,
    )
    prompt = conversation(role.rc.history, role.name, question)
    return await ask(role.llm, prompt, role.system_messages(), read, _GREEDY, schema_of(draft))

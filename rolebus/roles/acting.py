"""The default `_act`: what an action is given, and how its result becomes a message."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from rolebus.actions.action import Action
from rolebus.actions.inputs import RunParameter, return_types
from rolebus.errors import UsageError
from rolebus.schema import ALL, Message, as_text, build
from rolebus.tools import Execution

if TYPE_CHECKING:
    from rolebus.roles.context import RoleContext


def _text(action: Action, rc: RoleContext) -> str:
    if rc.task is not None and rc.plan is not None:
        failed = rc._failing
        # An action that runs code would take the failure's text for code.
        runs_code = failed and (failed.action == rc.task.action or Execution in return_types(action.run))
        return rc.plan.task_text(rc.task, None if runs_code else failed)
    if results := rc._seat.results:
        return results[-1][0].content
    if len(rc.news) == 1:
        return rc.news[0].content
    return "\n\n".join(f"{message.sent_from or 'User'}: {message.content}" for message in rc.news)


def _supply(need: RunParameter, rc: RoleContext) -> Any:
    if need.kind == "history":
        return rc.memory.get() if rc.task is None else [*rc.memory.get(), Message(rc.task.instruction)]
    if need.kind == "message":
        results = rc._seat.results
        return results[-1][0] if results else rc.news[-1] if rc.news else None
    return rc.memory._payload(need.models) if need.kind == "payload" else None


def arguments(action: Action, rc: RoleContext) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args: tuple[Any, ...] = ()
    kwargs = {}
    for need in action.run_parameters():
        value = _text(action, rc) if need.kind == "text" else _supply(need, rc)
        if value is None and need.has_default:
            continue
        if value is None and not need.may_be_none:
            raise UsageError(_lack(action, need, rc._seat.name))
        if need.positional:
            args = (value,)
        else:
            kwargs[need.name] = value
    return args, kwargs


def _lack(action: Action, need: RunParameter, role: str) -> str:
    where = f'{action.name}.run needs "{need.name}"'
    if need.kind != "payload":
        return f"{where}, which {role} cannot supply. Give it a default, annotate it with a model, or override _act."
    models = " or ".join(model if isinstance(model, str) else model.__name__ for model in need.models)
    return f"{where}, but {role} remembers no {models}. Add the action that returns one to its watch or sees."


def keep(result: object, rc: RoleContext) -> Message | None:
    """What the role says for an action's result. It enters memory once, however often it is kept."""
    seat = rc._seat
    if result is None:
        return None
    if seat.results and seat.results[-1][0] is result:
        return seat.results[-1][0]
    cause, speaker, memory = seat.doing(), seat.role.profile or seat.name, rc.memory
    if type(result) is str:
        if memory._due is not None:
            memory._settle()
        said = _draft(result, None, speaker, seat.name, cause)
        memory._due = said, result, speaker, cause
        seat.results.append((said, cause))
        return said
    said = result if isinstance(result, Message) else _draft(*_text_of(result, cause), speaker, seat.name, cause)
    seat.results.append((said, cause))
    if id(said) not in seat.sent and not said.id:
        memory._put(said, seat.note(said, len(memory)))
    return said


def _text_of(result: object, cause: str) -> tuple[str, object]:
    """With its payload, if it is one."""
    if not isinstance(result, str | BaseModel | dict | list | tuple | int | float):
        raise UsageError(
            f"{cause} returned a {type(result).__name__}. "
            "An action returns text, a pydantic model, a dict, a Message or None."
        )
    return as_text(result), result if isinstance(result, BaseModel | dict) else None


def _draft(content: str, payload: object, speaker: str, sender: str, cause: str) -> Message:
    values = {
        "content": content,
        "role": speaker,
        "cause_by": cause,
        "sent_from": sender,
        "send_to": {ALL},
        "instruct_content": payload,
        "id": "",
    }
    draft: Message = build(Message, values)
    return draft

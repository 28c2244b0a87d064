"""What the default `_act` gives an action, as its signature asks."""

from typing import Any

from rolebus.actions.action import Action
from rolebus.actions.inputs import RunParameter, return_types
from rolebus.errors import UsageError
from rolebus.roles.context import RoleContext
from rolebus.schema import Message
from rolebus.tools.sandbox import Execution


def arguments(action: Action, rc: RoleContext) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args: tuple[Any, ...] = ()
    kwargs = {}
    for parameter in action.run_parameters():
        value = _text(action, rc) if parameter.kind == "text" else _value(parameter, rc)
        if value is None and parameter.has_default:
            continue
        if value is None and not parameter.may_be_none:
            raise UsageError(_lack(action, parameter, rc.role.name))
        if parameter.positional:
            args = (value,)
        else:
            kwargs[parameter.name] = value
    return args, kwargs


def _text(action: Action, rc: RoleContext) -> str:
    if rc.task is not None and rc.plan is not None:
        failed = rc.failed_code
        # An action that runs code would take the failure's text for code.
        runs_code = failed and (failed.action == rc.task.action or Execution in return_types(action.run))
        return rc.plan.task_text(rc.task, None if runs_code else failed)
    if rc.results:
        return rc.results[-1][0].content
    if len(rc.news) == 1:
        return rc.news[0].content
    return "\n\n".join(f"{message.sent_from or 'User'}: {message.content}" for message in rc.news)


def _value(parameter: RunParameter, rc: RoleContext) -> Any:
    if parameter.kind == "history":
        return rc.memory.get() if rc.task is None else [*rc.memory.get(), Message(rc.task.instruction)]
    if parameter.kind == "message":
        return rc.results[-1][0] if rc.results else rc.news[-1] if rc.news else None
    return rc.memory.latest_payload(parameter.models) if parameter.kind == "payload" else None


def _lack(action: Action, parameter: RunParameter, role: str) -> str:
    where = f'{action.name}.run needs "{parameter.name}"'
    if parameter.kind != "payload":
        return f"{where}, which {role} cannot supply. Give it a default, annotate it with a model, or override _act."
    models = " or ".join(model if isinstance(model, str) else model.__name__ for model in parameter.models)
    advice = "Add the action that returns one to its watch or sees, and start a new run."
    return f"{where}, but {role} remembers no {models}. {advice}"

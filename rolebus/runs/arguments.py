"""The arguments of `Team.run`, and the forms in which a run's options hold them."""

import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict

from rolebus.actions.action import Action
from rolebus.errors import UsageError
from rolebus.files.attachments import Attachments
from rolebus.runtime.options import CausedBy
from rolebus.schema import Message, address, as_message

Until = Callable[[Message], object] | type[Action] | Action | str


class RunArguments(TypedDict, total=False):
    run_id: str | None
    until: Until | None
    answers: Mapping[str, str] | str | None
    follow_up: str | Message | None
    attachments: Attachments
    ask_again: bool
    listen: bool


def until_test(until: Until | None) -> Callable[[Message], object] | None:
    if isinstance(until, type | Action | str):
        return CausedBy(address(until))
    if until is not None and (not callable(until) or inspect.iscoroutinefunction(until)):
        raise UsageError(f"until is an action, or a plain function of one message; got {until!r}.")
    return until


def addressed(idea: str | Message, send_to: object) -> Message:
    message = as_message(idea)
    return message.model_copy(update={"send_to": send_to}) if send_to else message


def running_script() -> dict[str, Any] | None:
    """The script that is running, from which `rolebus resume` can get the team again."""
    main = sys.modules.get("__main__")
    path = getattr(main, "__file__", "") if getattr(main, "__spec__", None) is None else ""
    return {"script": str(Path(path).resolve()), "cwd": str(Path.cwd())} if path.endswith(".py") else None

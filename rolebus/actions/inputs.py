"""What an action's `run` asks for, read from its signature."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from rolebus.schema import Message

ParameterKind = Literal["history", "text", "message", "payload", "unknown"]


@dataclass(frozen=True, slots=True)
class RunParameter:
    """One parameter of `run`. If its `kind` is "payload", it takes one of the `models`, by class or by name."""

    name: str
    kind: ParameterKind
    positional: bool
    models: tuple[type | str, ...] = ()
    has_default: bool = False
    may_be_none: bool = False
    # The members of its annotation, without None.
    options: tuple[Any, ...] = ()


def _alternatives(annotation: Any, scope: dict[str, Any]) -> list[Any]:
    """The members of a union. A class that is local to a function cannot be looked up, and stays a name."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            holder = types.SimpleNamespace(__annotations__={"value": annotation})
            annotation = typing.get_type_hints(holder, scope)["value"]
        except (NameError, AttributeError, TypeError, SyntaxError):
            inner = annotation.strip("'\"")
            if inner.startswith("Optional[") and inner.endswith("]"):
                inner = f"{inner[9:-1]}|None"
            names = [part.strip() for part in inner.split("|")]
            known = {"None": type(None), "str": str, "Message": Message}
            return [known.get(name, name) if name.isidentifier() else list for name in names]
    if typing.get_origin(annotation) is typing.Annotated:
        return _alternatives(typing.get_args(annotation)[0], scope)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [member for part in typing.get_args(annotation) for member in _alternatives(part, scope)]
    return [annotation]


def _globals(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})


def return_types(function: Callable[..., Any]) -> list[Any]:
    """The members of its return annotation."""
    return _alternatives(inspect.signature(function).return_annotation, _globals(function))


def _kind(options: tuple[Any, ...], is_first: bool) -> ParameterKind:
    if options == (Message,):
        return "message"
    if options and all(isinstance(o, str) or (isinstance(o, type) and issubclass(o, BaseModel)) for o in options):
        return "payload"
    if is_first and not all((typing.get_origin(o) or o) in (int, float, bool, dict) for o in options):
        return "text" if options == (str,) else "history"
    return "unknown"


@functools.lru_cache(maxsize=4096)
def parameters_of(run: Callable[..., Any], method: bool = True) -> tuple[RunParameter, ...]:
    """Those that a role or a flow has to supply. With `method`, the first is `self`."""
    found = []
    scope = _globals(run)
    for place, parameter in enumerate(list(inspect.signature(run).parameters.values())[method:]):
        if parameter.kind is parameter.VAR_KEYWORD or (place and parameter.kind is parameter.VAR_POSITIONAL):
            continue
        members = _alternatives(parameter.annotation, scope)
        options = tuple(option for option in members if option is not type(None))
        kind, has_default = _kind(options, is_first=place == 0), parameter.default is not parameter.empty
        if kind != "unknown" or not has_default:
            positional = place == 0 and parameter.kind is not parameter.KEYWORD_ONLY
            models, optional = options if kind == "payload" else (), type(None) in members
            found.append(RunParameter(parameter.name, kind, positional, models, has_default, optional, options))
    return tuple(found)

"""Reads the name, the docstring and the parameters of whatever can be called: a function, a partial or an object."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from rolebus.tools.docstrings import description


def _layers(function: Any) -> list[Any]:
    """The partials from the outside in, and last what they call."""
    return [function, *_layers(function.func)] if isinstance(function, functools.partial) else [function]


def name_of(function: Callable[..., Any]) -> str:
    layers = _layers(function)
    return next((each.__name__ for each in layers if hasattr(each, "__name__")), type(layers[-1]).__name__)


def doc_of(function: Callable[..., Any]) -> str:
    *partials, plain = _layers(function)
    doc, call = inspect.getdoc(plain) or "", type(plain).__call__
    if inspect.isfunction(call) and call.__doc__ and not isinstance(plain, type):
        # The arguments in the docstring of its class are those of the constructor.
        doc = f"{description(doc)}\n{inspect.getdoc(call)}"
    return next((inspect.cleandoc(own) for each in partials if (own := vars(each).get("__doc__"))), doc)


def open_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those that a caller still has to give, or may, by name. What a partial has bound is settled."""
    *partials, plain = _layers(function)
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    # A new partial, since `update_wrapper` makes one show the whole signature of its function.
    bound = functools.partial(plain, *(value for each in reversed(partials) for value in each.args))
    settled = {"self", *(key for each in partials for key in each.keywords)}
    found = {}
    for key, parameter in inspect.signature(bound, **options).parameters.items():
        if key not in settled and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise TypeError(f"{key} can only be given by position")
            found[key] = parameter
    return found


def type_of(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """Looked up for each parameter apart, since the others may have types that only a type checker imports."""
    if parameter.annotation is parameter.empty:
        return Any
    plain = inspect.unwrap(_layers(function)[-1])
    module = sys.modules.get(getattr(plain, "__module__", ""))
    scope = getattr(plain, "__globals__", None) or getattr(module, "__dict__", {})
    holder = types.SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["value"]
    except (NameError, AttributeError, SyntaxError) as error:
        raise TypeError(f"the type of {parameter.name} must exist at the top of its module, but {error}") from None


def annotated_text(kind: Any) -> str | None:
    """The description in `Annotated[..., "text"]` or `Annotated[..., Doc("text")]`, also beside `| None`."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return next(filter(None, map(annotated_text, parts)), None)
    notes = [getattr(note, "documentation", note) for note in parts[1:]] if origin is typing.Annotated else []
    return " ".join(word for note in notes if isinstance(note, str) for word in note.split()) or None


class WithItems(GenerateJsonSchema):
    """OpenAI refuses an array without `items`, which a tuple's schema lacks."""

    def tuple_schema(self, schema: Any) -> dict[str, Any]:
        return {"items": {}} | super().tuple_schema(schema)

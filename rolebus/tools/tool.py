"""`Tool`: a function that a model can call."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, overload

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from rolebus.errors import UsageError
from rolebus.ledger.packing import digest
from rolebus.llm.output import outline, problems
from rolebus.runtime.people import ask_user
from rolebus.runtime.threads import in_thread
from rolebus.text import data_url
from rolebus.tools import docstrings, signatures

_DECORATING = object()
_NAME = re.compile("[A-Za-z0-9_-]{1,64}")


def tool_name(name: str) -> str:
    """The name in a form that every server takes. Two names in another script never become one."""
    plain = re.sub("[^A-Za-z0-9_-]+", "_", name)
    return plain[:64] if name.isascii() and len(plain) <= 64 else f"{plain[:50]}_{digest(name, 3)}"


@dataclass(frozen=True, slots=True)
class Image:
    """An image's bytes and media type. Return one from a tool, and the model sees it in the next request."""

    data: bytes = field(repr=False)
    media_type: str = "image/png"

    def url(self) -> str:
        return data_url(self.data, self.media_type)


@dataclass(frozen=True, eq=False)
class Tool:
    """A function as a model sees it. Calling it calls the function, as if it had not been decorated.

    It is made by `tool`, which explains the fields. `parameters` is the JSON schema of its arguments.
    """

    name: str
    description: str
    parameters: dict[str, Any] = field(repr=False)
    safe_to_repeat: bool = False
    needs_approval: bool = False
    function: Callable[..., Any] = field(kw_only=True, repr=False)
    # From the model's arguments to the function's. Raises ValueError with what the model has to correct.
    check_arguments: Callable[[dict[str, Any]], dict[str, Any]] = field(kw_only=True, repr=False, default=dict)
    takes_deps: bool = field(kw_only=True, repr=False, default=False)
    # An action, a role or a team. If it is cut off, entering it again serves its own calls from the record.
    nested: bool = field(kw_only=True, repr=False, default=False)
    # False for the loop's own tools, which act on the loop and so must run each time that their turn is entered.
    recorded: bool = field(kw_only=True, repr=False, default=True)
    # For a tool that changes files: from the function's arguments to a diff, for the person who approves the call.
    preview: Callable[..., str] | None = field(kw_only=True, repr=False, default=None)

    def __post_init__(self) -> None:
        if not self.name.isascii():
            if self.name not in self.description:
                object.__setattr__(self, "description", f"{self.name}: {self.description}".strip())
            object.__setattr__(self, "name", tool_name(self.name))
        if not _NAME.fullmatch(self.name):
            raise UsageError(
                f'"{self.name}" cannot name a tool. Use tool(name=...) with up to 64 letters, digits, _ or -.'
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, owner: object, kind: type) -> Tool:
        if owner is None:
            return self
        flags = {"safe_to_repeat": self.safe_to_repeat, "needs_approval": self.needs_approval}
        return tool(self.function.__get__(owner), name=self.name, description=self.description, **flags)

    def __deepcopy__(self, memo: object) -> Tool:
        return self

    async def invoke(self, arguments: dict[str, Any], deps: Any) -> Any:
        bound = functools.partial(self.function, **arguments, **({"deps": deps} if self.takes_deps else {}))
        outcome = bound() if inspect.iscoroutinefunction(self.function) else await in_thread(bound)
        if inspect.isasyncgen(outcome):
            return [item async for item in outcome]
        if inspect.isgenerator(outcome):
            return await in_thread(lambda: list(outcome))
        return await outcome if inspect.isawaitable(outcome) else outcome


class Toolset:
    """Tools that are found when a run needs them."""

    async def list_tools(self) -> list[Tool]:
        raise NotImplementedError

    def __deepcopy__(self, memo: object) -> Toolset:
        return self


def _parse_json_strings(arguments: dict[str, Any], error: ValidationError) -> bool:
    """Parses, in place, each string that was given where an object or a list belongs. True if there was one."""
    changed = False
    for item in error.errors():
        holder: Any = arguments
        for key in item["loc"]:
            try:
                value = holder[key]
            except (LookupError, TypeError):
                continue
            if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
                try:
                    holder[key], changed = json.loads(value), True
                except (ValueError, RecursionError):
                    break
            holder = holder[key]
    return changed


def from_function(function: Callable[..., Any], name: str | None = None, doc: str | None = None) -> Tool:
    name = name or signatures.name_of(function)
    own_doc = signatures.doc_of(function)
    fields: dict[str, Any] = {}
    # Parameters for which the function has no default, or only a Field(...).
    filled: set[str] = set()
    try:
        parameters = signatures.open_parameters(function)
        described = docstrings.parameter_descriptions(own_doc or doc or "", parameters)
        for place, (key, parameter) in enumerate(parameters.items()):
            if key != "deps":
                kind = signatures.type_of(parameter, function)
                text = signatures.annotated_text(kind) or described.get(key)
                notes: Any = {"description": text} if text else {}
                default = ... if parameter.default is parameter.empty else parameter.default
                if isinstance(default, FieldInfo):
                    kind, default = Annotated[kind, default], default.default
                if parameter.default is parameter.empty or default is not parameter.default:
                    filled.add(f"p{place}")
                # By alias, so that a parameter may be called json, schema or _private.
                fields[f"p{place}"] = kind, Field(default, alias=key, **notes)
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = json.loads(outline(model.model_json_schema(schema_generator=signatures.WithItems)))
    except (NameError, TypeError, ValueError, PydanticUserError) as error:
        raise UsageError(f"{name} cannot be a tool, since a model cannot give its parameters: {error}") from None

    def check(arguments: dict[str, Any]) -> dict[str, Any]:
        while True:
            # As JSON, in which a strict model takes text for an enum or a date, and a list for a tuple.
            written = json.dumps(arguments)
            try:
                given = model.model_validate_json(written)
            except ValidationError as error:
                if not _parse_json_strings(arguments := json.loads(written), error):
                    raise ValueError(problems(error)) from None
            else:
                return {
                    str(model.model_fields[key].alias): getattr(given, key) for key in given.model_fields_set | filled
                }

    description = docstrings.description(own_doc if doc is None else doc)
    return Tool(name, description, schema, function=function, check_arguments=check, takes_deps="deps" in parameters)


@overload
def tool(
    function: Any, /, *, name: str = ..., description: str = ..., safe_to_repeat: bool = ..., needs_approval: bool = ...
) -> Tool: ...


@overload
def tool(
    *, name: str = ..., description: str = ..., safe_to_repeat: bool = ..., needs_approval: bool = ...
) -> Callable[[Callable[..., Any] | Callable[..., Awaitable[Any]]], Tool]: ...


def tool(function: Any = _DECORATING, /, **options: Any) -> Any:
    """Describes a function, an action, a role or a team to a model, or gives a tool other options.

    The schema comes from type hints and the docstring. A parameter named `deps` is not the model's to give, nor is
    one that `functools.partial` has bound.

    Args:
        function: What the model may call. Without it, the result is a decorator.
        name: What the model calls it. By default the function's name.
        description: What the model is told of it. By default the docstring, up to its arguments.
        safe_to_repeat: Whether a call that failed or was cut off may simply run again.
        needs_approval: Whether a person is asked before each call.
    """
    if function is _DECORATING:
        return functools.partial(tool, **options)
    if isinstance(function, Tool):
        made = function
    elif isinstance(function, functools.partial) and isinstance(whole := function.func, Tool):
        bound = from_function(functools.partial(whole.function, *function.args, **function.keywords), whole.name)
        kept = ("description", "safe_to_repeat", "needs_approval", "nested", "recorded")
        preview = whole.preview and functools.partial(whole.preview, *function.args, **function.keywords)
        made = dataclasses.replace(bound, preview=preview, **{key: getattr(whole, key) for key in kept})
    elif hasattr(function, "as_tool"):
        made = (function() if isinstance(function, type) else function).as_tool()
    elif callable(function):
        made = from_function(function, options.get("name"))
        if function is ask_user:
            options = {"description": "Asks the user a question, and gives the answer.", "recorded": False, **options}
    else:
        raise UsageError(f"A tool is a function, an action, a role or a team; got {function!r}.")
    return dataclasses.replace(made, **options)


def unrecorded_tool(function: Callable[..., Any], name: str, doc: str) -> Tool:
    return dataclasses.replace(from_function(function, name, doc), recorded=False)


def nested_tool(function: Callable[..., Any], name: str, doc: str) -> Tool:
    made = from_function(function, re.sub("[^A-Za-z0-9_-]", "_", name)[:64] if name.isascii() else name, doc)
    return dataclasses.replace(made, safe_to_repeat=True, nested=True)

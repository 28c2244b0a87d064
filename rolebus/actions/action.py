"""`Action`: one unit of work."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform, overload

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from rolebus.actions.inputs import RunParameter, parameters_of
from rolebus.actions.labels import without_own_name
from rolebus.errors import UsageError
from rolebus.fields import Converted, given
from rolebus.llm.asking import ask, ask_as_given
from rolebus.llm.model import INHERITED, LLM, as_llm
from rolebus.llm.window import conversation
from rolebus.runtime import gate
from rolebus.runtime.context import current_scope
from rolebus.runtime.effects import run_once
from rolebus.schema import Message, as_message
from rolebus.text import suggestion, whole_characters
from rolebus.tools.tool import Tool, nested_tool

M = TypeVar("M", bound=BaseModel)

_FLAGS = ("recorded", "safe_to_repeat")


def _has_llm(value: Any) -> bool:
    """As MetaGPT's `Config` and `Context` have."""
    return hasattr(getattr(value, "config", value), "llm")


class Component(BaseModel):
    """What roles and actions share: identity, plain attributes, and an `llm` that may be left to others."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="allow", defer_build=True)

    llm: Converted[LLM, LLM | str | os.PathLike[str] | None] = Field(default=given(INHERITED), exclude=True, repr=False)

    # The arguments that it was built with, so that one that joins a run can be built again after a restart.
    __slots__ = ("built_with",)
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    if TYPE_CHECKING:
        built_with: ClassVar[tuple[tuple[Any, ...], dict[str, Any]]]
    else:

        def __new__(cls, /, *args, **kwargs):
            part = super().__new__(cls)
            object.__setattr__(part, "built_with", (args, kwargs))
            return part

    def __copy__(self) -> Self:
        object.__setattr__(twin := super().__copy__(), "built_with", self.built_with)
        return twin

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        object.__setattr__(twin := super().__deepcopy__(memo), "built_with", self.built_with)
        return twin

    @model_validator(mode="wrap")
    @classmethod
    def _catch_misspellings(cls, fields: Any, build: Callable[[Any], Self]) -> Self:
        for name in fields.keys() - cls.model_fields.keys() if isinstance(fields, dict) else ():
            nearest = ' Did you mean "llm"?' if name == "model" else suggestion(name, cls.model_fields, cutoff=0.85)
            if name in ("config", "context") and _has_llm(fields[name]):
                nearest = ' Give the model as "llm".'
            # A subclass may read an argument of its own; the plain class would only ignore it.
            if nearest or (Component in cls.__bases__ and name not in _FLAGS):
                raise UsageError(f'{cls.__name__} has no field "{name}".{nearest}')
        part = build(fields)
        part.__dict__["llm"] = as_llm(part.llm)
        return part

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, as_llm(value) if name == "llm" else value)

    def inner_objects(self, top: object) -> dict[str, Any]:
        """What is saved with it, as part of the role `top`, besides what its attributes hold."""
        return {}

    def is_saved_with(self, top: object) -> bool:
        """Whether its attributes are saved with the role or environment that holds it."""
        return True

    def system_messages(self) -> list[str]:
        """The persona of the role at work, if there is one."""
        scope = current_scope()
        return [scope.turn.role.render_persona(scope.run.options.setting)] if scope else []

    @overload
    async def _aask(self, prompt: str, system_msgs: Sequence[str] | None = None) -> str: ...

    @overload
    async def _aask(self, prompt: str, system_msgs: Sequence[str] | None = None, *, output: type[M]) -> M: ...

    async def _aask(
        self, prompt: str, system_msgs: Sequence[str] | None = None, *, output: type[M] | None = None
    ) -> str | M:
        """Asks the model in effect, as the role at work.

        Args:
            prompt: The question. It is never shortened.
            system_msgs: System messages, after the role's persona.
            output: A pydantic model, to get a validated instance of it instead of text.
        """
        extra = [system_msgs] if isinstance(system_msgs, str) else system_msgs or ()
        prompt = whole_characters(prompt) if isinstance(prompt, str) else prompt
        return await ask_as_given(self.llm, prompt, [*self.system_messages(), *extra], output)


def flag_of(action: Action, name: str, default: bool) -> bool:
    """A setting that may be a class attribute, a field or an argument. A plain getattr is slow to miss on a model."""
    held = action.__pydantic_extra__ or action.__dict__
    return bool(held.get(name, action.__dict__.get(name, type(action).__class_flags__.get(name, default))))


def _as_step(run: Callable[..., Any]) -> Callable[..., Any]:
    """Has `run` pass the gate whoever calls it, so that a role's own `_act` needs to do nothing for that."""

    async def awaited(self: Action, *args: Any, **kwargs: Any) -> Any:
        outcome = run(self, *args, **kwargs)
        return await outcome if inspect.isawaitable(outcome) else outcome

    body = run if inspect.iscoroutinefunction(run) else awaited

    @functools.wraps(run)
    async def step(self: Action, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope()
        if scope is None or scope.action is self:
            return await body(self, *args, **kwargs)
        flagged = self.__class_flags__ or self.__pydantic_extra__ or "recorded" in self.__dict__
        if flagged and flag_of(self, "recorded", False):
            repeat = flag_of(self, "safe_to_repeat", False)
            return await run_once(self.address_name(), functools.partial(body, self), args, kwargs, repeat, action=self)
        return await gate.act(scope, self, self.address_name(), body, args, kwargs)

    step.is_step = True  # type: ignore[attr-defined]
    return step


async def _follow_instruction(self: Action, history: Sequence[Message] | Message | str = ()) -> str:
    if not self.instruction:
        raise UsageError(f"The action {self.name} has nothing to do. Give it an instruction, or a run method.")
    messages = [as_message(history)] if isinstance(history, str | Message) else history
    scope = current_scope()
    prompt = conversation(messages, scope.turn.name if scope else "", self.instruction)
    return without_own_name(await ask(self.llm, prompt, self.system_messages(), str))


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


@dataclass_transform(kw_only_default=True, field_specifiers=(Field, PrivateAttr))
class _ActionType(ModelMetaclass):
    """Lets a class stand for its instance beside `>>`, as it does in a role's actions."""

    def __rshift__(cls, other: Any) -> Action:
        return Action.__rshift__(cls(), other)

    def __rrshift__(cls, other: Any) -> Action:
        return Action.__rrshift__(cls(), other)


class Action(Component, metaclass=_ActionType):
    """One unit of work. Subclass it and write `async def run`, with any signature; or give an `instruction`.

    Args:
        name: What watchers know a plain `Action` by. For a subclass, they use the name of the class.
        desc: What it is for, as told to a model that chooses among actions.
        instruction: What the model is to do with the history, if there is no `run` of your own.
        llm: An `LLM` or a model's name. The default is the role's.
    """

    name: str = ""
    desc: str = ""
    instruction: str = ""

    __class_flags__: ClassVar[dict[str, bool]] = {}

    if not TYPE_CHECKING:
        recorded: ClassVar[bool]
        safe_to_repeat: ClassVar[bool]
        run = _as_step(_follow_instruction)
    else:
        # With `recorded = True`, a finished run of the action is never repeated: a resumed turn gets what it returned.
        recorded: bool = False
        # Unless this is True, a person decides whether a recorded action that was cut off runs again.
        safe_to_repeat: bool = False

        async def run(self, *args: Any, **kwargs: Any) -> Any:
            """Does the work. A role passes what the signature asks for: text, a payload, a message or its history."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        if isinstance(inspect.getattr_static(cls, "run"), staticmethod | classmethod):
            raise UsageError(f"{cls.__name__}.run must be an ordinary method: async def run(self, ...).")
        cls.__class_flags__ = {name: getattr(cls, name) for name in _FLAGS if hasattr(cls, name)}
        if not getattr(cls.run, "is_step", False):
            cls.run = _as_step(cls.run)  # type: ignore[method-assign]

    @model_validator(mode="after")
    def _name_by_class(self) -> Self:
        self.__dict__["name"] = self.name or type(self).__name__
        return self

    def address_name(self) -> str:
        kind = type(self)
        return self.name if kind is Action else kind.__name__

    def run_parameters(self) -> tuple[RunParameter, ...]:
        return parameters_of(type(self).run)

    def sub_actions(self) -> Sequence[Action]:
        """The actions that it is made of. Their fields are saved like its own."""
        return ()

    def identity_key(self) -> object:
        """What two actions of one name must share to be the same action."""
        return self.instruction if type(self) is Action else type(self)

    def __rshift__(self, other: Any) -> Action:
        return _flow(self, other)

    def __rrshift__(self, other: Any) -> Action:
        return _flow(other, self)

    def describe_purpose(self) -> str:
        """One line for a model that chooses among actions."""
        own_doc = "" if type(self) is Action else inspect.cleandoc(type(self).__doc__ or "")
        return " ".join((self.desc or self.instruction or own_doc.partition("\n\n")[0]).split())

    def as_tool(self) -> Tool:
        async def on_text(task: str) -> Any:
            return await self.run([Message(task)])

        wants_history = any(need.kind == "history" for need in self.run_parameters())
        return nested_tool(
            on_text if wants_history else self.run, self.name, f"{self.describe_purpose()}\n{self.run.__doc__ or ''}"
        )

    def __str__(self) -> str:
        return self.name


def _flow(first: Any, second: Any) -> Action:
    """What `>>` gives. A flow is an action from a layer above, so it is found by name, when it is first wanted."""
    flow: Action = importlib.import_module("rolebus.flows.flow").joined(first, second)
    return flow


class Named(Action):
    """An action that goes by its `name`, so that the name of a private class reaches no trace and no ledger."""

    def address_name(self) -> str:
        return self.name


class UserRequirement(Action):
    """The cause of the user's idea, and what a role watches unless it says otherwise."""

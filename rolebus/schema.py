"""The message, and the plain values that describe a run."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum, StrEnum
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator
from pydantic_core import to_json

from rolebus.errors import UsageError
from rolebus.snapshot import snapshot
from rolebus.text import whole_characters

__all__ = ["AnyOf", "Message", "Question", "StopReason", "Usage"]

ALL = "<all>"
NONE = "<none>"
SELF = "<self>"
_ANY = "<any of "
EVERYONE = frozenset({ALL})
USER_REQUIREMENT = "UserRequirement"
# A payload with this one key is about the message, such as which question it answers, and not a form of its text.
ENVELOPE = "<envelope>"
# An id is round:sender:sequence, so this is the first message of every run.
IDEA_ID = "0::1"


def address(thing: object) -> str:
    """The string that stands for a role or an action, given its class, an instance or that string."""
    if isinstance(thing, str):
        return thing
    if isinstance(thing, type):
        return thing.__name__
    if thing is None:
        return ""
    own = getattr(thing, "address_name", None)
    if own is None:
        raise UsageError(f"Expected a role, an action, the class of one or a name, but got {thing!r}.")
    return str(own())


def addresses(things: object) -> set[str]:
    """`address` for one thing or a collection of them."""
    if isinstance(things, str | BaseModel) or not isinstance(things, Iterable):
        things = [things]
    return {address(thing) for thing in things} - {""}


@dataclass(frozen=True, slots=True, init=False)
class AnyOf:
    """An address for sharing out work: of these roles, the one that the sender has given the fewest messages by name.

    It takes role classes, roles and names. Ties go by hire order, and the published message holds the chosen name.

    Example:
        Message("Write the parser", send_to=AnyOf(Engineer))
    """

    among: tuple[str, ...]

    def __init__(self, *roles: object) -> None:
        among = {name for given in roles for each in addresses(given) for name in choices(each) or [each]}
        if not among or among & {ALL, NONE, SELF}:
            raise UsageError(f"AnyOf takes role classes, roles or names, such as AnyOf(Engineer); got {roles!r}.")
        object.__setattr__(self, "among", tuple(sorted(among)))

    def address_name(self) -> str:
        return f"{_ANY}{json.dumps(self.among, ensure_ascii=False)}>"


def choices(name: str) -> list[str]:
    """The names and classes in the address of an `AnyOf`. Any other address has none."""
    if not (name.startswith(f'{_ANY}["') and name.endswith('"]>')):
        return []
    try:
        return [str(each) for each in json.loads(name[len(_ANY) : -1])]
    except (ValueError, RecursionError):
        return []


def _in_order(data: Any, found: list[object]) -> Any:
    """The data with its sets as sorted lists. Their own order differs between processes, and so would a prompt."""
    if isinstance(data, set | frozenset):
        found.append(data)
        return sorted(data, key=repr)
    if isinstance(data, BaseModel):
        return _in_order(data.model_dump(), found)
    if isinstance(data, dict):
        return {key if type(key) is str else _key(key): _in_order(item, found) for key, item in data.items()}
    return [_in_order(item, found) for item in data] if isinstance(data, list | tuple) else data


def _plain(value: Any) -> Any:
    """What stands for a value that JSON lacks. A dataclass without `__str__` shows the fields that its repr does."""
    kind: Any = type(value)
    if is_dataclass(kind) and kind.__str__ is object.__str__:
        return _in_order({each.name: getattr(value, each.name) for each in fields(value) if each.repr}, [])
    if isinstance(value, Enum):
        return _in_order(value.value, [])
    # The text of an array leaves out its middle. A long double stays one in a list.
    is_numpy = kind.__module__.partition(".")[0] == "numpy" and hasattr(value, "tolist")
    if is_numpy and value.dtype.kind in "Mm":
        return value.astype(str).tolist()
    return _in_order(plain, []) if is_numpy and type(plain := value.tolist()) is not kind else str(value)


def _key(key: Any) -> Any:
    plain = key if isinstance(key, str | int | float | None) else _plain(key)
    return plain if isinstance(plain, str | int | float | None) else str(key)


def as_text(value: object) -> str:
    """What a reader sees of a payload: a model's own `__str__` if it has one, else JSON."""
    if isinstance(value, str) or (isinstance(value, BaseModel) and type(value).__str__ is not BaseModel.__str__):
        return str(value)
    sets: list[object] = []
    ordered = _in_order(value, sets)
    if isinstance(value, BaseModel):
        return to_json(ordered, fallback=_plain).decode() if sets else value.model_dump_json(fallback=_plain)
    return json.dumps(ordered, ensure_ascii=False, default=_plain)


class Message(BaseModel):
    """What roles say. It can be changed until it is published; the published copy has an `id`, and cannot.

    Args:
        content: The text. A pydantic model gives both the text and `instruct_content`.
        role: A label for the speaker, such as its profile.
        cause_by: The action that it comes from, by which watchers get it. The default is the action under way.
        sent_from: The default is the name of the role that publishes it.
        send_to: Names, roles, role classes or `AnyOf`; or "<all>", "<self>" or "<none>".
        instruct_content: The payload: a pydantic model or a dict.
    """

    model_config = ConfigDict(extra="forbid", validate_assignment=True, defer_build=True)

    content: str = ""
    role: str = "user"
    cause_by: str = ""
    sent_from: str = ""
    send_to: set[str] = Field(default_factory=lambda: {ALL})
    instruct_content: Any = None
    id: str = ""

    def __init__(self, content: str | BaseModel = "", **fields: Any) -> None:
        if not isinstance(content, str) and isinstance(content, BaseModel):
            fields.setdefault("instruct_content", content)
            content = as_text(content)
        elif type(content) is str:
            content = whole_characters(content)
        super().__init__(content=content, **fields)

    @field_validator("cause_by", "sent_from", mode="plain", json_schema_input_type=str)
    @classmethod
    def _one(cls, value: object) -> str:
        return address(value)

    @field_validator("send_to", mode="plain", json_schema_input_type=list[str])
    @classmethod
    def _many(cls, value: object) -> set[str]:
        return addresses(value) or {ALL}

    @field_validator("instruct_content")
    @classmethod
    def _data(cls, value: object) -> object:
        if value is not None and not isinstance(value, BaseModel | dict):
            raise UsageError(f"instruct_content must be a pydantic model or a dict, not {type(value).__name__}.")
        return value

    @field_serializer("send_to")
    def _sorted(self, names: set[str]) -> list[str]:
        return sorted(names)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.id:
            raise UsageError(
                f"A published message cannot be changed. Use message.model_copy(update={{{name!r}: ...}})."
            )
        super().__setattr__(name, value)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """An unpublished copy, with the fields in `update` replaced. It is always `deep`."""
        draft: Self = build(type(self), {**snapshot(self.__dict__), "send_to": set(self.send_to), "id": ""})
        for name, value in (update or {}).items():
            setattr(draft, name, value)
        return draft

    def __str__(self) -> str:
        return f"{self.role}: {self.content}"

    __repr__ = __str__


class _Payload:
    """Every reader shares a published message, so each gets its own copy of the one part that could be edited."""

    def __get__(self, message: Message | None, owner: type) -> Any:
        if message is None:
            raise AttributeError("instruct_content")
        payload = message.__dict__["instruct_content"]
        return snapshot(payload) if message.id else payload

    def __set__(self, message: Message, payload: Any) -> None:
        message.__dict__["instruct_content"] = payload


Message.instruct_content = _Payload()

_FIELDS = set(Message.model_fields)
_set_values, _set_given, _set_extra, _set_private = (
    BaseModel.__dict__[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def build(kind: Any, values: dict[str, Any]) -> Any:
    """A message from values that are known to be valid, at a fifth of the cost of `model_construct`."""
    message = object.__new__(kind)
    _set_values(message, values)
    _set_given(message, _FIELDS if kind is Message else set(values))
    _set_extra(message, None)
    _set_private(message, None)
    return message


def seal(message: Message, id: str, sender: str, cause: str) -> Message:
    """The unchangeable copy of a message that goes into transcripts and memories."""
    values = message.__dict__.copy()
    values["id"] = id
    values["sent_from"] = values["sent_from"] or sender
    values["cause_by"] = values["cause_by"] or cause
    names = values["send_to"]
    if names == EVERYONE:
        values["send_to"] = EVERYONE
    else:
        values["send_to"] = frozenset(sender if name == SELF and sender else name for name in names)
    if values["instruct_content"] is not None:
        values["instruct_content"] = snapshot(values["instruct_content"])
    sealed: Message = build(type(message), values)
    return sealed


def since_idea(memory: list[Message]) -> list[Message]:
    """From this run's idea on. Before that lie the team's earlier runs."""
    return memory[next((place for place in range(len(memory) - 1, 0, -1) if memory[place].id == IDEA_ID), 0) :]


def as_message(value: object) -> Message:
    """A message from what a caller handed over as one."""
    if isinstance(value, Message):
        return value
    if isinstance(value, str | BaseModel):
        return Message(value)
    raise UsageError(f"Expected a Message or text, but got {type(value).__name__}.")


class StopReason(StrEnum):
    """Why a run stopped. Only `completed` is a success."""

    COMPLETED = "completed"
    FAILED = "failed"
    MAX_ROUNDS = "max_rounds"
    MAX_ITERATIONS = "max_iterations"
    MAX_STEPS = "max_steps"
    TIMEOUT = "timeout"
    BUDGET = "budget"
    STALLED = "stalled"
    WAITING = "waiting"
    CANCELLED = "cancelled"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, and their cost in US dollars. `cost` is None once any part has an unknown price."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = 0.0
    by_role: dict[str, Usage] = field(default_factory=dict)

    @property
    def total_tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            None if self.cost is None or other.cost is None else round(self.cost + other.cost, 12),
        )


@dataclass(frozen=True, slots=True)
class Question:
    """Something that a role has asked a person. `data` holds the call to approve, or a suspended flow's contexts."""

    id: str
    prompt: str
    role: str
    data: Any = field(default=None, hash=False)

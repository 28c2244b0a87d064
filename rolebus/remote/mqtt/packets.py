"""The payloads of version 1, and their limits. Whatever comes from the broker is checked here first."""

from __future__ import annotations

import json
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError

from rolebus.llm.output import problems
from rolebus.text import decode

MAX_PAYLOAD_BYTES = 1_000_000

M = TypeVar("M", bound=BaseModel)
_Id = Annotated[str, Field(alias="from", pattern="^[0-9a-f]{16}$")]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class Presence(_Strict):
    """`claims` are digests of names. `gone` is a last will, after which the process may come back; `left` is final."""

    sender: _Id
    since: float = 0
    claims: list[str] = []
    gone: bool = False
    left: bool = False


class Piece(_Strict):
    sender: _Id
    at: int
    ack: int
    text: str


Post = RootModel[dict[str, Any]]


def read(kind: type[M], payload: bytes) -> M:
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"it is larger than {MAX_PAYLOAD_BYTES:,} bytes")
    try:
        return kind.model_validate_json(payload if payload[:1] == b"{" else decode(payload))
    except ValidationError as error:
        raise ValueError(problems(error)) from None


def envelope_in(line: str) -> dict[str, Any]:
    try:
        envelope = json.loads(line)
    except RecursionError:
        raise ValueError("it nests too deep") from None
    if not isinstance(envelope, dict) or not isinstance(envelope.get("type"), str):
        raise ValueError("it has no type")
    return envelope


def text_size(payload_size: int) -> int:
    """How much of a stream fits into a `Piece`, even if every character needs an escape."""
    return (payload_size - 100) // 2


def fitted(notice: dict[str, Any], size: int) -> str:
    """One that is too large for the broker loses its payload and the end of its text, and says so."""
    while len(text := json.dumps(notice)) > size:
        key = max(notice, key=lambda key: len(json.dumps(notice[key])))
        value = notice[key]
        notice = notice | {key: value[: min(len(value) // 2, size)] if isinstance(value, str) else None, "cut": True}
    return text

"""What a team must satisfy to run on a ledger on disk: fields that can be saved, and the same shape as before."""

from __future__ import annotations

import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, SecretBytes, SecretStr

from rolebus.actions.action import Part
from rolebus.actions.naming import with_parts
from rolebus.environment.routing import kinds_of
from rolebus.errors import UsageError
from rolebus.events import RunStarted
from rolebus.ledger.codec import Unsavable, encode, savable_class
from rolebus.llm.model import LLM
from rolebus.roles.fields import own_fields
from rolebus.roles.role import Role
from rolebus.text import listing

# Set up by the program, like a role's `llm`. They are fine in a field as long as no turn replaces them.
_EQUIPMENT = (Part, LLM, SecretStr, SecretBytes, type)
RULES = ("watch", "sees", "wait_for", "each")


def _plain(value: Any) -> Any:
    return sorted(value) if isinstance(value, frozenset) else value


def describe(role: Role) -> dict[str, Any]:
    """What the meaning of a run's events depends on."""
    seat = role.rc._seat
    if seat.described is None:
        rules = {name: _plain(getattr(role, name)) for name in RULES}
        seat.described = {"actions": [action.address_name() for action in role.actions], **rules}
        seat.described |= {"kinds": kinds} if (kinds := kinds_of(role)[:-1]) else {}
    return seat.described


def _shown(value: Any) -> str:
    return (listing(value) or "none") if isinstance(value, list) else str(value)


def check_match(started: RunStarted, now: dict[str, dict[str, Any]]) -> None:
    then = started.roles or {}
    changes = [f"{name} is gone" for name in then if name not in now]
    changes += [f"{name} is new" for name in now if name not in then]
    if not changes and list(then) != list(now):
        changes.append(f"the hire order was {listing(then)}, and is now {listing(now)}")
    for name in (name for name in then if name in now):
        changed = ((key, old, now[name][key]) for key, old in then[name].items() if key != "kinds")
        changes += [
            f"{name}'s {key} was {_shown(old)}, and is now {_shown(new)}" for key, old, new in changed if new != old
        ]
    if changes:
        raise UsageError(
            f'The team no longer matches the run "{started.run_id}": {"; ".join(changes[:10])}. '
            "Undo that, or start a new run. If a release has changed a ready-made team, its earlier runs cannot go on, "
            "but `rolebus show --files` gives their files."
        )


def _declared_classes(annotation: Any) -> Iterator[type]:
    origin = typing.get_origin(annotation)
    if origin is None and isinstance(annotation, type):
        yield annotation
    elif origin not in (typing.Literal, type):
        for part in typing.get_args(annotation):
            yield from _declared_classes(part)


def _equipment(value: Any) -> None:
    if not isinstance(value, _EQUIPMENT):
        raise Unsavable(f"it holds a {type(value).__name__}, which is not data")


def _check_field(owner: BaseModel, name: str) -> None:
    encode(owner.__dict__[name], other=_equipment)
    for kind in _declared_classes(type(owner).model_fields[name].annotation):
        vague = kind in (Any, object) or kind.__module__ == "collections.abc"
        if not (vague or savable_class(kind) or issubclass(kind, _EQUIPMENT)):
            raise Unsavable(f"it is declared to hold a {kind.__name__}, which is not data")


def check_fields(role: Role) -> None:
    for owner in (role, *with_parts(role.actions).values()):
        for name in own_fields(type(owner)):
            try:
                _check_field(owner, name)
            except Unsavable as error:
                raise UsageError(
                    f"{role.name}'s field {type(owner).__name__}.{name} cannot be saved in the ledger: {error}. "
                    "If a resumed run can do without it, declare it with Field(exclude=True)."
                ) from None

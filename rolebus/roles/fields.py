"""Notices which declared fields of a role and its actions have changed, and can put them back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from pydantic import BaseModel

from rolebus._snapshot import snapshot

# After a name, this marks what a list has gained at its end, so that a growing one is not recorded whole each turn.
GAINED = "+"


@functools.lru_cache(maxsize=4096)
def saved_fields(kind: type) -> tuple[tuple[str, ...], Callable[[dict[str, Any]], tuple[Any, ...]]]:
    """The names to watch on a class, and a quick reader of their values. `Field(exclude=True)` leaves one out."""
    if issubclass(kind, BaseModel):
        skipped = ("llm", "actions")
        names = tuple(name for name, field in kind.model_fields.items() if not field.exclude and name not in skipped)
        return names, itemgetter(*names)
    return ("plan",), lambda values: (values["plan"],)


def ad_hoc(prefix: str, owner: Any) -> list[str]:
    """The attributes that are not declared fields."""
    kind = type(owner)
    undeclared = owner.__dict__.keys() - kind.__pydantic_fields__.keys() - {"rc"}
    names = [name for name in undeclared if not isinstance(getattr(kind, name, None), functools.cached_property)]
    names += [*(owner.__pydantic_extra__ or ()), *(owner.__pydantic_private__ or ())]
    return [prefix + name for name in sorted(names) if name not in ("recorded", "safe_to_repeat")]


def _same(now: Any, then: Any) -> bool:
    try:
        return now is then or bool(now == then)
    except (ValueError, TypeError, RuntimeError):
        # An array compares element by element, and has no one answer.
        return False


class Holder:
    """One object's fields: as they were `built`, and as they were when last looked at."""

    __slots__ = ("built", "names", "owner", "prefix", "read", "saved")

    def __init__(self, prefix: str, owner: Any) -> None:
        self.prefix = prefix
        self.owner = owner
        self.names, self.read = saved_fields(owner.__class__)
        self.built = self.saved = snapshot(self.read(owner.__dict__))

    def note_changes(self, changes: dict[str, Any]) -> None:
        now = self.read(self.owner.__dict__)
        if _same(now, self.saved):
            return
        saved = list(self.saved)
        for place, name in enumerate(self.names):
            new, old, key = now[place], saved[place], self.prefix + name
            if type(new) is list and type(old) is list and len(new) > len(old) and _same(new[: len(old)], old):
                gained = snapshot(new[len(old) :])
                saved[place] = old + gained
                changes[key + GAINED] = changes.get(key + GAINED, []) + gained
            elif not _same(new, old):
                saved[place] = changes[key] = snapshot(new)
                changes.pop(key + GAINED, None)
        self.saved = tuple(saved)

    def since_built(self) -> dict[str, Any]:
        values = zip(self.names, self.saved, self.built, strict=True)
        return {self.prefix + name: now for name, now, then in values if not _same(now, then)}

    def put_back(self, values: tuple[Any, ...]) -> None:
        fields = self.owner.__dict__
        for name, value in zip(self.names, values, strict=True):
            if not _same(fields[name], value):
                fields[name] = snapshot(value)
        self.saved = values

    def apply(self, changes: dict[str, Any]) -> None:
        fields, saved = self.owner.__dict__, list(self.saved)
        for place, name in enumerate(self.names):
            key = self.prefix + name
            if key in changes:
                fields[name], saved[place] = snapshot(changes[key]), changes[key]
            if gained := changes.get(key + GAINED):
                fields[name] += snapshot(gained)
                saved[place] = saved[place] + gained
        self.saved = tuple(saved)

"""Notices which declared fields of a role and its actions have changed, and can put them back."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from operator import is_, itemgetter
from typing import Any

from pydantic import BaseModel

from rolebus.actions.action import Action
from rolebus.snapshot import snapshot

# After a name, this marks what a list or dict has gained at its end, so that it is not recorded whole each turn.
GAINED = "+"
_IMMUTABLE = (str, int, float, frozenset, type(None))


@functools.lru_cache(maxsize=4096)
def saved_fields(kind: type) -> tuple[tuple[str, ...], Callable[[dict[str, Any]], tuple[Any, ...]]]:
    """The names to watch on a class, and a quick reader of their values. `Field(exclude=True)` leaves one out."""
    if issubclass(kind, BaseModel):
        skipped = ("llm", "actions")
        names = tuple(name for name, field in kind.model_fields.items() if not field.exclude and name not in skipped)
        return names, itemgetter(*names)
    return ("plan",), lambda values: (values["plan"],)


@functools.lru_cache(maxsize=4096)
def own_fields(kind: type) -> tuple[str, ...]:
    """The saved fields that a subclass of Role or of Action has added."""
    from rolebus.roles.role import Role

    built_in = (Role if issubclass(kind, Role) else Action).__pydantic_fields__
    return tuple(name for name in saved_fields(kind)[0] if name not in built_in)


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


def _gain(old: Any, new: Any) -> Any:
    """What a list or a dict has gained at its end, if that is its only change."""
    if type(new) is not type(old) or type(new) not in (list, dict) or len(new) <= len(old):
        return None
    if type(new) is list:
        return new[len(old) :] if _same(new[: len(old)], old) else None
    items = list(new.items())
    return dict(items[len(old) :]) if _same(items[: len(old)], list(old.items())) else None


def _plus(old: Any, gained: Any) -> Any:
    return old + gained if type(old) is list else old | gained


def fold(log: dict[str, Any], changes: dict[str, Any]) -> None:
    """Makes `log` one set of changes that does what it and then `changes` do."""
    for key, value in changes.items():
        if not key.endswith(GAINED):
            log[key] = value
            log.pop(key + GAINED, None)
        else:
            log[key] = _plus(log[key], value) if key in log else value


def _extend(held: Any, more: Any) -> None:
    (held.extend if isinstance(held, list) else held.update)(more)


class Holder:
    """One object's fields: as they were `built`, and as they were when last looked at."""

    __slots__ = ("_originals", "built", "names", "owner", "prefix", "read", "saved")

    def __init__(self, prefix: str, owner: Any) -> None:
        self.prefix = prefix
        self.owner = owner
        self.names, self.read = saved_fields(owner.__class__)
        self._originals = self.read(owner.__dict__)
        copied = snapshot(self._originals)
        self.built = self.saved = self._originals if all(map(is_, copied, self._originals)) else copied

    def note_changes(self, changes: dict[str, Any]) -> None:
        now = self.read(self.owner.__dict__)
        if _same(now, self.saved):
            return
        saved = list(self.saved)
        for place, name in enumerate(self.names):
            new, old, key = now[place], saved[place], self.prefix + name
            if gained := snapshot(_gain(old, new)):
                saved[place] = _plus(old, gained)
                changes[key + GAINED] = _plus(changes.get(key + GAINED, type(gained)()), gained)
            elif not _same(new, old):
                saved[place] = changes[key] = snapshot(new)
                changes.pop(key + GAINED, None)
        self.saved = tuple(saved)

    def is_fixed(self) -> bool:
        """Whether no value can change in place."""
        return all(issubclass(kind, _IMMUTABLE) for kind in set(map(type, self.saved)))

    def since_built(self) -> dict[str, Any]:
        values = zip(self.names, self.saved, self.built, strict=True)
        return {self.prefix + name: now for name, now, then in values if not _same(now, then)}

    def _set(self, place: int, value: Any) -> None:
        """The object that the role was built with is changed in place, since others may share it."""
        name, value = self.names[place], snapshot(value)
        fields = self.owner.__dict__
        held = fields[name]
        contents = getattr(held, "__dict__", held)
        frozen = isinstance(held, BaseModel) and held.model_config.get("frozen")
        data = type(held) in (list, dict, set) or isinstance(held, BaseModel) or dataclasses.is_dataclass(held)
        shareable = data and not frozen and held is self._originals[place] and type(value) is type(held)
        if shareable and value is not held and isinstance(contents, list | dict | set):
            contents.clear()
            _extend(contents, getattr(value, "__dict__", value))
        else:
            fields[name] = value

    def put_back(self, values: tuple[Any, ...]) -> None:
        for place, (now, value) in enumerate(zip(self.read(self.owner.__dict__), values, strict=True)):
            if not _same(now, value):
                self._set(place, value)
        self.saved = values

    def apply(self, changes: dict[str, Any]) -> None:
        saved = list(self.saved)
        for place, name in enumerate(self.names):
            key = self.prefix + name
            if key in changes:
                saved[place] = changes[key]
                self._set(place, saved[place])
            if gained := changes.get(key + GAINED):
                held, before = self.owner.__dict__[name], saved[place]
                saved[place] = _plus(before, gained)
                if len(held) == len(before):
                    _extend(held, snapshot(gained))
                else:
                    self._set(place, saved[place])
        self.saved = tuple(saved)

"""Notices how the attributes of a role or an environment have changed, and can put them back.

It follows declared fields, plain and private attributes, and the actions, roles and plain objects that they hold.
"""

import contextlib
import os
import random
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any

from pydantic import BaseModel

from rolebus.actions.action import Component
from rolebus.edits import Edit, Edits, apply, diff, fields_of, part_of, replaces, same
from rolebus.errors import UsageError
from rolebus.ledger.codec import Unsavable, encode
from rolebus.roles.objects import Slots, generated, holds_a_key, is_plain_object, not_state, within
from rolebus.snapshot import ATOMS, snapshot


def _copied(values: dict[str, Any]) -> dict[str, Any]:
    """A value that contains itself cannot be copied or compared, so it is left as it is."""
    copies = dict(values)
    for name, value in values.items():
        with contextlib.suppress(RecursionError):
            copies[name] = snapshot(value)
    return copies


class _Tracked:
    """One object: its attribute dicts, and `copies` of them as they were last saved."""

    __slots__ = ("_held", "built", "copies", "owner", "prefix")

    def __init__(self, prefix: str, owner: Any) -> None:
        self.prefix, self.owner = prefix, owner
        # Its values before the first change that was saved.
        self.built: dict[str, Any] | None = None
        self.store(_copied(self.containers()))

    def dicts(self) -> list[Any]:
        owner = self.owner
        if not isinstance(owner, BaseModel):
            return [vars(owner) if hasattr(owner, "__dict__") and type(owner) is not random.Random else Slots(owner)]
        dicts = owner.__dict__, owner.__pydantic_extra__, owner.__pydantic_private__
        return [each for each in dicts if each is not None]

    def values(self, saved: bool = False) -> dict[str, Any]:
        skipped = not_state(type(self.owner))
        return {n: v for each in (self.copies if saved else self.dicts()) for n, v in each.items() if n not in skipped}

    def containers(self) -> dict[str, Any]:
        """The values that can hold others."""
        skipped = not_state(type(self.owner))
        return {n: v for each in self.dicts() for n, v in each.items() if type(v) not in ATOMS and n not in skipped}

    def store(self, saved: dict[str, Any]) -> None:
        """Copies the attributes, with the `saved` values in place of the present ones."""
        self.copies: list[dict[str, Any]] = []
        # The objects themselves, for a rollback: others may share one that the turn has replaced.
        self._held: dict[str, Any] = {}
        for each in self.dicts():
            self.copies.append(copy := each.copy())
            for name in saved.keys() & each.keys():
                if saved[name] is not each[name]:
                    copy[name], self._held[name] = saved[name], each[name]

    def _dict_of(self, name: str) -> Any:
        dicts = self.dicts()
        for each in dicts:
            if name in each:
                return each
        declared_private = name in getattr(self.owner, "__private_attributes__", ())
        return dicts[-1] if declared_private else dicts[0] if name.startswith("_") else dicts[:2][-1]

    def changes(self, since: dict[str, Any]) -> Edits:
        now = self.values()
        found = {name: [Edit((), "delete")] for name in since.keys() - now.keys()}
        for name, value in now.items():
            if name not in since:
                found[name] = [Edit((), "set", snapshot(value))]
            elif not same(value, since[name]) and (edits := list(diff(since[name], value))):
                found[name] = edits
        return found

    def update(self, changes: Edits, also_owner: bool) -> None:
        saved = self.values(saved=True)
        if self.built is None:
            self.built = _copied(saved)
        for name, edits in changes.items():
            try:
                for edit in (edit for edit in edits if edit.kind != "link"):
                    if also_owner:
                        apply(edit, self._dict_of(name), name, saved.get(name))
                    apply(edit, saved, name, saved.get(name))
            except (LookupError, TypeError, AttributeError):
                raise UsageError(f"The run changed a part of {self.prefix}{name} that is not there now.") from None
        self.store(saved)

    def link(self, name: str, path: list[Any]) -> None:
        held: Any = self.values()
        for step in path:
            held = part_of(held)[step]
        if same(held, self.values()[name]):
            self._dict_of(name)[name] = self._held[name] = held

    def put_back(self, values: dict[str, Any]) -> None:
        now = self.values()
        for name in now.keys() - values.keys():
            del self._dict_of(name)[name]
        for name, value in values.items():
            holder = self._dict_of(name)
            holder[name] = self._held.get(name, now[name] if name in now else snapshot(value))
            if not same(holder[name], value):
                # By small edits, since other attributes may hold parts of it.
                for edit in list(diff(holder[name], value)):
                    apply(edit, holder, name, holder[name])
        self.store(_copied(values))


class Attributes:
    """The `State` of one role or environment. A key of its edits is the path of an attribute, as in "Write.count"."""

    __slots__ = ("_copies", "_dicts", "_owner", "_tracked", "lost")

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._tracked: dict[str, _Tracked] = {}
        self.lost: set[str] = _NONE_LOST
        self._find_objects()

    def _find_objects(self) -> None:
        known = {id(each.owner): each for each in self._tracked.values()}
        queue, seen, self._tracked = [("", self._owner)], {id(self._owner)}, {}
        for prefix, owner in queue:
            tracked = self._tracked[prefix] = known.get(id(owner)) or _Tracked(prefix, owner)
            tracked.prefix = prefix
            inner = owner.inner_objects(self._owner) if isinstance(owner, Component) else {}
            for name, value in tracked.containers().items():
                if name != "actions" and not isinstance(value, Enum):
                    inner |= {
                        name + "".join(f"[{key}]" for key in path): held
                        for path, held in within(value)
                        if self._is_followed(held)
                    }
            for label, held in inner.items():
                if id(held) not in seen:
                    seen.add(id(held))
                    queue.append((f"{prefix}{label}.", held))
        self._index()

    def _is_followed(self, value: Any) -> bool:
        if isinstance(value, Component):
            return value.is_saved_with(self._owner)
        return is_plain_object(value)

    def _index(self) -> None:
        self._dicts: list[Any] = [each for tracked in self._tracked.values() for each in tracked.dicts()]
        self._copies: list[Any] = [each for tracked in self._tracked.values() for each in tracked.copies]
        if any(getattr(t.owner, "model_config", {}).get("validate_assignment") for t in self._tracked.values()):
            # pydantic gives such a model a new dict with each assignment, so the quick check would miss it.
            self._dicts = []

    def changes(self) -> Edits:
        # Most turns change nothing, and one comparison shows that.
        try:
            if self._dicts == self._copies:
                return {}
        except (ValueError, TypeError, RuntimeError):
            pass
        found: Edits = {}
        for prefix, tracked in self._tracked.items():
            found |= {prefix + name: edits for name, edits in tracked.changes(tracked.values(saved=True)).items()}
        if not found:
            self._update({}, also_owner=False)
        return found

    def save(self, changes: Edits) -> None:
        self._update(changes, also_owner=False)
        for key, edits in list(changes.items()):
            prefix, name = _split(key)
            if (tracked := self._tracked.get(prefix)) is None:
                continue
            # A declared field asks for its text to be stored, whatever its name.
            by_name = name not in getattr(tracked.owner, "__pydantic_fields__", ())
            if any(holds_a_key(edit.value, (name, *edit.path), by_name) for edit in edits):
                changes[key] = [Edit((), "lost")]
            elif replaces(edits[0]) and part_of(held := tracked.values().get(name)) is not None:
                changes[key] = [*edits, *self._link(tracked, name, held)]

    @staticmethod
    def _link(tracked: _Tracked, name: str, held: Any) -> list[Edit]:
        """As after `self.current = self.tasks[0]`."""
        others = {other: value for other, value in tracked.containers().items() if other != name}
        return next(([Edit((), "link", list(path))] for path, part in within(others) if part is held), [])

    def apply(self, changes: Edits) -> None:
        self._update(changes, also_owner=True)
        for key, edit in ((key, edit) for key, edits in changes.items() for edit in edits if edit.kind == "link"):
            prefix, name = _split(key)
            with contextlib.suppress(LookupError, TypeError):
                self._tracked[prefix].link(name, edit.value)

    def _update(self, changes: Edits, also_owner: bool) -> None:
        by_object: dict[str, Edits] = {prefix: {} for prefix in self._tracked}
        for key, edits in changes.items():
            prefix, name = _split(key)
            if prefix in by_object and name not in not_state(type(self._tracked[prefix].owner)):
                if replaces(edits[0]):
                    self.lost = self.lost - {key}
                if key in self.lost or any(edit.kind == "lost" for edit in edits):
                    self.lost = self.lost | {key}
                else:
                    by_object[prefix][name] = edits
        for prefix, edits_by_name in by_object.items():
            tracked = self._tracked[prefix]
            tracked.update(edits_by_name, also_owner) if edits_by_name else tracked.store(tracked.values(saved=True))
        new = (held for edits in changes.values() for edit in edits for _, held in within(edit.value))
        self._find_objects() if any(map(self._is_followed, new)) else self._index()

    def checkpoint(self) -> Callable[[], None]:
        self.save(self.changes())
        saved = {prefix: (tracked, _copied(tracked.values())) for prefix, tracked in self._tracked.items()}
        lost = self.lost

        def put_back() -> None:
            self._tracked, self.lost = {prefix: tracked for prefix, (tracked, _) in saved.items()}, lost
            self._put_back(saved.values())

        return put_back

    def roll_back(self) -> None:
        if self.changes():
            self._put_back([(tracked, tracked.values(saved=True)) for tracked in self._tracked.values()])

    def _put_back(self, saved: Iterable[tuple[_Tracked, dict[str, Any]]]) -> None:
        for tracked, values in saved:
            tracked.put_back(values)
        self._find_objects()

    def reset(self) -> None:
        self.save(self.changes())
        self.lost = _NONE_LOST
        # Which actions a role has is for the program to say.
        actions = {name: value for name, value in vars(self._owner).items() if name == "actions"}
        changed = [(tracked, tracked.built) for tracked in self._tracked.values() if tracked.built is not None]
        self._put_back([(tracked, built | (actions if not tracked.prefix else {})) for tracked, built in changed])

    def since_built(self) -> Edits:
        if changes := self.changes():
            self.save(changes)
        found: Edits = {}
        for prefix, tracked in self._tracked.items():
            names = [] if tracked.built is None else list(tracked.changes(tracked.built).keys() - {"actions"})
            if names or generated(type(tracked.owner)):
                now, given = tracked.values(), getattr(tracked.owner, "model_fields_set", ())
                names += [n for n in generated(type(tracked.owner)) if n not in given and _is_own(now.get(n))]
                for name in sorted(name for name in names if not holds_a_key(now.get(name), (name,), by_name=True)):
                    found[prefix + name] = [Edit((), "set", snapshot(now[name])) if name in now else Edit((), "delete")]
        return found

    def differences_from(self, twin: "Attributes") -> Edits:
        """What would make the twin like this. What is not data is left as the twin has it."""
        found: Edits = {}
        for prefix in self._tracked.keys() & twin._tracked.keys():  # noqa: SLF001
            changes = self._tracked[prefix].changes(twin._tracked[prefix].values())  # noqa: SLF001
            found |= {prefix + name: edits for name, edits in changes.items() if all(_is_data(name, e) for e in edits)}
        return dict(sorted(found.items()))

    def object_ids(self, changes: Edits | None = None) -> Iterator[int]:
        if changes is None:
            for tracked in self._tracked.values():
                yield id(tracked.owner)
                yield from _mutable_ids([value for name, value in tracked.values().items() if name != "actions"])
        for key, edits in (changes or {}).items():
            prefix, name = _split(key)
            yield id(self._tracked[prefix].owner)
            for edit in edits:
                value = self._tracked[prefix].values().get(name)
                for step in edit.path:
                    yield id(value)
                    parts = part_of(value) or {}
                    value = next(iter(parts[step:]), None) if type(parts) is list else parts.get(step)
                yield from [id(value)] if edit.kind in ("add", "remove") else _mutable_ids([value])


_NONE_LOST: Any = frozenset()


def _split(key: str) -> tuple[str, str]:
    path, dot, name = key.rpartition(".")
    return path + dot, name


def _is_data(name: str, edit: Edit) -> bool:
    with contextlib.suppress(Unsavable):
        return encode([edit.value]) is not None and not holds_a_key(edit.value, (name, *edit.path), by_name=True)
    return False


def _mutable_ids(values: list[Any]) -> Iterator[int]:
    held = (each for value in values for _, each in within(value))
    return (id(each) for each in held if type(each) in (list, set) or fields_of(each) is not None)


def _is_own(value: Any) -> bool:
    """Whether a generated default is worth recording: not an empty container, nor a setting from the environment."""
    empty = value is None or (type(value) in (list, dict, set) and not value)
    return not empty and not (isinstance(value, str) and value in os.environ.values())

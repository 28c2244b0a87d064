"""The difference between two versions of a value, so that a large value that gains an item is not recorded whole."""

import dataclasses
import pickle
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from rolebus.snapshot import ATOMS, snapshot

# Past this many changed items, a list is recorded whole.
_FEW = 30


class Edit(NamedTuple):
    """One change, to the part of a value that the keys, indexes and field names in `path` lead to.

    "set" replaces that part, and "delete" removes it. "add" extends a list or a set, and "remove" takes items out of
    a list. "link" makes an attribute the very object that another holds. "lost" stands for what could not be stored.
    "claim" changes nothing: it says that the edits inside that part come from replacing it as a whole.
    """

    path: tuple[Any, ...]
    kind: Literal["set", "delete", "add", "remove", "link", "lost", "claim"]
    value: Any = None


# The edits of each attribute that has changed, in order.
Edits = dict[str, list[Edit]]
Same = Callable[[Any, Any], bool]


def same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except (ValueError, TypeError, RuntimeError):
        # An array compares element by element, so its bytes decide. Nothing is ever unpickled.
        try:
            return pickle.dumps(one) == pickle.dumps(other)
        except Exception:
            return False


def same_in_order(one: Any, other: Any) -> bool:
    """Unlike `same`, it tells two orders of a dict's keys apart."""
    return same(one, other) and _has_same_order(one, other)


def _has_same_order(one: Any, other: Any) -> bool:
    if type(one) in ATOMS or type(one) is not type(other):
        return True
    if type(one) is list:
        return all(map(_has_same_order, one, other))
    first, second = fields_of(one) or {}, fields_of(other) or {}
    return list(first) == list(second) and all(map(_has_same_order, first.values(), second.values()))


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The items of a dict, or the fields of a model or dataclass that can be changed in place."""
    if isinstance(value, dict):
        return value
    if isinstance(value, BaseModel):
        whole = value.model_config.get("frozen") or value.__pydantic_extra__ or value.__pydantic_private__
        return None if whole or type(value).__eq__ is object.__eq__ else value.__dict__
    if dataclasses.is_dataclass(type(value)) and not value.__dataclass_params__.frozen:
        return getattr(value, "__dict__", None)
    return None


def diff(old: Any, new: Any, path: tuple[Any, ...] = (), same: Same = same) -> Iterator[Edit]:
    """The edits that make `new` of `old`."""
    if hasattr(type(new), "diff_from"):
        # A view knows what has been done to it.
        yield from new.diff_from(old, path)
        return
    alike = type(old) is type(new)
    before, after = (fields_of(old), fields_of(new)) if alike else (None, None)
    kept = [key for key in before if key in after] if before is not None and after is not None else []
    if before is not None and after is not None and list(after)[: len(kept)] == kept:
        yield from (Edit((*path, key), "delete") for key in before if key not in after)
        for key, value in after.items():
            if key not in before:
                yield Edit((*path, key), "set", snapshot(value))
            elif not same(before[key], value):
                yield from diff(before[key], value, (*path, key), same)
    elif alike and type(new) is list and (edits := _list_edits(old, new, path, same)) is not None:
        yield from edits
    elif alike and type(new) is set and new > old:
        yield Edit(path, "add", new - old)
    elif before is not None or not same(old, new):
        yield Edit(path, "set", snapshot(new))


def _list_edits(old: list[Any], new: list[Any], path: tuple[Any, ...], same: Same) -> list[Edit] | None:
    """For a list that has lost, changed or gained some items. None if it is better replaced."""
    edits, kept = [], len(old)
    if not same(new[:kept], old):
        gone, kept = [], 0
        for item in old:
            if kept < len(new) and same(item, new[kept]):
                kept += 1
            else:
                gone.append(item)
        changed = [place for place, pair in enumerate(zip(old, new, strict=False)) if not same(*pair)]
        # An item that has only moved must stay the same object.
        objects = [place for place in changed if type(old[place]) not in ATOMS]
        moved = len(changed) > _FEW or any(same(old[one], new[other]) for one in objects for other in changed)
        shifted = changed and len(old) != len(new) and any(same(new[changed[0]], item) for item in old[changed[0] :])
        # As on a board.
        are_cells = len(old) == len(new) >= 2 * len(changed)
        are_records = all(fields_of(old[place]) is not None for place in changed)
        if changed and not moved and not shifted and (are_cells or are_records):
            edits = [edit for place in changed for edit in diff(old[place], new[place], (*path, place), same)]
            kept = len(old)
            edits += [Edit((*path, place), "delete") for place in reversed(range(len(new), len(old)))]
        elif kept and len(gone) <= _FEW and same(without(old, gone), new[:kept]):
            edits = [Edit(path, "remove", gone)]
        else:
            return None
    return edits + [Edit(path, "add", snapshot(new[kept:]))] * (len(new) > kept)


def without(items: list[Any], gone: list[Any]) -> list[Any]:
    items = list(items)
    for item in gone:
        if (place := next((place for place, each in enumerate(items) if same(each, item)), None)) is not None:
            del items[place]
    return items


def part_of(value: Any) -> Any:
    """What the next step of a path looks into."""
    return value if type(value) is list else fields_of(value)


def apply(edit: Edit, holder: Any, key: Any, before: Any) -> None:
    """Changes `holder[key]`, in place where it can, since others may share that object.

    `before` is what the edit was made against. If another holder of the object has applied it, it is not done twice.
    Raises LookupError or TypeError if the value lacks the part that the edit is for.
    """
    for step in edit.path:
        holder, key, around = part_of(holder[key]), step, part_of(before)
        before = around[step] if type(around) is list else (around or {}).get(step)
    if edit.kind == "delete":
        if len(holder) == len(around) if type(holder) is list else key in holder:
            del holder[key]
        return
    held, value = holder[key] if type(holder) is list else holder.get(key), snapshot(edit.value)
    in_place = type(held) is type(value) and held is not value
    if edit.kind == "remove":
        held[:] = without(held if same(held, before) else snapshot(before), value)
    elif type(held) is list and (edit.kind == "add" or in_place):
        held[len(before) if edit.kind == "add" else 0 :] = value
    elif edit.kind == "add":
        held.update(value)
    elif in_place and (old := _contents(held)) is not None and (new := _contents(value)) is not None:
        old.clear()
        old.update(new)
    else:
        holder[key] = value


def replaces(edit: Edit) -> bool:
    """Whether it leaves nothing of an attribute's earlier value."""
    return not edit.path and edit.kind in ("set", "delete", "lost")


def _contents(value: Any) -> Any:
    return value if type(value) is set else fields_of(value)


def extend(edits: Edits, more: Edits) -> None:
    """Makes `edits` do what they and then `more` do."""
    for key, steps in more.items():
        if replaces(steps[0]):
            edits[key] = []
        edits.setdefault(key, []).extend(steps)

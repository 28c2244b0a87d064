"""The one rule for changes that were made side by side: additions add up, and two other changes to one place clash."""

from collections.abc import Mapping, MutableMapping, MutableSequence, MutableSet
from typing import Any

from rolebus.edits import Edit, fields_of, without
from rolebus.snapshot import snapshot

Path = tuple[Any, ...]


class Clash(Exception):
    """The `first` and the `second` author have both changed this `place`, such as `.cash['Ann']`."""

    def __init__(self, place: str, first: Any, second: Any) -> None:
        self.place, self.first, self.second = place, first, second


def _parts(value: Any) -> Any:
    return value if isinstance(value, MutableMapping | MutableSequence) else fields_of(value)


def _at(root: Any, path: Path) -> Any:
    for step in path:
        root = _parts(root)[step]
    return root


def make(edit: Edit, root: Any) -> None:
    """Makes an edit to a part of `root`. Raises LookupError, TypeError or AttributeError if it has no such part."""
    value = snapshot(edit.value)
    if edit.kind == "add":
        held = _at(root, edit.path)
        held.__ior__(value) if isinstance(held, MutableSet) else held.extend(value)
    elif edit.kind == "remove":
        held = _at(root, edit.path)
        held[:] = without(held, value)
    elif edit.kind == "delete":
        del _parts(_at(root, edit.path[:-1]))[edit.path[-1]]
    elif edit.path:
        _parts(_at(root, edit.path[:-1]))[edit.path[-1]] = value
    else:
        _parts(root).clear()
        _parts(root).update(_parts(value))


def _place(root: Any, path: Path) -> str:
    steps = ((step, isinstance(_at(root, path[:depth]), list | dict)) for depth, step in enumerate(path))
    return "".join(f"[{step!r}]" if is_item else f".{step}" for step, is_item in steps)


def _starts_a_collection(root: Any, edit: Edit) -> bool:
    """As after `votes.setdefault(name, []).append(voter)`."""
    if edit.kind != "set" or type(edit.value) not in (list, set) or not edit.path:
        return False
    holder = _at(root, edit.path[:-1])
    return isinstance(holder, dict) and edit.path[-1] not in holder


def merged(root: Any, by_author: Mapping[Any, list[Edit]]) -> list[Edit]:
    """The edits that do to `root` what all the authors did to their copies of it, in their order. Raises Clash."""
    # Who has replaced each place, and who has changed it in any way, or anything in it.
    replaced: dict[Path, Any] = {}
    touched: dict[Path, Any] = {}
    started: dict[Path, type] = {}
    result = []
    for author, edits in by_author.items():
        for edit in edits:
            path, is_addition = edit.path, edit.kind == "add"
            if _starts_a_collection(root, edit):
                is_addition = started.get(path, type(edit.value)) is type(edit.value)
                edit = edit._replace(kind="add") if path in started else edit
                started[path] = type(edit.value)
            elif edit.kind == "delete" and type(_at(root, path[:-1])) is list:
                path = path[:-1]
            for depth in range(len(path) + 1):
                place = path[:depth]
                others = [replaced.get(place, author), touched.setdefault(place, author)]
                for other in others if place == path and not is_addition else others[:1]:
                    if other != author:
                        raise Clash(_place(root, place), other, author)
            if not is_addition:
                replaced[path] = author
            result.append(edit)
    return result

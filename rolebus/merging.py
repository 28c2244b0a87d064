"""The one rule for changes that were made side by side: additions add up, and two other changes to one place clash."""

from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence, MutableSet
from typing import Any

from rolebus.edits import Edit, fields_of, without
from rolebus.snapshot import snapshot

Path = tuple[Any, ...]
# What following a path raises if a part of it is not there.
PATH_ERRORS = (LookupError, TypeError, AttributeError)


class MergeConflict(Exception):
    """The `first` and the `second` author have both changed the part at `path`."""

    def __init__(self, path: Path, first: Any, second: Any) -> None:
        self.path, self.first, self.second = path, first, second


def _parts(value: Any) -> Any:
    return value if isinstance(value, MutableMapping | MutableSequence) else fields_of(value)


def part_at(root: Any, path: Path) -> Any:
    for step in path:
        root = _parts(root)[step]
    return root


def as_code(root: Any, path: Path) -> str:
    """Such as `.cash['Ann']`."""
    if not path:
        return ""
    inner = _parts(root).get(path[0], {}) if fields_of(root) is not None else root[path[0]]
    return (f"[{path[0]!r}]" if isinstance(root, list | dict) else f".{path[0]}") + as_code(inner, path[1:])


def apply_edit(edit: Edit, root: Any) -> None:
    """Raises one of PATH_ERRORS if `root` lacks the part that the edit is for."""
    value = snapshot(edit.value)
    if edit.kind == "add":
        held = part_at(root, edit.path)
        held.__ior__(value) if isinstance(held, MutableSet) else held.extend(value)
    elif edit.kind == "remove":
        held = part_at(root, edit.path)
        held[:] = without(held, value)
    elif edit.kind == "delete":
        del _parts(part_at(root, edit.path[:-1]))[edit.path[-1]]
    elif edit.kind == "set" and edit.path:
        _parts(part_at(root, edit.path[:-1]))[edit.path[-1]] = value
    elif edit.kind == "set":
        _parts(root).clear()
        _parts(root).update(_parts(value))


def adds_a_key(root: Any, edit: Edit) -> bool:
    holder = part_at(root, edit.path[:-1]) if edit.kind == "set" and edit.path else None
    return isinstance(holder, Mapping) and edit.path[-1] not in holder


def _piecewise(edit: Edit) -> Iterator[Edit]:
    """A new collection as an empty one and additions, as by `votes.setdefault(name, []).append(voter)`."""
    path, _, value = edit
    yield Edit(path, "set", type(value)()) if type(value) in (list, set, dict) else edit
    if type(value) is dict:
        yield from (piece for key in value for piece in _piecewise(Edit((*path, key), "set", value[key])))
    elif type(value) in (list, set):
        yield Edit(path, "add", value)


def merged(root: Any, by_author: Mapping[Any, list[Edit]]) -> list[Edit]:
    """The edits that do to `root` what all the authors did to their copies of it, in their order."""
    # Who has replaced each place, and who has changed it in any way, or anything in it.
    replaced: dict[Path, Any] = {}
    touched: dict[Path, Any] = {}
    started: dict[Path, type] = {}
    result = []

    def claim(path: Path, author: Any, is_addition: bool) -> None:
        for depth in range(len(path) + 1):
            place = path[:depth]
            others = [replaced.get(place, author), touched.setdefault(place, author)]
            for other in others if place == path and not is_addition else others[:1]:
                if other != author:
                    raise MergeConflict(place, other, author)
        if not is_addition:
            replaced[path] = author

    for author, edits in by_author.items():
        for whole in edits:
            is_new = adds_a_key(root, whole)
            for edit in _piecewise(whole) if is_new else [whole]:
                path, kind = edit.path, type(edit.value)
                if is_new and edit.kind == "set" and kind in (list, set, dict):
                    result += [] if path in started else [edit]
                    claim(path, author, is_addition=started.setdefault(path, kind) is kind)
                else:
                    shifts_others = edit.kind == "delete" and type(part_at(root, path[:-1])) is list
                    claim(path[:-1] if shifts_others else path, author, edit.kind == "add")
                    result += [] if edit.kind == "claim" else [edit]
    return result

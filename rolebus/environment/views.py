"""A turn's copy of the shared state. With views it costs only what is read or changed, so thousands can have one."""

import copy
from collections.abc import Callable, Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from typing import Any

from rolebus.edits import Edit, diff, fields_of, same_in_order
from rolebus.merging import adds_a_key, part_at
from rolebus.snapshot import ATOMS, snapshot

MAX_COPIED_ITEMS = 30


def changes(old: Any, new: Any, path: tuple[Any, ...] = ()) -> Iterator[Edit]:
    return diff(old, new, path, same_in_order)


class Copy:
    """If `is_lazy`, its `value` has a view for each long list, dict or set, and `base` must not change afterwards."""

    def __init__(self, base: Any, is_lazy: bool) -> None:
        self._base, self._is_lazy = base, is_lazy
        # The objects in the copy, by id, to tell one that was changed from one that has taken its place.
        self._made: dict[int, tuple[Any, Any]] = {}
        self.value = self._copied(base)

    def _copied(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS:
            return value
        made: Any
        if kind in _VIEWS and (isinstance(value, _View) or (self._is_lazy and len(value) > MAX_COPIED_ITEMS)):
            made = _VIEWS[kind](value, self._copied)
        elif kind is list:
            made = [self._copied(item) for item in value]
        elif (fields := fields_of(value)) is None:
            return snapshot(value)
        else:
            made = copy.copy(value)
            # Not the object's own `update`, since a Counter's would add.
            dict.update(made if fields is value else vars(made), {k: self._copied(v) for k, v in fields.items()})
        self._made[id(made)] = made, value
        return made

    def edits(self) -> list[Edit]:
        """What has been done to it, with a claim on each object that was replaced by a similar one."""
        edits = list(changes(self._base, self.value))
        claimed: dict[tuple[Any, ...], None] = {}
        for edit in edits:
            # `log = [*log, line]` is an addition all the same.
            for depth in range(1, len(edit.path) - adds_a_key(self._base, edit)):
                new, old = (part_at(root, edit.path[:depth]) for root in (self.value, self._base))
                if self._made.get(id(new), (None, None))[1] is not old:
                    claimed[edit.path[:depth]] = None
                    break
        return edits + [Edit(path, "claim") for path in claimed]


class _View:
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, base: Any, copied: Callable[[Any], Any]) -> None:
        self._base, self._copied = base, copied
        # The items that have been replaced, or handed out and so may have changed.
        self._own: dict[Any, Any] = {}

    def copy(self) -> Any:
        """A plain list, dict or set of the same items."""
        raise NotImplementedError

    def _edits(self, path: tuple[Any, ...]) -> Iterator[Edit]:
        raise NotImplementedError

    def diff_from(self, old: Any, path: tuple[Any, ...]) -> Iterator[Edit]:
        """For `diff`."""
        return self._edits(path) if old is self._base else changes(snapshot(old), snapshot(self), path)

    def _item(self, key: Any) -> Any:
        if key in self._own:
            return self._own[key]
        item = self._base[key]
        return item if type(item) in ATOMS else self._own.setdefault(key, self._copied(item))

    def __eq__(self, other: object) -> bool:
        return next(self._edits(()), None) is None if other is self._base else bool(self.copy() == other)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return snapshot(self.copy())

    def __repr__(self) -> str:
        return repr(self.copy())


class DictView(_View, MutableMapping[Any, Any]):
    def __init__(self, base: Any, copied: Callable[[Any], Any]) -> None:
        super().__init__(base, copied)
        self._gone: dict[Any, None] = {}

    def _is_new(self, key: object) -> bool:
        return key not in self._base or key in self._gone

    def __contains__(self, key: object) -> bool:
        return key in self._own or not self._is_new(key)

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        return self._item(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._own[key] = value

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self._own.pop(key, None)
        self._gone |= {key: None} if key in self._base else {}

    def __iter__(self) -> Iterator[Any]:
        yield from (key for key in self._base if key not in self._gone)
        yield from [key for key in self._own if self._is_new(key)]

    def __len__(self) -> int:
        return len(self._base) - len(self._gone) + sum(map(self._is_new, self._own))

    def __or__(self, other: Any) -> Any:
        return self.copy() | other

    def __ror__(self, other: Any) -> Any:
        return other | self.copy()

    def copy(self) -> dict[Any, Any]:
        return dict(self)

    def _edits(self, path: tuple[Any, ...]) -> Iterator[Edit]:
        if any(key in self._own for key in self._gone):
            # A key has moved to the end.
            yield from changes(snapshot(self._base), snapshot(self), path)
            return
        yield from (Edit((*path, key), "delete") for key in self._gone)
        for key, item in self._own.items():
            if self._is_new(key):
                yield Edit((*path, key), "set", snapshot(item))
            else:
                yield from changes(self._base[key], item, (*path, key))


class ListView(_View, MutableSequence[Any]):
    def __init__(self, base: Any, copied: Callable[[Any], Any]) -> None:
        super().__init__(base, copied)
        # The first `_kept` items are the base's, and `_rest` follows them.
        self._kept, self._rest = len(base), list[Any]()

    def _whole(self) -> list[Any]:
        """For a change that moves items."""
        if self._kept:
            self._rest, self._kept = self.copy(), 0
        return self._rest

    def __len__(self) -> int:
        return self._kept + len(self._rest)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        return self._item(place) if place < self._kept else self._rest[place - self._kept]

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, int) and (place := range(len(self))[index]) < self._kept:
            self._own[place] = value
        else:
            self._whole()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._whole()[index]

    def __add__(self, other: Any) -> Any:
        return self.copy() + other

    def __radd__(self, other: Any) -> Any:
        return other + self.copy()

    def insert(self, index: int, value: Any) -> None:
        self._rest.append(value) if index >= len(self) else self._whole().insert(index, value)

    def sort(self, **how: Any) -> None:
        self._whole().sort(**how)

    def copy(self) -> list[Any]:
        return [*map(self._item, range(self._kept)), *self._rest]

    def _edits(self, path: tuple[Any, ...]) -> Iterator[Edit]:
        if self._kept != len(self._base):
            yield from changes(snapshot(self._base), snapshot(self._rest), path)
            return
        for place, item in self._own.items():
            yield from changes(self._base[place], item, (*path, place))
        yield from [Edit(path, "add", snapshot(self._rest))] if self._rest else ()


class SetView(_View, MutableSet[Any]):
    def __init__(self, base: Any, copied: Callable[[Any], Any]) -> None:
        super().__init__(base, copied)
        self._added, self._gone = set[Any](), set[Any]()

    @classmethod
    def _from_iterable(cls, items: Iterable[Any]) -> Any:
        return set(items)

    def __contains__(self, item: object) -> bool:
        return item in self._added or (item in self._base and item not in self._gone)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self._base) + len(self._added) - len(self._gone)

    def add(self, value: Any) -> None:
        self._gone.discard(value) if value in self._base else self._added.add(value)

    def discard(self, value: Any) -> None:
        self._gone.add(value) if value in self._base else self._added.discard(value)

    def update(self, items: Iterable[Any]) -> None:
        self.__ior__(set(items))

    def copy(self) -> set[Any]:
        return set(self._base) - self._gone | self._added

    def _edits(self, path: tuple[Any, ...]) -> Iterator[Edit]:
        if self._gone or self._added:
            yield Edit(path, "set", self.copy()) if self._gone else Edit(path, "add", set(self._added))


_VIEWS: dict[type, type[_View]] = {
    **dict.fromkeys((dict, DictView), DictView),
    **dict.fromkeys((list, ListView), ListView),
    **dict.fromkeys((set, SetView), SetView),
}

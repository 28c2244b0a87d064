"""Copies that cost only what is read or changed of them, so that thousands of turns can each have the shared state."""

import copy
from collections.abc import Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from typing import Any

from rolebus.edits import Edit, diff, fields_of
from rolebus.snapshot import ATOMS, snapshot

MAX_COPIED_ITEMS = 30


def lazy_copy(value: Any) -> Any:
    """Like `snapshot`, but with a view in place of each long list, dict or set. `value` must not change afterwards."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind in _VIEWS and (isinstance(value, _View) or len(value) > MAX_COPIED_ITEMS):
        return _VIEWS[kind](value)
    if kind is list:
        return [lazy_copy(item) for item in value]
    if kind is dict:
        return {key: lazy_copy(item) for key, item in value.items()}
    if isinstance(value, dict) or (fields := fields_of(value)) is None:
        return snapshot(value)
    twin = copy.copy(value)
    vars(twin).update({name: lazy_copy(item) for name, item in fields.items()})
    return twin


class _View:
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, base: Any) -> None:
        self._base = base
        # The items that have been replaced, or handed out and so may have changed.
        self._own: dict[Any, Any] = {}

    def copy(self) -> Any:
        """A plain list, dict or set of the same items."""
        raise NotImplementedError

    def _edits(self, path: tuple[Any, ...]) -> Iterator[Edit]:
        raise NotImplementedError

    def diff_from(self, old: Any, path: tuple[Any, ...]) -> Iterator[Edit]:
        """For `diff`."""
        return self._edits(path) if old is self._base else diff(snapshot(old), snapshot(self), path)

    def _item(self, key: Any) -> Any:
        if key in self._own:
            return self._own[key]
        item = self._base[key]
        return item if type(item) in ATOMS else self._own.setdefault(key, lazy_copy(item))

    def __eq__(self, other: object) -> bool:
        return next(self._edits(()), None) is None if other is self._base else bool(self.copy() == other)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        return snapshot(self.copy())

    def __repr__(self) -> str:
        return repr(self.copy())


class DictView(_View, MutableMapping[Any, Any]):
    def __init__(self, base: Any) -> None:
        super().__init__(base)
        self._gone: dict[Any, None] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._own or (key in self._base and key not in self._gone)

    def __getitem__(self, key: Any) -> Any:
        if key in self._gone:
            raise KeyError(key)
        return self._item(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._gone.pop(key, None)
        self._own[key] = value

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self._own.pop(key, None)
        self._gone |= {key: None} if key in self._base else {}

    def __iter__(self) -> Iterator[Any]:
        yield from (key for key in self._base if key not in self._gone)
        yield from [key for key in self._own if key not in self._base]

    def __len__(self) -> int:
        return len(self._base) - len(self._gone) + sum(key not in self._base for key in self._own)

    def __or__(self, other: Any) -> Any:
        return self.copy() | other

    def copy(self) -> dict[Any, Any]:
        return dict(self)

    def _edits(self, path: tuple[Any, ...]) -> Iterator[Edit]:
        yield from (Edit((*path, key), "delete") for key in self._gone)
        for key, item in self._own.items():
            is_new = key not in self._base
            yield from (
                [Edit((*path, key), "set", snapshot(item))] if is_new else diff(self._base[key], item, (*path, key))
            )


class ListView(_View, MutableSequence[Any]):
    def __init__(self, base: Any) -> None:
        super().__init__(base)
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

    def insert(self, index: int, value: Any) -> None:
        self._rest.append(value) if index >= len(self) else self._whole().insert(index, value)

    def sort(self, **how: Any) -> None:
        self._whole().sort(**how)

    def copy(self) -> list[Any]:
        return [*map(self._item, range(self._kept)), *self._rest]

    def _edits(self, path: tuple[Any, ...]) -> Iterator[Edit]:
        if self._kept != len(self._base):
            yield from diff(snapshot(self._base), snapshot(self._rest), path)
            return
        for place, item in self._own.items():
            yield from diff(self._base[place], item, (*path, place))
        yield from [Edit(path, "add", snapshot(self._rest))] if self._rest else ()


class SetView(_View, MutableSet[Any]):
    def __init__(self, base: Any) -> None:
        super().__init__(base)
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

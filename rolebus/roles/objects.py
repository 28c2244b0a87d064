"""Which of the objects that a role holds are its state, and which values must not be stored."""

import functools
import os
import random
import re
import sys
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeVar

from pydantic import BaseModel

from rolebus.edits import part_of
from rolebus.snapshot import ATOMS

T = TypeVar("T")

_LIKE_A_KEY = re.compile(
    r"((api|access|private|secret)[_-]?keys?|token|secret|passw(or)?d|pwd|credentials?|authorization)$", re.IGNORECASE
)
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)S?(_|$)")


def _per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(maxsize=4096)(function)


@_per_class
def not_state(kind: type) -> frozenset[str]:
    """`Field(exclude=True)` and `functools.cached_property` mark what a resumed run can do without."""
    members = (member for base in kind.__mro__ for member in vars(base).items())
    cached = {name for name, member in members if isinstance(member, functools.cached_property)}
    fields = getattr(kind, "__pydantic_fields__", {})
    return frozenset(cached | {name for name, field in fields.items() if field.exclude})


@_per_class
def generated(kind: type) -> list[str]:
    """The attributes whose default comes from a function, which may give another value in another process."""
    declared = {**getattr(kind, "__pydantic_fields__", {}), **getattr(kind, "__private_attributes__", {})}
    return [name for name, field in declared.items() if field.default_factory and name not in not_state(kind)]


def is_plain_object(value: Any) -> bool:
    """Whether it is an object of the program's own, or a library's that holds only data, unlike a client or a lock."""
    from rolebus.ledger.codec import Unsavable, encode

    kind: Any = type(value)
    if kind is random.Random:
        return True
    library = kind.__module__.partition(".")[0] in ("rolebus", *sys.stdlib_module_names - {"__main__"})
    if library or kind.__eq__ is not object.__eq__ or isinstance(value, type | BaseModel):
        return False
    if "-packages" not in (getattr(sys.modules.get(kind.__module__), "__file__", None) or ""):
        return True
    try:
        # In this form an array is not data, so a library's weights are not copied and compared in every turn.
        return encode(vars(value), names=False) is not None
    except (Unsavable, TypeError):
        return False


class Slots(MutableMapping[str, Any]):
    """The attributes of an object that has no `__dict__`; or the state of a random generator."""

    def __init__(self, owner: Any) -> None:
        self._owner, self._is_random = owner, type(owner) is random.Random

    def copy(self) -> dict[str, Any]:
        if self._is_random:
            return {"state": self._owner.getstate()}
        return (object.__getstate__(self._owner) or (None, {}))[1]  # type: ignore[index,no-any-return]

    def __setitem__(self, name: str, value: Any) -> None:
        self._owner.setstate(value) if self._is_random else setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)

    def __getitem__(self, name: str) -> Any:
        return self.copy()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())


def within(value: Any, path: tuple[Any, ...] = (), atoms: bool = False) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The value, and all that it holds in its lists, dicts and fields, each with its path. Each is entered once."""
    queue, seen = [(path, value)], {id(value)}
    for path, held in queue:
        yield path, held
        parts = held if type(held) is tuple else vars(held) if atoms and isinstance(held, BaseModel) else part_of(held)
        for key, item in enumerate(parts) if isinstance(parts, list | tuple) else (parts or {}).items():
            if atoms if type(item) in ATOMS else id(item) not in seen:
                seen.add(id(item))
                queue.append(((*path, key), item))


def holds_a_key(value: Any, path: tuple[Any, ...], by_name: bool) -> bool:
    """Whether it holds a key from the environment; or if `by_name`, any text under a name such as `api_key`."""
    keys = [text for name, text in os.environ.items() if len(text) >= 12 and _KEY_VARIABLE.search(name)]
    for at, text in within(value, path, atoms=True):
        named = by_name and any(isinstance(name, str) and _LIKE_A_KEY.search(name) for name in at)
        if isinstance(text, str) and text and (named or any(key in text for key in keys)):
            return True
    return False

"""Finds a class that a ledger names among those that the program has already defined. Nothing is ever imported."""

from __future__ import annotations

import contextlib
import functools
import operator
import re
import sys
import typing
from collections.abc import Callable, Iterator

from rolebus.errors import UsageError

_STANDARD: dict[str, typing.Any] = {
    **{kind.__name__: kind for kind in (str, int, float, bool, bytes, list, dict, tuple, set, frozenset, type(None))},
    **{name: getattr(typing, name) for name in ("Any", "Union", "Optional", "List", "Dict", "Tuple", "Set")},
    "None": None,
    "...": ...,
}


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "rolebus"


def _defined() -> Iterator[type]:
    seen: set[int] = set()
    found: list[type] = [object]
    for kind in found:
        children: list[type] = type.__subclasses__(kind)
        for child in children:
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
                yield child


def _spelt(words: list[str], module: str) -> typing.Any:
    """The type that the last of these words begin, as in `Page[list[Hit]]`. They are used up."""
    word = words.pop().removeprefix("typing.")
    home, _, name = word.rpartition(".")
    kind: typing.Any = _STANDARD[word] if word in _STANDARD else find_class(f"{home or module}:{name}", lambda _: True)
    if words[-1:] == ["["] and (word in _STANDARD or hasattr(kind, "__pydantic_generic_metadata__")):
        arguments = []
        while words.pop() != "]":
            arguments.append(_spelt(words, module))
        # pydantic spells `A | B` as a Union, but makes another class for that.
        given = arguments[0] if len(arguments) == 1 else tuple(arguments)
        kind = functools.reduce(operator.or_, arguments) if word == "Union" else kind[given]
    if words[-1:] == ["|"]:
        words.pop()
        return kind | _spelt(words, module)
    return kind


def _generic(module: str, qualname: str, suits: Callable[[type], bool]) -> type:
    """pydantic makes `Page[Hit]` when a program first writes it, which a resumed one may never do."""
    name, _, arguments = qualname.partition("[")
    # That name lacks the function or the class in which the model is defined.
    places = sorted({k.__qualname__ for k in _defined() if (k.__name__, k.__module__) == (name, module) and suits(k)})
    origin: typing.Any = find_class(f"{module}:{places[0] if len(places) == 1 else name}", suits)
    words = re.findall(r"[\w.<>]+|\S", f"tuple[{arguments}")[::-1]
    with contextlib.suppress(UsageError, LookupError, TypeError, RuntimeError):
        if hasattr(origin, "__pydantic_generic_metadata__"):
            return typing.cast(type, origin[typing.get_args(_spelt(words, module))])
    # With arguments such as a Literal, it is the model itself, which holds the same values and compares equal.
    return typing.cast(type, origin)


def find_class(name: str, suits: Callable[[type], bool]) -> type:
    """A script is `__main__` in one process and a named module in another, so a unique class name is enough."""
    module, _, qualname = name.partition(":")
    holder: object = sys.modules.get(module)
    for part in qualname.split("."):
        # Through __dict__, since a module's __getattr__ may import.
        holder = getattr(holder, "__dict__", {}).get(part)
    if isinstance(holder, type) and suits(holder):
        return holder
    named = [kind for kind in _defined() if kind.__qualname__ == qualname and suits(kind)]
    if is_ours(module):
        # It may have moved since the ledger was written. The nearest module has it.
        ours = [kind for kind in named if is_ours(kind.__module__)]
        named = sorted(ours, key=lambda kind: len({*kind.__module__.split(".")} & {*module.split(".")}))[-1:]
    for fitting in (
        [k for k in named if k.__module__ == module],
        [k for k in named if k.__module__ == "__main__"],
        named,
    ):
        if len({kind.__module__ for kind in fitting}) == 1:
            return fitting[-1]
    if not named and "[" in qualname:
        return _generic(module, qualname, suits)
    problem = "several modules define one" if named else "the program has no such class"
    raise UsageError(f"The run holds a {qualname} from the module {module}, but {problem}. Import it before resuming.")

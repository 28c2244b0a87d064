"""Finds a class that a ledger names among those that the program has already defined. Nothing is ever imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator

from rolebus.errors import UsageError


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
    problem = "several modules define one" if named else "the program has no such class"
    raise UsageError(f"The run holds a {qualname} from the module {module}, but {problem}. Import it before resuming.")

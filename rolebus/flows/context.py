"""`Context`: the state of one run of a flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from rolebus.errors import UsageError
from rolebus.snapshot import snapshot


class Context(BaseModel):
    """Subclass it, with a default for each field. A node that names the class in a parameter gets the run's own."""

    model_config = ConfigDict(defer_build=True)


def is_auto_created(kind: object) -> bool:
    """Whether it is a context that needs no arguments, so that a flow can make it on first use."""
    if not (isinstance(kind, type) and issubclass(kind, Context)):
        return False
    return not any(field.is_required() for field in kind.__pydantic_fields__.values())


def _combined(before: Any, versions: list[Any], where: str) -> Any:
    """One value from what parallel branches made of it."""
    if type(before) is list and all(type(new) is list and new[: len(before)] == before for new in versions):
        return before + [item for new in versions for item in new[len(before) :]]
    if type(before) is set and all(type(new) is set and new >= before for new in versions):
        return before.union(*versions)
    if type(before) is dict and all(type(new) is dict and new.keys() >= before.keys() for new in versions):
        merged = dict(before)
        for key in dict.fromkeys(key for new in versions for key in new):
            changed = [new[key] for new in versions if key in new and (key not in before or new[key] != before[key])]
            merged[key] = _combined(before.get(key), changed, f"{where}[{key!r}]") if changed else before[key]
        return merged
    if len(versions) > 1:
        raise UsageError(
            f"{len(versions)} parallel branches changed {where}. Give each a field of its own, or append to a list."
        )
    return versions[0]


def merge(context: Context, copies: Sequence[Context]) -> None:
    """Brings into a context what parallel branches did to their copies of it, in the branches' order."""
    for name, before in snapshot(context.__dict__).items():
        if versions := [copy.__dict__[name] for copy in copies if copy.__dict__[name] != before]:
            context.__dict__[name] = _combined(before, versions, f"{type(context).__name__}.{name}")

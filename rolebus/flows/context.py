"""`Context`: the state of one run of a flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from rolebus.edits import Edit, diff
from rolebus.errors import UsageError
from rolebus.merging import MergeConflict, apply_edit, as_code, merged, part_at


class Context(BaseModel):
    """Subclass it, with a default for each field. A node that names the class in a parameter gets the run's own."""

    model_config = ConfigDict(defer_build=True)


def is_auto_created(kind: object) -> bool:
    """Whether it is a context that needs no arguments, so that a flow can make it on first use."""
    if not (isinstance(kind, type) and issubclass(kind, Context)):
        return False
    return not any(field.is_required() for field in kind.__pydantic_fields__.values())


def _edits(old: dict[str, Any], new: dict[str, Any]) -> list[Edit]:
    """Only a dict's keys can be changed apart. To change anything else in part is to claim all of it."""
    edits = list(diff(old, new))
    around = (edit.path[:depth] for edit in edits for depth in range(1, len(edit.path)))
    return edits + [Edit(path, "claim") for path in around if not isinstance(part_at(old, path), dict)]


def merge(context: Context, copies: Sequence[Context]) -> None:
    """Brings into a context what parallel branches did to their copies of it, in the branches' order."""
    fields = vars(context)
    try:
        edits = merged(fields, {number: _edits(fields, vars(copy)) for number, copy in enumerate(copies)})
    except MergeConflict as clash:
        name, *rest = clash.path
        raise UsageError(
            f"2 parallel branches changed {type(context).__name__}.{name}{as_code(fields[name], tuple(rest))}. "
            "Give each a field of its own, or append to a list."
        ) from None
    for edit in edits:
        apply_edit(edit, fields)

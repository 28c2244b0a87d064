"""`Context`: the state of one run of a flow."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from rolebus.edits import diff
from rolebus.errors import UsageError
from rolebus.merging import Clash, make, merged


class Context(BaseModel):
    """Subclass it, with a default for each field. A node that names the class in a parameter gets the run's own."""

    model_config = ConfigDict(defer_build=True)


def is_auto_created(kind: object) -> bool:
    """Whether it is a context that needs no arguments, so that a flow can make it on first use."""
    if not (isinstance(kind, type) and issubclass(kind, Context)):
        return False
    return not any(field.is_required() for field in kind.__pydantic_fields__.values())


def merge(context: Context, copies: Sequence[Context]) -> None:
    """Brings into a context what parallel branches did to their copies of it, in the branches' order."""
    fields = vars(context)
    try:
        edits = merged(fields, {number: list(diff(fields, vars(copy))) for number, copy in enumerate(copies, 1)})
    except Clash as clash:
        name, _, rest = clash.place.removeprefix("['").partition("']")
        raise UsageError(
            f"2 parallel branches changed {type(context).__name__}.{name}{rest}. "
            "Give each a field of its own, or append to a list."
        ) from None
    for edit in edits:
        make(edit, fields)

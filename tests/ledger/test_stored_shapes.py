"""The shapes that ledgers hold by name or by position, whether or not their classes are public."""

import dataclasses
from pathlib import Path

from public_surface import is_ours, modules
from pydantic import BaseModel

from rolebus import Action, Role, events
from rolebus.cli.launch import Settings
from rolebus.cli.targets import Target


def shapes():
    kinds = {value for module in modules() for value in vars(module).values() if isinstance(value, type)}
    for kind in filter(is_ours, kinds):
        in_a_team = kind.__module__.startswith(("rolebus.teams.", "rolebus.roles.plan", "rolebus.files.change"))
        if kind.__module__ == events.__name__ or kind in (Target, Settings):
            fields = [field.name for field in dataclasses.fields(kind)]
        elif issubclass(kind, Role | Action):
            fields = [name for name, field in kind.model_fields.items() if not field.exclude]
            fields = [name for name in fields if name not in (Role if issubclass(kind, Role) else Action).model_fields]
        else:
            fields = list(kind.model_fields) if in_a_team and issubclass(kind, BaseModel) else ()
        if fields:
            yield f"{kind.__name__}: {', '.join(fields)}"


def test_no_stored_shape_has_changed():
    pinned = Path(__file__).parent.parent.joinpath("fixtures/stored.txt").read_text().splitlines()
    assert sorted(shapes()) == pinned, "A shape may only gain optional fields at its end. Else the format changes."

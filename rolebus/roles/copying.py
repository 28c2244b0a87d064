"""Copies of roles for another run: each has its own data and actions, and shares its equipment."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from rolebus.actions.action import Part
from rolebus.roles.fields import saved_fields
from rolebus.roles.role import Role
from rolebus.snapshot import snapshot


def _copied(value: Any, is_data: bool, made: dict[int, Any]) -> Any:
    if id(value) in made:
        return made[id(value)]
    if isinstance(value, Part):
        twin = made[id(value)] = copy.copy(value)
        data = saved_fields(value.__class__)[0]
        twin.__dict__.update({name: _copied(held, name in data, made) for name, held in twin.__dict__.items()})
        return twin
    new = value
    if type(value) in (list, tuple):
        new = type(value)(_copied(item, is_data, made) for item in value)
        same = all(one is other for one, other in zip(new, value, strict=True))
    elif type(value) is dict:
        new = {_copied(key, False, made): _copied(item, is_data, made) for key, item in value.items()}
        same = all(key in value and value[key] is item for key, item in new.items())
    else:
        new, same = snapshot(value) if is_data else value, False
    return made.setdefault(id(value), value if same and not is_data else new)


def copies(roles: Iterable[Role]) -> list[Role]:
    """What the roles share among themselves, their copies share too. A copy starts with an empty memory."""
    made: dict[int, Any] = {}
    return [_copied(role, False, made) for role in roles]

"""The one way to copy roles for another run: a copy has its own data and actions, and shares tools and clients."""

import copy
from collections.abc import Iterable
from typing import Any

from rolebus.actions.action import Component
from rolebus.roles.objects import is_plain_object, not_state
from rolebus.snapshot import snapshot


def _copied(value: Any, is_data: bool, made: dict[int, Any], objects: bool) -> Any:
    if id(value) in made:
        return made[id(value)]
    if isinstance(value, Component):
        twin = made[id(value)] = copy.copy(value)
        shared = not_state(type(value))
        for held in filter(None, (twin.__dict__, twin.__pydantic_extra__, twin.__pydantic_private__)):
            held.update({name: _copied(item, name not in shared, made, objects) for name, item in held.items()})
        return twin
    if objects and is_data and is_plain_object(value):
        twin = made[id(value)] = copy.copy(value)
        for name, item in getattr(twin, "__dict__", {}).items():
            vars(twin)[name] = _copied(item, True, made, objects)
        return twin
    new = value
    if type(value) in (list, tuple):
        new = type(value)(_copied(item, is_data, made, objects) for item in value)
        same = all(one is other for one, other in zip(new, value, strict=True))
    elif type(value) is dict:
        new = {_copied(key, False, made, objects): _copied(item, is_data, made, objects) for key, item in value.items()}
        same = all(key in value and value[key] is item for key, item in new.items())
    else:
        new, same = snapshot(value) if is_data else value, False
    return made.setdefault(id(value), value if same and not is_data else new)


def copies(roles: Iterable[Any], objects: bool = False) -> list[Any]:
    """What the roles share among themselves, their copies share too. A copy starts with an empty memory.

    With `objects`, the plain objects that they hold are copied too, as for runs that must share nothing.
    """
    made: dict[int, Any] = {}
    return [_copied(role, True, made, objects) for role in roles]

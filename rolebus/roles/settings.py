"""The fields of a role that take several forms, and how each is brought into the one that is stored."""

import functools
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from typing import Any

from rolebus.actions.action import Action, Component
from rolebus.errors import UsageError
from rolebus.schema import ALL, AnyOf, address, addresses

Actions = Sequence[Action | type[Action]] | Action | type[Action]
# An action or a role, the class of one, or a name.
Name = Component | type[Component] | AnyOf | str
Names = Collection[Name] | Name


class RoleReactMode(StrEnum):
    """How a role reacts: it chooses each action, takes all of them in order, or makes a plan of them."""

    REACT = "react"
    BY_ORDER = "by_order"
    PLAN_AND_ACT = "plan_and_act"


def _actions(given: Any) -> list[Action]:
    listed = given if isinstance(given, list | tuple) else [given]
    made = [each() if isinstance(each, type) and issubclass(each, Action) else each for each in listed]
    for action in made:
        if not isinstance(action, Action):
            raise UsageError(f"A role's actions are Action classes or instances; got {action!r}.")
    return made


def _mode(given: Any) -> RoleReactMode:
    try:
        return RoleReactMode(str(given).lower())
    except ValueError:
        raise UsageError(f'There is no react mode "{given}". The modes are {", ".join(RoleReactMode)}.') from None


@functools.lru_cache(maxsize=1024)
def _shared(names: frozenset[str]) -> frozenset[str]:
    """One object for equal sets, since a large team repeats a few of them."""
    return names


def _names(given: Any) -> frozenset[str]:
    return _shared(frozenset(addresses(given)))


def _causes(given: Any) -> frozenset[str]:
    for each in given if isinstance(given, list | tuple | set | frozenset) else [given]:
        kind = each if isinstance(each, type) else type(each)
        is_role = issubclass(kind, Component) and not issubclass(kind, Action)
        # An agent's one action has the agent's name.
        if is_role and (kind is each or [action.address_name() for action in each.actions] != [each.name]):
            raise UsageError(f"A role watches and sees actions, not roles. Name an action of {address(each)}.")
    return _names(given)


def _count(name: str, minimum: int, given: Any) -> Any:
    if given is not None and (not isinstance(given, int) or given < minimum):
        raise UsageError(f"{name} must be a whole number of at least {minimum}; got {given!r}.")
    return given


NORMAL_FORMS: dict[str, Callable[[Any], Any]] = {
    "actions": _actions,
    "watch": _causes,
    "sees": lambda given: "all" if given in ("all", ALL) else _causes(given),
    "wait_for": lambda given: given if given in (None, "all", "idle") else _names(given) or None,
    "sends": _names,
    "react_mode": _mode,
    "max_react_loop": functools.partial(_count, "max_react_loop", 1),
    "max_actions": functools.partial(_count, "max_actions", 1),
    "max_replans": functools.partial(_count, "max_replans", 0),
}

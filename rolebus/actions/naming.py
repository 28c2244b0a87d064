"""The names by which a role's actions are chosen and saved."""

from __future__ import annotations

from collections.abc import Iterable

from rolebus.actions.action import Action


def labelled(actions: Iterable[Action]) -> dict[str, Action]:
    """Actions by name, with a number on each name that repeats."""
    found: dict[str, Action] = {}
    for place, action in enumerate(actions):
        found[f"{action.name} {place + 1}" if action.name in found else action.name] = action
    return found


def with_parts(actions: Iterable[Action]) -> dict[str, Action]:
    """`labelled`, with the actions inside flows under their paths. One that is used twice is listed once."""
    found: dict[Action, str] = {}
    queue = list(labelled(actions).items())
    for label, action in queue:
        if action not in found:
            found[action] = label
            queue += [(f"{label}.{name}", part) for name, part in labelled(action.sub_actions()).items()]
    return {label: action for action, label in found.items()}

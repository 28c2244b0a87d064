"""The options that all ready-made teams share: their roles, the roles' models, and who listens to whom."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypedDict, TypeVar

from pydantic import BaseModel

from rolebus.actions import Action
from rolebus.environment import Environment
from rolebus.errors import UsageError
from rolebus.llm.asking import ask_typed
from rolebus.llm.model import LLM
from rolebus.llm.request import Hints
from rolebus.llm.window import Prompt, single
from rolebus.roles import Role
from rolebus.runtime.options import Limits
from rolebus.schema import USER_REQUIREMENT, Message, since_idea
from rolebus.team import Team
from rolebus.text import listing, name_key, suggestion

A = TypeVar("A", bound=Action)
M = TypeVar("M", bound=BaseModel)


class Options(TypedDict, total=False):
    """The options of every ready-made team. Role names match in any letter case. Those not listed go to `Team`.

    Attributes:
        personas: A description for each named role.
        models: A model for each named role.
        roles: A role of your own in place of each named one.
        humans: The names of the roles that a person plays.
    """

    personas: Mapping[str, str]
    models: Mapping[str, LLM | str]
    roles: Mapping[str, Role]
    humans: Iterable[str]
    llm: LLM | str | None
    limits: Limits | None
    hooks: Iterable[object]
    ledger: str | os.PathLike[str] | None
    broker: str | None
    workspace: str | os.PathLike[str] | None
    investment: float | None
    env: Environment | None
    session: str | None


_ROLE_OPTIONS = ("personas", "models", "roles", "humans")


def role_named(name: str, roles: Collection[Role]) -> Role:
    """The role of this name, as a person might type it."""
    for role in sorted(roles, key=lambda role: role.name != name):
        if name_key(role.name) == name_key(name):
            return role
    raise UsageError(f'This team has no role "{name}". It has {listing(role.name for role in roles)}.')


def configure(defaults: list[Role], options: Options) -> list[Role]:
    """The roles, in the same order, after the user's choices."""
    roles = {role.name: role for role in defaults}

    def exact(name: str) -> str:
        return role_named(name, defaults).name

    for name, role in options.get("roles", {}).items():
        if not isinstance(role, Role):
            raise UsageError(f"The replacement for {name} must be a Role instance; got {role!r}.")
        roles[exact(name)] = role
    for name, persona in options.get("personas", {}).items():
        roles[exact(name)].desc = persona
    for name, model in options.get("models", {}).items():
        roles[exact(name)].llm = model
    humans = options.get("humans", ())
    for name in [humans] if isinstance(humans, str) else humans:
        roles[exact(name)].is_human = True
    return list(roles.values())


def seats_of(defaults: Mapping[str, str], options: Options, others: Collection[str]) -> dict[str, str]:
    """The names and descriptions of a team's open seats. `others` are the names of its other roles.

    New names in `personas` replace the default seats. New people and roles of the user's own come on top.
    """
    humans, fixed = options.get("humans", ()), {*map(name_key, others)}
    added = [*options.get("roles", {}), *([humans] if isinstance(humans, str) else humans)]
    named = [name for name in options.get("personas", {}) if name_key(name) not in fixed]
    known = {*map(name_key, defaults), *(name_key(name) for name in added if name not in options.get("roles", {}))}
    seats = dict.fromkeys(named, "") if any(name_key(name) not in known for name in named) else dict(defaults)
    for name in (name for name in added if name_key(name) not in {*map(name_key, seats), *fixed}):
        if hint := suggestion(name, [*seats, *others], cutoff=0.85):
            raise UsageError(f'This team has no role "{name}".{hint}')
        seats[name] = ""
    return seats


def causes(role: Role) -> list[str]:
    return list(role.rc.runner.causes())


def _causes(sources: Iterable[Role | str]) -> set[str]:
    return {cause for source in sources for cause in ([source] if isinstance(source, str) else causes(source))}


def follow(role: Role, *sources: Role | str, sees: Iterable[Role] = (), wait: bool = False) -> None:
    """Wakes a role for whatever these roles' actions are, unless it has a watch of its own."""
    if role.watch == {USER_REQUIREMENT}:
        role.watch = _causes(sources)
        role.wait_for = [source for source in sources if isinstance(source, Role)] if wait else None
    if role.sees != "all":
        role.sees = {*role.sees, USER_REQUIREMENT, *_causes(sees)} - role.watch


def team_of(roles: list[Role], options: Options, default_limits: Limits | None = None) -> Team:
    given: dict[str, Any] = {name: value for name, value in options.items() if name not in _ROLE_OPTIONS}
    team = Team(roles, **given)
    team.limits = (default_limits or Limits()).as_defaults().updated(**team.limits.as_given())
    team.configure(default_rounds=None)
    return team


def checked_rounds(rounds: int, least: int) -> int:
    if not isinstance(rounds, int) or rounds < least:
        raise UsageError(f"rounds must be a whole number of at least {least}; got {rounds!r}.")
    return rounds


def action_of(role: Role, kind: type[A]) -> A:
    for action in role.actions:
        if isinstance(action, kind):
            return action
    raise UsageError(f"{role.name} needs a {kind.__name__} among its actions.")


def this_request(role: Role) -> list[Message]:
    return since_idea(role.get_memories())


def asked_of(role: Role) -> list[str]:
    """The user's idea, and any follow-ups to it."""
    asked = [message for message in this_request(role) if message.cause_by == USER_REQUIREMENT] or role.rc.news
    return [message.content for message in asked]


def request_of(role: Role, between: str = "\n\n") -> str:
    return between.join(asked_of(role))


async def ask_for(
    action: Action, prompt: str | Prompt, output: type[M], temperature: float = 0, max_tokens: int = 1024
) -> M:
    """For prompts that describe their reply themselves."""
    hints = Hints(temperature=temperature, max_tokens=max_tokens, show_schema=False)
    return await ask_typed(
        action.llm, single(prompt) if isinstance(prompt, str) else prompt, action.system_messages(), output, hints
    )

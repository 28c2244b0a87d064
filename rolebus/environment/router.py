"""Who gets a message. Indexed by cause, so that a message costs its recipients and not the size of the team."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

from rolebus.actions.action import Action
from rolebus.actions.naming import with_parts
from rolebus.errors import UsageError
from rolebus.roles.attributes import Attributes
from rolebus.roles.role import Role
from rolebus.roles.runner import RoleRunner
from rolebus.schema import ALL, EVERYONE, NONE, USER_REQUIREMENT, Message, build, choices
from rolebus.text import listing, suggestion

_NOBODY: dict[str, bool] = {}


def _only(name: str) -> str:
    """Stands beside a chosen name that is also a class's, so that the message does not go to that whole class."""
    return f"<only {name}>"


class Router:
    def __init__(self, environment: object) -> None:
        self._environment = environment
        # The session whose attributes the environment has.
        self.session: str | None = None
        self.roles: dict[str, Role] = {}
        self.waiters: dict[Role, None] = {}
        self.remote: list[Role] = []
        self._ranks: dict[str, int] = {}
        self._classes: dict[str, set[str]] = {}
        self._actions: dict[str, tuple[Action, str]] = {}
        # For each cause, the roles that it reaches and whether it wakes them. Those that see all are under ALL.
        self._audience: dict[str, dict[str, bool]] = {}
        self._indexed: dict[str, tuple[str, ...]] = {}
        # In a guest's process: for each of its roles, the causes that the host's other roles watch.
        self.watched_at_host: dict[str, list[str]] = {}

    @functools.cached_property
    def attributes(self) -> Attributes:
        return Attributes(self._environment)

    def add(self, roles: list[Role]) -> None:
        """Adds all of the roles, or refuses and adds none."""
        names: set[str] = set()
        actions: dict[str, tuple[Action, str]] = {}
        for role in roles:
            if role.name in self.roles or role.name in names:
                raise UsageError(f'Two roles are named "{role.name}". Give each its own: Role(name=...).')
            if role.name.startswith("<") and role.name.endswith(">"):
                raise UsageError(f'"{role.name}" cannot be a name: angle brackets mark addresses such as <all>.')
            names.add(role.name)
            for action in role.actions:
                cause = action.address_name()
                other, owner = self._actions.get(cause) or actions.setdefault(cause, (action, role.name))
                if other is not action and other.identity_key() != action.identity_key():
                    raise UsageError(
                        f'{owner} and {role.name} have different actions that are both named "{cause}", '
                        "so a watcher could not tell them apart. Rename one."
                    )
        self._actions |= actions
        for role in roles:
            self._ranks[role.name] = len(self.roles)
            self.roles[role.name] = role
            self.classify(role.name, role.class_names())
            self.index(role)
            if role.rc.runner.remote:
                self.remote.append(role)

    def classify(self, name: str, kinds: Iterable[str]) -> None:
        for kind in kinds:
            self._classes.setdefault(kind, set()).add(name)

    def index(self, role: Role) -> None:
        reach = dict.fromkeys([ALL] if role.sees == "all" else role.sees, False) | dict.fromkeys(role.watch, True)
        for cause in self._indexed.get(role.name, ()):
            if cause not in reach:
                del self._audience[cause][role.name]
        for cause, wakes in reach.items():
            self._audience.setdefault(cause, {})[role.name] = wakes
        self._indexed[role.name] = tuple(reach)
        if role.wait_for is not None:
            self.waiters[role] = None

    def _parts_of_flows(self) -> set[str]:
        inner = (part for action, _ in self._actions.values() for part in list(with_parts([action]).values())[1:])
        return {part.address_name() for part in inner} - self._actions.keys()

    def _mistake(self, cause: str, parts: set[str], verb: str) -> tuple[str, bool]:
        """For a cause that no action has: what it seems to be instead, and whether no message can have it."""
        if cause in parts:
            return "a part of a flow. Only the flow publishes.", True
        # A role's own code can give a message any cause.
        plain = all(type(role) is Role for role in self.roles.values())
        certain = plain and all(type(action) is Action for action, _ in self._actions.values())
        if (named := self.roles.get(cause)) is not None and named.actions:
            return f"which is a role. {verb} its actions: {listing(a.address_name() for a in named.actions)}.", certain
        hint = suggestion(cause, [USER_REQUIREMENT, *islice(self._actions, 1000)], cutoff=0.8)
        return hint and f"which is no role's action.{hint}", certain

    def check_watches(self, listening: bool) -> dict[tuple[str, str], str]:
        """Refuses a watch that can never fire. Returns those that only look like mistakes, with what is wrong.

        Each is keyed by what would clear it: a message of that "cause", or a turn of that "role".
        """
        parts, known = self._parts_of_flows(), {*self._actions, USER_REQUIREMENT, ALL}
        known.update(cause for role in self.remote for cause in role.rc.runner.causes())
        unknown = [cause for cause, audience in self._audience.items() if any(audience.values()) and cause not in known]
        doubts = {}
        for cause in sorted(unknown, key=lambda cause: cause not in parts)[:20]:
            mistake, certain = self._mistake(cause, parts, "Watch")
            if mistake:
                doubts["cause", cause] = f'{listing(self._audience[cause])} watches "{cause}", {mistake}'
                if certain and not listening:
                    raise UsageError(doubts["cause", cause])
        for cause, (_, name) in self._actions.items():
            if self._audience.get(cause) == {name: True} and self._watches_only_itself(self.roles[name]):
                doubts["role", name] = f'{name} watches only its own "{cause}", which cannot wake it.'
        return doubts

    def _watches_only_itself(self, role: Role) -> bool:
        others = (
            action.address_name() for other in self.roles.values() if other is not role for action in other.actions
        )
        own = {action.address_name() for action in role.actions}
        return not self.remote and role.watch <= own and role.watch.isdisjoint(others)

    def misspelt_until(self, cause: str) -> Iterator[str]:
        if cause in self._actions or any(cause in role.rc.runner.causes() for role in self.remote):
            return
        mistake, certain = self._mistake(cause, self._parts_of_flows(), "Name")
        if mistake or not self._audience.get(cause):
            mistake = mistake or "which is no role's action. To look for text, give a function."
            if certain:
                raise UsageError(f'until names "{cause}", {mistake}')
            yield f'until names "{cause}", {mistake}'

    def is_watched(self, cause: str, by_other_than: str) -> bool:
        if by_other_than in self.watched_at_host:
            return cause in self.watched_at_host[by_other_than]
        return any(wakes and name != by_other_than for name, wakes in self._audience.get(cause, _NOBODY).items())

    def watched(self, by_other_than: str) -> list[str]:
        return [cause for cause in self._audience if self.is_watched(cause, by_other_than)]

    def check_waits(self) -> None:
        for role in self.waiters:
            for name in sorted(role.wait_for if isinstance(role.wait_for, frozenset) else ()):
                if name not in self.roles:
                    hint = suggestion(name, self.roles)
                    raise UsageError(f'{role.name} waits for "{name}", but no role has that name.{hint}')

    def runner(self, name: str) -> RoleRunner:
        runner: RoleRunner = self.roles[name].rc.runner
        return runner

    def runners(self) -> Iterable[RoleRunner]:
        return (role.rc.runner for role in self.roles.values())

    def rank(self, name: str) -> int:
        return self._ranks[name]

    def _members(self, name: str) -> set[str]:
        return self._classes.get(name, set()) | ({name} if name in self.roles else set())

    def _hint(self, name: str) -> str:
        return suggestion(name, self.roles) or f" The roles are: {listing(self.roles) or 'none'}."

    def check(self, message: Message, sender: str) -> list[list[str]]:
        """Raises if the message is addressed to nobody known. Returns the choices of each `AnyOf` in it."""
        undecided = []
        for name in sorted(message.send_to):
            if name in self.roles or name in self._classes or name in (ALL, NONE):
                continue
            start = f"{sender or 'You'} sent a message to"
            if among := choices(name):
                undecided.append(among)
                for each in (each for each in among if each not in self.roles and each not in self._classes):
                    lack = f'no role has the name or class "{each}".{self._hint(each)}'
                    raise UsageError(f"{start} AnyOf({listing(among)}), but {lack}")
            elif name not in map(_only, message.send_to):
                raise UsageError(f'{start} "{name}", but no role has that name.{self._hint(name)}')
        return undecided

    def resolve(self, message: Message, sender: str, sent: Callable[[], Mapping[str, int]]) -> Message:
        if self.roles.keys() >= message.send_to or not (undecided := self.check(message, sender)):
            return message
        counts, send_to = sent(), {name for name in message.send_to if not choices(name)}
        for among in undecided:
            members = chain.from_iterable(map(self._members, among))
            name = min(members, key=lambda name: (counts.get(name, 0), self._ranks[name]))
            send_to |= {name, _only(name)} if name not in send_to and len(self._members(name)) > 1 else {name}
        resolved: Message = build(type(message), {**message.__dict__, "send_to": frozenset(send_to)})
        return resolved

    def recipients(self, message: Message, sender: str) -> Iterable[tuple[str, bool]]:
        send_to = message.send_to
        audience = self._audience.get(message.cause_by, _NOBODY)
        see_all = self._audience.get(ALL, _NOBODY)
        if send_to is EVERYONE and not see_all and sender not in audience:
            return audience.items()
        if ALL in send_to:
            reached = see_all | audience
        else:
            kinds = (name for name in send_to if name in self._classes and _only(name) not in send_to)
            members = chain.from_iterable(self._classes[name] for name in kinds)
            reached = {name: audience.get(name, False) for name in members if name in audience or name in see_all}
        reached.pop(sender, None)
        return (reached | {name: True for name in send_to if name in self.roles}).items()

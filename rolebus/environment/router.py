"""Who gets a message. Indexed by cause, so that a message costs its recipients and not the size of the team."""

import functools
import sys
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Mapping
from itertools import chain, count, islice
from typing import Any

from rolebus.actions.action import Action
from rolebus.actions.naming import with_parts
from rolebus.environment.world import World
from rolebus.errors import UsageError
from rolebus.roles.attributes import Attributes
from rolebus.roles.role import Role
from rolebus.roles.runner import RoleRunner
from rolebus.schema import ALL, EVERYONE, NONE, USER_REQUIREMENT, Message, addresses, build, choices
from rolebus.text import listing, suggestion

_NOBODY: dict[str, bool] = {}
_NO_CHANGES: dict[str, Role | None] = {}


def _only(name: str) -> str:
    """Stands beside a chosen name that is also a class's, so that the message does not go to that whole class."""
    return f"<only {name}>"


def _names_of(role: Role) -> list[str]:
    return [role.name, *role.class_names(), *role.rc.runner.remote_classes()]


class Router:
    def __init__(self, environment: Any, state: Any = None, channels: Mapping[str, object] | None = None) -> None:
        self._environment = environment
        # Whether its class overrides `publish_message`, which must then get what the roles publish.
        self.is_intercepted = False
        # The session whose attributes the environment has.
        self.session: str | None = None
        # The roles that each run starts with, and those that are there now.
        self.hired: dict[str, Role] = {}
        self.roles: dict[str, Role] = {}
        # The names and classes of each channel's members.
        self.channels = {name: sorted(addresses(members)) for name, members in (channels or {}).items()}
        # In a guest's process: for each of its roles, the causes that the host's other roles watch.
        self.watched_at_host: dict[str, list[str]] = {}
        self.world = World(self, state)
        # Set while a host is connected. It has a guest take a remote role's turn.
        self.dispatch: Callable[..., Awaitable[None]] | None = None
        # It grows whenever the roster changes.
        self.version = 0
        self._clear()

    def _clear(self) -> None:
        self.roles.clear()
        self.gone: set[str] = set()
        self.waiters: dict[Role, None] = {}
        self.remote: list[Role] = []
        self._ranks: dict[str, int] = {}
        self._next_rank = count()
        self._classes: dict[str, set[str]] = {}
        self._actions: dict[str, tuple[Action, str]] = {}
        # For each cause, the roles that it reaches and whether it wakes them. Those that see all are under ALL.
        self._audience: dict[str, dict[str, bool]] = {}
        self._indexed: dict[str, tuple[str, ...]] = {}

    @functools.cached_property
    def attributes(self) -> Attributes:
        return Attributes(self._environment)

    def check_new(self, roles: list[Role], own: Container[str] = ()) -> dict[str, tuple[Action, str]]:
        """Raises unless all of the roles can be added, beside those named in `own`. Returns their new actions."""
        names: set[str] = set()
        actions: dict[str, tuple[Action, str]] = {}
        for role in roles:
            if role.name in self.roles or role.name in names or role.name in own:
                raise UsageError(f'Two roles are named "{role.name}". Give each its own: Role(name=...).')
            if role.name.startswith("<") and role.name.endswith(">"):
                raise UsageError(f'"{role.name}" cannot be a name: angle brackets mark addresses such as <all>.')
            for name in self.channels.keys() & {role.name, *role.class_names()} if self.channels else ():
                raise UsageError(f'A channel is named "{name}", so no role or class of roles can be.')
            names.add(role.name)
            for action in role.actions:
                cause = action.address_name()
                other, owner = self._actions.get(cause) or actions.setdefault(cause, (action, role.name))
                if other is not action and other.identity_key() != action.identity_key():
                    raise UsageError(
                        f'{owner} and {role.name} have different actions that are both named "{cause}", '
                        "so a watcher could not tell them apart. Rename one."
                    )
        return actions

    def add(self, roles: list[Role]) -> None:
        """Adds all of the roles, or refuses and adds none."""
        self._actions |= self.check_new(roles)
        self.version += bool(roles)
        for role in roles:
            self._ranks[role.name] = next(self._next_rank)
            self.roles[role.name] = role
            self.gone.discard(role.name)
            self.classify(role.name, _names_of(role)[1:])
            self.index(role)
            if role.rc.runner.remote:
                self.remote.append(role)

    def join(self, roles: list[Role]) -> None:
        """Adds roles for the rest of the run."""
        self.add(roles)
        for role in roles:
            role.rc.env, role.rc.runner.has_joined = self._environment, True
            role.rc.runner.attributes.save(role.rc.runner.attributes.changes())

    def leave(self, names: list[str]) -> None:
        """Their ranks and classes stay known, since messages from them and to them may be under way."""
        for role in [self.roles.pop(name) for name in names if name in self.roles]:
            self.version += 1
            self.gone.add(role.name)
            self.waiters.pop(role, None)
            self.remote = [other for other in self.remote if other is not role]
            for members in self._classes.values():
                members.discard(role.name)
            for cause in self._indexed.pop(role.name):
                del self._audience[cause][role.name]

    def set_roster(self, roles: Mapping[str, Role]) -> None:
        if self.gone or self.roles != roles:
            self._clear()
            self.add(list(roles.values()))

    def stand_for(self, role: Role) -> None:
        """In a guest's process: puts the role itself where the host's roster has its name."""
        self.roles[role.name] = role
        self.index(role)

    def classify(self, name: str, kinds: Iterable[str]) -> None:
        for kind in kinds:
            self._classes.setdefault(kind, set()).add(name)

    def index(self, role: Role) -> None:
        if self.roles.get(role.name) is not role:
            return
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
        self.check_channels()
        for role in self.waiters:
            for name in sorted(role.wait_for if isinstance(role.wait_for, frozenset) else ()):
                if name not in self.hired and name not in self._ranks:
                    hint = suggestion(name, self.roles)
                    raise UsageError(f'{role.name} waits for "{name}", but no role has that name.{hint}')

    def runner(self, name: str) -> RoleRunner:
        runner: RoleRunner = self.roles[name].rc.runner
        return runner

    def runners(self) -> Iterable[RoleRunner]:
        return (role.rc.runner for role in self.roles.values())

    def rank(self, name: str) -> int:
        return self._ranks[name]

    def _members(self, name: str, own: Mapping[str, Role | None] = _NO_CHANGES) -> set[str]:
        """The roles of this name or class, for one who has made these changes to the roster."""
        members = self._classes.get(name, set()) | ({name} if name in self.roles else set())
        added = {role.name for role in own.values() if role is not None and name in _names_of(role)}
        return members - own.keys() | added if own else members

    def _hint(self, name: str) -> str:
        if name in self.gone:
            return " It has left."
        return suggestion(name, [*self.roles, *self.channels]) or f" The roles are: {listing(self.roles) or 'none'}."

    def check(self, message: Message, sender: str) -> list[list[str]]:
        """Raises if the message is addressed to nobody known. Returns the choices of each `AnyOf` in it."""
        undecided, own, start = [], self.world.roster_of(sender), f"{sender or 'You'} sent a message to"
        for name in sorted(message.send_to):
            if name in self.channels and ALL in message.send_to:
                raise UsageError(f'{start} the channel "{name}" and to {ALL}, so outsiders would hear it.')
            if name in own and own[name] is None:
                raise UsageError(f'{start} "{name}", which it has removed.')
            if name in self.roles or name in self._classes or name in self.channels or name in (ALL, NONE):
                continue
            if among := choices(name):
                undecided.append(among)
                known = [each for each in among if self._members(each, own)]
                for each in (each for each in among if not known or each not in (*known, *self.gone, *self._classes)):
                    lack = f'no role has the name or class "{each}".{self._hint(each)}'
                    raise UsageError(f"{start} AnyOf({listing(among)}), but {lack}")
            elif name not in map(_only, message.send_to) and not self._members(name, own):
                raise UsageError(f'{start} "{name}", but no role has that name.{self._hint(name)}')
        return undecided

    def resolve(self, message: Message, sender: str, sent: Callable[[], Mapping[str, int]]) -> Message:
        own = self.world.roster_of(sender) if self.world.drafts or self.world.rosters else _NO_CHANGES
        if (self.roles.keys() >= message.send_to and not own) or not (undecided := self.check(message, sender)):
            return message
        counts, send_to = sent(), {name for name in message.send_to if not choices(name)}
        later = {name: place for place, name in enumerate(own, sys.maxsize)}
        for among in undecided:
            members = chain.from_iterable(self._members(each, own) for each in among)
            name = min(members, key=lambda name: (counts.get(name, 0), later.get(name) or self._ranks[name]))
            send_to |= {name, _only(name)} if name not in send_to and len(self._members(name, own)) > 1 else {name}
        resolved: Message = build(type(message), {**message.__dict__, "send_to": frozenset(send_to)})
        return resolved

    def check_channels(self) -> None:
        """A member may be yet to join, so only a near miss counts as a mistake."""
        for channel, members in self.channels.items():
            for name in (name for name in members if name not in self._ranks and name not in self._classes):
                if not name[-1].isdigit() and (hint := suggestion(name, [*self.roles, *self._classes], cutoff=0.85)):
                    raise UsageError(f'The channel "{channel}" has "{name}", but no role has that name or class.{hint}')

    def may_read(self, name: str, message: Message) -> bool:
        """False for an outsider, if the message is on a channel."""
        channels = self.channels.keys() & message.send_to
        if not channels or name in message.send_to or message.id.startswith(f"{message.id.partition(':')[0]}:{name}:"):
            return True
        members = (member for channel in channels for member in self.channels[channel])
        return any(member == name or name in self._classes.get(member, ()) for member in members)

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
            for member in (member for name in send_to for member in self.channels.get(name, ())):
                reached |= {name: audience.get(name, False) for name in self._members(member)}
        reached.pop(sender, None)
        return (reached | {name: True for name in send_to if name in self.roles}).items()

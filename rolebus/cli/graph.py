"""What can be told about a team from its watches and actions, without running it."""

from __future__ import annotations

import graphlib
from collections import deque
from dataclasses import dataclass

from rolebus.actions import Action
from rolebus.roles.role import Role, RoleReactMode
from rolebus.schema import ALL, NONE, SELF, USER_REQUIREMENT, choices
from rolebus.teams.options import causes
from rolebus.text import listing, suggestion


@dataclass(frozen=True, slots=True)
class Edge:
    """`source` is empty for the user's idea, and `cause` for a message by name."""

    source: str
    cause: str
    target: str
    wakes: bool


def _sends(role: Role) -> list[str]:
    return sorted({name for each in role.sends for name in choices(each) or [each]} - {ALL, NONE, SELF})


class Wiring:
    def __init__(self, roles: list[Role], addressed: frozenset[str] = frozenset()) -> None:
        """`addressed` names the roles that the idea is sent to directly."""
        self.roles = {role.name: role for role in roles}
        self._makers: dict[str, list[str]] = {USER_REQUIREMENT: [""]}
        # The roles that each name or class stands for.
        self._members: dict[str, list[str]] = {}
        for role in roles:
            for cause in causes(role):
                self._makers.setdefault(cause, []).append(role.name)
            for name in (role.name, *role.class_names()):
                self._members.setdefault(name, []).append(role.name)
        self.edges = [
            Edge(source, cause, role.name, cause in role.watch or ALL in role.watch)
            for role in roles
            for cause in sorted(self._watched(role) | (frozenset() if role.sees == "all" else role.sees))
            for source in self._makers.get(cause, ())
            if source != role.name
        ]
        self.edges += [
            Edge(role.name, "", target, True)
            for role in roles
            for target in self._named(_sends(role))
            if target != role.name
        ]
        self._awake = self._reachable(addressed.union(*(self._named(choices(name)) for name in addressed)))

    def _named(self, names: list[str]) -> list[str]:
        return list(dict.fromkeys(member for name in names for member in self._members.get(name, ())))

    def watched_roles(self, role: Role) -> list[str]:
        """The other roles that have an action which it watches."""
        return sorted({name for cause in self._watched(role) for name in self._makers.get(cause, ())} - {"", role.name})

    def _watched(self, role: Role) -> frozenset[str]:
        watched: frozenset[str] = frozenset(self._makers) if ALL in role.watch else role.watch
        return watched

    def _reachable(self, addressed: frozenset[str]) -> set[str]:
        outgoing: dict[str, list[Edge]] = {}
        for edge in self.edges:
            outgoing.setdefault(edge.source, []).append(edge)
        missing = {name: set(self._awaited(role)) for name, role in self.roles.items()}
        awake = {"", *addressed}
        queue = deque(awake)
        while queue:
            for edge in outgoing.get(queue.popleft(), ()):
                if edge.wakes and edge.target not in awake:
                    brought = [edge.cause] if edge.cause else causes(self.roles[edge.source])
                    missing[edge.target] -= {*brought} if self.roles[edge.target].wait_for == "all" else {edge.source}
                    if not missing[edge.target]:
                        awake.add(edge.target)
                        queue.append(edge.target)
        return awake

    @staticmethod
    def _awaited(role: Role) -> frozenset[str]:
        awaited = role.watch if role.wait_for == "all" else role.wait_for
        return awaited if isinstance(awaited, frozenset) else frozenset()

    def problems(self) -> list[str]:
        """A sentence for each role that neither a broadcast nor a role's `sends` can wake."""
        return [f"Nothing can wake {n}: {self._why(role)}" for n, role in self.roles.items() if n not in self._awake]

    def unknown_sends(self) -> list[str]:
        """A sentence for each entry of a `sends` that matches no role."""
        if any(role.rc.runner.remote for role in self.roles.values()):
            # It may be the class of a remote role, which is known only once that has joined.
            return []
        return [
            f'{role.name} sends to "{name}", but no role has that name or class.{suggestion(name, self._members)}'
            for role in self.roles.values()
            for name in _sends(role)
            if name not in self._members
        ]

    def _why(self, role: Role) -> str:
        if unknown := sorted(role.watch - self._makers.keys()):
            return f'it watches "{unknown[0]}", which is no role\'s action.{suggestion(unknown[0], self._makers)}'
        if isinstance(role.wait_for, frozenset) and (absent := sorted(role.wait_for - self.roles.keys())):
            return f'it waits for "{absent[0]}", but no role has that name.{suggestion(absent[0], self.roles)}'
        sources = sorted({edge.source for edge in self.edges if edge.wakes and edge.target == role.name})
        if asleep := [name for name in sources if name not in self._awake]:
            return f"it depends on {listing(asleep)}, which nothing wakes first."
        if sources:
            return f"it waits for {listing(sorted(self._awaited(role)))}, but does not watch all of their actions."
        return "it watches no other role's action."

    def warnings(self) -> list[str]:
        found = [
            f"{role.name}'s action {action.name} has neither an instruction nor a run method."
            for role in self.roles.values()
            for action in role.actions
            if type(action).run is Action.run and not action.instruction and type(role)._act is Role._act
        ]
        for edge in self.edges:
            source = self.roles.get(edge.source)
            in_order = source.actions if source and source.react_mode is RoleReactMode.BY_ORDER else []
            if in_order and edge.cause not in ("", in_order[-1].address_name()):
                found.append(
                    f"{edge.target} listens for {edge.cause}, but {edge.source} acts by order and publishes only "
                    "its last result."
                )
        idle = {name: self.watched_roles(role) for name, role in self.roles.items() if role.wait_for == "idle"}
        try:
            graphlib.TopologicalSorter(idle).prepare()
        except graphlib.CycleError as error:
            names = listing(sorted(set(error.args[1])))
            found.append(f"{names} wait for each other to be idle, so the run stalls if all of them have news.")
        return found

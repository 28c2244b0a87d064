"""What can be told about a team from its watches and actions, without running it."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from rolebus._text import listing, suggestion
from rolebus.actions import Action
from rolebus.roles.role import Role, RoleReactMode
from rolebus.schema import ALL, USER_REQUIREMENT


@dataclass(frozen=True, slots=True)
class Edge:
    """`source` is empty for the user's idea."""

    source: str
    cause: str
    target: str
    wakes: bool


def causes(role: Role) -> list[str]:
    """What a role's messages are caused by, unless its own code says otherwise."""
    return list(dict.fromkeys(action._address() for action in role.actions)) or [role.name]


class Wiring:
    def __init__(self, roles: list[Role], addressed: frozenset[str] = frozenset()) -> None:
        """`addressed` names the roles that the idea is sent to directly."""
        self.roles = {role.name: role for role in roles}
        self._makers: dict[str, list[str]] = {USER_REQUIREMENT: [""]}
        for role in roles:
            for cause in causes(role):
                self._makers.setdefault(cause, []).append(role.name)
        self.edges = [
            Edge(source, cause, role.name, cause in role.watch or ALL in role.watch)
            for role in roles
            for cause in sorted(self._watched(role) | (frozenset() if role.sees == "all" else role.sees))
            for source in self._makers.get(cause, ())
            if source != role.name
        ]
        self._awake = self._reachable(addressed)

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
                    missing[edge.target].discard(
                        edge.cause if self.roles[edge.target].wait_for == "all" else edge.source
                    )
                    if not missing[edge.target]:
                        awake.add(edge.target)
                        queue.append(edge.target)
        return awake

    @staticmethod
    def _awaited(role: Role) -> frozenset[str]:
        awaited: frozenset[str] = role.watch if role.wait_for == "all" else role.wait_for or frozenset()
        return awaited

    def problems(self) -> list[str]:
        """A sentence for each role that no broadcast can wake."""
        return [f"Nothing can wake {n}: {self._why(role)}" for n, role in self.roles.items() if n not in self._awake]

    def _why(self, role: Role) -> str:
        if unknown := sorted(role.watch - self._makers.keys()):
            return f'it watches "{unknown[0]}", which is no role\'s action.{suggestion(unknown[0], self._makers)}'
        if isinstance(role.wait_for, frozenset) and (absent := sorted(role.wait_for - self.roles.keys())):
            return f'it waits for "{absent[0]}", but no role has that name.{suggestion(absent[0], self.roles)}'
        sources = sorted({name for cause in role.watch for name in self._makers[cause]} - {role.name})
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
            if in_order and edge.cause != in_order[-1]._address():
                found.append(
                    f"{edge.target} listens for {edge.cause}, but {edge.source} acts by order and publishes only "
                    "its last result."
                )
        return found

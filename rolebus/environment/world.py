"""`World`: the shared state and the roster, as each turn sees them and as each round leaves them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from rolebus.edits import Edit
from rolebus.environment.state import SharedState
from rolebus.environment.views import Copy
from rolebus.errors import UsageError
from rolebus.events import Joiner, WorldChanges
from rolebus.roles.recipes import Recipes
from rolebus.roles.role import Role
from rolebus.runtime.context import Turn
from rolebus.snapshot import snapshot

MAX_TURNS_WITH_COPIES = 100

# The roles that have been added, by name; and None for those that have been removed.
Roster = dict[str, Role | None]


class Draft:
    """What the turn under way has done. `state` is None until it looks."""

    def __init__(self) -> None:
        self.state: Copy | None = None
        self.roster: Roster = {}


class World:
    """The runtime's `World` protocol says what the methods without a docstring are for."""

    def __init__(self, router: Any, state: Any) -> None:
        self._router = router
        self.shared = SharedState(state)
        self.drafts: dict[str, Draft] = {}
        self.recipes = Recipes(router.roles)
        # What each role's finished turns have done to the roster in this round, and the roles of its latest turn.
        self.rosters: dict[str, Roster] = {}
        self._latest: dict[str, Roster] = {}
        self.joined: list[Any] = []
        self.left: list[str] = []
        # Set while a host is connected: it waits until the remote roles among these runners are known.
        self.admit: Callable[[list[Any]], Awaitable[None]] | None = None

    def draft_of(self, turn: Turn) -> Draft:
        """What a task does after its turn is over has no effect."""
        return Draft() if turn.closed else self.drafts.get(turn.name) or self.drafts.setdefault(turn.name, Draft())

    def state_for(self, turn: Turn) -> Any:
        if (draft := self.draft_of(turn)).state is None:
            draft.state = self.shared.copy_for(turn.name)
        return draft.state.value

    def roster_of(self, role: str) -> Mapping[str, Role | None]:
        """The role's own changes in this round."""
        earlier, draft = self.rosters.get(role, {}), self.drafts.get(role)
        return earlier | draft.roster if draft and draft.roster and earlier else (draft and draft.roster) or earlier

    def end_turn(self, turn: Turn) -> WorldChanges | None:
        draft = self.drafts.pop(turn.name)
        self._latest[turn.name] = draft.roster
        if turn.changes is not None:
            return turn.changes
        edits = [] if draft.state is None else draft.state.edits()
        joined = [self.recipes.joiner(role, turn) for role in draft.roster.values() if role is not None]
        left = [name for name, role in draft.roster.items() if role is None]
        return WorldChanges(edits, joined, left) if edits or draft.roster else None

    def keep(self, role: str, changes: WorldChanges) -> None:
        if changes.state:
            self.shared.edits.setdefault(role, []).append(changes.state)
        live = self._latest.pop(role, {})
        if changes.joined or changes.left:
            joined = {each.name: live.get(each.name) or self.rebuilt(each, role) for each in changes.joined}
            self.rosters.setdefault(role, {}).update(dict.fromkeys(changes.left) | joined)

    def rebuilt(self, joiner: Joiner, added_by: str) -> Role:
        """The role that a finished turn has added."""
        role: Role = self._router.runner(added_by).rebuild(joiner, self.recipes)
        return role

    def begin_round(self, turns: Callable[[], int]) -> None:
        self.shared.is_lazy = self.shared.value is not None and turns() > MAX_TURNS_WITH_COPIES

    def outside_changes(self) -> list[Edit]:
        return [] if self.shared.value is None else self.shared.outside_changes()

    def apply(self, edits: list[Edit]) -> None:
        self.shared.apply(edits)

    def end_round(self, round: int) -> None:
        if not (self.shared.edits or self.rosters):
            return
        router = self._router
        edits = self.shared.merge(sorted(self.shared.edits, key=router.rank), round)
        authors: dict[str, str] = {}
        roster: Roster = {}
        for author in sorted(self.rosters, key=router.rank):
            for name, role in self.rosters[author].items():
                if role is not None and authors.setdefault(name, author) != author:
                    raise UsageError(f'{authors[name]} and {author} both added a role named "{name}" in round {round}.')
                roster[name] = role
        router.join(joined := [role for role in roster.values() if role is not None])
        self.joined += [role.rc.runner for role in joined]
        self.left += [name for name, role in roster.items() if role is None and name in router.roles]
        router.leave(self.left)
        self.rosters = {}
        self.shared.end_round(edits)

    def start(self) -> Any:
        self.reset(self.shared.value)
        return snapshot(self.shared.value)

    def reset(self, state: Any) -> None:
        if (state is None) != (self.shared.value is None):
            then, now = ("no", "one") if state is None else ("a", "none")
            raise UsageError(f"The run has {then} shared state, and the team now has {now}. Undo that, or start anew.")
        self.shared.reset(state)
        self.drafts, self.rosters, self._latest, self.joined, self.left = {}, {}, {}, [], []
        self._router.set_roster(self._router.hired)

    def checkpoint(self) -> Callable[[], None]:
        value, saved, roles = snapshot(self.shared.value), snapshot(self.shared.saved), dict(self._router.roles)
        edits, rosters, gone = dict(self.shared.edits), self.rosters, set(self._router.gone)

        def put_back() -> None:
            self.reset(value)
            self.shared.saved, self.shared.edits, self.rosters = saved, edits, rosters
            self._router.set_roster(roles)
            self._router.gone = gone

        return put_back

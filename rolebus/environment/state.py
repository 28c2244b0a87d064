"""`SharedState`: each turn changes a copy of its own, and the changes are merged when the round ends."""

import contextlib
from collections.abc import Iterable
from typing import Any

from rolebus.edits import Edit, diff, fields_of
from rolebus.environment.views import lazy_copy
from rolebus.errors import UsageError
from rolebus.ledger.codec import encode, named
from rolebus.merging import Clash, make, merged
from rolebus.snapshot import snapshot

MISFIT = (LookupError, TypeError, AttributeError)


class SharedState:
    def __init__(self, given: Any) -> None:
        if given is not None and fields_of(given) is None:
            raise UsageError(
                "state is an instance of a pydantic model or a dataclass, or a dict. It may not be frozen, or have "
                f"private attributes. Got {given!r:.100}."
            )
        named("The state", encode, given)
        # The user's own object, which follows the run; and the state as the round began, which nobody else has.
        self.value, self.saved = given, snapshot(given)
        # Whether turns get views. The round then has so many that whole copies would cost too much.
        self.is_lazy = False
        # For each role, the edits of its finished turns in this round; and the state with how many of those made.
        self.edits: dict[str, list[list[Edit]]] = {}
        self._own: dict[str, tuple[Any, int]] = {}
        # All edits since the state was last replaced, if remote roles need them.
        self.log: list[Edit] | None = None

    def _copy(self, value: Any) -> Any:
        return lazy_copy(value) if self.is_lazy else snapshot(value)

    def seen_by(self, role: str) -> Any:
        """The state with the role's earlier changes in this round. It is not to be changed."""
        if not self.edits.get(role):
            return self.saved
        own, done = self._own.get(role) or (self._copy(self.saved), 0)
        for edit in (edit for turn in self.edits[role][done:] for edit in turn):
            make(edit, own)
        self._own[role] = own, len(self.edits[role])
        return own

    def copy_for(self, role: str) -> Any:
        return self._copy(self.seen_by(role))

    def set_edits(self, role: str, turns: list[list[Edit]]) -> None:
        """In a guest's process, where the host says what the role has done so far."""
        self._own.pop(role, None)
        self.edits[role] = turns

    def outside_changes(self) -> list[Edit]:
        """What code outside the turns has done to the user's object. They hold from now on."""
        self.apply(edits := list(diff(self.saved, self.value)), to_value=False)
        return edits

    def apply(self, edits: list[Edit], to_value: bool = True) -> None:
        # A role may have kept a view, whose items must stay as they were.
        self.saved = snapshot(self.saved) if self.is_lazy and edits else self.saved
        for edit in edits:
            try:
                make(edit, self.saved)
            except MISFIT:
                raise UsageError(f"The run changed a part of the state that is not there now: {edit.path}.") from None
            # It may lack a part that outside code has just removed.
            with contextlib.suppress(*MISFIT):
                make(edit, self.value) if to_value else None
        if self.log is not None:
            self.log += edits

    def reset(self, state: Any) -> None:
        self.edits, self._own, self.log, self.saved = {}, {}, None, snapshot(state)
        if type(self.value) is not type(state) or state is None:
            self.value = snapshot(state)
        elif self.value is not state:
            make(Edit((), "set", state), self.value)

    def merge(self, roles: Iterable[str], round: int) -> list[Edit]:
        """The round's changes by these roles, in this order. Nothing is changed yet."""

        def net(role: str) -> list[Edit]:
            return self.edits[role][0] if len(self.edits[role]) == 1 else list(diff(self.saved, self.seen_by(role)))

        try:
            return merged(self.saved, {role: net(role) for role in roles})
        except Clash as clash:
            raise UsageError(
                f"{clash.first} and {clash.second} both changed state{clash.place} in round {round}. Give each a key "
                f"of its own, or have them append to a list. To go on with new code, fork the run at round {round - 1}."
            ) from None

    def end_round(self, edits: list[Edit]) -> None:
        self.edits, self._own = {}, {}
        self.apply(edits)

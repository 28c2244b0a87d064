"""`SharedState`: each turn changes a copy of its own, and the changes are merged when the round ends."""

import contextlib
from collections.abc import Iterable
from typing import Any

from rolebus.edits import Edit, fields_of
from rolebus.environment.views import Copy, changes
from rolebus.errors import UsageError
from rolebus.ledger.codec import encode, named
from rolebus.merging import PATH_ERRORS, MergeConflict, Path, apply_edit, as_code, merged
from rolebus.snapshot import ATOMS, snapshot

_OUTSIDE = "code outside the turns"


def _check_each_object_is_there_once(state: Any) -> None:
    """A ledger would give back two objects, so a resumed run would differ."""
    seen: dict[int, Path] = {}

    def walk(value: Any, path: Path) -> None:
        parts = dict(enumerate(value)) if type(value) is list else {} if type(value) is set else fields_of(value)
        if parts is not None and seen.setdefault(id(value), path) != path:
            places = " and ".join(f"state{as_code(state, each)}" for each in (seen[id(value)], path))
            raise UsageError(f"{places} are one object. Give each its own, or keep a key or an index in one of them.")
        for key, part in (parts or {}).items():
            if type(part) not in ATOMS:
                walk(part, (*path, key))

    walk(state, ())


class SharedState:
    def __init__(self, given: Any) -> None:
        if given is not None and fields_of(given) is None:
            raise UsageError(
                "state is an instance of a pydantic model or a dataclass, or a dict. It may not be frozen, or have "
                f"private attributes. Got {given!r:.100}."
            )
        _check_each_object_is_there_once(given)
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

    def check(self) -> None:
        _check_each_object_is_there_once(self.value)

    def seen_by(self, role: str) -> Any:
        """The state with the role's earlier changes in this round. It is not to be changed."""
        if not self.edits.get(role):
            return self.saved
        own, done = self._own.get(role) or (Copy(self.saved, self.is_lazy).value, 0)
        for edit in (edit for turn in self.edits[role][done:] for edit in turn):
            apply_edit(edit, own)
        self._own[role] = own, len(self.edits[role])
        return own

    def copy_for(self, role: str) -> Copy:
        return Copy(self.seen_by(role), self.is_lazy)

    def set_edits(self, role: str, turns: list[list[Edit]]) -> None:
        """In a guest's process, where the host says what the role has done so far."""
        self._own.pop(role, None)
        self.edits[role] = turns

    def unrecorded(self) -> list[Edit]:
        """What code outside the turns has done to the user's object."""
        if edits := list(changes(self.saved, self.value)):
            self.check()
        return edits

    def outside_changes(self) -> list[Edit]:
        """They hold from now on."""
        self.apply(edits := self.unrecorded(), to_value=False)
        return edits

    def apply(self, edits: list[Edit], to_value: bool = True) -> None:
        # A role may have kept a view, whose items must stay as they were.
        self.saved = snapshot(self.saved) if self.is_lazy and edits else self.saved
        for edit in edits:
            try:
                apply_edit(edit, self.saved)
            except PATH_ERRORS:
                raise UsageError(f"The run changed a part of the state that is not there now: {edit.path}.") from None
            # It may lack a part that outside code has just removed.
            with contextlib.suppress(*PATH_ERRORS):
                apply_edit(edit, self.value) if to_value else None
        if self.log is not None:
            self.log += edits

    def reset(self, state: Any) -> None:
        self.edits, self._own, self.log, self.saved = {}, {}, None, snapshot(state)
        if type(self.value) is not type(state) or state is None:
            self.value = snapshot(state)
        elif self.value is not state:
            apply_edit(Edit((), "set", state), self.value)

    def merge(self, roles: Iterable[str], round: int) -> list[Edit]:
        """The round's changes by these roles, in this order. Nothing is changed yet."""

        def net(role: str) -> list[Edit]:
            if len(turns := self.edits[role]) == 1:
                return turns[0]
            edits = list(changes(self.saved, self.seen_by(role)))
            around = {edit.path[:depth] for edit in edits for depth in range(len(edit.path))}
            return edits + [edit for turn in turns for edit in turn if edit.kind == "claim" and edit.path in around]

        by_role = {role: net(role) for role in roles}
        try:
            # A hook's changes are recorded before the next round, unless a role's would overwrite them.
            if outside := self.unrecorded():
                merged(self.saved, by_role | {_OUTSIDE: outside})
            return merged(self.saved, by_role)
        except MergeConflict as clash:
            raise UsageError(
                f"{clash.first} and {clash.second} both changed state{as_code(self.saved, clash.path)} in round "
                f"{round}. Give each a key of its own, or have them append to a list. "
                f"To go on with new code, fork the run at round {round - 1}."
            ) from None

    def end_round(self, edits: list[Edit]) -> None:
        self.edits, self._own = {}, {}
        self.apply(edits)

"""The finished calls and open questions of the round under way, by key."""

from __future__ import annotations

import asyncio
import hashlib
import json
from collections.abc import Callable
from contextvars import ContextVar
from time import time
from typing import Any

from rolebus.events import (
    CallsDiscarded,
    Event,
    ModelChosen,
    QuestionAnswered,
    QuestionAsked,
    StepFinished,
    StepStarted,
)
from rolebus.runtime.turn import Scope, Turn
from rolebus.schema import address

# The call that this task finished last. It tells equal requests in concurrent branches apart, whatever their timing.
_previous: ContextVar[tuple[Turn, str] | None] = ContextVar("rolebus_previous_call", default=None)

_PATIENCE = 20
_CUT_OFF = ("CancelledError", "Stop:", "KeyboardInterrupt")


def digest(value: Any, size: int = 10) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=size).hexdigest()


class Record:
    """A key is `request.branch.occurrence`, where `request` covers the turn and the enclosing actions too."""

    replaying = False

    def __init__(self) -> None:
        self.asked: dict[str, QuestionAsked] = {}
        self.replies: list[str] = []
        self.answered: dict[str, str] = {}
        # For calls with side effects: how often each has started without anyone learning how it ended.
        self.doubts: dict[str, int] = {}
        self._models: dict[str, tuple[str, int]] = {}
        self._values: dict[str, Any] = {}
        self._unclaimed: dict[str, dict[str, Any]] = {}
        self._occurrences: dict[str, int] = {}

    def absorb(self, event: Event) -> None:
        if type(event) is StepFinished and event.key is not None:
            if event.error is None:
                self._values[event.key] = event.value
                self.replies += [event.key] if event.kind == "model" else []
            if not (event.error or "").startswith(_CUT_OFF):
                self.doubts.pop(event.key, None)
        elif type(event) is StepStarted and event.key is not None:
            self.doubts[event.key] = self.doubts.get(event.key, 0) + 1
        elif type(event) is ModelChosen:
            self._models[event.place] = event.model, event.room
        elif type(event) is CallsDiscarded:
            for key in event.keys:
                self._values.pop(key, None)
        elif type(event) is QuestionAsked:
            self.asked[event.question.id] = event
        elif type(event) is QuestionAnswered:
            self._values[self.asked.pop(event.id).key] = event.answer
            self.answered[event.id] = event.answer

    def model(self, scope: Scope, place: str, choose: Callable[[], tuple[str, int]]) -> tuple[str, int]:
        """The name of the model at this place, and the room for its prompts. It is recorded when it changes."""
        chosen = choose()
        if self._models.get(place) != chosen:
            self._models[place] = chosen
            gate = scope.turn.gate
            gate.share(ModelChosen(time(), gate.root.round, place, *chosen))
        return chosen

    def reopen(self) -> None:
        """Offers what is recorded to the turns that are about to be entered again."""
        self._unclaimed = {}
        self._occurrences = {}
        for key, value in self._values.items():
            self._unclaimed.setdefault(key.partition(".")[0], {})[key] = value

    def clear(self) -> None:
        if self._occurrences or self._values or self.asked or self.doubts:
            self.asked, self.doubts, self._values, self._unclaimed, self._occurrences = {}, {}, {}, {}, {}
            self.replies = []

    async def look_up(self, scope: Scope, kind: str, name: str, request: Any) -> tuple[str, bool, Any]:
        """The call's key, whether it has finished before, and if so its value."""
        place = [
            (at.turn.round, at.turn.role, at.turn.number, [address(action) for action in at.actions()])
            for at in scope.outwards()
        ]
        asked = digest([place, kind, request])
        stem = f"{asked}.{digest([self.last_key(scope), name], 4)}"
        occurrence = self._occurrences[stem] = self._occurrences.get(stem, -1) + 1
        key = f"{stem}.{occurrence}"
        equal = self._unclaimed.get(asked)
        if equal and key not in equal:
            # The same request on another branch, as after a fixed prompt or a change of model. It serves this call
            # too, once the other branches have had time to claim their own.
            for _ in range(_PATIENCE):
                await asyncio.sleep(0)
            key = next(iter(equal), key)
        if equal and key in equal:
            self.follow(scope, key)
            return key, True, equal.pop(key)
        return key, False, None

    @staticmethod
    def follow(scope: Scope, key: str) -> None:
        _previous.set((scope.turn, key))

    @staticmethod
    def last_key(scope: Scope) -> str | None:
        previous = _previous.get()
        return previous[1] if previous and previous[0] is scope.turn else None

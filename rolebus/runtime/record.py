"""The finished calls and open questions of the round under way, by key."""

from __future__ import annotations

import asyncio
import functools
import hashlib
from collections.abc import Callable
from contextvars import ContextVar
from time import time
from typing import Any

from rolebus.events import (
    CallsDiscarded,
    Event,
    GuidanceAdded,
    Marked,
    ModelChosen,
    QuestionAnswered,
    QuestionAsked,
    StepFinished,
    StepStarted,
)
from rolebus.ledger.packing import dumps
from rolebus.runtime.turn import Scope, Turn
from rolebus.schema import address

# The call that this task finished last. It tells equal requests in concurrent branches apart, whatever their timing.
_previous: ContextVar[tuple[Turn, str] | None] = ContextVar("rolebus_previous_call", default=None)

_PATIENCE = 20
_TURN = 4
_SITE = 12


def digest(value: Any, size: int = 10) -> str:
    return hashlib.blake2b(dumps(value).encode(errors="surrogatepass"), digest_size=size).hexdigest()


@functools.lru_cache(maxsize=4096)
def _of_turn(role: str, number: int) -> str:
    return digest([role, number], _TURN // 2)


def _owner(scope: Scope) -> str:
    while (outer := scope.turn.gate.outer) is not None:
        scope = outer
    return _of_turn(scope.turn.role, scope.turn.number)


def _place(scope: Scope) -> list[Any]:
    return [(at.turn.round, at.turn.role, at.turn.number, list(map(address, at.actions()))) for at in scope.outwards()]


def position(key: str) -> tuple[str, str]:
    """What a call shares with one that asks something else at the same point: its site and its branch."""
    return key[:_SITE], key.partition(".")[2].partition(".")[0]


class Record:
    """A key is `<site><request>.branch.occurrence`. The site is the turn, the enclosing actions and what is called.

    Every key and mark starts with a digest of the outermost turn that it was made in.
    """

    replaying = False

    def __init__(self) -> None:
        self.asked: dict[str, QuestionAsked] = {}
        self.replies: list[str] = []
        self.marks: dict[str, Any] = {}
        self.inbox: list[tuple[str, str]] = []
        self.answered: dict[str, str] = {}
        # For calls with side effects: how often each has started without a result being recorded.
        self.doubts: dict[str, int] = {}
        self._models: dict[str, tuple[str, int]] = {}
        self._values: dict[str, Any] = {}
        self._unclaimed: dict[str, dict[str, Any]] = {}
        self._unexplained: set[str] = set()
        self._occurrences: dict[str, int] = {}
        self._by_turn: dict[str, list[str]] = {}

    def absorb(self, event: Event) -> None:
        if (key := getattr(event, "key", None)) is not None:
            self._by_turn.setdefault(key[:_TURN], []).append(key)
        if type(event) is StepFinished and event.key is not None:
            # A tool's failure is its result, which the model has been shown.
            if event.error is None or event.value is not None:
                self._values[event.key] = event.value
                self.replies += [event.key] if event.kind == "model" else []
                self.doubts.pop(event.key, None)
        elif type(event) is StepStarted and event.key is not None:
            self.doubts[event.key] = self.doubts.get(event.key, 0) + 1
        elif type(event) is Marked:
            self.marks[event.key] = event.value
            for text in event.value[1] if event.value else ():
                # Two remote roles may both have taken guidance that was for any role.
                for entry in [entry for entry in self.inbox if entry in (("", text), (event.value[0], text))][:1]:
                    self.inbox.remove(entry)
        elif type(event) is GuidanceAdded:
            self.inbox.append((event.role, event.text))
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

    def model(
        self, scope: Scope, place: str, choose: Callable[[], tuple[str, int]], point: str | None = None
    ) -> tuple[str, int]:
        """The name of the model at this place, and the room for its prompts. It is recorded when it changes."""
        chosen = choose()
        if self._models.get(place) != chosen:
            self._models[place] = chosen
            gate = scope.turn.gate
            gate.share(ModelChosen(time(), gate.root.round, place, *chosen, point or self.point(scope)))
        return chosen

    def point(self, scope: Scope) -> str:
        return digest([_place(scope), self.last_key(scope)], 4)

    def reopen(self) -> None:
        """Offers what is recorded to the turns that are about to be entered again."""
        self._unclaimed = {}
        self._occurrences = {}
        self._unexplained = {*self._values, *self.doubts}
        for key, value in self._values.items():
            self._unclaimed.setdefault(key.partition(".")[0], {})[key] = value

    def part_of(self, turn: Turn) -> list[dict[str, Any]]:
        """What earlier tries of a turn have left, for `take_part` in another process."""
        keys = self._by_turn.get(_of_turn(turn.role, turn.number), ())
        parts: list[dict[str, Any]] = [self._values, self.doubts, self.marks]
        return [{key: part[key] for key in keys if key in part} for part in parts]

    def take_part(self, part: list[dict[str, Any]]) -> None:
        self._values, self.doubts, self.marks = part
        self.reopen()

    def clear(self) -> None:
        if self._occurrences or self._values or self.asked or self.doubts or self.marks:
            self.asked, self.doubts, self._values, self._unclaimed, self._occurrences = {}, {}, {}, {}, {}
            self.replies, self.marks, self._unexplained, self._by_turn = [], {}, set(), {}

    async def began_otherwise(self, key: str) -> bool:
        """Whether an earlier try of this turn made a call at this site that the present try has not made."""
        for _ in range(_PATIENCE if self._unexplained else 0):
            await asyncio.sleep(0)
        return any(other[:_SITE] == key[:_SITE] for other in self._unexplained)

    def mark(self, scope: Scope, label: str) -> str:
        """A key for this point of a turn, which is the same when the turn is entered again."""
        stem = _owner(scope) + digest([_place(scope), self.last_key(scope), label], 6)
        self._occurrences[stem] = self._occurrences.get(stem, -1) + 1
        return f"{stem}.{self._occurrences[stem]}"

    async def look_up(self, scope: Scope, kind: str, name: str, request: Any) -> tuple[str, bool, Any]:
        """The call's key, whether it has finished before, and if so its value."""
        site = _owner(scope) + digest([_place(scope), kind, "" if kind == "model" else name], 4)
        asked = site + digest(request, 8)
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
        self._unexplained.discard(key)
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

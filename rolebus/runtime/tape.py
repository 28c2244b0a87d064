"""A whole run's recorded calls, for a replay. What is not on the tape is never performed."""

from __future__ import annotations

import bisect
import builtins
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rolebus.events import (
    CallsDiscarded,
    Event,
    GuidanceAdded,
    Marked,
    ModelChosen,
    QuestionAnswered,
    QuestionAsked,
    RunResumed,
    StepFinished,
    StepStarted,
    TurnStarted,
)
from rolebus.ledger.classes import find_class
from rolebus.runtime.record import Record
from rolebus.runtime.turn import Scope, Stop
from rolebus.schema import StopReason

_UNKNOWN_MODEL = "recorded", 24_000


@dataclass(slots=True)
class Taped:
    """`owner` is the team's role in whose turn the call was made. `needed` is whether that turn's last try made it."""

    event: Any
    round: int
    role: str
    owner: str
    kind: str
    needed: bool


@dataclass(slots=True)
class Miss:
    """`place` is the round, the role and the kind of call."""

    place: tuple[int, str, str]
    owner: str
    request: Any
    key: str = ""


@dataclass(slots=True)
class _Raised:
    error: str

    def again(self) -> BaseException:
        """An error of the recorded class and text, for code that caught the original."""
        from rolebus.errors import UsageError

        name, _, text = self.error.partition(": ")
        try:
            kind: Any = vars(builtins).get(name) or find_class(f":{name}", lambda kind: issubclass(kind, Exception))
        except UsageError:
            kind = RuntimeError
        kind = kind if isinstance(kind, type) and issubclass(kind, Exception) else RuntimeError
        error: BaseException = kind.__new__(kind)
        error.args = (text,)
        return error


def _returned(step: StepFinished) -> bool:
    return step.error is None or step.value is not None


class Tape(Record):
    replaying = True

    def __init__(self, history: list[Event]) -> None:
        super().__init__()
        self.misses: list[Miss] = []
        self._calls: dict[str, Taped] = {}
        self._chosen: dict[str, list[ModelChosen]] = {}
        self._changes: dict[tuple[str, str | None], ModelChosen] = {}
        self._load(history)
        super().reopen()

    def _load(self, history: list[Event]) -> None:
        started: dict[int, StepStarted] = {}
        tries: dict[str, list[Taped]] = {}
        resumed = False
        for event in history:
            match event:
                case StepStarted():
                    started[event.step] = event
                case StepFinished(key=str(key)) if _returned(event) or self._failed_only(key):
                    chain = [started[event.step]]
                    while chain[-1].parent in started:
                        chain.append(started[chain[-1].parent or 0])
                    # What happened inside a recorded action or an effect is not entered again.
                    needed = _returned(event) and not any(step.key for step in chain[1:])
                    call = self._calls[key] = Taped(event, event.round, event.role, chain[-1].role, event.kind, needed)
                    tries.setdefault(call.owner, []).append(call)
                    self._values[key] = event.value if _returned(event) else _Raised(str(event.error))
                case QuestionAsked():
                    role = event.question.role
                    self._calls[event.key] = Taped(event, event.round, role, role, "question", needed=False)
                    super().absorb(event)
                case QuestionAnswered() | GuidanceAdded() | Marked():
                    super().absorb(event)
                case ModelChosen():
                    self._chosen.setdefault(event.place, []).append(event)
                    self._changes[event.place, event.point] = event
                case RunResumed():
                    resumed = True
                case TurnStarted():
                    for call in tries.pop(event.role, ()):
                        call.needed = call.needed and not (resumed and call.round == event.round)
                case CallsDiscarded():
                    for key in event.keys:
                        self._calls[key].needed = False
        self.asked, self.inbox = {}, []
        # Only the guidance is kept, so that the replay announces its own iterations and fills its own trace.
        self._guidance, self.marks = {key: value for key, value in self.marks.items() if value}, {}

    def _failed_only(self, key: str) -> bool:
        return isinstance(self._values.get(key, _Raised("")), _Raised)

    def absorb(self, event: Event) -> None:
        """A replay adds no call to the tape."""
        if type(event) is Marked:
            self.marks[event.key] = self._guidance.get(event.key)

    def reopen(self) -> None:
        """Keys hold their round, so the whole tape is on offer from the start."""

    def clear(self) -> None:
        self._occurrences, self._models = {}, {}

    def unused(self) -> list[Taped]:
        left = {key for equal in self._unclaimed.values() for key in equal}
        return sorted((call for key, call in self._calls.items() if key in left), key=lambda call: not call.needed)

    def model(
        self, scope: Scope, place: str, choose: Callable[[], tuple[str, int]], point: str | None = None
    ) -> tuple[str, int]:
        """What the rounds before left in effect, until the replay comes to the point of a change."""
        chosen = self._chosen.get(place)
        if not chosen:
            return _UNKNOWN_MODEL
        change = self._changes.get((place, self.point(scope)))
        if change is None and place not in self._models:
            change = chosen[max(bisect.bisect_left(chosen, scope.turn.gate.root.round, key=lambda e: e.round) - 1, 0)]
        if change is not None:
            self._models[place] = change.model, change.room
        return self._models[place]

    async def look_up(self, scope: Scope, kind: str, name: str, request: Any) -> tuple[str, bool, Any]:
        key, found, value = await super().look_up(scope, kind, name, request)
        root = scope.turn.gate.root
        if not found:
            owner = list(scope.outwards())[-1].turn.role
            self.misses.append(Miss((root.round, scope.turn.role, kind), owner, request, key))
            raise scope.turn.halt(Stop(StopReason.CANCELLED, "The replay reached a call that is not recorded.", root))
        if isinstance(value, _Raised):
            raise value.again()
        return key, True, value

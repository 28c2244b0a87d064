"""`ReplayCache`: a whole run's recorded calls. What is not among them is never performed."""

import asyncio
import bisect
import builtins
from dataclasses import dataclass
from typing import Any

from rolebus import events
from rolebus.errors import UsageError
from rolebus.events import Event, MarkerRecorded, ModelChosen, StepFinished, StepStarted
from rolebus.ledger.classes import find_class
from rolebus.runtime.cache import CallCache, Recorded, returned

_UNKNOWN_MODEL = "recorded", 24_000
# How much longer than in the run a replay waits for the user's code to cancel a call.
_CANCEL_MARGIN_SECONDS = 5


@dataclass(slots=True)
class PastCall:
    """`owner` is the team's role in whose turn the call was made. `needed` is whether that turn's last try made it."""

    event: Any
    round: int
    role: str
    owner: str
    kind: str
    needed: bool


def _raised(step: StepFinished) -> BaseException:
    """An error of the recorded class and text, for code that caught the original."""
    name, _, text = str(step.error).partition(": ")
    try:
        kind: Any = vars(builtins).get(name) or find_class(f":{name}", lambda kind: issubclass(kind, Exception))
    except UsageError:
        kind = RuntimeError
    kind = kind if isinstance(kind, type) and issubclass(kind, Exception) else RuntimeError
    error: BaseException = kind.__new__(kind)
    error.args = (text,)
    return error


class ReplayCache(CallCache):
    replaying = True

    def __init__(self, history: list[Event]) -> None:
        super().__init__()
        self._past: dict[str, PastCall] = {}
        self._chosen: dict[str, list[ModelChosen]] = {}
        self._load(history)
        self.questions, self.guidance = {}, []
        # Only the guidance is kept, so that the replay announces its own iterations, and compares every prompt.
        self._guidance = {key: value for key, value in self.markers.items() if isinstance(value, list)}
        self.markers = {}
        super().rewind()

    def _load(self, history: list[Event]) -> None:
        started: dict[int, StepStarted] = {}
        tries: dict[str, list[PastCall]] = {}
        # By turn: the calls that were cut off. If that try of the turn finishes, its own code cancelled them.
        cut_off: dict[str, dict[str, Recorded]] = {}
        resumed = False
        for order, event in enumerate(history):
            match event:
                case StepStarted():
                    started[event.step] = event
                case StepFinished(key=str(key)) if returned(event) or not self._has_value(key):
                    chain = [started[event.step]]
                    while chain[-1].parent in started:
                        chain.append(started[chain[-1].parent or 0])
                    # What happened inside a recorded action or an effect is not entered again.
                    needed, owner = returned(event) and not any(step.key for step in chain[1:]), chain[-1].role
                    call = self._past[key] = PastCall(event, event.round, event.role, owner, event.kind, needed)
                    tries.setdefault(owner, []).append(call)
                    calls = (
                        cut_off.setdefault(owner, {})
                        if event.outcome == "stopped" and not returned(event)
                        else self.calls
                    )
                    calls[key] = Recorded(event.kind, event.name, event.value if returned(event) else event, order)
                case events.QuestionAsked():
                    role = event.question.role
                    self._past[event.key] = PastCall(event, event.round, role, role, "question", needed=False)
                    super().apply(event)
                case events.QuestionAnswered() | MarkerRecorded():
                    super().apply(event)
                case ModelChosen():
                    self._chosen.setdefault(event.place, []).append(event)
                case events.RunResumed():
                    resumed = True
                case events.TurnStarted():
                    cut_off.pop(event.role, None)
                    for call in tries.pop(event.role, ()):
                        call.needed = call.needed and not (resumed and call.round == event.round)
                case events.TurnFinished():
                    self.calls |= {k: call for k, call in cut_off.pop(event.role, {}).items() if not self._has_value(k)}
                case events.CallsDiscarded():
                    for key in event.keys:
                        self._past[key].needed = False

    def _has_value(self, key: str) -> bool:
        return key in self.calls and not isinstance(self.calls[key].value, StepFinished)

    def apply(self, event: Event) -> None:
        """A replay records no call."""
        if type(event) is MarkerRecorded:
            self.markers[event.key] = self._guidance.get(event.key)

    def guidance_at(self, key: str) -> list[Any] | None:
        return self._guidance.get(key)

    def rewind(self) -> None:
        """Keys hold their round, so all calls are on offer from the start."""

    def end_round(self) -> None:
        self.models = {}

    async def result_of(self, call: Recorded, in_order: bool) -> Any:
        if not isinstance(step := call.value, StepFinished):
            return await super().result_of(call, in_order)
        if step.outcome == "stopped":
            await asyncio.sleep(step.duration_seconds + _CANCEL_MARGIN_SECONDS)
        await super().result_of(call, in_order)
        raise _raised(step)

    def unused(self) -> list[PastCall]:
        left = {key for site in self._untaken.values() for equal in site.values() for key in equal}
        return sorted((call for key, call in self._past.items() if key in left), key=lambda call: not call.needed)

    def model_at(self, place: str, point: str, round: int) -> tuple[str, int]:
        """What the rounds before left in effect, until the replay comes to the point of a change."""
        if not (chosen := self._chosen.get(place)):
            return _UNKNOWN_MODEL
        change = next((each for each in reversed(chosen) if each.point == point), None)
        if change is None and place not in self.models:
            change = chosen[max(bisect.bisect_left(chosen, round, key=lambda each: each.round) - 1, 0)]
        if change is not None:
            self.models[place] = change.model, change.room
        return self.models[place]

"""`CallCache`: the finished calls of the round under way, for a turn that is entered again."""

from __future__ import annotations

import asyncio
import heapq
from typing import Any, NamedTuple

from rolebus.events import (
    CallsDiscarded,
    Event,
    GuidanceAdded,
    MarkerRecorded,
    ModelChosen,
    QuestionAnswered,
    QuestionAsked,
    StepFinished,
    StepStarted,
)
from rolebus.ledger.packing import digest

# The lengths of a key's start that stand for its turn, and for its turn, actions and what is called.
_TURN, _SITE = 4, 12
# How many passes of the event loop it takes for `wait`, `gather` or `wait_for` to hand on a result.
_PASSES = 6


class CallSite(NamedTuple):
    """Where in a run some code is, in terms that do not depend on timing."""

    # A digest of the outermost turn. Every key starts with it.
    turn: str
    # For each run around the code: the round, the role, the turn's number and the enclosing actions.
    place: list[Any]
    # The key of the call that this task finished last. It tells equal requests in concurrent branches apart.
    previous: str | None
    # Whether the code runs on the turn's own task, with no concurrent branch.
    sequential: bool
    # Whether that previous call was new, so that the keys after it cannot be the recorded ones.
    diverged: bool


class Recorded(NamedTuple):
    """A finished call. `order` is its place among those that finished."""

    kind: str
    name: str
    value: Any
    order: int


class Miss(NamedTuple):
    """A call that a replay did not find. `owner` is the team's role in whose turn `role` made it."""

    round: int
    role: str
    kind: str
    owner: str
    request: Any
    key: str


def turn_digest(role: str, number: int) -> str:
    return digest([role, number], _TURN // 2)


def position(key: str) -> tuple[str, str]:
    """What a call shares with one that asks something else at the same point: its site and its branch."""
    return key[:_SITE], key.partition(".")[2].partition(".")[0]


def returned(step: StepFinished) -> bool:
    """A tool's failure counts too: it is the tool's result, which the model has been shown."""
    return step.error is None or step.value is not None


class CallCache:
    """A key is `<site><request>.<branch>.<occurrence>`, where the branch is a digest of the previous call's key."""

    # A replay performs no call. It notes in `misses` those that the record lacks.
    replaying = False

    def __init__(self) -> None:
        self.misses: list[Miss] = []
        self.answered: dict[str, str] = {}
        # By prompt, the data that a question had when it was last answered.
        self.shown: dict[str, Any] = {}
        self.guidance: list[tuple[str, str]] = []
        self.models: dict[str, tuple[str, int]] = {}
        self._due: list[tuple[int, int, asyncio.Future[None]]] = []
        self._start_round()

    def _start_round(self) -> None:
        self.calls: dict[str, Recorded] = {}
        self.questions: dict[str, QuestionAsked] = {}
        self.markers: dict[str, Any] = {}
        # For calls with side effects: how often each has started without a result being recorded.
        self.unfinished_attempts: dict[str, int] = {}
        self._keys_by_turn: dict[str, list[str]] = {}
        # The keys from earlier tries that the present one has not come to, by their site and then their request.
        self._untaken: dict[str, dict[str, dict[str, None]]] = {}
        self._occurrences: dict[str, int] = {}

    def end_round(self) -> None:
        if self._keys_by_turn or self._occurrences:
            self._start_round()

    def apply(self, event: Event) -> None:
        if (key := getattr(event, "key", None)) is not None:
            self._keys_by_turn.setdefault(key[:_TURN], []).append(key)
        if type(event) is StepFinished and key is not None and returned(event):
            self.calls[key] = Recorded(event.kind, event.name, event.value, len(self.calls))
            self.unfinished_attempts.pop(key, None)
        elif type(event) is StepStarted and key is not None:
            self.unfinished_attempts[key] = self.unfinished_attempts.get(key, 0) + 1
        elif type(event) is MarkerRecorded:
            self.markers[event.key] = event.value
            role, texts = event.value if isinstance(event.value, list) else ("", ())
            for text in texts:
                # Two remote roles may both have taken guidance that was for any role.
                for entry in [entry for entry in self.guidance if entry in (("", text), (role, text))][:1]:
                    self.guidance.remove(entry)
        elif type(event) is GuidanceAdded:
            self.guidance.append((event.role, event.text))
        elif type(event) is ModelChosen:
            self.models[event.place] = event.model, event.room
        elif type(event) is CallsDiscarded:
            for key in event.keys:
                self.calls.pop(key, None)
        elif type(event) is QuestionAsked:
            self.questions[event.question.id] = event
        elif type(event) is QuestionAnswered:
            asked = self.questions.pop(event.id)
            self.shown[asked.question.prompt] = asked.question.data
            self.calls[asked.key] = Recorded("question", "", event.answer, len(self.calls))
            self.answered[event.id] = event.answer

    def replies(self) -> list[str]:
        """The keys of the replies that `ask_again` discards: all but those whose tool calls have begun."""
        acted_on = {value for value in self.markers.values() if isinstance(value, str)}
        return [key for key, call in self.calls.items() if call.kind == "model" and key not in acted_on]

    def rewind(self) -> None:
        """Offers what is recorded to the turns that are about to be entered again."""
        self._untaken, self._occurrences = {}, {}
        for key in (*self.calls, *self.unfinished_attempts):
            self._untaken.setdefault(key[:_SITE], {}).setdefault(key.partition(".")[0], {})[key] = None

    def key_for(self, at: CallSite, kind: str, name: str, request: Any) -> str:
        """The call's own key; or that of an equal request which an earlier try made in its place."""
        site = at.turn + digest([at.place, kind, "" if kind == "model" else name], 4)
        asked = site + digest(request, 8)
        key = self._numbered(f"{asked}.{digest([at.previous, name], 4)}")
        equal = self._untaken.get(site, {}).get(asked, ())
        if key in equal:
            return key
        # After a fixed prompt or a change of model. A call of a concurrent branch is left for that branch.
        for other in (other for other in equal if other in self.calls):
            with_its_model = f"{asked}.{digest([at.previous, self.calls[other].name], 4)}.{key.rpartition('.')[2]}"
            if at.sequential or at.diverged or self.replaying or other == with_its_model:
                return other
        return key

    def take(self, key: str) -> Recorded | None:
        """The call's result, if an earlier try of its turn got one. Each is given once."""
        equal = self._untaken.get(key[:_SITE], {}).get(key.partition(".")[0], {})
        if key not in equal:
            return None
        del equal[key]
        stem, _, occurrence = key.rpartition(".")
        self._occurrences[stem] = max(self._occurrences.get(stem, 0), int(occurrence))
        return self.calls.get(key)

    def has_unmatched_call(self, at: CallSite, key: str) -> bool:
        """Whether an earlier try made a call here that the present one has not, as with other arguments."""
        others = (other for equal in self._untaken.get(key[:_SITE], {}).values() for other in equal)
        return any(at.sequential or at.diverged or position(other) == position(key) for other in others)

    def has_untaken(self, at: CallSite) -> bool:
        """Whether the turn has yet to come to calls that an earlier try of it made."""
        own = (site for key, site in self._untaken.items() if key.startswith(at.turn))
        return not at.diverged and any(key in self.calls for site in own for equal in site.values() for key in equal)

    def guidance_at(self, key: str) -> list[Any] | None:
        """The role and the texts that were taken at this marker."""
        return self.markers.get(key)

    def marker_for(self, at: CallSite, label: str) -> str:
        """A key for this point of a turn, which is the same when the turn is entered again."""
        return self._numbered(at.turn + digest([at.place, at.previous, label], 6))

    def _numbered(self, stem: str) -> str:
        self._occurrences[stem] = self._occurrences.get(stem, -1) + 1
        return f"{stem}.{self._occurrences[stem]}"

    async def result_of(self, call: Recorded, in_order: bool) -> Any:
        """Concurrent branches get their results in the recorded order, so that a race has the same winner."""
        if in_order:
            future = asyncio.get_running_loop().create_future()
            heapq.heappush(self._due, (call.order, id(future), future))
            if len(self._due) == 1:
                self._release(_PASSES)
            await future
        return call.value

    def _release(self, passes: int) -> None:
        if not passes and not (future := heapq.heappop(self._due)[2]).done():
            future.set_result(None)
        if self._due:
            asyncio.get_running_loop().call_soon(self._release, passes - 1 if passes else _PASSES)

    def model_at(self, place: str, point: str, round: int) -> tuple[str, int]:
        """The model that was recorded for a place in the team."""
        return self.models[place]

    def export(self, turn: str) -> list[dict[str, Any]]:
        """What earlier tries of one turn have left, for `load` in another process."""
        keys = self._keys_by_turn.get(turn, ())
        parts: list[dict[str, Any]] = [self.unfinished_attempts, self.markers]
        calls = {key: list(self.calls[key]) for key in keys if key in self.calls}
        return [calls, *({key: part[key] for key in keys if key in part} for part in parts)]

    def load(self, exported: list[dict[str, Any]]) -> None:
        calls, self.unfinished_attempts, self.markers = exported
        self.calls = {key: Recorded(*call) for key, call in calls.items()}
        self.rewind()

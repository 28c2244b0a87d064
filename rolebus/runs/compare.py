"""Compares two recorded runs: where they part, how their prompts and outputs differ, and what each role used."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from rolebus import events
from rolebus.events import Event, RunStarted, StepFinished, StepStarted
from rolebus.ledger.base import no_such_run
from rolebus.ledger.packing import digest
from rolebus.runs.differences import Difference, Place, fields_text, message_text, outcomes, request_text, unified
from rolebus.runs.summary import summarise
from rolebus.runtime.cache import returned
from rolebus.schema import Question, Usage

if TYPE_CHECKING:
    from rolebus.ledger.stored import StoredLedger

MAX_DIFFERENCES, MAX_DIFF_CHARS = 50, 40_000
# What a call of each kind is given, and what it gives. Effects are left out, since they hold times and paths.
_NOUNS = {"model": ("prompt", "reply"), "tool": ("tool call", "tool result"), "sandbox": ("command", "command result")}


@dataclass(frozen=True, slots=True)
class Used:
    """Model `calls`, their `tokens` and their `cost`, which is None if a price is unknown; and `seconds` at work."""

    calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Side:
    """One of two compared runs. For a fork, `total` and `by_role` count the rounds that it shares with its original.

    Attributes:
        models: Those that it asked.
        note: Why its figures are incomplete, if they are.
    """

    run_id: str
    status: str
    rounds: int
    forked_from: tuple[str, int] | None
    models: list[str]
    total: Used
    by_role: dict[str, Used]
    note: str


@dataclass(frozen=True, slots=True)
class Comparison:
    """Two `runs`, and the `differences` of the second from the first. The first of those is where they part.

    Attributes:
        more: Whether there are more differences than the 50 that are given.
        output_diff: A unified diff of their outputs, which is empty if they are equal.
    """

    runs: tuple[Side, Side]
    differences: list[Difference]
    more: bool
    output_diff: str


def with_shared_usage(history: list[Event], read: Callable[[str], list[Event]]) -> tuple[list[StepFinished], str]:
    """A run's steps, where those that a fork has copied get their usage back; and a note if an original is gone.

    `read` gives a run's events, or none.
    """
    steps = {(event.step, event.time): event for event in history if type(event) is StepFinished}
    started: Any = history[0]
    # An id can be used again once its run is deleted, but an original is older than its fork.
    while started.forked_from:
        name, round = started.forked_from
        original = read(name)
        if not original or original[0].time > started.time:
            note = f'The run "{name}" is deleted, so rounds 1 to {round} are not counted.'
            return [*steps.values()], note if round else ""
        for event in original:
            if type(event) is StepFinished and event.usage and (event.step, event.time) in steps:
                steps[event.step, event.time] = event
        started = original[0]
    return [*steps.values()], ""


def _used(steps: list[StepFinished]) -> Used:
    usage = sum((step.usage for step in steps if step.usage), Usage())
    # Steps lie inside and beside each other, and each moment counts once.
    seconds = reached = 0.0
    for start, end in sorted((step.time - step.duration_seconds, step.time) for step in steps):
        seconds, reached = seconds + max(end - max(start, reached), 0), max(reached, end)
    return Used(sum(step.kind == "model" for step in steps), usage.total_tokens, usage.cost, round(seconds, 3))


class _Call(NamedTuple):
    step: StepFinished
    # A digest of its request, since the prompts of a long run do not fit into memory.
    request: str


class _Record:
    """One run's calls and what was said, by turn."""

    def __init__(self, store: StoredLedger, run_id: str) -> None:
        self._store, self._journal = store, store.open(run_id)
        running, self.history = store.running(run_id), list(self._journal.read(typed=False))
        if not self.history:
            raise no_such_run(store, run_id)
        self.summary = summarise(self.history, running)
        self.calls: dict[Place, list[_Call]] = {}
        self.answers: dict[Place, list[tuple[str, str]]] = {}
        self.said = outcomes(self.history)
        begun: dict[int | None, tuple[str, str]] = {}
        asked: dict[str, Question] = {}
        failed: dict[tuple[int, str, str], _Call] = {}
        for event in self._journal.read(requests=True, typed=False):
            if type(event) is StepStarted:
                owner = begun[event.parent][0] if event.parent in begun else event.role
                begun[event.step] = owner, digest(self.portable(request_text(event.request)))
            elif type(event) is StepFinished and event.kind in _NOUNS and event.outcome != "stopped":
                owner, request = begun[event.step]
                calls = self.calls.setdefault((event.round, owner), [])
                # A call that has failed counts until it is made again.
                if (earlier := failed.pop((event.round, owner, request), None)) is not None:
                    calls.remove(earlier)
                calls.append(_Call(event, request))
                if not returned(event):
                    failed[event.round, owner, request] = calls[-1]
            elif type(event) is events.QuestionAsked:
                asked[event.question.id] = event.question
            elif type(event) is events.QuestionAnswered:
                question = asked[event.id]
                self.answers.setdefault((event.round, question.role), []).append((question.prompt, event.answer))
            elif type(event) is events.MessagePublished and not event.role:
                self.said.setdefault((event.round, ""), []).append(message_text(event.message))

    def portable(self, text: str) -> str:
        """Without the run's folder, which no two runs share."""
        return text.replace(f"{self.summary.workspace}/", "")

    def roles(self) -> list[str]:
        started = self.history[0]
        joined = (event.role for event in self.history if type(event) is events.RoleJoined)
        return [*((started.roles or ()) if type(started) is RunStarted else ()), *joined]

    def requests(self, steps: set[int]) -> dict[int, str]:
        read = self._journal.read(requests=True, typed=False) if steps else ()
        return {e.step: request_text(e.request) for e in read if type(e) is StepStarted and e.step in steps}

    def output(self, in_words: bool) -> str:
        """A typed output is given `in_words` by the message that carries it, if one does; else by field."""
        if not isinstance(output := self.summary.output, dict):
            return request_text(output)
        said = (m.content for m in reversed(self.summary.messages) if in_words and m.instruct_content == output)
        return next(said, None) or fields_text(output)

    def side(self) -> Side:
        store = self._store
        steps, note = with_shared_usage(self.history, lambda name: list(store.open(name).read(typed=False)))
        by_role: dict[str, list[StepFinished]] = {name: [] for name in self.roles()}
        for step in steps:
            by_role.setdefault(step.role, []).append(step)
        run, models = self.summary, dict.fromkeys(step.name for step in steps if step.kind == "model")
        total = dataclasses.replace(_used(steps), seconds=round(run.duration_seconds, 3))
        used = {name: _used(own) for name, own in by_role.items() if own}
        return Side(run.run_id, run.status, run.rounds, run.forked_from, [*models], total, used, note)


def _result_text(step: StepFinished) -> str:
    value = step.value if returned(step) else step.error
    if not isinstance(value, dict):
        return request_text(value)
    # A provider's ids for tool calls are random.
    calls = [{key: call.get(key) for key in ("name", "arguments")} for call in value.get("calls") or ()]
    return request_text({"text": value.get("text"), "calls": calls} if step.kind == "model" else value)


def _taken(calls: list[_Call] | None) -> _Call | None:
    return calls.pop() if calls else None


def _paired(first: list[_Call], second: list[_Call]) -> list[tuple[_Call | None, _Call | None]]:
    """Equal requests first, since concurrent calls begin in any order; and the rest of each kind in order."""
    unmatched: dict[str, list[_Call]] = {}
    for call in sorted(second, key=lambda call: -call.step.step):
        unmatched.setdefault(call.request, []).append(call)
    ordered = sorted(first, key=lambda call: call.step.step)
    twins = [_taken(unmatched.get(call.request)) for call in ordered]
    left = sorted(itertools.chain(*unmatched.values()), key=lambda call: -call.step.step)
    others = {kind: [call for call in left if call.step.kind == kind] for kind in _NOUNS}
    pairs: list[tuple[_Call | None, _Call | None]] = [
        (call, twin or _taken(others[call.step.kind])) for call, twin in zip(ordered, twins, strict=True)
    ]
    return pairs + [(None, call) for rest in others.values() for call in reversed(rest)]


# What differs in a turn, with each side as text, or as the step whose request is that text.
_Found = tuple[Place, str, str | int, str | int]


def _in_turn(place: Place, first: _Record, second: _Record) -> Iterator[_Found]:
    """The first call that differs, since the turn's later calls follow from it; then answers, and what was said."""

    def texts(old: str, new: str, what: str) -> list[_Found]:
        return [(place, what, old, new)] if first.portable(old) != second.portable(new) else []

    for old, new in _paired(first.calls.get(place, []), second.calls.get(place, [])):
        kind = next(call.step.kind for call in (old, new) if call)
        given, got = _NOUNS[kind]
        if old is None or new is None:
            what = f"has one {given} {'more' if new else 'less'}"
            found: list[_Found] = [(place, what, old.step.step if old else "", new.step.step if new else "")]
        else:
            found = texts(old.step.name, new.step.name, "asks another model") if kind == "model" else []
            if old.request != new.request:
                found.append((place, f"has a different {given}", old.step.step, new.step.step))
            found = found or texts(_result_text(old.step), _result_text(new.step), f"gets a different {got}")
        if found:
            yield from found
            break
    # By question, since people answer in any order.
    answers = [sorted(run.answers.get(place, ()), key=lambda pair: pair[0]) for run in (first, second)]
    if [answer for _, answer in answers[0]] != [answer for _, answer in answers[1]]:
        old_answers, new_answers = ("\n".join(itertools.chain(*pairs)) for pairs in answers)
        yield place, "gets a different answer", old_answers, new_answers
    only = [run.summary.run_id for run in (first, second) if place in run.said]
    old_text, new_text = ("\n".join(run.said.get(place, ())) for run in (first, second))
    if len(only) == 1:
        yield place, f"{'has a turn' if place[1] else 'writes'} only in {only[0]}", old_text, new_text
    else:
        yield from texts(old_text, new_text, "says something else")


def compare(store: StoredLedger, first_id: str, second_id: str) -> Comparison:
    both = first, second = _Record(store, first_id), _Record(store, second_id)
    places = {place for run in both for part in (run.said, run.calls, run.answers) for place in part}
    # Posts from outside follow their round.
    names = dict.fromkeys([*first.roles(), *second.roles(), *sorted({role for _, role in places} - {""}), ""])
    ranks = {name: rank for rank, name in enumerate(names)}
    ordered = sorted(places, key=lambda place: (place[0], ranks[place[1]]))
    found = [*itertools.islice((each for place in ordered for each in _in_turn(place, *both)), MAX_DIFFERENCES + 1)]
    requests = [
        first.requests({old for _, _, old, _ in found if isinstance(old, int)}),
        second.requests({new for _, _, _, new in found if isinstance(new, int)}),
    ]

    def diff(*sides: str | int) -> str:
        texts = (known[side] if isinstance(side, int) else side for side, known in zip(sides, requests, strict=True))
        old, new = (run.portable(text) for run, text in zip(both, texts, strict=True))
        return unified(old, new, (first_id, second_id), MAX_DIFF_CHARS)

    differences = [Difference(role or "User", round, what, diff(old, new)) for (round, role), what, old, new in found]
    errors = [run.summary.error or "" if run.summary.status == "error" else "" for run in both]
    if changed := diff(*errors):
        last = min(run.summary.rounds for run, error in zip(both, errors, strict=True) if error)
        differences.append(Difference("the run", last, "does not raise the same error", changed))
    return Comparison(
        (first.side(), second.side()),
        differences[:MAX_DIFFERENCES],
        len(differences) > MAX_DIFFERENCES,
        diff(first.output(True), second.output(True)) or diff(first.output(False), second.output(False)),
    )

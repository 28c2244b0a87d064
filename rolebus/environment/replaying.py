"""Runs today's code against a run's recorded calls, and finds the first place where it does something else."""

from __future__ import annotations

import difflib
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolebus.environment.durability import check_match, describe
from rolebus.environment.forking import through
from rolebus.environment.routing import Routes
from rolebus.errors import RunFailed
from rolebus.events import (
    Event,
    FilesChanged,
    MessagePublished,
    QuestionAsked,
    RoundFinished,
    RunStarted,
    StepStarted,
    TurnFinished,
)
from rolebus.ledger.memory import MemoryJournal
from rolebus.runtime.engine import Run, Terms
from rolebus.runtime.files import write_files
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.limits import Limits
from rolebus.runtime.record import position
from rolebus.runtime.restore import restore
from rolebus.runtime.result import Result
from rolebus.runtime.tape import Miss, Tape
from rolebus.schema import ALL, Message, as_text
from rolebus.text import shorten

Read = Callable[[bool], Iterator[Event]]
Place = tuple[int, str]


@dataclass(frozen=True, slots=True)
class Difference:
    """`diff` is a unified diff from the record to today's code."""

    role: str
    round: int
    what: str
    diff: str

    def __str__(self) -> str:
        return f"In round {self.round}, {self.role} {self.what}.\n{self.diff}".strip()


@dataclass(frozen=True, slots=True)
class Replay:
    """The first `difference`, or None; and the `result` of the replayed run as far as it went."""

    difference: Difference | None
    result: Result


def _diff(recorded: str, now: str) -> str:
    lines = difflib.unified_diff(recorded.splitlines(), now.splitlines(), "recorded", "now", lineterm="", n=2)
    return shorten("\n".join(lines), 8000)


def _request_text(request: Any) -> str:
    if not isinstance(request, dict):
        return "" if request is None else str(request)
    said = ((turn["role"], turn["content"] or "", turn.get("tool_calls") or "") for turn in request.get("messages", ()))
    turns = [f"[{role}]\n{content}{calls}" for role, content, calls in said]
    rest = ((key, value) for key, value in request.items() if key != "messages")
    return "\n".join([*turns, *(f"[{key}]\n{v if isinstance(v, str) else json.dumps(v, indent=1)}" for key, v in rest)])


def _message_text(message: Message) -> str:
    to = "" if ALL in message.send_to else f" to {', '.join(sorted(message.send_to))}"
    payload = message.instruct_content
    data = "" if payload is None else f"\n[payload] {json.dumps(_comparable(payload))}"
    return f"[{message.cause_by} from {message.sent_from}{to}]\n{message.content}{data}"


def _comparable(value: Any) -> Any:
    from rolebus.ledger.codec import encode

    return encode(value, other=as_text, names=False)


def _outcomes(history: list[Event]) -> dict[Place, list[str]]:
    """What each finished turn said and how it ended the run, as text."""
    turns: dict[Place, list[str]] = {}
    said: dict[str, list[str]] = {}
    for event in history:
        if type(event) is MessagePublished and event.role:
            said.setdefault(event.role, []).append(_message_text(event.message))
        elif type(event) is TurnFinished:
            ending = event.ending
            end = [f"[ends the run] {ending.error or ''} {json.dumps(_comparable(ending.output))}"] if ending else []
            turns.setdefault((event.round, event.role), []).append("\n".join(said.pop(event.role, []) + end))
    return turns


class _Files:
    """Gives each round the files that it had, since the calls that wrote them are not made."""

    def __init__(self, history: list[Event], workspace: Path) -> None:
        self._changes: dict[int, list[Event]] = {}
        for event in history:
            if type(event) is FilesChanged:
                self._changes.setdefault(event.round, []).append(event)
        self._workspace = workspace

    def on_round_finished(self, event: RoundFinished) -> None:
        write_files(self._changes.get(event.round, ()), self._workspace)


async def _play(run: Run, history: list[Event], terms: Terms) -> None:
    """Advances to each round at which messages came from outside, and posts them there."""
    posts: dict[int, list[Message]] = {run.bus.round: []}
    for event in history:
        if type(event) is MessagePublished and not event.role:
            posts.setdefault(event.round, []).append(event.message)
    for start, end in zip(posts, [*list(posts)[1:], history[-1].round if history else run.bus.round], strict=True):
        terms.posts, terms.max_rounds = posts[start], end
        try:
            await run.advance(terms)
        except RunFailed:
            return
        if run.bus.open:
            return


def _recorded_request(read: Read, tape: Tape, miss: Miss) -> Any:
    """The request that the record has in the place of one that it lacks."""
    near = [call for call in tape.unused() if (call.round, call.role, call.kind) == miss.place]
    wanted = min(near, key=lambda call: position(call.event.key) != position(miss.key), default=None)
    if wanted is None or type(wanted.event) is QuestionAsked:
        return wanted and wanted.event.question.prompt
    return next(e.request for e in read(True) if type(e) is StepStarted and e.step == wanted.event.step)


def _differences(read: Read, history: list[Event], run: Run, now: list[Event], tape: Tape) -> Iterator[Difference]:
    then_turns, now_turns = _outcomes(history), _outcomes(now)
    closed = {event.round for event in history if type(event) is RoundFinished}
    misses = {(miss.place[0], miss.owner): miss for miss in reversed(tape.misses)}
    errors = {(run.bus.round, rank): text for rank, text, _ in run.errors}
    skipped = {(call.round, call.owner): call for call in reversed(tape.unused()) if call.needed}
    rank = run.bus.router.rank
    failed = (
        Difference(text.partition(" failed")[0], run.bus.round, "still raises", text) for _, text, _ in run.errors
    )
    for place in sorted(then_turns.keys() | now_turns.keys(), key=lambda place: (place[0], rank(place[1]))):
        round, role = place
        recorded, played = then_turns.get(place, []), now_turns.get(place, [])
        # A turn that the record never finished may do anything.
        played = played if round in closed else played[: len(recorded)]
        unfinished = len(played) < len(recorded)
        if unfinished and place in misses:
            miss = misses[place]
            before = _recorded_request(read, tape, miss)
            noun = {"model": "prompt", "question": "question"}.get(miss.place[2], f"{miss.place[2]} call")
            what = f"has a different {noun}" if before else f"has a {noun} that the record lacks"
            yield Difference(miss.place[1], round, what, _diff(_request_text(before), _request_text(miss.request)))
        elif unfinished and (round, rank(role)) in errors:
            yield Difference(role, round, "now raises", errors[round, rank(role)])
        elif played != recorded:
            yield Difference(role, round, "says something else", _diff("\n".join(recorded), "\n".join(played)))
        elif place in skipped and round in closed:
            call = skipped[place]
            before = _recorded_request(read, tape, Miss((call.round, call.role, call.kind), role, None))
            yield Difference(call.role, round, f"no longer makes a {call.kind} call", _diff(_request_text(before), ""))
    yield from failed


async def replay(read: Read, routes: Routes, llm: Any, setting: str) -> Replay:
    history = list(read(False))
    started = history[0]
    assert isinstance(started, RunStarted)
    if started.roles is not None:
        check_match(started, {name: describe(role) for name, role in routes.roles.items()})
    journal, tape = MemoryJournal(), Tape(history)
    run = Run(started.run_id, routes, journal)
    run.gate.record = tape
    # A fork's first rounds may have been edited. They are taken as they stand, and are the original's to replay.
    first = started.forked_from[1] if started.forked_from else 0
    inherited = len(list(through(history, first))) if first else 0
    own = history[inherited:]
    undo = [seat.checkpoint() for seat in routes.players()]
    try:
        restore(run, history, inherited)
        with tempfile.TemporaryDirectory() as folder:
            workspace = Path(folder, "workspace")
            write_files([*history[:inherited], *(event for event in own if not event.round)], workspace)
            limits = Limits(max_iterations=None)
            terms = Terms(max_rounds=0, limits=limits, idea=started.idea, llm=llm, setting=setting, workspace=workspace)
            terms.allowed_tools = started.allowed_tools
            terms.hooks = Hooks([_Files(own, workspace)], None)
            await _play(run, own, terms)
        return Replay(next(_differences(read, own, run, list(journal.read()), tape), None), run.result())
    finally:
        for put_back in undo:
            put_back()

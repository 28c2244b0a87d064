"""Runs today's code against a run's recorded calls, and finds the first place where it does something else."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolebus.edits import Edit
from rolebus.environment.environment import Environment
from rolebus.errors import RunFailed, UsageError
from rolebus.events import (
    Event,
    FileAttached,
    FilesChanged,
    MessagePublished,
    QuestionAsked,
    RoundFinished,
    StateChanged,
    StepStarted,
)
from rolebus.ledger.base import Ledger, no_such_run
from rolebus.ledger.export import read_export
from rolebus.ledger.memory import MemoryJournal
from rolebus.runs.differences import Difference, outcomes, request_text, unified
from rolebus.runs.fork import through
from rolebus.runs.replay_cache import ReplayCache
from rolebus.runs.resume import check_channels, check_roles, describe_roles, restore
from rolebus.runtime.cache import Miss, position
from rolebus.runtime.options import Limits, RunOptions
from rolebus.runtime.result import Result
from rolebus.runtime.run import Run
from rolebus.runtime.state import RunState
from rolebus.schema import Message

Read = Callable[[bool], Iterator[Event]]


@dataclass(frozen=True, slots=True)
class Replay:
    """The first `difference`, or None; and the `result` of the replayed run as far as it went."""

    difference: Difference | None
    result: Result


class _Files:
    """Gives each round the files that it had, since the calls that wrote them are not made."""

    def __init__(self, history: list[Event], workspace: Path) -> None:
        self._changes: dict[int, list[Event]] = {}
        for event in history:
            if type(event) is FilesChanged:
                self._changes.setdefault(event.round, []).append(event)
        self._workspace = workspace

    def on_round_finished(self, event: RoundFinished) -> None:
        RunState.of(self._changes.get(event.round, ())).files.whole().write(self._workspace)


class _Outside:
    """Does to the shared state what code outside the turns did."""

    def __init__(self, history: list[Event], env: Environment) -> None:
        self._env, self._edits = env, dict[int, list[Edit]]()
        for event in history:
            if type(event) is StateChanged:
                self._edits.setdefault(event.round, []).extend(event.edits)

    def on_round_started(self, event: Event) -> None:
        self._env.message_router.world.apply(self._edits.get(event.round, []))


async def _advance(run: Run, history: list[Event], options: RunOptions) -> None:
    """Advances to each round at which messages came from outside, and posts them there."""
    posts: dict[int, list[Message]] = {run.state.round: []}
    for event in history:
        if type(event) is MessagePublished and not event.role:
            posts.setdefault(event.round, []).append(event.message)
    attached = [event for event in history if type(event) is FileAttached]
    for start, end in zip(posts, [*list(posts)[1:], history[-1].round if history else run.state.round], strict=True):
        try:
            files = [file for file in attached if file.round == start]
            await run.advance(options.replace(posts=posts[start], attached=files, max_rounds=end))
        except RunFailed:
            return
        if run.state.round_open:
            return


def _recorded_request(read: Read, cache: ReplayCache, miss: Miss) -> Any:
    """The request that the record has in the place of one that it lacks."""
    near = [call for call in cache.unused() if (call.round, call.role, call.kind) == miss[:3]]
    wanted = min(near, key=lambda call: position(call.event.key) != position(miss.key), default=None)
    if wanted is None or type(wanted.event) is QuestionAsked:
        return wanted and wanted.event.question.prompt
    return next(e.request for e in read(True) if type(e) is StepStarted and e.step == wanted.event.step)


def _differences(
    read: Read, history: list[Event], run: Run, now: list[Event], cache: ReplayCache
) -> Iterator[Difference]:
    then_turns, now_turns = outcomes(history), outcomes(now)
    closed = {event.round for event in history if type(event) is RoundFinished}
    misses = {(miss.round, miss.owner): miss for miss in reversed(cache.misses)}
    errors = {(run.state.round, rank): text for rank, text, _ in run.turns.errors()}
    skipped = {(call.round, call.owner): call for call in reversed(cache.unused()) if call.needed}
    # A role that joined the recorded run may not have joined this one.
    names = dict.fromkeys(role for _, role in (*then_turns, *now_turns))
    ranks = dict.fromkeys(names, sys.maxsize)
    for name in names:
        with contextlib.suppress(KeyError):
            ranks[name] = run.bus.router.rank(name)
    rank = ranks.__getitem__
    failed = (
        Difference(text.partition(" failed")[0], run.state.round, "still raises", text)
        for _, text, _ in run.turns.errors()
    )
    for place in sorted(then_turns.keys() | now_turns.keys(), key=lambda place: (place[0], rank(place[1]))):
        round, role = place
        recorded, again = then_turns.get(place, []), now_turns.get(place, [])
        # A turn that the record never finished may do anything.
        again = again if round in closed else again[: len(recorded)]
        unfinished = len(again) < len(recorded)
        if unfinished and place in misses:
            miss = misses[place]
            before = _recorded_request(read, cache, miss)
            noun = {"model": "prompt", "question": "question"}.get(miss.kind, f"{miss.kind} call")
            what = f"has a different {noun}" if before else f"has a {noun} that the record lacks"
            yield Difference(miss.role, round, what, unified(request_text(before), request_text(miss.request)))
        elif unfinished and (round, rank(role)) in errors:
            yield Difference(role, round, "now raises", errors[round, rank(role)])
        elif again != recorded:
            yield Difference(role, round, "says something else", unified("\n".join(recorded), "\n".join(again)))
        elif place in skipped and round in closed:
            call = skipped[place]
            before = _recorded_request(read, cache, Miss(call.round, call.role, call.kind, role, None, ""))
            yield Difference(call.role, round, f"no longer makes a {call.kind} call", unified(request_text(before), ""))
    yield from failed


def _reader_of(ledger: Ledger, run: str | os.PathLike[str]) -> Read:
    """`run` is an id in the ledger, or the path of an exported run."""
    if isinstance(run, str) and run in ledger.run_ids():
        journal = ledger.open(run)
        return lambda requests: journal.read(requests=requests)
    if isinstance(run, os.PathLike) or run.lower().endswith(".jsonl"):
        return lambda requests: read_export(Path(run), requests=requests)
    raise no_such_run(ledger, run)


async def replay(ledger: Ledger, source: str | os.PathLike[str], env: Environment, llm: Any) -> Replay:
    for role in (role for role in env.message_router.hired.values() if role.rc.runner.remote):
        raise UsageError(f"A replay runs the roles' code here. Build the team with {role.name} itself.")
    read = _reader_of(ledger, source)
    history, router = list(read(False)), env.message_router
    recorded = RunState.of(history)
    started = recorded.started
    if started.roles is not None:
        check_roles(started.run_id, started.roles, describe_roles(env))
    check_channels(started, env)
    run, cache = Run(started.run_id, router, journal := MemoryJournal()), ReplayCache(history)
    # A fork's first rounds may have been edited. They are taken as they stand, and are the original's to replay.
    first = started.forked_from[1] if started.forked_from else 0
    inherited = len(list(through(history, first))) if first else 0
    own = history[inherited:]
    runners = (role.rc.runner for role in router.hired.values())
    checkpoints = [router.attributes.checkpoint(), *(each.checkpoint() for each in runners), router.world.checkpoint()]
    try:
        restore(run, history, inherited)
        run.state.calls, run.state.options = cache, None
        with tempfile.TemporaryDirectory() as folder:
            workspace = Path(folder, "workspace")
            RunState.of([*history[:inherited], *(event for event in own if not event.round)]).files.whole().write(
                workspace
            )
            limits = Limits(max_iterations=recorded.options.limits["max_iterations"] if recorded.options else None)
            options = RunOptions(limits=limits, llm=llm, setting=env.desc, allowed_tools=started.allowed_tools)
            await _advance(
                run, own, options.replace(workspace=workspace, hooks=[_Files(own, workspace), _Outside(own, env)])
            )
        return Replay(next(_differences(read, own, run, list(journal.read()), cache), None), run.result())
    finally:
        for put_back in checkpoints:
            put_back()

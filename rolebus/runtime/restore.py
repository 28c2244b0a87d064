"""Rebuilds a run, and its roles, from its events. No role code runs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from rolebus.events import (
    Changes,
    Event,
    MessagePublished,
    RoleEntered,
    RoundFinished,
    RoundStarted,
    RunResumed,
    RunStarted,
    RunStopped,
    StepFinished,
    StepStarted,
    TurnFinished,
)
from rolebus.runtime.engine import Run
from rolebus.schema import Message


def restore(run: Run, events: Iterable[Event]) -> None:
    gate, bus = run.gate, run.bus
    history = [event for event in events if not _only_counted(run, event)]
    carried = {event.role: event.changes for event in history if type(event) is RoleEntered}
    published: dict[str, list[Message]] = {}

    if not history:
        return
    # Fields first, since they decide who gets what. A role that the run never reached keeps its memory.
    for player in bus.router.players():
        player.reset()
        player.apply(carried.get(player.name), [])
    bus.enter = lambda player: None if player.name in carried else player.apply(Changes({}, [], rewritten=True), [])
    for event in history:
        gate.record.absorb(event)
        match event:
            case RunStarted():
                run.started = event
                gate.workspace = Path(event.workspace)
            case RunResumed():
                run.stopped = None
            case RunStopped():
                run.stopped = event
                gate.clock.spent = event.duration_seconds
            case MessagePublished(role=""):
                bus.post(event.message)
            case MessagePublished():
                published.setdefault(event.role, []).append(event.message)
            case RoundStarted():
                bus.anyone_ready()
                bus.open_round()
            case TurnFinished():
                box, said = bus.boxes[event.role], published.pop(event.role, [])
                used, arrived, _ = box.peek()
                box.player.remember(arrived)
                box.player.apply(event.changes, said)
                bus.finish_turn(box, used, said, event.ending)
            case RoundFinished():
                bus.close_round()
                gate.record.clear()
            case StepFinished():
                gate.count(event)
    gate.round = bus.round
    bus.enter = run.enter


def _only_counted(run: Run, event: Event) -> bool:
    """Counts a step's start and lets it go, since requests can be most of a ledger."""
    if type(event) is StepStarted:
        run.gate.meter.steps += 1
        run.gate.last_step = event.step
    return type(event) is StepStarted

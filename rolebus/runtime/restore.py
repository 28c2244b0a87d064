"""Rebuilds a run, and its roles, from its events. No role code runs."""

from __future__ import annotations

from pathlib import Path

from rolebus.events import (
    Changes,
    Event,
    FilesChanged,
    MessagePublished,
    QuestionAnswered,
    QuestionAsked,
    RoleEntered,
    RoundFinished,
    RoundStarted,
    RunQueued,
    RunResumed,
    RunStarted,
    RunStopped,
    StepStarted,
    TermsSet,
    TurnFinished,
    TurnStarted,
)
from rolebus.runtime.engine import Run
from rolebus.schema import Message


def _reset_roles(run: Run, history: list[Event]) -> None:
    """Puts the roles as they were when the run began. One that the run never reaches keeps its memory."""
    carried = {event.role: event.changes for event in history if type(event) is RoleEntered}
    # Fields first, since they decide who gets what.
    for player in run.bus.router.players():
        player.reset()
        player.apply(carried.get(player.name), [])
    run.bus.enter = lambda player: None if player.name in carried else player.apply(Changes({}, [], True), [])


def time_spent(history: list[Event]) -> float:
    """The run's clock. A stretch that was killed counts up to its last event, less its waits for a person."""
    spent = last = 0.0
    asking = idle = False
    for event in history:
        if type(event) is RunStopped:
            spent = event.duration_seconds
        elif type(event) not in (RunStarted, RunResumed, RunQueued) and not asking and not idle:
            spent += max(event.time - last, 0)
        if type(event) in (QuestionAsked, QuestionAnswered, RunResumed):
            asking = type(event) is QuestionAsked
        if type(event) in (RunStopped, RunQueued, RunResumed):
            idle = type(event) is not RunResumed
        last = event.time
    return spent


def restore(run: Run, history: list[Event], upto: int | None = None) -> None:
    """With `upto`, only that many events are applied, and the roles are left ready for the rest to be replayed."""
    gate, bus = run.gate, run.bus
    published: dict[str, list[Message]] = {}
    # In whose turn each step of the round is, and the actions of each turn under way, which count once it finishes.
    owners: dict[int, str] = {}
    actions: dict[str, int] = {}
    _reset_roles(run, history)
    for event in history[:upto]:
        gate.record.absorb(event)
        match event:
            case RunStarted():
                run.started, gate.born = event, event.time
                gate.workspace = Path(event.workspace)
            case RunResumed() | RunQueued():
                run.stopped = None
            case RunStopped():
                run.stopped = event
            case MessagePublished(role=""):
                bus.post(event.message)
                run.post_ids.update(filter(None, [event.post_id]))
            case MessagePublished():
                published.setdefault(event.role, []).append(event.message)
            case RoundStarted():
                bus.anyone_ready()
                bus.open_round()
            case TurnStarted():
                actions[event.role] = 0
            case TurnFinished():
                gate.meter.steps += actions[event.role]
                box, said = bus.boxes[event.role], published.pop(event.role, [])
                used, arrived, _ = box.peek()
                box.player.remember(arrived)
                box.player.apply(event.changes, said)
                bus.finish_turn(box, used, said, event.ending)
            case RoundFinished():
                bus.close_round()
                owners.clear()
                gate.record.clear()
            case TermsSet():
                run.terms = event
            case FilesChanged():
                run.files.absorb(event)
            case StepStarted():
                owner = owners[event.step] = owners.get(event.parent or 0, event.role)
                if event.kind == "action" and event.key is None:
                    actions[owner] = actions.get(owner, 0) + 1
                else:
                    gate.meter.steps += 1
                gate.last_step = event.step
            case _:
                gate.count(event)
    gate.round = bus.round
    if upto is None:
        gate.clock.spent = time_spent(history)
        bus.enter = run.enter

"""What a run's events say about it, without its team."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from rolebus.events import (
    Ending,
    Event,
    MessagePublished,
    RoundFinished,
    RunQueued,
    RunStarted,
    RunStopped,
    StepFinished,
    TermsSet,
    TurnFinished,
    TurnStarted,
)
from rolebus.runtime.limits import Meter
from rolebus.runtime.record import Record
from rolebus.runtime.restore import time_spent
from rolebus.schema import Message, Question, StopReason, Usage


class RunSummary(BaseModel):
    """`status` is the `stop_reason`; or without one "running", "queued", or "interrupted" if no process has the run."""

    model_config = ConfigDict(defer_build=True)

    run_id: str
    status: str
    stop_reason: StopReason | None
    success: bool
    idea: str
    started: datetime
    forked_from: tuple[str, int] | None
    output: Any
    error: str | None
    pending: list[str]
    never_woke: list[str]
    questions: list[Question]
    rounds: int
    usage: Usage
    duration_seconds: float
    workspace: Path
    messages: list[Message] = Field(repr=False)
    steps: list[StepFinished] = Field(repr=False)


def queued(history: list[Event]) -> RunQueued | None:
    return next((event for event in reversed(history) if type(event) is RunQueued), None)


def terms_of(history: list[Event]) -> TermsSet | None:
    """The terms of the run's last stretch."""
    return next((event for event in reversed(history) if type(event) is TermsSet), None)


def summarise(history: list[Event], running: bool) -> RunSummary:
    started, last = history[0], history[-1]
    assert isinstance(started, RunStarted)
    ranks = {name: rank for rank, name in enumerate(started.roles or {})}
    meter, record = Meter(), Record()
    published: list[MessagePublished] = []
    steps: list[StepFinished] = []
    endings: list[tuple[int, int, Ending]] = []
    woke = set()
    for event in history:
        record.absorb(event)
        match event:
            case MessagePublished():
                published.append(event)
            case TurnStarted():
                woke.add(event.role)
            case TurnFinished(ending=Ending() as ending):
                endings.append((event.round, ranks[event.role], ending))
            case RoundFinished():
                record.clear()
            case StepFinished():
                steps.append(event)
                if event.usage:
                    meter.charge(event.role, event.usage)
    published.sort(key=lambda event: (event.round, ranks.get(event.role, len(ranks))))
    # As on the bus, a failure comes before a finish, and then hire order decides.
    final = (entry for entry in endings if entry[0] == last.round)
    given = min(final, key=lambda entry: (entry[2].error is None, entry[1]), default=None)
    spoken = next((event.message.content for event in reversed(published) if event.role), None)
    stopped = last if type(last) is RunStopped else None
    spoken = (stopped and stopped.output) or spoken
    idle = "queued" if type(last) is RunQueued else "interrupted"
    return RunSummary.model_construct(
        run_id=started.run_id,
        status=str(stopped.stop_reason) if stopped else "running" if running else idle,
        stop_reason=stopped.stop_reason if stopped else None,
        success=stopped is not None and stopped.stop_reason is StopReason.COMPLETED,
        idea=started.idea,
        started=datetime.fromtimestamp(started.time, UTC),
        forked_from=tuple(started.forked_from) if started.forked_from else None,
        output=spoken if given is None or given[2].output is None else given[2].output,
        error=stopped.error if stopped else None,
        pending=stopped.pending if stopped else [],
        never_woke=[name for name in ranks if name not in woke],
        questions=[asked.question for asked in record.asked.values()],
        rounds=last.round,
        usage=meter.usage(),
        duration_seconds=time_spent(history),
        workspace=Path(started.workspace),
        messages=[event.message for event in published],
        steps=steps,
    )

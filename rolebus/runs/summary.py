"""What a run's events say about it, without its team."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from rolebus.events import Event, RunQueued, StepFinished
from rolebus.runtime.clock import time_spent
from rolebus.runtime.state import RunState
from rolebus.schema import Message, Question, StopReason, Usage


class RunSummary(BaseModel):
    """A recorded run. The fields that it shares with `Result` mean the same.

    Attributes:
        status: The `stop_reason`; or without one "running", "queued", or "interrupted" if no process has the run.
        forked_from: The run and the round that it was forked from, if any.
        never_woke: The roles that have had no turn.
    """

    model_config = ConfigDict(defer_build=True)

    run_id: str
    status: str
    stop_reason: StopReason | None
    success: bool
    idea: str
    started: datetime
    session: str | None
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


def summarise(history: list[Event], running: bool) -> RunSummary:
    state = RunState.of(history)
    started, stopped = state.started, state.stopped
    idle = "queued" if type(history[-1]) is RunQueued else "interrupted"
    return RunSummary.model_construct(
        run_id=started.run_id,
        status=str(stopped.stop_reason) if stopped else "running" if running else idle,
        stop_reason=stopped.stop_reason if stopped else None,
        success=stopped is not None and stopped.stop_reason is StopReason.COMPLETED,
        idea=started.idea,
        started=datetime.fromtimestamp(started.time, UTC),
        session=started.session,
        forked_from=tuple(started.forked_from) if started.forked_from else None,
        output=state.output(),
        error=stopped.error if stopped else None,
        pending=stopped.pending if stopped else [],
        never_woke=[name for name in started.roles or () if name not in state.woke],
        questions=state.questions(),
        rounds=state.round,
        usage=state.usage(),
        duration_seconds=time_spent(history),
        workspace=Path(started.workspace),
        messages=state.messages(),
        steps=state.steps,
    )

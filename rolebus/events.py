"""Everything that happens in a run, as typed events. Hooks and streams get the public ones, and the ledger all.

The class names and the order of their fields are the ledger's format: add a field only at the end, as optional.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rolebus.schema import Message, Question, StopReason, Usage

__all__ = [
    "ArtifactSaved",
    "Event",
    "GuidanceAdded",
    "HistoryCompacted",
    "IterationFinished",
    "IterationStarted",
    "MessagePublished",
    "Notice",
    "QuestionAnswered",
    "QuestionAsked",
    "RoundFinished",
    "RoundStarted",
    "RunResumed",
    "RunStarted",
    "RunStopped",
    "StepFinished",
    "StepStarted",
    "TextDelta",
    "Thought",
    "ToolCalled",
    "ToolReturned",
    "TurnFinished",
    "TurnStarted",
]


@dataclass(slots=True)
class Event:
    """`time` is in seconds since the epoch. `round` is 0 until the first round starts."""

    time: float
    round: int


@dataclass(slots=True)
class RunStarted(Event):
    """A ledger on disk also gets the `roles`, in hire order. `forked_from` is a run id and a round."""

    run_id: str
    idea: str
    workspace: str
    roles: dict[str, dict[str, Any]] | None = None
    forked_from: list[Any] | None = None
    session: str | None = None
    allowed_tools: list[str] | None = None


@dataclass(slots=True)
class TermsSet(Event):
    """The limits that a stretch of the run was given, and how the command line can build its team again."""

    limits: dict[str, Any]
    max_rounds: int | None
    launch: dict[str, Any] | None


@dataclass(slots=True)
class ModelChosen(Event):
    """The model at some `place` in the team, and the room for its prompts, which a replay has to fit them to."""

    place: str
    model: str
    room: int
    # A digest of where in its turn the change was first seen.
    point: str | None = None


@dataclass(slots=True)
class FilesChanged(Event):
    """The workspace's files that are new or changed since the last such event, and None for those that are gone."""

    files: dict[str, str | None]


@dataclass(slots=True)
class RunResumed(Event):
    run_id: str


@dataclass(slots=True)
class RunQueued(Event):
    """The run is left to the workers of this task queue."""

    queue: str
    heartbeat_seconds: float


@dataclass(slots=True)
class RunStopped(Event):
    stop_reason: StopReason
    error: str | None
    pending: list[str]
    duration_seconds: float
    # What a tool loop concluded when it had to stop.
    output: str | None = None


@dataclass(slots=True)
class RoundStarted(Event):
    pass


@dataclass(slots=True)
class RoundFinished(Event):
    pass


@dataclass(slots=True)
class TurnStarted(Event):
    role: str


@dataclass(slots=True)
class Changes:
    """What a turn did to its role, beyond remembering its news and what it published."""

    fields: dict[str, Any]
    # What followed the news in memory: a message, or the position of one among those that the turn published.
    memory: list[Message | int] | None = None
    # Whether `memory` is instead the whole of it.
    rewritten: bool = False


@dataclass(slots=True)
class Ending:
    """A call of `finish` (no error) or `fail`."""

    output: Any = None
    error: str | None = None


@dataclass(slots=True)
class TurnFinished(Event):
    role: str
    changes: Changes | None = None
    ending: Ending | None = None


@dataclass(slots=True)
class RoleEntered(Event):
    """A role brings memory or changed fields into the run from before it."""

    role: str
    changes: Changes


@dataclass(slots=True)
class MessagePublished(Event):
    """`role` is empty for a message from outside the team. `post_id` is what a sender on the broker called it."""

    role: str
    message: Message
    post_id: str | None = None


@dataclass(slots=True)
class StepStarted(Event):
    """An action (`kind` "action") or a call ("model", "tool", "sandbox", "effect") begins, inside the step `parent`."""

    role: str
    step: int
    parent: int | None
    kind: str
    name: str
    request: Any = None
    # Only for a call with side effects, whose start must be known even if its end never comes.
    key: str | None = None


@dataclass(slots=True)
class StepFinished(Event):
    """`value` is what a call returned, and `key` finds it again when its turn is entered anew."""

    role: str
    step: int
    kind: str
    name: str
    duration_seconds: float
    error: str | None = None
    usage: Usage | None = None
    value: Any = None
    key: str | None = None

    @property
    def success(self) -> bool:
        return self.error is None

    @property
    def outcome(self) -> Literal["ok", "failed", "stopped"]:
        """It has `stopped` if a wait, a limit or a cancel ended it."""
        stopped = self.error is not None and self.error.partition(":")[0] in ("Stop", "CancelledError")
        return "ok" if self.error is None else "stopped" if stopped else "failed"


@dataclass(slots=True)
class CallsDiscarded(Event):
    """These recorded replies led nowhere, so a resumed run asks again."""

    keys: list[str]


@dataclass(slots=True)
class TextDelta(Event):
    """A piece of a streamed reply; with `restart`, a retry has voided the pieces before it. It is not recorded."""

    role: str
    step: int
    text: str
    restart: bool = False


@dataclass(slots=True)
class QuestionAsked(Event):
    question: Question
    key: str


@dataclass(slots=True)
class QuestionAnswered(Event):
    id: str
    answer: str


@dataclass(slots=True)
class Notice(Event):
    """A warning that does not stop the run."""

    text: str


@dataclass(slots=True)
class Marked(Event):
    """A tool loop has announced the event after this one, and does not do so again when its turn is entered anew."""

    key: str
    value: Any


@dataclass(slots=True)
class GuidanceAdded(Event):
    """For the next iteration of this role's tool loop, or with no `role`, of any."""

    role: str
    text: str


@dataclass(slots=True)
class IterationStarted(Event):
    role: str
    number: int
    guidance: list[str]


@dataclass(slots=True)
class IterationFinished(Event):
    role: str
    number: int
    error: str | None = None


@dataclass(slots=True)
class Thought(Event):
    role: str
    text: str


@dataclass(slots=True)
class ToolCalled(Event):
    role: str
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(slots=True)
class ToolReturned(Event):
    """`text` is what the model is shown."""

    role: str
    id: str
    name: str
    text: str
    is_error: bool


@dataclass(slots=True)
class HistoryCompacted(Event):
    role: str
    exchanges: int
    summary: str


@dataclass(slots=True)
class ArtifactSaved(Event):
    role: str
    name: str
    content: str


# The events of every turn are recorded as their class and their leading fields, which are plain JSON. That is far
# cheaper to make and to keep than the event, which is built only for someone who reads it.
Plain = tuple[Any, ...]


def event_of(plain: Plain) -> Event:
    event: Event = plain[0](*plain[1:])
    return event

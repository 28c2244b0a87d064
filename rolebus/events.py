"""Everything that happens in a run, as typed events. Hooks and streams get the public ones, and the ledger all.

The class names and the order of their fields are the ledger's format: add a field only at the end, as optional.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from rolebus.edits import Edit, Edits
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
    "RoleJoined",
    "RoleLeft",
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
    """The base of all events. `time` is in seconds since the epoch, and `round` is 0 before the first round."""

    time: float
    round: int


@dataclass(slots=True)
class RunStarted(Event):
    """The run has begun with this `idea`, and works in the folder `workspace`.

    A ledger on disk also gets a description of the `roles`, in hire order. `forked_from` is a run id and a round.
    """

    run_id: str
    idea: str
    workspace: str
    roles: dict[str, dict[str, Any]] | None = None
    forked_from: list[Any] | None = None
    session: str | None = None
    allowed_tools: list[str] | None = None
    # The roles that took their memory and attributes from the session.
    session_roles: list[str] | None = None
    # Whether a broadcast idea or follow-up enters every role's memory. In format 1 it does not.
    shares_idea: bool | None = None
    # The digest of each file that came with the idea, by name.
    attachments: dict[str, str] | None = None
    # The environment's shared state, and the members of its channels.
    state: Any = field(default=None, repr=False)
    channels: dict[str, list[str]] | None = None


@dataclass(slots=True)
class OptionsSet(Event):
    """The limits that the run goes on under, and how the command line can build its team again."""

    limits: dict[str, Any]
    max_rounds: int | None
    launch: dict[str, Any] | None
    # The round of the latest follow-up, from which `max_rounds` counts.
    first_round: int | None = None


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
class FileAttached(Event):
    """A file has come with an idea or a follow-up. `shown` is what that message says of it; for an image, its marker.

    Each of `tables` is a sheet's name or "", and an expression that loads it with only `pd`.
    Only an image has a `media_type`.
    """

    name: str
    data: bytes = field(repr=False)
    shown: str = field(repr=False)
    tables: list[tuple[str, str]]
    doubts: list[str]
    media_type: str | None = None


@dataclass(slots=True)
class RunResumed(Event):
    """A run that had stopped, or was killed, goes on."""

    run_id: str


@dataclass(slots=True)
class RunQueued(Event):
    """The run is left to the workers of this task queue."""

    queue: str
    heartbeat_seconds: float


@dataclass(slots=True)
class RunStopped(Event):
    """The run has stopped. `error` says why, unless it completed, and `pending` names the roles that have news."""

    stop_reason: StopReason
    error: str | None
    pending: list[str]
    duration_seconds: float
    # What a tool loop concluded when it had to stop.
    output: str | None = None


@dataclass(slots=True)
class RoundStarted(Event):
    """The roles that have news are about to take their turns."""


@dataclass(slots=True)
class RoundFinished(Event):
    """Every turn of the round has finished, and its messages are delivered."""


@dataclass(slots=True)
class TurnStarted(Event):
    """A role begins to react to its news."""

    role: str


@dataclass(slots=True)
class Changes:
    """What a turn did to its role, beyond remembering its news and what it published."""

    fields: Edits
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
class Joiner:
    """A role that a turn has added: how to build it, and what then to change. A remote one has only its name."""

    name: str
    recipe: str
    changes: Changes
    description: dict[str, Any] | None


@dataclass(slots=True)
class WorldChanges:
    """What a turn did to the shared state and the roster. It takes effect when the round ends."""

    state: list[Edit]
    joined: list[Joiner]
    left: list[str]


@dataclass(slots=True)
class TurnFinished(Event):
    """A role has reacted. This turn never runs again."""

    role: str
    changes: Changes | None = None
    ending: Ending | None = None
    world: WorldChanges | None = None


@dataclass(slots=True)
class RoleJoined(Event):
    """A `role` has joined at the end of this round. `description` has its actions, and what wakes it."""

    role: str
    description: dict[str, Any]


@dataclass(slots=True)
class RoleLeft(Event):
    """A `role` has left at the end of this round."""

    role: str


@dataclass(slots=True)
class StateChanged(Event):
    """Code outside the turns has changed the shared state, before this round."""

    edits: list[Edit]


@dataclass(slots=True)
class RoleEntered(Event):
    """A role brings memory or changed fields into the run from before it."""

    role: str
    changes: Changes


@dataclass(slots=True)
class AttributesChanged(Event):
    """Attributes of a role have changed outside its turns; or with no `role`, those of the environment."""

    role: str
    fields: Edits


@dataclass(slots=True)
class SessionUpdated(Event):
    """All that the run has added to its session so far: each role's memory, and for each stop its time and edits."""

    session: str
    roles: dict[str, Changes]
    stops: list[tuple[float, dict[str, Edits]]]
    state: Any = None


@dataclass(slots=True)
class MessagePublished(Event):
    """A message has been sent. `role` is empty for one from outside the team, whose sender may give it a `post_id`."""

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
    """A step has ended. `value` is what a call returned, and `key` finds it when its turn is entered again."""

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
        """Whether the step ended without an error."""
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
    """A role asks a person."""

    question: Question
    key: str


@dataclass(slots=True)
class QuestionAnswered(Event):
    """A person has answered the question with this `id`."""

    id: str
    answer: str


@dataclass(slots=True)
class Notice(Event):
    """A warning that does not stop the run."""

    text: str


@dataclass(slots=True)
class MarkerRecorded(Event):
    """A turn has passed the point that `key` stands for. When it is entered again, it finds `value` there.

    That is None, the key of a call, or a role with the guidance that its tool loop took.
    """

    key: str
    value: Any


@dataclass(slots=True)
class GuidanceAdded(Event):
    """Text from `steer`, for this role's next prompt, or with no `role`, for any role's."""

    role: str
    text: str


@dataclass(slots=True)
class IterationStarted(Event):
    """A tool loop asks for its next reply, with any `guidance` that has come since the last."""

    role: str
    number: int
    guidance: list[str]


@dataclass(slots=True)
class IterationFinished(Event):
    """A tool loop has its reply, and the results of its calls."""

    role: str
    number: int
    error: str | None = None


@dataclass(slots=True)
class Thought(Event):
    """What a model said or reasoned beside its tool calls."""

    role: str
    text: str


@dataclass(slots=True)
class ToolCalled(Event):
    """A model has asked for a tool call."""

    role: str
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(slots=True)
class ToolReturned(Event):
    """The tool call `id` has a result. `text` is what the model is shown."""

    role: str
    id: str
    name: str
    text: str
    is_error: bool


@dataclass(slots=True)
class HistoryCompacted(Event):
    """A tool loop has replaced this many of its older `exchanges` by a `summary`."""

    role: str
    exchanges: int
    summary: str


@dataclass(slots=True)
class ArtifactSaved(Event):
    """A long text is kept under a name, for `Result.artifacts`."""

    role: str
    name: str
    content: str

"""`RunOptions`: all that a run is given when it starts or goes on."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rolebus.errors import UsageError
from rolebus.events import Event, FileAttached
from rolebus.files.attachments import Attachment
from rolebus.schema import Message


class _DefaultRounds(int):
    """A default that can be told from the same number given by the caller."""


DEFAULT_ROUNDS = _DefaultRounds(20)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a run may use, counted from its idea. A run keeps each limit until it is given anew; None lifts it.

    Args:
        max_iterations: Replies in one tool loop.
        max_steps: Actions and calls.
        timeout_seconds: The run's time, without waits for a person.
        step_timeout_seconds: The time of one action or call.
        max_tokens: Input and output tokens together.
        max_cost: US dollars.
    """

    max_iterations: int | None = 20
    max_steps: int | None = None
    timeout_seconds: float | None = None
    step_timeout_seconds: float | None = None
    max_tokens: int | None = None
    max_cost: float | None = None

    def __new__(cls, **given: Any) -> Self:
        limits = super().__new__(cls)
        limits.__dict__["_given"] = given
        return limits

    def __post_init__(self) -> None:
        for name, value in self.as_given().items():
            if value is not None and (isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0):
                raise UsageError(f"{name} must be a number that is not negative, or None; got {value!r}.")

    def as_given(self) -> dict[str, Any]:
        """The limits that were named, and not left to their defaults."""
        return dict(self.__dict__["_given"])

    def updated(self, **changes: Any) -> Limits:
        """A copy with these limits given anew."""
        limits = dataclasses.replace(self, **changes)
        limits.__dict__["_given"] = self.as_given() | changes
        return limits

    def as_defaults(self) -> Limits:
        """A copy that holds for new runs, and leaves a resumed run its own limits."""
        limits = dataclasses.replace(self)
        limits.__dict__["_given"] = {}
        return limits


@dataclass(frozen=True, slots=True)
class CausedBy:
    """An `until` that names an action."""

    cause: str

    def __call__(self, message: Message) -> bool:
        return message.cause_by == self.cause


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    # Which run. With neither, it is the team's latest.
    run_id: str | None = None
    idea: Message | None = None

    # What comes into it from outside. `posts` are all the messages to publish, in order.
    follow_up: Message | None = None
    posts: Sequence[Message] = ()
    # The files as they were given, and once they are read, the events to record before the posts.
    attachments: Sequence[Attachment] = ()
    attached: Sequence[FileAttached] = ()
    answers: Mapping[str, str] | str | None = None
    guidance: Sequence[tuple[str, str]] = ()
    ask_again: bool = False
    listen: bool = False

    # When it stops. The `more_` ones count from where the run stands, and are not recorded.
    until: Callable[[Message], object] | None = None
    limits: Limits = Limits()
    max_rounds: int | None = DEFAULT_ROUNDS
    more_rounds: int | None = None
    more_iterations: int | None = None

    # What it works with. `setting` is the environment's description.
    llm: Any = None
    setting: str = ""
    hooks: Sequence[object] = ()
    workspace: Path | None = None
    session: str | None = None
    allowed_tools: list[str] | None = None

    # What holds where neither the caller nor the run's record says otherwise.
    default_rounds: int | None = 20
    default_idea: str = ""

    # Whether it is one role's `run`, whose caller gets the role's message and judges it.
    is_alone: bool = False
    # Whether questions may be asked on this process's terminal.
    attended: bool = True
    # Whether the run may go on on another machine, so that its files must be recorded with every call.
    portable: bool = False
    # How the command line or the server can build the team again.
    launch: dict[str, Any] | None = None
    # Sees the run's events just before this process takes the run over, and raises to leave it alone.
    check_history: Callable[[list[Event]], None] | None = None

    def replace(self, **changes: Any) -> RunOptions:
        return dataclasses.replace(self, **changes)


def round_count(name: str, value: object) -> int | None:
    if value is None or (isinstance(value, int) and value >= 0):
        return value
    hint = " To give the idea, write idea=..." if isinstance(value, str) else ""
    raise UsageError(f"{name} is a number of rounds, or None for no limit; got {value!r}.{hint}")

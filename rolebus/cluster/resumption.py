"""What is added to a stopped run, without its team, for a worker to go on from."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from time import time

from rolebus.errors import UsageError
from rolebus.events import CallsDiscarded, Event, FileAttached, MessagePublished, Notice, QuestionAnswered, RunQueued
from rolebus.files.attachments import Attachment, with_files
from rolebus.runtime.options import DEFAULT_ROUNDS, Limits, RunOptions
from rolebus.runtime.people import matched_answers
from rolebus.runtime.resuming import options_in_effect
from rolebus.runtime.state import RunState
from rolebus.schema import USER_REQUIREMENT, Message, StopReason, seal


@dataclasses.dataclass(kw_only=True)
class Resumption:
    """Without `queue`, the run goes back to where it was queued last."""

    queue: str | None = None
    heartbeat_seconds: float = 20
    answers: Mapping[str, str] | str | None = None
    follow_up: str | None = None
    # The follow-up's files as they were given, and once they are read.
    attachments: Sequence[Attachment] = ()
    attached: Sequence[FileAttached] = ()
    ask_again: bool = False
    limits: Limits = dataclasses.field(default_factory=Limits)
    max_rounds: int | None = None

    def events(self, history: list[Event]) -> list[Event]:
        """Empty for a run that has completed and gets nothing new. Raises for an answer that fits no question."""
        state = RunState.of(history)
        now, answers = (time(), state.round), matched_answers(state.calls, self.answers)
        if state.stopped and state.stopped.stop_reason is StopReason.COMPLETED and not self.follow_up:
            return []
        added: list[Event] = [QuestionAnswered(*now, id, answer) for id, answer in answers.items()]
        post = None
        if self.follow_up:
            for file in (file for file in self.attached if not state.has_file(file)):
                added.append(dataclasses.replace(file, time=now[0], round=now[1]))
                added += [Notice(*now, doubt) for doubt in file.doubts]
            message = with_files(Message(self.follow_up), self.attached)
            post = seal(message, f"{state.round}::{len(state.posts) + 1}", "", USER_REQUIREMENT)
            added.append(MessagePublished(*now, "", post))
        if self.ask_again:
            added.append(CallsDiscarded(*now, state.calls.replies()))
        if post or self.limits.as_given() or self.max_rounds is not None:
            rounds = DEFAULT_ROUNDS if self.max_rounds is None else self.max_rounds
            added.append(options_in_effect(state, RunOptions(limits=self.limits, max_rounds=rounds, follow_up=post))[0])
        before = state.queued
        if self.queue is not None:
            return [*added, RunQueued(*now, self.queue, before.heartbeat_seconds if before else self.heartbeat_seconds)]
        if before is None:
            raise UsageError("The run has never been in a queue. Name one, with queue= or --queue.")
        return [*added, RunQueued(*now, before.queue, before.heartbeat_seconds)]

"""What is added to a stopped run, without its team, for a worker to go on from."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from time import time
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import (
    CallsDiscarded,
    Event,
    MessagePublished,
    QuestionAnswered,
    RoundFinished,
    RunQueued,
    RunStopped,
    TermsSet,
)
from rolebus.runtime.people import matched_answers
from rolebus.runtime.record import Record
from rolebus.runtime.summary import queued, terms_of
from rolebus.schema import USER_REQUIREMENT, Message, StopReason, seal


@dataclasses.dataclass(kw_only=True)
class Amendment:
    """`limits` has only those that change. Without `queue`, the run goes back to where it was queued last."""

    queue: str | None = None
    heartbeat_seconds: float = 20
    answers: Mapping[str, str] | str | None = None
    follow_up: str | None = None
    ask_again: bool = False
    limits: dict[str, Any] = dataclasses.field(default_factory=dict)
    max_rounds: int | None = None

    def events(self, history: list[Event]) -> list[Event]:
        """Empty for a run that has completed and gets nothing new. Raises for an answer that fits no question."""
        last, record = history[-1], Record()
        for event in history:
            record.clear() if type(event) is RoundFinished else record.absorb(event)
        now = time(), last.round
        answers = {} if self.answers is None else matched_answers(record, self.answers)
        if type(last) is RunStopped and last.stop_reason is StopReason.COMPLETED and not self.follow_up:
            return []
        added: list[Event] = [QuestionAnswered(*now, id, answer) for id, answer in answers.items()]
        if self.follow_up:
            posts = sum(type(event) is MessagePublished and not event.role for event in history)
            message = seal(Message(self.follow_up), f"{last.round}::{posts + 1}", "", USER_REQUIREMENT)
            added.append(MessagePublished(*now, "", message))
        if self.ask_again:
            added.append(CallsDiscarded(*now, record.replies))
        if self.limits or self.max_rounds is not None:
            terms = terms_of(history)
            assert terms is not None
            rounds = terms.max_rounds if self.max_rounds is None else self.max_rounds
            added.append(TermsSet(*now, terms.limits | self.limits, rounds, terms.launch))
        before = queued(history)
        if self.queue is not None:
            return [*added, RunQueued(*now, self.queue, before.heartbeat_seconds if before else self.heartbeat_seconds)]
        if before is None:
            raise UsageError("The run has never been in a queue. Name one, with queue= or --queue.")
        return [*added, RunQueued(*now, before.queue, before.heartbeat_seconds)]

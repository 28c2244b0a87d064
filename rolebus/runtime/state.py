"""`RunState`: what a run's events add up to. A live run, a resumed one and a summary all read it from here."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

from rolebus import events
from rolebus.edits import Edits, extend
from rolebus.events import Ending, Event, MessagePublished, RunStopped, StepFinished, StepStarted, TurnFinished
from rolebus.files.recorded import RecordedFiles
from rolebus.runtime.cache import CallCache
from rolebus.schema import Message, Question, Usage


class RunState:
    def __init__(self, rank: Callable[[str], int] | None = None) -> None:
        """`rank` gives a role's place in hire order. Without it, the run's own description of its roles does."""
        self._rank = rank or (lambda role: self._ranks.get(role, 0))
        self._ranks: dict[str, int] = {}
        self._last_rank = 0
        self.started: Any = None
        self.options: events.OptionsSet | None = None
        self.queued: events.RunQueued | None = None
        # `stopped` is None again once the run is queued, and `last_stop` once it goes on.
        self.stopped: RunStopped | None = None
        self.last_stop: RunStopped | None = None
        self.round = 0
        self.round_open = False

        self.transcript: list[Message] = []
        # What the latest round or post has added to the transcript.
        self.delivered: list[MessagePublished] = []
        self._undelivered: list[MessagePublished] = []
        self._last_said: Message | None = None
        # The messages from outside the team, and the ids that their senders gave them.
        self.posts: list[Message] = []
        self.post_ids: set[str | None] = set()
        self.ending: Ending | None = None
        self._endings: list[TurnFinished] = []

        self.steps: list[StepFinished] = []
        self.last_step = self.step_count = 0
        # In whose turn each step of the round is, and how many actions each unfinished turn has begun.
        self._owners: dict[int | None, str] = {}
        self._open_actions: dict[str, int] = {}
        self.tokens = 0
        self.known_cost = 0.0
        # The most tokens and money that one call has used.
        self.largest_call = 0, 0.0
        self._usage: dict[str, Usage] = {}

        self.calls = CallCache()
        self.files = RecordedFiles()
        # Every file that has been attached, and the latest of each name.
        self.attached: list[events.FileAttached] = []
        self.attachments: dict[str, events.FileAttached] = {}
        # By role: what it brought into the run, and how its attributes have changed since the session's last update.
        self.brought: dict[str, events.Changes] = {}
        self.edits: dict[str, Edits] = {}
        self.session_stops: list[tuple[float, dict[str, Edits]]] = []
        self.woke: set[str] = set()
        self.iterations = 0
        self.trace: list[events.Thought | events.ToolCalled | events.ToolReturned] = []
        self.artifacts: dict[str, str] = {}
        self.warnings: dict[str, None] = {}

    @classmethod
    def of(cls, history: Iterable[Event]) -> Self:
        state = cls()
        for event in history:
            state.apply(event)
        return state

    def apply(self, event: Event) -> None:
        self.appliers[type(event)](self, event)

    def _step_started(self, event: StepStarted) -> None:
        self.last_step = event.step
        self.step_count += 1
        owner = self._owners[event.step] = self._owners.get(event.parent, event.role)
        if event.key is not None:
            self.calls.apply(event)
        elif event.kind == "action":
            self._open_actions[owner] = self._open_actions.get(owner, 0) + 1

    def _step_finished(self, event: StepFinished) -> None:
        self.steps.append(event)
        if event.key is not None:
            self.calls.apply(event)
        if event.usage is not None:
            self._charge(event.role, event.usage)

    def _turn_started(self, event: events.TurnStarted) -> None:
        self.woke.add(event.role)
        if event.role in self._open_actions:
            # The actions of a turn that is entered again must not count twice.
            self.step_count -= self._open_actions.pop(event.role)

    def _turn_finished(self, event: TurnFinished) -> None:
        self._open_actions.pop(event.role, 0)
        if event.ending is not None:
            self._endings.append(event)
        if event.changes is not None and event.changes.fields:
            extend(self.edits.setdefault(event.role, {}), event.changes.fields)

    def _message_published(self, event: MessagePublished) -> None:
        self._undelivered.append(event)
        if not event.role:
            self._post(event)

    def _round_started(self, event: events.RoundStarted) -> None:
        self.round, self.round_open = event.round, True

    def _apply_other(self, event: Event) -> None:
        match event:
            case events.Thought() | events.ToolCalled() | events.ToolReturned():
                self.trace.append(event)
            case events.IterationStarted():
                self.iterations += 1
            case events.ArtifactSaved():
                self.artifacts[event.name] = event.content
            case events.Notice():
                self.warnings[event.text] = None
            case events.FilesChanged():
                self.files.apply(event.files)
            case events.FileAttached():
                self.attached.append(event)
                self.attachments[event.name] = event
            case events.RoleEntered():
                self.brought[event.role] = event.changes
            case events.AttributesChanged():
                extend(self.edits.setdefault(event.role, {}), event.fields)
            case events.RunStarted():
                self.started, self._ranks = event, {name: rank for rank, name in enumerate(event.roles or ())}
            case events.RoleJoined():
                self._ranks[event.role] = self._last_rank = max(self._last_rank + 1, len(self._ranks))
            case events.SessionUpdated():
                self.session_stops, self.edits = event.stops, {}
            case events.OptionsSet():
                self.options = event
            case events.RunStopped():
                self.stopped = self.last_stop = event
            case events.RunQueued():
                self.queued, self.stopped = event, None
            case events.RunResumed():
                self.stopped = self.last_stop = None
                self.step_count -= sum(self._open_actions.values())
                self._open_actions.clear()
            case _:
                self.calls.apply(event)

    def _charge(self, role: str, usage: Usage) -> None:
        self.tokens += usage.total_tokens
        self.known_cost = round(self.known_cost + (usage.cost or 0.0), 12)
        self.largest_call = max(self.largest_call[0], usage.total_tokens), max(self.largest_call[1], usage.cost or 0.0)
        self._usage[role] = self._usage[role] + usage if role in self._usage else usage

    def _post(self, event: MessagePublished) -> None:
        self.posts.append(event.message)
        self.post_ids.add(event.post_id)
        if not self.round_open:
            # It reopens a run that had ended.
            self.ending = None
            self._deliver()

    def _round_finished(self, event: events.RoundFinished) -> None:
        self.round_open = False
        self._deliver()
        if self._endings:
            # A failure comes before a finish, and then hire order decides.
            first = min(self._endings, key=lambda e: (e.ending is None or e.ending.error is None, self._rank(e.role)))
            self.ending, self._endings = first.ending, []
        self._owners.clear()
        self._open_actions.clear()
        self.calls.end_round()

    def _deliver(self) -> None:
        self.delivered, self._undelivered = self._undelivered and self.undelivered(), []
        for event in self.delivered:
            self.transcript.append(event.message)
            if event.role:
                self._last_said = event.message

    def undelivered(self) -> list[MessagePublished]:
        """What the round under way has published so far: in hire order, and then the posts from outside."""
        if len(self._undelivered) < 2:
            return self._undelivered
        return sorted(self._undelivered, key=lambda event: (0, self._rank(event.role)) if event.role else (1, 0))

    def has_file(self, file: events.FileAttached) -> bool:
        """Whether it is attached already, so that it need not be stored again."""
        return file.name in self.attachments and self.attachments[file.name].data == file.data

    def messages(self) -> list[Message]:
        return self.transcript + [event.message for event in self.undelivered()]

    def last_said(self) -> Message | None:
        return next((event.message for event in reversed(self.undelivered()) if event.role), self._last_said)

    def output(self) -> Any:
        """What `finish` or `fail` gave, else what a tool loop concluded at a limit, else the last message's text."""
        given = self.ending.output if self.ending else self.stopped and self.stopped.output
        return given if given is not None else said.content if (said := self.last_said()) else None

    def usage(self) -> Usage:
        return dataclasses.replace(sum(self._usage.values(), Usage()), by_role=dict(sorted(self._usage.items())))

    def questions(self) -> list[Question]:
        return [asked.question for asked in self.calls.questions.values()]

    # The events of every turn have a method each, which is quicker to find than by `match`.
    appliers: ClassVar[dict[type, Callable[..., None]]] = defaultdict(
        lambda other=_apply_other: other,  # type: ignore[misc]
        {
            StepStarted: _step_started,
            StepFinished: _step_finished,
            events.TurnStarted: _turn_started,
            TurnFinished: _turn_finished,
            MessagePublished: _message_published,
            events.RoundStarted: _round_started,
            events.RoundFinished: _round_finished,
        },
    )

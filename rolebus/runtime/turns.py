"""Takes the turns of a round. Each is recorded whole, or rolled back."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from time import time
from typing import NamedTuple

from rolebus.edits import Edits
from rolebus.errors import RolebusError, describe
from rolebus.events import (
    AttributesChanged,
    CallsDiscarded,
    Event,
    MessagePublished,
    StateChanged,
    TurnFinished,
    TurnStarted,
)
from rolebus.runtime.budget import Stop
from rolebus.runtime.bus import Mailbox
from rolebus.runtime.context import RunContext, Scope, Turn, scope_var
from rolebus.runtime.gate import NoUsableReply
from rolebus.runtime.protocols import Router, State


class RemoteError(RolebusError):
    """A remote role raised. The text is the whole report of its own process."""


class Failure(NamedTuple):
    """What kept a turn from finishing: an error or a `Stop`. `rank` is its role's place in hire order."""

    rank: int
    text: str
    cause: BaseException


class TurnLoop:
    def __init__(self, run: RunContext, router: Router) -> None:
        self._run, self._environment, self._world = run, router.attributes, router.world
        self.failures: list[Failure] = []
        self._in_turn: set[str] = set()
        self._commit_due = False
        # How many roles hold each object, among those counted. A round's roles are counted only if one changes.
        self._holders: Counter[int] = Counter()
        self._counted: set[Mailbox] = set()
        self._uncounted: list[Mailbox] = []
        # Turns that have ended, and wait for the others because a shared object has changed.
        self._group: list[tuple[Mailbox, Turn, int, bool]] = []
        self._group_ended = asyncio.Event()

    def record_outside_changes(self, boxes: Iterable[Mailbox]) -> None:
        """Before a round and at a stop: records what other code has done to the roles, so no rollback undoes it."""
        self._record_changes("", self._environment)
        for box in boxes:
            if box.runner.attributes.changes():
                self._record_changes(box.runner.name, box.runner.attributes)

    def _record_changes(self, name: str, attributes: State) -> None:
        if edits := attributes.changes():
            attributes.save(edits)
            self._run.emit(AttributesChanged, name, edits)

    def begin_round(self, active: list[Mailbox]) -> None:
        self._uncounted = active
        self.record_outside_changes(active)
        if self._world is not None and (edits := self._world.outside_changes()):
            self._run.log.emit(StateChanged(time(), self._run.state.round, edits))

    async def take_turns(self, box: Mailbox) -> None:
        """Gives a role its turns in this round: one, or with `each` one for every message."""
        run, runner, world = self._run, box.runner, self._world
        while box.queue:
            if run.budget.interruption is not None:
                raise asyncio.CancelledError
            used, arrived, news = box.peek()
            turn = Turn(run, runner.role, box.turns, box.message_count, box.sent)
            run.log.emit(TurnStarted(time(), turn.round, turn.name))
            token = scope_var.set(Scope(turn, run.parent.step if run.parent else None))
            error: BaseException | None = None
            self._in_turn.add(turn.name)
            try:
                with run.log.context_for(turn.name):
                    await runner.take_turn(turn, arrived, news)
                if world is not None and turn.name in world.drafts:
                    turn.changes = world.end_turn(turn)
            except BaseException as raised:
                error = raised
                if world is not None:
                    world.drafts.pop(turn.name, None)
            scope_var.reset(token)
            finished = False
            try:
                troubled = turn.close() or error or turn.stop or run.budget.interruption
                finished = not troubled or await self._settle(box, turn, error)
            finally:
                self._in_turn.remove(turn.name)
                self._end(box, turn, used, finished)
            if self._group and self._group[-1][1] is turn:
                await self._group_ended.wait()
            if box.turns == turn.number:
                # It was rolled back, so the role has no more turns in this round.
                return

    async def _settle(self, box: Mailbox, turn: Turn, error: BaseException | None) -> bool:
        """Waits for the turn's calls in flight, notes any failure, and says whether to commit it."""
        if isinstance(error, GeneratorExit):
            raise error
        await turn.drain(cancel=isinstance(error, KeyboardInterrupt) or self._run.budget.interruption is not None)
        if isinstance(error, KeyboardInterrupt):
            raise error
        if self._run.budget.interruption is not None:
            raise asyncio.CancelledError
        if turn.stop is not None:
            self.failures.append(Failure(box.rank, turn.stop.detail, turn.stop))
        elif error is not None:
            self.failures.append(Failure(box.rank, self._report(box, turn, error), error))
            self._discard_unusable_replies(error)
        return turn.stop is None and error is None

    def _report(self, box: Mailbox, turn: Turn, error: BaseException) -> str:
        if isinstance(error, RemoteError):
            return str(error)
        action = box.runner.current_action()
        text = f"{turn.name} failed{f' in {action}' if action else ''} in round {turn.round}: {describe(error)}"
        if turn.used_cache and not self._run.cache.replaying:
            text += "\nThe turn used recorded model replies. For new ones, resume with ask_again=True or --ask-again."
        return text

    def _discard_unusable_replies(self, cause: BaseException | None) -> None:
        while self._run.parent is None and cause is not None:
            if isinstance(cause, NoUsableReply):
                self._run.emit(CallsDiscarded, cause.keys, commit=True)
            cause = cause.__cause__

    def _end(self, box: Mailbox, turn: Turn, used: int, finished: bool) -> None:
        """Commits the turn or rolls it back.

        Nobody can tell which of two overlapping turns changed an object that both hold. So once it has changed, they
        end together: all are committed, or all rolled back.
        """
        edits, environment = box.runner.attributes.changes(), self._environment.changes()
        if environment or (edits and (self._in_turn or self._group) and self._is_shared(box, edits)):
            self._group.append((box, turn, used, finished))
        elif finished:
            self._commit(box, turn, used, edits)
        else:
            self._roll_back(box, turn)
        if self._group and not self._in_turn:
            self._end_group()

    def _is_shared(self, box: Mailbox, edits: Edits) -> bool:
        if self._uncounted:
            for each in set(self._uncounted) - self._counted:
                self._holders.update(set(each.runner.attributes.object_ids()))
                self._counted.add(each)
            self._uncounted = []
        return any(self._holders[each] > 1 for each in box.runner.attributes.object_ids(edits))

    def _end_group(self) -> None:
        group, self._group = self._group, []
        ended, self._group_ended = self._group_ended, asyncio.Event()
        ended.set()
        if all(finished for *_, finished in group):
            self._record_changes("", self._environment)
            for box, turn, used, _ in group:
                self._commit(box, turn, used, box.runner.attributes.changes())
        else:
            self._environment.roll_back()
            for box, turn, *_ in group:
                self._roll_back(box, turn)

    def _roll_back(self, box: Mailbox, turn: Turn) -> None:
        for undo in reversed(turn.undo):
            undo()
        box.runner.roll_back(turn)
        for _, attributes in self._idle_among(turn.others):
            attributes.roll_back()

    def _idle_among(self, roles: Iterable[tuple[str, State]]) -> list[tuple[str, State]]:
        return [each for each in dict(roles).items() if each[0] not in self._in_turn]

    def _commit(self, box: Mailbox, turn: Turn, used: int, edits: Edits) -> None:
        run, now = self._run, time()
        for name, attributes in self._idle_among(turn.others) if turn.others else ():
            self._record_changes(name, attributes)
        batch: list[Event] = []
        for message in turn.outbox:
            batch.append(MessagePublished(now, turn.round, turn.name, message))
        batch.append(
            TurnFinished(now, turn.round, turn.name, box.runner.commit(turn, edits), turn.ending, turn.changes)
        )
        if run.options.portable:
            run.record_files()
        run.log.emit_together(batch)
        box.finish_turn(used, turn.outbox)
        if turn.changes is not None and self._world is not None:
            self._world.keep(turn.name, turn.changes)
        if run.log.journal.durable and not self._commit_due:
            self._commit_due = True
            asyncio.get_running_loop().call_soon(self._commit_if_others_run)

    def _commit_if_others_run(self) -> None:
        """A finished turn must not wait for a slow one to reach the disk. If none is left, the round's end commits."""
        self._commit_due = False
        if self._in_turn:
            self._run.log.commit()

    def stops(self) -> list[Stop]:
        return [each.cause for each in sorted(self.failures, key=lambda f: f.rank) if isinstance(each.cause, Stop)]

    def errors(self) -> list[Failure]:
        return sorted((each for each in self.failures if not isinstance(each.cause, Stop)), key=lambda f: f.rank)

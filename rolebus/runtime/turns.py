"""Plays turns: each is recorded whole, or rolled back."""

from __future__ import annotations

import asyncio
from time import time

from rolebus.errors import RolebusError
from rolebus.events import CallsDiscarded, Event, MessagePublished, TurnFinished, TurnStarted, event_of
from rolebus.runtime.bus import Bus
from rolebus.runtime.calls import NoUsableReply
from rolebus.runtime.gate import Gate, describe
from rolebus.runtime.mailbox import Mailbox
from rolebus.runtime.turn import Scope, Stop, Turn, current
from rolebus.text import listing


class FailedElsewhere(RolebusError):
    """A remote role raised. The text is the whole report of its own process."""


class Turns:
    """`stops` and `errors` hold what kept turns from finishing, each with its role's place in hire order."""

    def __init__(self, gate: Gate, bus: Bus) -> None:
        self._gate = gate
        self._bus = bus
        self.stops: list[tuple[int, Stop]] = []
        self.errors: list[tuple[int, str, BaseException]] = []
        self._playing = 0
        self._commit_due = False

    async def play(self, box: Mailbox) -> None:
        """Gives a role its turns in this round: one, or with `each` one for every message."""
        gate, player = self._gate, box.player
        while box.queue and gate.halted is None:
            used, arrived, news = box.peek()
            turn = Turn(gate, self._bus.router, box)
            gate.emit_plain((TurnStarted, time(), turn.round, turn.role))
            token = current.set(Scope(turn, gate.outer.step if gate.outer else None))
            error: BaseException | None = None
            self._playing += 1
            try:
                await player.play(turn, arrived, news)
            except BaseException as raised:
                error = raised
            self._playing -= 1
            current.reset(token)
            turn.closed = True
            troubled = error is not None or gate.halted or turn.flying or turn.stop
            if troubled and not await self._settle(turn, box.rank, error):
                return
            if gate.outer is not None:
                gate.outer.turn.actions += turn.actions
            self._record(turn)
            self._bus.finish_turn(box, used, turn.outbox, turn.ending)
        if box.queue:
            raise asyncio.CancelledError

    def _record(self, turn: Turn) -> None:
        gate, now = self._gate, time()
        batch: list[Event] = []
        for message in turn.outbox:
            batch.append(MessagePublished(now, turn.round, turn.role, message))
        changes = turn.player.commit(turn)
        plain = (TurnFinished, now, turn.round, turn.role) if changes is None and turn.ending is None else None
        if plain is None:
            batch.append(TurnFinished(now, turn.round, turn.role, changes, turn.ending))
        if gate.keep_files is not None:
            gate.keep_files()
        gate.journal.append_all(batch)
        if plain is not None:
            gate.journal.append_plain(plain)
        if gate.journal.durable:
            if names := turn.player.unsaved():
                gate.warn(unsaved_warning(turn.role, names))
            if not self._commit_due:
                self._commit_due = True
                asyncio.get_running_loop().call_soon(self._commit_if_others_play)
        if gate.hooks is not None:
            for event in batch if plain is None else [*batch, event_of(plain)]:
                gate.hooks.send(event)

    def _commit_if_others_play(self) -> None:
        """A finished turn must not wait for a slow one to reach the disk. If none is left, the round's end commits."""
        self._commit_due = False
        if self._playing:
            self._gate.commit()

    async def _settle(self, turn: Turn, rank: int, error: BaseException | None) -> bool:
        """Sees a turn's calls to their end, and rolls it back unless it has finished after all."""
        finished = False
        fatal = isinstance(error, KeyboardInterrupt | GeneratorExit)
        try:
            if turn.flying and not isinstance(error, GeneratorExit):
                await turn.drain(cancel=fatal or self._gate.halted is not None)
            if error is not None and fatal:
                raise error
            if self._gate.halted is not None:
                raise asyncio.CancelledError
            if turn.stop is not None:
                self.stops.append((rank, turn.stop))
            elif error is not None:
                self._blame(turn, rank, error)
            else:
                finished = True
        finally:
            if not finished:
                for undo in reversed(turn.undo or ()):
                    undo()
                turn.player.roll_back(turn)
                # They will be started again, and must not count twice.
                for gate in self._gate.chain:
                    gate.meter.steps -= turn.actions
        return finished

    def _blame(self, turn: Turn, rank: int, error: BaseException) -> None:
        action = turn.player.doing()
        text = f"{turn.role} failed{f' in {action}' if action else ''} in round {turn.round}: {describe(error)}"
        text = str(error) if isinstance(error, FailedElsewhere) else text
        if turn.served and not self._gate.record.replaying:
            text += "\nThe turn used recorded model replies. For new ones, resume with ask_again=True or --ask-again."
        self.errors.append((rank, text, error))
        cause: BaseException | None = error
        while self._gate.outer is None and cause is not None:
            if isinstance(cause, NoUsableReply):
                self._gate.share(CallsDiscarded(time(), turn.round, cause.keys), commit=True)
            cause = cause.__cause__


def unsaved_warning(role: str, names: list[str]) -> str:
    return f"A resumed run will not get back {role}'s {listing(names)}. Only declared fields are saved."

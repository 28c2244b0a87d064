"""The round engine. `Role.run`, `Environment.run` and `Team.run` all advance a `Run`."""

from __future__ import annotations

import asyncio
import contextlib
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, strftime, time
from typing import Any

from rolebus._text import listing
from rolebus.errors import RunFailed
from rolebus.events import (
    CallsDiscarded,
    Ending,
    MessagePublished,
    QuestionAnswered,
    RoleEntered,
    RoundFinished,
    RoundStarted,
    RunResumed,
    RunStarted,
    RunStopped,
    TurnFinished,
    TurnStarted,
)
from rolebus.ledger.base import Journal
from rolebus.runtime.bus import Bus
from rolebus.runtime.clock import Expired
from rolebus.runtime.gate import Gate, NoUsableReply, describe
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.limits import Limits
from rolebus.runtime.mailbox import Mailbox
from rolebus.runtime.protocols import Player, Router
from rolebus.runtime.result import Result
from rolebus.runtime.turn import Scope, Stop, Turn, current
from rolebus.runtime.workers import run_all
from rolebus.schema import USER_REQUIREMENT, Message, StopReason, seal

# Turns that never suspend would starve the event loop; the engine yields to it this often.
_BREATH_SECONDS = 0.02
_HOOK_PATIENCE_SECONDS = 1.0

DEFAULT_ROUNDS = 20

Verdict = tuple[StopReason, str | None]


def new_run_id() -> str:
    return f"{strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def new_workspace(run_id: str) -> Path:
    """A folder that does not exist yet, and is made only if the run writes a file."""
    path = Path("workspace", re.sub(r"[^\w.-]", "_", run_id)[:60]).absolute()
    return path.with_name(f"{path.name}-{secrets.token_hex(3)}") if path.exists() else path


@dataclass(slots=True, kw_only=True)
class Terms:
    """What one stretch of a run is given. A resumed run may be given other terms."""

    max_rounds: int | None
    limits: Limits
    idea: str = ""
    posts: Sequence[Message] = ()
    answers: dict[str, str] | None = None
    until: Callable[[Message], object] | None = None
    hooks: Hooks | None = None
    llm: Any = None
    setting: str = ""
    workspace: Path | None = None


class Run:
    def __init__(self, run_id: str, router: Router, journal: Journal) -> None:
        self.gate = Gate(run_id, journal, current.get())
        self.bus = Bus(router, self.enter)
        self.started: RunStarted | None = None
        self.stopped: RunStopped | None = None
        self._stops: list[tuple[int, Stop]] = []
        self._errors: list[tuple[int, str, BaseException]] = []

    def enter(self, player: Player) -> None:
        if (outer := self.gate.outer) is not None:
            for scope in outer.outwards():
                scope.turn.undo = scope.turn.undo or []
                scope.turn.undo.append(player.checkpoint())
        elif changes := player.carried():
            self.gate.emit(RoleEntered(time(), self.bus.round, player.name, changes))

    def post(self, message: Message) -> None:
        """Publishes a message from outside the team."""
        sealed = seal(message, f"{self.bus.round}::{self.bus.posts + 1}", "", USER_REQUIREMENT)
        self.gate.emit(MessagePublished(time(), self.bus.round, "", sealed))
        self.bus.post(sealed)
        self.gate.journal.commit()

    async def advance(self, terms: Terms) -> Result:
        """Plays rounds until the run stops. Raises RunFailed if a role raised."""
        if self.stopped and self.stopped.stop_reason is StopReason.COMPLETED and not terms.posts:
            return self.result()
        if self.gate.outer is None:
            await self._advance(terms)
        else:
            with self.gate.outer.turn.in_flight():
                await self._advance(terms)
        for _, stop in self._stops:
            if stop.gate is not self.gate:
                raise stop
        result = self.result()
        if self._errors:
            raise RunFailed(str(result.error), result) from self._errors[0][2]
        return result

    async def _advance(self, terms: Terms) -> None:
        gate = self.gate
        verdict: Verdict = StopReason.CANCELLED, "The run was cancelled."
        self._stops, self._errors = [], []
        gate.clock.start()
        try:
            self._begin(terms)
            verdict = await self._supervise(terms)
        except Exception as error:
            self._errors.insert(0, (-1, f"The run stopped on {describe(error)}", error))
            verdict = StopReason.ERROR, self._errors[0][1]
        finally:
            gate.clock.stop()
            await self._end(*verdict)

    async def _supervise(self, terms: Terms) -> Verdict:
        """Plays the rounds on a task of their own, and cuts them off when time is up or the caller is cancelled.

        Turns learn of that from `gate.halted`. A task's own count of cancellations will not do: a role can swallow
        one, and TaskGroup leaks one in Python 3.11.
        """
        gate = self.gate
        rounds = asyncio.create_task(self._rounds(terms))
        seconds = terms.limits.timeout_seconds
        try:
            async with contextlib.nullcontext() if seconds is None else gate.clock.limit(seconds):
                await asyncio.wait([rounds])
        except Expired:
            gate.halted = gate.out_of_time()
        finally:
            if not rounds.done():
                gate.halted = gate.halted or Stop(StopReason.CANCELLED, "The run was cancelled.", gate)
                rounds.cancel()
                await asyncio.wait([rounds])
        if gate.halted is not None and rounds.cancelled():
            self._stops.append((-1, gate.halted))
            return self._interruption()
        return rounds.result()

    def _begin(self, terms: Terms) -> None:
        gate = self.gate
        gate.limits, gate.hooks, gate.llm, gate.setting = terms.limits, terms.hooks, terms.llm, terms.setting
        gate.halted = self.stopped = None
        if terms.workspace is not None:
            gate.workspace = terms.workspace
            gate.workspace.mkdir(parents=True, exist_ok=True)
        elif self.started is None:
            gate.workspace = gate.outer.turn.gate.workspace if gate.outer else new_workspace(gate.run_id)
        if self.started is None:
            self.started = RunStarted(time(), 0, gate.run_id, terms.idea, str(gate.workspace))
            gate.emit(self.started)
        else:
            gate.emit(RunResumed(time(), self.bus.round, gate.run_id))
        for message in terms.posts:
            self.post(message)
        for id, answer in (terms.answers or {}).items():
            gate.share(QuestionAnswered(time(), self.bus.round, id, answer), commit=True)
        if gate.outer is None:
            gate.record.reopen()

    async def _rounds(self, terms: Terms) -> Verdict:
        gate, bus = self.gate, self.bus
        breathed = monotonic()
        while (bus.open or bus.ending is None) and bus.anyone_ready():
            if not bus.open:
                if terms.max_rounds is not None and bus.round >= terms.max_rounds:
                    return StopReason.MAX_ROUNDS, f"The run played its {terms.max_rounds} rounds."
                bus.open_round()
                gate.round = bus.round
                gate.emit(RoundStarted(time(), bus.round))
            await (self._play(bus.active[0]) if len(bus.active) == 1 else run_all(bus.active, self._play))
            if self._errors or self._stops:
                return self._interruption()
            gate.emit(RoundFinished(time(), bus.round))
            spoken = bus.close_round()
            if gate.outer is None:
                gate.record.clear()
            if terms.until is not None and bus.ending is None and any(map(terms.until, spoken)):
                return StopReason.COMPLETED, None
            gate.journal.commit()
            if gate.hooks is not None:
                await gate.pace()
            if monotonic() - breathed > _BREATH_SECONDS:
                await asyncio.sleep(0)
                breathed = monotonic()
        return self._conclusion()

    async def _play(self, box: Mailbox) -> None:
        """Gives a role its turns in this round: one, or with `each` one for every message."""
        gate, player = self.gate, box.player
        while box:
            used, arrived, news = box.peek()
            turn = Turn(gate, self.bus.router, player, box.round, box.turns, box.sequence)
            gate.emit(TurnStarted(time(), turn.round, turn.role))
            token = current.set(Scope(turn, gate.outer.step if gate.outer else None))
            error: BaseException | None = None
            try:
                await player.play(turn, arrived, news)
            except BaseException as raised:
                error = raised
            current.reset(token)
            turn.closed = True
            cancelled = gate.halted is not None
            troubled = error is not None or cancelled or turn.flying or turn.stop
            if troubled and not await self._settle(turn, box.rank, error, cancelled):
                return
            changes = player.commit(turn)
            self._record(turn, TurnFinished(time(), turn.round, turn.role, changes, turn.ending))
            self.bus.finish_turn(box, used, turn.outbox, turn.ending)

    def _record(self, turn: Turn, finished: TurnFinished) -> None:
        for message in turn.outbox:
            self.gate.emit(MessagePublished(finished.time, turn.round, turn.role, message))
        self.gate.emit(finished)

    async def _settle(self, turn: Turn, rank: int, error: BaseException | None, cancelled: bool) -> bool:
        """Sees a turn's calls to their end, and rolls it back unless it has finished after all."""
        finished = False
        fatal = isinstance(error, KeyboardInterrupt | GeneratorExit)
        try:
            if turn.flying and not isinstance(error, GeneratorExit):
                await turn.drain(cancel=cancelled or fatal)
            if error is not None and fatal:
                raise error
            if cancelled:
                raise asyncio.CancelledError
            if turn.stop is not None:
                self._stops.append((rank, turn.stop))
            elif error is not None:
                self._errors.append((rank, self._blame(turn, error), error))
                self._discard(error)
            else:
                finished = True
        finally:
            if not finished:
                for undo in reversed(turn.undo or ()):
                    undo()
                turn.player.roll_back(turn)
        return finished

    def _discard(self, error: BaseException | None) -> None:
        while self.gate.outer is None and error is not None:
            if isinstance(error, NoUsableReply):
                self.gate.share(CallsDiscarded(time(), self.bus.round, error.keys), commit=True)
            error = error.__cause__

    @staticmethod
    def _blame(turn: Turn, error: BaseException) -> str:
        action = turn.player.doing()
        return f"{turn.role} failed{f' in {action}' if action else ''} in round {turn.round}: {describe(error)}"

    def _interruption(self) -> Verdict:
        if self._errors:
            self._errors.sort(key=lambda entry: entry[0])
            return StopReason.ERROR, "\n".join(text for _, text, _ in self._errors[:5])
        _, stop = min(self._stops, key=lambda entry: (entry[1].reason is StopReason.WAITING, entry[0]))
        return stop.reason, stop.detail

    def _conclusion(self) -> Verdict:
        if self.bus.ending is not None:
            error = self.bus.ending[1].error
            return (StopReason.COMPLETED, None) if error is None else (StopReason.FAILED, error)
        if waiting := self.bus.pending():
            waits = (f"{name} is waiting for {listing(self.bus.boxes[name].missing())}." for name in waiting[:10])
            return StopReason.STALLED, f"Nobody can act. {' '.join(waits)}"
        return StopReason.COMPLETED, None

    async def _end(self, reason: StopReason, error: str | None) -> None:
        gate = self.gate
        pending = [] if reason in (StopReason.COMPLETED, StopReason.FAILED) else self.bus.pending()
        if pending and reason not in (StopReason.STALLED, StopReason.ERROR, StopReason.WAITING):
            error = f"{error} Still with news: {listing(pending)}."
        self.stopped = RunStopped(time(), self.bus.round, reason, error, pending, gate.clock.now())
        hooks = gate.hooks
        try:
            gate.emit(self.stopped)
            gate.journal.commit()
        finally:
            gate.hooks = None
            gate.resources.clear()
            await gate.closing.aclose()
            if hooks is not None:
                hurried = reason in (StopReason.CANCELLED, StopReason.TIMEOUT)
                await hooks.close(_HOOK_PATIENCE_SECONDS if hurried else None)

    def result(self) -> Result:
        gate, bus, stopped = self.gate, self.bus, self.stopped
        assert stopped is not None
        ending = bus.ending[1] if bus.ending else Ending()
        last = bus.last_said()
        states = ((box.player.name, box.player.state()) for box in sorted(bus.boxes.values(), key=lambda b: b.rank))
        questions = [asked.question for asked in gate.record.asked.values()] if gate.outer is None else []
        return Result.model_construct(
            run_id=gate.run_id,
            stop_reason=stopped.stop_reason,
            output=ending.output if ending.output is not None else last.content if last else None,
            error=stopped.error,
            pending=list(stopped.pending),
            messages=bus.messages(),
            rounds=bus.round,
            iterations=0,
            steps=list(gate.steps),
            state={name: state for name, state in states if state},
            usage=gate.meter.usage(),
            questions=questions,
            duration_seconds=stopped.duration_seconds,
            workspace=gate.workspace if gate.workspace.is_dir() else None,
        )

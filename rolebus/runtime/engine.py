"""The round engine. `Role.run`, `Environment.run` and `Team.run` all advance a `Run`."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import re
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import monotonic, strftime, time
from typing import Any

from rolebus.errors import LedgerError, RunFailed
from rolebus.events import (
    CallsDiscarded,
    Ending,
    GuidanceAdded,
    MessagePublished,
    QuestionAnswered,
    RoleEntered,
    RoundFinished,
    RoundStarted,
    RunResumed,
    RunStarted,
    RunStopped,
    TermsSet,
)
from rolebus.ledger.base import Journal
from rolebus.runtime.bus import Bus
from rolebus.runtime.clock import Expired
from rolebus.runtime.files import Files, is_vacant
from rolebus.runtime.gate import Gate, describe
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.limits import Limits
from rolebus.runtime.protocols import Player, Router
from rolebus.runtime.result import Result, from_notes
from rolebus.runtime.turn import Stop, current
from rolebus.runtime.turns import Turns, unsaved_warning
from rolebus.runtime.workers import run_all
from rolebus.schema import USER_REQUIREMENT, Message, StopReason, seal
from rolebus.text import listing

# Turns that never suspend would starve the event loop; the engine yields to it this often.
_BREATH_SECONDS = 0.02
_HOOK_PATIENCE_SECONDS = 1.0
_POLL_SECONDS = 0.2

DEFAULT_ROUNDS = 20

Verdict = tuple[StopReason, str | None]


def new_run_id() -> str:
    return f"{strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def new_workspace(run_id: str) -> Path:
    """A folder that does not exist yet, and is made only if the run writes a file."""
    path = Path("workspace", re.sub(r"[^\w.-]", "_", run_id)[:60]).absolute()
    return path.with_name(f"{path.name}-{secrets.token_hex(3)}") if path.exists() else path


@dataclass(frozen=True, slots=True)
class CausedBy:
    """An `until` that names an action."""

    cause: str

    def __call__(self, message: Message) -> bool:
        return message.cause_by == self.cause


@dataclass(slots=True, kw_only=True)
class Terms:
    """What one stretch of a run is given. A resumed run may be given other terms."""

    max_rounds: int | None
    limits: Limits
    # For a stretch of a few rounds: the round to pause after. Unlike `max_rounds`, it is not recorded.
    pause_after: int | None = None
    idea: str = ""
    posts: Sequence[Message] = ()
    answers: dict[str, str] | None = None
    ask_again: bool = False
    warnings: Sequence[str] = ()
    guidance: Sequence[tuple[str, str]] = ()
    iterations: int | None = None
    session: str | None = None
    allowed_tools: list[str] | None = None
    until: Callable[[Message], object] | None = None
    hooks: Hooks | None = None
    llm: Any = None
    setting: str = ""
    workspace: Path | None = None
    # Whether the next stretch may be on another machine, which knows the workspace only from the ledger.
    roaming: bool = False
    # Whether questions may be asked on this process's terminal.
    attended: bool = True
    # Whether to wait for messages from outside when nobody has news.
    listen: bool = False
    # For a ledger on disk: what the roles are, and how the command line can build them again.
    roles: dict[str, dict[str, Any]] | None = None
    launch: dict[str, Any] | None = None


class Run:
    def __init__(self, run_id: str, router: Router, journal: Journal) -> None:
        self.gate = Gate(run_id, journal, current.get())
        self.bus = Bus(router, self.enter)
        self.started: RunStarted | None = None
        self.stopped: RunStopped | None = None
        self.terms: TermsSet | None = None
        self.files = Files()
        self.post_ids: set[str] = set()
        self._posted: asyncio.Event | None = None
        # Whether the roles may be ahead of the ledger, so that going on must start from the ledger.
        self.stale = False
        self._turns = Turns(self.gate, self.bus)

    @property
    def errors(self) -> list[tuple[int, str, BaseException]]:
        return self._turns.errors

    def enter(self, player: Player) -> None:
        if (outer := self.gate.outer) is not None:
            for scope in outer.outwards():
                scope.turn.undo = scope.turn.undo or []
                scope.turn.undo.append(player.checkpoint())
        elif changes := player.carried():
            self.gate.emit(RoleEntered(time(), self.bus.round, player.name, changes))

    def post(self, message: Message, post_id: str | None = None) -> None:
        """Publishes a message from outside the team."""
        sealed = seal(message, f"{self.bus.round}::{self.bus.posts + 1}", "", USER_REQUIREMENT)
        sealed = self.bus.router.resolve(sealed, "", lambda: self.bus.given)
        self.gate.emit(MessagePublished(time(), self.bus.round, "", sealed, post_id))
        self.post_ids.update(filter(None, [post_id]))
        self.bus.post(sealed)
        if self._posted is not None:
            self._posted.set()

    async def _news_comes(self) -> bool:
        with self.gate.clock.paused():
            while not self.bus.anyone_ready():
                self._posted = asyncio.Event()
                await self._posted.wait()
        return True

    def steer(self, role: str, text: str) -> None:
        self.gate.share(GuidanceAdded(time(), self.gate.root.round, role, text), commit=True)

    async def advance(self, terms: Terms) -> Result:
        """Plays rounds until the run stops. Raises RunFailed if a role raised."""
        if self.stopped and self.stopped.stop_reason is StopReason.COMPLETED and not (terms.posts or terms.listen):
            return self.result()
        if self.gate.outer is None:
            await self._advance(terms)
        else:
            with self.gate.outer.turn.in_flight():
                await self._advance(terms)
        for _, stop in self._turns.stops:
            if stop.gate is not self.gate:
                raise stop
        result = self.result()
        if result.stop_reason is StopReason.ERROR:
            raise RunFailed(str(result.error), result) from self.gate.failure or self._turns.errors[0][2]
        return result

    async def _advance(self, terms: Terms) -> None:
        gate = self.gate
        verdict: Verdict = StopReason.CANCELLED, "The run was cancelled."
        self._turns = Turns(gate, self.bus)
        gate.clock.start()
        try:
            self._begin(terms)
            verdict = await self._supervise(terms)
        except Exception as error:
            self.stale = gate.journal.durable
            self._turns.errors.insert(0, (-1, f"The run stopped on {describe(error)}", error))
            verdict = StopReason.ERROR, self._turns.errors[0][1]
        finally:
            gate.clock.stop()
            await self._end(*verdict)

    async def _supervise(self, terms: Terms) -> Verdict:
        """Plays the rounds on a task of their own, and cuts them off when the run is interrupted or time is up.

        Turns learn of that from `gate.halted`. A task's own count of cancellations will not do: a role can swallow
        one, and TaskGroup leaks one in Python 3.11.
        """
        gate = self.gate
        rounds = asyncio.create_task(self._rounds(terms))
        gate.interrupted = asyncio.get_running_loop().create_future()
        watched: list[asyncio.Future[Any]] = [rounds, gate.interrupted]
        seconds = terms.limits.timeout_seconds
        try:
            async with contextlib.nullcontext() if seconds is None else gate.clock.limit(seconds):
                while not rounds.done() and gate.halted is None:
                    poll = _POLL_SECONDS if gate.journal.durable else None
                    await asyncio.wait(watched, timeout=poll, return_when=asyncio.FIRST_COMPLETED)
                    self._heed_other_processes()
        except Expired:
            gate.interrupt(gate.out_of_time())
        finally:
            if not rounds.done():
                self.cancel()
                rounds.cancel()
                await asyncio.wait([rounds])
        if gate.halted is not None and rounds.cancelled():
            self._turns.stops.append((-1, gate.halted))
            return self._interruption()
        return rounds.result()

    def cancel(self) -> None:
        self.gate.interrupt(Stop(StopReason.CANCELLED, "The run was cancelled.", self.gate))

    def _heed_other_processes(self) -> None:
        try:
            if self.gate.journal.told_to_stop():
                self.cancel()
            # So that whoever watches the ledger sees a long call begin.
            self.gate.journal.commit()
        except LedgerError as error:
            self.gate.fail(error)

    def _begin(self, terms: Terms) -> None:
        gate = self.gate
        gate.limits, gate.hooks, gate.llm, gate.setting = terms.limits, terms.hooks, terms.llm, terms.setting
        gate.iterations_left, gate.attended = terms.iterations, terms.attended
        gate.halted = gate.failure = self.stopped = None
        if terms.workspace is not None:
            gate.workspace = terms.workspace
        elif self.started is None:
            gate.workspace = gate.outer.turn.gate.workspace if gate.outer else new_workspace(gate.run_id)
        if self.started is None:
            # To the millisecond, as a ledger gives it back.
            gate.born = round(time(), 3)
            self.started = RunStarted(
                gate.born,
                0,
                gate.run_id,
                terms.idea,
                str(gate.workspace),
                terms.roles,
                None,
                terms.session,
                terms.allowed_tools,
            )
            gate.emit(self.started)
        else:
            gate.emit(RunResumed(time(), self.bus.round, gate.run_id))
            if self.files.contents and is_vacant(gate.workspace):
                self.files.write(gate.workspace)
        gate.recorded_files = self.files.contents
        gate.request = "\n".join(m.content for m in (*self.bus.messages(), *terms.posts) if not m.sent_from)
        gate.keep_files = functools.partial(self.files.record, gate) if terms.roaming else None
        gate.allowed_tools = self.started.allowed_tools
        for text in terms.warnings:
            gate.warn(text)
        if gate.journal.durable:
            self.terms = TermsSet(
                time(), self.bus.round, dataclasses.asdict(terms.limits), terms.max_rounds, terms.launch
            )
            gate.emit(self.terms)
            if not self.bus.round:
                self.files.record(gate)
            for player in self.bus.router.players():
                if names := player.unsaved():
                    gate.warn(unsaved_warning(player.name, names))
        for message in terms.posts:
            self.post(message)
        for id, answer in (terms.answers or {}).items():
            gate.emit(answered := QuestionAnswered(time(), self.bus.round, id, answer))
            gate.record.absorb(answered)
        for role, text in terms.guidance:
            self.steer(role, text)
        if terms.ask_again and gate.outer is None:
            gate.share(CallsDiscarded(time(), self.bus.round, list(gate.record.replies)), commit=True)
        gate.commit()
        if gate.outer is None:
            gate.record.reopen()

    async def _rounds(self, terms: Terms) -> Verdict:
        gate, bus, turns = self.gate, self.bus, self._turns
        last_round = terms.max_rounds if terms.pause_after is None else terms.pause_after
        durable, breathed = gate.journal.durable, monotonic()
        while (bus.open or bus.ending is None) and (bus.anyone_ready() or (terms.listen and await self._news_comes())):
            if gate.halted is not None:
                raise asyncio.CancelledError
            if not bus.open:
                if last_round is not None and bus.round >= last_round:
                    return StopReason.MAX_ROUNDS, f"The run stopped after round {last_round}."
                bus.open_round()
                gate.round = bus.round
                gate.emit_plain((RoundStarted, time(), bus.round))
            await (turns.play(bus.active[0]) if len(bus.active) == 1 else run_all(bus.active, turns.play))
            if turns.errors or turns.stops:
                return self._interruption()
            if durable:
                self.files.record(gate)
            gate.emit_plain((RoundFinished, time(), bus.round))
            spoken = bus.close_round()
            if gate.outer is None:
                gate.record.clear()
            if terms.until is not None and bus.ending is None and any(map(terms.until, spoken)):
                return StopReason.COMPLETED, None
            if durable:
                gate.commit()
            if gate.hooks is not None:
                await gate.pace()
            if monotonic() - breathed > _BREATH_SECONDS:
                await asyncio.sleep(0)
                breathed = monotonic()
        return self._conclusion()

    def _interruption(self) -> Verdict:
        if self._turns.errors:
            self._turns.errors.sort(key=lambda entry: entry[0])
            return StopReason.ERROR, "\n".join(text for _, text, _ in self._turns.errors[:5])
        _, stop = min(self._turns.stops, key=lambda entry: (entry[1].reason is StopReason.WAITING, entry[0]))
        return stop.reason, stop.detail

    def _conclusion(self) -> Verdict:
        if self.bus.ending is not None:
            error = self.bus.ending[1].error
            return (StopReason.COMPLETED, None) if error is None else (StopReason.FAILED, error)
        if waits := [f"{name} is waiting for {what}." for name, what in islice(self.bus.waits(), 10)]:
            return StopReason.STALLED, f"Nobody can act. {' '.join(waits)}"
        return StopReason.COMPLETED, None

    async def _end(self, reason: StopReason, error: str | None) -> None:
        gate = self.gate
        pending = [] if reason in (StopReason.COMPLETED, StopReason.FAILED) else self.bus.pending()
        if pending and reason not in (
            StopReason.STALLED,
            StopReason.ERROR,
            StopReason.WAITING,
            StopReason.MAX_ITERATIONS,
        ):
            error = f"{error} Still with news: {listing(pending)}."
        output = next((stop.output for _, stop in sorted(self._turns.stops, key=lambda s: s[0]) if stop.output), None)
        self.stopped = RunStopped(time(), self.bus.round, reason, error, pending, gate.clock.now(), output)
        hooks = gate.hooks
        if reason is StopReason.COMPLETED and gate.outer is None and gate.record.inbox:
            gate.warn(f"The run ended before a tool loop took this guidance: {gate.record.inbox[0][1]}")
        try:
            gate.journal.append(self.stopped)
            gate.commit()
            if gate.failure is not None:
                self.stale = True
                self.stopped = dataclasses.replace(self.stopped, stop_reason=StopReason.ERROR, error=str(gate.failure))
            if hooks is not None:
                hooks.send(self.stopped)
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
        ending = bus.ending[1] if bus.ending else Ending(stopped.output)
        last = bus.last_said()
        states = sorted((box.rank, name, box.player.state()) for name, box in bus.boxes.items() if box.player.stateful)
        questions = [asked.question for asked in gate.record.asked.values()] if gate.outer is None else []
        return Result.model_construct(
            run_id=gate.run_id,
            stop_reason=stopped.stop_reason,
            output=ending.output if ending.output is not None else last.content if last else None,
            error=stopped.error,
            pending=list(stopped.pending),
            messages=bus.messages(),
            rounds=bus.round,
            **from_notes(gate.noted),
            steps=list(gate.steps),
            state={name: state for _, name, state in states if state},
            usage=gate.meter.usage(),
            questions=questions,
            duration_seconds=stopped.duration_seconds,
            workspace=gate.workspace if gate.workspace.is_dir() else None,
        )

"""The gate that every action and call passes: check limits, look up, run, record."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Hashable
from pathlib import Path
from time import perf_counter, time
from typing import Any, TypeVar

from rolebus.errors import LedgerError, RolebusError
from rolebus.events import (
    ArtifactSaved,
    Event,
    IterationStarted,
    Notice,
    Plain,
    StepFinished,
    StepStarted,
    Thought,
    ToolCalled,
    ToolReturned,
    event_of,
)
from rolebus.ledger.base import Journal
from rolebus.logs import logger
from rolebus.runtime.calls import Call, Perform, Slot
from rolebus.runtime.clock import Clock, Expired
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.limits import Limits, Meter
from rolebus.runtime.record import Record
from rolebus.runtime.turn import Scope, Stop, current
from rolebus.schema import StopReason
from rolebus.snapshot import snapshot

T = TypeVar("T")
_NOTED = {IterationStarted, Thought, ToolCalled, ToolReturned, ArtifactSaved, Notice}


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


class Gate:
    """One run's gate. A run inside a turn has its own limits and meter, and shares the rest with `outer`'s gate."""

    def __init__(self, run_id: str, journal: Journal, outer: Scope | None) -> None:
        self.run_id = run_id
        self.journal = journal
        self.outer = outer
        self.chain: list[Gate] = [self, *(outer.turn.gate.chain if outer else ())]
        self.root = self.chain[-1]
        self.record: Record = outer.turn.gate.record if outer else Record()
        # When the run began. With its id, it tells the run from any other.
        self.born = 0.0
        self.round = 0
        self.last_step = 0
        self.steps: list[StepFinished] = []
        # The tool loops' events, and the warnings.
        self.noted: list[Event] = []
        # How many new iterations this stretch of the run may begin, if it is being stepped.
        self.iterations_left: int | None = None
        self.allowed_tools: list[str] | None = None
        self.meter = Meter()
        self.clock = Clock()
        self.limits = Limits()
        self.hooks: Hooks | None = None
        self.llm: Any = None
        self.setting = ""
        self.attended = True
        self.workspace = Path()
        # What the user has asked for, and the files that the ledger holds. Both bear on which files the run may see.
        self.request = ""
        self.recorded_files: Collection[str] = ()
        # Set if the files must be recorded with each call and turn that may have written them.
        self.keep_files: Callable[[], None] | None = None
        self.halted: Stop | None = None
        self.failure: RolebusError | None = None
        self.interrupted: asyncio.Future[None] | None = None
        self.resources: dict[Hashable, Any] = {}
        self.closing = contextlib.AsyncExitStack()
        self._warned: set[str] = set()

    def emit(self, event: Event) -> None:
        """Records an event of this run alone."""
        self.journal.append(event)
        if self.hooks is not None:
            self.hooks.send(event)

    def emit_plain(self, plain: Plain) -> None:
        self.journal.append_plain(plain)
        if self.hooks is not None:
            self.hooks.send(event_of(plain))

    def share(self, event: Event, commit: bool = False) -> None:
        """Records an event that the runs around this one get too."""
        self.root.journal.append(event)
        if commit:
            self._make_last(event)
        for gate in self.chain:
            gate.count(event)
            if gate.hooks is not None:
                gate.hooks.send(event)

    def _make_last(self, event: Event) -> None:
        self.root.commit()
        self.record.absorb(event)

    def commit(self) -> None:
        """A failure stops the run instead of raising, where a role could catch it and act on what was not saved."""
        try:
            self.journal.commit()
        except LedgerError as error:
            self.fail(error)

    def fail(self, error: RolebusError) -> None:
        self.failure = self.failure or error
        self.interrupt(Stop(StopReason.ERROR, str(error), self))

    def interrupt(self, stop: Stop) -> None:
        """Has the engine cut off every turn under way."""
        self.halted = self.halted or stop
        if self.interrupted is not None and not self.interrupted.done():
            self.interrupted.set_result(None)

    def count(self, event: Event) -> None:
        if type(event) is StepFinished:
            self.steps.append(event)
            if event.usage is not None:
                self.meter.charge(event.role, event.usage)
        elif type(event) in _NOTED:
            self.noted.append(event)

    def warn(self, text: str) -> None:
        if text not in self.root._warned:
            self.root._warned.add(text)
            logger.warning("{}", text)
            self.share(Notice(time(), self.root.round, text))

    def check(self, scope: Scope, spends: bool, counts: bool = True) -> None:
        """Raises Stop unless a step may start: one that `spends` money or tokens, or `counts` as a new step."""
        turn = scope.turn
        for gate in self.chain:
            limits = gate.limits
            if turn.closed:
                raise asyncio.CancelledError(f"{turn.role}'s turn is over, so this task can start nothing more.")
            if gate.halted is not None:
                raise scope.turn.halt(gate.halted)
            if counts and limits.max_steps is not None and gate.meter.steps >= limits.max_steps:
                raise scope.turn.halt(Stop(StopReason.MAX_STEPS, f"The run took its {limits.max_steps} steps.", gate))
            if limits.timeout_seconds is not None and gate.clock.now() >= limits.timeout_seconds:
                raise scope.turn.halt(gate.out_of_time())
            if spends and (overspent := gate.meter.overspent(limits)):
                raise scope.turn.halt(Stop(StopReason.BUDGET, overspent, gate))
            if gate.outer is not None:
                turn = gate.outer.turn

    def out_of_time(self) -> Stop:
        return Stop(StopReason.TIMEOUT, f"The run reached its {self.limits.timeout_seconds:g} seconds.", self)

    def begin(self, scope: Scope, kind: str, name: str, request: Any, key: str | None = None, role: str = "") -> int:
        """Starts a step. `role` is for one that a remote role runs inside its turn."""
        self.check(scope, kind != "action")
        root = self.root
        step = root.last_step = root.last_step + 1
        plain = StepStarted, time(), root.round, role or scope.turn.role, step, scope.step, kind, name
        started = None
        if request is None and key is None:
            root.journal.append_plain(plain)
        else:
            started = StepStarted(*plain[1:], request, key)
            (root.journal.append if request is None else root.journal.append_call)(started)
            if key is not None:
                self._make_last(started)
        for gate in self.chain:
            gate.meter.steps += 1
            if gate.hooks is not None:
                gate.hooks.send(started or event_of(plain))
        return step

    async def _timed(self, scope: Scope, name: str, seconds: float, work: Awaitable[T]) -> T:
        try:
            async with self.clock.limit(self.clock.now() + seconds):
                return await work
        except Expired:
            detail = f"{scope.turn.role}'s step {name} took more than {seconds:g} seconds."
            raise scope.turn.halt(Stop(StopReason.TIMEOUT, detail, self)) from None

    async def act(
        self, scope: Scope, action: object, name: str, run: Callable[..., Awaitable[T]], args: Any, kwargs: Any
    ) -> T:
        """Runs an action as a step. Its result is not recorded: an unfinished turn runs it again."""
        step = self.begin(scope, "action", name, None)
        turn = scope.turn
        turn.actions += 1
        token = current.set(Scope(turn, step, action, scope))
        error = None
        began = perf_counter()
        try:
            work = run(action, *args, **kwargs)
            seconds = self.limits.step_timeout_seconds
            if seconds is not None and getattr(action, "open_ended", False):
                seconds = None
            return await (work if seconds is None else self._timed(scope, name, seconds, work))
        except BaseException as raised:
            error = describe(raised)
            raise
        finally:
            current.reset(token)
            spent = perf_counter() - began
            self.share(StepFinished(time(), self.root.round, turn.role, step, "action", name, spent, error))

    async def pace(self) -> None:
        """Lets readers of the event stream catch up, so that nothing starts after they have left."""
        for gate in self.chain:
            if gate.hooks is not None:
                await gate.hooks.caught_up()

    async def call(
        self,
        scope: Scope,
        kind: str,
        name: str,
        request: Any,
        perform: Perform,
        slot: Slot,
        repeat: Callable[[int], Awaitable[bool]] | None = None,
    ) -> Any:
        """`repeat` marks a call with side effects. It says if one that was cut off runs again, or gives None."""
        with scope.turn.in_flight():
            key, finished, value = await self.record.look_up(scope, kind, name, request)
            if finished:
                scope.turn.served = scope.turn.served or kind == "model"
                return snapshot(value)
            doubts = self.record.doubts.get(key, 0)
            if repeat is not None and kind != "tool" and not doubts:
                doubts = await self.record.began_otherwise(key)
            wanted = repeat is None or not doubts or await repeat(doubts)
            async with slot:
                await self.pace()
                call = Call(scope, self.begin(scope, kind, name, request, key if repeat else None), name, key)
                value = await self._perform(scope, kind, call, perform if wanted else _nothing)
            self.record.follow(scope, key)
            return snapshot(value)

    async def _perform(self, scope: Scope, kind: str, call: Call, perform: Perform) -> Any:
        value = error = None
        began = perf_counter()
        try:
            await self.pace()
            await self.saved()
            self._unless_halted(scope)
            seconds = self.limits.step_timeout_seconds
            value = await (perform(call) if seconds is None else self._timed(scope, call.name, seconds, perform(call)))
        except BaseException as raised:
            error = describe(raised)
            raise
        finally:
            if self.root.keep_files is not None and kind != "model":
                self.root.keep_files()
            head = time(), self.root.round, scope.turn.role, call.step, kind, call.name
            self.share(
                StepFinished(*head, perf_counter() - began, error or call.error, call.usage, value, call.key),
                commit=True,
            )
        await self.saved()
        self._unless_halted(scope)
        return value

    async def saved(self) -> None:
        """For a remote role, returns once the host has recorded and allowed what has happened so far."""
        if self.root.hooks is not None:
            await self.root.hooks.saved()

    def _unless_halted(self, scope: Scope) -> None:
        if self.root.halted is not None:
            raise scope.turn.halt(self.root.halted)


async def _nothing(call: Call) -> None:
    return None

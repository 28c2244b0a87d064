"""The gate that every action and call passes: check limits, look up, run, record."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from time import perf_counter, time
from typing import Any, TypeVar

from rolebus._snapshot import snapshot
from rolebus.errors import ModelError
from rolebus.events import Event, Notice, StepFinished, StepStarted, TextDelta
from rolebus.ledger.base import Journal
from rolebus.logs import logger
from rolebus.runtime.clock import Clock, Expired
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.limits import Limits, Meter
from rolebus.runtime.record import Record
from rolebus.runtime.turn import Scope, Stop, current
from rolebus.schema import StopReason, Usage

T = TypeVar("T")
Slot = contextlib.AbstractAsyncContextManager[Any]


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
        self.round = 0
        self.last_step = 0
        self.steps: list[StepFinished] = []
        self.meter = Meter()
        self.clock = Clock()
        self.limits = Limits()
        self.hooks: Hooks | None = None
        self.llm: Any = None
        self.setting = ""
        self.workspace = Path()
        self.halted: Stop | None = None
        self.resources: dict[Hashable, Any] = {}
        self.closing = contextlib.AsyncExitStack()
        self._warned: set[str] = set()

    def emit(self, event: Event) -> None:
        """Records an event of this run alone."""
        self.journal.append(event)
        if self.hooks is not None:
            self.hooks.send(event)

    def share(self, event: Event, commit: bool = False) -> None:
        """Records an event that the runs around this one get too."""
        journal = self.root.journal
        journal.append(event)
        if commit:
            journal.commit()
            self.record.absorb(event)
        for gate in self.chain:
            if type(event) is StepFinished:
                gate.count(event)
            if gate.hooks is not None:
                gate.hooks.send(event)

    def count(self, step: StepFinished) -> None:
        self.steps.append(step)
        if step.usage is not None:
            self.meter.charge(step.role, step.usage)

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

    def _begin(self, scope: Scope, kind: str, name: str, request: Any) -> int:
        self.check(scope, spends=kind != "action")
        for gate in self.chain:
            gate.meter.steps += 1
        root = self.root
        step = root.last_step = root.last_step + 1
        self.share(StepStarted(time(), root.round, scope.turn.role, step, scope.step, kind, name, request))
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
        step = self._begin(scope, "action", name, None)
        token = current.set(Scope(scope.turn, step, action, scope))
        error = None
        began = perf_counter()
        try:
            work = run(action, *args, **kwargs)
            seconds = self.limits.step_timeout_seconds
            return await (work if seconds is None else self._timed(scope, name, seconds, work))
        except BaseException as raised:
            error = describe(raised)
            raise
        finally:
            current.reset(token)
            role = scope.turn.role
            self.share(StepFinished(time(), self.root.round, role, step, "action", name, perf_counter() - began, error))

    async def pace(self) -> None:
        """Lets readers of the event stream catch up, so that nothing starts after they have left."""
        for gate in self.chain:
            if gate.hooks is not None:
                await gate.hooks.caught_up()

    async def call(self, scope: Scope, kind: str, name: str, request: Any, perform: Perform, slot: Slot) -> Any:
        with scope.turn.in_flight():
            key, finished, value = await self.record.look_up(scope, kind, name, request)
            if finished:
                return snapshot(value)
            async with slot:
                await self.pace()
                call = Call(scope, self._begin(scope, kind, name, request), name)
                error = None
                began = perf_counter()
                try:
                    await self.pace()
                    seconds = self.limits.step_timeout_seconds
                    value = await (
                        perform(call) if seconds is None else self._timed(scope, name, seconds, perform(call))
                    )
                except BaseException as raised:
                    error = describe(raised)
                    raise
                finally:
                    took = perf_counter() - began
                    head = (time(), self.root.round, scope.turn.role, call.step)
                    self.share(StepFinished(*head, kind, call.name, took, error, call.usage, value, key), commit=True)
            self.record.follow(scope, key)
            return snapshot(value)


class Call:
    """What the code that performs a call can tell the gate, and ask of it. Outside a run there is no `scope`."""

    def __init__(self, scope: Scope | None, step: int, name: str) -> None:
        self.scope = scope
        self.step = step
        self.name = name
        self.usage: Usage | None = None
        self._gates = scope.turn.gate.chain if scope else []

    @property
    def watched(self) -> bool:
        """Whether anyone wants text as it arrives."""
        return any(gate.hooks is not None and gate.hooks.want_text for gate in self._gates)

    def show(self, text: str, restart: bool = False) -> None:
        for gate in self._gates:
            if gate.hooks is not None and self.scope is not None:
                gate.hooks.send(TextDelta(time(), gate.root.round, self.scope.turn.role, self.step, text, restart))

    def charge(self, usage: Usage) -> None:
        self.usage = usage if self.usage is None else self.usage + usage
        if usage.cost is None and any(gate.limits.max_cost is not None for gate in self._gates):
            warn(
                f'The price of "{self.name}" is unknown, so the money limit does not count it. '
                "Give LLM(price=...), or limit tokens instead."
            )

    async def check(self) -> None:
        """Raises Stop if the call may not make another attempt."""
        if self.scope is not None:
            await self._gates[0].pace()
            self._gates[0].check(self.scope, spends=True, counts=False)


Perform = Callable[[Call], Awaitable[Any]]


async def through_gate(kind: str, name: str, request: Any, perform: Perform, slot: Slot | None = None) -> Any:
    """Performs a call once per run. `request` and the result are JSON values. Limits are checked inside `slot`."""
    scope = current.get()
    slot = slot or contextlib.nullcontext()
    if scope is not None:
        return await scope.turn.gate.call(scope, kind, name, request, perform, slot)
    async with slot:
        return await perform(Call(None, 0, name))


def last_key() -> str | None:
    """The key of the call that this task has just made, for `NoUsableReply`."""
    scope = current.get()
    return Record.last_key(scope) if scope else None


class NoUsableReply(ModelError):
    """The model answered, but not as asked. If this fails a turn, a resumed run makes the calls of `keys` anew."""

    def __init__(self, message: str, keys: list[str | None]) -> None:
        super().__init__(message)
        self.keys = [key for key in keys if key]


def warn(text: str) -> None:
    """Logs a warning; in a run, once, and as an event too."""
    scope = current.get()
    if scope is None:
        logger.warning("{}", text)
    else:
        scope.turn.gate.warn(text)

"""`Budget`: whether a run may go on."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

from rolebus.errors import RolebusError
from rolebus.runtime.clock import Clock
from rolebus.runtime.options import Limits
from rolebus.runtime.state import RunState
from rolebus.schema import StopReason, Usage

_POLL_SECONDS = 0.005

# Ends a call's reservation.
Release = Callable[[], None]


class Stop(BaseException):
    """Unwinds a turn at a limit or a wait. `budget` is that of the run which has to stop."""

    def __init__(self, reason: StopReason, detail: str, budget: Budget) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.budget = budget
        # What a tool loop concluded when it had to stop.
        self.output: str | None = None


class Budget:
    """One run's limits, against what it has used. A run inside a turn also answers to its `parent`."""

    def __init__(self, state: RunState, parent: Budget | None) -> None:
        self._state, self._parent = state, parent
        self.chain: list[Budget] = [self, *(parent.chain if parent else ())]
        self.clock = Clock()
        self.limits = Limits()
        # Set when the run is cut off from outside its turns; `failure` too, if the ledger or the broker is the cause.
        self.interruption: Stop | None = None
        self.failure: RolebusError | None = None
        # False while there is nothing to `check`.
        self.may_stop = True
        self.on_interrupt: Callable[[], object] = lambda: None
        # The calls in flight, with what they may cost.
        self._in_flight = self._from_threads = self._reserved_tokens = 0
        self._reserved_cost = 0.0
        self._queue = asyncio.Lock()

    def restart(self, limits: Limits) -> None:
        self.limits, self.interruption, self.failure, self._queue = limits, None, None, asyncio.Lock()
        checked = limits.max_steps, limits.timeout_seconds, limits.max_tokens, limits.max_cost, self._parent
        self.may_stop = any(each is not None for each in checked)

    def interrupt(self, reason: StopReason, detail: str) -> None:
        """Has the run cut off every turn under way. It can be called from any thread."""
        self.interruption, self.may_stop = self.interruption or Stop(reason, detail, self), True
        self.on_interrupt()

    def fail(self, error: RolebusError) -> None:
        self.failure = self.failure or error
        self.interrupt(StopReason.ERROR, str(error))

    def check(self, spends: bool, new_step: bool) -> Stop | None:
        """Why the run may not begin a `new_step`, or something that `spends` money or tokens."""
        limits = self.limits
        if self.interruption is not None:
            return self.interruption
        if new_step and limits.max_steps is not None and self._state.step_count >= limits.max_steps:
            return Stop(StopReason.MAX_STEPS, f"The run took its {limits.max_steps} steps.", self)
        if limits.timeout_seconds is not None and self.clock.now() >= limits.timeout_seconds:
            return Stop(StopReason.TIMEOUT, self.out_of_time(), self)
        if spends and (detail := self._overspent()):
            return Stop(StopReason.BUDGET, detail, self)
        return self._parent.check(spends, new_step) if self._parent else None

    def out_of_time(self) -> str:
        return f"The run reached its {self.limits.timeout_seconds:g} seconds."

    def _overspent(self, more_tokens: int = 0, more_cost: float = 0.0) -> str | None:
        limits, state = self.limits, self._state
        if limits.max_cost is not None and state.known_cost + more_cost >= limits.max_cost:
            return f"The run has spent ${state.known_cost:.4g} of its ${limits.max_cost:g}."
        if limits.max_tokens is not None and state.tokens + more_tokens >= limits.max_tokens:
            return f"The run has used {state.tokens} tokens of its {limits.max_tokens}."
        return None

    def limits_spending(self) -> bool:
        return any(each.limits.max_cost is not None or each.limits.max_tokens is not None for each in self.chain)

    def has_room(self, from_thread: bool = False) -> bool:
        """Whether something would be left once the calls in flight have been paid for.

        A thread waits only for other threads, since the run's own loop may be blocked until that thread ends.
        """
        others = self._from_threads if from_thread else self._in_flight
        return not (others and self._overspent(self._reserved_tokens, self._reserved_cost))

    async def reserve(self, estimate: Usage, from_thread: bool) -> Release:
        """Holds a model call back while those in flight may use up the budget, so that a wide round cannot pass it."""
        async with contextlib.nullcontext() if from_thread else self._queue:
            while not self.has_room(from_thread):
                await asyncio.sleep(_POLL_SECONDS)
            if self._parent is None:
                return self.hold(estimate, from_thread)
            release_parent = await self._parent.reserve(estimate, from_thread)
            release = self.hold(estimate, from_thread)

        def release_both() -> None:
            release()
            release_parent()

        return release_both

    def hold(self, estimate: Usage, from_thread: bool = False) -> Release:
        """Counts a call as in flight, at its estimate or at the most that one call has used."""
        largest = self._state.largest_call
        tokens, cost = max(estimate.total_tokens, largest[0]), max(estimate.cost or 0.0, largest[1])

        def count(sign: int) -> None:
            self._in_flight += sign
            self._from_threads += sign * from_thread
            self._reserved_tokens += sign * tokens
            self._reserved_cost += sign * cost

        count(1)
        return lambda: count(-1)

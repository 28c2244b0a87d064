"""The gate, which every action and call passes: check the limits, look it up, run it, record it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from time import perf_counter, time
from typing import Any

from rolebus.errors import ModelError, describe
from rolebus.events import MarkerRecorded, ModelChosen, StepFinished, StepStarted, TextDelta
from rolebus.ledger.packing import digest
from rolebus.runtime.cache import CallSite, Miss, Recorded
from rolebus.runtime.clock import Expired
from rolebus.runtime.context import Scope, current_scope, scope_var
from rolebus.schema import StopReason, Usage
from rolebus.snapshot import snapshot

_NOTHING: Any = contextlib.nullcontext()


class Call:
    """What the code that performs a call can tell the gate, and ask of it. Outside a run there is no `scope`."""

    # Gets what `show` does, besides the hooks.
    echo: Callable[[str, bool], None] | None = None

    def __init__(self, scope: Scope | None, name: str, key: str = "") -> None:
        self.scope, self.name, self.key = scope, name, key
        self.step = 0
        self.value: Any = None
        self.usage: Usage | None = None
        # Set for a failure that is recorded as the call's result.
        self.error: str | None = None
        self._hooks = scope.run.log.all_hooks() if scope else []

    @property
    def watched(self) -> bool:
        """Whether anyone wants text as it arrives."""
        return self.echo is not None or any(hooks.want_text for hooks in self._hooks)

    def show(self, text: str, restart: bool = False) -> None:
        if self.echo is not None:
            self.echo(text, restart)
        for hooks in self._hooks:
            assert self.scope is not None
            hooks.send(
                TextDelta(time(), self.scope.run.root.state.round, self.scope.turn.name, self.step, text, restart)
            )

    def charge(self, usage: Usage) -> None:
        self.usage = usage if self.usage is None else self.usage + usage

    def require_price(self, estimate: Usage) -> None:
        """Stops a run whose money limit could not count the call."""
        for budget in self.scope.run.budget.chain if self.scope and estimate.cost is None else ():
            if budget.limits.max_cost is not None:
                assert self.scope is not None
                detail = (
                    f'The price of "{self.name}" is unknown, so the money limit cannot count it. Give '
                    "LLM(price=Price(input, output)), in dollars for a million tokens, or limit tokens instead."
                )
                raise self.scope.turn.halt(StopReason.BUDGET, detail, budget)

    async def check(self) -> None:
        """Raises Stop if the call may not make another attempt."""
        if self.scope is not None:
            await self.scope.run.log.wait_for_observers()
            check(self.scope, spends=True, new_step=False)


class NoUsableReply(ModelError):
    """The model answered, but not as asked. If this fails a turn, a resumed run makes the calls of `keys` anew."""

    def __init__(self, message: str, keys: list[str | None]) -> None:
        super().__init__(message)
        self.keys = [key for key in keys if key]


async def call(
    kind: str,
    name: str,
    request: Any,
    perform: Callable[[Call], Awaitable[Any]],
    slot: contextlib.AbstractAsyncContextManager[Any] = _NOTHING,
    *,
    estimate: Callable[[], Usage] | None = None,
    may_repeat: Callable[[int], Awaitable[bool]] | None = None,
    marker: str | None = None,
) -> Any:
    """Performs a call once in a run, however often its turn is entered, and returns its result.

    Args:
        kind: "model", "tool", "sandbox", "effect", or "action" for a recorded one.
        name: What is called.
        request: A JSON value, which is part of the call's key.
        perform: Makes the call.
        slot: Where the call queues, as for a model's limit on requests at once. The limits are checked inside it.
        estimate: What the call may use, for a run that has a budget.
        may_repeat: For a call with side effects. It is given the number of tries whose outcome is unknown, if there
            are any. Unless it agrees, the call is not made again, and its result is None.
        marker: A point of the turn at which `recorded_at` finds the call again, whatever its request is by then.
    """
    if (scope := current_scope()) is None:
        async with slot:
            return await perform(Call(None, name))
    cache, at = scope.run.cache, scope.call_site()
    with scope.turn.in_flight():
        key = (marker and cache.markers.get(marker)) or cache.key_for(at, kind, name, request)
        if (recorded := cache.take(key)) is not None:
            return await serve(scope, at, key, recorded)
        refuse_in_replay(scope, key, kind, request)
        if marker is not None and marker not in cache.markers:
            scope.run.emit(MarkerRecorded, marker, key)
        should_perform = True
        if may_repeat is not None and (tries := _unknown_tries(scope, at, kind, key)):
            should_perform = await may_repeat(tries)
        made = Call(scope, name, key)
        budgeted = estimate is not None and scope.run.budget.limits_spending()
        async with (
            _reserved(scope, made, estimate) if budgeted else _NOTHING,
            slot,
            _recorded(scope, made, kind, request, key if may_repeat else None),
            _timed(scope, name),
        ):
            made.value = await perform(made) if should_perform else None
    scope.note_call(key, was_new=True)
    return snapshot(made.value)


def _unknown_tries(scope: Scope, at: CallSite, kind: str, key: str) -> int:
    """How often a call with side effects may already have taken effect."""
    if tries := scope.run.cache.unfinished_attempts.get(key):
        return tries
    # An effect whose arguments have changed is in doubt too. A tool's are the model's choice, and make another call.
    return int(kind != "tool" and scope.run.cache.has_unmatched_call(at, key))


def is_recorded_at(scope: Scope, marker: str) -> bool:
    """Whether an earlier try of this turn finished a call at the marker. A replay goes by requests alone."""
    cache = scope.run.cache
    return not cache.replaying and cache.markers.get(marker) in cache.calls


async def recorded_at(scope: Scope, marker: str) -> Any:
    """That call's result."""
    cache, key = scope.run.cache, scope.run.cache.markers[marker]
    return await serve(scope, scope.call_site(), key, cache.take(key) or cache.calls[key])


async def serve(scope: Scope, at: CallSite, key: str, recorded: Recorded) -> Any:
    """A recorded call's result."""
    scope.turn.used_cache |= recorded.kind == "model"
    value = await scope.run.cache.result_of(recorded, in_order=not at.sequential and scope.run.on_own_loop())
    scope.note_call(key, was_new=False)
    return snapshot(value)


def refuse_in_replay(scope: Scope, key: str, kind: str, request: Any) -> None:
    if scope.run.cache.replaying:
        root, owner = scope.run.root, list(scope.outwards())[-1].turn.name
        scope.run.cache.misses.append(Miss(root.state.round, scope.turn.name, kind, owner, request, key))
        raise scope.turn.halt(StopReason.CANCELLED, "The replay reached a call that is not recorded.", root.budget)


def last_key() -> str | None:
    """The key of the call that this task has just made."""
    scope = current_scope()
    return scope.previous_call()[0] if scope else None


def check(scope: Scope, spends: bool, new_step: bool) -> None:
    """Raises Stop unless the run may begin a `new_step`, or something that `spends` money or tokens."""
    if scope.turn.closed:
        raise asyncio.CancelledError(f"{scope.turn.name}'s turn is over, so this task can start nothing more.")
    if (stop := scope.run.budget.check(spends, new_step)) is not None:
        raise scope.turn.halt(stop)


def start_step(scope: Scope, role: str, kind: str, name: str, request: Any = None, key: str | None = None) -> int:
    """Checks the limits, records the start of a step, and returns its number.

    A call with side effects passes its `key`. Its start is then on disk before it runs.
    """
    run, state = scope.run, scope.run.root.state
    if scope.turn.closed or run.budget.may_stop:
        check(scope, kind != "action", True)
    step = state.last_step + 1
    run.log.emit(StepStarted(time(), state.round, role, step, scope.step, kind, name, request, key), key is not None)
    return step


@contextlib.asynccontextmanager
async def _reserved(scope: Scope, call: Call, estimate: Any) -> AsyncIterator[None]:
    call.require_price(usage := estimate())
    release = await scope.run.budget.reserve(usage, from_thread=not scope.run.on_own_loop())
    try:
        yield
    finally:
        release()


@contextlib.asynccontextmanager
async def _recorded(scope: Scope, call: Call, kind: str, request: Any, key: str | None) -> AsyncIterator[None]:
    """Records a call's start, and commits its end before any code can act on it."""
    run, log, error = scope.run, scope.run.log, None
    for hooks in log.all_hooks():
        await hooks.wait_for_readers()
    with log.lock:
        call.step = start_step(scope, scope.turn.name, kind, call.name, request, key)
    began = perf_counter()
    try:
        await log.wait_for_observers()
        _unless_interrupted(scope)
        with log.context_for(call.step):
            yield
    except BaseException as raised:
        error = describe(raised)
        raise
    finally:
        if (run.root.options.portable or run.root.workspace_is_open) and kind != "model":
            run.root.record_files()
        outcome = perf_counter() - began, error or call.error, call.usage, call.value, call.key
        with log.lock:
            run.emit(StepFinished, scope.turn.name, call.step, kind, call.name, *outcome, commit=True)
    await log.chain[-1].journal.confirm()
    _unless_interrupted(scope)


def _unless_interrupted(scope: Scope) -> None:
    if (stop := scope.run.root.budget.interruption) is not None:
        raise scope.turn.halt(stop)


def _timed(scope: Scope, name: str) -> Any:
    """The time limit of one step, as an async context manager."""
    seconds = scope.run.budget.limits.step_timeout_seconds
    return _NOTHING if seconds is None else _time_limit(scope, name, seconds)


@contextlib.asynccontextmanager
async def _time_limit(scope: Scope, name: str, seconds: float) -> AsyncIterator[None]:
    clock = scope.run.budget.clock
    try:
        async with clock.limit(clock.now() + seconds):
            yield
    except Expired:
        detail = f"{scope.turn.name}'s step {name} took more than {seconds:g} seconds."
        raise scope.turn.halt(StopReason.TIMEOUT, detail) from None


async def act(scope: Scope, action: Any, name: str, run: Callable[..., Awaitable[Any]], args: Any, kwargs: Any) -> Any:
    """Runs `run(action, *args, **kwargs)` as a step. Its result is not recorded: an unfinished turn runs it again."""
    turn, error = scope.turn, None
    step = start_step(scope, turn.name, "action", name)
    token = scope_var.set(Scope(turn, step, action, scope))
    began = perf_counter()
    try:
        with scope.run.log.context_for(step):
            if scope.run.budget.limits.step_timeout_seconds is None or getattr(action, "open_ended", False):
                return await run(action, *args, **kwargs)
            async with _timed(scope, name):
                return await run(action, *args, **kwargs)
    except BaseException as raised:
        error = describe(raised)
        raise
    finally:
        scope_var.reset(token)
        spent, state = perf_counter() - began, scope.run.root.state
        scope.run.log.emit(StepFinished(time(), state.round, turn.name, step, "action", name, spent, error))


def chosen_model(scope: Scope, place: str, choose: Callable[[], tuple[str, int]]) -> tuple[str, int]:
    """The model at a place in the team, and the room for its prompts. A replay gets the recorded ones."""

    def point() -> str:
        at = scope.call_site()
        return digest([at.place, at.previous], 4)

    cache = scope.run.cache
    if cache.replaying:
        return cache.model_at(place, point(), scope.run.root.state.round)
    if cache.models.get(place) != (chosen := choose()):
        scope.run.emit(ModelChosen, place, *chosen, point())
    return chosen

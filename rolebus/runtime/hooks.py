"""Hands a run's events to the user's hooks and to a stream."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from rolebus import events
from rolebus.errors import UsageError
from rolebus.logs import logger
from rolebus.snapshot import snapshot
from rolebus.text import suggestion

_KINDS = [getattr(events, name) for name in events.__all__ if name != "Event"]
_METHODS = {"on" + re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", kind.__name__): kind for kind in _KINDS}
# The loop of this thread, or None.
running_loop = asyncio._get_running_loop  # noqa: SLF001 (it is in asyncio's `__all__`)


@runtime_checkable
class PerRunHook(Protocol):
    def for_one_run(self) -> object:
        """A hook that keeps state gives each run a hook of its own."""


@runtime_checkable
class ContextHook(Protocol):
    def context_for(self, work: str | int) -> AbstractContextManager[object]:
        """What a turn, given by its role's name, or a step, given by its number, runs inside. Tracing needs it."""


class EventQueue:
    """The events on their way from a run to the reader of its stream."""

    def __init__(self) -> None:
        self.events: deque[events.Event] = deque()
        self.changed = asyncio.Event()
        # Set when the reader has dealt with every event so far, and asks for more.
        self.reader_waiting = asyncio.Event()

    def __call__(self, event: events.Event) -> None:
        self.events.append(event)
        self.reader_waiting.clear()
        self.changed.set()


def for_one_run(hooks: Iterable[object]) -> list[object]:
    return [hook.for_one_run() if isinstance(hook, PerRunHook) else hook for hook in hooks]


def handlers(hooks: Iterable[object]) -> dict[type, list[Callable[..., Any]]]:
    """What to call for each kind of event. A hook is a function, or an object with methods like `on_turn_started`."""
    found: dict[type, list[Callable[..., Any]]] = {kind: [] for kind in _KINDS}
    for hook in hooks:
        methods = [name for name in dir(hook) if name.startswith("on_")]
        if isinstance(hook, type) or not (methods or callable(hook)):
            raise UsageError(f"A hook is a function of one event, or an object with on_... methods; got {hook!r}.")
        for name in methods:
            if name not in _METHODS:
                raise UsageError(f"{type(hook).__name__}.{name} matches no event.{suggestion(name, _METHODS)}")
            found[_METHODS[name]].append(getattr(hook, name))
        if callable(hook):
            for calls in found.values():
                calls.append(hook)
    return found


class Hooks:
    def __init__(self, hooks: Sequence[object], outside: contextvars.Context) -> None:
        """They are called in the context `outside`: what a hook does is no part of the turn that caused its event."""
        own = for_one_run(hooks)
        self._handlers, self._outside = handlers(own), outside
        self.with_context = [hook for hook in own if isinstance(hook, ContextHook)]
        self._loop = asyncio.get_running_loop()
        self._queues = [hook for hook in hooks if isinstance(hook, EventQueue)]
        self._backlog: deque[Awaitable[Any]] = deque()
        self._task: asyncio.Task[None] | None = None
        self.want_text = bool(self._queues) or any(hasattr(hook, "on_text_delta") for hook in hooks)

    def send(self, event: events.Event) -> None:
        for hook in self._handlers.get(type(event), ()):
            if running_loop() is self._loop:
                self._outside.copy().run(self._call, hook, snapshot(event))
            else:
                self._loop.call_soon_threadsafe(self._call, hook, snapshot(event), context=self._outside.copy())

    def _call(self, hook: Callable[..., Any], event: events.Event) -> None:
        try:
            outcome = hook(event)
        except Exception as error:
            _report(error)
            return
        if inspect.isawaitable(outcome):
            self._backlog.append(outcome)
            if self._task is None:
                self._task = asyncio.create_task(self._await_in_order())

    async def _await_in_order(self) -> None:
        try:
            while self._backlog:
                try:
                    await self._backlog.popleft()
                except Exception as error:
                    _report(error)
        finally:
            self._task = None

    async def wait_for_readers(self) -> None:
        """So that nothing starts after the reader of a stream has left."""
        for queue in self._queues if running_loop() is self._loop else ():
            await queue.reader_waiting.wait()

    async def wait_for_hooks(self) -> None:
        """So that guidance from an async hook is not late."""
        await self.wait_for_readers()
        if self._task is not None and running_loop() is self._loop:
            await asyncio.wait([self._task])

    async def close(self, timeout: float | None) -> None:
        """Waits for async hooks, and cancels those that take longer than `timeout` seconds."""
        if (task := self._task) is None:
            return
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            task.cancel()
            await asyncio.wait([task])
            for waiting in self._backlog:
                if inspect.iscoroutine(waiting):
                    waiting.close()


def _report(error: Exception) -> None:
    # As text: loguru's own tracebacks show local variables, which may hold a key.
    import traceback

    logger.error("A hook raised, and the run goes on.\n{}", "".join(traceback.format_exception(error)))

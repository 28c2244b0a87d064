"""Hands a run's events to the user's hooks and to a stream."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any

from rolebus import events
from rolebus.errors import UsageError
from rolebus.logs import logger
from rolebus.runtime.turn import current
from rolebus.snapshot import snapshot
from rolebus.text import suggestion

if TYPE_CHECKING:
    from rolebus.runtime.stream import Feed

_KINDS = [getattr(events, name) for name in events.__all__ if name != "Event"]
_METHODS = {"on" + re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", kind.__name__): kind for kind in _KINDS}


def handlers(hooks: Iterable[object]) -> dict[type, list[Callable[..., Any]]]:
    """What to call for each kind of event. A hook is a function, or an object with methods like `on_turn_started`."""
    found: dict[type, list[Callable[..., Any]]] = {kind: [] for kind in _KINDS}
    for given in hooks:
        # One that keeps state for a run gives each run a hook of its own.
        hook = given._for_a_run() if hasattr(type(given), "_for_a_run") else given  # type: ignore[attr-defined]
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
    def __init__(self, hooks: list[object], feed: Feed | None) -> None:
        self._handlers = handlers(hooks)
        self._feed = feed
        self._backlog: deque[Awaitable[Any]] = deque()
        self._task: asyncio.Task[None] | None = None
        self.want_text = feed is not None or any(hasattr(hook, "on_text_delta") for hook in hooks)

    def add(self, hook: object) -> None:
        for kind, calls in handlers([hook]).items():
            self._handlers[kind] += calls

    def send(self, event: events.Event) -> None:
        calls = self._handlers.get(type(event))
        if calls is None:
            return
        if self._feed is not None:
            self._feed.put(snapshot(event))
        # What a hook does comes from outside the team, whichever turn caused the event.
        token = current.set(None)
        try:
            for call in calls:
                self._call(call, snapshot(event))
        finally:
            current.reset(token)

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

    async def caught_up(self) -> None:
        if self._feed is not None:
            await self._feed.caught_up()

    async def saved(self) -> None:
        """Only a remote role has to wait for that."""

    async def heard(self) -> None:
        """Returns once every hook has dealt with the events so far, so that guidance from one is not late."""
        await self.caught_up()
        if self._task is not None:
            await asyncio.wait([self._task])

    async def close(self, patience: float | None) -> None:
        """Waits for async hooks, and cancels those that take longer than `patience` seconds."""
        if (task := self._task) is None:
            return
        try:
            await asyncio.wait([task], timeout=patience)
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

"""A run's events as an async iterator. The run lasts only as long as it is read."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Self

from rolebus.errors import UsageError
from rolebus.events import Event
from rolebus.runtime.hooks import EventQueue
from rolebus.runtime.result import Result


class EventStream:
    """Iterate it for the events. After the last one, `result` is the run's `Result`. Leaving early cancels the run."""

    def __init__(self, run: Callable[[EventQueue], Coroutine[Any, Any, Result]]) -> None:
        self._run = run
        self._queue = EventQueue()
        self._task: asyncio.Task[Result] | None = None

    @property
    def result(self) -> Result:
        """The run's `Result`, once the stream has been read to its end."""
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise UsageError("The stream has a result only after it has been read to its end.")
        return self._task.result()

    def __aiter__(self) -> AsyncIterator[Event]:
        return _Iterator(self)

    async def __anext__(self) -> Event:
        queue = self._queue
        if self._task is None:
            self._task = asyncio.create_task(self._run(queue))
            self._task.add_done_callback(self._finished)
        while not queue.events:
            if self._task.done():
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            queue.changed.clear()
            queue.reader_waiting.set()
            try:
                await queue.changed.wait()
            except asyncio.CancelledError:
                await self.aclose()
                raise
        return queue.events.popleft()

    def _finished(self, task: asyncio.Task[Result]) -> None:
        if not task.cancelled():
            # Marks it as seen. The reader gets it after the last event, unless the reader has left.
            task.exception()
        self._queue.changed.set()

    def cancel(self) -> None:
        """Cancels the run if it is still going."""
        task = self._task
        if task is not None and not task.done() and not task.cancelling() and not task.get_loop().is_closed():
            task.cancel()

    __del__ = cancel

    async def aclose(self) -> None:
        """Cancels the run if it is still going, and waits until it has stopped."""
        self.cancel()
        if self._task is not None:
            await asyncio.wait([self._task])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Iterator:
    """Lives exactly as long as an `async for`, which has no other way to tell its iterator of a `break`."""

    def __init__(self, stream: EventStream) -> None:
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await self._stream.__anext__()

    def __del__(self) -> None:
        self._stream.cancel()

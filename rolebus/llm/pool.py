"""The cap on one `LLM`'s concurrent requests, their rate, and the lifetime of its connections."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable

from rolebus.runtime.context import current_scope


class Pacer:
    """Spaces requests evenly, since providers count a minute's limit by the second. Threads and loops share it."""

    def __init__(self, per_minute: float | None) -> None:
        self._gap = 60 / per_minute if per_minute else 0
        self._next = 0.0
        self._lock = threading.Lock()

    async def wait(self) -> bool:
        """Returns whether it had to."""
        if not self._gap:
            return False
        with self._lock:
            pause = max(self._next - time.monotonic(), 0)
            self._next = time.monotonic() + pause + self._gap
        await asyncio.sleep(pause)
        return pause > 0


class Pool:
    """Calls `close` when the last user on a loop has left, so that an `LLM` outlives any loop."""

    def __init__(self, limit: int | None, close: Callable[[], Awaitable[None]]) -> None:
        self._limit = limit
        self._close = close
        self._users: Counter[asyncio.AbstractEventLoop] = Counter()
        self._slots: dict[asyncio.AbstractEventLoop, contextlib.AbstractAsyncContextManager[None]] = {}

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """One of the concurrent requests that the cap allows."""
        loop = asyncio.get_running_loop()
        if loop not in self._slots:
            self._slots[loop] = contextlib.nullcontext() if self._limit is None else asyncio.Semaphore(self._limit)
        self._users[loop] += 1
        self._keep_for_run(loop)
        try:
            async with self._slots[loop]:
                yield
        finally:
            await self._release(loop)

    def _keep_for_run(self, loop: asyncio.AbstractEventLoop) -> None:
        """A run keeps the connections of its own loop open until it stops. Another loop may be closed by then."""
        scope = current_scope()
        if scope is None or scope.turn.closed or self in (root := scope.run.root).resources:
            return
        if root.on_own_loop():
            root.resources[self] = loop
            self._users[loop] += 1
            root.closing.push_async_callback(self._release, loop)

    async def _release(self, loop: asyncio.AbstractEventLoop) -> None:
        self._users[loop] -= 1
        if not self._users[loop]:
            del self._users[loop], self._slots[loop]
            await self._close()

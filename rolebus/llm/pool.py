"""What an `LLM` holds on one event loop. It is closed with its last user, so that an `LLM` outlives any loop."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from rolebus.runtime.turn import current

if TYPE_CHECKING:
    from rolebus.llm.connection import Connection


class Lease:
    def __init__(self, places: int | None) -> None:
        self.users = 0
        self.places = contextlib.nullcontext() if places is None else asyncio.Semaphore(places)
        self.connections: list[Connection] = []


class Pool:
    def __init__(self, places: int | None) -> None:
        self._places = places
        self._leases: dict[asyncio.AbstractEventLoop, Lease] = {}

    def lease(self) -> Lease:
        return self._leases[asyncio.get_running_loop()]

    async def _release(self, lease: Lease) -> None:
        lease.users -= 1
        if not lease.users:
            del self._leases[asyncio.get_running_loop()]
            for connection in lease.connections:
                await connection.close()

    @contextlib.asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """One of the concurrent requests that the cap allows. A run keeps the connections open until it stops."""
        loop = asyncio.get_running_loop()
        lease = self._leases.get(loop) or self._leases.setdefault(loop, Lease(self._places))
        lease.users += 1
        scope = current.get()
        if scope is not None and not scope.turn.closed and self not in (root := scope.turn.gate.root).resources:
            root.resources[self] = lease
            lease.users += 1
            root.closing.push_async_callback(self._release, lease)
        try:
            async with lease.places:
                yield
        finally:
            await self._release(lease)

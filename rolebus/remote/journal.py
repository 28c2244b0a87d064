"""A guest's journal and budget for one turn. Both are the host's, reached through the transport."""

import asyncio
import dataclasses
import secrets
from collections import deque
from collections.abc import Callable
from typing import Any

from rolebus.events import Event
from rolebus.ledger.base import Journal
from rolebus.ledger.format import Writer
from rolebus.ledger.packing import Packer
from rolebus.remote.transport import Envelope
from rolebus.runtime.budget import Budget, Release
from rolebus.runtime.context import current_scope
from rolebus.runtime.hooks import running_loop
from rolebus.runtime.state import RunState
from rolebus.schema import StopReason, Usage

# Events that nobody waits for are gathered for this long.
_LINGER_SECONDS = 0.05
_POLL_SECONDS = 0.1


class HostJournal(Journal):
    """Sends the turn's events to the host, and waits for its word before and after each call."""

    durable = True

    def __init__(self, send: Callable[[Envelope], None]) -> None:
        self._send, self._loop, self._writer = send, asyncio.get_running_loop(), Writer(Packer())
        self._rows: deque[list[Any]] = deque()
        self._answers: deque[asyncio.Future[Envelope]] = deque()
        self._flush_due = False

    def extend(self, events: list[Event]) -> None:
        self._rows += [self._writer.row(event) for event in events]
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _LINGER_SECONDS, self._flush_if_due)

    def _flush_if_due(self) -> None:
        self._flush_due = False
        if self._rows:
            self.send("events")

    def send(self, kind: str, **more: Any) -> None:
        """Sends an envelope of this kind, with the events so far. It can be called from any thread."""
        if running_loop() is self._loop:
            self._send({"type": kind, "rows": [self._rows.popleft() for _ in range(len(self._rows))], **more})
        else:
            self._loop.call_soon_threadsafe(lambda: self.send(kind, **more))

    async def ask(self, kind: str, **more: Any) -> Envelope:
        """`send`, and the host's answer."""
        if running_loop() is not self._loop:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.ask(kind, **more), self._loop))
        self.send(kind, **more)
        self._answers.append(self._loop.create_future())
        return await self._answers[-1]

    def answered(self, envelope: Envelope) -> None:
        if not (answer := self._answers.popleft()).done():
            answer.set_result(envelope)

    async def confirm(self, async_hooks: bool = False) -> None:
        answer, scope = await self.ask("sync", async_hooks=async_hooks), current_scope()
        if scope is None:
            return
        # Else the host has not yet heard which guidance has been taken.
        if not self._rows and not self._answers:
            scope.run.cache.guidance = [(role, text) for role, text in answer["guidance"]]
        if stop := answer["stop"]:
            raise scope.turn.halt(StopReason(stop[0]), stop[1], scope.run.root.budget)


class HostBudget(Budget):
    """Reserves on the host, so that the calls in flight of all guests together stay within the run's budget."""

    def __init__(self, state: RunState, journal: HostJournal) -> None:
        super().__init__(state, None)
        self._journal = journal

    async def reserve(self, estimate: Usage, from_thread: bool) -> Release:
        id = secrets.token_hex(4)
        while not (await self._journal.ask("reserve", id=id, usage=dataclasses.astuple(estimate)[:4]))["reserved"]:
            await asyncio.sleep(_POLL_SECONDS)
        return lambda: self._journal.send("release", id=id)

"""A remote turn's journal, hooks and meter. All three are the host's, reached through the broker."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from rolebus.events import Event, TextDelta, event_of
from rolebus.ledger.format import Writer
from rolebus.ledger.memory import MemoryJournal
from rolebus.ledger.packing import Packer
from rolebus.runtime.gate import Gate
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.limits import Limits, Meter
from rolebus.runtime.turn import Stop, current
from rolebus.schema import StopReason

# Events that nobody waits for are gathered for this long.
_LINGER_SECONDS = 0.05


class _Journal(MemoryJournal):
    durable = True

    def __init__(self, stir: Callable[[], None]) -> None:
        self.rows: list[list[Any]] = []
        self._writer, self._stir = Writer(Packer()), stir
        self.append, self.append_all = self.append_call, self._gather
        self.append_plain = lambda plain: self.append(event_of(plain))

    def append_call(self, event: Event) -> None:
        self._gather([event])

    def _gather(self, events: list[Event]) -> None:
        self.rows += [self._writer.row(event) for event in events]
        self._stir()


class _Meter(Meter):
    verdict: str | None = None

    def overspent(self, limits: Limits) -> str | None:
        return self.verdict


class Uplink(Hooks):
    """It sends the turn's events to the host, and waits for its word before and after each call."""

    def __init__(self, run_id: str, send: Callable[[dict[str, Any]], None], stream: bool) -> None:
        self.want_text, self._send = stream, send
        self._journal, self._meter = _Journal(self._stir), _Meter()
        self._answers: deque[asyncio.Future[Any]] = deque()
        self._alarm: asyncio.TimerHandle | None = None
        self.gate = Gate(run_id, self._journal, None)
        self.gate.hooks, self.gate.meter = self, self._meter

    def _stir(self) -> None:
        self._alarm = self._alarm or asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.flush, "events")

    def flush(self, kind: str, **more: Any) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        rows, self._journal.rows, self._alarm = self._journal.rows, [], None
        self._send({"type": kind, "rows": rows, **more})

    def update(self, standing: dict[str, Any]) -> None:
        self._meter.verdict = standing["overspent"]
        # Else the host has not yet heard which guidance has been taken.
        if not self._journal.rows and not self._answers:
            self.gate.record.inbox = [(role, text) for role, text in standing["guidance"]]

    def answered(self, note: dict[str, Any]) -> None:
        answer = self._answers.popleft()
        self.update(note)
        if not answer.done():
            answer.set_result(note["stop"])

    async def _sync(self, **more: Any) -> Any:
        self.flush("sync", **more)
        self._answers.append(answer := asyncio.get_running_loop().create_future())
        return await answer

    def _heed(self, stop: Any) -> None:
        if stop and (scope := current.get()) is not None:
            raise scope.turn.halt(Stop(StopReason(stop[0]), stop[1], self.gate))

    def send(self, event: Event) -> None:
        if type(event) is TextDelta:
            self._journal.append(event)

    async def caught_up(self) -> None:
        """The host lets its readers catch up before it answers."""

    async def saved(self) -> None:
        self._heed(await self._sync())

    async def heard(self) -> None:
        self._heed(await self._sync(heard=True))

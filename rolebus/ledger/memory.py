"""A ledger that lasts as long as its team."""

from __future__ import annotations

from collections.abc import Iterator

from rolebus.events import Event, StepStarted
from rolebus.ledger.requests import Requests


class MemoryJournal:
    def __init__(self) -> None:
        self._events: list[Event] = []
        self._requests = Requests()

    def read(self) -> Iterator[Event]:
        requests = Requests()
        return (requests.unpack(event) if type(event) is StepStarted else event for event in self._events)

    def append(self, event: Event) -> None:
        self._events.append(self._requests.pack(event) if type(event) is StepStarted else event)

    def commit(self) -> None:
        """Memory has nothing to flush."""


class MemoryLedger:
    def __init__(self) -> None:
        self._runs: dict[str, MemoryJournal] = {}

    def open(self, run_id: str) -> MemoryJournal:
        return self._runs.setdefault(run_id, MemoryJournal())

"""A ledger that lasts as long as its team."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator

from rolebus.events import Event, StepStarted
from rolebus.ledger.packing import Packer, dumps


class MemoryJournal:
    """Holds the events themselves, so it can keep any value. It has one writer, and nothing to flush or close."""

    durable = False
    location = ""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._packer = Packer()

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        packer = Packer()
        for event in self.events:
            if type(event) is StepStarted and event.request is not None:
                request = json.loads(packer.unpack((event.role,), event.request)) if requests else None
                event = dataclasses.replace(event, request=request)
            yield event

    def append(self, event: Event) -> None:
        if type(event) is StepStarted and event.request is not None:
            event = dataclasses.replace(event, request=self._packer.pack((event.role,), dumps(event.request)))
        self.events.append(event)

    def append_all(self, events: list[Event]) -> None:
        """They end a turn, so none has a request."""
        self.events += events

    def claim(self) -> bool:
        return True

    def commit(self) -> None:
        return

    def told_to_stop(self) -> bool:
        return False

    def release(self) -> None:
        return


class MemoryLedger:
    def __init__(self) -> None:
        self._runs: dict[str, MemoryJournal] = {}

    def open(self, run_id: str) -> MemoryJournal:
        return self._runs.setdefault(run_id, MemoryJournal())

    def run_ids(self) -> list[str]:
        return [run_id for run_id, journal in reversed(self._runs.items()) if journal.events]

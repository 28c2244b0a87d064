"""A ledger that lasts as long as its team."""

import dataclasses
import json
from collections.abc import Iterator

from rolebus.events import Event, SessionUpdated, StepStarted
from rolebus.ledger.base import Journal
from rolebus.ledger.packing import Packer, dumps


class MemoryJournal(Journal):
    """Holds the events themselves, so it can keep any value. Only requests are packed, since they repeat."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.update: SessionUpdated | None = None
        self._packer = Packer()

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        packer = Packer()
        for event in self.events[:]:
            if type(event) is StepStarted and event.request is not None:
                request = json.loads(packer.unpack((event.role,), event.request)) if requests else None
                event = dataclasses.replace(event, request=request)
            yield event

    def append(self, event: Event) -> None:
        if type(event) is StepStarted and event.request is not None:
            event = dataclasses.replace(event, request=self._packer.pack((event.role,), dumps(event.request)))
        elif type(event) is SessionUpdated:
            self.update = event
        self.events.append(event)

    def extend(self, events: list[Event]) -> None:
        self.events += events


class MemoryLedger:
    location = ""

    def __init__(self) -> None:
        self._runs: dict[str, MemoryJournal] = {}

    def open(self, run_id: str) -> MemoryJournal:
        return self._runs.setdefault(run_id, MemoryJournal())

    def run_ids(self) -> list[str]:
        return [run_id for run_id, journal in reversed(self._runs.items()) if journal.events]

    def session(self, name: str) -> list[tuple[str, SessionUpdated | None]]:
        return [(id, run.update) for id, run in self._runs.items() if run.update and run.update.session == name]

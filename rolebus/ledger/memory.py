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
        self.append, self.extend = self.events.append, self.events.extend  # type: ignore[assignment,method-assign]
        self._packer, self._packed = Packer(), 0

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        self.commit()
        packer = Packer()
        for event in self.events[:]:
            if type(event) is StepStarted and event.request is not None:
                request = json.loads(packer.unpack((event.role,), event.request)) if requests else None
                event = dataclasses.replace(event, request=request)
            yield event

    def commit(self) -> None:
        """Packs the requests that have come since the last commit."""
        start, self._packed = self._packed, len(self.events)
        for place, event in enumerate(self.events[start : self._packed], start):
            if type(event) is StepStarted and event.request is not None:
                request = self._packer.pack((event.role,), dumps(event.request))
                self.events[place] = dataclasses.replace(event, request=request)

    def session_update(self) -> SessionUpdated | None:
        return next((event for event in reversed(self.events) if type(event) is SessionUpdated), None)


class MemoryLedger:
    location = ""

    def __init__(self) -> None:
        self._runs: dict[str, MemoryJournal] = {}

    def open(self, run_id: str) -> MemoryJournal:
        return self._runs.setdefault(run_id, MemoryJournal())

    def run_ids(self) -> list[str]:
        return [run_id for run_id, journal in reversed(self._runs.items()) if journal.events]

    def session(self, name: str) -> list[tuple[str, SessionUpdated | None]]:
        ours = ((id, run) for id, run in self._runs.items() if run.events and getattr(run.events[0], "session") == name)  # noqa: B009
        return [(id, update) for id, run in ours if (update := run.session_update())]

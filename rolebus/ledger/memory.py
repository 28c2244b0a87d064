"""A ledger that lasts as long as its team."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from rolebus.events import Event, Plain, StepStarted, event_of
from rolebus.ledger.packing import Packer, dumps


class MemoryJournal:
    """Holds the events themselves, so it can keep any value. It has one writer, and nothing to flush or close."""

    durable = False
    location = ""

    def __init__(self) -> None:
        # Events, and among them the items of plain ones, in a row: that leaves the garbage collector nothing to follow.
        self.items: list[Any] = []
        self.append: Callable[[Event], None] = self.items.append
        self.append_all: Callable[[list[Event]], None] = self.items.extend
        self.append_plain: Callable[[Plain], None] = self.items.extend
        self._packer = Packer()

    def _events(self) -> Iterator[Event]:
        items = self.items
        starts = [place for place, item in enumerate(items) if isinstance(item, Event | type)]
        for start, end in pairwise([*starts, len(items)]):
            yield items[start] if isinstance(items[start], Event) else event_of(tuple(items[start:end]))

    def read(self, *, requests: bool = False, typed: bool = True) -> Iterator[Event]:
        packer = Packer()
        for event in self._events():
            if type(event) is StepStarted and event.request is not None:
                request = json.loads(packer.unpack((event.role,), event.request)) if requests else None
                event = dataclasses.replace(event, request=request)
            yield event

    def append_call(self, event: StepStarted) -> None:
        self.append(dataclasses.replace(event, request=self._packer.pack((event.role,), dumps(event.request))))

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
        return [run_id for run_id, journal in reversed(self._runs.items()) if journal.items]

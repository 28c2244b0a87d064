"""Packs each call's request against the one that the same role and action made before it."""

from __future__ import annotations

import dataclasses
import json

from rolebus.events import StepStarted
from rolebus.ledger.delta import difference, patched


class Requests:
    """Follows one run's `StepStarted` events in order, while they are written or while they are read."""

    def __init__(self) -> None:
        self._actions: dict[str, str] = {}
        self._last: dict[tuple[str, str, str], str] = {}

    def _series(self, event: StepStarted) -> tuple[str, str, str] | None:
        if event.kind == "action":
            self._actions[event.role] = event.name
        return None if event.request is None else (event.role, self._actions.get(event.role, ""), event.kind)

    def pack(self, event: StepStarted) -> StepStarted:
        series = self._series(event)
        if series is None:
            return event
        text = json.dumps(event.request, ensure_ascii=False, separators=(",", ":"))
        delta = difference(self._last.get(series, ""), text)
        self._last[series] = text
        return dataclasses.replace(event, request=delta)

    def unpack(self, event: StepStarted) -> StepStarted:
        series = self._series(event)
        if series is None:
            return event
        text = self._last[series] = patched(self._last.get(series, ""), event.request)
        return dataclasses.replace(event, request=json.loads(text))

"""The server's view of the ledger. Any process may be writing to it, so it is read again as far as it has grown."""

from __future__ import annotations

import threading
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import Event, StepFinished, StepStarted
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import Reader
from rolebus.ledger.packing import Packer
from rolebus.ledger.stored import StoredLedger, Tail
from rolebus.runs.summary import summarise
from rolebus.serve.page.views import run_view, step_view
from rolebus.serve.responses import Refusal
from rolebus.serve.targets import Served
from rolebus.text import shorten

_TAILS = 32
_LISTED = ("run_id", "status", "idea", "started", "rounds", "target")


def _refreshed(tail: Tail, run_id: str) -> list[Event]:
    if not (run_id.isprintable() and tail.refresh()):
        raise Refusal(404, "no_such_run", f'There is no run "{shorten(run_id, 200)}".')
    return tail.events


class RunReader:
    """Its methods block, and can be called from several threads."""

    def __init__(self, ledger: StoredLedger, targets: list[Served]) -> None:
        self.ledger, self.targets = ledger, {target.name: target for target in targets}
        self._tails: dict[str, tuple[Tail, threading.Lock]] = {}
        self._listed: dict[str, tuple[object, dict[str, Any]]] = {}
        self._lock = threading.Lock()

    def _tail(self, run_id: str) -> tuple[Tail, threading.Lock]:
        with self._lock:
            found = self._tails[run_id] = self._tails.pop(run_id, (Tail(self.ledger, run_id), threading.Lock()))
            if len(self._tails) > _TAILS:
                del self._tails[next(iter(self._tails))]
        return found

    def events(self, run_id: str) -> list[Event]:
        tail, lock = self._tail(run_id)
        with lock:
            return list(_refreshed(tail, run_id))

    def target_of(self, history: list[Event]) -> str | None:
        return next((name for name, target in self.targets.items() if target.can_run(history)), None)

    def listing(self, limit: int) -> list[dict[str, Any]]:
        rows = []
        for run_id, version, running in self.ledger.overview(limit):
            known = self._listed.get(run_id)
            if known is None or known[0] != (version, running):
                known = self._listed[run_id] = (version, running), self._row(run_id, running)
            rows.append(known[1])
        return rows

    def _row(self, run_id: str, running: bool) -> dict[str, Any]:
        try:
            history = self.events(run_id) if running else Tail(self.ledger, run_id).refresh()
            view = run_view(summarise(history, running)) | {"target": self.target_of(history)}
        except (UsageError, Refusal, IndexError):
            return dict.fromkeys(_LISTED) | {"run_id": run_id, "status": "unreadable", "idea": ""}
        return {name: view[name] for name in _LISTED} | {"idea": shorten(str(view["idea"]), 200)}

    def step(self, run_id: str, number: int) -> dict[str, Any]:
        finished = next((e for e in self.events(run_id) if type(e) is StepFinished and e.step == number), None)
        reader = Reader(Packer(), [number], Decoder(typed=False))
        for event in self.ledger.events_in(run_id, self.ledger.commits(run_id), reader):
            if type(event) is StepStarted and event.step == number:
                return step_view(event, finished)
        raise Refusal(404, "no_such_step", f"The run has no step {number}.")

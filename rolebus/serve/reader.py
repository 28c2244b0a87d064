"""The server's view of the ledger. Any process may be writing to it, so it is read again as far as it has grown."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import Event, StepFinished, StepStarted
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import Reader
from rolebus.ledger.packing import Packer
from rolebus.ledger.stored import StoredLedger, Tail
from rolebus.runs.finding import Query
from rolebus.runs.summary import summarise
from rolebus.serve.page.views import run_view, step_view
from rolebus.serve.responses import Refusal
from rolebus.serve.targets import Served
from rolebus.text import shorten

_TAILS, _IDEA_CHARS, _ALL = 32, 1000, 2**31
_LISTED = ("run_id", "status", "idea", "started", "rounds", "target", "forked_from")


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

    def events_if_any(self, run_id: str) -> list[Event]:
        try:
            return self.events(run_id)
        except Refusal:
            return []

    def listing(self, limit: int) -> list[dict[str, Any]]:
        return [self._cached_row(*each) for each in self.ledger.overview(limit)]

    def _cached_row(self, run_id: str, version: object, running: bool) -> dict[str, Any]:
        known = self._listed.get(run_id)
        if known is None or known[0] != (version, running):
            known = self._listed[run_id] = (version, running), self._row(run_id, running)
        return known[1]

    def _rows(self, ids: Iterable[str]) -> Iterator[dict[str, Any]]:
        states = {run_id: (version, running) for run_id, version, running in self.ledger.overview(_ALL)}
        return (self._cached_row(run_id, *states[run_id]) for run_id in ids if run_id in states)

    def found(self, query: Query, limit: int) -> list[dict[str, Any]]:
        """Only the runs that fit are read whole. A part of a run's id finds it too."""

        def ids() -> Iterator[str]:
            for run_id, first, last in self.ledger.ends():
                by_id = query.words and all(word in run_id.casefold() for word in query.words)
                # One damaged run must not hide the others. The whole list shows it as unreadable.
                with contextlib.suppress(UsageError):
                    if (query._replace(words=[]) if by_id else query).may_fit(first, last):
                        yield run_id

        return list(itertools.islice((row for row in self._rows(ids()) if row["status"] in query.statuses), limit))

    def forks(self, original: str) -> list[dict[str, Any]]:
        ids = []
        for run_id, first, _ in itertools.takewhile(lambda ends: ends[0] != original, self.ledger.ends()):
            with contextlib.suppress(UsageError):
                ids += [run_id] * ((getattr(first(), "forked_from", None) or [None])[0] == original)
        return list(self._rows(ids)) if ids else []

    def with_originals(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        asked = {row["run_id"] for row in rows}
        while wanted := {row["forked_from"]["run_id"] for row in rows if row["forked_from"]} - asked:
            rows, asked = [*rows, *self._rows(sorted(wanted))], asked | wanted
        return rows

    def _row(self, run_id: str, running: bool) -> dict[str, Any]:
        try:
            history = self.events(run_id) if running else Tail(self.ledger, run_id).refresh()
            view = run_view(summarise(history, running)) | {"target": self.target_of(history)}
        except (UsageError, Refusal, IndexError):
            return dict.fromkeys(_LISTED) | {"run_id": run_id, "status": "unreadable", "idea": ""}
        return {name: view[name] for name in _LISTED} | {"idea": shorten(str(view["idea"]), _IDEA_CHARS)}

    def step(self, run_id: str, number: int) -> dict[str, Any]:
        finished = next((e for e in self.events(run_id) if type(e) is StepFinished and e.step == number), None)
        reader = Reader(Packer(), [number], Decoder(typed=False))
        for event in self.ledger.events_in(run_id, self.ledger.commits(run_id), reader):
            if type(event) is StepStarted and event.step == number:
                return step_view(event, finished)
        raise Refusal(404, "no_such_step", f"The run has no step {number}.")

"""Streams a run's events. All who follow one run share one look at the ledger, and one copy of its events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from time import monotonic

from rolebus.errors import describe
from rolebus.events import Event, RunQueued, RunStopped, TextDelta
from rolebus.ledger.stored import Tail
from rolebus.serve.page.views import event_view, event_views
from rolebus.serve.responses import KEEP_ALIVE, KEEP_ALIVE_SECONDS, Refusal, entry
from rolebus.serve.runner import Runner, stopping

_POLL_SECONDS = 0.2
# The events in one write, which is what a stalled reader holds.
_BATCH = 20


class _Watch:
    """Polls one run. `changed` is set, and replaced, whenever a stream may have something to do."""

    def __init__(self, runner: Runner, run_id: str) -> None:
        self.history: list[Event] = []
        self.running = self.deleted = False
        self.failure: Refusal | None = None
        self.changed = asyncio.Event()
        self.streams = 0
        self.task = asyncio.create_task(self._poll(runner, run_id))

    async def _poll(self, runner: Runner, run_id: str) -> None:
        tail, woken, seen = Tail(runner.ledger, run_id), 0.0, None
        while self.failure is None and not self.deleted:
            try:
                running = run_id in runner.active or await asyncio.to_thread(runner.ledger.running, run_id)
                before, history = tail.events, await asyncio.to_thread(tail.refresh)
                self.running, self.deleted = running, history is not before or not history
                self.history += history[len(self.history) :]
            # Whatever it is, the streams must hear of it.
            except Exception as error:
                self.failure = Refusal(503, "ledger", describe(error))
            self.failure = stopping() if runner.closing else self.failure
            now = len(self.history), self.running, self.deleted, self.failure
            if now != seen or run_id in runner.active or monotonic() - woken > KEEP_ALIVE_SECONDS:
                changed, self.changed, seen, woken = self.changed, asyncio.Event(), now, monotonic()
                changed.set()
            await asyncio.sleep(_POLL_SECONDS)


class Followers:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._watches: dict[str, _Watch] = {}

    @contextlib.contextmanager
    def _watching(self, run_id: str) -> Iterator[_Watch]:
        watch = self._watches.get(run_id)
        if watch is None or watch.deleted or watch.failure:
            watch = self._watches[run_id] = _Watch(self._runner, run_id)
        watch.streams += 1
        try:
            yield watch
        finally:
            watch.streams -= 1
            if not watch.streams:
                watch.task.cancel()
                if self._watches.get(run_id) is watch:
                    del self._watches[run_id]

    async def entries(self, run_id: str, sent: int, follow: bool, known: int) -> AsyncGenerator[str]:
        """From after the event `sent`. The run had `known` events when the request came."""
        spoke = monotonic()
        with self._runner.listening(run_id) as live, self._watching(run_id) as watch:
            while not watch.deleted:
                changed, history = watch.changed, watch.history
                while sent < len(history):
                    views = event_views(history, sent, sent := min(sent + _BATCH, len(history)))
                    yield "".join(entry(view, id) for id, view in views)
                    spoke = monotonic()
                if watch.failure is not None:
                    yield entry(watch.failure.body())
                    return
                last = type(history[-1]) if len(history) >= known else RunQueued
                if not (follow or last is RunQueued or (watch.running and last is not RunStopped)):
                    return
                await changed.wait()
                events = [live.get_nowait() for _ in range(live.qsize())]
                if text := "".join(entry(event_view(event)) for event in events if type(event) is TextDelta):
                    yield text
                elif monotonic() - spoke > KEEP_ALIVE_SECONDS:
                    spoke = monotonic()
                    yield KEEP_ALIVE

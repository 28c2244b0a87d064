"""A run's own time, which stands still while the run is stopped or a person is being asked."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from time import monotonic

from rolebus.events import Event, QuestionAnswered, QuestionAsked, RunQueued, RunResumed, RunStarted, RunStopped

_WHILE_PAUSED = 0.05


class Expired(BaseException):
    """Raised out of `Clock.limit`; unlike TimeoutError, never by the code inside it."""


class Clock:
    def __init__(self) -> None:
        self.spent = 0.0
        self._since = 0.0
        self._pauses = 1

    def now(self) -> float:
        return self.spent if self._pauses else self.spent + monotonic() - self._since

    def stop(self) -> None:
        self.spent = self.now()
        self._pauses += 1

    def start(self) -> None:
        self._pauses -= 1
        self._since = monotonic()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextlib.asynccontextmanager
    async def limit(self, deadline: float) -> AsyncIterator[None]:
        """Cancels the body when this clock reads `deadline`."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def expire() -> None:
            nonlocal timer
            left = deadline - self.now()
            if left > 0:
                timer = loop.call_later(max(left, _WHILE_PAUSED) if self._pauses else left, expire)
            else:
                timeout.reschedule(loop.time())

        try:
            async with asyncio.timeout(None) as timeout:
                timer = loop.call_later(deadline - self.now(), expire)
                try:
                    yield
                finally:
                    timer.cancel()
        except TimeoutError:
            if not timeout.expired():
                raise
        # Code that blocks the event loop cannot be cancelled, and is noticed here.
        if timeout.expired() or self.now() > deadline:
            raise Expired


def time_spent(history: list[Event]) -> float:
    """What a recorded run's clock reads. After a kill, it counts up to the last event, less the waits for a person."""
    spent = last = 0.0
    asking = idle = False
    for event in history:
        if type(event) is RunStopped:
            spent = event.duration_seconds
        elif type(event) not in (RunStarted, RunResumed, RunQueued) and not asking and not idle:
            spent += max(event.time - last, 0)
        if type(event) in (QuestionAsked, QuestionAnswered, RunResumed):
            asking = type(event) is QuestionAsked
        if type(event) in (RunStopped, RunQueued, RunResumed):
            idle = type(event) is not RunResumed
        last = event.time
    return spent

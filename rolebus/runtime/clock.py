"""A run's own time, which stands still while the run is stopped or a person is being asked."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from time import monotonic

_WHILE_PAUSED = 0.05


class Expired(BaseException):
    """Raised out of `Clock.limit`; unlike TimeoutError, never by the code inside it."""


class Clock:
    def __init__(self) -> None:
        self.spent = 0.0
        self._since = 0.0
        self._holds = 1

    def now(self) -> float:
        return self.spent if self._holds else self.spent + monotonic() - self._since

    def stop(self) -> None:
        self.spent = self.now()
        self._holds += 1

    def start(self) -> None:
        self._holds -= 1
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
        alarm: asyncio.TimerHandle

        def ring() -> None:
            nonlocal alarm
            left = deadline - self.now()
            if left > 0:
                alarm = loop.call_later(max(left, _WHILE_PAUSED) if self._holds else left, ring)
            else:
                timeout.reschedule(loop.time())

        try:
            async with asyncio.timeout(None) as timeout:
                alarm = loop.call_later(deadline - self.now(), ring)
                try:
                    yield
                finally:
                    alarm.cancel()
        except TimeoutError:
            if not timeout.expired():
                raise
        if timeout.expired():
            raise Expired

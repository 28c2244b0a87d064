"""Picks runs by their first and last commits, so that only those which fit are read whole."""

from __future__ import annotations

from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from time import time as now
from typing import NamedTuple

from rolebus.errors import UsageError
from rolebus.events import Event, RunStarted, RunStopped
from rolebus.schema import StopReason
from rolebus.text import listing

STATUSES = (*map(str, StopReason), "running", "queued", "interrupted")

Moment = datetime | date | timedelta


def seconds_of(moment: Moment | None, default: float) -> float:
    if isinstance(moment, timedelta):
        return now() - moment.total_seconds()
    if not isinstance(moment, date | None):
        raise UsageError(f"A time is a datetime, a date, or a timedelta before now; got {moment!r}.")
    if moment is None:
        return default
    return (moment if isinstance(moment, datetime) else datetime.combine(moment, time())).timestamp()


def statuses_of(status: str | Collection[str] | None) -> Collection[str]:
    wanted = STATUSES if status is None else [status] if isinstance(status, str) else status
    for unknown in (each for each in wanted if each not in STATUSES):
        raise UsageError(f'There is no status "{unknown}". There are: {listing(STATUSES, len(STATUSES))}.')
    return wanted


class Query(NamedTuple):
    statuses: Collection[str]
    session: str | None
    since: float
    until: float
    words: list[str]

    def fits(self, started: RunStarted) -> bool:
        is_in_time, idea = self.since <= started.time < self.until, started.idea.casefold()
        return is_in_time and self.session in (None, started.session) and all(word in idea for word in self.words)

    def may_fit(self, first: Callable[[], Event | None], last: Callable[[], Event | None]) -> bool:
        """By a run's `ends`. One that has not stopped may have another status than those wanted."""
        stop = None if self.statuses is STATUSES else last()
        if isinstance(stop, RunStopped) and stop.stop_reason not in self.statuses:
            return False
        return isinstance(started := first(), RunStarted) and self.fits(started)

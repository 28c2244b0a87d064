"""Runs a round's roles concurrently on as few tasks as it takes."""

from __future__ import annotations

import asyncio
import contextlib
import gc
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

# The items that may start before the event loop gets to those that started earlier.
_BATCH = 256
_LARGE_TEAM, _COLLECTION_THRESHOLD = 500, 50_000


@contextlib.contextmanager
def fewer_collections(roles: int) -> Iterator[None]:
    """For the run of a large team, which would spend two fifths of its time on collections that find no garbage."""
    before = gc.get_threshold()
    if changed := roles >= _LARGE_TEAM and 0 < before[0] < _COLLECTION_THRESHOLD:
        gc.set_threshold(_COLLECTION_THRESHOLD)
    try:
        yield
    finally:
        if changed:
            gc.set_threshold(*before)


def run_all(items: list[T], work: Callable[[T], Awaitable[None]]) -> Awaitable[None]:
    """Does the work for all items at once. For a single item, that needs no further task."""
    return work(items[0]) if len(items) == 1 else _run_on_tasks(items, work)


async def _run_on_tasks(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    """One task takes item after item. More join only while all are suspended, so quick turns cost no task.

    No item waits for another to end. But they start in batches, so that in a huge round the early ones have ended, and
    freed their memory, before the last begin.
    """
    loop = asyncio.get_running_loop()
    rest = iter(items)
    waiting: deque[T] = deque()
    # Those that are at work, or have raised.
    tasks: dict[Any, None] = {}

    async def worker() -> None:
        while waiting:
            await work(waiting.popleft())
        tasks.pop(asyncio.current_task(), None)

    try:
        while waiting := deque(islice(rest, _BATCH)):
            while waiting:
                tasks |= {loop.create_task(worker()): None for _ in range(min(len(waiting), len(tasks) + 1))}
                await asyncio.sleep(0)
        for task in list(tasks):
            await task
    finally:
        waiting.clear()
        running = [task for task in tasks if not task.done()]
        for task in running:
            task.cancel()
        if running:
            await asyncio.wait(running)
        for task in tasks:
            if not task.cancelled():
                task.exception()


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """The results in order, or the first one's error. All are seen to their end, so one wait hides no other."""
    jobs = list(work)
    if len(jobs) == 1:
        return [await jobs[0]]
    results = []
    for outcome in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results

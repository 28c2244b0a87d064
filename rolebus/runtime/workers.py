"""Runs a round's roles concurrently on as few tasks as it takes."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def run_all(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    """One task takes item after item. More join only while all are suspended, so quick turns cost no task."""
    loop = asyncio.get_running_loop()
    waiting = deque(items)
    tasks: list[asyncio.Task[None]] = []

    async def worker() -> None:
        while waiting:
            await work(waiting.popleft())

    try:
        while waiting:
            tasks += [loop.create_task(worker()) for _ in range(min(len(waiting), len(tasks) + 1))]
            await asyncio.sleep(0)
        for task in tasks:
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

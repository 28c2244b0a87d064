"""Crossing between blocking and async code."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from rolebus.errors import UsageError
from rolebus.runtime.context import current_scope, thread_scope_var
from rolebus.runtime.hooks import running_loop

T = TypeVar("T")


def _start(work: Callable[[], T]) -> Future[T]:
    # Not the loop's executor: Ctrl-C would wait for the work, and a few long jobs would stall even DNS look-ups.
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except StopIteration as error:
            # An asyncio future refuses this one, and would never be done.
            wrapped = RuntimeError("the function raised StopIteration")
            wrapped.__cause__ = error
            outcome.set_exception(wrapped)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(_start(work))


@functools.cache
def follow_into_threads() -> None:
    """Has threads and thread pools know the turn that hands them work, so that their calls pass its gate.

    Neither copies context variables, and Python has no hook for that. Tracing libraries wrap the same two methods.
    """
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def in_this_scope(work: Callable[..., T]) -> Callable[..., T]:
        scope = current_scope()

        def run(*args: Any, **kwargs: Any) -> T:
            thread_scope_var.set(scope)
            return work(*args, **kwargs)

        return run

    def start_in_scope(thread: Any) -> None:
        if current_scope() is not None:
            thread.run = in_this_scope(thread.run)
        start(thread)

    def submit_in_scope(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, in_this_scope(work), *args, **kwargs)

    threading.Thread.start, ThreadPoolExecutor.submit = start_in_scope, submit_in_scope  # type: ignore[assignment,method-assign]


def block_on(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs a coroutine to its end, also where an event loop is already running, as in a notebook."""
    if (scope := current_scope()) is not None and scope.run.on_own_loop():
        raise UsageError("run_sync would block the other roles. Inside a turn, use `await team.run(...)`.")
    outcome: list[T] = []
    tasks: list[asyncio.Task[Any]] = []

    async def main() -> None:
        tasks.extend(filter(None, [asyncio.current_task()]))
        # Kept out of the task's result, which asyncio.run formats with repr() when it restores the SIGINT handler.
        outcome.append(await start())

    if running_loop() is None:
        asyncio.run(main())
        return outcome[0]
    finished = _start(lambda: asyncio.run(main()))
    try:
        finished.result()
    except KeyboardInterrupt:
        with contextlib.suppress(asyncio.CancelledError, RuntimeError):
            for task in tasks:
                task.get_loop().call_soon_threadsafe(task.cancel)
            finished.result()
        raise
    return outcome[0]

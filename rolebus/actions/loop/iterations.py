"""A tool loop's iterations: their limit, their guidance, and events that a turn entered again does not repeat."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from rolebus.errors import describe
from rolebus.events import IterationFinished, IterationStarted, MarkerRecorded
from rolebus.runtime.budget import Stop
from rolebus.runtime.context import here
from rolebus.schema import StopReason


def emit_once(kind: Any, *fields: Any) -> None:
    """Records an event of the role at work, unless an earlier try of its turn has."""
    scope = here()
    key = scope.run.cache.marker_for(scope.call_site(), kind.__name__)
    if key not in scope.run.cache.markers:
        scope.run.emit(MarkerRecorded, key, None)
        scope.run.emit(kind, scope.turn.name, *fields)


class Iterations:
    """Counts the replies of one loop, and of the loops that it delegates to."""

    def __init__(self) -> None:
        self.used = 0

    def at_limit(self) -> Stop | None:
        """The limit is that of the nearest run that has one."""
        scope = here()
        limits = (budget.limits.max_iterations for budget in scope.run.budget.chain)
        limit = next((limit for limit in limits if limit is not None), None)
        if limit is None or self.used < limit:
            return None
        return Stop(StopReason.MAX_ITERATIONS, f"{scope.turn.name} used its {limit} iterations.", scope.run.budget)

    @contextlib.asynccontextmanager
    async def next(self) -> AsyncIterator[list[str]]:
        """One reply with its calls. It gives the guidance that has come since the last."""
        scope = here()
        run, role, cache = scope.run, scope.turn.name, scope.run.cache
        number = self.used = self.used + 1
        if (key := cache.marker_for(scope.call_site(), "iteration")) not in cache.markers:
            if run.root.iterations_left is not None:
                if not run.root.iterations_left:
                    raise scope.turn.halt(StopReason.MAX_ITERATIONS, "The run has taken its step.", run.root.budget)
                run.root.iterations_left -= 1
            await run.log.wait_for_observers(async_hooks=True)
            guidance = [text for name, text in cache.guidance if name in ("", role)]
            run.emit(MarkerRecorded, key, [role, guidance] if guidance else None)
            run.emit(IterationStarted, role, number, guidance)
        try:
            yield cache.markers[key][1] if cache.markers[key] else []
        except Exception as error:
            run.emit(IterationFinished, role, number, describe(error))
            raise
        emit_once(IterationFinished, number)

"""A tool loop's side of the gate: its limit, its guidance, and events that a turn entered anew does not repeat."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from time import time
from typing import Any

from rolebus.events import IterationFinished, IterationStarted, Marked
from rolebus.runtime.gate import describe
from rolebus.runtime.turn import Scope, Stop, current
from rolebus.schema import StopReason


def here() -> Scope:
    scope = current.get()
    assert scope is not None
    return scope


def _share(scope: Scope, key: str, value: Any, kind: Any, *fields: Any) -> None:
    gate, now = scope.turn.gate, time()
    gate.share(mark := Marked(now, gate.root.round, key, value))
    gate.record.absorb(mark)
    gate.share(kind(now, gate.root.round, scope.turn.role, *fields))


def announce(kind: Any, *fields: Any) -> None:
    scope = here()
    key = scope.turn.gate.record.mark(scope, kind.__name__)
    if key not in scope.turn.gate.record.marks:
        _share(scope, key, None, kind, *fields)


def at_limit() -> Stop | None:
    """A turn's loops share its iterations, with those of any role or team that it runs."""
    for scope in here().outwards():
        turn, limit = scope.turn, scope.turn.gate.limits.max_iterations
        if limit is not None and turn.iterations >= limit:
            return Stop(StopReason.MAX_ITERATIONS, f"{turn.role} used its {limit} iterations.", turn.gate)
    return None


def count_afresh() -> None:
    """For the start of one of a bounded number of steps, each of which gets the turn's limit on iterations."""
    here().turn.iterations = 0


@contextlib.asynccontextmanager
async def iteration() -> AsyncIterator[list[str]]:
    """One reply with its calls. It gives the guidance that has come since the last."""
    scope = here()
    turn, root, record = scope.turn, scope.turn.gate.root, scope.turn.gate.record
    for at in scope.outwards():
        at.turn.iterations += 1
    number, key = turn.iterations, record.mark(scope, "iteration")
    if key not in record.marks:
        if root.iterations_left is not None:
            if not root.iterations_left:
                raise turn.halt(Stop(StopReason.MAX_ITERATIONS, "The run has taken its step.", root))
            root.iterations_left -= 1
        for gate in turn.gate.chain:
            if gate.hooks is not None:
                await gate.hooks.heard()
        guidance = [text for role, text in record.inbox if role in ("", turn.role)]
        _share(scope, key, [turn.role, guidance] if guidance else None, IterationStarted, number, guidance)
    try:
        yield record.marks[key][1] if record.marks[key] else []
    except Exception as error:
        turn.gate.share(IterationFinished(time(), root.round, turn.role, number, describe(error)))
        raise
    announce(IterationFinished, number)

"""How the layers above put a call through the gate of whatever run they are in."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from time import time
from typing import Any

from rolebus.errors import ModelError
from rolebus.events import TextDelta
from rolebus.logs import logger
from rolebus.runtime.record import Record
from rolebus.runtime.turn import Scope, current
from rolebus.schema import Usage

Slot = contextlib.AbstractAsyncContextManager[Any]


class Call:
    """What the code that performs a call can tell the gate, and ask of it. Outside a run there is no `scope`."""

    def __init__(self, scope: Scope | None, step: int, name: str, key: str = "") -> None:
        self.scope = scope
        self.key = key
        self.step = step
        self.name = name
        self.usage: Usage | None = None
        # Set for a failure that is recorded as the call's result.
        self.error: str | None = None
        self._gates = scope.turn.gate.chain if scope else []

    @property
    def watched(self) -> bool:
        """Whether anyone wants text as it arrives."""
        return any(gate.hooks is not None and gate.hooks.want_text for gate in self._gates)

    def show(self, text: str, restart: bool = False) -> None:
        for gate in self._gates:
            if gate.hooks is not None and self.scope is not None:
                gate.hooks.send(TextDelta(time(), gate.root.round, self.scope.turn.role, self.step, text, restart))

    def charge(self, usage: Usage) -> None:
        self.usage = usage if self.usage is None else self.usage + usage
        if usage.cost is None and any(gate.limits.max_cost is not None for gate in self._gates):
            warn(
                f'The price of "{self.name}" is unknown, so the money limit does not count it. '
                "Give LLM(price=...), or limit tokens instead."
            )

    async def check(self) -> None:
        """Raises Stop if the call may not make another attempt."""
        if self.scope is not None:
            await self._gates[0].pace()
            await self._gates[0].saved()
            self._gates[0].check(self.scope, spends=True, counts=False)


Perform = Callable[[Call], Awaitable[Any]]


async def through_gate(kind: str, name: str, request: Any, perform: Perform, slot: Slot | None = None) -> Any:
    """Performs a call once per run. `request` and the result are JSON values. Limits are checked inside `slot`."""
    scope = current.get()
    slot = slot or contextlib.nullcontext()
    if scope is not None:
        return await scope.turn.gate.call(scope, kind, name, request, perform, slot)
    async with slot:
        return await perform(Call(None, 0, name))


def last_key() -> str | None:
    """The key of the call that this task has just made, for `NoUsableReply`."""
    scope = current.get()
    return Record.last_key(scope) if scope else None


class NoUsableReply(ModelError):
    """The model answered, but not as asked. If this fails a turn, a resumed run makes the calls of `keys` anew."""

    def __init__(self, message: str, keys: list[str | None]) -> None:
        super().__init__(message)
        self.keys = [key for key in keys if key]


def warn(text: str) -> None:
    """Logs a warning; in a run, once, and as an event too."""
    scope = current.get()
    if scope is None:
        logger.warning("{}", text)
    else:
        scope.turn.gate.warn(text)

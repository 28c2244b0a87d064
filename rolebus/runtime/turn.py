"""One reaction of one role, and the way for code inside it to find it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rolebus.events import Ending
from rolebus.runtime.mailbox import Mailbox, count_given
from rolebus.schema import Message, StopReason

if TYPE_CHECKING:
    from rolebus.runtime.gate import Gate
    from rolebus.runtime.protocols import Router


class Stop(BaseException):
    """Unwinds a turn at a limit or a wait. `gate` belongs to the run that has to stop."""

    def __init__(self, reason: StopReason, detail: str, gate: Gate) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.gate = gate
        self.output: str | None = None


class Turn:
    __slots__ = (
        "_box",
        "_drained",
        "_tally",
        "actions",
        "closed",
        "ending",
        "flying",
        "gate",
        "iterations",
        "number",
        "outbox",
        "player",
        "role",
        "round",
        "router",
        "sequence",
        "served",
        "stop",
        "undo",
    )

    def __init__(self, gate: Gate, router: Router, box: Mailbox) -> None:
        self.gate = gate
        self.router = router
        self.player = box.player
        self.role = box.player.name
        self.round = box.round
        self.number = box.turns
        self.sequence = box.sequence
        self._box = box
        self._tally: tuple[dict[str, int], int] | None = None
        self.outbox: list[Message] = []
        self.ending: Ending | None = None
        # Set when a Stop is raised, so that catching it changes nothing.
        self.stop: Stop | None = None
        self.closed = False
        # How many actions it has started, and whether it has been given a recorded reply.
        self.actions = 0
        self.served = False
        self.iterations = 0
        self.flying: dict[object, asyncio.Task[Any] | None] | None = None
        self.undo: list[Callable[[], None]] | None = None
        self._drained: asyncio.Event | None = None

    def next_id(self) -> str:
        self.sequence += 1
        return f"{self.round}:{self.role}:{self.sequence}"

    def given(self) -> dict[str, int]:
        """How many messages the role has sent to each name. It counts on a copy, since the turn may be rolled back."""
        given, counted = self._tally or (dict(self._box.given), 0)
        for message in self.outbox[counted:]:
            count_given(given, message)
        self._tally = given, len(self.outbox)
        return given

    def halt(self, stop: Stop) -> Stop:
        """Marks this turn unfinished, and each turn around it up to the run that stops."""
        if self.stop is None or self.stop.reason is StopReason.WAITING:
            self.stop = stop
        if stop.gate is not self.gate and self.gate.outer is not None:
            self.gate.outer.turn.halt(stop)
        return stop

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """Work that the turn sees to its end, even if the code that started it has moved on."""
        if self.flying is None:
            self.flying = {}
        self.flying[ticket := object()] = asyncio.current_task()
        try:
            yield
        finally:
            del self.flying[ticket]
            if not self.flying and self._drained is not None:
                self._drained.set()

    async def drain(self, cancel: bool) -> None:
        self._drained = asyncio.Event()
        try:
            if not cancel:
                await self._drained.wait()
        finally:
            tasks = {task for task in (self.flying or {}).values() if task is not None}
            for task in tasks:
                task.cancel()
            if tasks:
                await self._drained.wait()


class Scope:
    """Where in a turn code is running: at its top, or in the step of an `action` that `parent` started."""

    __slots__ = ("action", "parent", "step", "turn")

    def __init__(self, turn: Turn, step: int | None, action: Any = None, parent: Scope | None = None) -> None:
        self.turn = turn
        self.step = step
        self.action = action
        self.parent = parent

    def actions(self) -> Iterator[Any]:
        """The enclosing actions of this turn, innermost first."""
        scope = self
        while scope.parent is not None:
            yield scope.action
            scope = scope.parent

    def outwards(self) -> Iterator[Scope]:
        """This scope, then for a run inside a turn the scope that started it, and so on."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.turn.gate.outer


current: ContextVar[Scope | None] = ContextVar("rolebus_scope", default=None)

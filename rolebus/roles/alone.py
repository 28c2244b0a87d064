"""`role.run()`: a team of one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping

from rolebus.errors import RunFailed, UsageError
from rolebus.ledger.memory import MemoryJournal
from rolebus.roles.seat import Seat
from rolebus.runtime.engine import DEFAULT_ROUNDS, Run, Terms, new_run_id
from rolebus.runtime.limits import Limits
from rolebus.runtime.turn import current
from rolebus.schema import Message, StopReason


class _Alone:
    """Routes to one role. What it sends to others is returned to the caller instead."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat

    def player(self, name: str) -> Seat:
        return self._seat

    def players(self) -> Iterable[Seat]:
        return [self._seat]

    def rank(self, name: str) -> int:
        return 0

    def resolve(self, message: Message, sender: str, given: Callable[[], Mapping[str, int]]) -> Message:
        """Any address is left as it is, so that a team's role can be tried on its own."""
        return message

    def recipients(self, message: Message, sender: str) -> Iterable[tuple[str, bool]]:
        return [(self._seat.name, True)] if not sender or self._seat.name in message.send_to else []


async def run_alone(seat: Seat, messages: list[Message]) -> Message | None:
    scope = current.get()
    if scope is not None and any(at.turn.player is seat for at in scope.outwards()):
        raise UsageError(f"{seat.name} called its own run() inside its turn. Send a message to <self> instead.")
    loop = asyncio.get_running_loop()
    if seat.queue is None or seat.queue[0] is not loop:
        seat.queue = loop, asyncio.Lock()
    async with seat.queue[1]:
        posts, seat.waiting = [*seat.waiting, *messages], []
        env = seat.rc.env
        terms = Terms(max_rounds=DEFAULT_ROUNDS, limits=Limits(max_iterations=None) if scope else Limits(), posts=posts)
        if env is not None:
            terms.setting, terms.llm = env.desc, env._host.llm
        run = Run(new_run_id(), _Alone(seat), MemoryJournal())
        seat.alone = True
        try:
            result = await run.advance(terms)
        finally:
            seat.alone = False
    if result.stop_reason not in (StopReason.COMPLETED, StopReason.MAX_ROUNDS):
        advice = " Use a Team to give it an answer later." if result.stop_reason is StopReason.WAITING else ""
        raise RunFailed(f"{seat.name} stopped as {result.stop_reason}: {result.error}{advice}", result)
    return run.bus.last_said()

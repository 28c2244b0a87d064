"""`role.run()`: a team of one."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace

from rolebus.errors import RunFailed, UsageError
from rolebus.ledger.memory import MemoryJournal
from rolebus.roles.attributes import Attributes
from rolebus.roles.runner import RoleRunner
from rolebus.runtime.context import current_scope
from rolebus.runtime.options import Limits, RunOptions
from rolebus.runtime.project import read_project
from rolebus.runtime.run import Run, new_run_id
from rolebus.schema import Message, StopReason


class _RouterOfOne:
    """What the role sends to others is returned to the caller instead."""

    attributes = Attributes(SimpleNamespace())
    world = None

    def __init__(self, runner: RoleRunner) -> None:
        self._runner = runner

    def runner(self, name: str) -> RoleRunner:
        return self._runner

    def runners(self) -> Iterable[RoleRunner]:
        return [self._runner]

    def rank(self, name: str) -> int:
        return 0

    def resolve(self, message: Message, sender: str, sent: Callable[[], Mapping[str, int]]) -> Message:
        """Any address is left as it is, so that a team's role can be tried on its own."""
        return message

    def recipients(self, message: Message, sender: str) -> Iterable[tuple[str, bool]]:
        return [(self._runner.name, True)] if not sender or self._runner.name in message.send_to else []


async def run_alone(runner: RoleRunner, messages: list[Message]) -> Message | None:
    scope, loop, env = current_scope(), asyncio.get_running_loop(), runner.rc.env
    if scope is not None and any(at.turn.role is runner.role for at in scope.outwards()):
        raise UsageError(f"{runner.name} called its own run() inside its turn. Send a message to <self> instead.")
    if runner.lock is None or runner.lock[0] is not loop:
        runner.lock = loop, asyncio.Lock()
    async with runner.lock[1]:
        posts, runner.inbox = [*runner.inbox, *(env.take_posts(runner.name) if env else ()), *messages], []
        # Inside a turn, its tool loops have the limit of the run around it.
        options = RunOptions(
            posts=posts, is_alone=True, limits=Limits(max_iterations=None) if scope else read_project().under(Limits())
        )
        if env is not None:
            options = options.replace(setting=env.desc, llm=env.run_driver.llm)
        run, runner.alone = Run(new_run_id(), _RouterOfOne(runner), MemoryJournal()), True
        try:
            result = await run.advance(options)
        finally:
            runner.alone = False
    if result.stop_reason not in (StopReason.COMPLETED, StopReason.MAX_ROUNDS):
        advice = " Use a Team to give it an answer later." if result.stop_reason is StopReason.WAITING else ""
        raise RunFailed(f"{runner.name} stopped as {result.stop_reason}: {result.error}{advice}", result)
    return run.state.last_said()

"""Keeps the run of a gateway request whose client has timed out, for that client's next try."""

import asyncio
import contextlib

from rolebus.runtime.run import new_run_id
from rolebus.serve.runner import ActiveRun, Runner
from rolebus.serve.targets import Served

# OpenAI's SDKs pause for at most 8 seconds between tries.
_KEPT_SECONDS = 10
_LOOKS = 25


class RequestedRun:
    """A run for a request. Its start goes on when the client leaves, so that a resend can join that too."""

    def __init__(self, runner: Runner, target: Served, idea: str) -> None:
        self.id, self._stack = new_run_id(), contextlib.ExitStack()
        self.live = self._stack.enter_context(runner.listening(self.id))
        self.started = asyncio.create_task(runner.start(target, self.id, idea=idea, gateway=True))

    def close(self) -> None:
        """Cancels it, unless it has ended."""

        def cancel(started: asyncio.Task[ActiveRun]) -> None:
            if not started.cancelled() and started.exception() is None:
                started.result().team.cancel()

        self._stack.close()
        self.started.add_done_callback(cancel)


class Resends:
    """The SDKs number their tries, and send no key. So a resend is known by its body and a higher number.

    Only a run that has lost its client can be joined: equal requests at once are not one request.
    """

    def __init__(self) -> None:
        self._kept: dict[RequestedRun, tuple[bytes, int]] = {}

    def keep(self, run: RequestedRun, body: bytes, attempt: int) -> None:
        self._kept[run] = sent = body, attempt

        def expire() -> None:
            if self._kept.get(run) is sent:
                del self._kept[run]
                run.close()

        asyncio.get_running_loop().call_later(_KEPT_SECONDS, expire)

    async def take(self, body: bytes, attempt: int) -> RequestedRun | None:
        # A server that was held up reads both tries at once, and may not have seen yet that the first has left.
        for _ in range(_LOOKS if attempt else 0):
            for run, (earlier_body, earlier_attempt) in self._kept.items():
                if earlier_attempt < attempt and earlier_body == body:
                    del self._kept[run]
                    return run
            await asyncio.sleep(0.02)
        return None

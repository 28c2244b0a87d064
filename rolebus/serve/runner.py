"""Plays the server's runs, on a thread of their own, so that a role which blocks does not stop the page."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, TypeVar

from rolebus.environment.host import Order
from rolebus.errors import RunFailed
from rolebus.events import Event, MessagePublished, RunResumed, RunStarted, TextDelta
from rolebus.logs import logger
from rolebus.runtime.engine import Terms
from rolebus.runtime.gate import describe
from rolebus.runtime.limits import Limits
from rolebus.runtime.result import Result
from rolebus.serve.library import Library
from rolebus.serve.responses import Refusal
from rolebus.serve.targets import Served, launch_of
from rolebus.team import Team
from rolebus.text import printable, suggestion

T = TypeVar("T")

# How many of the newest runs a server looks at when it starts.
_RECOVERED = 1000
_BACKLOG = 10_000
_UNWINDING_SECONDS = 3


def stopping() -> Refusal:
    return Refusal(503, "stopping", "The server is stopping.")


class Playing:
    """A run under way, as its hook. `begun` is set once it is in the ledger."""

    def __init__(self, run_id: str, team: Team, tell: Callable[[str, Event], None]) -> None:
        self.run_id, self.team, self._tell = run_id, team, tell
        self._home = asyncio.get_running_loop()
        self.begun = asyncio.Event()
        self.outcome: asyncio.Future[Result] = self._home.create_future()

    def on_run_started(self, event: RunStarted | RunResumed) -> None:
        # The commit follows before the run next yields.
        asyncio.get_running_loop().call_soon(self._home.call_soon_threadsafe, self.begun.set)

    on_run_resumed = on_run_started

    def on_text_delta(self, event: TextDelta | MessagePublished) -> None:
        with contextlib.suppress(RuntimeError):
            self._home.call_soon_threadsafe(self._tell, self.run_id, event)

    on_message_published = on_text_delta


class Runner:
    def __init__(self, library: Library, max_runs: int) -> None:
        self.targets = library.targets
        self.playing: dict[str, Playing] = {}
        self.closing = False
        self._library, self._max_runs = library, max_runs
        self._listeners: dict[str, list[asyncio.Queue[Event]]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def there(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Does it on the runs' loop."""
        if self._loop is None:
            loop = self._loop = asyncio.new_event_loop()

            def run() -> None:
                with asyncio.Runner(loop_factory=lambda: loop):
                    loop.run_forever()

            threading.Thread(target=run, name="rolebus-runs", daemon=True).start()
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self.closing = False
        # The first call would otherwise hold up every run while it imports the client.
        importlib.import_module("openai")
        recovering = asyncio.create_task(self._recover())
        try:
            yield
        finally:
            recovering.cancel()
            self.close()
            ending: list[asyncio.Future[Any]] = [recovering, *(p.outcome for p in self.playing.values())]
            await asyncio.wait(ending, timeout=_UNWINDING_SECONDS)
            if (loop := self._loop) is not None:
                self._loop = None
                loop.call_soon_threadsafe(loop.stop)

    def close(self) -> None:
        """Leaves the runs as interrupted, for the next server to go on with."""
        self.closing = True
        for playing in list(self.playing.values()):
            playing.team.env._host.abandon()

    async def _recover(self) -> None:
        for row in reversed(await asyncio.to_thread(self._library.listing, _RECOVERED) if self.targets else []):
            if row["status"] == "interrupted":
                while len(self.playing) >= self._max_runs:
                    await asyncio.sleep(0.2)
                try:
                    await self._take_up(row["run_id"])
                except Exception as error:
                    # A target's own code can raise, and the other runs must still go on.
                    logger.error("The run {} cannot go on. {}", row["run_id"], printable(describe(error)))

    async def _take_up(self, run_id: str) -> None:
        launch = launch_of(await asyncio.to_thread(self._library.events, run_id))
        # Nobody is left to read the answer to a request of the gateway.
        if launch.get("served") in self.targets and not launch.get("gateway"):
            await self.resume(run_id)
            logger.info("The run {} goes on.", run_id)

    def named(self, name: str, code: str = "no_such_target") -> Served:
        if name not in self.targets:
            known = suggestion(name[:200], self.targets) or f" There is: {', '.join(self.targets) or 'nothing'}."
            raise Refusal(404, code, f'"{name[:200]}" is not served here.{known}')
        return self.targets[name]

    def target_for(self, history: list[Event]) -> Served:
        if (name := self._library.target_of(history)) is None:
            raise Refusal(409, "not_served", "This server does not have that run's team. Use the command line for it.")
        return self.targets[name]

    def check_room(self) -> None:
        if self.closing:
            raise stopping()
        if len(self.playing) >= self._max_runs:
            raise Refusal(429, "too_many_runs", f"The server plays {self._max_runs} runs at once, and is full.")

    def team_of(self, target: Served) -> Team:
        team = target.build()
        team.env._host.ledger = self._library.ledger
        return team

    async def resume(self, run_id: str, **arguments: Any) -> Playing:
        if (playing := self.playing.get(run_id)) is not None:
            # Its stop may be in the ledger a moment before it has ended here.
            await asyncio.wait([playing.outcome], timeout=1)
        history = await asyncio.to_thread(self._library.events, run_id)
        target = self.target_for(history)
        if run_id not in self.playing and await asyncio.to_thread(self._library.ledger.running, run_id):
            raise Refusal(409, "running", "Another process is playing the run. Wait until it stops, or cancel it.")
        limits, rounds = target.limits_after(history), target.rounds_after(history)
        return await self.start(target, run_id, limits=limits, n_round=rounds, **arguments)

    async def start(
        self, target: Served, run_id: str, *, limits: Limits | None = None, gateway: bool = False, **arguments: Any
    ) -> Playing:
        """Returns once the run is in the ledger, and raises what kept it from starting."""
        if run_id in self.playing:
            raise Refusal(409, "running", "The run is still running. Wait until it has stopped, or cancel it.")
        self.check_room()
        team = self.team_of(target)
        playing = self.playing[run_id] = Playing(run_id, team, self._tell)

        def adjust(terms: Terms, order: Order) -> None:
            # A run keeps its recorded rounds until it has used them up.
            terms.attended, order.default_rounds = False, True
            terms.launch = (team._launch or {}) | {"served": target.name, "gateway": gateway}

        team.hooks, team._adjust, team.limits = [*team.hooks, playing], adjust, limits or team.limits
        team.session = None if gateway else team.session
        playing.outcome = self.there(self._play(team, run_id, target.arguments | arguments))
        playing.outcome.add_done_callback(lambda _: self._ended(playing))
        await playing.begun.wait()
        if playing.outcome.done():
            playing.outcome.result()
        return playing

    async def _play(self, team: Team, run_id: str, arguments: dict[str, Any]) -> Result:
        try:
            return await team.run(run_id=run_id, **arguments)
        except RunFailed as failure:
            if self.closing:
                raise stopping() from None
            logger.error("The run {} failed. {}", run_id, printable(str(failure)))
            result: Result = failure.result
            return result

    def _ended(self, playing: Playing) -> None:
        del self.playing[playing.run_id]
        playing.begun.set()
        # Marks it as seen. Whoever waits for the run still gets it.
        _ = playing.outcome.cancelled() or playing.outcome.exception()

    def _tell(self, run_id: str, event: Event) -> None:
        for queue in self._listeners.get(run_id, ()):
            with contextlib.suppress(asyncio.QueueFull):
                queue.put_nowait(event)

    @contextlib.contextmanager
    def listening(self, run_id: str) -> Iterator[asyncio.Queue[Event]]:
        """The text and messages of a run, while it is played here. A reader that falls behind misses some."""
        self._listeners.setdefault(run_id, []).append(queue := asyncio.Queue[Event](_BACKLOG))
        try:
            yield queue
        finally:
            self._listeners[run_id].remove(queue)
            if not self._listeners[run_id]:
                del self._listeners[run_id]

    @property
    def listeners(self) -> int:
        return sum(map(len, self._listeners.values()))

"""Runs the server's teams, on a thread of their own, so that a role which blocks does not stop the page."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import importlib
import itertools
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

from rolebus.errors import RunFailed, describe
from rolebus.events import Event, MessagePublished, OptionsSet, RunResumed, RunStarted, StepFinished, TextDelta
from rolebus.logs import logger
from rolebus.runtime.options import DEFAULT_ROUNDS
from rolebus.runtime.result import Result
from rolebus.runtime.state import RunState
from rolebus.serve.reader import RunReader
from rolebus.serve.responses import Refusal
from rolebus.serve.targets import Served, launch_of, people_of
from rolebus.team import Team
from rolebus.text import printable, suggestion

T = TypeVar("T")

# How many of the newest runs a server looks at when it starts.
_RECOVERED = 1000
_BACKLOG = 10_000
_SHUTDOWN_SECONDS = 3


def stopping() -> Refusal:
    return Refusal(503, "stopping", "The server is stopping.")


class ActiveRun:
    """A run under way, as its hook. `begun` is set once it is in the ledger."""

    def __init__(self, run_id: str, team: Team, notify: Callable[[str, Event], None]) -> None:
        self.run_id, self.team, self._notify = run_id, team, notify
        self._server_loop = asyncio.get_running_loop()
        self._pieces: dict[int, list[TextDelta]] = {}
        self.begun = asyncio.Event()
        self.outcome: asyncio.Future[Result] = self._server_loop.create_future()

    def on_run_started(self, event: RunStarted | RunResumed) -> None:
        # The commit follows before the run next yields.
        asyncio.get_running_loop().call_soon(self._server_loop.call_soon_threadsafe, self.begun.set)

    on_run_resumed = on_run_started

    def on_text_delta(self, event: TextDelta | MessagePublished | StepFinished) -> None:
        with contextlib.suppress(RuntimeError):
            self._server_loop.call_soon_threadsafe(self._notify, self.run_id, event)

    on_message_published = on_text_delta

    def on_step_finished(self, event: StepFinished) -> None:
        if event.kind == "model":
            self.on_text_delta(event)

    def keep_text(self, event: Event) -> None:
        if type(event) is TextDelta:
            if event.restart or event.step not in self._pieces:
                self._pieces[event.step] = []
            self._pieces[event.step].append(event)
        elif type(event) is StepFinished:
            self._pieces.pop(event.step, None)

    def text_so_far(self) -> Iterator[TextDelta]:
        """The replies that are being written, for a reader who comes late."""
        for pieces in self._pieces.values():
            yield dataclasses.replace(pieces[-1], text="".join(piece.text for piece in pieces), restart=True)


class Runner:
    def __init__(self, reader: RunReader, max_runs: int) -> None:
        self.targets, self.ledger = reader.targets, reader.ledger
        self.active: dict[str, ActiveRun] = {}
        self.closing = False
        self._reader, self._max_runs = reader, max_runs
        self._listeners: dict[str, list[asyncio.Queue[Event]]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def submit(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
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
            ending: list[asyncio.Future[Any]] = [recovering, *(p.outcome for p in self.active.values())]
            await asyncio.wait(ending, timeout=_SHUTDOWN_SECONDS)
            if (loop := self._loop) is not None:
                self._loop = None
                loop.call_soon_threadsafe(loop.stop)

    def close(self) -> None:
        """Leaves the runs as interrupted, for the next server to go on with."""
        self.closing = True
        for run in list(self.active.values()):
            run.team.abandon_run()

    async def _recover(self) -> None:
        for row in reversed(await asyncio.to_thread(self._reader.listing, _RECOVERED) if self.targets else []):
            if row["status"] == "interrupted":
                while len(self.active) >= self._max_runs:
                    await asyncio.sleep(0.2)
                try:
                    await self._resume_if_served(row["run_id"])
                except Exception as error:
                    # A target's own code can raise, and the other runs must still go on.
                    logger.error("The run {} cannot go on. {}", row["run_id"], printable(describe(error)))

    async def _resume_if_served(self, run_id: str) -> None:
        launch = launch_of(RunState.of(await asyncio.to_thread(self._reader.events, run_id)))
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
        if (name := self._reader.target_of(history)) is None:
            raise Refusal(409, "not_served", "This server does not have that run's team. Use the command line for it.")
        return self.targets[name]

    def check_room(self) -> None:
        if self.closing:
            raise stopping()
        if len(self.active) >= self._max_runs:
            raise Refusal(429, "too_many_runs", f"The server takes {self._max_runs} runs at once, and is full.")

    def team_of(self, target: Served, people: list[str]) -> Team:
        team = target.team(people)
        team.run_ledger = self._reader.ledger
        return team

    def team_for(self, history: list[Event]) -> Team:
        return self.team_of(self.target_for(history), people_of(launch_of(RunState.of(history))))

    async def resume(self, run_id: str, last_event_id: int | None = None, **arguments: Any) -> ActiveRun:
        if (run := self.active.get(run_id)) is not None:
            # Its stop may be in the ledger a moment before it has ended here.
            await asyncio.wait([run.outcome], timeout=1)
        history = await asyncio.to_thread(self._reader.events, run_id)
        target = self.target_for(history)
        if run_id not in self.active and await asyncio.to_thread(self._reader.ledger.running, run_id):
            raise Refusal(409, "running", "Another process is running it. Wait until it stops, or cancel it.")
        if last_event_id not in (None, len(history)):
            raise Refusal(
                409, "changed", "The run has gone on meanwhile, so this was not sent. It may have had it already."
            )
        state = RunState.of(history)
        return await self.start(target, run_id, before=state.options, people=people_of(launch_of(state)), **arguments)

    async def start(
        self,
        target: Served,
        run_id: str,
        *,
        gateway: bool = False,
        before: OptionsSet | None = None,
        people: Sequence[str] = (),
        limits: dict[str, Any] | None = None,
        **arguments: Any,
    ) -> ActiveRun:
        """Returns once the run is in the ledger, and raises what kept it from starting."""
        if run_id in self.active:
            raise Refusal(409, "running", "The run is still running. Wait until it has stopped, or cancel it.")
        self.check_room()
        team, own = self.team_of(target, [*people]), target.own_limits(before, limits or {})
        held = {name: min(value, target.limits.get(name, value)) for name, value in own.items()}
        team.limits = team.limits.updated(**target.limits | held)
        run = self.active[run_id] = ActiveRun(run_id, team, self._notify)

        arguments = target.arguments | arguments
        launch = (team.base_options.launch or {}) | {"served": target.name, "gateway": gateway}
        launch |= {"humans": [*people], "limits": own}
        # As a default, so that a resumed run keeps its own rounds until it has used them up.
        rounds = arguments.pop("n_round", team.base_options.default_rounds)
        team.configure(attended=False, launch=launch, default_rounds=rounds)
        if before is not None:
            # The run has its idea, which may not be the one that the target gave to `run_project`.
            team.configure(idea=None)
        team.hooks = [*team.hooks, run]
        # Callers must not see each other's conversations.
        team.session = None
        run.outcome = self.submit(self._run(target, team, run_id, arguments))
        run.outcome.add_done_callback(lambda _: self._ended(run))
        await run.begun.wait()
        if run.outcome.done():
            run.outcome.result()
        return run

    async def _run(self, target: Served, team: Team, run_id: str, arguments: dict[str, Any]) -> Result:
        if "idea" in arguments:
            team.workspace = await asyncio.to_thread(target.new_workspace, run_id) or team.workspace
        try:
            return await team.run(DEFAULT_ROUNDS, run_id=run_id, **arguments)
        except RunFailed as failure:
            if self.closing:
                raise stopping() from None
            result: Result = failure.result
            if result.stop_reason == "error":
                logger.error("The run {} failed. {}", run_id, printable(str(failure)))
            return result

    def _ended(self, run: ActiveRun) -> None:
        del self.active[run.run_id]
        run.begun.set()
        # Marks it as seen. Whoever waits for the run still gets it.
        _ = run.outcome.cancelled() or run.outcome.exception()

    def _notify(self, run_id: str, event: Event) -> None:
        if (run := self.active.get(run_id)) is not None:
            run.keep_text(event)
        for queue in self._listeners.get(run_id, ()):
            with contextlib.suppress(asyncio.QueueFull):
                queue.put_nowait(event)

    @contextlib.contextmanager
    def listening(self, run_id: str) -> Iterator[asyncio.Queue[Event]]:
        """The text and messages of a run, while it runs here. A reader that falls behind misses some."""
        self._listeners.setdefault(run_id, []).append(queue := asyncio.Queue[Event](_BACKLOG))
        for text in itertools.islice(self.active[run_id].text_so_far() if run_id in self.active else (), _BACKLOG):
            queue.put_nowait(text)
        try:
            yield queue
        finally:
            self._listeners[run_id].remove(queue)
            if not self._listeners[run_id]:
                del self._listeners[run_id]

    @property
    def listeners(self) -> int:
        return sum(map(len, self._listeners.values()))

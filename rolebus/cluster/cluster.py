"""`Cluster`: submits runs, and works on them."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from rolebus.cluster.activity import RunActivity, built_team
from rolebus.cluster.resumption import Resumption
from rolebus.cluster.workflow import ACTIVITY, WAKE, WORKFLOW, RunWorkflow
from rolebus.errors import RunFailed, TransportError, UsageError
from rolebus.events import Event, RoundStarted, RunQueued, RunStopped
from rolebus.files.attachments import Attachments, as_attachments
from rolebus.logs import logger
from rolebus.runs import Runs, RunSummary
from rolebus.runs.arguments import Until
from rolebus.runs.attaching import NO_MESSAGE, read_files
from rolebus.runs.resume import checked_run_id
from rolebus.runs.summary import summarise
from rolebus.runtime.options import DEFAULT_ROUNDS, Limits, round_count
from rolebus.runtime.state import RunState
from rolebus.runtime.threads import in_thread
from rolebus.schema import Message
from rolebus.team import Team

_POLLS = 25
_TIMEOUT = timedelta(seconds=15)


class Cluster:
    """The runs of one team: a ledger that all machines reach, and a task queue on Temporal.

    Args:
        ledger: A postgresql:// URL, or on one machine a SQLite file.
        queue: The name of the task queue. It is needed to submit and to work.
        temporal: host:port. Without it, and for the namespace, TLS and an API key, Temporal's own settings hold.
        heartbeat_seconds: A worker that is silent for this long loses the runs that were submitted with that value.
    """

    def __init__(
        self,
        ledger: str | os.PathLike[str],
        *,
        queue: str | None = None,
        temporal: str | None = None,
        heartbeat_seconds: float = 20,
    ) -> None:
        if queue is not None and not (
            isinstance(queue, str) and queue.strip() and queue.isprintable() and len(queue) <= 200
        ):
            raise UsageError(f"A queue's name is up to 200 printable characters; got {queue!r}.")
        if not (isinstance(heartbeat_seconds, int | float) and 1 <= heartbeat_seconds <= 86_400):
            raise UsageError(f"The heartbeat is from 1 to 86,400 seconds; got {heartbeat_seconds!r}.")
        self.runs = Runs(ledger)
        self._queue, self._heartbeat = queue, float(heartbeat_seconds)
        self._settings = ClientConfig.load_client_connect_config()
        self._settings["target_host"] = temporal or self._settings.get("target_host") or "localhost:7233"
        self._client: Client | None = None

    @contextlib.asynccontextmanager
    async def _temporal(self, advice: str = "") -> AsyncIterator[Client]:
        where = f"Cannot use Temporal at {self._settings['target_host']}"
        try:
            async with asyncio.timeout(_TIMEOUT.total_seconds()):
                self._client = self._client or await Client.connect(**self._settings)
        except (RuntimeError, ValueError, TimeoutError) as error:
            cause = "the connection was refused" if "ConnectionRefused" in str(error) else str(error)[:300]
            raise TransportError(f"{where}: {cause or 'it does not answer'}. Is it running?") from None
        try:
            yield self._client
        except RPCError as error:
            raise TransportError(f"{where}: {error.message.rstrip('.')}.{advice}") from None

    def _own_queue(self) -> str:
        if self._queue is None:
            raise UsageError('Name the queue of this team, as in Cluster(ledger, queue="debate").')
        return self._queue

    async def _history(self, run_id: str) -> list[Event]:
        return await in_thread(lambda: self.runs.events(run_id))

    async def submit(
        self,
        team: Team,
        idea: str | Message = "",
        send_to: Any = "",
        *,
        run_id: str | None = None,
        n_round: int | None = DEFAULT_ROUNDS,
        attachments: Attachments = None,
    ) -> str:
        """Records the start of a run under the team's limits, queues it, and returns its id. No role acts here.

        The other arguments are those of `Team.run`. The same `run_id` again starts nothing new.
        """

        def unless_begun(history: list[Any]) -> None:
            if history:
                raise _Begun

        twin = team.twin_team()
        twin.run_ledger, twin.remote_transport, twin.hooks = self.runs.store, None, []
        twin.configure(more_rounds=0, portable=True, check_history=unless_begun)
        first = Resumption(queue=self._own_queue(), heartbeat_seconds=self._heartbeat)
        run_id = checked_run_id(run_id)

        def unless_taken_up(history: list[Event]) -> list[Event]:
            return [] if any(type(event) in (RunQueued, RoundStarted) for event in history) else first.events(history)

        # Without Temporal, nothing is recorded.
        async with self._temporal():
            try:
                await twin.run(n_round, idea, send_to, run_id=run_id, attachments=attachments)
            except (_Begun, RunFailed) as error:
                # Another submitter of the same id may have taken it over.
                if not await in_thread(lambda: self.runs.store.commits(run_id)):
                    raise error.__cause__ or error from None
        await self._queue_up(run_id, unless_taken_up)
        return run_id

    async def resume(
        self,
        run_id: str,
        *,
        answers: Mapping[str, str] | str | None = None,
        follow_up: str | None = None,
        attachments: Attachments = None,
        ask_again: bool = False,
        limits: Limits | None = None,
        n_round: int | None = None,
    ) -> None:
        """Queues a stopped run again, where it was before. It needs no team.

        `limits` and `n_round` change those that they name. The other arguments are those of `Team.run`.
        """
        resumption = Resumption(answers=answers, follow_up=follow_up, ask_again=ask_again, limits=limits or Limits())
        resumption.max_rounds = round_count("n_round", n_round)
        resumption.attachments = as_attachments(attachments)
        await self.queue_again(run_id, resumption)

    async def queue_again(self, run_id: str, resumption: Resumption) -> None:
        history = await self._history(run_id)
        if resumption.attachments and not resumption.follow_up:
            raise UsageError(NO_MESSAGE)
        resumption.attached = await read_files(resumption.attachments, state := RunState.of(history))
        if state.queued is None:
            resumption.queue, resumption.heartbeat_seconds = resumption.queue or self._queue, self._heartbeat
        running = await in_thread(lambda: self.runs.store.running(run_id))
        if resumption.events(history) and running:
            raise UsageError(f'The run "{run_id}" is running. Wait until it has stopped, or cancel it.')
        await self._queue_up(run_id, resumption.events)

    async def _queue_up(self, run_id: str, decide: Callable[[list[Event]], list[Event]]) -> None:
        """The ledger first, so that a crash in between leaves a run that can be queued again."""
        async with self._temporal(f' The run "{run_id}" is recorded; resume it to queue it.') as client:
            await in_thread(lambda: self.runs.store.amend(run_id, decide))
            history = await self._history(run_id)
            if type(history[-1]) is not RunStopped and (place := RunState.of(history).queued) is not None:
                await client.start_workflow(
                    WORKFLOW,
                    args=[run_id, place.heartbeat_seconds],
                    id=f"{place.queue}/{run_id}",
                    task_queue=place.queue,
                    start_signal=WAKE,
                    rpc_timeout=_TIMEOUT,
                )

    async def wait(self, run_id: str) -> RunSummary:
        """Returns when the run has stopped, for any reason. With no worker on the queue, that is never."""
        stranded = 0
        while type((history := await self._history(run_id))[-1]) is not RunStopped:
            place = RunState.of(history).queued
            if place is None or stranded > _POLLS:
                raise UsageError(f'The run "{run_id}" has not stopped, but Temporal does not have it. Resume it.')
            await asyncio.sleep(0.2 * bool(stranded))
            async with self._temporal(f' The run "{run_id}" goes on without this.') as client:
                try:
                    await client.get_workflow_handle(f"{place.queue}/{run_id}").result()
                except WorkflowFailureError as error:
                    cause = getattr(error.cause, "cause", None) or error.cause
                    raise TransportError(f'Temporal has given up the run "{run_id}": {cause}') from None
                except RPCError as error:
                    if error.status is not RPCStatusCode.NOT_FOUND:
                        raise
            stranded += 1
        # The worker lets go a moment after it has recorded the stop, and only then can the run be resumed.
        for _ in range(_POLLS):
            if not await in_thread(lambda: self.runs.store.running(run_id)):
                break
            await asyncio.sleep(0.05)
        return await in_thread(lambda: summarise(history, running=False))

    async def cancel(self, run_id: str) -> None:
        """Stops a run, at work or in the queue. It can still be resumed."""
        await in_thread(lambda: self.runs.cancel(run_id))

    async def work(self, team: Team | Callable[[], Team], *, concurrency: int = 20, until: Until | None = None) -> None:
        """Works on queued runs until it is cancelled.

        Args:
            team: A team, which is copied for each run, or a function that builds one.
            concurrency: The most runs at once.
            until: As for `Team.run`.
        """
        build = team.twin_team if isinstance(team, Team) else team
        if not isinstance(concurrency, int) or concurrency < 1:
            raise UsageError(f"concurrency must be a whole number of at least 1; got {concurrency!r}.")
        built_team(build)
        queue = self._own_queue()
        # An unusable ledger is reported now, not with each run.
        self.runs.store.running("")

        @activity.defn(name=ACTIVITY)
        async def advance(run_id: str) -> None:
            await RunActivity(until, self.runs.store, run_id).run(build)

        async with self._temporal() as client:
            worker = Worker(
                client,
                task_queue=queue,
                workflows=[RunWorkflow],
                activities=[advance],
                workflow_runner=UnsandboxedWorkflowRunner(),
                max_concurrent_activities=concurrency,
                # A cached workflow would wait for the very worker that has died.
                max_cached_workflows=0,
                max_heartbeat_throttle_interval=timedelta(seconds=1),
                disable_eager_activity_execution=True,
            )
            logger.info('Working on the queue "{}", with the ledger {}.', queue, self.runs.store.location)
            try:
                await worker.run()
            except RuntimeError as error:
                raise TransportError(
                    f"Temporal has stopped this worker: {str(error.__cause__ or error)[:400]}"
                ) from None


class _Begun(Exception):
    """The run is in the ledger already."""

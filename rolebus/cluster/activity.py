"""A worker's part of one run: from where the ledger stands until the run stops, or is lost to another worker."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import monotonic

from temporalio import activity
from temporalio.exceptions import ApplicationError

from rolebus.errors import LedgerError, RunFailed, UsageError, describe
from rolebus.events import Event, RunStopped
from rolebus.ledger.stored import StoredLedger
from rolebus.logs import logger
from rolebus.runs.arguments import Until
from rolebus.runs.browse import stop_events
from rolebus.runtime.options import DEFAULT_ROUNDS, Limits
from rolebus.runtime.threads import in_thread
from rolebus.schema import StopReason
from rolebus.team import Team
from rolebus.text import printable

_SHUTDOWN_SECONDS = 5
_TRIES = 30


class _AlreadyStopped(Exception):
    """The run was cancelled in the queue, or an earlier try saw it to its end."""


def built_team(build: Callable[[], Team]) -> Team:
    if not callable(build) or not isinstance(team := build(), Team):
        raise UsageError("A worker needs a Team, or a function that returns one.")
    if team.remote_transport is not None:
        raise UsageError("A room holds one run at a time, so a worker's team cannot have a broker.")
    return team


class RunActivity:
    def __init__(self, until: Until | None, ledger: StoredLedger, run_id: str) -> None:
        self._until, self._ledger, self._run_id = until, ledger, run_id
        info = activity.info()
        self._attempt = info.attempt
        self._timeout = info.heartbeat_timeout.total_seconds() if info.heartbeat_timeout else 60
        self._last_heartbeat = monotonic()
        self._abandoned = False

    async def run(self, build: Callable[[], Team]) -> None:
        """Roles get a thread and a loop of their own, so that one which blocks does not stop the heartbeat."""
        try:
            team = built_team(build)
        except (Exception, SystemExit) as error:
            cause = f"Building its team raised {describe(error)}"
            return await in_thread(lambda: self._refuse(cause))
        done = in_thread(lambda: asyncio.run(self._advance(team)))
        try:
            while not done.done():
                self._unless_lost()
                self._last_heartbeat = monotonic()
                activity.heartbeat()
                await asyncio.wait([done], timeout=min(self._timeout / 4, 1))
            done.result()
        except LedgerError as error:
            logger.warning("{} The run {} is left to the next worker.", printable(str(error)), self._run_id)
            raise ApplicationError("The worker lost the run.", type="LedgerError") from None
        finally:
            if not done.done():
                self._abandoned = True
                team.abandon_run()
                done.add_done_callback(lambda _: done.exception())
                await asyncio.wait([done], timeout=_SHUTDOWN_SECONDS)

    def _unless_lost(self) -> None:
        if self._abandoned or monotonic() - self._last_heartbeat > self._timeout:
            raise LedgerError("This worker has missed its heartbeat, or is stopping.")

    def _check_history(self, history: list[Event]) -> None:
        self._unless_lost()
        self._unless_stopped(history)

    def _unless_stopped(self, history: list[Event]) -> None:
        last = history[-1] if history else None
        # An error that a retry finds may be the ledger's own.
        if type(last) is RunStopped and not (self._attempt > 1 and last.stop_reason is StopReason.ERROR):
            raise _AlreadyStopped

    async def _advance(self, team: Team) -> None:
        with tempfile.TemporaryDirectory(prefix="rolebus-", ignore_cleanup_errors=True) as folder:
            team.run_ledger = self._ledger
            team.configure(portable=True, attended=False, check_history=self._check_history)
            try:
                # The run keeps the idea, the limits and the rounds that it was submitted with.
                options = team.options_for(DEFAULT_ROUNDS, "", "", run_id=self._run_id, until=self._until)
                result = await team.execute(options.replace(idea=None, limits=Limits(), workspace=Path(folder)))
            except _AlreadyStopped:
                return
            except RunFailed as failure:
                if (run := team.current_run) is not None and run.budget.failure is not None:
                    raise run.budget.failure from None
                result = failure.result
            except LedgerError:
                raise
            except Exception as error:
                self._refuse(str(error) if isinstance(error, UsageError) else describe(error))
                return
        logger.info("The run {} stopped as {}.", self._run_id, result.stop_reason)

    def _refuse(self, cause: str) -> None:
        """Says in the ledger why the run cannot go on, since another try would not help."""

        def stop(history: list[Event]) -> list[Event]:
            self._unless_stopped(history)
            return stop_events(history, StopReason.ERROR, f"A worker cannot go on with the run. {cause}")

        logger.error("{}", printable(cause))
        try:
            if known := bool(self._ledger.commits(self._run_id)):
                self._ledger.amend(self._run_id, stop)
        except _AlreadyStopped:
            return
        except UsageError:
            known = False
        if not known:
            # Another worker may have the right ledger.
            raise ApplicationError(
                "A worker's ledger lacks the run, or is damaged.", non_retryable=self._attempt >= _TRIES
            )

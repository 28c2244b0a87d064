"""`Runs`: looks into a ledger, with no team at hand. Nothing here imports or runs the user's code."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from rolebus.errors import UsageError
from rolebus.events import Event, RunStarted, RunStopped
from rolebus.files.log import ChangeLog, Undone
from rolebus.files.recorded import is_vacant
from rolebus.ledger import open_stored
from rolebus.ledger.base import no_such_run
from rolebus.runs.finding import Moment, Query, seconds_of, statuses_of
from rolebus.runs.summary import RunSummary, summarise
from rolebus.runtime.clock import time_spent
from rolebus.runtime.state import RunState
from rolebus.schema import StopReason

if TYPE_CHECKING:
    from rolebus.ledger.stored import StoredLedger
    from rolebus.runs.compare import Comparison

_CANCEL_TIMEOUT_SECONDS = 5


def stop_events(history: list[Event], reason: StopReason, why: str) -> list[Event]:
    """What stops a run from outside, unless it has ended."""
    last = history[-1]
    if type(last) is RunStopped and last.stop_reason in (StopReason.COMPLETED, StopReason.FAILED, StopReason.CANCELLED):
        return []
    pending = last.pending if type(last) is RunStopped else []
    return [RunStopped(time.time(), last.round, reason, why, pending, time_spent(history))]


class Runs:
    """The recorded runs, to read without their teams. Payloads and outputs come as plain JSON.

    Args:
        ledger: The path of a SQLite ledger, or a postgresql:// URL.
    """

    def __init__(self, ledger: str | os.PathLike[str] | StoredLedger) -> None:
        self.store = open_stored(ledger)

    def ids(self) -> list[str]:
        """The runs' ids, the newest first."""
        return self.store.run_ids()

    def events(self, run_id: str, *, requests: bool = False) -> list[Event]:
        """A run's events. With `requests`, each `StepStarted` has its whole prompt, which can be very large."""
        history = list(self.store.open(run_id).read(requests=requests, typed=False))
        if not history:
            raise no_such_run(self.store, run_id)
        return history

    def summary(self, run_id: str) -> RunSummary:
        """A run's status, output, messages and usage."""
        running = self.store.running(run_id)
        return summarise(self.events(run_id), running)

    def find(
        self,
        *,
        status: str | Collection[str] | None = None,
        session: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        words: str = "",
        limit: int | None = None,
    ) -> list[RunSummary]:
        """The runs that fit all that is given, the newest first. Only those are read whole.

        Args:
            status: One or several of the statuses that a summary has.
            session: The session's name.
            since: The earliest start: a datetime, a date, or a timedelta before now. Without a zone it is local.
            until: A time before which they started.
            words: Words that are all in the idea, in any order and letter case.
            limit: The most to give.
        """
        if not isinstance(words, str):
            raise UsageError(f'words is one text, such as "city bikes"; got {words!r}.')
        times = seconds_of(since, -math.inf), seconds_of(until, math.inf)
        query = Query(statuses_of(status), session, *times, words.casefold().split())
        if not (limit is None or (isinstance(limit, int) and limit >= 0)):
            raise UsageError(f"limit is a whole number, or None; got {limit!r}.")
        candidates = (run_id for run_id, first, last in self.store.ends() if query.may_fit(first, last))
        found = (run for run in map(self.summary, candidates) if run.status in query.statuses)
        return list(itertools.islice(found, limit))

    def compare(self, first: str, second: str) -> Comparison:
        """Where the runs with the ids `first` and `second` part, how they differ, and what each role has used."""
        from rolebus.runs.compare import compare

        return compare(self.store, first, second)

    def export(self, run_id: str) -> str:
        """The run as JSON Lines, for `Team.replay`."""
        from rolebus.ledger.export import as_lines

        commits = self.store.commits(run_id)
        if not commits:
            raise no_such_run(self.store, run_id)
        return as_lines(commits)

    def write_files(self, run_id: str, folder: str | os.PathLike[str]) -> None:
        """Puts the recorded files of the run's workspace into a new or empty `folder`."""
        root = Path(folder).expanduser()
        if not is_vacant(root):
            raise UsageError(f"{root} is not an empty folder.")
        state = RunState.of(self.events(run_id))
        state.files.write(root, Path(state.started.workspace))

    def _log(self, run_id: str, workspace: str | os.PathLike[str] | None) -> ChangeLog:
        if run_id not in self.ids() and (found := ChangeLog.latest(Path(workspace or ".").expanduser(), run_id)):
            return found
        started = self.events(run_id)[0]
        assert isinstance(started, RunStarted)
        root = Path(workspace or started.workspace).expanduser()
        if not root.is_dir():
            raise UsageError(f"The run's workspace {root} does not exist. If it has moved, name it with --workspace.")
        return ChangeLog(root, run_id, started.time)

    def diff(self, run_id: str, workspace: str | os.PathLike[str] | None = None) -> bytes:
        """What the run changed in its workspace, or else meant to, as a patch for `git apply`.

        `workspace` names the folder if it has moved, or if the run had no ledger.
        """
        return self._log(run_id, workspace).patch()

    def undo(self, run_id: str, workspace: str | os.PathLike[str] | None = None, *, force: bool = False) -> Undone:
        """Puts back the files that the run changed or deleted, and removes those that it added.

        If one of them has changed since, it raises UsageError and touches nothing. With `force` it goes ahead, and
        keeps a copy of that version.
        """
        if self.store.running(run_id):
            raise UsageError(f'The run "{run_id}" is running. Cancel it first.')
        try:
            return self._log(run_id, workspace).undo(force)
        except OSError as error:
            raise UsageError(f"Cannot undo the run: {error}. Mend that, and undo it again.") from None

    def cancel(self, run_id: str) -> None:
        """Stops a run, wherever it is running; it can still be resumed. A run that has ended stays as it is."""
        self.events(run_id)
        self.store.ask_to_stop(run_id)
        deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
        while self.store.running(run_id) and time.monotonic() < deadline:
            time.sleep(0.05)
        # A writer that does not answer loses the run, and stops at its next write.
        self.store.amend(run_id, lambda history: stop_events(history, StopReason.CANCELLED, "The run was cancelled."))

    def delete(self, run_id: str) -> None:
        """Removes a run from the ledger. Its workspace and its forks stay."""
        if run_id not in self.ids():
            raise no_such_run(self.store, run_id)
        if self.store.running(run_id):
            raise UsageError(f'The run "{run_id}" is running. Cancel it first.')
        self.store.delete(run_id)

"""`Runs`: looks into a ledger, with no team at hand. Nothing here imports or runs the user's code."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from rolebus.environment.host import no_such_run
from rolebus.environment.replaying import Difference, Replay
from rolebus.errors import UsageError
from rolebus.events import Event, RunStarted, RunStopped
from rolebus.files.log import ChangeLog, Undone
from rolebus.ledger import open_stored
from rolebus.runtime.files import is_vacant, write_files
from rolebus.runtime.restore import time_spent
from rolebus.runtime.summary import RunSummary, summarise
from rolebus.schema import StopReason

if TYPE_CHECKING:
    from rolebus.ledger.stored import StoredLedger

__all__ = ["Difference", "Replay", "RunSummary", "Runs", "Undone"]

_CANCEL_PATIENCE_SECONDS = 5


def stopped(history: list[Event], reason: StopReason, why: str) -> list[Event]:
    """What stops a run from outside, unless it has ended."""
    last = history[-1]
    if type(last) is RunStopped and last.stop_reason in (StopReason.COMPLETED, StopReason.FAILED, StopReason.CANCELLED):
        return []
    pending = last.pending if type(last) is RunStopped else []
    return [RunStopped(time.time(), last.round, reason, why, pending, time_spent(history))]


class Runs:
    """The runs in a SQLite or Postgres ledger. Payloads and outputs come as plain JSON."""

    def __init__(self, ledger: str | os.PathLike[str] | StoredLedger) -> None:
        self._ledger = open_stored(ledger)

    def ids(self) -> list[str]:
        """The newest first."""
        return self._ledger.run_ids()

    def events(self, run_id: str, *, requests: bool = False) -> list[Event]:
        """With `requests`, each call's `StepStarted` has its whole prompt, which can be far larger than the ledger."""
        history = list(self._ledger.open(run_id).read(requests=requests, typed=False))
        if not history:
            raise no_such_run(self._ledger, run_id)
        return history

    def summary(self, run_id: str) -> RunSummary:
        running = self._ledger.running(run_id)
        return summarise(self.events(run_id), running)

    def export(self, run_id: str) -> str:
        """The run as JSON Lines, for `Team.replay`."""
        from rolebus.ledger.export import as_lines

        commits = self._ledger.commits(run_id)
        if not commits:
            raise no_such_run(self._ledger, run_id)
        return as_lines(commits)

    def write_files(self, run_id: str, folder: str | os.PathLike[str]) -> None:
        """Puts the recorded files of the run's workspace into a new or empty folder."""
        root = Path(folder).expanduser()
        if not is_vacant(root):
            raise UsageError(f"{root} is not an empty folder.")
        write_files(self.events(run_id), root)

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
        if self._ledger.running(run_id):
            raise UsageError(f'The run "{run_id}" is running. Cancel it first.')
        try:
            return self._log(run_id, workspace).undo(force)
        except OSError as error:
            raise UsageError(f"Cannot undo the run: {error}. Mend that, and undo it again.") from None

    def cancel(self, run_id: str) -> None:
        """Stops a run, wherever it is running; it can still be resumed. A run that has ended stays as it is."""
        self.events(run_id)
        self._ledger.ask_to_stop(run_id)
        deadline = time.monotonic() + _CANCEL_PATIENCE_SECONDS
        while self._ledger.running(run_id) and time.monotonic() < deadline:
            time.sleep(0.05)
        # A writer that does not answer loses the run, and stops at its next write.
        self._ledger.amend(run_id, lambda history: stopped(history, StopReason.CANCELLED, "The run was cancelled."))

    def delete(self, run_id: str) -> None:
        """Removes a run from the ledger. Its workspace and its forks stay."""
        if run_id not in self.ids():
            raise no_such_run(self._ledger, run_id)
        if self._ledger.running(run_id):
            raise UsageError(f'The run "{run_id}" is running. Cancel it first.')
        self._ledger.delete(run_id)

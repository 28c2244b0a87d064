"""`EventLog`: the way by which what happens reaches the ledger, the run's state and the hooks."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from rolebus import events
from rolebus.errors import LedgerError
from rolebus.events import Event
from rolebus.ledger.base import Journal
from rolebus.runtime.hooks import Hooks
from rolebus.runtime.state import RunState

# A run inside a turn keeps these to itself. The runs around it get all others too: its steps, calls and questions.
_OWN = {
    *(events.RunStarted, events.RunResumed, events.RunStopped, events.OptionsSet, events.RoundStarted),
    *(events.RoundFinished, events.TurnStarted, events.TurnFinished, events.MessagePublished),
    *(events.RoleEntered, events.AttributesChanged, events.RoleJoined, events.RoleLeft, events.StateChanged),
}
_APPLIERS = RunState.appliers
_NOTHING = contextlib.nullcontext()


class EventLog:
    def __init__(
        self, journal: Journal, state: RunState, parent: EventLog | None, on_failure: Callable[[LedgerError], None]
    ) -> None:
        self.journal = journal
        self.hooks: Hooks | None = None
        self.chain: list[EventLog] = [self, *(parent.chain if parent else ())]
        # For calls from other threads.
        self.lock: threading.RLock = parent.lock if parent else threading.RLock()
        self._state, self._parent, self._on_failure = state, parent, on_failure

    def emit(self, event: Event, commit: bool = False) -> None:
        """With `commit`, the event is on disk before anyone hears of it."""
        if self._parent is not None and type(event) not in _OWN:
            self._parent.emit(event, commit)
        else:
            self.journal.append(event)
            if commit:
                self.commit()
        _APPLIERS[type(event)](self._state, event)
        if self.hooks is not None:
            self.hooks.send(event)

    def emit_together(self, batch: list[Event]) -> None:
        """Events of this run that must reach the ledger in one commit, or not at all."""
        self.journal.extend(batch)
        for event in batch:
            _APPLIERS[type(event)](self._state, event)
        if self.hooks is not None:
            for event in batch:
                self.hooks.send(event)

    def commit(self) -> None:
        """A failure stops the run instead of raising, where a role could catch it and act on what was not saved."""
        try:
            with self.lock:
                self.journal.commit()
        except LedgerError as error:
            self._on_failure(error)

    def all_hooks(self) -> list[Hooks]:
        return [log.hooks for log in self.chain if log.hooks is not None]

    def context_for(self, work: str | int) -> contextlib.AbstractContextManager[object]:
        """Enters what the hooks have for a turn or a step. Only steps are known to the runs around this one."""
        if self.hooks is None and self._parent is None:
            return _NOTHING
        with contextlib.ExitStack() as stack:
            for log in reversed(self.chain) if isinstance(work, int) else [self]:
                for hook in log.hooks.with_context if log.hooks else ():
                    stack.enter_context(hook.context_for(work))
            return stack.pop_all()

    async def wait_for_observers(self, async_hooks: bool = False) -> None:
        """Returns once those who can stop the run have seen its events: a stream's reader, a remote role's host.

        With `async_hooks` it waits for those too, so that their guidance is not late.
        """
        for hooks in self.all_hooks():
            await hooks.wait_for_hooks() if async_hooks else await hooks.wait_for_readers()
        await self.chain[-1].journal.confirm(async_hooks)

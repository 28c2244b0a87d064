"""What code inside a turn can reach: its `Scope`, through that its `Turn`, and through that its `RunContext`."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from time import time
from types import MappingProxyType
from typing import Any, Protocol

from rolebus.events import Ending, FilesChanged, Notice, WorldChanges
from rolebus.files.attachments import AttachedFiles, own_words
from rolebus.files.log import ChangeLog
from rolebus.files.rules import Rules
from rolebus.ledger.base import Journal
from rolebus.logs import logger
from rolebus.runtime.budget import Budget, Stop
from rolebus.runtime.cache import CallCache, CallSite, turn_digest
from rolebus.runtime.hooks import running_loop
from rolebus.runtime.log import EventLog
from rolebus.runtime.options import RunOptions
from rolebus.runtime.state import RunState
from rolebus.schema import EVERYONE, Message, StopReason, address, seal


class AddressBook(Protocol):
    def rank(self, name: str) -> int:
        """The role's place in hire order."""

    def resolve(self, message: Message, sender: str, sent: Callable[[], Mapping[str, int]]) -> Message:
        """The message with a name for each `AnyOf`. `sent` counts the sender's messages to each name.

        Raises UsageError if it is addressed to nobody known.
        """


class RunContext:
    """The parts of one run. A run inside a turn has that turn's scope as `parent`, and uses the `root` run's cache."""

    def __init__(self, run_id: str, journal: Journal, addresses: AddressBook, parent: Scope | None) -> None:
        outer = parent.run if parent else None
        self.run_id, self.addresses, self.parent = run_id, addresses, parent
        self.root: RunContext = outer.root if outer else self
        self.state = RunState(addresses.rank)
        self.budget: Budget = Budget(self.state, outer.budget if outer else None)
        self.log: EventLog = EventLog(journal, self.state, outer.log if outer else None, self.budget.fail)
        self.options = RunOptions()
        self.workspace = Path()
        # Whether the user's own code has asked for the workspace, and so may write there past the change log.
        self.workspace_is_open = False
        self.loop: asyncio.AbstractEventLoop | None = None
        # Whether no concurrent branch of an outer turn could have started an equal run.
        self.sequential: bool = parent is None or parent.is_sequential()
        self.iterations_left: int | None = None
        # What calls keep open until the run stops, such as connections, and what closes it.
        self.resources: dict[Hashable, Any] = {}
        self.closing = contextlib.AsyncExitStack()

    @property
    def cache(self) -> CallCache:
        return self.root.state.calls

    def on_own_loop(self) -> bool:
        return running_loop() is self.root.loop

    def emit(self, kind: Any, *fields: Any, commit: bool = False) -> None:
        """Records an event of this class, with the time and the outermost run's round."""
        self.log.emit(kind(time(), self.root.state.round, *fields), commit)

    def warn(self, text: str) -> None:
        """Logs and records a warning, once in a run."""
        if text not in self.root.state.warnings:
            logger.warning("{}", text)
            self.emit(Notice, text)

    def change_log(self) -> ChangeLog:
        return ChangeLog(self.workspace, self.root.run_id, self.root.state.started.time)

    def file_rules(self) -> Rules:
        asked = "\n".join(own_words(message.content) for message in self.root.state.posts if not message.sent_from)
        return Rules(self.workspace, self.change_log(), self.state.files.contents, asked, self._attached_paths())

    def _attached_paths(self) -> dict[str, Path]:
        root = self.root
        if not root.state.attachments:
            return {}
        with self.log.lock:
            if AttachedFiles not in root.resources:
                root.resources[AttachedFiles] = root.closing.enter_context(contextlib.closing(AttachedFiles()))
            return {name: root.resources[AttachedFiles].path(file) for name, file in [*root.state.attachments.items()]}

    def make_folder_for_attachments(self) -> None:
        """Code gets them in its copy of the workspace, so there must be one. It goes again if it stays empty."""

        def remove(folder: Path) -> None:
            with contextlib.suppress(OSError):
                folder.rmdir()

        if self.root.state.attachments and not self.workspace.exists():
            self.workspace.mkdir(parents=True, exist_ok=True)
            self.root.closing.callback(remove, self.workspace)

    def record_files(self) -> None:
        if self.state.files.contents or os.access(self.workspace, os.F_OK):
            with self.log.lock:
                # A run that goes on elsewhere has only what is recorded. A file system's clock can be a little behind.
                since = 0 if self.options.portable else self.state.started.time - 0.05
                if changes := self.state.files.changes(self.file_rules(), since):
                    if self.workspace_is_open:
                        # The record may lack the earlier version of a file that has an attachment's name.
                        known = {name: new for name, new in changes.items() if name not in self.root.state.attachments}
                        self.change_log().add_seen(self.state.files.as_change(known))
                    self.emit(FilesChanged, changes)


class Turn:
    """One reaction of one role. It is the role's `number`th in its `round`."""

    ending: Ending | None = None
    changes: WorldChanges | None = None
    # The guidance that it has taken outside a tool loop, by the point at which it did.
    guidance: Mapping[str, str] = MappingProxyType({})
    # Set when a Stop is raised, so that catching it changes nothing.
    stop: Stop | None = None
    closed = used_cache = False
    # What puts back the roles that it has run inside itself, if it is rolled back.
    undo: tuple[Callable[[], None], ...] = ()
    # The other roles that it has got from the environment, and so may change: their names and attributes.
    others: tuple[tuple[str, Any], ...] = ()
    _sent: tuple[Counter[str], int] | None = None
    _in_flight: dict[object, asyncio.Task[Any] | None] | None = None
    _drained: concurrent.futures.Future[None] | None = None

    def __init__(self, run: RunContext, role: Any, number: int, message_count: int, sent: Mapping[str, int]) -> None:
        """The role has published `message_count` messages in this round, and `sent` this many to each name."""
        self.run = run
        self.role = role
        self.name: str = role.name
        self.round = run.state.round
        self.number = number
        self.message_count = message_count
        self.task = asyncio.current_task(run.loop)
        self.outbox: list[Message] = []
        self._sent_before = sent

    def send(self, draft: Message, cause: str) -> Message:
        """Puts the published form of a message into the outbox, and returns it."""
        self.message_count += 1
        message = seal(draft, f"{self.round}:{self.name}:{self.message_count}", self.name, cause)
        if message.send_to is not EVERYONE:
            message = self.run.addresses.resolve(message, self.name, self._count_sent)
        self.outbox.append(message)
        return message

    def _count_sent(self) -> Mapping[str, int]:
        sent, counted = self._sent or (Counter(self._sent_before), 0)
        sent.update(name for message in self.outbox[counted:] for name in message.send_to)
        self._sent = sent, len(self.outbox)
        return sent

    def halt(self, reason: StopReason | Stop, detail: str = "", budget: Budget | None = None) -> Stop:
        """Marks this turn unfinished, and each turn around it up to the run that stops. Raise the result."""
        stop = reason if isinstance(reason, Stop) else Stop(reason, detail, budget or self.run.budget)
        if self.stop is None or self.stop.reason is StopReason.WAITING:
            self.stop = stop
        if stop.budget is not self.run.budget and self.run.parent is not None:
            self.run.parent.turn.halt(stop)
        return stop

    @contextlib.contextmanager
    def in_flight(self) -> Iterator[None]:
        """Work that the turn sees to its end, even if the code that started it has moved on."""
        if self.closed:
            raise asyncio.CancelledError(f"{self.name}'s turn is over, so this task can start nothing more.")
        if self._in_flight is None:
            self._in_flight = {}
        self._in_flight[token := object()] = asyncio.current_task()
        try:
            yield
        finally:
            del self._in_flight[token]
            if not self._in_flight and self._drained is not None and not self._drained.done():
                self._drained.set_result(None)

    def close(self) -> bool:
        """Lets nothing more start. True if there is work to `drain`."""
        self.closed = True
        return bool(self._in_flight)

    async def drain(self, cancel: bool) -> None:
        # Not an asyncio future, since the work may be on other threads.
        self._drained = concurrent.futures.Future()
        drained = asyncio.wrap_future(self._drained)
        try:
            if self._in_flight and not cancel:
                await asyncio.shield(drained)
        finally:
            if tasks := set(filter(None, list((self._in_flight or {}).values()))):
                for task in tasks:
                    task.get_loop().call_soon_threadsafe(task.cancel)
                await drained


class Scope:
    """Where in a turn code is running: at its top, or in the `step` of an `action` that `parent` started."""

    __slots__ = ("action", "parent", "run", "step", "turn")

    def __init__(self, turn: Turn, step: int | None, action: Any = None, parent: Scope | None = None) -> None:
        self.turn = turn
        self.run = turn.run
        self.step = step
        self.action = action
        self.parent = parent

    def actions(self) -> Iterator[Any]:
        """The enclosing actions of this turn, innermost first."""
        scope = self
        while scope.parent is not None:
            yield scope.action
            scope = scope.parent

    def outwards(self) -> Iterator[Scope]:
        """This scope, then for a run inside a turn the scope that started it, and so on."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.run.parent

    def is_sequential(self) -> bool:
        return self.run.sequential and running_loop() is not None and asyncio.current_task() is self.turn.task

    def call_site(self) -> CallSite:
        scopes = list(self.outwards())
        place = [(at.turn.round, at.turn.name, at.turn.number, list(map(address, at.actions()))) for at in scopes]
        outermost, (key, was_new) = scopes[-1].turn, self.previous_call()
        return CallSite(_turn_digest(outermost.name, outermost.number), place, key, self.is_sequential(), was_new)

    def previous_call(self) -> tuple[str | None, bool]:
        turn, key, was_new = _previous_call.get()
        return (key, was_new) if turn is self.turn else (None, False)

    def note_call(self, key: str, was_new: bool) -> None:
        """Makes it the call that this task has finished last."""
        _previous_call.set((self.turn, key, was_new))


_turn_digest = functools.lru_cache(maxsize=4096)(turn_digest)
_previous_call: ContextVar[tuple[Turn | None, str | None, bool]] = ContextVar("call", default=(None, None, False))
scope_var: ContextVar[Scope | None] = ContextVar("rolebus_scope", default=None)
# On a thread that does not copy its context: the scope that handed it its work.
thread_scope_var: ContextVar[Scope | None] = ContextVar("rolebus_thread_scope", default=None)


def current_scope() -> Scope | None:
    """Where the calling code is, or None outside a run."""
    if (scope := scope_var.get()) is not None:
        return scope
    if (scope := thread_scope_var.get()) is None or not scope.turn.closed:
        return scope
    # A thread that outlives its turn works for that role's later turns, if there are any.
    turn = scope.turn.role.rc.turn
    return Scope(turn, None) if turn is not None and turn.run is scope.run and not turn.closed else None


def here() -> Scope:
    """`current_scope`, for code that runs only inside a turn."""
    scope = current_scope()
    assert scope is not None
    return scope


def warn(text: str) -> None:
    """Logs a warning; in a run, once, and as an event too."""
    if (scope := current_scope()) is None:
        logger.warning("{}", text)
    else:
        scope.run.warn(text)

"""`Relay`: one attempt at a remote turn, on the host. It puts the guest's events through the run's own gate."""

import asyncio
import contextlib
import dataclasses
from time import time
from typing import Any

from pydantic import TypeAdapter

from rolebus import events
from rolebus.errors import TransportError, UsageError
from rolebus.events import Changes, Event, WorldChanges
from rolebus.files.recorded import RecordedFiles
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import MALFORMED, Reader
from rolebus.ledger.packing import Packer
from rolebus.merging import apply_edit
from rolebus.remote.files import receive_files
from rolebus.remote.role import Description
from rolebus.remote.transport import Connection, Envelope
from rolebus.runtime import gate
from rolebus.runtime.budget import Release, Stop
from rolebus.runtime.context import Scope, Turn
from rolebus.runtime.turns import RemoteError
from rolebus.schema import Message, StopReason, Usage

_AS_THEY_ARE = (
    events.IterationStarted,
    events.IterationFinished,
    events.Thought,
    events.ToolCalled,
    events.ToolReturned,
    events.HistoryCompacted,
    events.ArtifactSaved,
    events.FileAttached,
    events.MarkerRecorded,
    events.CallsDiscarded,
)
_PLAIN: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": int | float,
    "bool": bool,
    "str | None": str | None,
    "int | None": int | None,
    "list[str]": list,
    "dict[str, Any]": dict,
}
_USAGE = TypeAdapter(Usage)


def _usage(given: Usage) -> Usage:
    return _USAGE.validate_python(dataclasses.asdict(given))


def _checked(thing: Any) -> Any:
    """What would not read back must not reach the ledger."""
    for field in dataclasses.fields(thing):
        if not isinstance(getattr(thing, field.name), _PLAIN.get(str(field.type), object)):
            raise TypeError(f"{type(thing).__name__}.{field.name} is not a {field.type}")
    return thing


class Relay:
    def __init__(
        self, connection: Connection, guest: str, attempt: str, turn: Turn, decoder: Decoder, files: RecordedFiles
    ) -> None:
        """`files` are those that the guest has."""
        self.guest, self._connection, self._attempt = guest, connection, attempt
        self.inbox: asyncio.Queue[Envelope] = asyncio.Queue()
        self.ended = self.finished = self.lost = False
        self.changes: Changes | None = None
        self._world: WorldChanges | None = None
        self._turn, self._run, self._files = turn, turn.run, files
        self._reader = Reader(Packer(), True, decoder)
        # The steps under way, by the guest's numbers.
        self._open: dict[int, events.StepStarted] = {}
        self._said: list[Message] = []
        self._asking: dict[str, contextlib.ExitStack] = {}
        self._reserved: dict[str, Release] = {}

    def send(self, envelope: Envelope) -> None:
        self._connection.send(self.guest, envelope | {"attempt": self._attempt})

    async def handle_next(self, timeout: float) -> bool:
        """Deals with one envelope. False if none has come."""
        try:
            async with asyncio.timeout(timeout):
                envelope = await self.inbox.get()
        except TimeoutError:
            return False
        try:
            for row in envelope["rows"]:
                self._record(_checked(self._reader.event(row)))
            match envelope["type"]:
                case "end" | "dropped":
                    self._end(envelope)
                case "sync":
                    await self._confirm(envelope["async_hooks"])
                case "reserve":
                    if room := self._run.budget.has_room():
                        self._reserved[envelope["id"]] = self._run.budget.hold(_usage(Usage(*envelope["usage"])))
                    self.send({"type": "answer", "reserved": room})
                case "release":
                    self._reserved.pop(envelope["id"])()
        except MALFORMED as error:
            raise TransportError(f"The process of {self._turn.name} sent what cannot be read: {error!r}") from None
        return True

    async def _confirm(self, async_hooks: bool) -> None:
        await self._run.log.wait_for_observers(async_hooks)
        if (stop := self._turn.stop or self._run.budget.interruption) is not None:
            self._turn.halt(stop)
        guidance = list(self._run.cache.guidance)
        self.send({"type": "answer", "stop": stop and [stop.reason, stop.detail], "guidance": guidance})

    def _end(self, envelope: Envelope) -> None:
        turn, self.ended = self._turn, True
        if stop := envelope.get("stop"):
            turn.halt(StopReason(stop[0]), str(stop[1])).output = stop[2] and str(stop[2])
        if turn.stop is not None:
            raise turn.stop
        if "error" in envelope:
            raise RemoteError(str(envelope["error"]))
        if self.finished and self._world is not None:
            self._take(self._world)
        for message in self._said if self.finished else ():
            turn.send(message, turn.name)

    def _take(self, changes: WorldChanges) -> None:
        """Checks them as if the turn had made them here, since what does not fit must not reach the ledger."""
        turn, router = self._turn, self._turn.role.rc.env.message_router
        for edit in changes.state:
            apply_edit(edit, router.world.state_for(turn))
        for joiner in changes.joined:
            if _checked(joiner).recipe:
                Description.model_validate(joiner.description)
            turn.role.rc.env.add_role(router.world.rebuilt(joiner, turn.name))
        for name in changes.left:
            router.world.draft_of(turn).roster[name] = None
        turn.changes = changes

    def _record(self, event: Event) -> None:
        run, turn = self._run, self._turn
        event.time, event.round = time(), turn.round
        match event:
            case events.StepStarted():
                parent = self._open.get(event.parent or 0)
                # A refusal stays with the turn, and the guest hears of it before it makes the call.
                with contextlib.suppress(Stop):
                    scope = Scope(turn, parent.step if parent else None)
                    step = gate.start_step(scope, event.role, event.kind, event.name, event.request, event.key)
                    self._open[event.step] = dataclasses.replace(event, step=step, request=None)
            case events.StepFinished() if event.step in self._open:
                event.step, event.usage = self._open.pop(event.step).step, event.usage and _usage(event.usage)
                run.log.emit(event, commit=event.key is not None)
            case events.TextDelta() if event.step in self._open and run.log.hooks is not None:
                run.log.hooks.send(dataclasses.replace(event, step=self._open[event.step].step))
            case events.MessagePublished():
                said = event.message
                if not all(type(text) is str for text in (said.content, said.role, said.cause_by, said.sent_from)):
                    raise TypeError("a message's fields are text")
                self._said.append(said)
            case events.TurnFinished():
                self.changes, self.finished = event.changes and _checked(event.changes), True
                turn.ending, self._world = event.ending and _checked(event.ending), event.world
            case events.AttributesChanged():
                if event.role != turn.name:
                    raise UsageError(
                        f"{turn.name} is remote, so it cannot change the environment's attributes. Use its state."
                    )
                turn.role.rc.runner.apply(Changes(event.fields), [])
                run.log.emit(event)
            case events.FilesChanged():
                receive_files(run, event.files, self._files.contents)
                self._files.apply(event.files)
                run.record_files()
            case events.ModelChosen() if run.cache.models.get(event.place) != (event.model, event.room):
                run.log.emit(event)
            case events.Notice():
                run.warn(event.text)
            case events.QuestionAsked():
                _checked(event.question)
                run.log.emit(event, commit=True)
                pause = self._asking.setdefault(event.question.id, contextlib.ExitStack())
                pause.enter_context(run.budget.clock.paused())
            case events.QuestionAnswered():
                self._asking.pop(event.id).close()
                run.log.emit(event, commit=True)
            case _ if isinstance(event, _AS_THEY_ARE):
                run.log.emit(event, commit=type(event) is events.CallsDiscarded)

    def close(self) -> None:
        if not self.ended and not self.lost:
            self.send({"type": "abort"})
        for undo in (*(pause.close for pause in self._asking.values()), *self._reserved.values()):
            undo()
        for step in reversed(self._open.values()):
            outcome = time() - step.time, "Stop: It was cut off."
            self._run.emit(events.StepFinished, step.role, step.step, step.kind, step.name, *outcome)
        if not (self.ended and self.finished):
            self._turn.ending = None

"""One try at a remote turn, on the host: it puts the other process's events through the run's own gate."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from time import time
from typing import Any

from pydantic import TypeAdapter

from rolebus import events
from rolebus.environment.mqtt.briefing import standing
from rolebus.environment.mqtt.station import Station
from rolebus.errors import TransportError
from rolebus.events import Changes, Event
from rolebus.ledger.codec import Decoder
from rolebus.ledger.format import MALFORMED, Reader
from rolebus.ledger.packing import Packer
from rolebus.runtime.turn import Scope, Stop, Turn
from rolebus.runtime.turns import FailedElsewhere
from rolebus.schema import StopReason, Usage, seal

_AS_THEY_ARE = (
    events.IterationStarted,
    events.IterationFinished,
    events.Thought,
    events.ToolCalled,
    events.ToolReturned,
    events.HistoryCompacted,
    events.ArtifactSaved,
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


def _checked(thing: Any) -> Any:
    """What would not read back must not reach the ledger."""
    for field in dataclasses.fields(thing):
        if not isinstance(getattr(thing, field.name), _PLAIN.get(str(field.type), object)):
            raise TypeError(f"{type(thing).__name__}.{field.name} is not a {field.type}")
    return thing


class Relay:
    def __init__(self, station: Station, peer: str, id: str, turn: Turn, decoder: Decoder) -> None:
        self.peer, self.id = peer, id
        self.inbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self.over = self.finished = False
        self.changes: Changes | None = None
        self._station, self._turn, self._gate = station, turn, turn.gate
        self._reader = Reader(Packer(), True, decoder)
        # The steps under way, by the other process's numbers.
        self._open: dict[int, events.StepStarted] = {}
        self._said: list[Any] = []
        self._asking: dict[str, contextlib.ExitStack] = {}

    async def next(self, patience: float) -> bool:
        """Deals with one note. False if none has come."""
        try:
            async with asyncio.timeout(patience):
                note = await self.inbox.get()
        except TimeoutError:
            return False
        try:
            for row in note.get("rows", ()):
                self._take(_checked(self._reader.event(row)))
            if note["type"] in ("end", "dropped"):
                self._end(note)
            elif note["type"] == "sync":
                await self._answer(note)
        except MALFORMED as error:
            raise TransportError(f"The process of {self._turn.role} sent what cannot be read: {error!r}") from None
        return True

    async def _answer(self, note: dict[str, Any]) -> None:
        gate, stop = self._gate, self._turn.stop
        if gate.hooks is not None:
            await (gate.hooks.heard() if note.get("heard") else gate.hooks.caught_up())
        if (stop := stop or gate.halted) is not None:
            self._turn.halt(stop)
        refusal = stop and [stop.reason, stop.detail]
        self._station.send(self.peer, {"type": "go", "try": self.id, "stop": refusal, **standing(gate)})

    def _end(self, note: dict[str, Any]) -> None:
        turn, self.over = self._turn, True
        if stop := note.get("stop"):
            halt = Stop(StopReason(stop[0]), str(stop[1]), self._gate)
            halt.output = stop[2] and str(stop[2])
            turn.halt(halt)
        if turn.stop is not None:
            raise turn.stop
        if "error" in note:
            raise FailedElsewhere(str(note["error"]))
        for message in self._said if self.finished else ():
            sealed = seal(message, turn.next_id(), turn.role, turn.role)
            turn.outbox.append(turn.router.resolve(sealed, turn.role, turn.given))

    def _take(self, event: Event) -> None:
        gate, turn = self._gate, self._turn
        event.time, event.round = time(), turn.round
        match event:
            case events.StepStarted():
                self._begin(event)
            case events.StepFinished() if event.step in self._open:
                event.step = self._open.pop(event.step).step
                event.usage = event.usage and _USAGE.validate_python(dataclasses.asdict(event.usage))
                gate.share(event, commit=event.key is not None)
            case events.TextDelta() if event.step in self._open and gate.hooks is not None:
                gate.hooks.send(dataclasses.replace(event, step=self._open[event.step].step))
            case events.MessagePublished():
                said = event.message
                if not all(type(text) is str for text in (said.content, said.role, said.cause_by, said.sent_from)):
                    raise TypeError("a message's fields are text")
                self._said.append(said)
            case events.TurnFinished():
                self.changes, self.finished = event.changes and _checked(event.changes), True
                turn.ending = event.ending and _checked(event.ending)
            case events.ModelChosen():
                gate.record.model(Scope(turn, None), event.place, lambda: (event.model, event.room), event.point)
            case events.Notice():
                gate.warn(event.text)
            case events.Marked():
                gate.record.absorb(event)
                gate.share(event)
            case events.QuestionAsked():
                _checked(event.question)
                gate.share(event, commit=True)
                self._asking.setdefault(event.question.id, contextlib.ExitStack()).enter_context(gate.clock.paused())
            case events.QuestionAnswered():
                self._asking.pop(event.id).close()
                gate.share(event, commit=True)
            case events.CallsDiscarded():
                gate.share(event, commit=True)
            case _ if isinstance(event, _AS_THEY_ARE):
                gate.share(event)

    def _begin(self, event: events.StepStarted) -> None:
        parent = self._open.get(event.parent or 0)
        scope = Scope(self._turn, parent.step if parent else None)
        # A refusal stays with the turn, and the other process hears of it before it makes the call.
        with contextlib.suppress(Stop):
            step = self._gate.begin(scope, event.kind, event.name, event.request, event.key, event.role)
            self._open[event.step] = dataclasses.replace(event, step=step, request=None)
            self._turn.actions += event.kind == "action" and event.key is None

    def close(self) -> None:
        gate, turn = self._gate, self._turn
        if not self.over:
            self._station.send(self.peer, {"type": "abort", "try": self.id})
        for pause in self._asking.values():
            pause.close()
        for step in reversed(self._open.values()):
            head = time(), turn.round, step.role, step.step, step.kind, step.name
            gate.share(events.StepFinished(*head, time() - step.time, "Stop: It was cut off."))
        if not (self.over and self.finished):
            # They will be started again, and must not count twice.
            gate.meter.steps -= turn.actions
            turn.actions, turn.ending = 0, None

"""Ledger format 1: each event is a JSON array of its class name and its fields, in order."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Container
from operator import attrgetter, itemgetter
from typing import Any

from rolebus import events
from rolebus.errors import UsageError
from rolebus.events import Changes, Ending, Event, Plain
from rolebus.ledger.codec import Decoder, encode, named
from rolebus.ledger.packing import Packer, dumps
from rolebus.schema import EVERYONE, Message, Question, StopReason, Usage, build

FORMAT = 1

_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in vars(events).values() if isinstance(kind, type) and issubclass(kind, Event)
}
_GETTERS = {kind: attrgetter(*(field.name for field in dataclasses.fields(kind))) for kind in _KINDS.values()}
_MESSAGE_FIELDS = ("id", "content", "role", "cause_by", "sent_from")
_message_values = itemgetter(*_MESSAGE_FIELDS)


def message_row(message: Message) -> Any:
    if type(message) is not Message:
        return encode(message)
    values = message.__dict__
    row = list(_message_values(values))
    payload = values["instruct_content"]
    if payload is not None or values["send_to"] != EVERYONE:
        row += [sorted(values["send_to"]), encode(payload)]
    return row


def plain_row(plain: Plain) -> list[Any]:
    row = list(plain)
    # Several times quicker than rounding to a number of digits.
    row[0], row[1] = row[0].__name__, round(row[1] * 1000) / 1000
    return row


class Writer:
    """Turns one run's events into rows, in order."""

    def __init__(self, packer: Packer) -> None:
        self._packer = packer

    def row(self, event: Event) -> list[Any]:
        """Fields that are None are left off the end. If it raises, nothing has been packed."""
        row = plain_row((type(event), *_GETTERS[type(event)](event)))
        if type(event) is events.StepStarted:
            if event.request is not None:
                row[8] = self._packer.pack(("request", event.role), dumps(event.request))
        elif type(event) is events.StepFinished:
            row[7] = round(event.duration_seconds * 10_000) / 10_000
            if (used := event.usage) is not None:
                row[9] = [used.input_tokens, used.output_tokens, used.cached_tokens, used.cost]
            if event.value is not None:
                row[10] = named(f"The result of {event.role}'s {event.name}", encode, event.value)
        elif type(event) is events.MessagePublished:
            row[4] = named(f"A message from {event.role or 'outside'}", message_row, event.message)
        elif type(event) is events.TurnFinished:
            if event.ending is not None:
                row[5] = [named(f"The output of {event.role}", encode, event.ending.output), event.ending.error]
            row[4] = event.changes and self._changes(event.role, event.changes)
        elif type(event) is events.RoleEntered:
            row[4] = self._changes(event.role, event.changes)
        elif type(event) is events.QuestionAsked:
            row[3] = dataclasses.astuple(event.question)
        elif type(event) is events.FilesChanged:
            row[3] = {p: None if t is None else self._packer.pack(("file", p), t) for p, t in event.files.items()}
        while row[-1] is None:
            row.pop()
        return row

    def _changes(self, role: str, changes: Changes) -> list[Any]:
        memory = changes.memory and [
            entry if isinstance(entry, int) else named(f"A message in {role}'s memory", message_row, entry)
            for entry in changes.memory
        ]
        texts = {name: dumps(named(f"{role}'s field {name}", encode, value)) for name, value in changes.fields.items()}
        fields = {name: self._packer.pack(("field", role, name), text) for name, text in texts.items()}
        return [fields, memory, changes.rewritten]


class Reader:
    """Turns one run's rows back into events, in order."""

    def __init__(self, packer: Packer, requests: bool | Container[int], decoder: Decoder) -> None:
        """`requests` can name the steps whose requests are wanted."""
        self._packer = packer
        self._requests = requests
        self._decode = decoder

    def event(self, row: list[Any]) -> Event:
        kind = _KINDS[row[0]]
        event: Any = kind(*row[1:], *[None] * (len(kind.__match_args__) + 1 - len(row)))
        if kind is events.MessagePublished:
            event.message = self.message(event.message)
        elif kind is events.StepStarted and event.request is not None:
            text = self._packer.unpack(("request", event.role), event.request)
            wanted = self._requests if isinstance(self._requests, bool) else event.step in self._requests
            event.request = json.loads(text) if wanted else None
        elif kind is events.StepFinished:
            event.usage = event.usage and Usage(*event.usage)
            event.value = self._decode(event.value)
        elif kind is events.TurnFinished or kind is events.RoleEntered:
            event.changes = event.changes and self._changes(event.role, *event.changes)
            if kind is events.TurnFinished and event.ending:
                event.ending = Ending(self._decode(event.ending[0]), event.ending[1])
        elif kind is events.QuestionAsked:
            event.question = Question(*event.question)
        elif kind is events.RunStopped:
            event.stop_reason = StopReason(event.stop_reason)
        elif kind is events.FilesChanged:
            event.files = {
                p: None if d is None else self._packer.unpack(("file", p), d) for p, d in event.files.items()
            }
        decoded: Event = event
        return decoded

    def message(self, data: Any) -> Message:
        if isinstance(data, dict):
            whole = self._decode(data)
            if isinstance(whole, Message):
                return whole
            data = [whole[name] for name in (*_MESSAGE_FIELDS, "send_to", "instruct_content")]
            payload = data[6]
        else:
            payload = self._decode(data[6]) if len(data) > 5 else None
        send_to = frozenset(data[5]) if len(data) > 5 else EVERYONE
        values = {
            "content": data[1],
            "role": data[2],
            "cause_by": data[3],
            "sent_from": data[4],
            "send_to": EVERYONE if send_to == EVERYONE else send_to,
            "instruct_content": payload,
            "id": data[0],
        }
        message: Message = build(Message, values)
        return message

    def _changes(self, role: str, fields: dict[str, Any], memory: list[Any] | None, rewritten: bool) -> Changes:
        texts = {name: self._packer.unpack(("field", role, name), delta) for name, delta in fields.items()}
        return Changes(
            {name: self._decode(json.loads(text)) for name, text in texts.items()},
            memory and [entry if isinstance(entry, int) else self.message(entry) for entry in memory],
            rewritten,
        )


# What a row of the wrong shape raises while it is read.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def damaged(path: object, detail: object) -> UsageError:
    return UsageError(f"The ledger {path} is damaged ({detail}). It was left as it is.")


def too_new(path: object, version: object) -> UsageError:
    return UsageError(
        f"The ledger {path} has format {version}, and this rolebus reads format {FORMAT}. Upgrade rolebus."
    )

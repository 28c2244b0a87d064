"""The ledger's format: each event is a JSON array of its class name and its fields, in order.

Format 2 reads every row of format 1, so a migration changes only the tables.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import zlib
from collections.abc import Container, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from rolebus import events
from rolebus.edits import Edit, Edits
from rolebus.errors import UsageError
from rolebus.events import Changes, Ending, Event, Joiner, WorldChanges
from rolebus.ledger.codec import Decoder, Unsavable, encode, named
from rolebus.ledger.packing import Packer, dumps
from rolebus.schema import EVERYONE, Message, Question, StopReason, Usage, build

FORMAT = 2

_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in vars(events).values() if isinstance(kind, type) and issubclass(kind, Event)
}
_GETTERS = {kind: attrgetter(*(field.name for field in dataclasses.fields(kind))) for kind in _KINDS.values()}
_KINDS |= {"TermsSet": events.OptionsSet, "Marked": events.MarkerRecorded}
# After an attribute's name: its value is a list of edits, or in format 1 what it has gained. Else it is the new value.
_EDITED, _GAINED = "~", "+"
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


def _edit_row(edit: Edit) -> list[Any]:
    try:
        return [encode(list(edit.path)), edit.kind, encode(edit.value)]
    except Unsavable:
        return [[], "lost", None]


def state_rows(edits: list[Edit], author: str = "Code outside the turns") -> list[Any]:
    """Unlike an attribute, no part of the shared state may be lost."""
    return list(named(f"What {author} put into the shared state", encode, [[[*e.path], *e[1:]] for e in edits]))


class Writer:
    """Turns one run's events into rows, in order."""

    def __init__(self, packer: Packer) -> None:
        self._packer = packer

    def row(self, event: Event) -> list[Any]:
        """Fields that are None are left off the end. If it raises, nothing has been packed."""
        row: list[Any] = [type(event).__name__, *_GETTERS[type(event)](event)]
        # Several times quicker than rounding to a number of digits.
        row[1] = round(row[1] * 1000) / 1000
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
            row[6] = event.world and self.world(event.role, event.world)
            row[4] = event.changes and self.changes(event.role, event.changes)
        elif type(event) is events.StateChanged:
            row[3] = state_rows(event.edits)
        elif type(event) is events.RunStarted:
            row[13] = named("The shared state", encode, event.state)
        elif type(event) is events.RoleEntered:
            row[4] = self.changes(event.role, event.changes)
        elif type(event) is events.AttributesChanged:
            row[4] = self.fields(event.role, event.fields)
        elif type(event) is events.SessionUpdated:
            # It is read without the rest of its run, so it refers to nothing before it.
            row[4] = {role: Writer(Packer()).changes(role, changes) for role, changes in event.roles.items()}
            alone = Writer(Packer())
            row[5] = [[at, {role: alone.fields(role, each) for role, each in stop.items()}] for at, stop in event.stops]
            row[6] = named("The shared state", encode, event.state)
        elif type(event) is events.QuestionAsked:
            row[3] = dataclasses.astuple(event.question)
        elif type(event) is events.FilesChanged:
            row[3] = {p: None if t is None else self._packer.pack(("file", p), t) for p, t in event.files.items()}
        elif type(event) is events.FileAttached:
            row[4] = base64.b64encode(zlib.compress(event.data, 1)).decode()
        while row[-1] is None:
            row.pop()
        return row

    def world(self, role: str, world: WorldChanges) -> list[Any]:
        joined = [[j.name, j.recipe, Writer(Packer()).changes(j.name, j.changes), j.description] for j in world.joined]
        return [state_rows(world.state, role), *([joined, world.left] if joined or world.left else [])]

    def changes(self, role: str, changes: Changes) -> list[Any]:
        memory = changes.memory and [
            entry if isinstance(entry, int) else named(f"A message in {role}'s memory", message_row, entry)
            for entry in changes.memory
        ]
        return [self.fields(role, changes.fields), memory, changes.rewritten]

    def fields(self, role: str, fields: Edits) -> dict[str, Any]:
        texts = {name + _EDITED: dumps(list(map(_edit_row, edits))) for name, edits in fields.items()}
        return {name: self._packer.pack(("field", role, name), text) for name, text in texts.items()}


class Reader:
    """Turns one run's rows back into events, in order."""

    def __init__(self, packer: Packer, requests: bool | Container[int], decoder: Decoder) -> None:
        """`requests` can name the steps whose requests are wanted."""
        self._packer = packer
        self._requests = requests
        self.decode = decoder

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
            event.value = self.decode(event.value)
        elif kind is events.TurnFinished or kind is events.RoleEntered:
            event.changes = event.changes and self.changes(event.role, *event.changes)
            if kind is events.TurnFinished and event.ending:
                event.ending = Ending(self.decode(event.ending[0]), event.ending[1])
            if kind is events.TurnFinished and event.world:
                event.world = self.world(*event.world)
        elif kind is events.StateChanged:
            event.edits = self.state_edits(event.edits)
        elif kind is events.RunStarted:
            event.state = self.decode(event.state)
        elif kind is events.AttributesChanged:
            event.fields = self.fields(event.role, event.fields)
        elif kind is events.SessionUpdated:
            event.roles = {r: Reader(Packer(), False, self.decode).changes(r, *row) for r, row in event.roles.items()}
            alone = Reader(Packer(), False, self.decode)
            event.stops = [(at, {r: alone.fields(r, each) for r, each in stop.items()}) for at, stop in event.stops]
            event.state = self.decode(event.state)
        elif kind is events.QuestionAsked:
            event.question = Question(*event.question)
        elif kind is events.RunStopped:
            event.stop_reason = StopReason(event.stop_reason)
        elif kind is events.FilesChanged:
            event.files = {
                p: None if d is None else self._packer.unpack(("file", p), d) for p, d in event.files.items()
            }
        elif kind is events.FileAttached:
            event.data = zlib.decompress(base64.b64decode(event.data))
            event.tables = list(map(tuple, event.tables))
        decoded: Event = event
        return decoded

    def message(self, data: Any) -> Message:
        if isinstance(data, dict):
            whole = self.decode(data)
            if isinstance(whole, Message):
                return whole
            data = [whole[name] for name in (*_MESSAGE_FIELDS, "send_to", "instruct_content")]
            payload = data[6]
        else:
            payload = self.decode(data[6]) if len(data) > 5 else None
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

    def state_edits(self, rows: list[Any]) -> list[Edit]:
        return [Edit(tuple(path), kind, value) for path, kind, value in self.decode(rows)]

    def world(self, state: list[Any], joined: Sequence[Any] = (), left: Sequence[str] = ()) -> WorldChanges:
        joiners = [
            Joiner(name, recipe, Reader(Packer(), False, self.decode).changes(name, *changes), description)
            for name, recipe, changes, description in joined
        ]
        return WorldChanges(self.state_edits(state), joiners, list(left))

    def changes(self, role: str, fields: dict[str, Any], memory: list[Any] | None, rewritten: bool) -> Changes:
        messages = memory and [entry if isinstance(entry, int) else self.message(entry) for entry in memory]
        return Changes(self.fields(role, fields), messages, rewritten)

    def fields(self, role: str, stored: dict[str, Any]) -> Edits:
        fields: Edits = {}
        for name, delta in stored.items():
            value = self.decode(json.loads(self._packer.unpack(("field", role, name), delta)))
            rows = value if name.endswith(_EDITED) else [([], "add" if name.endswith(_GAINED) else "set", value)]
            edits = fields.setdefault(name.rstrip(_EDITED + _GAINED), [])
            edits += [Edit(tuple(path), kind, part) for path, kind, part in rows]
        return fields


# What a row of the wrong shape raises while it is read.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, zlib.error)


def damaged(path: object, detail: object) -> UsageError:
    return UsageError(f"The ledger {path} is damaged ({detail}). It was left as it is.")


def too_new(path: object, version: object) -> UsageError:
    return UsageError(
        f"The ledger {path} has format {version}, and this rolebus reads formats up to {FORMAT}. Upgrade rolebus."
    )

"""The request for a remote turn. It holds only what the other process does not have yet."""

from __future__ import annotations

import dataclasses
from typing import Any

from rolebus.environment.durability import describe
from rolebus.environment.remote import RemoteSeat
from rolebus.events import ArtifactSaved
from rolebus.ledger.codec import encode
from rolebus.ledger.format import message_row
from rolebus.runtime.engine import Run
from rolebus.runtime.gate import Gate
from rolebus.runtime.turn import Turn
from rolebus.schema import Message


def standing(gate: Gate) -> dict[str, Any]:
    """What can change while a turn is under way."""
    return {"overspent": gate.meter.overspent(gate.limits), "guidance": list(gate.record.inbox)}


class Briefing:
    """What one process has been told about the run."""

    def __init__(self, peer: str) -> None:
        self._peer = peer
        self._introduced = False
        self._messages: list[Message] = []
        self._places: dict[str, int] = {}
        self._noted = 0

    def _named(self, messages: list[Message]) -> list[Any]:
        """A message of the transcript goes by its place there. Ids recur from run to run, so they do not settle it."""
        places = (self._places.get(message.id, -1) for message in messages)
        return [
            place if place >= 0 and self._messages[place] is message else message_row(message)
            for place, message in zip(places, messages, strict=True)
        ]

    def _introduction(self, run: Run) -> dict[str, Any]:
        gate = run.gate
        return {
            "id": gate.run_id,
            "born": gate.born,
            "setting": gate.setting,
            "limits": dataclasses.asdict(gate.limits),
            "allowed_tools": gate.allowed_tools,
            "stream": gate.hooks is not None and gate.hooks.want_text,
            "team": {player.name: describe(player.role).get("kinds", []) for player in run.bus.router.players()},
        }

    def request(
        self, run: Run, seat: RemoteSeat, turn: Turn, arrived: list[Message], news: list[Message], attempt: str
    ) -> dict[str, Any]:
        gate, fresh = run.gate, run.bus.since(len(self._messages))
        self._places |= {message.id: place for place, message in enumerate(fresh, len(self._messages))}
        self._messages += fresh
        _, base, known = seat.synced if seat.synced and seat.synced[0] == self._peer else ("", None, 0)
        request = {
            "type": "turn",
            "try": attempt,
            "role": seat.name,
            "turn": [turn.round, turn.number, turn.sequence],
            "given": run.bus.boxes[seat.name].given,
            "run": None if self._introduced else self._introduction(run),
            "transcript": [message_row(message) for message in fresh],
            "artifacts": [[e.name, e.content] for e in gate.noted[self._noted :] if type(e) is ArtifactSaved],
            "after": base,
            "fields": {} if base else encode(seat.fields),
            "memory": self._named(seat.rc.memory._messages[known:]),
            "arrived": self._named(arrived),
            "news": self._named(news),
            "record": encode(gate.record.part_of(turn)),
            **standing(gate),
        }
        self._introduced, self._noted = True, len(gate.noted)
        return request

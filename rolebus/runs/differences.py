"""A run's requests and turns as text, so that a replay or a comparison can say where two of them differ."""

from __future__ import annotations

import difflib
import json
from dataclasses import dataclass
from typing import Any

from rolebus.events import Event, MessagePublished, TurnFinished
from rolebus.ledger.codec import encode
from rolebus.schema import ALL, Message, as_text
from rolebus.text import shorten

# A round and a role.
Place = tuple[int, str]


@dataclass(frozen=True, slots=True)
class Difference:
    """Where a run leaves a record: `what` a `role` did in a `round`, with a unified `diff`."""

    role: str
    round: int
    what: str
    diff: str

    def __str__(self) -> str:
        return f"In round {self.round}, {self.role} {self.what}.\n{self.diff}".strip()


def unified(old: str, new: str, labels: tuple[str, str] = ("recorded", "now"), most: int = 8000) -> str:
    before, after = (text.replace("\r", "\\r").split("\n") if text else [] for text in (old, new))
    lines = difflib.unified_diff(before, after, *labels, lineterm="", n=2)
    return shorten("\n".join(lines), most)


def _turn_text(turn: dict[str, Any]) -> str:
    """Without the ids of tool calls, which a provider draws at random."""
    calls = (call["function"] for call in turn.get("tool_calls") or ())
    lines = [f"[{turn['role']}]", str(turn["content"] or ""), *(f"{c['name']} {c['arguments']}" for c in calls)]
    return "\n".join(filter(None, lines))


def request_text(request: Any) -> str:
    if not isinstance(request, dict):
        return "" if request is None else str(request)
    turns = [_turn_text(turn) for turn in request.get("messages", ())]
    rest = fields_text({key: value for key, value in request.items() if key != "messages"})
    return "\n".join([*turns, *filter(None, [rest])])


def fields_text(fields: dict[str, Any]) -> str:
    return "\n".join(f"[{key}]\n{v if isinstance(v, str) else json.dumps(v, indent=1)}" for key, v in fields.items())


def _as_json(value: Any, indent: int | None = 1) -> str:
    return json.dumps(encode(value, other=as_text, names=False), indent=indent, ensure_ascii=False)


def message_text(message: Message) -> str:
    to = "" if ALL in message.send_to else f" to {', '.join(sorted(message.send_to))}"
    data = "" if (payload := message.instruct_content) is None else f"\n[payload] {_as_json(payload)}"
    return f"[{message.cause_by} from {message.sent_from or 'User'}{to}]\n{message.content}{data}"


def outcomes(history: list[Event]) -> dict[Place, list[str]]:
    """What each finished turn said and how it ended the run, as text."""
    turns: dict[Place, list[str]] = {}
    said: dict[str, list[str]] = {}
    for event in history:
        if type(event) is MessagePublished and event.role:
            said.setdefault(event.role, []).append(message_text(event.message))
        elif type(event) is TurnFinished:
            ending = event.ending
            end = [f"[ends the run] {ending.error or ''} {_as_json(ending.output)}"] if ending else []
            if (world := event.world) is not None:
                end += [f"[state] {_as_json([*edit], None)}" for edit in world.state]
                end += [f"[adds] {each.name}" for each in world.joined] + [f"[removes] {name}" for name in world.left]
            turns.setdefault((event.round, event.role), []).append("\n".join(said.pop(event.role, []) + end))
    return turns

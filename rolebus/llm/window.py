"""Turns history into a prompt that fits a model's window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rolebus.llm.request import Chat, Request
from rolebus.runtime.context import current_scope, warn
from rolebus.schema import IDEA_ID, Message
from rolebus.text import shorten

# Builds a prompt of at most this many tokens.
Prompt = Callable[[int], Chat]

_PER_MESSAGE = 8
_PER_IMAGE = 1000
_OUTGROWN = "The history outgrew the model's window, so its older messages are left out."


def tokens(text: str) -> int:
    """A cautious estimate, without a tokenizer. Where it is still too low, the server's refusal shrinks the prompt."""
    return len(text.encode(errors="replace")) // 3 + 1


def size_of(turn: dict[str, Any]) -> int:
    content = turn.get("content") or ""
    parts = [{"text": content}] if isinstance(content, str) else content
    size = sum(tokens(part["text"]) if "text" in part else _PER_IMAGE for part in parts)
    rest = [value for key, value in turn.items() if key not in ("role", "content")]
    return size + (tokens(str(rest)) if rest else 0)


def request_size(request: Request) -> int:
    return sum(map(size_of, request.messages)) + sum(tokens(str(p)) for p in (request.tools, request.schema) if p)


def fitted(text: str, room: int) -> str:
    """For older history and for results that can be had again, never for a task. The cut is marked."""
    needed = tokens(text)
    return text if needed <= room else shorten(text, len(text) * max(room, 0) // needed)


def single(text: str) -> Prompt:
    """A prompt that goes whole, or not at all."""
    return lambda room: [{"role": "user", "content": text}]


def with_newest(history: Sequence[Message], write: Callable[[Sequence[Message]], str]) -> Prompt:
    """What `write` makes of as many of the newest messages as fit, and of at least one."""

    def build(room: int) -> Chat:
        first, over = 0, tokens(write(history)) - room
        while over > 0 and first < len(history) - 1:
            over, first = over - tokens(history[first].content), first + 1
        if first:
            warn(_OUTGROWN)
        return [{"role": "user", "content": write(history[first:])}]

    return build


def _entry(message: Message, speaker: str) -> tuple[str, str]:
    if speaker and message.sent_from == speaker:
        return "assistant", message.content or "(nothing)"
    return "user", f"{message.sent_from}: {message.content}" if message.sent_from else message.content


def _required(history: Sequence[Message]) -> set[int]:
    """The places of the task, of the latest follow-up, of the turn's news and of the newest message."""
    scope = current_scope()
    news = {(message.id, message.content) for message in scope.turn.role.rc.news} if scope else set()
    places, follow_up = {len(history) - 1}, False
    for place in range(len(history) - 1, -1, -1):
        message = history[place]
        is_post = "::" in message.id and not message.sent_from
        if (message.id, message.content) in news or (is_post and not follow_up) or message.id == IDEA_ID:
            places.add(place)
        follow_up |= is_post
        if message.id == IDEA_ID:
            return places
    return places | {0}


def _within(history: Sequence[Message], speaker: str, room: int) -> list[tuple[str, str]]:
    """What is required, whole, and as many of the newest others as fit."""
    kept = {place: _entry(history[place], speaker) for place in _required(history)} if history else {}
    room -= sum(tokens(text) + 2 * _PER_MESSAGE for _, text in kept.values())
    for place in (place for place in range(len(history) - 1, -1, -1) if place not in kept):
        entry = _entry(history[place], speaker)
        if (room := room - tokens(entry[1]) - _PER_MESSAGE) < 0:
            warn(_OUTGROWN)
            kept[place] = "user", "[Earlier messages are left out.]"
            break
        kept[place] = entry
    return [kept[place] for place in sorted(kept)]


def conversation(history: Sequence[Message], speaker: str, closing: str) -> Prompt:
    """Alternating turns, as strict chat templates want: `speaker` is the assistant, and peers are labelled by name."""

    def build(room: int) -> Chat:
        entries = _within(history, speaker, room - tokens(closing) - 2 * _PER_MESSAGE)
        if not entries or entries[0][0] == "assistant":
            entries.insert(0, ("user", "" if closing and not entries else "Begin."))
        entries.append(("user", closing or ("Go on." if entries[-1][0] == "assistant" else "")))
        turns: list[tuple[str, list[str]]] = []
        for role, text in entries:
            if not turns or turns[-1][0] != role:
                turns.append((role, []))
            turns[-1][1].append(text)
        return [{"role": role, "content": "\n\n".join(filter(None, texts))} for role, texts in turns]

    return build

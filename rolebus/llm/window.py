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
    return len(text if text.isascii() else text.encode(errors="replace")) // 3 + 1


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


def first_kept(sizes: Sequence[int], room: int) -> int:
    """Where the part of a history begins that a prompt shows. The newest entry is always in it.

    A server's cache needs each prompt to begin as the last one did. So whenever the history has outgrown the room, it
    is cut to a third of that, and then keeps its start until it has outgrown the room again.
    """
    first = total = 0
    if sum(sizes) <= room:
        return first
    for last, size in enumerate(sizes):
        if (total := total + size) > room:
            while first < last and total > room // 3:
                first, total = first + 1, total - sizes[first]
    return first


def single(text: str) -> Prompt:
    """A prompt that goes whole, or not at all."""
    return lambda room: [{"role": "user", "content": text}]


def with_newest(history: Sequence[Message], write: Callable[[Sequence[Message]], str]) -> Prompt:
    """What `write` makes of the newest messages, and of at least one."""

    def build(room: int) -> Chat:
        sizes = [tokens(message.content) + _PER_MESSAGE for message in history]
        first = 0 if tokens(write(history)) <= room else first_kept(sizes, room - tokens(write([])))
        if first:
            warn(_OUTGROWN)
        return [{"role": "user", "content": write(history[first:])}]

    return build


def _entry(message: Message, speaker: str) -> tuple[str, str]:
    if speaker and message.sent_from == speaker:
        return "assistant", message.content or "(nothing)"
    label = f"{message.sent_from}: " if message.sent_from else ""
    return "user", label + message.content.removeprefix(label)


def _required(history: Sequence[Message]) -> tuple[set[int], set[int]]:
    """The places of the task and the latest follow-up; and those of the turn's news and the newest message."""
    scope = current_scope()
    news = {(message.id, message.content) for message in scope.turn.role.rc.news} if scope else set()
    task, newest = set[int](), {len(history) - 1}
    for place in range(len(history) - 1, -1, -1):
        message = history[place]
        if message.id == IDEA_ID:
            return task | {place}, newest
        if not task and "::" in message.id and not message.sent_from:
            task.add(place)
        if (message.id, message.content) in news:
            newest.add(place)
    return task | {0}, newest


def _within(history: Sequence[Message], speaker: str, room: int) -> list[tuple[str, str]]:
    """What is required, whole, and the newest others."""
    sizes = [tokens(message.content) + len(message.sent_from) // 3 + _PER_MESSAGE for message in history]
    if sum(sizes) <= room or not history:
        return [_entry(message, speaker) for message in history]
    task, newest = _required(history)
    for place in task:
        room, sizes[place] = room - sizes[place], 0
    first = first_kept(sizes, room := room - 2 * _PER_MESSAGE)
    # News is often among the newest anyway. Where it is not, others make way for it.
    over = sum(sizes[first:]) + sum(sizes[place] for place in newest if place < first) - room
    while over > 0 and first < len(history):
        over, first = over - (0 if first in newest else sizes[first]), first + 1
    kept = {place: _entry(history[place], speaker) for place in {*task, *newest, *range(first, len(history))}}
    if (gap := next((place for place in range(first - 1, -1, -1) if place not in kept), None)) is not None:
        warn(_OUTGROWN)
        kept[gap] = "user", "[Earlier messages are left out.]"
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

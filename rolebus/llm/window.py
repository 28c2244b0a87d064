"""Turns history into a prompt that fits a model's window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rolebus.llm.request import Chat, Request
from rolebus.runtime.context import warn
from rolebus.schema import Message
from rolebus.text import shorten

# Builds a prompt of at most this many tokens.
Prompt = Callable[[int], Chat]

_PER_MESSAGE = 8
_PER_IMAGE = 1000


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
    needed = tokens(text)
    if needed <= room:
        return text
    warn("A text was too long for the model's window, so the model saw only its start and its end.")
    return shorten(text, len(text) * max(room, 0) // needed)


def single(text: str) -> Prompt:
    return lambda room: [{"role": "user", "content": fitted(text, room)}]


def _entry(message: Message, speaker: str) -> tuple[str, str]:
    if speaker and message.sent_from == speaker:
        return "assistant", message.content or "(nothing)"
    return "user", f"{message.sent_from}: {message.content}" if message.sent_from else message.content


def _within(history: Sequence[Message], speaker: str, room: int) -> list[tuple[str, str]]:
    """The first message, which is usually the task, and as many of the newest as fit."""
    if not history:
        return []
    role, text = _entry(history[0], speaker)
    if len(history) == 1:
        return [(role, fitted(text, room))]
    newest = _entry(history[-1], speaker)
    first = role, fitted(text, max(room // 3, room - tokens(newest[1]) - 3 * _PER_MESSAGE))
    room -= tokens(first[1]) + 3 * _PER_MESSAGE
    kept = [(newest[0], fitted(newest[1], room))]
    room -= tokens(kept[0][1])
    for index in range(len(history) - 2, 0, -1):
        entry = _entry(history[index], speaker)
        room -= tokens(entry[1]) + _PER_MESSAGE
        if room < 0:
            warn("The history outgrew the model's window, so the model sees its first message and its newest ones.")
            kept.append(("user", "[Earlier messages are left out.]"))
            break
        kept.append(entry)
    return [first, *reversed(kept)]


def conversation(history: Sequence[Message], speaker: str, closing: str) -> Prompt:
    """Alternating turns, as strict chat templates want: `speaker` is the assistant, and peers are labelled by name."""

    def build(room: int) -> Chat:
        last = fitted(closing, room * 2 // 3)
        entries = _within(history, speaker, room - tokens(last) - 2 * _PER_MESSAGE)
        if not entries or entries[0][0] == "assistant":
            entries.insert(0, ("user", "" if last and not entries else "Begin."))
        entries.append(("user", last or ("Go on." if entries[-1][0] == "assistant" else "")))
        turns: list[tuple[str, list[str]]] = []
        for role, text in entries:
            if not turns or turns[-1][0] != role:
                turns.append((role, []))
            turns[-1][1].append(text)
        return [{"role": role, "content": "\n\n".join(filter(None, texts))} for role, texts in turns]

    return build

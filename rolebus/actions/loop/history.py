"""A loop's transcript, of which nothing is ever dropped, and the views of it that a model gets."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from rolebus.actions.loop import prompts
from rolebus.llm.request import Chat
from rolebus.llm.window import Prompt, first_kept, fitted, size_of, tokens
from rolebus.runtime.context import warn

_NEARLY_FULL = 0.8
_size = attrgetter("size")


@dataclass(slots=True)
class Exchange:
    """A reply with all that answers it. Views keep or leave out whole exchanges, so no call loses its result."""

    turns: Chat = field(default_factory=list)
    size: int = 0

    def add(self, turn: dict[str, Any]) -> None:
        self.turns.append(turn)
        self.size += size_of(turn)


def _add_user_text(chat: Chat, text: str) -> None:
    """Adds the user's words, to the last turn if that is the user's too."""
    if chat and chat[-1]["role"] == "user" and isinstance(chat[-1]["content"], str):
        chat[-1] = {"role": "user", "content": f"{chat[-1]['content']}\n\n{text}"}
    else:
        chat.append({"role": "user", "content": text})


class Transcript:
    def __init__(self, task: Prompt) -> None:
        self.task = task
        self.exchanges: list[Exchange] = []
        # What stands for the first `summarised` exchanges.
        self.summary = ""
        self.summarised = 0
        # Guidance holds for the rest of the task, so it stays when the exchange that it came after is left out.
        self.guidance: list[tuple[int, str]] = []

    def tell(self, text: str) -> None:
        last = self.exchanges[-1]
        _add_user_text(last.turns, text)
        last.size += tokens(text)

    def guide(self, text: str) -> None:
        self.guidance.append((len(self.exchanges), text))
        if self.exchanges:
            self.tell(text)

    def results(self) -> list[tuple[str, str, str]]:
        """Each call's tool, arguments and result."""
        turns = [turn for exchange in self.exchanges for turn in exchange.turns]
        calls = {call["id"]: call["function"] for turn in turns for call in turn.get("tool_calls", ())}
        answered = ((calls[turn["tool_call_id"]], turn["content"]) for turn in turns if turn["role"] == "tool")
        return [(call["name"], call["arguments"], result) for call, result in answered]

    def size(self) -> int:
        return tokens(self.summary) + sum(map(_size, self.exchanges[self.summarised :]))

    def view(self, room: int, closing: str = "", end: int | None = None) -> Chat:
        """The task, and the newest whole exchanges."""
        end = len(self.exchanges) if end is None else end
        chat = self.task(room // 2 if end else room - tokens(closing))
        summary = fitted(self.summary, room // 4) if self.summary else ""
        room -= sum(map(size_of, chat)) + tokens(summary + closing + "".join(text for _, text in self.guidance)) + 20
        sizes = [*map(_size, self.exchanges[self.summarised : end])]
        first = self.summarised + first_kept(sizes, room)
        notes = [f"Your summary of the work so far:\n{summary}"] if summary else []
        notes += ["[Earlier steps are left out.]"] if first > self.summarised else []
        for note in notes + [text for after, text in self.guidance if after <= first]:
            _add_user_text(chat, note)
        kept = [turn for exchange in self.exchanges[first:end] for turn in exchange.turns]
        if sizes and sizes[-1] > room:
            share = max(room, 0) // (2 * len(kept) or 1)
            kept = [{**t, "content": fitted(t["content"], share)} if isinstance(t["content"], str) else t for t in kept]
        chat += kept
        if closing:
            _add_user_text(chat, closing)
        return chat


Summarise = Callable[[Prompt], Awaitable[str]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Window:
    """The model sees the newest whole exchanges. When they outgrow their room, they are cut to a third of it.

    Args:
        max_tokens: The room for them, if it is to be less than the model's window.
    """

    max_tokens: int | None = None

    def room(self, room: int) -> int:
        return min(room, self.max_tokens or room)

    async def prepare(self, transcript: Transcript, room: int, summarise: Summarise) -> int:
        """Readies the transcript for a request, and says how many exchanges it has summarised."""
        if transcript.size() > _NEARLY_FULL * self.room(room):
            warn(f"The tool loop's history has reached {_NEARLY_FULL:.0%} of its window.")
        return 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary(Window):
    """A `Window` whose older exchanges are replaced by the model's summary of them.

    Args:
        at: The share of the window at which that happens.
        prompt: What asks for the summary.
    """

    at: float = 0.8
    prompt: str = prompts.SUMMARISE

    async def prepare(self, transcript: Transcript, room: int, summarise: Summarise) -> int:
        await Window.prepare(self, transcript, room, summarise)
        limit, exchanges = self.at * self.room(room), transcript.exchanges
        if transcript.size() <= limit:
            return 0
        end, kept = len(exchanges) - 1, exchanges[-1].size
        while end > transcript.summarised and (kept := kept + exchanges[end - 1].size) < limit / 3:
            end -= 1
        count = end - transcript.summarised
        if count:
            transcript.summary = await summarise(lambda room: transcript.view(room, self.prompt, end))
            transcript.summarised = end
        return count

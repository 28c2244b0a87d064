"""A request and its reply, as rolebus sees them on any server."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rolebus.errors import ModelError

# Turns in the form of chat completions.
Chat = list[dict[str, Any]]

# The fields of an assistant's turn that carry its reasoning back, on each protocol.
CHAT_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
OUTPUT_ITEMS, THINKING_BLOCKS = "output_items", "thinking_blocks"
REASONING = (*CHAT_REASONING, OUTPUT_ITEMS, THINKING_BLOCKS)


@dataclass(frozen=True, slots=True)
class Hints:
    """Steering that only the embedded model gets; other servers get nothing that the user did not set."""

    # The reply is made to begin with `start`, and ends at `stop`. It is returned with both.
    start: str = ""
    stop: str = ""
    temperature: float = 0.3
    max_tokens: int = 1024
    # For a reply that is useful in part: what to keep of one that reaches `max_tokens`.
    trim: Callable[[str], str] | None = None
    seed: int = 0
    # Whether the prompt gets the schema, on any server that does not show it. Off where it describes the reply itself.
    show_schema: bool = True


class Request(NamedTuple):
    messages: Chat
    schema: dict[str, Any] | None
    hints: Hints
    # The generation settings that the user gave.
    options: dict[str, Any]
    # Each with a name, a description and parameters.
    tools: list[dict[str, Any]] | None = None
    must_call: bool = False
    code_tool: str | None = None
    # The name and URL of each attached image in `messages`. A request never goes without these.
    images: tuple[tuple[str, str], ...] = ()
    echo: bool | Callable[[str], object] = False


@dataclass(slots=True)
class Reply:
    text: str = ""
    # Whether the reply ended at the token cap.
    cut: bool = False
    # Whether that cap was only our own hint, so that another try may well be shorter.
    rambled: bool = False
    calls: list[dict[str, Any]] = field(default_factory=list)
    # Reasoning that the server wants back.
    extra: dict[str, Any] = field(default_factory=dict)

    def thought(self) -> str:
        """As much of the reasoning as a person can read."""
        texts = [text for text in self.extra.values() if isinstance(text, str)][:1]
        texts += [block.get("thinking") for block in self.extra.get(THINKING_BLOCKS, ())]
        for item in self.extra.get(OUTPUT_ITEMS, ()):
            parts = item.get("summary") or item.get("content") if item["type"] == "reasoning" else None
            texts += [part.get("text") for part in parts or ()]
        return "\n\n".join(filter(None, texts))

    def recorded(self) -> dict[str, Any]:
        return {name: value for name in self.__dataclass_fields__ if (value := getattr(self, name))}


class TooLong(ModelError):
    """The prompt does not fit the model's window."""


class NoNativeTools(ModelError):
    """The server has refused the `tools` parameter."""

"""The chat-completions protocol at the edge: the body that is sent, and the replies that come back."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING, Any

from rolebus.llm.calls import Fragments, written_calls
from rolebus.llm.output import without_thoughts
from rolebus.llm.prompted import with_schema
from rolebus.llm.providers.chat import refusals
from rolebus.llm.request import Reply, Request

if TYPE_CHECKING:
    from openai import AsyncStream

_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


class Unusable(Exception):
    """A 200 reply that holds no answer. Asking again may help."""


class Declined(Unusable):
    """The model, or a filter, has said no. Asking again would only cost more."""


def body(model: str, request: Request, stream: bool, refused: set[str]) -> dict[str, Any]:
    sent: dict[str, Any] = {"model": model, "messages": request.messages}
    if request.tools:
        sent["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        sent |= {"tool_choice": "required"} if request.must_call else {}
    if request.schema is not None and "response_format" in refused:
        sent["messages"] = with_schema(request.messages, request.schema)
    elif request.schema is not None:
        name = re.sub("[^A-Za-z0-9_-]", "_", request.schema.get("title", "reply"))[:64]
        sent["response_format"] = {"type": "json_schema", "json_schema": {"name": name, "schema": request.schema}}
    sent |= request.options
    if stream:
        sent |= {"stream": True, "stream_options": {"include_usage": True}}
    return refusals.without(sent, refused) if refused else sent


def _count(source: Any, key: str) -> int:
    value = source.get(key) if isinstance(source, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else 0


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


class Assembly:
    """Puts a reply together from one JSON body, or from the chunks of a stream."""

    def __init__(self, show: Callable[[str], None] = lambda _: None) -> None:
        self._show = show
        self.pieces: list[str] = []
        self.fragments = Fragments()
        self._reasoning: dict[str, list[Any]] = {}
        self.finish: str | None = None
        self.refusal = ""
        # Whether the last chunk was one of token counts alone, which only the end of a stream is.
        self.closed_by_usage = False
        # Input, output and cached tokens. In a stream they are running totals, so the last ones count.
        self.tokens: tuple[int, int, int] = 0, 0, 0

    async def read(self, chunks: AsyncStream[object]) -> None:
        async with chunks:
            if chunks.response.headers.get("content-type", "").startswith("application/json"):
                await chunks.response.aread()
                return self.add(chunks.response.json())
            async for chunk in chunks:
                self.add(chunk)
        if self.finish is None and (self.pieces or self.fragments.begun) and not self.closed_by_usage:
            raise Unusable("the stream ended before the reply did")

    @property
    def reasoning(self) -> dict[str, Any]:
        """Each kind is text or a list, in pieces."""
        alike = {key: [p for p in pieces if type(p) is type(pieces[-1])] for key, pieces in self._reasoning.items()}
        return {key: "".join(each) if type(each[0]) is str else [*chain(*each)] for key, each in alike.items()}

    def output(self) -> str:
        """All that the model has written, for an estimate of its tokens."""
        calls = [f"{call['name']}{''.join(call['parts'])}" for call in self.fragments.begun]
        return "".join([*self.pieces, *calls, self.refusal, *map(str, self.reasoning.values())])

    def add(self, chunk: Any) -> None:
        if not isinstance(chunk, dict):
            raise Unusable(f"the reply is not a chat completion: {str(chunk)!r}")
        if usage := chunk.get("usage"):
            read = _count(usage, "prompt_tokens")
            details = usage.get("prompt_tokens_details") if isinstance(usage, dict) else None
            cached = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
            self.tokens = read, _count(usage, "completion_tokens"), min(cached, read)
        if error := chunk.get("error"):
            raise Unusable(f"the server reported an error: {error}")
        choices = chunk.get("choices")
        choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
        self.closed_by_usage = bool(usage) and not choice
        part = choice.get("delta") or choice.get("message")
        if isinstance(part, dict):
            self.refusal += _text(part.get("refusal"))
            older = [{"function": part["function_call"]}] if part.get("function_call") else ()
            pieces = part.get("tool_calls") or older
            for piece in pieces if isinstance(pieces, list) else ():
                self.fragments.add(piece, whole="delta" not in choice)
            for key in _REASONING:
                if isinstance(more := part.get(key), str | list) and more:
                    self._reasoning.setdefault(key, []).append(more)
            if text := _text(part.get("content")):
                self.pieces.append(text)
                self._show(text)
        self.finish = _text(choice.get("finish_reason")) or self.finish

    def reply(self, tools: list[dict[str, Any]] | None = None) -> Reply:
        reply = Reply(without_thoughts("".join(self.pieces)), cut=self.finish == "length")
        if self.refusal:
            raise Declined(f"the model refused: {self.refusal}")
        if self.finish in ("content_filter", "error"):
            raise (Unusable if self.finish == "error" else Declined)(f"the server ended the reply with {self.finish}")
        if tools and self.fragments.begun:
            reply.calls, reply.extra = self.fragments.calls(reply.cut), self.reasoning
        elif tools and not reply.cut:
            reply.text, reply.calls = written_calls(reply.text, {tool["name"] for tool in tools})
        if not reply.text.strip() and not reply.cut and not reply.calls:
            raise Unusable("the reply was empty")
        return reply

"""The chat-completions protocol at the edge: the body that is sent, and the replies that come back."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from rolebus.llm import prompts, refusals
from rolebus.llm.calls import Fragments, written_calls
from rolebus.llm.output import outline, without_thoughts
from rolebus.llm.request import Chat, Reply, Request
from rolebus.templates import render

_REASONING = ("reasoning_content", "reasoning", "reasoning_details")


class Unusable(Exception):
    """A 200 reply that holds no answer. Asking again may help."""


class Refused(Unusable):
    """The model, or a filter, has said no. Asking again would only cost more."""


def _with_schema(messages: Chat, schema: dict[str, Any]) -> Chat:
    last = messages[-1]
    note = render(prompts.SCHEMA, schema=outline(schema))
    content = last["content"]
    joined = f"{content}\n\n{note}" if isinstance(content, str) else [*content, {"type": "text", "text": note}]
    return [*messages[:-1], {**last, "content": joined}]


def body(model: str, request: Request, stream: bool, refused: set[str], embedded: bool) -> dict[str, Any]:
    sent: dict[str, Any] = {"model": model, "messages": request.messages}
    if request.tools:
        sent["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        sent |= {"tool_choice": "required"} if request.must_call else {}
    if request.schema is not None and ("response_format" in refused or (embedded and request.hints.show_schema)):
        sent["messages"] = _with_schema(request.messages, request.schema)
    if request.schema is not None and "response_format" not in refused:
        name = re.sub("[^A-Za-z0-9_-]", "_", request.schema.get("title", "reply"))[:64]
        sent["response_format"] = {"type": "json_schema", "json_schema": {"name": name, "schema": request.schema}}
    if embedded:
        hints = request.hints
        sent |= {"temperature": hints.temperature, "max_tokens": hints.max_tokens, "seed": hints.seed}
        if hints.start:
            sent["messages"] = [*request.messages, {"role": "assistant", "content": hints.start}]
        if hints.stop:
            sent["stop"] = [hints.stop]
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

    def __init__(self, show: Callable[[str], None] | None = None) -> None:
        self._show = show
        self.pieces: list[str] = []
        self.fragments = Fragments()
        self.reasoning: dict[str, Any] = {}
        self.finish: str | None = None
        self.refusal = ""
        # Whether the last chunk was one of token counts alone, which only the end of a stream is.
        self.closed_by_usage = False
        # Input, output and cached tokens. In a stream they are running totals, so the last ones count.
        self.tokens: tuple[int, int, int] | None = None

    def add(self, chunk: Any) -> None:
        if not isinstance(chunk, dict):
            raise Unusable(f"the reply is not a chat completion: {str(chunk)[:200]!r}")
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
            pieces = part.get("tool_calls") or (
                [{"function": part["function_call"]}] if part.get("function_call") else ()
            )
            for piece in pieces if isinstance(pieces, list) else ():
                self.fragments.add(piece, whole="delta" not in choice)
            for key in _REASONING:
                if isinstance(more := part.get(key), str | list) and more:
                    known: Any = self.reasoning.get(key)
                    self.reasoning[key] = operator.add(known, more) if type(known) is type(more) else more
            if text := _text(part.get("content")):
                self.pieces.append(text)
                if self._show is not None:
                    self._show(text)
        self.finish = _text(choice.get("finish_reason")) or self.finish

    def reply(self, tools: list[dict[str, Any]] | None = None) -> Reply:
        reply = Reply(without_thoughts("".join(self.pieces)), cut=self.finish == "length")
        if self.refusal:
            raise Refused(f"the model refused: {self.refusal}")
        if self.finish in ("content_filter", "error"):
            raise (Unusable if self.finish == "error" else Refused)(f"the server ended the reply with {self.finish}")
        if tools and self.fragments:
            reply.calls, reply.extra = self.fragments.calls(reply.cut), self.reasoning
        elif tools and not reply.cut:
            reply.text, reply.calls = written_calls(reply.text, {tool["name"] for tool in tools})
        if not reply.text.strip() and not reply.cut and not reply.calls:
            raise Unusable("the reply was empty")
        return reply

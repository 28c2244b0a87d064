"""Anthropic's Messages protocol."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Set
from typing import Any

from rolebus.llm.calls import CUT_OFF, ToolCallDict
from rolebus.llm.prices import Tokens
from rolebus.llm.providers.wire import Api, Assembly, Body, at, count, parts_of
from rolebus.llm.request import THINKING_BLOCKS, Chat, Request

_CACHED = {"cache_control": {"type": "ephemeral"}}
# The tokens to think with, for models that take no effort.
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}
_THINKING = ("thinking", "redacted_thinking")


def _block(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("type") != "image_url":
        return part
    url = part["image_url"]["url"]
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}


def _tool_use(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": json.loads(function["arguments"])}


def _blocks(turn: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if turn["role"] == "tool":
        yield {"type": "tool_result", "tool_use_id": turn["tool_call_id"], "content": turn["content"]}
        return
    calls = map(_tool_use, turn.get("tool_calls", ()))
    # Thinking goes back unchanged, in its place among the blocks that it led to.
    for block in turn.get(THINKING_BLOCKS) or map(_block, parts_of(turn.get("content"))):
        if block["type"] != "text" or block["text"].strip():
            yield next(calls, block) if block["type"] == "tool_use" else block
    yield from calls


def _messages(turns: Chat) -> Chat:
    """Alternating turns. The results of a reply's calls, and what the user says after them, are one turn."""
    messages: Chat = []
    for turn in turns:
        role = "assistant" if turn["role"] == "assistant" else "user"
        if blocks := list(_blocks(turn)):
            if not messages or messages[-1]["role"] != role:
                messages.append({"role": role, "content": []})
            messages[-1]["content"] += blocks
    return messages


def _mark_for_cache(system: list[dict[str, Any]], messages: Chat, in_loop: bool) -> None:
    """A cache write costs extra, so only what the next request will begin with is marked.

    In a tool loop that is everything; the mark of the request before is repeated, since the server looks back only 20
    blocks for it. Elsewhere the last turn ends in an instruction, which the next request has at its own end.
    """
    marked = messages[-3:][::-2] if in_loop else messages[-2:-1]
    for blocks in (system, *(message["content"] for message in marked)):
        if blocks and blocks[-1]["type"] not in _THINKING:
            blocks[-1] = blocks[-1] | _CACHED


def _has_free_keys(node: Any) -> bool:
    if isinstance(node, dict) and node.get("type") == "object" and node.get("additionalProperties"):
        return True
    parts = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return any(map(_has_free_keys, parts))


def _format(schema: dict[str, Any]) -> dict[str, Any]:
    """The SDK's form of a schema would leave each dict empty. Such a schema goes as it is, for the server to judge."""
    from anthropic import transform_schema

    with contextlib.suppress(ValueError):
        schema = schema if _has_free_keys(schema) else transform_schema(schema)
    return {"type": "json_schema", "schema": schema}


def _thinking(effort: str, max_tokens: int, quirks: Set[str]) -> tuple[Body, Body]:
    """The `thinking` field, and what goes into `output_config`."""
    if effort == "none":
        return {"type": "disabled"}, {}
    if "thinking_budget" in quirks and effort in _BUDGETS:
        return {"type": "enabled", "budget_tokens": max(min(_BUDGETS[effort], max_tokens * 3 // 4), 1024)}, {}
    return {"type": "adaptive"}, {"effort": "low" if effort == "minimal" else effort}


def body(model: str, request: Request, stream: bool, quirks: Set[str]) -> Body:
    system = [block for turn in request.messages if turn["role"] == "system" for block in _blocks(turn)]
    messages = _messages([turn for turn in request.messages if turn["role"] != "system"])
    if "cache_control" not in quirks and "cache_control" not in request.options:
        _mark_for_cache(system, messages, bool(request.tools))
    sent: Body = {"model": model, "messages": messages, **({"system": system} if system else {})}
    if request.tools:
        sent["tools"] = [
            {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            for tool in request.tools
        ]
        sent |= {"tool_choice": {"type": "any"}} if request.must_call else {}
    sent |= request.options
    config = {} if request.schema is None else {"format": _format(request.schema)}
    if "reasoning_effort" in sent:
        thinking, effort = _thinking(sent.pop("reasoning_effort"), sent["max_tokens"], quirks)
        sent, config = {"thinking": thinking} | sent, config | effort
    if config:
        sent["output_config"] = config | sent.get("output_config", {})
    if "stop" in sent:
        sent["stop_sequences"] = [stop] if isinstance(stop := sent.pop("stop"), str) else stop
    return sent | ({"stream": True} if stream else {})


class MessageAssembly(Assembly):
    kind = "a message"

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        # Each block as it began, with the pieces of its fields.
        self._blocks: dict[int, tuple[dict[str, Any], dict[str, list[str]]]] = {}
        self._usage: dict[str, Any] = {}

    def _add(self, chunk: dict[str, Any]) -> None:
        event = chunk.get("type")
        if event == "content_block_start":
            self._begin(chunk["index"], chunk["content_block"])
        elif event == "content_block_delta":
            for key in {"text", "thinking", "signature", "partial_json"} & chunk["delta"].keys():
                (self._said if key == "text" else self._wrote)(piece := chunk["delta"][key])
                self._blocks[chunk["index"]][1].setdefault(key, []).append(piece)
        else:
            message = chunk["message"] if event == "message_start" else chunk | (chunk.get("delta") or {})
            self._count(message.get("usage") or {})
            for index, block in enumerate(message.get("content") or ()):
                self._begin(index, block)
            self.finish = str(message.get("stop_reason") or self.finish)

    def _begin(self, index: int, block: dict[str, Any]) -> None:
        self._blocks[index] = block, {}
        if block["type"] == "text":
            self._said(block["text"])

    def _count(self, more: dict[str, Any]) -> None:
        usage = self._usage = self._usage | {key: value for key, value in more.items() if value is not None}
        hits, writes = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        for_an_hour = min(count(usage, "cache_creation", "ephemeral_1h_input_tokens"), writes)
        # `input_tokens` is only what was neither read from the cache nor written to it.
        read, tier = count(usage, "input_tokens") + hits + writes, "fast" if at(usage, "speed") == "fast" else ""
        self.tokens = Tokens(read, count(usage, "output_tokens"), hits, writes, for_an_hour, tier)

    def _whole(self) -> list[dict[str, Any]]:
        return [
            block | {key: f"{block.get(key) or ''}{''.join(pieces)}" for key, pieces in fields.items()}
            for block, fields in self._blocks.values()
        ]

    def calls(self, cut: bool) -> list[ToolCallDict]:
        blocks = self._whole()
        for block in (block for block in blocks if block["type"] == "tool_use"):
            function = {"name": block.get("name"), "arguments": block.get("partial_json") or block.get("input")}
            self.fragments.add({"id": block.get("id"), "function": function}, whole=True)
        calls = self.fragments.calls(cut=False)
        # The server closes the JSON of a call that it has cut, so only its place tells.
        if cut and calls and blocks[-1]["type"] == "tool_use":
            calls[-1]["fault"] = CUT_OFF
        return calls

    def reasoning(self) -> dict[str, Any]:
        blocks = [block for block in self._whole() if block["type"] in (*_THINKING, "text", "tool_use")]
        if not any(block["type"] in _THINKING for block in blocks):
            return {}
        return {THINKING_BLOCKS: [{"type": "tool_use"} if block["type"] == "tool_use" else block for block in blocks]}


API = Api("anthropic", "/v1/messages", body, MessageAssembly)

"""OpenAI's chat completions, which most servers speak. A `Request`'s turns are already in its form."""

from __future__ import annotations

from collections.abc import Set
from itertools import chain
from typing import Any

from rolebus.llm.providers.wire import Api, Assembly, Body, ServerError, named_schema, openai_tokens
from rolebus.llm.request import CHAT_REASONING, OUTPUT_ITEMS, THINKING_BLOCKS, Request

_RENAMED = {"max_completion_tokens": "max_tokens", "random_seed": "seed"}


def body(model: str, request: Request, stream: bool, quirks: Set[str]) -> Body:
    messages = [
        {key: value for key, value in turn.items() if key not in (OUTPUT_ITEMS, THINKING_BLOCKS)}
        if OUTPUT_ITEMS in turn or THINKING_BLOCKS in turn
        else turn
        for turn in request.messages
    ]
    sent: Body = {"model": model, "messages": messages}
    if request.tools:
        sent["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        sent |= {"tool_choice": "required"} if request.must_call else {}
        if "claude_cache" in quirks and "cache_control" not in quirks and model.startswith("anthropic/"):
            sent["cache_control"] = {"type": "ephemeral"}
    if request.schema is not None:
        sent["response_format"] = {"type": "json_schema", "json_schema": named_schema(request.schema, quirks)}
    sent |= request.options
    for theirs, ours in _RENAMED.items():
        if theirs in quirks and ours in sent:
            sent[theirs] = sent.pop(ours)
    if stream:
        sent["stream"] = True
        sent |= {} if "stream_options" in quirks else {"stream_options": {"include_usage": True}}
    return sent


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def _joined_details(details: list[Any]) -> list[Any]:
    """OpenRouter streams one thought as many details, of which the last has the signature for their whole text."""
    groups: list[list[Any]] = []
    for detail in details:
        last = groups[-1][-1] if groups else None
        alike = isinstance(last, dict) and isinstance(detail, dict) and not last.get("signature") and "data" not in last
        if not (alike and last and all(last.get(key) == detail.get(key) for key in ("type", "index"))):
            groups.append([])
        groups[-1].append(detail)
    return [group[0] if len(group) == 1 else _one_detail(group) for group in groups]


def _one_detail(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    whole = {key: value for piece in pieces for key, value in piece.items() if value is not None}
    return whole | {key: "".join(_text(piece.get(key)) for piece in pieces) for key in {"text", "summary"} & {*whole}}


class ChatAssembly(Assembly):
    kind = "a chat completion"

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._reasoning: dict[str, list[Any]] = {}
        self._tier = None
        # Whether the last chunk was one of token counts alone, which only the end of a stream is.
        self._closed_by_usage = False

    def _add(self, chunk: dict[str, Any]) -> None:
        self._tier = chunk.get("service_tier") or self._tier
        # In a stream the counts are running totals, so the last ones hold.
        if usage := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self.tokens = openai_tokens(usage, "prompt_tokens", "completion_tokens", self._tier)
        choices = chunk.get("choices")
        choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
        if error := choice.get("error"):
            raise ServerError.inside(error)
        self._closed_by_usage = bool(usage) and not choice
        if isinstance(part := choice.get("delta") or choice.get("message"), dict):
            self.refusal += self._wrote(_text(part.get("refusal")))
            older = [{"function": part["function_call"]}] if part.get("function_call") else ()
            pieces = part.get("tool_calls") or older
            for piece in pieces if isinstance(pieces, list) else ():
                self.fragments.add(piece, whole="delta" not in choice)
                self._wrote("".join(str(value or "") for value in (piece.get("function") or {}).values()))
            for key in CHAT_REASONING:
                if isinstance(more := part.get(key), str | list | dict) and more:
                    self._wrote(more if isinstance(more, str) else "")
                    self._reasoning.setdefault(key, []).append(more)
            self._said(_text(part.get("content")))
        self.finish = _text(choice.get("finish_reason")) or self.finish

    def broke_off(self) -> bool:
        return super().broke_off() and not self._closed_by_usage

    def reasoning(self) -> dict[str, Any]:
        whole: dict[str, Any] = {}
        for key, pieces in self._reasoning.items():
            alike = [piece for piece in pieces if type(piece) is type(pieces[-1])]
            if isinstance(alike[0], list):
                whole[key] = _joined_details([*chain(*alike)]) if len(alike) > 1 else alike[0]
            else:
                whole[key] = "".join(alike) if isinstance(alike[0], str) else alike[-1]
        return whole


API = Api("openai", "/chat/completions", body, ChatAssembly)

"""OpenAI's Responses protocol. Nothing is stored on the server, so each request carries its whole history."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Any

from rolebus.llm.providers.wire import Api, Assembly, Body, ServerError, at, named_schema, openai_tokens, parts_of
from rolebus.llm.request import OUTPUT_ITEMS, Request


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("type") == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {"type": "input_text", "text": part["text"]} if part.get("type") == "text" else part


def _items(turn: dict[str, Any]) -> Iterator[dict[str, Any]]:
    role, content = turn["role"], turn.get("content")
    if role == "tool":
        yield {"type": "function_call_output", "call_id": turn["tool_call_id"], "output": content}
    elif role != "assistant":
        yield {"role": role, "content": content if isinstance(content, str) else [*map(_part, parts_of(content))]}
    else:
        calls = ({"type": "function_call", "call_id": c["id"], **c["function"]} for c in turn.get("tool_calls", ()))
        text = "".join(part.get("text", "") for part in parts_of(content))
        said = [{"type": "message", "role": role, "content": text}] if text else []
        # Reasoning goes back in its place among the items that it led to.
        for item in turn.get(OUTPUT_ITEMS) or said:
            yield item | next(calls, {}) if item["type"] == "function_call" else item
        yield from calls


def body(model: str, request: Request, stream: bool, quirks: Set[str]) -> Body:
    sent: Body = {"model": model, "input": [item for turn in request.messages for item in _items(turn)], "store": False}
    if request.tools:
        # Strict is the default here, and would make each optional argument required.
        sent["tools"] = [{"type": "function", "strict": False, **tool} for tool in request.tools]
        sent |= {"tool_choice": "required"} if request.must_call else {}
        sent |= {} if "include" in quirks else {"include": ["reasoning.encrypted_content"]}
    sent |= request.options
    if request.schema is not None:
        form = {"type": "json_schema", "strict": False, **named_schema(request.schema, quirks)}
        sent["text"] = {"format": form} | sent.get("text", {})
    if "max_tokens" in sent:
        sent["max_output_tokens"] = sent.pop("max_tokens")
    if "reasoning_effort" in sent:
        sent["reasoning"] = {"effort": sent.pop("reasoning_effort")} | sent.get("reasoning", {})
    return sent | ({"stream": True} if stream else {})


class ResponsesAssembly(Assembly):
    kind = "a response"

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._done: list[dict[str, Any]] = []
        self._items: list[dict[str, Any]] = []
        self._text = ""

    def _add(self, chunk: dict[str, Any]) -> None:
        event = chunk.get("type") or ""
        if event == "error":
            raise ServerError.inside(chunk.get("error") or chunk)
        if event == "response.output_text.delta":
            self._said(chunk["delta"])
        elif event.endswith(".delta"):
            self._wrote(str(chunk.get("delta")))
        elif event == "response.output_item.done":
            self._done.append(chunk["item"])
        elif event in ("response.completed", "response.incomplete", "response.failed"):
            self._end(chunk["response"])
        elif "output" in chunk:
            self._end(chunk)

    def _end(self, response: dict[str, Any]) -> None:
        self.tokens = openai_tokens(
            response.get("usage"), "input_tokens", "output_tokens", response.get("service_tier")
        )
        self.finish = str(response.get("status") or "completed")
        self.finish += f": {reason}" if (reason := at(response, "incomplete_details", "reason")) else ""
        # llama.cpp calls a reply completed that it has cut.
        if self.finish == "completed" and self.tokens.output == self._sent.get("max_output_tokens"):
            self.finish = "max_output_tokens"
        if error := response.get("error"):
            raise ServerError.inside(error)
        self._items = [item for item in self._done or response["output"] or () if item["type"]]
        messages = [item for item in self._items if item["type"] == "message"]
        # What a model says while it works is no part of its answer.
        messages = [item for item in messages if item.get("phase") != "commentary"] or messages
        parts = [part for item in messages for part in item.get("content") or ()]
        self._text = "".join(part.get("text") or "" for part in parts)
        self.refusal = "".join(part.get("refusal") or "" for part in parts)
        if not self._pieces:
            self._said(self._text)
        for item in self._items:
            if item["type"] == "function_call":
                function = {"name": item.get("name"), "arguments": item.get("arguments")}
                self.fragments.add({"id": item.get("call_id"), "function": function}, whole=True)

    def text(self) -> str:
        return self._text or super().text()

    def reasoning(self) -> dict[str, Any]:
        if all(item["type"] in ("message", "function_call") and not item.get("phase") for item in self._items):
            return {}
        # The turn's own calls fill these in again.
        filled = ("call_id", "name", "arguments")
        items = [
            {key: value for key, value in item.items() if key not in filled}
            if item["type"] == "function_call"
            else item
            for item in self._items
        ]
        return {OUTPUT_ITEMS: items}


API = Api("openai", "/responses", body, ResponsesAssembly)

"""One scripted reply in each protocol, whole or streamed, from a server that checks requests by the makers' types."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from loopback import Raw
from pydantic import TypeAdapter

APIS = ["chat", "responses", "anthropic"]


@dataclass
class Said:
    """It always has 1,000 input tokens, of which 600 were read from the cache and 300 written to it, and 50 output."""

    text: str = ""
    calls: list = field(default_factory=list)
    thought: str = ""
    cut: bool = False

    def ids_and_calls(self):
        return [(f"call_{name}_{place}", name, arguments) for place, (name, arguments) in enumerate(self.calls)]


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _chat(said, stream):
    details = {"cached_tokens": 600, "cache_write_tokens": 300}
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": details}
    calls = [
        {"index": place, "id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for place, (id, name, arguments) in enumerate(said.ids_and_calls())
    ]
    rest = {"tool_calls": calls, "reasoning_content": said.thought}
    finish = "length" if said.cut else "stop"
    if not stream:
        return {"choices": [{"message": {"content": said.text, **rest}, "finish_reason": finish}], "usage": usage}
    pieces = [{"choices": [{"delta": {"content": text}}]} for text in halves(said.text)]
    return [*pieces, {"choices": [{"delta": rest, "finish_reason": finish}], "usage": usage}, "[DONE]"]


def _responses(said, stream):
    summary = [{"type": "summary_text", "text": said.thought}]
    items = [{"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "SIGNED"}] * bool(
        said.thought
    )
    content = [{"type": "output_text", "text": said.text, "annotations": []}]
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    items += [message] * bool(said.text)
    for id, name, arguments in said.ids_and_calls():
        items.append({"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)})
    details = {"cached_tokens": 600, "cache_write_tokens": 300}
    response = {
        "status": "incomplete" if said.cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if said.cut else None,
        "output": items,
        "error": None,
        "usage": {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": details},
    }
    if not stream:
        return response
    return [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": text} for text in halves(said.text)),
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": f"response.{response['status']}", "response": response},
    ]


def _anthropic(said, stream):
    blocks = [{"type": "thinking", "thinking": said.thought, "signature": "SIGNED"}] * bool(said.thought)
    blocks += [{"type": "text", "text": said.text}] * bool(said.text)
    blocks += [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in said.ids_and_calls()]
    usage = {"input_tokens": 100, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 300}
    stop = {"stop_reason": "max_tokens" if said.cut else "end_turn"}
    if not stream:
        return {"type": "message", "content": blocks, "usage": usage | {"output_tokens": 50}, **stop}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        fields = {key: block[key] for key in ("text", "thinking", "signature") if key in block}
        start = block | dict.fromkeys(fields, "") | ({"input": {}} if "input" in block else {})
        fields |= {"partial_json": json.dumps(block["input"])} if "input" in block else {}
        events += [{"type": "content_block_start", "index": index, "content_block": start}, {"type": "ping"}]
        deltas = [{key: piece} for key, text in fields.items() for piece in halves(text)]
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 50}}, {"type": "message_stop"}]


@functools.cache
def _makers_type(api):
    if api == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsBase as Params
    elif api == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsBase as Params
    else:
        from openai.types.chat.completion_create_params import CompletionCreateParamsBase as Params
    return TypeAdapter(Params)


def _read_through(value):
    """Pydantic checks an iterable's items only as they are read."""
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list | Iterator) else ():
        _read_through(part)


def answering(api, said):
    """A reply for `Server.replies`. `said` may be a function of the request."""

    def answer(request):
        try:
            _read_through(checked := _makers_type(api).validate_python(request))
            assert request.keys() - checked.keys() <= {"stream"}, request.keys() - checked.keys()
        except (ValueError, AssertionError) as error:
            return Raw(f"against the maker's types: {error}", 418)
        reply = said(request) if callable(said) else said
        write = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[api]
        return reply if isinstance(reply, Raw) else Raw(write(reply, request.get("stream")))

    return answer

"""Tools and schemas for a model without native ones: described in the prompt. A call is JSON or a code block."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any

from rolebus.llm import prompts
from rolebus.llm.calls import CUT_OFF, call_of, json_or_text, written_calls
from rolebus.llm.lenient import misread_backslash
from rolebus.llm.output import outline
from rolebus.llm.request import Chat, Reply, Request
from rolebus.templates import render

_TEXT = {"type": "string"}
# The start of a call in JSON: at the start of the reply, or in a fence.
_ATTEMPT = re.compile(
    r'(?:\A|```(?:json)?\n)\s*(\{\s*(?:"thought"\s*:\s*"(?:[^"\\]|\\.)*+"\s*,\s*)?"tool"\s*:.*?)(?:```\s*)?\Z',
    re.DOTALL,
)
_BLOCK = re.compile(r"^```(?:python|py)[ \t]*\n(.*?)\n```[ \t]*$", re.DOTALL | re.MULTILINE)


def _calls_as_text(turn: dict[str, Any], code_tool: str | None) -> str:
    thought = turn.get("content") or ""
    said = [thought] if thought and code_tool else []
    for function in (call["function"] for call in turn["tool_calls"]):
        arguments = json.loads(function["arguments"])
        if function["name"] == code_tool and "code" in arguments:
            said.append(f"```python\n{arguments['code']}\n```")
        else:
            call = {"thought": thought, "tool": function["name"], "arguments": arguments}
            said.append(json.dumps(call, ensure_ascii=False))
            thought = ""
    return "\n".join(said)


def flattened(messages: Chat, code_tool: str | None = None) -> Chat:
    """The conversation with its calls and results as plain, alternating turns."""
    chat: Chat = []
    names: dict[str, str] = {}
    for turn in messages:
        role, content = turn["role"], turn.get("content")
        if turn.get("tool_calls"):
            names |= {call["id"]: call["function"]["name"] for call in turn["tool_calls"]}
            content = _calls_as_text(turn, code_tool)
        elif role == "tool":
            role, content = "user", f"Result of {names.get(turn['tool_call_id'], 'the tool')}:\n{content}"
        if chat and chat[-1]["role"] == role:
            content = _joined(chat.pop()["content"], content)
        chat.append({"role": role, "content": content})
    return chat


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    sides = ([{"type": "text", "text": side}] if isinstance(side, str) else side for side in (first, second))
    return [part for side in sides for part in side]


def with_schema(messages: Chat, schema: dict[str, Any]) -> Chat:
    note = render(prompts.SCHEMA, schema=outline(schema))
    return [*messages[:-1], {**messages[-1], "content": _joined(messages[-1]["content"], note)}]


def _parameter(name: str, field: dict[str, Any]) -> str:
    default = f" = {json.dumps(field['default'])}" if "default" in field else ""
    return f"{name}: {' | '.join(map(str, field.get('enum', [field['type']])))}{default}"


def _signature(tool: dict[str, Any]) -> str:
    fields = tool["parameters"].get("properties", {})
    simple = ("string", "integer", "number", "boolean")
    if not all(isinstance(field, dict) and field.get("type") in simple for field in fields.values()):
        return f"{tool['name']}: {tool['description']} Arguments: {outline(tool['parameters'])}"
    notes = "".join(f" {name}: {field['description']}" for name, field in fields.items() if "description" in field)
    kinds = ", ".join(_parameter(name, field) for name, field in fields.items())
    return f"{tool['name']}({kinds}): {tool['description']}{notes}"


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _schema(tools: list[dict[str, Any]], must_call: bool) -> dict[str, Any]:
    choices = []
    definitions: dict[str, Any] = {}
    for tool in tools:
        # Each tool's definitions value to the root, under names of their own.
        parameters = json.loads(json.dumps(tool["parameters"]).replace('"#/$defs/', f'"#/$defs/{tool["name"]}_'))
        definitions |= {f"{tool['name']}_{name}": part for name, part in parameters.pop("$defs", {}).items()}
        choices.append(_object(thought=_TEXT, tool={"const": tool["name"]}, arguments=parameters))
    choices += [] if must_call else [_object(thought=_TEXT, answer=_TEXT)]
    return {"title": "Move", "anyOf": choices, **({"$defs": definitions} if definitions else {})}


def code_tool_of(request: Request) -> str | None:
    """The tool that a code block calls, if the request offers it."""
    return request.code_tool if any(tool["name"] == request.code_tool for tool in request.tools or ()) else None


def as_prompt(request: Request, constrained: bool) -> Request:
    tools, code_tool = request.tools or [], code_tool_of(request)
    listed = [_signature(tool) for tool in tools if tool["name"] != code_tool]
    guide = render(prompts.TOOLS, tools=listed, code=code_tool, must_call=request.must_call)
    chat = flattened(request.messages, code_tool)
    system = chat.pop(0)["content"] if chat[0]["role"] == "system" else ""
    schema = _schema(tools, request.must_call) if constrained and not code_tool else None
    hints = dataclasses.replace(request.hints, show_schema=False, temperature=0)
    chat.insert(0, {"role": "system", "content": f"{system}\n\n{guide}".strip()})
    return request._replace(messages=chat, tools=None, schema=schema, hints=hints)


def read_reply(reply: Reply, request: Request) -> Reply:
    """The calls or the answer in a reply to `as_prompt`."""
    attempt = _ATTEMPT.search(reply.text)
    if reply.cut:
        fault = {"fault": CUT_OFF}
        return Reply(calls=[call_of("", "", {}) | fault]) if attempt else reply
    if request.code_tool and (blocks := _BLOCK.findall(reply.text)):
        call = call_of("", request.code_tool, {"code": "\n\n".join(blocks)})
        return Reply(reply.text.partition("```")[0].strip(), calls=[call])
    written = attempt[1] if attempt else reply.text
    text, calls = written_calls(written, None)
    value = json_or_text(written.strip().removeprefix("```json").strip("`"))
    if not isinstance(value, dict):
        broken = not calls and attempt is not None
        return Reply(calls=[call_of("", "", text)]) if broken else Reply(text, calls=calls)
    calls = calls or ([call_of("", value["tool"], {})] if "tool" in value and attempt else [])
    if calls:
        return Reply(str(value.get("thought") or ""), calls=calls)
    if "answer" in value and value.keys() <= {"thought", "answer"}:
        if misread := misread_backslash(written):
            return Reply(calls=[call_of("", "", {}) | {"fault": misread}])
        return Reply(value["answer"] if isinstance(value["answer"], str) else json.dumps(value["answer"]))
    return reply

"""Tools for a model that has no native calls: described in the prompt, and called in JSON or in a code block."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any

from rolebus.llm import prompts
from rolebus.llm.calls import call_of, written_calls
from rolebus.llm.output import outline
from rolebus.llm.request import Chat, Hints, Reply, Request
from rolebus.templates import render

_TEXT = {"type": "string"}
# The start of a move: at the start of the reply, or in a fence.
_ATTEMPT = re.compile(
    r'(?:\A|```(?:json)?\n)\s*(\{\s*(?:"thought"\s*:\s*"(?:[^"\\]|\\.)*+"\s*,\s*)?"tool"\s*:.*?)(?:```\s*)?\Z',
    re.DOTALL,
)
_BLOCK = re.compile(r"^```(?:python|py)[ \t]*\n(.*?)\n```[ \t]*$", re.DOTALL | re.MULTILINE)


def _spoken(turn: dict[str, Any], code_tool: str | None) -> str:
    thought = turn.get("content") or ""
    said = [thought] if thought and code_tool else []
    for function in (call["function"] for call in turn["tool_calls"]):
        arguments = json.loads(function["arguments"])
        if function["name"] == code_tool and "code" in arguments:
            said.append(f"```python\n{arguments['code']}\n```")
        else:
            said.append(
                json.dumps({"thought": thought, "tool": function["name"], "arguments": arguments}, ensure_ascii=False)
            )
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
            content = _spoken(turn, code_tool)
        elif role == "tool":
            role, content = "user", f"Result of {names.get(turn['tool_call_id'], 'the tool')}:\n{content}"
        if chat and chat[-1]["role"] == role:
            content = _joined(chat.pop()["content"], content)
        chat.append({"role": role, "content": content})
    return chat


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [
        p for side in (first, second) for p in ([{"type": "text", "text": side}] if isinstance(side, str) else side)
    ]


def _parameter(name: str, field: dict[str, Any]) -> str:
    default = f" = {json.dumps(field['default'])}" if "default" in field else ""
    return f"{name}: {' | '.join(map(str, field.get('enum', [field['type']])))}{default}"


def _signature(tool: dict[str, Any]) -> str:
    fields = tool["parameters"].get("properties", {})
    simple = all(
        isinstance(f, dict) and f.get("type") in ("string", "integer", "number", "boolean") for f in fields.values()
    )
    if not simple:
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
        # Each tool's definitions move to the root, under names of their own.
        parameters = json.loads(json.dumps(tool["parameters"]).replace('"#/$defs/', f'"#/$defs/{tool["name"]}_'))
        definitions |= {f"{tool['name']}_{name}": part for name, part in parameters.pop("$defs", {}).items()}
        choices.append(_object(thought=_TEXT, tool={"const": tool["name"]}, arguments=parameters))
    choices += [] if must_call else [_object(thought=_TEXT, answer=_TEXT)]
    return {"title": "Move", "anyOf": choices, **({"$defs": definitions} if definitions else {})}


def _so_far(messages: Chat) -> tuple[str, list[str]]:
    """The task with all that has been said beside it, and each call with its result."""
    calls = {call["id"]: call["function"] for turn in messages for call in turn.get("tool_calls", ())}
    said, done = [], []
    for turn in messages:
        if turn["role"] == "tool":
            call = calls[turn["tool_call_id"]]
            done.append(f"{call['name']} {call['arguments']} gave: {turn['content']}")
        elif turn["role"] != "system" and not turn.get("tool_calls") and isinstance(turn["content"], str):
            said.append(turn["content"] if turn["role"] == "user" else f"You said: {turn['content']}")
    return "\n".join(said), done


def _state(task: str, done: list[str], closing: str = "") -> dict[str, str]:
    return {"role": "user", "content": render(prompts.STATE, task=task, done=done, closing=closing)}


def as_prompt(request: Request, constrained: bool, steered: bool) -> Request:
    """`steered` is for the embedded model, which left to itself answers without having looked."""
    tools = request.tools or []
    first = not any(turn["role"] == "tool" for turn in request.messages)
    code_tool = request.code_tool if any(tool["name"] == request.code_tool for tool in tools) else None
    listed = [_signature(tool) for tool in tools if tool["name"] != code_tool]
    guide = render(prompts.TOOLS, tools=listed, code=code_tool, must_call=request.must_call)
    chat = flattened(request.messages, code_tool)
    system = chat.pop(0)["content"] if chat[0]["role"] == "system" else ""
    if steered and not code_tool:
        chat = []
        for task, done, move in prompts.EXAMPLES:
            chat += [_state(task, done), {"role": "assistant", "content": move}]
        chat.append(_state(*_so_far(request.messages)))
    schema = _schema(tools, request.must_call) if constrained and not code_tool else None
    hints = dataclasses.replace(request.hints, show_schema=False, temperature=0)
    if steered and code_tool and first:
        hints = dataclasses.replace(hints, start="```python\n", stop="\n```")
    chat.insert(0, {"role": "system", "content": f"{system}\n\n{guide}".strip()})
    return dataclasses.replace(request, messages=chat, tools=None, schema=schema, hints=hints)


def read_move(reply: Reply, request: Request) -> Reply:
    """The calls or the answer in a reply to `as_prompt`."""
    attempt = _ATTEMPT.search(reply.text)
    if reply.cut:
        fault = {"fault": "it was cut off at the limit on a reply's tokens"}
        return Reply(calls=[call_of("", "", {}) | fault]) if attempt else reply
    if request.code_tool and (blocks := _BLOCK.findall(reply.text)):
        return Reply(
            reply.text.partition("```")[0].strip(),
            calls=[call_of("", request.code_tool, {"code": "\n\n".join(blocks)})],
        )
    written = attempt[1] if attempt else reply.text
    text, calls = written_calls(written, None)
    try:
        move = json.loads(written.strip().removeprefix("```json").strip("`"), strict=False)
    except (ValueError, RecursionError):
        move = None
    if not isinstance(move, dict):
        broken = not calls and attempt is not None
        return Reply(calls=[call_of("", "", text)]) if broken else Reply(text, calls=calls)
    calls = calls or ([call_of("", move["tool"], {})] if "tool" in move and attempt else [])
    if calls:
        return Reply(str(move.get("thought") or ""), calls=calls)
    if "answer" in move and move.keys() <= {"thought", "answer"}:
        return Reply(move["answer"] if isinstance(move["answer"], str) else json.dumps(move["answer"]))
    return reply


def repeats(reply: Reply, request: Request) -> bool:
    """Whether the reply's one call has been made before. From a small model, that means it is out of moves."""
    made = (call["function"] for turn in request.messages for call in turn.get("tool_calls", ()))
    wanted = [(call["name"], call["arguments"]) for call in reply.calls]
    return any([(call["name"], json.loads(call["arguments"]))] == wanted for call in made)


def for_an_answer(request: Request) -> Request:
    """A plain question about the results so far."""
    system = [turn for turn in request.messages[:1] if turn["role"] == "system"]
    chat = [*system, _state(*_so_far(request.messages), prompts.ANSWER_NOW)]
    return dataclasses.replace(request, messages=chat, tools=None, hints=Hints(temperature=0))

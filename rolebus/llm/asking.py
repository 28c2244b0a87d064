"""From a prompt to a usable answer: fit it, pass the gate, read the reply, and ask again where that can help."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from rolebus.errors import ModelError, UsageError
from rolebus.llm import prompts
from rolebus.llm.echo import Echo, echoed
from rolebus.llm.guidance import take_guidance
from rolebus.llm.images import with_images
from rolebus.llm.output import outline, parse
from rolebus.llm.request import Chat, Hints, Reply, Request, TooLong
from rolebus.llm.window import Prompt, fitted, size_of, tokens
from rolebus.runtime import gate
from rolebus.runtime.context import current_scope
from rolebus.runtime.gate import Call, NoUsableReply, last_key
from rolebus.runtime.people import ask_user
from rolebus.schema import Usage
from rolebus.templates import render
from rolebus.text import shorten

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

_SHRINKS = 4
_PERSON_ROOM = 100_000
_NO_HINTS = Hints()


class Model(Protocol):
    """What asking needs of an `LLM`."""

    max_reasks: int
    learnt_room: int | None

    def in_effect(self) -> tuple[Model, dict[str, Any]]: ...
    def echo_in_effect(self, named: Any) -> Echo: ...
    async def name_and_room(self) -> tuple[str, int]: ...
    def request_slot(self) -> AbstractAsyncContextManager[None]: ...
    def estimate(self, request: Request) -> Usage: ...
    async def complete(self, request: Request, call: Call) -> dict[str, Any]: ...


@functools.lru_cache(maxsize=256)
def schema_of(output: type[BaseModel]) -> dict[str, Any]:
    return output.model_json_schema()


def ask_as_given(
    llm: Model, prompt: object, system_msgs: Sequence[str] | None, output: type[M] | None
) -> Awaitable[str | M]:
    """Asks the user's own prompt, which is never shortened."""
    system = [system_msgs] if isinstance(system_msgs, str) else list(system_msgs or ())
    chat: Chat = [{"role": "user", "content": str(prompt)}]
    if isinstance(prompt, list) and prompt and all(isinstance(turn, dict) for turn in prompt):
        if not all({"role", "content"} <= set(turn) for turn in prompt):
            raise UsageError('Each turn of a prompt needs a "role" and a "content".')
        for content in (turn["content"] for turn in prompt if turn["role"] == "system"):
            system += [part.get("text", "") for part in content] if isinstance(content, list) else [content]
        chat = [dict(turn) for turn in prompt if turn["role"] != "system"] or [{"role": "user", "content": "Begin."}]
    return ask(llm, lambda _: chat, system, str) if output is None else ask_typed(llm, lambda _: chat, system, output)


def ask_typed(llm: Model, prompt: Prompt, system: list[str], output: type[M], hints: Hints = _NO_HINTS) -> Awaitable[M]:
    if not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise UsageError(f"output must be a pydantic model class, not {output!r}.")
    return ask(llm, prompt, system, lambda text: parse(text, output), hints, schema_of(output))


async def ask(
    own: Model,
    prompt: Prompt,
    system: list[str],
    read: Callable[[str], T],
    hints: Hints = _NO_HINTS,
    schema: dict[str, Any] | None = None,
) -> T:
    """What `read` makes of the reply. A ValueError from it goes back to the model, a bounded number of times."""
    if _is_person():
        return await _ask_person(prompt, read, schema)
    if (scope := current_scope()) is not None:
        take_guidance(scope)
    llm, options = own.in_effect()
    keys = []
    asked = prompt
    for attempt in range(llm.max_reasks + 1):
        name, room = await own.name_and_room()
        request = Request([], schema, hints, options, echo=own.echo_in_effect(llm))
        reply = await _fit_and_call(llm, name, room, asked, system, request)
        keys.append(last_key())
        try:
            if reply.cut:
                raise ValueError("it was cut off at the limit on a reply's tokens")
            return read(reply.text)
        except ValueError as error:
            problem = str(error).rstrip(".")
        if reply.cut and not reply.rambled:
            problem += "; raise LLM(max_tokens=...)"
            break
        # A small model that sees its mistake tends to repeat it, so the embedded one also samples more freely.
        hints = dataclasses.replace(hints, temperature=max(hints.temperature, 0.6), seed=hints.seed + attempt + 1)
        asked = prompt if reply.cut else _corrected(prompt, reply.text, problem, schema)
    last = f" Its last reply: {shorten(reply.text, 200)!r}" if reply.text and not reply.cut else ""
    raise NoUsableReply(f'The model "{name}" gave no usable reply in {len(keys)} tries: {problem}.{last}', keys)


async def ask_with_tools(
    own: Model, prompt: Prompt, system: list[str], tools: list[dict[str, Any]], must_call: bool, code_tool: str | None
) -> Reply:
    """A reply that has calls, or text, or both."""
    if not tools or _is_person():
        return Reply(await ask(own, prompt, system, str))
    llm, options = own.in_effect()
    name, room = await own.name_and_room()
    request = Request([], None, _NO_HINTS, options, tools, must_call, code_tool, echo=own.echo_in_effect(llm))
    reply = await _fit_and_call(llm, name, room, prompt, system, request)
    if not reply.calls and (reply.cut or not reply.text.strip()):
        fault = "was cut off at the limit on its tokens; raise LLM(max_tokens=...)" if reply.cut else "was empty"
        raise NoUsableReply(f'The reply of the model "{name}" {fault}.', [last_key()])
    return reply


def _is_person() -> bool:
    scope = current_scope()
    return scope is not None and scope.turn.role.is_human


def _corrected(prompt: Prompt, reply: str, problem: str, schema: dict[str, Any] | None) -> Prompt:
    again = render(prompts.AGAIN, problem=problem, schema=schema and outline(schema))

    def build(room: int) -> Chat:
        said = fitted(reply, room // 3)
        before = prompt(room - tokens(said) - tokens(again))
        return [*before, {"role": "assistant", "content": said}, {"role": "user", "content": again}]

    return build


async def _fit_and_call(llm: Model, name: str, room: int, prompt: Prompt, texts: list[str], request: Request) -> Reply:
    """Builds the prompt for `room` tokens and calls the model. A prompt that is refused as too long is halved."""
    guidance = scope.turn.guidance.values() if (scope := current_scope()) else ()
    system = "\n\n".join(filter(None, [*texts, *guidance]))
    recorded: dict[str, Any] = {} if request.schema is None else {"schema": request.schema}
    recorded |= {"tools": request.tools, "must_call": request.must_call} if request.tools else {}
    fixed = tokens(system) + (tokens(outline(request.schema)) if request.schema else 0)
    fixed += tokens(str(request.tools)) if request.tools else 0
    chat = prompt(room - fixed)
    for shrinks in range(_SHRINKS + 1):
        messages = [{"role": "system", "content": system}, *chat] if system else chat
        sent = with_images(request._replace(messages=messages))
        complete, estimate = functools.partial(llm.complete, sent), functools.partial(llm.estimate, sent)
        complete = functools.partial(echoed, request.echo, complete) if request.echo else complete
        asked = {"messages": messages, **recorded}
        try:
            reply = await gate.call("model", name, asked, complete, llm.request_slot(), estimate=estimate)
        except TooLong as error:
            room = fixed + sum(map(size_of, chat)) // 2
            smaller = prompt(room - fixed)
            if smaller == chat or shrinks == _SHRINKS:
                advice = "The task and the news are never cut. Shorten them, or use a model with a larger window."
                raise ModelError(f"{error} {advice}") from None
            chat = smaller
        else:
            llm.learnt_room = room if shrinks else llm.learnt_room
            break
    return Reply(**reply)


async def _ask_person(prompt: Prompt, read: Callable[[str], T], schema: dict[str, Any] | None) -> T:
    """A person in the place of a model. Typed answers are asked for field by field, so nobody has to type JSON."""
    question = str(prompt(_PERSON_ROOM)[-1]["content"])
    while True:
        answer = await ask_user(question) if schema is None else json.dumps(await _fill(schema, schema, question))
        try:
            if not answer.strip():
                raise ValueError("it is empty")
            return read(answer)
        except ValueError as error:
            question = f"That answer cannot be used: {error}. Please answer again."


def _resolved(node: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    return {**root["$defs"][node["$ref"].rpartition("/")[2]], **node} if "$ref" in node else node


async def _fill(node: dict[str, Any], root: dict[str, Any], question: str) -> Any:
    node = _resolved(node, root)
    if "properties" in node:
        values = {}
        for name, field in node["properties"].items():
            label = f"{name} ({field['description']})" if "description" in field else name
            optional = name not in node.get("required", ())
            note = f" [leave empty for {json.dumps(field.get('default'))}]" if optional and "default" in field else ""
            value = await _fill(field, root, f"{question}\n\n{label}{note}".strip())
            question = ""
            if not optional or value not in ("", []):
                values[name] = value
        return values
    item = _resolved(node.get("items", {}), root)
    if "properties" in item:
        count = (await ask_user(f"{question}: how many?")).strip()
        return [await _fill(item, root, f"Number {n + 1}") for n in range(int(count) if count.isdecimal() else 0)]
    choices = node.get("enum") or item.get("enum")
    question += f", from: {', '.join(map(str, choices))}" if choices else ""
    if node.get("type") == "array":
        parts = (await ask_user(f"{question}, separated by semicolons")).split(";")
        return [_value(part, item) for part in parts if part.strip()]
    return _value(await ask_user(question), node)


def _value(text: str, node: dict[str, Any]) -> Any:
    try:
        return text.strip() if node.get("type") == "string" else json.loads(text)
    except ValueError:
        return text.strip()

"""From a prompt to a usable answer: fit it, pass the gate, read the reply, and ask again where that can help."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from rolebus.errors import ModelError, UsageError
from rolebus.llm import prompts
from rolebus.llm.choice import in_effect, name_and_room
from rolebus.llm.model import LLM
from rolebus.llm.output import outline, parse
from rolebus.llm.person import ask_person
from rolebus.llm.request import Chat, Hints, Reply, Request, TooLong
from rolebus.llm.window import Prompt, fitted, size_of, tokens
from rolebus.runtime.calls import Call, NoUsableReply, last_key, through_gate
from rolebus.runtime.turn import current
from rolebus.templates import render

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

_SHRINKS = 4
_REPLY_FIELDS = [field.name for field in dataclasses.fields(Reply)]
_DEFAULT_HINTS = Hints()


@functools.lru_cache(maxsize=256)
def schema_of(output: type[BaseModel]) -> dict[str, Any]:
    return output.model_json_schema()


async def ask_as_given(llm: LLM, prompt: object, system_msgs: Sequence[str] | None, output: type[M] | None) -> str | M:
    """Asks the user's own prompt, which is never shortened."""
    system = [system_msgs] if isinstance(system_msgs, str) else list(system_msgs or ())
    chat: Chat = [{"role": "user", "content": str(prompt)}]
    if isinstance(prompt, list) and prompt and all(isinstance(turn, dict) for turn in prompt):
        if not all({"role", "content"} <= set(turn) for turn in prompt):
            raise UsageError('Each turn of a prompt needs a "role" and a "content".')
        system += [turn["content"] for turn in prompt if turn["role"] == "system"]
        chat = [dict(turn) for turn in prompt if turn["role"] != "system"] or [{"role": "user", "content": "Begin."}]
    if output is None:
        return await ask(llm, lambda _: chat, system, str)
    return await ask_typed(llm, lambda _: chat, system, output)


async def ask_typed(llm: LLM, prompt: Prompt, system: list[str], output: type[M], hints: Hints = _DEFAULT_HINTS) -> M:
    if not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise UsageError(f"output must be a pydantic model class, not {output!r}.")
    return await ask(llm, prompt, system, lambda text: parse(text, output), hints, schema_of(output))


async def ask(
    own: LLM,
    prompt: Prompt,
    system: list[str],
    read: Callable[[str], T],
    hints: Hints = _DEFAULT_HINTS,
    schema: dict[str, Any] | None = None,
) -> T:
    """What `read` makes of the reply. A ValueError from it goes back to the model, a bounded number of times."""
    scope = current.get()
    if scope is not None and scope.turn.player.role.is_human:
        return await ask_person(prompt, read, schema)
    llm, options = in_effect(own)
    text = "\n\n".join(filter(None, system))
    keys = []
    asked = prompt
    for attempt in range(llm.max_reasks + 1):
        name, room = name_and_room(own)
        reply = await _fit_and_call(llm, name, room, asked, text, Request([], schema, hints, options))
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
    raise NoUsableReply(f'The model "{name}" gave no usable reply in {len(keys)} tries: {problem}.', keys)


async def ask_with_tools(
    own: LLM, prompt: Prompt, system: list[str], tools: list[dict[str, Any]], must_call: bool, code_tool: str | None
) -> Reply:
    """A reply that has calls, or text, or both."""
    scope = current.get()
    if not tools or (scope is not None and scope.turn.player.role.is_human):
        return Reply(await ask(own, prompt, system, str))
    llm, options = in_effect(own)
    name, room = name_and_room(own)
    request = Request([], None, _DEFAULT_HINTS, options, tools, must_call, code_tool)
    reply = await _fit_and_call(llm, name, room, prompt, "\n\n".join(filter(None, system)), request)
    if not reply.calls and (reply.cut or not reply.text.strip()):
        fault = "was cut off at the limit on its tokens; raise LLM(max_tokens=...)" if reply.cut else "was empty"
        raise NoUsableReply(f'The reply of the model "{name}" {fault}.', [last_key()])
    return reply


def _corrected(prompt: Prompt, reply: str, problem: str, schema: dict[str, Any] | None) -> Prompt:
    again = render(prompts.AGAIN, problem=problem, schema=schema and outline(schema))

    def build(room: int) -> Chat:
        said = fitted(reply, room // 3)
        before = prompt(room - tokens(said) - tokens(again))
        return [*before, {"role": "assistant", "content": said}, {"role": "user", "content": again}]

    return build


async def _fit_and_call(llm: LLM, name: str, room: int, prompt: Prompt, system: str, request: Request) -> Reply:
    fixed = tokens(system) + (tokens(outline(request.schema)) if request.schema else 0)
    fixed += tokens(str(request.tools)) if request.tools else 0
    chat = prompt(room - fixed)
    for shrinks in range(_SHRINKS + 1):
        messages = [{"role": "system", "content": system}, *chat] if system else chat
        try:
            reply = await _call(llm, name, dataclasses.replace(request, messages=messages))
        except TooLong as error:
            room = fixed + sum(map(size_of, chat)) // 2
            smaller = prompt(room - fixed)
            if smaller == chat or shrinks == _SHRINKS:
                raise ModelError(
                    f"{error} Shorten the prompt; get_memories(k=...) gives only recent history."
                ) from None
            chat = smaller
        else:
            llm._room = room if shrinks else llm._room
            break
    return reply


async def _call(llm: LLM, name: str, request: Request) -> Reply:
    async def perform(call: Call) -> dict[str, Any]:
        reply = await llm._complete(request, call)
        return {name: value for name in _REPLY_FIELDS if (value := getattr(reply, name))}

    recorded: dict[str, Any] = {"messages": request.messages}
    if request.schema is not None:
        recorded["schema"] = request.schema
    if request.tools:
        recorded |= {"tools": request.tools, "must_call": request.must_call}
    return Reply(**await through_gate("model", name, recorded, perform, llm._pool.place()))

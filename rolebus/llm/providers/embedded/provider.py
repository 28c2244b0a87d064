"""What the embedded model needs beyond any server's: its server, and the steering that a small model needs."""

from __future__ import annotations

import json
from collections.abc import Set
from dataclasses import replace
from typing import Any

from rolebus.llm import prompted, prompts
from rolebus.llm.prices import Listing, Price
from rolebus.llm.providers import services
from rolebus.llm.providers.embedded import server
from rolebus.llm.providers.endpoint import Endpoint
from rolebus.llm.providers.http import HttpProvider
from rolebus.llm.providers.wire import Assembly
from rolebus.llm.request import Chat, Hints, Reply, Request
from rolebus.runtime.gate import Call
from rolebus.runtime.threads import in_thread
from rolebus.templates import render


def is_local(model: str) -> bool:
    """Whether `model` names the embedded model: "local", "local:..." or a path that ends in .gguf."""
    lowered = model.lower()
    return lowered == "local" or lowered.startswith("local:") or lowered.endswith(".gguf")


class EmbeddedProvider(HttpProvider):
    context_window = server.CONTEXT_WINDOW
    max_concurrency = server.SLOTS
    # Its chat template may drop native tools without an error.
    native_tools = False
    images = False

    def _route(self) -> services.Route:
        return services.Route(services.Service(), "", str(self._settings.model))

    def listing(self) -> Listing:
        return Listing("", price=Price(0, 0))

    def check(self) -> None:
        return None

    async def _endpoint(self) -> Endpoint:
        return await in_thread(lambda: server.serve(str(self._settings.model)))

    def _adapted(self, request: Request, quirks: Set[str]) -> Request:
        hints = request.hints
        options: dict[str, Any] = {"temperature": hints.temperature, "max_tokens": hints.max_tokens, "seed": hints.seed}
        options |= {"stop": [hints.stop]} if hints.stop else {}
        # llama.cpp ignores the schemas of the other protocols. With Responses, it takes a field of its own.
        if self._settings.api == "responses" and request.schema is not None:
            options["json_schema"] = request.schema
        if self._settings.api == "anthropic" and not hints.start:
            quirks = quirks | {"schema"}
        shown = replace(hints, show_schema=False) if hints.start else hints
        request = super()._adapted(request._replace(options=options | request.options, hints=shown), quirks)
        start = [{"role": "assistant", "content": hints.start}] if hints.start else []
        return request._replace(messages=[*request.messages, *start])

    def _reply(self, assembly: Assembly, request: Request) -> Reply:
        reply, hints = super()._reply(assembly, request), request.hints
        if hints.start:
            # llama.cpp repeats the start in a whole reply, but not in a stream.
            reply.text = hints.start + reply.text.removeprefix(hints.start) + ("" if reply.cut else hints.stop)
        if reply.cut and not reply.calls and "max_tokens" not in request.options:
            return Reply(hints.trim(reply.text)) if hints.trim else Reply(reply.text, cut=True, rambled=True)
        return reply

    async def send_prompted(self, request: Request, constrained: bool, call: Call) -> Reply:
        """Left to itself, a small model answers without having looked, so it gets examples or the start of its code."""
        asked = prompted.as_prompt(request, constrained)
        if not prompted.code_tool_of(request):
            chat = asked.messages[:1]
            for task, done, example in prompts.EXAMPLES:
                chat += [_state(task, done), {"role": "assistant", "content": example}]
            asked = asked._replace(messages=[*chat, _state(*_so_far(request.messages))])
        elif not any(turn["role"] == "tool" for turn in request.messages):
            asked = asked._replace(hints=replace(asked.hints, start="```python\n", stop="\n```"))
        reply = prompted.read_reply(await self.send(asked, call), request)
        if request.must_call or not _repeats(reply, request):
            return reply
        await call.check()
        call.show("", restart=True)
        system = [turn for turn in request.messages[:1] if turn["role"] == "system"]
        chat = [*system, _state(*_so_far(request.messages), prompts.ANSWER_NOW)]
        return await self.send(request._replace(messages=chat, tools=None, hints=Hints(temperature=0)), call)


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


def _repeats(reply: Reply, request: Request) -> bool:
    """Whether the reply's one call has been made before. From a small model, that means it has nothing more to try."""
    made = (call["function"] for turn in request.messages for call in turn.get("tool_calls", ()))
    wanted = [(call["name"], call["arguments"]) for call in reply.calls]
    return any([(call["name"], json.loads(call["arguments"]))] == wanted for call in made)

"""A model that says what a test has scripted."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel

from rolebus.llm.calls import call_of
from rolebus.llm.model import ASSUMED_WINDOW, LLM
from rolebus.llm.prices import Price, Tokens
from rolebus.llm.providers.base import Provider
from rolebus.llm.request import Reply, Request
from rolebus.llm.window import size_of, tokens
from rolebus.runtime.gate import Call
from rolebus.schema import as_text
from rolebus.text import shorten

__all__ = ["ScriptedModel", "ScriptedRequest", "ToolCall"]


@dataclass(frozen=True, slots=True)
class ScriptedRequest:
    """What a scripted model was asked.

    Args:
        role: The name of the role that asked; empty outside a run.
        messages: The turns of the prompt, each with a "role" and a "content".
        schema: The JSON schema of the reply, if one was asked for.
        tools: The names of the tools on offer.
    """

    role: str
    messages: list[dict[str, Any]]
    schema: dict[str, Any] | None
    tools: list[str]

    @property
    def prompt(self) -> str:
        """The text of the last turn."""
        content = self.messages[-1]["content"]
        return "\n".join(part.get("text", "[image]") for part in content) if isinstance(content, list) else str(content)


class ToolCall:
    """A call of the tool `name` with `arguments`: ToolCall("add", x=1). A list of them, with any text, is one reply."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.name = name
        self.arguments = arguments

    def __repr__(self) -> str:
        return f"ToolCall({self.name!r}, {self.arguments})"


class _ScriptedProvider(Provider):
    def __init__(self, llm: ScriptedModel, replies: Mapping[Any, Iterable[Any]], usage: tuple[int, int] | None) -> None:
        self._llm = llm
        self._tokens = usage
        self.replies = {role: deque([own] if isinstance(own, str) else own) for role, own in replies.items()}
        self.unexpected: list[str] = []

    async def send(self, request: Request, call: Call) -> Reply:
        tools = [tool["name"] for tool in request.tools or ()]
        asked = ScriptedRequest(call.scope.turn.name if call.scope else "", request.messages, request.schema, tools)
        self._llm.requests.append(asked)
        script = self.replies.get(asked.role, self.replies.get(None))
        if not script:
            asker = asked.role or "this request"
            self.unexpected.append(f"No reply is scripted for {asker}: {shorten(asked.prompt, 400)}")
            raise AssertionError(self.unexpected[-1])
        reply = script.popleft()
        if callable(reply):
            reply = reply(asked)
            reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        parts = reply if isinstance(reply, list) else [reply]
        calls = [call_of("", part.name, part.arguments) for part in parts if isinstance(part, ToolCall)]
        reply = "".join(part for part in parts if isinstance(part, str)) if calls else reply
        text = reply.model_dump_json(by_alias=True) if isinstance(reply, BaseModel) else as_text(reply)
        read, written = self._tokens or (sum(map(size_of, request.messages)), tokens(text))
        call.show(text)
        call.charge(self._llm.usage_of(Tokens(read, written)))
        return Reply(text, calls=calls)


class ScriptedModel(LLM):
    """Gives its replies in order, and keeps what it was asked in `requests`. Use it in a `with` block.

    A request with no reply left raises AssertionError. So does the end of the block, then or if replies are unused.

    Args:
        replies: A list, or a dict of each role's list. A reply is text, a pydantic model or dict (sent as JSON), a
            `ToolCall`, an exception to raise, or a function from the `ScriptedRequest` to one of those.
        usage: The input and output tokens of each call; by default, estimated.
        settings: Further arguments of `LLM`.
    """

    def __init__(
        self,
        replies: Iterable[Any] | Mapping[str, Iterable[Any]] = (),
        *,
        usage: tuple[int, int] | None = None,
        **settings: Any,
    ) -> None:
        self._script = _ScriptedProvider(self, replies if isinstance(replies, Mapping) else {None: replies}, usage)
        self.requests: list[ScriptedRequest] = []
        defaults: dict[str, Any] = {"price": Price(0, 0), "context_window": ASSUMED_WINDOW, "max_concurrency": None}
        super().__init__("scripted", **(defaults | settings))

    def _make_provider(self, api_key: str | None, headers: Mapping[str, str], images: bool) -> Provider:
        return self._script

    def assert_done(self) -> None:
        """Fails if a request was unexpected, even one whose error was caught, or if a reply is unused."""
        unused = [shorten(repr(reply), 80) for script in self._script.replies.values() for reply in script]
        if self._script.unexpected:
            raise AssertionError(self._script.unexpected[0])
        if unused:
            raise AssertionError(f"{len(unused)} scripted replies were not used: {', '.join(unused[:5])}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.assert_done()

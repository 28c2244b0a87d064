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
from rolebus.llm.prices import Price
from rolebus.llm.request import Reply, Request
from rolebus.llm.window import size_of, tokens
from rolebus.runtime.calls import Call
from rolebus.schema import as_text
from rolebus.text import shorten

__all__ = ["ScriptedModel", "ScriptedRequest", "ToolCall"]


@dataclass(frozen=True, slots=True)
class ScriptedRequest:
    """What a scripted model was asked, and by which role."""

    role: str
    messages: list[dict[str, Any]]
    schema: dict[str, Any] | None
    tools: list[str]

    @property
    def prompt(self) -> str:
        """The text of the last turn."""
        return str(self.messages[-1]["content"])


class ToolCall:
    """A scripted call: ToolCall("add", x=1). A list of them, with any text, is one reply."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.name = name
        self.arguments = arguments

    def __repr__(self) -> str:
        return f"ToolCall({self.name!r}, {self.arguments})"


class ScriptedModel(LLM):
    """Gives its replies in order, or with a dict, each role's in order. Use it in a `with` block.

    A reply is text, a pydantic model or dict (sent as JSON), an exception to raise, or a function from the
    `ScriptedRequest` to one of those. A request with no reply left raises AssertionError. So does the end of the
    block, if that happened or if replies are unused.
    """

    def __init__(
        self,
        replies: Iterable[Any] | Mapping[str, Iterable[Any]] = (),
        *,
        usage: tuple[int, int] | None = None,
        **settings: Any,
    ) -> None:
        defaults: dict[str, Any] = {"price": Price(0, 0), "context_window": ASSUMED_WINDOW, "max_concurrency": None}
        super().__init__("scripted", **(defaults | settings))
        self.requests: list[ScriptedRequest] = []
        by_role = replies if isinstance(replies, Mapping) else {None: replies}
        self._scripts = {
            role: deque([script] if isinstance(script, str) else script) for role, script in by_role.items()
        }
        self._tokens = usage
        self._unexpected: list[str] = []

    async def _send(self, request: Request, call: Call) -> Reply:
        asked = ScriptedRequest(
            call.scope.turn.role if call.scope else "",
            request.messages,
            request.schema,
            [tool["name"] for tool in request.tools or ()],
        )
        self.requests.append(asked)
        script = self._scripts.get(asked.role, self._scripts.get(None))
        if not script:
            self._unexpected.append(
                f"No reply is scripted for {asked.role or 'this request'}: {shorten(asked.prompt, 400)}"
            )
            raise AssertionError(self._unexpected[-1])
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
        call.charge(self._usage(read, written, 0))
        return Reply(text, calls=calls)

    def assert_done(self) -> None:
        """Fails if a request was unexpected, even one whose error was caught, or if a reply is unused."""
        unused = [shorten(repr(reply), 80) for script in self._scripts.values() for reply in script]
        if self._unexpected:
            raise AssertionError(self._unexpected[0])
        if unused:
            raise AssertionError(f"{len(unused)} scripted replies were not used: {', '.join(unused[:5])}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.assert_done()

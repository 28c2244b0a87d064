"""What an `LLM` needs of a provider, and what a provider may use of its `LLM`."""

from __future__ import annotations

from typing import Protocol

from rolebus.llm import prompted
from rolebus.llm.prices import Listing, Tokens
from rolebus.llm.request import Reply, Request
from rolebus.runtime.gate import Call
from rolebus.schema import Usage


class Settings(Protocol):
    model: str | None
    base_url: str | None
    api: str | None
    provider: str | None
    stream: bool | None
    context_window: int | None
    max_retries: int
    timeout_seconds: float | None
    requests_per_minute: float | None

    def window_size(self) -> int: ...
    def usage_of(self, tokens: Tokens) -> Usage: ...
    def estimate(self, request: Request) -> Usage: ...


class Provider:
    """Sends requests to one model. A subclass needs only `send`; the attributes say what it knows of its model."""

    context_window: int | None = None
    max_concurrency: int | None = None
    native_tools: bool = True

    async def send(self, request: Request, call: Call) -> Reply:
        """Shows text and charges tokens through `call`. Raises `TooLong`, `NoNativeTools` or another `ModelError`."""
        raise NotImplementedError

    async def send_prompted(self, request: Request, constrained: bool, call: Call) -> Reply:
        """Sends a request with its tools described in the prompt; if `constrained`, under a schema of their calls."""
        return prompted.read_reply(await self.send(prompted.as_prompt(request, constrained), call), request)

    def listing(self) -> Listing:
        """What its price and its window are looked up by."""
        return Listing("")

    def check(self) -> None:
        """Raises UsageError if no request could be made, as without a key. It contacts nothing."""

    async def prepare(self) -> None:
        """Finds `context_window`, if only the server knows it."""

    async def close(self) -> None:
        """Closes the connections that were opened on the running event loop."""

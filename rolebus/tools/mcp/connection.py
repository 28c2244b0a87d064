"""A run's connection to an MCP server: made when it is needed, made anew when it is lost, closed with the run."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from rolebus.errors import RolebusError, UsageError, describe
from rolebus.llm.providers.endpoint import Endpoint
from rolebus.runtime.context import here, warn
from rolebus.text import shorten

T = TypeVar("T")

_CONNECT_SECONDS = 60
_CLOSE_SECONDS = 10


class ToolError(UsageError):
    """The server has said no, or has had its time. As a UsageError, it does not make the tool loop try again."""


class Connection:
    """It holds only settings. The session is kept with the run, so one object serves any number of runs."""

    def __init__(self, server: str | list[str], env: dict[str, str], headers: dict[str, str], seconds: float) -> None:
        self._server, self._env, self._headers, self._seconds = server, env, headers, seconds
        # Without what may be a key.
        self.label = str(urlsplit(server).hostname) if isinstance(server, str) else server[0]

    async def request(self, send: Callable[[Any], Awaitable[T]], may_resend: bool = True) -> T:
        """Calls `send` with the SDK's client. Raises a RolebusError that names the cause."""
        from mcp import ConnectionClosedError, MCPError, SessionNotFoundError
        from mcp.types import INTERNAL_ERROR

        session = await self._session()
        try:
            async with asyncio.timeout(self._seconds):
                return await send(session.result())
        except TimeoutError:
            raise ToolError(
                f"The MCP server {self.label} did not answer in {self._seconds:g} seconds, "
                "so the call may or may not have taken effect."
            ) from None
        except ConnectionClosedError:
            self._forget(session)
            warn(f"The MCP server {self.label} closed its connection during a call.")
            raise RolebusError("The server went away, so the call may or may not have taken effect.") from None
        except MCPError as error:
            if isinstance(error, SessionNotFoundError):
                self._forget(session)
                # The server has not looked at the request, so even one with side effects can go again.
                if may_resend:
                    warn(f"The MCP server {self.label} ended its session. What it kept for that session is lost.")
                    return await self.request(send, may_resend=False)
            kind = RolebusError if error.code == INTERNAL_ERROR else ToolError
            raise kind(f"The MCP server {self.label} failed: {self._reason(error)}") from None

    async def _session(self) -> asyncio.Future[Any]:
        """A finished future of the client, which stands for this session in the run's resources."""
        root = here().run.root
        if self not in root.resources:
            ready = root.resources[self] = asyncio.get_running_loop().create_future()
            task = asyncio.create_task(self._keep_open(ready, done := asyncio.Event()))

            async def close() -> None:
                done.set()
                # A server that is stuck does not answer the end of its session either.
                await asyncio.wait([task], timeout=_CLOSE_SECONDS if ready.done() else 0)
                task.cancel()
                await asyncio.wait([task])

            root.closing.push_async_callback(close)
        session: asyncio.Future[Any] = root.resources[self]
        await asyncio.wait([session], timeout=_CONNECT_SECONDS)
        if not session.done():
            raise RolebusError(f"The MCP server {self.label} did not answer in {_CONNECT_SECONDS} seconds.")
        if isinstance(session.result(), RolebusError):
            self._forget(session)
            raise session.result()
        return session

    def _forget(self, session: asyncio.Future[Any]) -> None:
        """The next request makes a new one, unless a concurrent request has done so."""
        if (resources := here().run.root.resources).get(self) is session:
            del resources[self]

    async def _keep_open(self, ready: asyncio.Future[Any], done: asyncio.Event) -> None:
        """The SDK's session must begin and end on one task, so it gets its own."""
        try:
            from mcp import Client

            from rolebus.tools.mcp.transports import over_http, over_stdio

            server = self._server
            transport = over_http(server, self._headers) if isinstance(server, str) else over_stdio(server, self._env)
            async with Client(transport) as client:
                ready.set_result(client)
                await done.wait()
        except Exception as error:
            if not ready.done():
                ready.set_result(RolebusError(f"Cannot use the MCP server {self.label}: {self._reason(error)}"))

    def _reason(self, error: Exception) -> str:
        """Without the credentials, which a server may quote when it refuses them."""
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        data = getattr(error, "data", None)
        text = describe(error) + ("" if data is None else f" {json.dumps(data, ensure_ascii=False)}")
        url = urlsplit(self._server if isinstance(self._server, str) else "")
        secrets = [word for value in self._headers.values() for word in value.split()[-1:]]
        secrets += [unquote(url.password or ""), *(value for _, value in parse_qsl(url.query))]
        return shorten(functools.reduce(lambda text, key: Endpoint("", key).redact(text), secrets, text), 2000)

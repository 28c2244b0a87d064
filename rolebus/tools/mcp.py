"""Tools from an MCP server, through the official SDK."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import functools
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from rolebus.errors import RolebusError, UsageError
from rolebus.runtime import gate
from rolebus.runtime.context import here, warn
from rolebus.runtime.gate import Call
from rolebus.tools.tool import Image, Tool, Toolset

MAX_TOOLS = 1000
_CONNECT_SECONDS = 60


class McpServer(Toolset):
    """The tools of an MCP server, which is started when a run first needs it, and stopped with the run.

    A tool is safe to repeat if the server marks it read-only or idempotent.

    Args:
        server: A command, as a list of words, that speaks MCP on stdio; or the URL of an HTTP endpoint.
        env: The command's variables. Besides these, it gets only the SDK's few safe ones.
        headers: Sent with each HTTP request.
        prefix: Put before each tool's name.
        needs_approval: Whether a person is asked before each call.
    """

    def __init__(
        self,
        server: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        needs_approval: bool = False,
    ) -> None:
        if find_spec("mcp") is None:
            raise UsageError('MCP servers need the `mcp` extra. In a checkout of rolebus, run: pip install ".[mcp]"')
        if not server or (isinstance(server, str) and not server.startswith(("http://", "https://"))):
            raise UsageError('An MCP server is a URL, or a command as a list of words: ["python", "server.py"].')
        self._server = server if isinstance(server, str) else [str(word) for word in server]
        # Without what may be a key.
        self._label = str(urlsplit(server).hostname) if isinstance(server, str) else self._server[0]
        self._env, self._headers = dict(env or {}), dict(headers or {})
        self._prefix, self._needs_approval = prefix, needs_approval

    @contextlib.asynccontextmanager
    async def _session(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if isinstance(self._server, str):
                http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(30, read=None))
                transport = streamable_http_client(self._server, http_client=await stack.enter_async_context(http))
            else:
                transport = StdioServerParameters(command=self._server[0], args=self._server[1:], env=self._env or None)
            yield await stack.enter_async_context(Client(transport))

    async def _keep_open(self, ready: asyncio.Future[Any], done: asyncio.Event) -> None:
        """The SDK's session must begin and end on one task, so it gets its own."""
        try:
            async with self._session() as client:
                ready.set_result(client)
                await done.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not ready.done():
                ready.set_result(
                    RolebusError(f"Cannot use the MCP server {self._label}: {type(error).__name__}: {error}")
                )

    async def _client(self) -> Any:
        root = here().run.root
        if self not in root.resources:
            ready = root.resources[self] = asyncio.get_running_loop().create_future()
            task = asyncio.create_task(self._keep_open(ready, done := asyncio.Event()))

            async def close() -> None:
                done.set() if ready.done() else task.cancel()
                await asyncio.wait([task])

            root.closing.push_async_callback(close)
        ready = root.resources[self]
        await asyncio.wait([ready], timeout=_CONNECT_SECONDS)
        if not ready.done():
            raise RolebusError(f"The MCP server {self._label} did not answer in {_CONNECT_SECONDS} seconds.")
        if isinstance(ready.result(), RolebusError):
            raise ready.result()
        return ready.result()

    async def _list(self, call: Call) -> list[dict[str, Any]]:
        client, listed, cursor = await self._client(), [], None
        for _ in range(MAX_TOOLS):
            page = await client.list_tools(cursor=cursor)
            for each in page.tools:
                hints = each.annotations
                safe = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
                listed.append(
                    {"name": each.name, "about": each.description or "", "schema": each.input_schema, "safe": safe}
                )
            if len(listed) > MAX_TOOLS or not (cursor := page.next_cursor):
                break
        if cursor or len(listed) > MAX_TOOLS:
            raise RolebusError(f"The MCP server {self._label} has more than {MAX_TOOLS} tools.")
        return listed

    async def _call(self, name: str, /, **arguments: Any) -> Any:
        from mcp import ConnectionClosedError

        try:
            result = await (await self._client()).call_tool(name, arguments)
        except ConnectionClosedError:
            # The next call starts it again.
            here().run.root.resources.pop(self, None)
            warn(f"The MCP server {self._label} closed its connection during a call.")
            raise RolebusError("The server went away, so the call may or may not have taken effect.") from None
        parts = [_content(block) for block in result.content]
        if result.is_error:
            raise RolebusError(" ".join(part for part in parts if isinstance(part, str)))
        if not parts:
            return result.structured_content
        return parts if any(isinstance(part, Image) for part in parts) else "\n".join(map(str, parts))

    async def list_tools(self) -> list[Tool]:
        # Recorded, so that a replay needs no server, and a resumed turn is offered the same tools.
        listed = await gate.call("effect", "list MCP tools", {"mcp": self._prefix}, self._list)
        return [
            Tool(
                re.sub("[^A-Za-z0-9_-]", "_", self._prefix + each["name"])[:64],
                each["about"],
                each["schema"],
                each["safe"],
                self._needs_approval,
                function=functools.partial(self._call, each["name"]),
            )
            for each in listed
        ]


def _content(block: Any) -> str | Image:
    if block.type == "image":
        return Image(base64.b64decode(block.data), block.mime_type)
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if isinstance(text, str) else f"[{block.type} content, which is left out]"

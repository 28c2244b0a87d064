"""`McpServer`: an MCP server's tools as ours."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from rolebus.errors import RolebusError, UsageError
from rolebus.ledger.packing import digest
from rolebus.runtime import gate
from rolebus.runtime.context import here
from rolebus.tools.mcp.connection import Connection, ToolError
from rolebus.tools.mcp.content import parts_of
from rolebus.tools.tool import Image, Tool, Toolset, tool_name

MAX_TOOLS = 1000


class McpServer(Toolset):
    """The tools of an MCP server, which is started when a run first needs it, and stopped with the run.

    A tool is safe to repeat if the server marks it read-only or idempotent.

    Args:
        server: A command, as a list of words, that speaks MCP on stdio; or the URL of an HTTP endpoint.
        env: The command's variables. Besides these, it gets only the SDK's few safe ones.
        headers: Sent with each HTTP request.
        prefix: Put before each tool's name.
        needs_approval: Whether a person is asked before each call.
        timeout_seconds: How long a call may take. Past that, the model is told that it got no answer.
    """

    def __init__(
        self,
        server: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        needs_approval: bool = False,
        timeout_seconds: float = 300,
    ) -> None:
        if find_spec("mcp") is None:
            raise UsageError('MCP servers need the `mcp` extra. In a checkout of rolebus, run: pip install ".[mcp]"')
        if not server or (isinstance(server, str) and not server.startswith(("http://", "https://"))):
            raise UsageError('An MCP server is a URL, or a command as a list of words: ["python", "server.py"].')
        if not (isinstance(timeout_seconds, int | float) and timeout_seconds > 0):
            raise UsageError(f"timeout_seconds must be a number above 0; got {timeout_seconds!r}.")
        address = server if isinstance(server, str) else [str(word) for word in server]
        self._connection = Connection(address, dict(env or {}), dict(headers or {}), timeout_seconds)
        self._prefix, self._needs_approval = prefix, needs_approval

    async def _list(self, client: Any) -> list[dict[str, Any]]:
        """The first entry also has the server's instructions."""
        listed, cursor = [], None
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
            raise RolebusError(f"The MCP server {self._connection.label} has more than {MAX_TOOLS} tools.")
        if listed and client.instructions:
            listed[0]["instructions"] = client.instructions
        return listed

    async def _call(self, name: str, /, **arguments: Any) -> Any:
        result = await self._connection.request(lambda client: client.call_tool(name, arguments))
        parts = parts_of(result)
        text = "\n".join(part for part in parts if isinstance(part, str))
        if result.is_error:
            raise ToolError(text or "The server gave no reason.")
        return parts if any(isinstance(part, Image) for part in parts) else text if parts else None

    async def list_tools(self) -> list[Tool]:
        # Recorded, so that a replay needs no server, and a resumed turn is offered the same tools.
        listed = await gate.call(
            "effect", "list MCP tools", {"mcp": self._prefix}, lambda _: self._connection.request(self._list)
        )
        tools = [
            Tool(
                name,
                each["about"],
                each["schema"],
                each["safe"],
                self._needs_approval,
                function=functools.partial(self._call, each["name"]),
            )
            for name, each in zip(_usable([self._prefix + each["name"] for each in listed]), listed, strict=True)
        ]
        return _instructed(tools, listed[0]["instructions"]) if listed and "instructions" in listed[0] else tools


def _usable(names: list[str]) -> list[str]:
    """Names that a model's server takes. One that would become another's ends in a digest of the whole."""
    plain = [*map(tool_name, names)]
    counts = Counter(plain)
    pairs = zip(names, plain, strict=True)
    return [f"{new[:55]}_{digest(name, 4)}" if new != name and counts[new] > 1 else new for name, new in pairs]


def _instructed(tools: list[Tool], instructions: str) -> list[Tool]:
    """The model gets the server's instructions once, in the description of the first tool that the run allows."""
    grants = [grant for at in here().outwards() if (grant := at.run.options.allowed_tools) is not None]
    first = next((each for each in tools if all(each.name in grant for grant in grants)), None)
    note = f"\n\nThis tool's server says of all its tools: {instructions}"
    return [dataclasses.replace(each, description=each.description + note) if each is first else each for each in tools]

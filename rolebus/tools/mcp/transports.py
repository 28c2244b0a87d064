"""The SDK's two transports, set up for rolebus. It is imported only when a server is used."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INTERNAL_ERROR, INVALID_REQUEST, JSONRPCError

from rolebus.text import is_loopback

# Room for several images of 5 MB, which grow by a third as base64 and may come twice.
MAX_EVENT_BYTES = 64_000_000


def over_stdio(command: Sequence[str], env: dict[str, str]) -> Any:
    stderr: Any = sys.stderr
    try:
        stderr.fileno()
    except (AttributeError, OSError, ValueError):
        # In a notebook it may be no file. The server then shares this process's own.
        stderr = None
    return stdio_client(StdioServerParameters(command=command[0], args=list(command[1:]), env=env or None), stderr)


@contextlib.asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    # A proxy cannot reach this machine's loopback. Given a transport, the client takes none from the environment.
    direct = httpx2.AsyncHTTPTransport() if is_loopback(urlsplit(url).hostname or "") else None
    async with (
        _Client(headers=headers, timeout=httpx2.Timeout(30, read=None), transport=direct) as http,
        streamable_http_client(url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES) as streams,
    ):
        yield streams


class _Client(httpx2.AsyncClient):
    """Turns an HTTP error into a JSON-RPC error. Of any other, the SDK keeps neither the status nor the body."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if not response.is_error:
            return response
        await response.aread()
        with contextlib.suppress(ValueError):
            JSONRPCError.model_validate_json(response.content)
            return response
        status = response.status_code
        said = [f"HTTP {status} {response.reason_phrase}", response.text, response.headers.get("www-authenticate", "")]
        code = INTERNAL_ERROR if status >= 500 or status in (408, 429) else INVALID_REQUEST
        error = {"code": code, "message": ": ".join(" ".join(text.split()) for text in said if text)}
        return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error}, request=request)

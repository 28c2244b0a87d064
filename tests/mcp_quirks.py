"""A real MCP server with every kind of result and failure: on stdio, or with a port as its argument, on HTTP.

On HTTP it speaks the protocol that has sessions. Files in the current folder make it fail.
"""

import asyncio
import base64
import os
import sys
from pathlib import Path

import uvicorn
from mcp import MCPError, types
from mcp.server import MCPServer
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse

server = MCPServer("quirks", instructions="Prices are in cents.", log_level="CRITICAL")
read_only = server.tool(annotations=types.ToolAnnotations(read_only_hint=True))


def note(name):
    with Path("calls").open("a") as calls:
        calls.write(f"{name}\n")


def result(*content, **more):
    return types.CallToolResult(content=list(content), **more)


def embedded(uri, kind, data):
    return types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri, mime_type=kind, blob=encoded(data)))


def encoded(data):
    return base64.b64encode(data).decode()


@server.tool()
def pay() -> str:
    note("pay")
    return "paid"


@server.tool()
def photo(size: int) -> types.CallToolResult:
    data = encoded(bytes(size))
    return result(types.ImageContent(data=data, mime_type="image/png"), structured_content={"png": data})


@server.tool()
def report() -> types.CallToolResult:
    return result(
        types.ResourceLink(uri="shop://sales/may", name="May", description="All sales"),
        embedded("shop://chart", "image/gif", b"GIF"),
        embedded("shop://totals", "text/csv", b"tea,4"),
        embedded("shop://backup", "application/zip", bytes(9)),
    )


@server.tool()
def stock() -> types.CallToolResult:
    return result(types.TextContent(text="One item is low."), structured_content={"low": ["tea"]})


@server.tool()
def brands() -> list[str]:
    return ["Assam", "7"]


@read_only
def refuse() -> types.CallToolResult:
    note("refuse")
    return result(is_error=True, structured_content={"reason": "closed on Sundays"})


@read_only
def reject() -> str:
    note("reject")
    raise MCPError(types.INVALID_PARAMS, "Bad branch", {"known": ["Leeds"]})


@read_only
async def hang() -> str:
    note("hang")
    await asyncio.Event().wait()


@server.tool()
async def freeze() -> str:
    """Stops the whole server from answering."""
    os.read(os.pipe()[0], 1)


for each in ("long" * 16 + "_one", "long" * 16 + "_two", "a.b", "a_b", "c.d"):
    server.tool(name=each)((lambda name: lambda: name)(each))


def on_http():
    app = server.streamable_http_app()

    async def front(scope, receive, send):
        headers = Headers(scope=scope) if scope["type"] == "http" else {}
        if headers and Path("revoked").exists():
            answer = PlainTextResponse(f"{headers['authorization']} has expired", 401)
        elif headers.get("mcp-method") == "server/discover":
            answer = PlainTextResponse("Unknown method", 400)
        else:
            answer = app
        await answer(scope, receive, send)

    uvicorn.run(front, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")


if __name__ == "__main__":
    on_http() if sys.argv[1:] else server.run()

"""A real MCP server: on stdio, or with a port as its argument, on HTTP."""

import os
import sys

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("sums", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def divide(a: int, b: int) -> float:
    """Divides."""
    return a / b


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
def key() -> str:
    return os.environ.get("OPENAI_API_KEY", "no key")


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()

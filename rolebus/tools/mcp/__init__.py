"""Tools from an MCP server, through the official SDK."""

from rolebus.tools.mcp.toolset import McpServer as McpServer

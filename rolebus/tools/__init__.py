"""What actions can use besides a model."""

from rolebus.tools.builtin import execute_python, list_files, read_file, run_shell, search_files, write_file
from rolebus.tools.mcp import McpServer
from rolebus.tools.sandbox import Execution, Sandbox
from rolebus.tools.skills import skills
from rolebus.tools.tool import Image, Tool, tool
from rolebus.tools.workspace import workspace_path

__all__ = [
    "Execution",
    "Image",
    "McpServer",
    "Sandbox",
    "Tool",
    "execute_python",
    "list_files",
    "read_file",
    "run_shell",
    "search_files",
    "skills",
    "tool",
    "workspace_path",
    "write_file",
]

"""What actions can use besides a model."""

from typing import TYPE_CHECKING

from rolebus.importing import on_first_use
from rolebus.tools.mcp import McpServer
from rolebus.tools.sandbox import Execution, Sandbox
from rolebus.tools.skills import skills
from rolebus.tools.tool import Image, Tool, tool
from rolebus.tools.workspace import workspace_path

if TYPE_CHECKING:
    from rolebus.tools.builtin import (
        delete_file,
        edit_file,
        execute_python,
        list_files,
        move_file,
        python_tool,
        read_file,
        run_shell,
        search_files,
        write_file,
    )
else:
    # Describing a tool builds a schema, which a script without tools should not wait for.
    __getattr__ = on_first_use(__name__, "builtin")

__all__ = [
    "Execution",
    "Image",
    "McpServer",
    "Sandbox",
    "Tool",
    "delete_file",
    "edit_file",
    "execute_python",
    "list_files",
    "move_file",
    "python_tool",
    "read_file",
    "run_shell",
    "search_files",
    "skills",
    "tool",
    "workspace_path",
    "write_file",
]

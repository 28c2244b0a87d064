"""Ready-made tools that run code in the sandbox."""

from __future__ import annotations

from pathlib import Path

from rolebus.runtime.turn import current
from rolebus.tools.sandbox import Sandbox
from rolebus.tools.tool import tool
from rolebus.tools.workspace import workspace_path


def _lasting() -> Path | None:
    """In a run its folder, made if need be, so that the next tool finds what a command wrote."""
    return workspace_path() if current.get() else None


@tool
async def run_shell(command: str) -> str:
    """Runs a shell command in the workspace, with no network, and gives what it printed."""
    return str(await Sandbox().run(["sh", "-c", command], workspace=_lasting())) or "It printed nothing."


@tool
async def execute_python(code: str) -> str:
    """Runs a Python script, with no network, and gives what it printed. No variables are kept between runs."""
    return (
        str(await Sandbox().run_python(code, workspace=_lasting()))
        or "It printed nothing. Use print() on what you need."
    )

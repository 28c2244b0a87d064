"""The sandbox's settings and entry points."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rolebus.errors import UsageError
from rolebus.runtime.calls import Call, through_gate
from rolebus.runtime.threads import in_thread
from rolebus.runtime.turn import current
from rolebus.tools.sandbox.access import Access
from rolebus.tools.sandbox.execution import Execution

if TYPE_CHECKING:
    from rolebus.tools.sandbox.interpreter import Interpreter


class Sandbox(BaseModel):
    """Runs commands with no network, a clean environment, writes only in the workspace, and limits.

    `level` falls back to ROLEBUS_SANDBOX, then "auto"; `python` to ROLEBUS_PYTHON, then this interpreter.
    `memory_mb` bounds each process and the size of each file; `max_output_bytes` stdout and stderr together.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    level: Literal["auto", "bubblewrap", "landlock", "none"] | None = None
    python: str | Path | None = None
    timeout_seconds: float = Field(default=60, gt=0, allow_inf_nan=False)
    memory_mb: int = Field(default=2048, gt=0, lt=2**40)
    max_output_bytes: int = Field(default=64_000, gt=0)

    def check(self) -> str:
        """Return the level in effect: "bubblewrap", "landlock" or "none".

        If "auto" finds no isolation, a user at a terminal is asked whether to go without. Raises
        `SandboxUnavailable` if the level cannot be had, and `UsageError` for a bad interpreter or setting.
        """
        # The machinery is imported on first use: most programs that import rolebus run no code.
        from rolebus.tools.sandbox.levels import choose_level

        return choose_level(self.level, self._interpreter())

    async def run(
        self,
        command: Sequence[str],
        *,
        workspace: str | Path | None = None,
        stdin: str = "",
        files: Mapping[str, str] | None = None,
    ) -> Execution:
        """Run an argument list in `workspace`. A first word "python" means the chosen interpreter.

        The default is the workspace of the run, if it has one. Otherwise, and with `files`, it is a temporary folder.
        """
        if isinstance(command, str) or not command or not all(isinstance(w, str) and "\0" not in w for w in command):
            raise UsageError(
                f"Cannot run {command!r}: a command is a list of strings without NUL characters, "
                'such as ["python", "-m", "pytest"].'
            )
        if files is not None and workspace is not None:
            raise UsageError("Got both `files` and `workspace`. Write the files into the workspace, or leave it out.")
        return await self._execute(command=list(command), code=None, workspace=workspace, stdin=stdin, files=files)

    async def run_python(self, code: str, *, workspace: str | Path | None = None, stdin: str = "") -> Execution:
        """Run `code` as `__main__`. It can import the workspace's modules, and tracebacks call it main.py."""
        return await self._execute(command=["python"], code=code, workspace=workspace, stdin=stdin, files=None)

    async def _execute(
        self,
        *,
        command: list[str],
        code: str | None,
        workspace: str | Path | None,
        stdin: str,
        files: Mapping[str, str] | None,
    ) -> Execution:
        """Every run passes through here. `code`, if any, is saved as a script whose path ends the command."""
        scope = current.get()
        shared = scope.turn.gate.workspace if scope else None
        if workspace is None and files is None and shared is not None and shared.is_dir():
            workspace = shared
        # The workspace is left out of the record, so that a run can be replayed or forked elsewhere.
        given = {"command": command, "code": code, "stdin": stdin, "files": dict(files or {})}

        async def perform(call: Call) -> dict[str, Any]:
            return (await self._isolated(command, workspace, Access(), code, stdin, files)).model_dump()

        request = {name: value for name, value in given.items() if value}
        return Execution(**await through_gate("sandbox", command[0], request, perform))

    async def _run_unrecorded(self, command: list[str], workspace: Path, access: Access) -> Execution:
        """Run with further access, and not through the gate: the caller records the call."""
        return await self._isolated(command, workspace, access)

    async def _isolated(
        self,
        command: list[str],
        workspace: str | Path | None,
        access: Access,
        code: str | None = None,
        stdin: str = "",
        files: Mapping[str, str] | None = None,
    ) -> Execution:
        level = await in_thread(self.check)
        stop = threading.Event()

        def work() -> Execution:
            from rolebus.tools.sandbox.job import prepare
            from rolebus.tools.sandbox.process import execute

            python = self._interpreter()
            with prepare(
                self, level, python, command, access, code=code, workspace=workspace, stdin=stdin, files=files
            ) as job:
                return execute(job, stop)

        running = in_thread(work)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # The caller may reuse the workspace at once, so the processes must be gone first.
            stop.set()
            await asyncio.wait([running])
            raise

    def _interpreter(self) -> Interpreter:
        from rolebus.tools.sandbox.interpreter import find_interpreter

        return find_interpreter(str(self.python or os.environ.get("ROLEBUS_PYTHON") or sys.executable))

"""The sandbox's entry points."""

from __future__ import annotations

import asyncio
import functools
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rolebus.errors import UsageError
from rolebus.runtime import gate
from rolebus.runtime.context import current_scope
from rolebus.runtime.gate import Call
from rolebus.runtime.threads import in_thread
from rolebus.tools.sandbox.execution import Execution
from rolebus.tools.sandbox.settings import Access, SandboxSettings

if TYPE_CHECKING:
    from rolebus.tools.sandbox.interpreter import Interpreter


class Sandbox(SandboxSettings, frozen=True):
    """Runs commands with no network, a clean environment, writes only in the workspace, and limits.

    Attributes:
        level: The kind of isolation. By default ROLEBUS_SANDBOX, or else "auto", the best that the machine has.
        python: The interpreter. By default ROLEBUS_PYTHON, or else this one.
        timeout_seconds: How long a command may take.
        memory_mb: The limit on each process's memory, and on the size of each file.
        max_output_bytes: The limit on stdout and stderr together. Longer output loses its middle.
    """

    def check(self) -> str:
        """Return the level in effect: "bubblewrap", "landlock" or "none".

        If "auto" finds no isolation, a user at a terminal is asked whether to go without. Raises
        `SandboxUnavailable` if the level cannot be had, and `UsageError` for a bad interpreter or setting.
        """
        # It is imported on first use: most programs that import rolebus run no code.
        from rolebus.tools.sandbox.levels import choose_level

        return choose_level(self.level, self.find_interpreter())

    async def run(
        self,
        command: Sequence[str],
        *,
        workspace: str | Path | None = None,
        stdin: str = "",
        files: Mapping[str, str] | None = None,
    ) -> Execution:
        """Runs a command, and returns what it printed and how it ended.

        Args:
            command: The program and its arguments. A first word "python" means the chosen interpreter.
            workspace: The folder to work on. The command runs on a copy without key files, and its changes are
                written back. By default the run's workspace; outside a run, a temporary folder.
            stdin: The command's input.
            files: Texts by path, to put into a temporary folder that serves in place of a workspace.
        """
        if isinstance(command, str) or not command or not all(isinstance(w, str) and "\0" not in w for w in command):
            raise UsageError(
                f"Cannot run {command!r}: a command is a list of strings without NUL characters, "
                'such as ["python", "-m", "pytest"].'
            )
        if files is not None and workspace is not None:
            raise UsageError("Got both `files` and `workspace`. Write the files into the workspace, or leave it out.")
        return await self._recorded(list(command), workspace, stdin=stdin, files=None if files is None else dict(files))

    async def run_python(self, code: str, *, workspace: str | Path | None = None, stdin: str = "") -> Execution:
        """Runs `code` as `__main__`, with `workspace` and `stdin` as for `run`.

        It can import the workspace's modules, and tracebacks call it main.py.
        """
        return await self._recorded(["python"], workspace, code=code, stdin=stdin)

    async def run_saving(self, command: list[str], sources: Mapping[str, str], code: str | None = None) -> Execution:
        """Not public. Saves the `sources` in the workspace, and runs the command there, on the script `code` if any."""
        if sources and current_scope() is None:
            return await self._recorded(command, None, code=code, files=sources)
        if sources:
            from rolebus.tools.workspace import Workspace

            await Workspace().save(sources)
        return await self._recorded(command, None, code=code)

    async def try_python(self, code: str) -> Execution:
        """Not public. `run_python`, but nothing that the code writes is kept."""
        return await self._recorded(["python"], None, keep=False, code=code)

    async def _recorded(
        self, command: list[str], workspace: str | Path | None, keep: bool = True, **inputs: Any
    ) -> Execution:
        scope = current_scope()
        if workspace is None and inputs.get("files") is None and scope is not None:
            workspace = scope.run.workspace

        async def perform(call: Call) -> dict[str, Any]:
            if workspace is None:
                execution = await self.run_unrecorded(command, None, Access(), **inputs)
            else:
                from rolebus.tools.sandbox.copying import run_on_copy

                run = functools.partial(self.run_unrecorded, command, **inputs)
                execution = await run_on_copy(workspace, await in_thread(self.check), run, keep)
            return execution.model_dump(exclude=set() if execution.files else {"files"})

        # The workspace is left out of the record, so that a run can be replayed or forked elsewhere.
        request = {"command": command, **{name: value for name, value in inputs.items() if value}}
        return Execution(**await gate.call("sandbox", command[0], request, perform))

    async def run_unrecorded(
        self, command: list[str], workspace: str | Path | None, access: Access, **inputs: Any
    ) -> Execution:
        """Not public. Runs with further `access`, and the caller records the call. `inputs` go to `job.prepare`."""
        level = await in_thread(self.check)
        stop = threading.Event()

        def work() -> Execution:
            from rolebus.tools.sandbox.job import prepare
            from rolebus.tools.sandbox.process import execute

            with prepare(self, level, self.find_interpreter(), command, access, workspace=workspace, **inputs) as job:
                return execute(job, stop)

        running = in_thread(work)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # The caller may reuse the workspace at once, so the processes must be gone first.
            stop.set()
            await asyncio.wait([running])
            raise

    def find_interpreter(self) -> Interpreter:
        """Not public. Describes the interpreter in effect."""
        from rolebus.tools.sandbox.interpreter import find_interpreter

        return find_interpreter(str(self.python or os.environ.get("ROLEBUS_PYTHON") or sys.executable))

"""Cells: pieces of Python that share their variables, as in a notebook. Each role of a run has a kernel of its own."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import tempfile
from typing import Any

from pydantic import BaseModel, ValidationError

from rolebus.errors import RolebusError
from rolebus.files.copy import Conflict, ProjectCopy
from rolebus.runtime import gate
from rolebus.runtime.context import Scope, current_scope, warn
from rolebus.runtime.threads import in_thread
from rolebus.text import listing
from rolebus.tools.sandbox.copying import Original, conflict_note, copy_of
from rolebus.tools.sandbox.kernel_process import Kernel, KernelDied
from rolebus.tools.sandbox.sandbox import Sandbox
from rolebus.tools.sandbox.settings import Access
from rolebus.tools.sandbox.snapshots import Snapshots

# For starting, and for a cell that has been told to stop. Code in C takes no notice, so then its process is ended.
_GRACE_SECONDS = 5
_SNAPSHOT_SECONDS = 120


class Output(BaseModel, extra="forbid"):
    """A value that a cell displayed, or the file of a figure."""

    text: str = ""
    html: str = ""
    figure: str = ""


class Cell(BaseModel, extra="forbid"):
    """A cell that has run. It is `kept` if what it did to the variables still holds."""

    code: str
    stdout: str = ""
    outputs: list[Output] = []
    error: str = ""
    timed_out: bool = False
    files: list[str] = []
    note: str = ""
    kept: bool = True

    @property
    def ok(self) -> bool:
        return not (self.error or self.timed_out)

    @property
    def figures(self) -> list[str]:
        return [output.figure for output in self.outputs if output.figure in self.files]

    def __str__(self) -> str:
        parts = [self.stdout, *(f"[Figure: {o.figure}]" if o.figure else o.text for o in self.outputs)]
        files = [name for name in self.files if name not in self.figures]
        parts += [f"[Wrote {listing(files)}]" if files else "", self.error]
        parts = [part for part in (*parts, "Stopped at the time limit." * self.timed_out, self.note) if part]
        return "".join(part.removesuffix("\n") + "\n" for part in parts[:-1]) + "".join(parts[-1:])


class _Cells:
    """One role's cells so far, and the kernel that has their variables."""

    def __init__(self, sandbox: Sandbox, scope: Scope | None, name: str) -> None:
        self._sandbox, self._name = sandbox, name
        self._kernel: Kernel | None = None
        self.lock = asyncio.Lock()
        self._snapshots = Snapshots(scope.run.root, name) if scope else None
        # The key and the code of each cell that the variables come from.
        steps = scope.run.root.state.steps if scope else []
        values = ((step.key, step.value) for step in steps if step.name == "cell" and isinstance(step.value, dict))
        self._history = [(str(key), v["code"]) for key, v in values if v.get("kernel") == name and v.get("kept", True)]

    async def aclose(self) -> None:
        if (kernel := self._kernel) is not None:
            self._kernel = None
            await kernel.close()

    async def run(self, code: str, workspace: Any, key: str, all_or_nothing: bool) -> Cell:
        original = Original(workspace, level := await in_thread(self._sandbox.check))
        try:
            with copy_of(original.root, original.run) as copy:
                rules = await in_thread(functools.partial(original.fill, copy))
                access = Access(readable=[*copy.linked], original=original.root)
                kernel, note = await self._ready(level, access, copy)
                cell = await self._execute(kernel, code)
                if all_or_nothing and not cell.ok:
                    notes = ["[Nothing of this cell is kept.]", note, await self._roll_back(level, access, copy)]
                    return cell.model_copy(update={"kept": False, "note": "\n".join(filter(None, notes))})
                files, left_out = list[str](), ""
                if cell.kept and (problem := await kernel.mirror(copy.folder, inward=False)):
                    left_out = f"[The files that this cell wrote are not kept: {problem}]"
                elif cell.kept:
                    try:
                        files, left_out = original.take_back(copy, rules)
                    except Conflict as conflict:
                        left_out = conflict_note(conflict)
            if cell.kept:
                await self._remember(kernel, key, code)
        except BaseException:
            # The cell is not recorded, so the variables must not have what it did.
            await self.aclose()
            raise
        if left_out:
            warn(left_out.strip("[]\n"))
        return cell.model_copy(update={"files": files, "note": "\n".join(filter(None, [note, cell.note, left_out]))})

    async def _ready(self, level: str, access: Access, copy: ProjectCopy) -> tuple[Kernel, str]:
        """A kernel with the copy's files and the variables so far, and what the model should know of those."""
        if self._kernel is not None and not {*access.readable} <= {*self._kernel.access.readable}:
            await self.aclose()
        note = ""
        if self._kernel is None:
            await self._start(level, access, copy)
            if (restored := await self._restore()) is None and self._history:
                restored = await self._run_again(await self._start(level, access, copy))
            if note := restored or "":
                warn(note.strip("[]"))
        await self._fill(kernel := self._kernel or await self._start(level, access, copy), copy)
        return kernel, note

    async def _start(self, level: str, access: Access, copy: ProjectCopy) -> Kernel:
        await self.aclose()
        self._kernel = kernel = Kernel(self._sandbox, level, access)
        await kernel.start()
        if self._history:
            await self._fill(kernel, copy)
        return kernel

    @staticmethod
    async def _fill(kernel: Kernel, copy: ProjectCopy) -> None:
        if problem := await kernel.mirror(copy.folder, inward=True):
            raise RolebusError(f"The workspace's files could not be given to the cell: {problem}")

    async def _restore(self) -> str | None:
        """None if there is no snapshot that loads."""
        data = self._snapshots.load(self._history[-1][0]) if self._snapshots and self._history else b""
        if data and self._kernel is not None:
            with contextlib.suppress(KernelDied):
                lost = (await self._kernel.ask({"do": "restore"}, _SNAPSHOT_SECONDS, data))[0].get("lost")
                return f"[Python was restarted. Make these again: {listing(map(str, lost))}.]" if lost else ""
        return None

    async def _run_again(self, kernel: Kernel) -> str:
        """What the cells write this time is dropped, when the kernel's folder is next filled."""
        for _, code in self._history:
            if not (await self._execute(kernel, code)).kept:
                return "[Python was restarted, and its variables are lost. Make them again.]"
        return (
            "[Python was restarted, and earlier cells ran again. Values from chance, time or changed files may differ.]"
        )

    async def _roll_back(self, level: str, access: Access, copy: ProjectCopy) -> str:
        """What a snapshot cannot hold, such as a connection, is made again by the earlier cells."""
        if (restored := await self._restore()) is None:
            await self.aclose()
        if not restored:
            return ""
        warn((note := await self._run_again(await self._start(level, access, copy))).strip("[]"))
        return note

    async def _execute(self, kernel: Kernel, code: str) -> Cell:
        seconds = self._sandbox.timeout_seconds
        request = {"do": "run", "code": code, "seconds": seconds, "most": self._sandbox.max_output_bytes}
        try:
            reply, _ = await kernel.ask(request, seconds + _GRACE_SECONDS)
            return Cell.model_validate(reply | {"code": code, "kept": True})
        except (KernelDied, ValidationError) as error:
            await self.aclose()
            late, status = error.args if isinstance(error, KernelDied) else (False, 1)
            ended = "" if late else f"Python ended with exit status {status}, perhaps for want of memory."
            note = "[The variables and files are as they were before this cell.]"
            return Cell(code=code, error=ended, timed_out=late, note=note, kept=False)

    async def _remember(self, kernel: Kernel, key: str, code: str) -> None:
        previous = self._history[-1][0] if self._history else ""
        self._history.append((key, code))
        if (snapshots := self._snapshots) is not None:
            try:
                _, data = await kernel.ask({"do": "snapshot"}, _SNAPSHOT_SECONDS)
            except KernelDied:
                return await self.aclose()
            await in_thread(lambda: snapshots.save(key, data, previous))


async def run_cell(code: str, sandbox: Sandbox, all_or_nothing: bool = False) -> Cell:
    """Runs the role's next cell. With `all_or_nothing`, one that fails leaves the variables and files as they were."""
    if (scope := current_scope()) is None:
        with tempfile.TemporaryDirectory() as folder:
            async with contextlib.aclosing(_Cells(sandbox, None, "")) as alone:
                return await alone.run(code, folder, "", all_or_nothing)
    # A role inside another's turn starts afresh each time.
    outer = [f"{at.turn.name}/{at.turn.round}/{at.step}" for at in list(scope.outwards())[1:]]
    name, run = "/".join([*outer, scope.turn.name]), scope.run
    if (session := run.resources.get((_Cells, name))) is None:
        session = run.resources[_Cells, name] = _Cells(sandbox, scope, name)
        run.closing.push_async_callback(session.aclose)

    async def perform(call: gate.Call) -> dict[str, Any]:
        cell = await session.run(code, run.workspace, call.key, all_or_nothing)
        return {"kernel": name, **cell.model_dump(exclude_defaults=True)}

    value = await gate.call("sandbox", "cell", {"code": code}, perform, session.lock)
    return Cell.model_validate({key: part for key, part in value.items() if key != "kernel"})

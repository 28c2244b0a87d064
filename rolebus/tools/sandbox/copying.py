"""Runs a command on a copy of its workspace, so that it sees no private file, and all that it changes can be undone."""

import contextlib
import functools
import secrets
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from rolebus.files.change import Change, put
from rolebus.files.copy import Conflict, ProjectCopy
from rolebus.files.log import ChangeLog
from rolebus.files.rules import Rules
from rolebus.runtime.context import RunContext, current_scope
from rolebus.runtime.threads import in_thread
from rolebus.text import listing
from rolebus.tools.sandbox.execution import Execution
from rolebus.tools.sandbox.job import checked_folder, remove_folder
from rolebus.tools.sandbox.settings import Access

_ATTEMPTS = 8


@contextlib.contextmanager
def _copy_of(root: Path, run: RunContext | None) -> Iterator[ProjectCopy]:
    """A run keeps its copies, so that the next command finds the caches, and only what has changed is copied."""
    with contextlib.ExitStack() as own:
        free = run.root.resources.setdefault((ProjectCopy, root), []) if run else []
        if free:
            copy = free.pop()
        else:
            folder = Path(tempfile.mkdtemp(prefix="rolebus-")).resolve()
            (run.root.closing if run else own).callback(remove_folder, folder)
            copy = ProjectCopy(folder / (root.name or "project"))
        yield copy
        free.append(copy)


async def run_on_copy(
    workspace: str | Path, level: str, execute: Callable[[Path, Access], Awaitable[Execution]]
) -> Execution:
    scope, root = current_scope(), checked_folder(workspace, level)
    run = scope.run if scope else None
    log = (
        ChangeLog(root, run.root.run_id, run.root.state.started.time)
        if run
        else ChangeLog(root, "sandbox", time.time())
    )

    def write(change: Change) -> None:
        if run or any(change.before.values()):
            log.apply(change, secrets.token_hex(8))
        else:
            put(root, change.after)

    # Isolated code has no effect but on its copy, so it can run again on what a concurrent command has left.
    for _ in range(1 if level == "none" else _ATTEMPTS):
        rules = run.file_rules() if run and run.workspace.resolve() == root else Rules(root, log)
        with _copy_of(root, run) as copy:
            await in_thread(functools.partial(copy.update, rules, {}, ignored=True))
            copy.add_git(root)
            execution = await execute(copy.folder, Access(readable=copy.linked, original=root))
            try:
                # Not on a thread, which would go on writing after a cancel.
                left_out = copy.write_back(rules, write)
            except Conflict as conflict:
                note = f"[Something else changed {conflict} meanwhile, so none of this command's changes are kept.]\n"
                continue
        names = [f"{name} ({why})" for name, why in left_out.items() if name != ".git" or not (root / ".git").exists()]
        note = f"[Not kept: {listing(names)}]\n" if names else ""
        return execution.model_copy(update={"stdout": execution.stdout + note})
    return execution.model_copy(update={"stderr": execution.stderr + note, "exit_status": execution.exit_status or 1})

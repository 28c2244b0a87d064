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
_MAX_NAMED = 1000


@contextlib.contextmanager
def copy_of(root: Path, run: RunContext | None) -> Iterator[ProjectCopy]:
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


class Original:
    """The folder that a copy is made from and written back to. A run's own is made only once a file is written."""

    def __init__(self, workspace: str | Path, level: str) -> None:
        self.run = run = scope.run if (scope := current_scope()) else None
        is_to_come = run is not None and workspace == run.workspace and not run.workspace.exists()
        self.root = Path(workspace).resolve() if is_to_come else checked_folder(workspace, level)
        owner = (run.root.run_id, run.root.state.started.time) if run else ("sandbox", time.time())
        self._log = ChangeLog(self.root, *owner)

    def fill(self, copy: ProjectCopy) -> Rules:
        run = self.run
        rules = run.file_rules() if run and run.workspace.resolve() == self.root else Rules(self.root, self._log)
        copy.update(rules, {}, ignored=True)
        copy.add_git(self.root)
        return rules

    def take_back(self, copy: ProjectCopy, rules: Rules) -> tuple[list[str], str]:
        """The files written, and a note on those that were not. Not for a thread, which would go on after a cancel."""
        written: list[str] = []

        def write(change: Change) -> None:
            if self.run or any(change.before.values()):
                self._log.apply(change, secrets.token_hex(8))
            else:
                put(self.root, change.after)
            written.extend(name for name, file in change.after.items() if file is not None)

        left_out = copy.write_back(rules, write)
        has_git = (self.root / ".git").exists()
        names = [f"{name} ({why})" for name, why in left_out.items() if name != ".git" or not has_git]
        return sorted(written)[:_MAX_NAMED], f"[Not kept: {listing(names)}]\n" if names else ""


def conflict_note(conflict: Conflict) -> str:
    return f"[Something else changed {conflict} meanwhile, so none of this command's changes are kept.]\n"


async def run_on_copy(
    workspace: str | Path, level: str, execute: Callable[[Path, Access], Awaitable[Execution]], keep: bool = True
) -> Execution:
    original = Original(workspace, level)
    # Isolated code has no effect but on its copy, so it can run again on what a concurrent command has left.
    for _ in range(1 if level == "none" else _ATTEMPTS):
        with copy_of(original.root, original.run) as copy:
            rules = await in_thread(functools.partial(original.fill, copy))
            execution = await execute(copy.folder, Access(readable=copy.linked, original=original.root))
            try:
                files, note = original.take_back(copy, rules) if keep else ([], "")
            except Conflict as conflict:
                note = conflict_note(conflict)
                continue
        return execution.model_copy(update={"stdout": execution.stdout + note, "files": files})
    return execution.model_copy(update={"stderr": execution.stderr + note, "exit_status": execution.exit_status or 1})

"""The run's folder, as tools and teams see it: inside the rule for files, and with every write logged for undo."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from rolebus.errors import UsageError
from rolebus.files.change import Change, File
from rolebus.files.rules import Kind, is_closed
from rolebus.files.text import saved_like, text_of, unicode_forms
from rolebus.runtime import gate
from rolebus.runtime.context import current_scope, here
from rolebus.runtime.gate import Call
from rolebus.runtime.threads import in_thread

T = TypeVar("T")

MAX_FILE_BYTES = 4_000_000

# The role whose draft is in use, if any.
_draft: ContextVar[str] = ContextVar("rolebus_draft", default="")


def relative(path: str) -> str:
    """A path in its plain form. Raises ValueError if it is absolute, climbs, or leads into .git or .rolebus."""
    plain = PurePosixPath(path.strip().replace("\\", "/"))
    if not plain.parts or plain.is_absolute() or ":" in path or ".." in plain.parts or is_closed(str(plain)):
        raise ValueError(f'"{path}" must be a relative path inside the project, and outside .git and .rolebus')
    if not str(plain).isprintable() or len(path) > 200:
        raise ValueError(f"{path[:80]!r} is not a usable file name")
    return str(plain)


def workspace_path() -> Path:
    """The folder of the run that the caller is in, made if need be. A fork of the run gets a copy of it."""
    root = Workspace().root
    root.mkdir(parents=True, exist_ok=True)
    if (scope := current_scope()) and not scope.run.root.workspace_is_open:
        scope.run.root.record_files()
        scope.run.root.workspace_is_open = True
    return root


async def recorded(name: str, request: Any, look: Callable[[], T]) -> T:
    """Looks at the disk once for a run, so that a resumed or replayed turn sees the same. The result is plain data."""
    result: T = await gate.call("effect", name, request, lambda call: in_thread(look))
    return result


class Workspace:
    """Inside `draft`, writes go to the draft and not to the folder, and reads see the folder with the draft over it.

    Only the async methods pass the gate. The others are for use inside a tool or `recorded`.
    """

    def __init__(self) -> None:
        scope = current_scope()
        if scope is None:
            raise UsageError("Only a run has a workspace. Give this action to a role.")
        self.root = scope.run.workspace
        self.log = scope.run.change_log()
        self.rules = scope.run.file_rules()
        self._draft = _draft.get()

    def locate(self, path: str) -> str:
        """The name of the file or folder that a path really leads to. The top folder is ""."""
        if attached := self.rules.attached.keys() & unicode_forms(path.removeprefix("./")):
            return attached.pop()
        path = next((form for form in (path, *unicode_forms(path)) if os.path.lexists(self.root / form)), path)
        real = (self.root / path.replace("\\", "/")).resolve()
        if not real.is_relative_to(self.rules.root):
            raise PermissionError(f'{path} is outside the workspace. Use a relative path; the top folder is ".".')
        return "/".join(real.relative_to(self.rules.root).parts)

    def path(self, name: str) -> Path:
        """Where a file's content is, outside a draft."""
        return self.rules.attached.get(name) or self.root / name

    def is_new(self) -> bool:
        """Whether the folder itself has no file that the run may see."""
        return next(self.rules.walk(), None) is None

    def drafted(self) -> dict[str, File | None]:
        """What stands in place of the folder's own files."""
        return self.log.draft(self._draft).after if self._draft else {}

    def names(self, folder: str = "") -> list[str]:
        drafted, prefix = self.drafted(), f"{folder}/" if folder else ""
        names = {entry.name for entry in self.rules.walk(folder)} | {n for n in drafted if n.startswith(prefix)}
        names = {name for name in names if not self.rules.is_attached(name)} | {
            *(() if folder else self.rules.attached)
        }
        return sorted(name for name in names if drafted.get(name, name) is not None)

    def file(self, name: str) -> File | None:
        """Raises PermissionError for a file that the run may not see.

        A draft keeps the file as it was first read, so that a later edit by the user is noticed, not overwritten.
        """
        path, is_own = self.path(name), name not in self.rules.attached
        if is_own and self._draft and (drafted := self.log.draft(self._draft, name).after):
            return drafted[name]
        if path.is_dir():
            raise ValueError(f"{name or '.'} is a folder.")
        if is_own and (path.exists() or is_closed(name)) and (kind := self.rules.kind(name)) is not Kind.VISIBLE:
            raise PermissionError(f"{name} is closed to tools. It is {kind.value}.")
        if path.exists() and path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{name} is larger than {MAX_FILE_BYTES:,} bytes.")
        file = File.at(path)
        if is_own and self._draft and file is not None:
            self.log.add_to_draft(self._draft, Change(before={name: file}, after={name: file}))
        return file

    @functools.cached_property
    def _drafted_at_first(self) -> dict[str, File | None]:
        return self.drafted()

    def check_draft(self) -> None:
        if self._draft and self.log.begun(self._draft) is None:
            raise UsageError(f"The run's draft in {self.log.path.parent} is gone. Resume the run to make it again.")

    def check_unchanged(self, names: Iterable[str]) -> None:
        """Before whole files are replaced in a draft, whose author may know them only from a search or a command."""
        begun = self.log.begun(self._draft) if self._draft else None
        for name in names if begun else ():
            path = self.root / name
            if path.is_file() and path.stat().st_ctime > (begun or 0) and not self.log.draft(self._draft, name).after:
                raise ValueError(f"Someone else has changed {name} meanwhile. Read it, and keep their edit.")

    def peek(self, name: str) -> str:
        """The text of a file from `names`, without keeping it in the draft. Empty if it has none that fits."""
        drafted, path = self._drafted_at_first.get(name), self.path(name)
        with contextlib.suppress(OSError, ValueError):
            if drafted or path.stat().st_size <= MAX_FILE_BYTES:
                return text_of(name, drafted.data if drafted else path.read_bytes())
        return ""

    def text(self, name: str) -> str | None:
        return text_of(name, file.data) if (file := self.file(name)) else None

    def with_text(self, name: str, text: str) -> File:
        """The file with new content, and the encoding, line ends and mode that it has now."""
        self._refuse_attached([name])
        old = self.file(name)
        data = saved_like(name, text, old.data if old else None)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"{name} would be larger than {MAX_FILE_BYTES:,} bytes.")
        if old is not None and not old.mode & stat.S_IWUSR:
            raise PermissionError(f"{name} is read-only.")
        return File.of(data, old.mode if old else 0o755 if text.startswith("#!") else 0o644)

    def _refuse_attached(self, names: Iterable[str]) -> None:
        for name in filter(self.rules.is_attached, names):
            raise PermissionError(f"{name.partition('/')[0]} is an attachment, which is read-only. Use another name.")

    def write(self, key: str, files: Callable[[], Mapping[str, File | None]]) -> Change:
        """Writes what `files` gives, where None deletes.

        A call that was cut off, and comes again with its `key`, writes what it meant to the first time. So no edit is
        made twice.
        """
        change = self.log.made_by(key)
        if not change.after:
            self._refuse_attached(after := files())
            for name in filter(after.get, after):
                for folder in map(str, PurePosixPath(name).parents):
                    if (self.root / folder).is_file() and after.get(folder, self.file(folder)):
                        raise ValueError(f"{folder} is a file, so it cannot hold {name}.")
            change = Change.between({name: self.file(name) for name in after}, after)
            if self._draft:
                self.log.add_to_draft(self._draft, change, key)
        if not self._draft:
            self.log.apply(change, key)
        return change

    async def update(self, name: str, request: Any, files: Callable[[], Mapping[str, File | None]]) -> dict[str, str]:
        """`write`, once for a run. Returns the diff of each file that changed."""

        # Not on a thread, so that the edits of one reply take effect one after the other, in their order.
        async def perform(call: Call) -> dict[str, str]:
            change = self.write(call.key, files)
            return {name: change.diff(name) for name in change.after}

        diffs: dict[str, str] = await gate.call("effect", name, request, perform)
        return diffs

    async def save(self, texts: Mapping[str, str | None]) -> dict[str, str]:
        """`update` for whole text files."""

        def files() -> dict[str, File | None]:
            located = {self.locate(path): text for path, text in texts.items()}
            self.check_unchanged(located)
            return {name: None if text is None else self.with_text(name, text) for name, text in located.items()}

        return await self.update("write files", {"write": dict(texts)}, files)

    async def change(self) -> Change | None:
        """All that the draft changes. None if it was lost since it began, as when another machine took the run over."""

        def look() -> Any:
            draft = self.log.draft(self._draft)
            return Change.between(draft.before, draft.after).model_dump() if self.log.begun(self._draft) else None

        found = await recorded("read the draft", {}, look)
        return Change.model_validate(found) if found else None

    async def apply(self, change: Change) -> list[str]:
        """Puts the change into the folder. If someone has changed its files meanwhile, it only returns their names."""

        async def perform(call: Call) -> list[str]:
            if not (conflicts := self.log.conflicts(change)):
                self.log.apply(change, call.key)
            return conflicts

        conflicts: list[str] = await gate.call("effect", "apply the draft", {"files": list(change.after)}, perform)
        return conflicts


@contextlib.asynccontextmanager
async def draft(change: Change) -> AsyncIterator[Workspace]:
    """Work inside it leaves the folder as it is. The role's draft starts from `change`, less what is applied."""
    token = _draft.set(here().turn.name)
    try:
        workspace = Workspace()

        def begin(now: float) -> None:
            due = {name: file for name, file in change.after.items() if file != File.at(workspace.root / name)}
            workspace.log.begin_draft(_draft.get(), Change.between(change.before, due), now)

        await recorded("begin a draft", {"files": list(change.after)}, lambda: begin(time.time()))
        # A turn that is entered again may find it gone. What was written in it since it began is then lost.
        if workspace.log.begun(_draft.get()) is None:
            begin(0)
        yield workspace
    finally:
        _draft.reset(token)

"""Keeps the snapshots of kernels. They are pickles that code in the sandbox made, so the host never loads one."""

from __future__ import annotations

import contextlib
from pathlib import Path

from rolebus.ledger.packing import digest
from rolebus.runtime.context import RunContext

# For runs without a ledger on disk, oldest first.
_in_memory: dict[str, tuple[str, bytes]] = {}
_MAX_MEMORY_BYTES = 300_000_000


class Snapshots:
    """Those of one kernel, each under the key of the cell that it came after."""

    def __init__(self, run: RunContext, kernel: str) -> None:
        self._name = digest([run.run_id, run.state.started.time, kernel])
        self._folder = run.workspace.resolve() / ".rolebus" / "cells" if run.log.journal.durable else None

    def _path(self, folder: Path, key: str) -> Path:
        return folder / f".{self._name}-{digest(key)}"

    def load(self, key: str) -> bytes:
        if self._folder is None:
            kept, data = _in_memory.get(self._name, ("", b""))
            return data if kept == key else b""
        with contextlib.suppress(OSError):
            return self._path(self._folder, key).read_bytes()
        return b""

    def save(self, key: str, data: bytes, previous: str) -> None:
        """The `previous` one stays, since this cell is not recorded yet. Without any, the cells are run again."""
        if self._folder is None:
            _in_memory.pop(self._name, None)
            _in_memory[self._name] = key, data
            while len(_in_memory) > 100 or sum(len(each) for _, each in _in_memory.values()) > _MAX_MEMORY_BYTES:
                del _in_memory[next(iter(_in_memory))]
        elif data and self._folder.resolve() == self._folder:
            with contextlib.suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                (self._folder.parent / ".gitignore").write_text("*\n")
                for old in {*self._folder.glob(f".{self._name}-*")} - {self._path(self._folder, previous)}:
                    old.unlink()
                (part := self._path(self._folder, "")).write_bytes(data)
                part.rename(self._path(self._folder, key))

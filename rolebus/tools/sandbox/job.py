"""Prepares one command: its private folders, its command line and its environment."""

from __future__ import annotations

import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rolebus.errors import UsageError
from rolebus.tools.sandbox.interpreter import Interpreter
from rolebus.tools.sandbox.network import NETWORK_FILES, OFFLINE, network_variables
from rolebus.tools.sandbox.readable import outside, passes, project_folders, readable_paths
from rolebus.tools.sandbox.settings import Access, SandboxSettings
from rolebus.tools.sandbox.toolchains import SYSTEM_PATH, Toolchains, find_toolchains

# Windows programs cannot start without these.
_INHERITED = ("SYSTEMROOT", "COMSPEC", "PATHEXT")
_FIXED = {
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    # What was printed before a time-out or a crash would otherwise be lost.
    "PYTHONUNBUFFERED": "1",
    # OpenBLAS reserves memory for each core, which on a large machine exceeds the limit at `import numpy`.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # git fails on an /etc/gitconfig that it can see but not read.
    "GIT_CONFIG_NOSYSTEM": "1",
}


@dataclass(frozen=True)
class Job:
    """One command, ready to start. The folder `private` is its own, and is removed afterwards."""

    settings: SandboxSettings
    level: str
    interpreter: Interpreter
    words: Sequence[str]
    has_script: bool
    workspace: Path
    private: Path
    access: Access

    @property
    def home(self) -> Path:
        return self.private / "home"

    @property
    def temp(self) -> Path:
        return self.private / "tmp"

    @property
    def inputs(self) -> Path:
        return self.private / "in"

    @property
    def stdin(self) -> Path:
        return self.inputs / "stdin"

    @property
    def script(self) -> Path:
        # Named main.py, it would shadow the workspace's own `main` module.
        return self.inputs / "__main__.py"

    @property
    def memory_bytes(self) -> int:
        return self.settings.memory_mb * 2**20

    @property
    def writable(self) -> list[Path]:
        return [self.workspace, self.home, self.temp, *self.access.writable]

    @functools.cached_property
    def toolchains(self) -> Toolchains:
        # Nor may the folder that the workspace was copied from lead the search elsewhere.
        return find_toolchains([*self.writable, *filter(None, [self.access.original])], network=self.access.network)

    @property
    def python_folder(self) -> Path:
        """Comes before the user's PATH. A system folder there would put the system's node before the user's."""
        folder = self.interpreter.executable.parent
        return self.inputs / "bin" if folder in SYSTEM_PATH else folder

    def readable(self) -> list[Path]:
        """What else the command may read, as it is named: symlinks are not resolved."""
        paths = [
            *readable_paths(self.interpreter, self.access.original),
            self.inputs,
            *(path.absolute() for path in self.access.readable),
        ]
        return outside(
            [*paths, *self.toolchains.readable, *(NETWORK_FILES if self.access.network else ())], self.writable
        )

    def command(self) -> list[str]:
        program, *arguments = self.words
        if self.has_script:
            arguments.append(str(self.script))
        return [str(self.interpreter.executable) if program == "python" else program, *arguments]

    def environment(self) -> dict[str, str]:
        """Also that of the unconfined supervisor, so without the caller's variables, such as LD_PRELOAD."""
        programs = os.get_exec_path() if self.level == "none" else self.toolchains.path
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _FIXED
        environment["PATH"] = os.pathsep.join(map(str, [*self.access.path, self.python_folder, *programs]))
        environment |= self.toolchains.environment
        environment |= network_variables(self.access.environment, self.inputs) if self.access.network else OFFLINE
        environment |= {"HOME": str(self.home), "TMPDIR": str(self.temp)}
        if sys.platform == "win32":
            environment |= {"USERPROFILE": str(self.home), "TEMP": str(self.temp), "TMP": str(self.temp)}
        # Some interpreters need it. A relative entry would have the supervisor load the workspace's libraries.
        if libraries := [entry for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry.startswith("/")]:
            environment["LD_LIBRARY_PATH"] = ":".join(libraries)
        if self.interpreter.user_base:
            environment["PYTHONUSERBASE"] = self.interpreter.user_base
        imported = [self.workspace] * self.has_script
        if (original := self.access.original) is not None:
            own = (folder for folder in project_folders(self.interpreter) if folder.is_relative_to(original))
            imported += [self.workspace / folder.relative_to(original) for folder in own]
        if imported:
            environment["PYTHONPATH"] = os.pathsep.join(map(str, imported))
        return environment

    def stable_names(self) -> dict[Path, str]:
        """What output shows in place of each path that differs between runs."""
        return {
            **{path: f"<writable{number}>" for number, path in enumerate(self.access.writable, 1)},
            self.workspace: ".",
            self.script: "main.py",
            self.home: "~",
            self.temp: "$TMPDIR",
            self.private: "<sandbox>",
        }


@contextmanager
def prepare(
    settings: SandboxSettings,
    level: str,
    interpreter: Interpreter,
    command: Sequence[str],
    access: Access,
    *,
    code: str | None = None,
    workspace: str | Path | None = None,
    stdin: str = "",
    files: Mapping[str, str] | None = None,
) -> Iterator[Job]:
    """Write a job's inputs to disk, and remove them and whatever it left in its private folders afterwards.

    `code`, if any, is saved as a script whose path ends the command.
    """
    private = Path(tempfile.mkdtemp(prefix="rolebus-")).resolve()
    try:
        folder = _fill(private / "work", files or {}) if workspace is None else checked_folder(workspace, level)
        further = [path.absolute() for path in access.writable]
        further = [path for path in further if not passes(path, [folder])]
        access = replace(access, writable=[checked_folder(path, level, "writable folder") for path in further])
        job = Job(settings, level, interpreter, command, code is not None, folder, private, access)
        for inner in (job.home, job.temp, job.inputs):
            inner.mkdir()
        _write(job.stdin, stdin)
        _set_up_programs(job)
        if code is not None:
            _write(job.script, code)
        yield job
    finally:
        remove_folder(private)


def _set_up_programs(job: Job) -> None:
    if job.python_folder.parent == job.inputs:
        job.python_folder.mkdir()
        # Not symlinks: a venv made through one would lead to this folder, which does not last.
        for script in (job.python_folder / "python", job.python_folder / "python3"):
            _write(script, f'#!/bin/sh\nexec {shlex.quote(str(job.interpreter.executable))} "$@"\n')
            script.chmod(0o755)
    # asdf and mise look for the user's default versions in HOME.
    with suppress(OSError, RuntimeError):
        for versions in outside([Path.home() / ".tool-versions"], job.writable):
            shutil.copyfile(versions, job.home / versions.name)


def checked_folder(path: str | Path, level: str, kind: str = "workspace") -> Path:
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise UsageError(f'The {kind} "{path}" is not a folder. Create it first.')
    if level != "none" and Path(os.path.expanduser("~")).resolve().is_relative_to(folder):  # noqa: PTH111 - never raises
        raise UsageError(
            f'The {kind} "{path}" holds your home folder, so the code could read your keys. '
            "Give it a folder of its own."
        )
    if level != "none" and Path(tempfile.gettempdir()).resolve().is_relative_to(folder):
        raise UsageError(
            f'The {kind} "{path}" holds the temporary folder, so the code could tamper with other runs. '
            "Give it a folder of its own."
        )
    return folder


def _fill(folder: Path, files: Mapping[str, str]) -> Path:
    folder.mkdir()
    for name, text in files.items():
        relative = Path(name)
        if relative.anchor or ".." in relative.parts or not relative.parts:
            raise UsageError(f'The file name "{name}" is not inside the workspace. Use a name such as "src/app.py".')
        try:
            (folder / relative).parent.mkdir(parents=True, exist_ok=True)
            _write(folder / relative, text)
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"Cannot write the file {name!r}: {reason}. Give it another name.") from error
    return folder


def _write(path: Path, text: str) -> None:
    # A model's JSON can hold lone surrogates.
    path.write_bytes(text.encode(errors="replace"))


def remove_folder(folder: Path) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=sys.platform == "win32")
    except (OSError, RecursionError):
        # The code left folders that are locked or too deep for shutil. Neither command follows symlinks.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], stderr=subprocess.DEVNULL, check=False)


@dataclass(frozen=True)
class Launch:
    """A command, the descriptors that it inherits, its further variables, and the Landlock rules to enter first."""

    command: Sequence[str]
    descriptors: Sequence[int] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    landlock: dict[str, Any] | None = None

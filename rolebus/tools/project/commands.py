"""Runs a shell command in the sandbox, on the run's copy of its workspace."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from rolebus.errors import RolebusError
from rolebus.files.change import File
from rolebus.files.copy import ProjectCopy
from rolebus.files.rules import Kind, Rules
from rolebus.runtime import gate
from rolebus.runtime.context import here
from rolebus.runtime.gate import Call
from rolebus.runtime.threads import in_thread
from rolebus.text import shorten
from rolebus.tools.project import dependencies
from rolebus.tools.project.python import PythonProject
from rolebus.tools.project.results import TestRun, read_results
from rolebus.tools.sandbox import Access, Execution, Sandbox
from rolebus.tools.workspace import MAX_FILE_BYTES, Workspace

_INSTALL_SECONDS = 900
# Room for a runner to name every test.
_OUTPUT_BYTES = 20_000_000
_PYTEST = "-rfEp --tb=short --maxfail=0 --continue-on-collection-errors --no-header"


class Outcome(BaseModel, defer_build=True):
    """How a command ended. `execution.stdout` has both of its streams."""

    execution: Execution = Execution()
    tests: TestRun | None = None
    # Declared dependencies that it lacked; and for a new project, imported packages that are not declared.
    missing: list[str] = []
    undeclared: list[str] = []
    # Whether it ran with what had been installed for the run.
    installed: bool = False
    # The project's files that it changed in the copy, and those of them that were kept.
    changed: list[str] = []
    kept: list[str] = []


class _Folders:
    """The copy, and what is installed for it. They last until the run stops, and are made again on resume."""

    def __init__(self, folder: Path, name: str) -> None:
        self.copy = ProjectCopy(folder / "copy" / name)
        self.environment = folder / "environment"
        self.entry_points = folder / "bin"
        self.installed: set[str] = set()
        self.lock = asyncio.Lock()
        self.environment.mkdir()


@contextlib.asynccontextmanager
async def _locked_folders(root: Path) -> AsyncIterator[_Folders]:
    run = here().run.root
    if (key := (_Folders, root)) not in run.resources:
        folder = run.closing.enter_context(tempfile.TemporaryDirectory(prefix="rolebus-", ignore_cleanup_errors=True))
        run.resources[key] = _Folders(Path(folder).resolve(), root.name or "project")
    async with run.resources[key].lock:
        yield run.resources[key]


def _shell() -> str:
    """Models write for bash, and dash would misread some of that without an error."""
    return "bash" if shutil.which("bash") else "sh"


def _naming_tests(command: str) -> str:
    """A test command that names each test, goes on after a failure, and hides none in a pipe."""
    if not re.search(r"[;&|<>\n#]| -- ", command) and re.search(r"(^|[ /])pytest( |$)", command):
        return f"{command} {_PYTEST}"
    command = re.sub(r"(-m unittest(?: discover)?)", r"\1 -v", command)
    return f"set -o pipefail\n{command}" if _shell() == "bash" else command


def _with_own_interpreter(sandbox: Sandbox, rules: Rules) -> Sandbox:
    """The project's virtual environment, unless the user chose an interpreter, or it came with the repository."""
    if not (sandbox.python or os.environ.get("ROLEBUS_PYTHON")):
        for name in (".venv", "venv"):
            python = rules.root / name / "bin" / "python"
            if python.is_file() and not any(path.startswith(f"{name}/") or path == name for path in rules.committed):
                return sandbox.model_copy(update={"python": python})
    return sandbox


async def run_command(
    sandbox: Sandbox,
    command: str,
    *,
    over: Mapping[str, File | None] | None = None,
    install: bool = False,
    as_installed: bool = True,
    tests: bool = False,
    keep: bool = False,
    ignored: bool = True,
) -> Outcome:
    """Runs a command on the workspace as the caller sees it, with `over` in place of some files.

    Args:
        install: Whether declared dependencies that it lacks may be installed, which alone has the network.
        as_installed: Whether a Python project's own packages and commands are there, as after `pip install -e .`.
        tests: Whether to read its output as a test runner's.
        keep: Whether the files that it changes are written back.
        ignored: Whether the copy has the ignored files, which a model's search would bring into a prompt.
    """
    workspace = Workspace()

    async def perform(call: Call) -> dict[str, object]:
        async with _locked_folders(workspace.rules.root) as folders:
            workspace.check_draft()
            chosen = await in_thread(lambda: _with_own_interpreter(sandbox, workspace.rules))
            files = workspace.drafted() | dict(over or {})
            runner = _CommandRunner(chosen, workspace, folders, files, as_installed, ignored, install, tests)
            outcome = await runner.run(command)
            if keep and outcome.changed:
                outcome.kept = list(workspace.write(call.key, lambda: runner.files(outcome.changed)).after)
        return outcome.model_dump()

    request = {"command": command, "over": sorted(over or ()), "install": install, "keep": keep}
    return Outcome.model_validate(await gate.call("sandbox", command.partition(" ")[0], request, perform))


@dataclass
class _CommandRunner:
    """Brings the copy up to date, runs one command in it, and installs what that lacks if it may."""

    sandbox: Sandbox
    workspace: Workspace
    folders: _Folders
    over: dict[str, File | None]
    as_installed: bool
    ignored: bool
    install: bool
    tests: bool

    def _prepare(self) -> PythonProject:
        self.folders.copy.update(self.workspace.rules, self.over, self.ignored)
        python = PythonProject(self.folders.copy.folder, self.sandbox.find_interpreter())
        python.write_entry_points(self.folders.entry_points)
        return python

    async def run(self, command: str) -> Outcome:
        install, tests, copy = self.install, self.tests, self.folders.copy
        python = await in_thread(self._prepare)
        is_new = self.workspace.is_new()
        limit = self.sandbox.max_output_bytes
        sandbox = self.sandbox.model_copy(update={"max_output_bytes": _OUTPUT_BYTES if tests else limit})
        script = _naming_tests(command) if tests else command
        execution = await self._execute(sandbox, script, python)
        missing: dict[str, list[str]] = {}
        # A command other than the tests may hide its failure in a pipe.
        if not (tests and execution.ok):
            missing = await in_thread(lambda: dependencies.missing(python, execution.stdout, self.folders.environment))
        # A real install also proves a new package's manifest.
        if is_new and install and python.is_package and tests:
            missing = {python.install_command(self.folders.environment / "python"): [], **missing}
        if install and (due := [each for each in missing if self._key(each) not in self.folders.installed]):
            execution = await self._install(due, python) or await self._execute(sandbox, script, python)
        found = await in_thread(lambda: read_results(command, str(execution), execution.exit_status)) if tests else None
        return Outcome(
            execution=execution.model_copy(update={"stdout": "" if tests else shorten(execution.stdout, limit)}),
            tests=found,
            missing=[] if install else [name for names in missing.values() for name in names],
            undeclared=await in_thread(lambda: python.undeclared(copy.names)) if is_new and tests else [],
            installed=bool(self.folders.installed),
            changed=await in_thread(self._changed),
        )

    def _key(self, install: str) -> str:
        return install + dependencies.manifests(self.folders.copy.folder)

    async def _install(self, commands: list[str], python: PythonProject) -> Execution | None:
        """None, or the failure."""
        sandbox = self.sandbox.model_copy(update={"timeout_seconds": _INSTALL_SECONDS})
        for command in commands:
            execution = await self._execute(sandbox, command, python, network=True)
            if not execution.ok and dependencies.lacked_network(execution.stdout):
                raise RolebusError(f"The dependencies cannot be downloaded:\n{shorten(execution.stdout, 1000)}")
            if not execution.ok:
                return execution.model_copy(update={"stdout": f"Installing the project failed:\n{execution.stdout}"})
            self.folders.installed.add(self._key(command))
        await in_thread(self._prepare)
        return None

    async def _execute(self, sandbox: Sandbox, command: str, python: PythonProject, network: bool = False) -> Execution:
        folders, environment, root = self.folders, self.folders.environment, self.workspace.rules.root
        own = [folders.entry_points] if self.as_installed and not network else []
        access = Access(
            readable=[*folders.copy.linked, *own],
            writable=[environment],
            path=[*([] if network else [environment / "python/bin"]), *own],
            environment={
                "PYTHONPATH": os.pathsep.join(map(str, own and [*python.import_path(root), *own])),
                "PYTEST_ADDOPTS": " ".join([*[_PYTEST] * self.tests, *python.unwanted_plugins()]),
                # Test runners neither watch for changes nor draw colours then.
                "CI": "true",
                "NO_COLOR": "1",
                **dependencies.variables(environment),
            },
            network=network,
            original=root,
        )
        return await sandbox.run_unrecorded([_shell(), "-c", f"exec 2>&1\n{command}"], folders.copy.folder, access)

    def _changed(self) -> list[str]:
        """Without what the project ignores, such as a build's products, and without links and large files."""
        there = Rules(self.folders.copy.folder, recorded=[*self.workspace.rules.committed, *self.over])
        return sorted(
            name
            for name, status in self.folders.copy.changes()
            if status is None or (stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES)
            if there.kind(name) is Kind.VISIBLE
        )

    def files(self, names: list[str]) -> dict[str, File | None]:
        self.workspace.check_unchanged(names)
        paths = {name: self.folders.copy.folder / name for name in names}
        return {name: File.at(path) if path.resolve() == path else None for name, path in paths.items()}

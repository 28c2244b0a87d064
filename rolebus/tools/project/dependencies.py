"""Which of a project's declared dependencies a command lacked, and the command that installs them."""

from __future__ import annotations

import contextlib
import json
import re
import shlex
from pathlib import Path
from typing import Any

from rolebus.tools.project.python import MANIFESTS, PythonProject, read, table

_NO_NETWORK = re.compile(
    r"name resolution|ENOTFOUND|EAI_AGAIN|ECONNREFUSED|resolve host|NewConnectionError|ProxyError|no such host"
)


def package_json(folder: Path, key: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return {**json.loads(read(folder / "package.json"))[key]}
    return {}


def missing(python: PythonProject, output: str, environment: Path) -> dict[str, list[str]]:
    """By the shell command that installs them into `environment` or the copy. `output` is a failed command's."""
    folder, found = python.folder, {}
    if names := python.missing(output):
        found[python.install_command(environment / "python")] = names
    if re.search(r"Cannot find (module|package)|: (command )?not found|ENOTCACHED", output):
        declared = package_json(folder, "dependencies") | package_json(folder, "devDependencies")
        # The folder holds links to the user's own packages, which npm must not try to change.
        found["rm -rf node_modules && npm install --no-audit --no-fund"] = [
            name for name in declared if not (folder / "node_modules" / name).exists()
        ]
    if "offline" in output:
        crates = [*table(folder / "Cargo.toml", "dependencies"), *table(folder / "Cargo.toml", "dev-dependencies")]
        home = shlex.quote(str(environment / "cargo"))
        found[f"CARGO_HOME={home} cargo fetch"] = crates or ["crates"] * (folder / "Cargo.toml").is_file()
    if "GOPROXY=off" in output:
        cache = shlex.quote(str(environment / "go"))
        found[f"GOMODCACHE={cache} go mod download -modcacherw"] = ["the modules in go.mod"]
    return {command: names for command, names in found.items() if names}


def manifests(folder: Path) -> str:
    """A text that changes when the declared dependencies do."""
    return "".join(read(folder / name) for name in (*MANIFESTS, "package.json", "Cargo.toml", "go.mod"))


def variables(environment: Path) -> dict[str, str]:
    """What makes commands use the run's own packages, once there are some."""
    folders = {"CARGO_HOME": environment / "cargo", "GOMODCACHE": environment / "go"}
    return {name: str(folder) for name, folder in folders.items() if folder.is_dir()}


def lacked_network(output: str) -> bool:
    return bool(_NO_NETWORK.search(output))

"""A Python project's dependencies, and its own packages as an editable install would offer them."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.metadata
import re
import shlex
import shutil
import sys
import tomllib
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rolebus.text import decode
from rolebus.tools.sandbox.interpreter import Interpreter

_LACKING = re.compile("No module named|ImportError:|: (command )?not found|unrecognized arguments")
_TEST_GROUPS = ("test", "tests", "testing")
_TEST_FILES = ("requirements-test.txt", "test-requirements.txt", "requirements-dev.txt", "dev-requirements.txt")
MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", *_TEST_FILES)


def read(path: Path) -> str:
    """A manifest's text. One that is missing or broken declares nothing, and its own tool will say what is wrong."""
    with contextlib.suppress(OSError, ValueError):
        return "" if path.is_symlink() else decode(path.read_bytes())
    return ""


def table(path: Path, *keys: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        found = tomllib.loads(read(path))
        for key in keys:
            found = found[key]
        return {**found}
    return {}


def _parsed(lines: object) -> list[Requirement]:
    found = []
    for line in lines if isinstance(lines, list) else ():
        with contextlib.suppress(InvalidRequirement):
            found.append(Requirement(re.split(r"\s+(?:#|--|\\)", str(line))[0].strip()))
    return [each for each in found if each.marker is None or each.marker.evaluate({"extra": ""})]


@functools.cache
def _own_plugins() -> dict[str, str]:
    """The package of each pytest plugin in this interpreter, without "pytest-"."""
    plugins = importlib.metadata.entry_points(group="pytest11")
    return {each.name: canonicalize_name(each.dist.name).removeprefix("pytest-") for each in plugins if each.dist}


class PythonProject:
    def __init__(self, folder: Path, interpreter: Interpreter) -> None:
        self.folder = folder
        self._interpreter = interpreter
        self._project = table(folder / "pyproject.toml", "project")
        self._poetry = table(folder / "pyproject.toml", "tool", "poetry")
        self.is_package = bool(self._project or self._poetry) or (folder / "setup.py").is_file()

    def _needed(self) -> list[Requirement]:
        """What the program itself needs."""
        poetry = table(self.folder / "pyproject.toml", "tool", "poetry", "dependencies")
        listed = read(self.folder / "requirements.txt").split("\n")
        return _parsed(self._project.get("dependencies")) + _parsed([*listed, *sorted({*poetry} - {"python"})])

    def _for_tests(self) -> list[Requirement]:
        path = self.folder / "pyproject.toml"
        groups = [*table(path, "project", "optional-dependencies").items(), *table(path, "dependency-groups").items()]
        chosen = [lines for name, lines in groups if name in _TEST_GROUPS] or [v for n, v in groups if n == "dev"]
        chosen += [read(self.folder / name).split("\n") for name in _TEST_FILES]
        return [each for lines in [*chosen, ["pytest"]] for each in _parsed(lines)]

    def _installed(self) -> dict[str, importlib.metadata.Distribution]:
        found = list(importlib.metadata.distributions(path=list(map(str, self._interpreter.search_path))))
        return {canonicalize_name(each.name): each for each in reversed(found) if each.metadata.get_all("Name")}

    def missing(self, output: str) -> list[str]:
        """The declared packages whose lack may explain a failed command's output."""
        if not (complaints := list(filter(_LACKING.search, output.split("\n")))):
            return []
        installed = self._installed()

        def is_missing(each: Requirement) -> bool:
            found = installed.get(canonicalize_name(each.name))
            return found is None or not each.specifier.contains(found.version, prereleases=True)

        blamed = canonicalize_name(" ".join(complaints))
        wanted = [each for each in self._for_tests() if canonicalize_name(each.name).removeprefix("pytest-") in blamed]
        missing = list(dict.fromkeys(each.name for each in self._needed() + wanted if is_missing(each)))
        # What setup.py or a further requirements file declares is known only to pip.
        if not missing and (
            (self.folder / "setup.py").is_file() or "-r" in read(self.folder / "requirements.txt").split()
        ):
            modules = dict.fromkeys(re.findall(r"No module named '(\w+)'", output))
            return [name for name in modules if not any(self.folder.rglob(f"{name}*"))]
        return missing

    def unwanted_plugins(self) -> list[str]:
        """pytest options against the plugins that merely lie beside rolebus, and that the project never mentions."""
        mentioned = " ".join(read(self.folder / name) for name in (*MANIFESTS, "tox.ini", "pytest.ini"))
        beside = _own_plugins() if self._interpreter.executable == Path(sys.executable) else {}
        unwanted = {"rolebus", *(name for name, package in beside.items() if package not in mentioned)}
        return [f"-p no:{name}" for name in sorted(unwanted)]

    def install_command(self, environment: Path) -> str:
        own = canonicalize_name(str(self._project.get("name")))
        wanted = [str(each) for each in self._needed() + self._for_tests() if canonicalize_name(each.name) != own]
        wanted += ["-r", "requirements.txt"] * (self.folder / "requirements.txt").is_file()
        pip = [str(environment / "bin/python"), "-m", "pip", "install", "-q", *wanted, *["-e", "."] * self.is_package]
        return f"python -m venv {shlex.quote(str(environment))} && {shlex.join(pip)}"

    def undeclared(self, names: list[str]) -> list[str]:
        """What these files import that is neither the project's, the standard library's nor a declared package's."""
        known = {part for name in names for part in PurePosixPath(name).with_suffix("").parts}
        installed = self._installed()
        for each in self._needed() + self._for_tests():
            if (found := installed.get(canonicalize_name(each.name))) is not None:
                known |= {file.parts[0].partition(".")[0] for file in found.files or ()}
        provided = {file.parts[0].partition(".")[0] for found in installed.values() for file in found.files or ()}
        imported: set[str] = set()
        for name in (name for name in names if name.endswith(".py")):
            with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                for node in ast.parse(read(self.folder / name)).body:
                    imported |= {alias.name for alias in node.names} if isinstance(node, ast.Import) else set()
                    imported |= {node.module or ""} if isinstance(node, ast.ImportFrom) and not node.level else set()
        return sorted(({name.partition(".")[0] for name in imported} & provided) - known - sys.stdlib_module_names)

    def import_path(self, original: Path) -> list[Path]:
        """The copy's folders that stand in for the project's, so that tests exercise the copy and not an install."""
        known = [*self._interpreter.search_path, *(path.parent for path in self._interpreter.mapped_packages)]
        inside = (path.resolve() for path in known if "site-packages" not in path.parts)
        editable = [self.folder / path.relative_to(original) for path in inside if path.is_relative_to(original)]
        usual = [self.folder / "src", self.folder] if self.is_package else []
        return [path for path in dict.fromkeys([*editable, *usual]) if path.is_dir()]

    def write_entry_points(self, folder: Path) -> None:
        """The project's commands and its metadata, which would else take a build, and so the network."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        about = self._project or self._poetry
        if isinstance(scripts := about.get("scripts"), dict):
            for command, target in scripts.items():
                if re.fullmatch(r"\w[\w.-]*", command) and re.fullmatch(r"[\w.]+:[\w.]+", str(target)):
                    code = f"import pkgutil, sys\nsys.exit(pkgutil.resolve_name({target!r})())\n"
                    (folder / command).write_text(f"#!/usr/bin/env python\n{code}", encoding="utf-8")
                    (folder / command).chmod(0o755)
        if re.fullmatch(r"\w[\w.-]*", name := str(about.get("name", ""))) and "version" in about:
            (metadata := folder / f"{re.sub('[.-]', '_', name)}-0.dist-info").mkdir()
            (metadata / "METADATA").write_text(f"Name: {name}\nVersion: {about['version']}\n", encoding="utf-8")

"""What confined code may read outside its workspace.

Folders are named narrowly because keys live beside them: in /etc, in /usr/src/app, in a project's root.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rolebus.tools.sandbox.interpreter import Interpreter

PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include")
_SETTINGS = (
    *("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "passwd", "group", "nsswitch.conf", "hosts"),
    *("localtime", "mime.types", "fonts", "matplotlibrc", "ssl/certs", "ssl/openssl.cnf"),
    # Landlock shows that these exist, and pip then fails if it cannot read them.
    *("debian_version", "*-release"),
    *("java*/security", "java*/*.cfg", "java*/logging.properties", "maven/m2.conf", "maven/logging"),
)
SYSTEM = (
    *(Path(root, name) for root in ("/", "/usr", "/usr/local") for name in (*PROGRAMS, "share")),
    *(path for name in _SETTINGS for path in sorted(Path("/etc").glob(name))),
    Path("/nix/store"),
    Path("/sys/devices/system/cpu"),
)


def readable_paths(interpreter: Interpreter, original: Path | None) -> list[Path]:
    """The system's files, the interpreter's and its packages', as they are named: symlinks are not resolved."""
    paths = [*SYSTEM, interpreter.executable, *interpreter.mapped_packages]
    for prefix in interpreter.prefixes:
        paths += [prefix / name for name in (*PROGRAMS, "pyvenv.cfg", "share/zoneinfo")]
    projects = project_folders(interpreter)
    for entry in interpreter.search_path:
        if entry not in projects:
            paths.append(entry)
        elif original is None or not entry.is_relative_to(original):
            paths += _packages(entry)
    return paths


def outside(paths: Iterable[Path], writable: Sequence[Path]) -> list[Path]:
    """Those that exist and are safe to grant: code can replace what is in a writable folder by a symlink."""
    return [path for path in dict.fromkeys(paths) if os.access(path, os.F_OK) and not passes(path, writable)]


def passes(path: Path, folders: Sequence[Path]) -> bool:
    """Whether `path`, or a symlink on the way to it, is in one of the resolved `folders`."""
    starts = tuple(f"{folder}{os.sep}" for folder in folders)
    return any(f"{step}{os.sep}".startswith(starts) for step in (os.path.realpath(path), *symlinks(path)))


def symlinks(path: Path) -> Iterator[Path]:
    """Every symlink on the way to an existing `path`."""
    for step in (path, *path.parents):
        if step.is_symlink() and step.exists():
            link = step.parent.resolve() / step.name
            yield link
            yield from symlinks(link.parent / link.readlink())


def project_folders(interpreter: Interpreter) -> list[Path]:
    """The folders that editable installs put on sys.path. Only the packages in them are readable."""
    libraries = [prefix / name for prefix in interpreter.prefixes for name in ("lib", "lib64")]
    return [
        entry
        for entry in interpreter.search_path
        if entry.name not in ("site-packages", "dist-packages")
        and not any(entry.is_relative_to(library) for library in libraries)
        and entry.is_dir()
    ]


def _packages(project: Path) -> list[Path]:
    return [marker.parent for marker in sorted(project.glob("*/__init__.py")) if not marker.parent.is_symlink()]

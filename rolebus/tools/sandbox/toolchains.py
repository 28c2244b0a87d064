"""Finds the toolchains on the user's PATH, and the files that they need.

The rule: a `bin` folder on PATH brings the libraries beside it, any other folder brings only its programs, and a
symlink among them brings the toolchain that it leads to. The folder above is never granted, because keys live there.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rolebus.tools.sandbox.network import LOGIN
from rolebus.tools.sandbox.readable import PROGRAMS, SYSTEM, outside

SYSTEM_PATH = (Path("/usr/local/bin"), Path("/usr/bin"), Path("/bin"))
_BIN = ("bin", "sbin", "shims")
_BESIDE_BIN = (*PROGRAMS, "share", "pyvenv.cfg")
# What marks a kind of installation, and what else it keeps beside `bin`.
_LAYOUTS = {
    "pkg/tool": ("pkg", "src", "VERSION", "go.env"),
    "lib/modules": ("conf", "jmods", "release"),  # Java
    "bin/m2.conf": ("boot", "conf/logging"),  # Maven
    "Cellar": ("Cellar", "opt"),  # Homebrew
    "conda-meta": ("ssl/cacert.pem", "*-conda-*"),
}
# A program, the variable that names its folder, the default in the user's home, and what it needs from there.
_HOMES = (
    ("rustup", "RUSTUP_HOME", ".rustup", ("toolchains", "update-hashes", "settings.toml")),
    ("cargo", "CARGO_HOME", ".cargo", ("registry", "git", "config.toml")),
    ("go", "GOMODCACHE", "go/pkg/mod", ("*",)),
    ("pyenv", "PYENV_ROOT", ".pyenv", ("versions", "version", "libexec", "plugins", "pyenv.d")),
    ("rbenv", "RBENV_ROOT", ".rbenv", ("versions", "version", "libexec", "plugins", "rbenv.d")),
    ("asdf", "ASDF_DATA_DIR", ".asdf", ("installs", "plugins")),
    ("mise", "MISE_DATA_DIR", ".local/share/mise", ("installs", "plugins")),
    ("mise", "MISE_CONFIG_DIR", ".config/mise", ("config.toml",)),
    ("volta", "VOLTA_HOME", ".volta", ("tools", "layout.v*")),
)
# An installer must write these, so it gets none of the user's.
_DOWNLOADS = ("CARGO_HOME", "GOMODCACHE")
# The tables of a config.toml that hold no key, unlike `env` and `registries`.
_HARMLESS = {"alias", "build", "net", "profile", "source", "target", "term", "tools"}
# Each program of a folder that is not granted whole costs a mount.
_MOST_ENTRIES = 200


@dataclass(frozen=True)
class Toolchains:
    """The usable entries of PATH, the files to grant, and the variables that lead there from another HOME."""

    path: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    environment: dict[str, str] = field(default_factory=dict)


def find_toolchains(writable: Sequence[Path], *, network: bool) -> Toolchains:
    """Whatever leads through a `writable` folder is left out: confined code could have put it there."""
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 - never raises
    private = [home / ".local/share", home / ".config", Path(tempfile.gettempdir())]
    private += [Path(os.environ[name]) for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME") if os.environ.get(name)]
    # Whatever holds one of these holds keys.
    closed = frozenset(folder for path in private for folder in (path.resolve(), *path.resolve().parents))
    closed |= {home, *home.parents}
    entries = [entry for entry in map(Path, os.get_exec_path()) if entry.is_absolute()]
    path = [entry for entry in outside([*entries, *SYSTEM_PATH], writable) if entry.resolve() not in closed]
    readable: list[Path] = []
    folders = list(path)
    for folder in folders:
        with contextlib.suppress(OSError):
            parts, links = _survey(folder, folder.resolve(), folder.stat().st_mtime_ns, home, closed)
            readable += parts
            for link in outside(links, writable):
                target = link.resolve()
                readable += [link, *(parent for parent in target.parents if parent.name == "node_modules")]
                if target.parent.name in _BIN and target.parent not in folders:
                    folders.append(target.parent)
    environment = {}
    for program, variable, default, names in _HOMES:
        root = Path(os.environ.get(variable) or home / default)
        used = any(entry.parent == root or os.access(entry / program, os.X_OK) for entry in path)
        if not (used and root.is_absolute() and outside([root], writable)) or root.resolve() in closed:
            continue
        parts = [part for part in _parts(root, names) if part.name != "config.toml" or _harmless(part)]
        if network and variable in _DOWNLOADS:
            # cargo also reads the settings in the folders above the workspace.
            readable += [part for part in parts if part.name == "config.toml"]
        else:
            readable += parts
            environment[variable] = str(root)
    return Toolchains(path, [part for part in readable if part.resolve() not in closed], environment)


@functools.lru_cache(maxsize=256)
def _survey(
    folder: Path, real: Path, changed: int, home: Path, closed: frozenset[Path]
) -> tuple[list[Path], list[Path]]:
    """What a folder of programs brings, and its symlinks to programs elsewhere. `changed` only renews the cache."""
    entries = sorted(folder.iterdir())
    parts = []
    if real.name in _BIN:
        prefix = real.parent
        names = [name for marker, more in _LAYOUTS.items() if os.access(prefix / marker, os.F_OK) for name in more]
        beside = [] if prefix == home else list(_parts(prefix, [*_BESIDE_BIN, *names]))
        parts = [part for part in beside if part != real and part.resolve() not in closed]
    if real.name in _BIN and not any(entry.name.startswith((".env", ".git")) for entry in entries):
        parts.append(folder)
    elif len(entries) <= _MOST_ENTRIES:
        parts += [entry for entry in entries if not entry.is_symlink() and _is_program(entry)]
    else:
        return [], []
    granted = tuple(f"{os.path.realpath(part)}{os.sep}" for part in (*parts, *SYSTEM))
    whole = folder in parts
    links = [entry for entry in entries if entry.is_symlink()]
    return parts, [
        link for link in links if not (whole and os.path.realpath(link).startswith(granted)) and _is_program(link)
    ]


def _parts(root: Path, names: Sequence[str]) -> Iterator[Path]:
    """The named parts of `root`, without those that are symlinks to somewhere else."""
    real = root.resolve()
    for name in names:
        yield from (part for part in root.glob(name) if real in Path(os.path.realpath(part)).parents)


def _is_program(path: Path) -> bool:
    # The mode is not enough: on some file systems every file is executable.
    with contextlib.suppress(OSError):
        if path.is_file() and os.access(path, os.X_OK) and not path.name.startswith("."):
            with path.open("rb") as file:
                return file.read(4).startswith((b"#!", b"\x7fELF"))
    return False


def _harmless(settings: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        text = settings.read_text(encoding="utf-8")
        return tomllib.loads(text).keys() <= _HARMLESS and not LOGIN.search(text)
    return False

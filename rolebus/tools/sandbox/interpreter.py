"""Finds a Python interpreter and asks it where its files are."""

from __future__ import annotations

import functools
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rolebus.errors import UsageError

# Runs unconfined, so the current folder leaves sys.path before anything is imported.
# setuptools keeps editable installs in a finder's MAPPING instead of on sys.path.
_QUESTION = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import json, site
finders = [module for name, module in list(sys.modules.items()) if name.startswith("__editable__")]
print("\\n" + json.dumps({
    "executable": sys.executable,
    "prefixes": [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix],
    "search_path": sys.path,
    "mapped": [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()],
    "user_base": site.USER_BASE if site.USER_SITE in sys.path else None,
}))
"""
_ADVICE = "Give the path of a Python 3 executable with --python, ROLEBUS_PYTHON or Sandbox(python=...)."


@dataclass(frozen=True)
class Interpreter:
    """An interpreter as it describes itself, which sees through shims and wrapper scripts."""

    executable: Path
    prefixes: tuple[Path, ...]
    search_path: tuple[Path, ...]
    mapped_packages: tuple[Path, ...]
    user_base: str | None


def find_interpreter(name: str) -> Interpreter:
    """Describe the interpreter at a path, or of that name on PATH."""
    found = shutil.which(os.path.expanduser(name))  # noqa: PTH111 - Path would turn "./python" into a bare name
    if found is None:
        raise UsageError(f'The interpreter "{name}" does not exist or is not executable. {_ADVICE}')
    try:
        # Not resolved: a venv's python is a symlink, and only that path brings the venv's packages.
        return _describe(Path(found).absolute())
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()[-300:] or f"exit status {error.returncode}"
        raise UsageError(f'The interpreter "{name}" failed to start ({said}). {_ADVICE}') from error
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError) as error:
        raise UsageError(f'The interpreter "{name}" does not behave like Python. {_ADVICE}') from error


@functools.cache
def _describe(program: Path) -> Interpreter:
    reply = subprocess.run(
        [program, "-E", "-B", "-c", _QUESTION], stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=60
    )
    facts = json.loads(reply.stdout.splitlines()[-1])
    return Interpreter(
        executable=Path(facts["executable"]),
        prefixes=tuple(dict.fromkeys(map(Path, facts["prefixes"]))),
        search_path=tuple(path for path in map(Path, facts["search_path"]) if path.is_absolute()),
        mapped_packages=tuple(map(Path, facts["mapped"])),
        user_base=facts["user_base"],
    )

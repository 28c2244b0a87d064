"""Imports that come late: a Python file that the user has named, the packages of an extra, and slow modules."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from rolebus.errors import UsageError
from rolebus.text import decode

PYTHON_FILE = re.compile(r"(?P<path>.+\.py)(?::(?P<name>\w+))?", re.IGNORECASE)


def on_first_use(package: str, *modules: str, extra: tuple[str, str] | None = None) -> Callable[[str], object]:
    """A `__getattr__` for a package, which imports a submodule, or a name of `__all__` from these, on first use."""

    def look_up(name: str) -> object:
        for module in modules if name in sys.modules[package].__all__ else ():
            with needing_extra(*extra) if extra else contextlib.nullcontext():
                names = vars(importlib.import_module(f"{package}.{module}"))
            if name in names:
                setattr(sys.modules[package], name, names[name])
                return names[name]
        if name.isidentifier() and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return look_up


@contextlib.contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f'{what} needs the `{extra}` extra ({error}). In rolebus\'s folder: pip install ".[{extra}]"'
        ) from None


@contextlib.contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Turns what the file's code raises into an error that names its line."""
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.resolve())]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise UsageError(f"{where}: {type(error).__name__}: {error}") from error


def import_file(given: Path, as_script: bool = False) -> ModuleType:
    path = given.resolve()
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path) and module.__name__ != "__main__":
            return module
    # Under its own name where that is free, so that its neighbours import this same module.
    name = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else f"_target_{len(sys.modules)}"
    module = sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    if as_script:
        # The script may build its team under `if __name__ == "__main__"`.
        module.__name__, sys.modules["__main__"], sys.argv = "__main__", module, [str(path)]
    # At the end of the path: a user's logging.py or rich.py must not replace what rolebus imports later.
    sys.path.append(str(path.parent))
    with blamed_on(given):
        try:
            exec(compile(decode(path.read_bytes()), path, "exec", dont_inherit=True), module.__dict__)
        except Exception:
            del sys.modules[name]
            raise
    return module

"""Runs code, and then calls its functions. This file's source runs in the sandbox, so it imports nothing of rolebus."""

import contextlib
import io
import json
import linecache
import math
import re
import signal
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CALL_SECONDS = 5
_MAX_WRITTEN_BYTES = 4000


def _same(got: Any, wanted: Any) -> bool:
    if isinstance(got, float) and isinstance(wanted, int | float):
        return math.isclose(got, wanted, rel_tol=1e-6, abs_tol=1e-9)
    if type(got) is type(wanted) and isinstance(got, list | tuple) and len(got) == len(wanted):
        return all(map(_same, got, wanted))
    return bool(got == wanted)


def _form(value: Any) -> str:
    """The same text for values that a caller would take for the same."""
    if isinstance(value, float) and math.isfinite(value):
        return str(int(value)) if value == int(value) else f"{value:.10g}"
    if isinstance(value, dict):
        return f"{{{sorted(map(_form, value.items()))}}}"
    if isinstance(value, list | tuple | set | frozenset):
        return str(sorted(map(_form, value)) if isinstance(value, set | frozenset) else [*map(_form, value)])
    return re.sub(" at 0x[0-9a-f]+", "", repr(value))


@contextlib.contextmanager
def _in_time() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise TimeoutError(f"it took more than {_CALL_SECONDS} seconds")

    if timed := hasattr(signal, "alarm"):
        signal.signal(signal.SIGALRM, stop)
        signal.alarm(_CALL_SECONDS)
    try:
        yield
    finally:
        if timed:
            signal.alarm(0)


def _outcome(call: str, test: str, names: dict[str, Any]) -> dict[str, Any]:
    try:
        with _in_time():
            got = eval(call, dict(names))
            shown, form = re.sub(" at 0x[0-9a-f]+", "", f"gave {got!r:.300}"), _form(got)
    except BaseException as error:
        return {"shown": f"raised {type(error).__name__}: {error!s:.300}", "form": None, "passed": False}
    try:
        passed = bool(eval(test, {"math": math, **names, "_got": got, "_same": _same}))
    except Exception:
        passed = False
    return {"shown": shown, "form": f"{form:.100}{hash(form)}", "passed": passed}


def _files() -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


def _written(before: dict[Path, int]) -> str | None:
    """The text of the files that have changed. None if that cannot be compared, as with a picture."""
    changed = sorted(path for path, time in _files().items() if before.get(path) != time)
    with contextlib.suppress(OSError, ValueError):
        if sum(path.stat().st_size for path in changed) <= _MAX_WRITTEN_BYTES:
            return "\n".join(path.read_text(encoding="utf-8") for path in changed)
    return None


def _run(code: str, checks: list[list[str]]) -> dict[str, Any]:
    main, printed, problem = types.ModuleType("__main__"), io.StringIO(), ""
    main.__file__, sys.modules["__main__"] = "main.py", main
    linecache.cache["main.py"] = len(code), None, code.splitlines(keepends=True), "main.py"
    with contextlib.redirect_stdout(printed):
        try:
            exec(compile(code, "main.py", "exec"), vars(main))
        except SystemExit as error:
            problem = f"It exited with: {error.code}" if error.code else ""
        except BaseException as error:
            below = error.__traceback__.tb_next if error.__traceback__ else None
            problem = "".join(traceback.format_exception(type(error), error, below))
    with contextlib.redirect_stdout(io.StringIO()):
        outcomes = [_outcome(call, test, vars(main)) for call, test, _ in checks]
    return {"printed": printed.getvalue()[-4000:], "problem": problem[-4000:], "outcomes": outcomes}


def report(code: str, checks: list[list[str]]) -> None:
    """Prints all that happened, as a last line of JSON."""
    before = _files()
    print(f"\n{json.dumps(_run(code, checks) | {'written': _written(before)})}")


def require(code: str, checks: list[list[str]]) -> None:
    """Exits with an error unless the code runs and passes each check."""
    found = _run(code, checks)
    pairs = zip(checks, found["outcomes"], strict=True)
    faults = [f"{check[2]}, but {outcome['shown']}" for check, outcome in pairs if not outcome["passed"]]
    sys.exit(found["problem"] or "\n".join(faults) or None)

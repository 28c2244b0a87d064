"""Runs cells one after the other, and keeps their variables. This file's source runs in the sandbox.

A request is a line of JSON and then as many bytes as its "size" says, and so is a reply. It imports nothing of rolebus,
and works on an interpreter that lacks IPython or cloudpickle.
"""

from __future__ import annotations

import ast
import base64
import contextlib
import importlib
import io
import itertools
import json
import linecache
import os
import pickle
import random
import re
import signal
import sys
import tempfile
import traceback
import types
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

MAX_SNAPSHOT_BYTES = 250_000_000
_MAX_SHOWN, _MAX_HTML_CHARS = 50, 50_000
_IPYTHONS_OWN = re.compile(r"_+\d*|_i+\d*")
# For matplotlib. A script that a cell starts has it too, but no kernel.
_BACKEND = """
import sys
from matplotlib.backends.backend_agg import FigureCanvas
show = getattr(sys.modules.get("cell_kernel"), "show_figures", lambda *_, **__: None)
"""

main = types.ModuleType("__main__")
names = vars(main)
shown: list[dict[str, str]] = []
shell: Any = None


class TimeUp(KeyboardInterrupt):
    """Not an Exception, which a cell's own handler would swallow."""


def save_figure(png: bytes) -> None:
    Path("figures").mkdir(exist_ok=True)
    path = next(path for n in itertools.count(1) if not (path := Path(f"figures/figure-{n}.png")).exists())
    path.write_bytes(png)
    shown.append({"figure": os.path.relpath(path, top).replace(os.sep, "/")})


def show_figures(*_: object, **__: object) -> None:
    if (pyplot := sys.modules.get("matplotlib.pyplot")) is not None:
        figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
        pyplot.close("all")
        for figure in (figure for figure in figures if figure.axes):
            figure.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
            save_figure(png.getvalue())


def show(data: dict[str, Any], *_: object, **__: object) -> None:
    if png := data.get("image/png"):
        return save_figure(png if isinstance(png, bytes) else base64.b64decode(png))
    html = data.get("text/html", "")
    shown.append({"text": data.get("text/plain", ""), "html": html if len(html) <= _MAX_HTML_CHARS else ""})


def set_up() -> None:
    global shell
    folder = Path(tempfile.mkdtemp())
    (folder / "cell_figures.py").write_text(_BACKEND)
    sys.path.append(str(folder))
    sys.modules |= {"cell_kernel": sys.modules["__main__"], "__main__": main}
    # pandas leaves out the columns that a terminal of this width could not show.
    os.environ.update(MPLBACKEND="module://cell_figures", COLUMNS="250")
    os.environ["PYTHONPATH"] += f"{os.pathsep}{folder}"
    if find_spec("IPython"):
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"cache_size": 0}})
        shell = InteractiveShell.instance(config=config, user_module=main, user_ns=names)
        shell.display_formatter.active_types = ["text/plain", "text/html", "image/png"]
        shell.display_pub.publish = shell.displayhook.write_format_data = show
        shell.displayhook.write_output_prompt = shell.showtraceback = shell.showsyntaxerror = lambda *_, **__: None
        # The usual way to run `!ls` needs a terminal, which Landlock closes.
        shell.system = shell.system_raw
        shell.enable_matplotlib = lambda *_: (None, "inline")


def execute(code: str, number: int) -> None:
    if shell is not None:
        return shell.run_cell(code, store_history=False).raise_error()  # type: ignore[no-any-return]
    name = f"<ipython-input-{number}>"
    linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
    body = ast.parse(code, name).body
    last = body.pop() if body and isinstance(body[-1], ast.Expr) else None
    exec(compile(ast.Module(body, []), name, "exec"), names)
    if (
        isinstance(last, ast.Expr)
        and (value := eval(compile(ast.Expression(last.value), name, "eval"), names)) is not None
    ):
        show({"text/plain": repr(value)})


def described(error: BaseException) -> str:
    """The lines of cells and of the workspace's files that led to it. A library's own frames tell a model little."""
    lines = []
    for frame in traceback.extract_tb(error.__traceback__)[-200:]:
        if frame.filename.startswith(("<ipython-input", top)):
            place = "" if frame.filename[0] == "<" else f"{os.path.relpath(frame.filename, top)}, "
            lines.append(f"{place}line {frame.lineno}: {frame.line}\n")
    what = "".join(traceback.format_exception_only(type(error), error))
    return "".join(lines[-8:]) + re.sub(r'File "?<ipython-input[^>]*>"?, ', "", what).rstrip()


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise TimeUp

    if timed := hasattr(signal, "setitimer"):
        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        if timed:
            signal.setitimer(signal.ITIMER_REAL, 0)


def within(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}\n[... output cut ...]\n{text[-most // 2 :]}"


def printed_since(start: int, most: int) -> str:
    size = output.seek(0, os.SEEK_END) - start
    output.seek(start)
    head = output.read(most) or b""
    output.seek(start + max(len(head), size - most))
    return within((head + (output.read(most) or b"")).decode(errors="replace"), most)


def run_cell(request: dict[str, Any], number: int) -> dict[str, Any]:
    shown.clear()
    start, error, timed_out, most = output.seek(0, os.SEEK_END), "", False, request["most"]
    try:
        with time_limit(request["seconds"]):
            execute(request["code"], number)
            show_figures()
    except BaseException as raised:
        timed_out = isinstance(raised, TimeUp)
        error = "" if timed_out or (isinstance(raised, SystemExit) and not raised.code) else described(raised)
        if (pyplot := sys.modules.get("matplotlib.pyplot")) is not None:
            pyplot.close("all")
    more = [{"text": f"[{len(shown) - _MAX_SHOWN} more outputs]"}] if len(shown) > _MAX_SHOWN else []
    outputs = [{**each, "text": within(each.get("text", ""), most)} for each in shown[:_MAX_SHOWN]] + more
    return {
        "stdout": printed_since(start, most),
        "outputs": outputs,
        "error": within(error, most),
        "timed_out": timed_out,
    }


def variables() -> dict[str, Any]:
    own = (name for name, value in names.items() if built_in.get(name, built_in) is not value)
    return {name: names[name] for name in own if not _IPYTHONS_OWN.fullmatch(name)}


class Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_SNAPSHOT_BYTES:
            raise OverflowError
        return super().write(data)


def pickled(value: object) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> str | None:
            return "names" if part is marker else None

    pickler, marker = Pickler(data := Bounded()), object()
    # A function of a cell's must go on seeing the variables as they are, and not a copy of them.
    pickler.globals_ref[id(names)] = marker
    pickler.dump(value)
    return data.getvalue()


def can_be_pickled(value: object) -> bool:
    try:
        return bool(pickled(value))
    except Exception:
        return False


def process_state() -> dict[str, Any]:
    """What cells commonly set besides their variables."""
    numpy = sys.modules.get("numpy.random")
    return {
        "folder": os.path.relpath(Path.cwd(), top),
        "environment": dict(os.environ.items() - first_environment.items()),
        "random": random.getstate(),
        "numpy": numpy and numpy.get_state(),
    }


def set_process_state(state: dict[str, Any]) -> None:
    os.chdir(Path(top, state["folder"]) if Path(top, state["folder"]).is_dir() else top)
    os.environ.clear()
    os.environ.update(first_environment | state["environment"])
    random.setstate(state["random"])
    if state["numpy"]:
        importlib.import_module("numpy.random").set_state(state["numpy"])


def snapshot() -> bytes:
    """Empty if there can be none. A variable that cannot be pickled is only named, unless it is a closed file."""
    kept = {name: value for name, value in variables().items() if not (isinstance(value, io.IOBase) and value.closed)}
    packages = tuple(f"{value.__name__}." for value in kept.values() if isinstance(value, types.ModuleType))
    modules = [name for name in list(sys.modules) if name.startswith(packages) and "._" not in name]
    try:
        return pickled((kept, [], modules, process_state()))
    except (ImportError, OverflowError, MemoryError):
        return b""
    except Exception:
        lost = [name for name, value in kept.items() if not can_be_pickled(value)]
    with contextlib.suppress(Exception):
        kept = {name: value for name, value in kept.items() if name not in lost}
        return pickled((kept, lost, modules, process_state()))
    return b""


def restore(data: bytes) -> dict[str, Any]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, _: object) -> object:
            return names

    kept, lost, modules, state = Unpickler(io.BytesIO(data)).load()
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    for name in variables():
        del names[name]
    names.update(kept)
    set_process_state(state)
    return {"lost": lost}


def serve() -> None:
    for number, line in enumerate(requests):
        request, data = json.loads(line), b""
        given = requests.read(request["size"])
        if request["do"] == "snapshot":
            reply, data = dict[str, Any](), snapshot()
        else:
            reply = run_cell(request, number) if request["do"] == "run" else restore(given)
        replies.write(json.dumps(reply | {"size": len(data)}).encode() + b"\n")
        replies.write(data)
        replies.flush()


if __name__ == "__main__":
    top = str(Path.cwd())
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # By descriptor, so that what a subprocess or a C library prints is there too.
    output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
    for source, descriptor in ((os.open(os.devnull, os.O_RDONLY), 0), (output.fileno(), 1), (output.fileno(), 2)):
        os.dup2(source, descriptor)
    set_up()
    built_in, first_environment = dict(names), dict(os.environ)
    serve()

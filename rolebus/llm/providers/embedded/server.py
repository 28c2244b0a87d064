"""One server process for each model, tied to the life of this one."""

from __future__ import annotations

import atexit
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, cast

from rolebus.errors import ModelError, UsageError
from rolebus.llm.providers.endpoint import Endpoint

# The tokens that one request may use, prompt and reply together.
CONTEXT_WINDOW = 8192
# The requests that are served at once. A second slot costs the default model 0.7 GB, and on two cores it added no
# throughput to a model of like size.
SLOTS = 1
_PACKAGES = ("filelock", "gguf", "huggingface_hub", "ml_dtypes", "numpy", "safetensors", "xllamacpp")


class _Server:
    """A child process, so that a crash in llama.cpp is an error here, and its logs stay off the user's terminal."""

    def __init__(self, path: Path, threads: int) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # Ctrl-C is for the host, which may want to finish a request first.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._stdin = cast("IO[bytes]", self._process.stdin)
        self._log: deque[bytes] = deque(maxlen=8)
        self._reader = threading.Thread(target=self._drain, name="rolebus-local-log", daemon=True)
        self._reader.start()
        atexit.register(self.stop)
        try:
            self.endpoint = self._load(path, threads)
        except BaseException:
            self.stop()
            raise

    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._stdin.close()

    def _drain(self) -> None:
        with cast("IO[bytes]", self._process.stderr) as stderr:
            self._log.extend(stderr)

    def _load(self, path: Path, threads: int) -> Endpoint:
        key = secrets.token_urlsafe(32)
        settings = {"path": str(path), "api_key": key, "slots": SLOTS, "window": CONTEXT_WINDOW, "threads": threads}
        # If the child is already dead, its log says why.
        with suppress(OSError):
            self._stdin.write(json.dumps(settings).encode() + b"\n")
            self._stdin.flush()
        with cast("IO[bytes]", self._process.stdout) as stdout:
            address = stdout.readline().decode().strip()
        if address:
            return Endpoint(f"{address}/v1", key)
        code = self._process.wait()
        self._reader.join()
        ending = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        log = b"".join(self._log).decode(errors="replace").rstrip()
        raise ModelError(
            f"llama.cpp could not load {path} ({ending}). The file may be damaged, too large for the free memory, "
            f"or of an architecture that needs a newer xllamacpp. Its log ends:\n{log}"
        )


_locks: dict[Hashable, threading.Lock] = {}
_servers: dict[Hashable, _Server] = {}


def installed() -> bool:
    """Whether the `local` extra is installed."""
    return all(find_spec(package) for package in _PACKAGES)


def serve(model: str) -> Endpoint:
    """Return where `model` is served, first downloading, converting and starting it as needed.

    Blocks, and is safe to call from several threads. A server that died is replaced, at a new address.
    Raises `UsageError` for a name or file that cannot work, and `ModelError` if fetching or loading fails.
    """
    from rolebus.llm.providers.embedded.weights import gguf_for, parse

    if not installed():
        raise UsageError(
            f'The model "{model}" needs the `local` extra. In a checkout of rolebus, run: pip install ".[local]"'
        )
    name = parse(model)
    # A lock for each model, so that a long download does not hold up a model that is running.
    with _locks.setdefault(name, threading.Lock()):
        if name in _servers and not _servers[name].alive():
            _servers.pop(name).stop()
        if name not in _servers:
            threads = _thread_count()
            _servers[name] = _Server(gguf_for(name), threads)
        return _servers[name].endpoint


def _thread_count() -> int:
    """llama.cpp's threads wait for each other at every step, so more of them than there are cores only slows it."""
    if chosen := os.environ.get("ROLEBUS_THREADS"):
        if not chosen.isdecimal() or not 1 <= int(chosen) <= 512:
            raise UsageError(f'ROLEBUS_THREADS is "{chosen}". Set it to a number from 1 to 512, or unset it.')
        return int(chosen)
    if sys.platform != "linux":
        # Half leaves out hyper-threads, or roughly the efficiency cores.
        return max((os.cpu_count() or 2) // 2, 1)
    cpus = Path("/sys/devices/system/cpu")
    cores = {_read(cpus / f"cpu{n}/topology/thread_siblings_list") or n for n in os.sched_getaffinity(0)}
    return max(min([len(cores), *_quotas()]), 1)


def _quotas() -> list[int]:
    """The whole CPUs allowed by this process's cgroup and those above it."""
    root = Path("/sys/fs/cgroup")
    own = Path(_read(Path("/proc/self/cgroup")).rpartition("0::/")[2].partition("\n")[0])
    limits = [_read(root / group / "cpu.max").split() for group in (own, *own.parents)]
    limits.append([_read(root / "cpu/cpu.cfs_quota_us"), _read(root / "cpu/cpu.cfs_period_us")])
    return [int(limit[0]) // int(limit[1]) for limit in limits if len(limit) == 2 and all(map(str.isdecimal, limit))]


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8").strip()
    except (OSError, ValueError):
        return ""

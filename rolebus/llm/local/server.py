"""One server process for each model, tied to the life of this one."""

from __future__ import annotations

import atexit
import json
import secrets
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

from rolebus.errors import ModelError
from rolebus.llm.local.cpus import thread_count
from rolebus.llm.local.names import Name
from rolebus.llm.local.weights import gguf_for

CONTEXT_WINDOW = 8192
"""The tokens that one request may use, prompt and reply together."""

SLOTS = 1
"""The requests that are served at once; further ones wait their turn.

A second slot costs the default model 0.7 GB, and on two cores it added no throughput to a model of like size.
"""


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server. `base_url` ends in /v1."""

    base_url: str
    api_key: str = field(repr=False)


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
            for line in stderr:
                self._log.append(line)

    def _load(self, path: Path, threads: int) -> Endpoint:
        key = secrets.token_urlsafe(32)
        settings = {
            "path": str(path),
            "api_key": key,
            "slots": SLOTS,
            "context_window": CONTEXT_WINDOW,
            "threads": threads,
        }
        # If the child is already dead, its log says why.
        with suppress(OSError):
            self._stdin.write(json.dumps(settings).encode() + b"\n")
            self._stdin.flush()
        with cast("IO[bytes]", self._process.stdout) as stdout:
            address = stdout.readline().decode().strip()
        if not address:
            raise self._failure(path)
        return Endpoint(f"{address}/v1", key)

    def _failure(self, path: Path) -> ModelError:
        code = self._process.wait()
        self._reader.join()
        ending = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        log = b"".join(self._log).decode(errors="replace").rstrip()
        return ModelError(
            f"llama.cpp could not load {path} ({ending}). The file may be damaged, too large for the free memory, "
            f"or of an architecture that needs a newer xllamacpp. Its log ends:\n{log}"
        )


_locks: dict[Name, threading.Lock] = {}
_servers: dict[Name, _Server] = {}


def endpoint_for(name: Name) -> Endpoint:
    # A lock for each model, so that a long download does not hold up a model that is running.
    with _locks.setdefault(name, threading.Lock()):
        server = _servers.get(name)
        if server is None or not server.alive():
            if server is not None:
                server.stop()
            threads = thread_count()
            server = _servers[name] = _Server(gguf_for(name), threads)
        return server.endpoint

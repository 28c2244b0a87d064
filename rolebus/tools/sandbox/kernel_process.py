"""The host's side of a kernel: a sandboxed process that stays alive between cells."""

from __future__ import annotations

import asyncio
import contextlib
import json
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from rolebus.tools.sandbox.job import prepare
from rolebus.tools.sandbox.kernel import MAX_SNAPSHOT_BYTES
from rolebus.tools.sandbox.process import end, renamed, start
from rolebus.tools.sandbox.sandbox import Sandbox
from rolebus.tools.sandbox.settings import Access

T = TypeVar("T")

_MAX_LINE_BYTES = 50_000_000


class KernelDied(Exception):
    """It ended, or was ended at its time limit."""


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class Kernel:
    """It works in a folder of its own, which the host never opens.

    Code that is still running could swap a file for a link while the host reads or writes it. So a second sandboxed
    command, which has ended by the time the host looks, copies between that folder and the workspace's copy.
    """

    def __init__(self, sandbox: Sandbox, level: str, access: Access) -> None:
        self._sandbox, self._level, self.access = sandbox, level, access
        self._stack = contextlib.ExitStack()
        # The supervisor ends its command when the thread that started it does.
        self._thread = ThreadPoolExecutor(1, "rolebus-kernel")
        self._process: subprocess.Popen[bytes] | None = None

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work))

    async def start(self) -> None:
        def work() -> None:
            about = self._sandbox, self._level, self._sandbox.find_interpreter(), ["python"], self.access
            self._job = self._stack.enter_context(prepare(*about, code=_source("kernel.py")))
            self._process = self._stack.enter_context(start(self._job, interactive=True))
            self._stack.callback(end, self._process)

        await self._on_thread(work)

    async def close(self) -> None:
        def work() -> None:
            with contextlib.suppress(BrokenPipeError):
                self._stack.close()

        if self._process is not None:
            self._process.terminate()
        await asyncio.shield(self._on_thread(work))
        self._thread.shutdown(wait=False)

    async def mirror(self, copy: Path, inward: bool) -> str:
        """Makes its folder like the copy, or the copy like its folder. Returns what went wrong, if anything."""
        folders = [str(copy), str(self._job.workspace)][:: 1 if inward else -1]
        command = ["python", "-I", "-S", "-c", _source("mirror.py"), *folders]
        done = await self._sandbox.run_unrecorded(command, copy, Access(writable=[self._job.workspace]))
        return "" if done.ok else (done.stderr.strip() or str(done)).rpartition("\n")[2]

    async def ask(self, request: dict[str, Any], seconds: float, data: bytes = b"") -> tuple[dict[str, Any], bytes]:
        """The reply and its bytes, which are only as true as the code in the kernel lets them be."""
        process = cast("subprocess.Popen[bytes]", self._process)
        requests, replies = cast("IO[bytes]", process.stdin), cast("IO[bytes]", process.stdout)

        def work() -> tuple[dict[str, Any], bytes]:
            late = threading.Event()

            def give_up() -> None:
                late.set()
                end(process)

            watchdog = threading.Timer(min(seconds, threading.TIMEOUT_MAX), give_up)
            watchdog.daemon = True
            watchdog.start()
            try:
                requests.writelines([json.dumps(request | {"size": len(data)}).encode(), b"\n", data])
                requests.flush()
                reply = json.loads(renamed(self._job, replies.readline(_MAX_LINE_BYTES)))
                given = replies.read(size := max(min(reply.pop("size"), MAX_SNAPSHOT_BYTES), 0))
                if len(given) == size:
                    return reply, given
            except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
                pass
            finally:
                watchdog.cancel()
            raise KernelDied(late.is_set(), end(process))

        return await self._on_thread(work)

"""Turns a process's output into bounded text that is the same on every run."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

_GAP = "\n[... output cut ...]\n"


class Capture:
    """Keeps the head and the tail of one stream, at most about twice `limit` bytes.

    Paths are renamed as they arrive: cutting first could split one, and would cut at a place that
    depends on its length.
    """

    def __init__(self, limit: int, names: Mapping[Path, str]) -> None:
        self.size = 0
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self._names = {os.fsencode(path): name.encode() for path, name in names.items()}
        # A Windows path has doubled backslashes in a repr.
        self._names |= {path.replace(b"\\", b"\\\\"): name for path, name in self._names.items()}
        paths = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile(rb"(%b)(?:(/|\\\\|\\(?=\w\w))|(?![\w-]|\.\w))" % b"|".join(map(_whole, paths)))
        self._lookahead = len(paths[0]) + 3
        self._previous = b"\n"
        self._pending = b""

    def feed(self, chunk: bytes) -> None:
        """Add a chunk. An empty one ends the stream."""
        data = self._previous + self._pending + chunk
        settled = len(data) - self._lookahead if chunk else len(data)
        position = 1
        for match in self._pattern.finditer(data, position):
            if match.start() >= settled:
                break
            name, separator = self._names[match[1]], match[2] or b""
            relative = name == b"." and separator and (os.name == "nt" or separator == b"/")
            self._keep(data[position : match.start()] + (b"" if relative else name + separator))
            position = match.end()
        settled = max(settled, position)
        self._keep(data[position:settled])
        self._previous, self._pending = data[settled - 1 : settled], data[settled:]

    def text(self, budget: int) -> str:
        """The stream, without its middle if it is over `budget` bytes, which must not exceed the limit."""
        if self.size <= budget:
            return _decode(self._head)
        tail = self._tail[len(self._tail) - budget // 2 :]
        return _decode(self._head[: budget - len(tail)]) + _GAP + _decode(tail)

    def _keep(self, data: bytes) -> None:
        self.size += len(data)
        self._head += data[: self._limit - len(self._head)]
        self._tail += data
        del self._tail[: -self._limit]


def share(limit: int, stdout: Capture, stderr: Capture) -> tuple[str, str]:
    """Both streams within one limit. Each is sure of half, so a flood of prints cannot push out a traceback."""
    for_stderr = min(stderr.size, max(limit // 2, limit - stdout.size))
    return stdout.text(limit - for_stderr), stderr.text(for_stderr)


def _whole(path: bytes) -> bytes:
    # A path as short as /app is also a piece of unrelated ones, such as /usr/src/app.
    return (rb"(?<![\w.])" if path.count(b"/") == 1 else b"") + re.escape(path)


def _decode(data: bytearray) -> str:
    return data.decode(errors="replace").replace(os.linesep, "\n")

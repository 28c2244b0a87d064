"""A Hugging Face hub on loopback, which can misbehave."""

from __future__ import annotations

import hashlib
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34
REPO = "acme/model"


class MockHub(ThreadingHTTPServer):
    """Serves `files` as the repository acme/model."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.requests = 0
        self.downloads: list[tuple[str, int]] = []
        """The name and first byte of each download."""
        self.status = 200
        self.cut_at: int | None = None
        """Send nothing from this offset on."""
        self.stall = False
        """At the cut, hold the connection open instead of closing it."""
        self.cut_once = False
        self.ignore_range = False
        self.corrupt = False
        self.limited: dict[str, dict[str, str]] = {}
        """For "list", "HEAD" or "GET": the headers of a 429 that it gets, from its first try for `limited_seconds`."""
        self.limited_seconds = 0.0
        self.refused: list[str] = []
        self._first_tries: dict[str, float] = {}
        self.closing = threading.Event()

    def refuses(self, kind: str) -> bool:
        first = self._first_tries.setdefault(kind, now := time.monotonic())
        if refused := kind in self.limited and now - first <= self.limited_seconds:
            self.refused.append(kind)
        return refused

    def downloaded(self) -> list[str]:
        return [name for name, _ in self.downloads]


class _Handler(BaseHTTPRequestHandler):
    server: MockHub

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        hub = self.server
        hub.requests += 1
        name = self.path.removeprefix(f"/{REPO}/resolve/{COMMIT}/")
        listing = self.path.partition("?")[0] == f"/api/models/{REPO}"
        if hub.status != 200:
            self._reply(hub.status, b"")
        elif (listing or name in hub.files) and hub.refuses(kind := "list" if listing else self.command):
            self._begin(429, 0, hub.limited[kind])
        elif listing:
            siblings = [{"rfilename": name} for name in hub.files]
            self._reply(200, json.dumps({"id": REPO, "sha": COMMIT, "siblings": siblings}).encode())
        elif name not in hub.files:
            self._reply(404, b"")
        elif self.command == "HEAD":
            etag = hashlib.sha256(hub.files[name]).hexdigest()
            self._begin(200, len(hub.files[name]), {"ETag": f'"{etag}"', "X-Repo-Commit": COMMIT})
        else:
            with suppress(ConnectionError):
                self._send_file(name)

    do_HEAD = do_GET

    def _send_file(self, name: str) -> None:
        hub = self.server
        content = hub.files[name][:-1] + b"!" if hub.corrupt else hub.files[name]
        start = 0 if hub.ignore_range else int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        hub.downloads.append((name, start))
        cut, stall = hub.cut_at, hub.stall
        if hub.cut_once:
            hub.cut_at = None
        headers = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if start else {}
        self._begin(206 if start else 200, len(content) - start, headers)
        self.wfile.write(memoryview(content)[start:cut])
        if stall:
            hub.closing.wait()

    def _reply(self, status: int, body: bytes) -> None:
        self._begin(status, len(body), {})
        if self.command != "HEAD":
            self.wfile.write(body)

    def _begin(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for key, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(key, value)
        self.end_headers()

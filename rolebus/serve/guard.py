"""What every request must pass: its Host, its Origin, the token and the size of its body."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rolebus.serve.responses import Refusal
from rolebus.text import ip_address, is_loopback

MAX_BODY_BYTES, MAX_WITH_ATTACHMENTS = 2_000_000, 40_000_000
_TAKE_ATTACHMENTS = "/api/runs", "/resume"

_ALWAYS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def too_large() -> Refusal:
    most = f"{MAX_BODY_BYTES:,} bytes, or with attachments {MAX_WITH_ATTACHMENTS:,}"
    return Refusal(413, "too_large", f"A request's body may have at most {most}.")


class Guard:
    def __init__(self, app: ASGIApp, token: str, hosts: Iterable[str]) -> None:
        self._app, self._token, self._hosts = app, token, {host.lower() for host in hosts}

    def _knows(self, authority: str) -> bool:
        """Another site's page reaches this server under a name of its own, and never under a bare address."""
        try:
            host = urlsplit(f"//{authority}").hostname or ""
        except ValueError:
            return False
        return is_loopback(host) or host in self._hosts or ip_address(host) is not None

    def _check(self, scope: Scope, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._knows(host):
            raise Refusal(403, "foreign_host", "This server does not go by that name. Start it with --allow-host NAME.")
        if origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}"):
            raise Refusal(403, "foreign_origin", "Pages from other origins cannot use this server.")
        # The page itself holds no data, and asks for the token.
        if scope["path"].removeprefix(scope.get("root_path", "")) not in ("", "/"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode(), self._token.encode()):
                raise Refusal(401, "invalid_api_key", "Give this server's token, as Authorization: Bearer TOKEN.")

    @staticmethod
    async def _body(scope: Scope, headers: Headers, receive: Receive) -> bytes:
        most = MAX_WITH_ATTACHMENTS if scope["path"].endswith(_TAKE_ATTACHMENTS) else MAX_BODY_BYTES
        declared, body = headers.get("content-length", ""), bytearray()
        if declared.isdecimal() and int(declared[:20]) > MAX_WITH_ATTACHMENTS:
            raise too_large()
        while True:
            message = await receive()
            body += message.get("body", b"")
            if len(body) > most:
                raise too_large()
            if not message.get("more_body"):
                return bytes(body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ALWAYS)
            await send(message)

        async def receiving() -> Message:
            return unread.pop() if unread else await receive()

        try:
            self._check(scope, headers := Headers(scope=scope))
            unread: list[Message] = [{"type": "http.request", "body": await self._body(scope, headers, receive)}]
        except Refusal as refusal:
            return await refusal.response()(scope, receive, sending)
        await self._app(scope, receiving, sending)

"""A broker's URL: where it is, which room, and how to log in."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote, urlsplit

from rolebus.errors import UsageError
from rolebus.text import listing, without_password

if TYPE_CHECKING:
    import ssl

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_FILES = ("ca", "cert", "key")


class Broker:
    """`wait` is how many seconds a host waits for a role, or for the broker to come back."""

    def __init__(self, url: str) -> None:
        self.url, self.shown = url, without_password(str(url)).partition("?")[0]
        try:
            parts = urlsplit(url)
            self.host, self.port = parts.hostname or "", parts.port or _PORTS[parts.scheme]
            self.host.encode("idna")
            self._options = dict(parse_qsl(parts.query, keep_blank_values=True))
            self.wait = float(self._options.get("wait", 60))
            sound = parts.scheme in _PORTS and self.host and self.wait > 0 and "@" not in parts.path + parts.query
        except (ValueError, KeyError, AttributeError, TypeError):
            sound = False
        if not sound:
            raise UsageError(
                f"{self.shown!r} is not a broker's URL. Write mqtt://host:1883/room or mqtts://user:password@host/room,"
                " with special characters of the password %-encoded, and ?wait= in seconds."
            )
        self.room = unquote(parts.path).strip("/") or "rolebus"
        wild = "#" in url or set("+#") & set(self.room) or self.room[0] == "$"
        if wild or not self.room.isprintable() or len(self.room.encode()) > 200:
            raise UsageError("A room's name is up to 200 bytes, without + or #, and does not start with $.")
        if unknown := sorted(self._options.keys() - {"wait", *_FILES}):
            raise UsageError(f"A broker's URL takes wait, ca, cert and key; not {listing(unknown)}.")
        self._secure = parts.scheme == "mqtts"
        if not self._secure and self._options.keys() & {*_FILES}:
            raise UsageError("ca, cert and key are for TLS, so the URL must start with mqtts://.")
        self.user = unquote(parts.username) if parts.username else None
        self._password = parts.password

    def __repr__(self) -> str:
        return self.shown

    def password(self) -> str | None:
        return unquote(self._password) if self._password else os.environ.get("ROLEBUS_BROKER_PASSWORD")

    def topic(self, *levels: str) -> str:
        return "/".join([self.room, "v1", *levels])

    def tls(self) -> ssl.SSLContext | None:
        if not self._secure:
            return None
        import ssl

        try:
            context = ssl.create_default_context(cafile=self._options.get("ca"))
            if "cert" in self._options:
                context.load_cert_chain(self._options["cert"], self._options.get("key"))
        except OSError as error:
            files = listing(self._options[name] for name in _FILES if name in self._options)
            raise UsageError(f"Cannot use {files} for TLS: {error}") from None
        return context

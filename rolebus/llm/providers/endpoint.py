"""A server's address and credentials: checked before they are sent, and kept out of errors."""

from __future__ import annotations

import base64
import functools
import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from rolebus.errors import UsageError
from rolebus.text import KEY_IN_QUERY, is_loopback

LOOPBACK = "localhost"
Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Endpoint:
    """A server and its credentials. The user and the password are not in `base_url`, which HTTP libraries log."""

    base_url: str
    api_key: str = field(repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)
    headers: Headers = field(default=(), repr=False)

    def redact(self, text: str) -> str:
        user, password = self.login or ("", "")
        header = base64.b64encode(f"{user}:{password}".encode()).decode() if self.login else ""
        given = [part for _, value in self.headers for part in (value, value.rpartition(" ")[2])]
        given += [value for name, value in parse_qsl(urlsplit(self.base_url).query) if KEY_IN_QUERY.search(f"{name}=")]
        for secret in sorted(filter(None, [self.api_key, password or user, header, *given]), key=len, reverse=True):
            # Backslashes are skipped, since each layer of quoting adds more. A short secret counts only as a word.
            pattern = r"\\*+".join(map(_quoted, secret))
            pattern = pattern if len(secret) >= 6 else rf"(?<!\w){pattern}(?!\w)"
            text = re.sub(pattern, lambda found: found[0] and "[key]", text, flags=re.IGNORECASE)
        return text


def _quoted(char: str) -> str:
    """A pattern for a character as it is, or as JSON, Python, a URL or HTML writes it."""
    import html

    code, data = ord(char), char.encode()
    forms = [f"%{data.hex('%')}", f"u{code:04x}", f"&#{code};", html.escape(char), char.replace(" ", "+")]
    forms += [json.dumps(char)[1:-1], ascii(char)[1:-1], repr(data)[2:-1], char]
    patterns = (r"\\*+".join(map(re.escape, form.replace("\\", ""))) for form in forms)
    return f"(?:{'|'.join(dict.fromkeys(patterns))})"


@functools.lru_cache(maxsize=64)
def checked_endpoint(url: str, key: str | None, headers: Headers = ()) -> Endpoint:
    """Refuses here what an HTTP library would refuse with an error that quotes it."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        cause = "a line end or another control character" if key.isascii() else "a character that is not ASCII"
        raise UsageError(f"The API key has {cause} in it, so it cannot be sent in a header. Copy the key again.")
    for name, value in headers:
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.strip().isprintable()):
            raise UsageError(f"The header {name!r} has a character that a header cannot have, such as a line end.")
    if not (url := url.strip()).lower().startswith(("http://", "https://")):
        raise UsageError("The base URL must start with http:// or https://, as in http://localhost:11434/v1.")
    try:
        parts = urlsplit(url)
        # A password with / ? or # in it ends the host early, and its rest would be taken for the port and the path.
        misread = parts.port == 0 or (":" in parts.netloc and re.search("[^/]@", url.partition(parts.netloc)[2]))
    except ValueError:
        misread = True
    if misread or not url.isprintable():
        raise UsageError(
            "The base URL has a line end, a bad host or port, or a password with special characters. "
            "Percent-encode those in a password, as in %2F for /."
        )
    login = unquote(parts.username or ""), unquote(parts.password or "")
    url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
    return Endpoint(url, key, login if any(login) else None, tuple((name, value.strip()) for name, value in headers))


@functools.lru_cache(maxsize=64)
def origin(url: str) -> tuple[str, str, int]:
    """The scheme, host and port that tell one server from another. All names of this machine are one host."""
    parts = urlsplit(checked_endpoint(url, None).base_url)
    host = parts.hostname or ""
    return (
        parts.scheme,
        LOOPBACK if is_loopback(host) or host == "0.0.0.0" else host,
        parts.port or (443 if parts.scheme == "https" else 80),
    )

"""What providers over HTTP share: checked credentials that no error shows, and the pause before a retry."""

from __future__ import annotations

import asyncio
import base64
import functools
import json
import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from rolebus.errors import ModelError, UsageError
from rolebus.logs import logger

MAX_RETRY_AFTER_SECONDS = 300
_FIRST_PAUSE_SECONDS = 0.5
# Its own generator, so that a retry does not disturb a program that has seeded `random`.
_jitter = random.Random()


@dataclass(frozen=True)
class Endpoint:
    """A server and its credentials. The user and the password are not in `base_url`, which HTTP libraries log."""

    base_url: str | None
    api_key: str = field(repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)

    def redact(self, text: str) -> str:
        user, password = self.login or ("", "")
        header = base64.b64encode(f"{user}:{password}".encode()).decode() if self.login else ""
        for secret in sorted(filter(None, [self.api_key, password or user, header]), key=len, reverse=True):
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
def checked_endpoint(url: str | None, key: str | None) -> Endpoint:
    """Refuses here what an HTTP library would refuse with an error that quotes it."""
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        cause = "a line end or another control character" if key.isascii() else "a character that is not ASCII"
        raise UsageError(f"The API key has {cause} in it, so it cannot be sent in a header. Copy the key again.")
    if not url:
        return Endpoint(None, key)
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
    return Endpoint(url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1), key, login if any(login) else None)


def retry_after(headers: Mapping[str, str]) -> float | None:
    import email.utils

    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        try:
            return float(headers["retry-after"])
        except ValueError:
            return email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    except (KeyError, ValueError):
        return None


async def pause_or_raise(failure: ModelError, retry: bool, retries: int, wait: float | None) -> None:
    """Waits before another attempt: as long as the server has asked in `wait`, or else longer each time."""
    if wait is not None and wait > MAX_RETRY_AFTER_SECONDS:
        raise type(failure)(f"{failure} It asks for a pause of {wait:.0f} seconds; resume the run then.")
    if not retry:
        raise failure
    if wait is None or not wait >= 0:
        wait = min(_FIRST_PAUSE_SECONDS * 2**retries, 30) * _jitter.uniform(0.5, 1)
    logger.info("Trying again in {:.1f} s. {}", wait, failure)
    await asyncio.sleep(wait)

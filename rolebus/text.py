"""Text on its way in from files, and on its way out to terminals and prompts."""

from __future__ import annotations

import base64
import contextlib
import ipaddress
import re
from collections.abc import Iterable

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATES = re.compile("[\ud800-\udfff]+")

KEY_IN_QUERY = re.compile(r"(?i)(key|token|secret|sig|code)=")


def encoding_of(data: bytes) -> str:
    """The codec of a text file. UTF-8 also stands for ASCII, and for text with control codes, such as a log."""
    import chardet

    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) or 1)["encoding"]
    return "utf-8" if found in (None, "ascii") else str(found).lower()


def decode(data: bytes, encoding: str | None = None) -> str:
    """A text file's content with LF line ends, however it was saved. Raises ValueError for a binary file."""
    text = data.decode(encoding or encoding_of(data)).removeprefix("\ufeff")
    if "\0" in text:
        raise ValueError("it is not text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _mended(found: re.Match[str]) -> str:
    try:
        return found[0].encode(errors="surrogateescape").decode(errors="replace")
    except UnicodeEncodeError:
        return found[0].encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def whole_characters(text: str) -> str:
    """Typed text that can be sent. The bytes or halves of a character are joined, and what is left over is U+FFFD."""
    return text if text.isascii() else _SURROGATES.sub(_mended, text)


def with_yaml_spaces(text: str) -> str:
    """Word processors put other spaces where YAML needs a plain one, and editors indent with tabs."""
    return re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), re.sub("[\xa0\u202f\u3000]", " ", text))


def printable(text: str) -> str:
    """The text with everything escaped that a terminal would obey instead of show."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters: the start and the end, around a mark."""
    if len(text) <= limit:
        return text
    mark = " [...] "
    half = max(limit - len(mark), 0) // 2
    return text[:half] + mark + text[len(text) - half :]


def listing(names: Iterable[str], most: int = 10) -> str:
    """Names for a sentence, cut off where a large team would flood it."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def sentence(error: object) -> str:
    """Its text with a full stop, unless it ends in a suggestion or has one."""
    text = str(error)
    return text if text.endswith((".", "?")) else f"{text}."


def name_key(name: str) -> str:
    """The same for a name however a person might type it."""
    return re.sub(r"[\s_-]", "", name).casefold()


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    import difflib

    by_case = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold()[:200], by_case, n=1, cutoff=cutoff)
    return f' Did you mean "{by_case[nearest[0]]}"?' if nearest else ""


def without_password(url: str) -> str:
    """For showing and recording. It also holds for a URL that is not well formed."""
    before, at, after = url.rpartition("@")
    scheme = found[0] if (found := re.match(r"\w+:/+", before)) else ""
    user = before.removeprefix(scheme).partition(":")[0]
    return re.sub(r"(?is)(password\s*=)[^&]*", r"\1", scheme + user + at + after)


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with contextlib.suppress(ValueError):
        found = ipaddress.ip_address(host)
        return getattr(found, "ipv4_mapped", None) or found
    return None


def is_loopback(host: str) -> bool:
    return host.lower() == "localhost" or ((ip := ip_address(host)) is not None and ip.is_loopback)


def data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in the text can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"

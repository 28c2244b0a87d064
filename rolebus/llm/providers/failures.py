"""What a server's error means: a prompt that is too long, a reply that it rejected itself, or a reason to wait."""

from __future__ import annotations

import asyncio
import random
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from rolebus.errors import ModelError
from rolebus.llm.calls import call_of, json_or_text, written_calls
from rolebus.llm.providers.wire import ServerError, at
from rolebus.llm.request import Reply, Request
from rolebus.logs import logger
from rolebus.text import shorten

MAX_RETRY_AFTER_SECONDS = 300
_FIRST_PAUSE_SECONDS = 0.5
# Its own generator, so that a retry does not disturb a program that has seeded `random`.
_jitter = random.Random()

_TOO_LONG = re.compile(
    "context.{0,3}(length|size|window|limit)|maximum context|(prompt|input|messages?) (is |was )?too (long|large)"
    "|too many (input )?tokens|exceeds? the maximum (number of tokens|length)|maximum prompt length"
    "|range of input length|exceeded model token limit|reduce the length of|input tokens? (count|exceed)"
    "|prompt token count|prompt exceeds|longer than the (model|maximum)|max_seq_len|max_new_tokens. must be"
    "|too large for model|token limit exceeded|request.too.large",
    re.IGNORECASE,
)
_PAUSE = re.compile(r'(?:"retryDelay":\s*"|(?:try again|retry) in )(?:(\d+)m(?=\d))?(\d+(?:\.\d+)?)(m?s)\b')
ADVICE = {
    401: "Check the API key: LLM(api_key=...). A key from the environment goes only to its own provider's server.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name, and the base URL: for most servers it ends in /v1.",
    405: "Check the base URL: for most servers it ends in /v1.",
}


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth < 8:
        fields = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        # Those two quote the request and the model, whose words say nothing of the error.
        for part in (part for key, part in fields if key not in ("input", "failed_generation")):
            yield from _texts(part, depth + 1)


def message_of(error: ServerError) -> str:
    return shorten(" ".join(" ".join(_texts(json_or_text(error.text))).split()), 4000)


def is_too_long(error: ServerError) -> bool:
    """A 429 is so only for a request that exceeds a whole minute's tokens, which no pause would mend."""
    if error.status == 429:
        return "request too large" in message_of(error).lower()
    says_so = _TOO_LONG.search(message := message_of(error)) and not re.search(
        "max_(completion_)?tokens.? must", message
    )
    return error.status == 413 or (error.status in (400, 422, 500) and bool(says_so))


def may_be_refusal(error: ServerError) -> bool:
    """llama.cpp refuses with a 500, but so does a server that is only out of order, in any words."""
    in_so_many_words = re.search("not support|requires? --", error.text, re.IGNORECASE)
    return error.status in (400, 404, 422, 501) or (error.status == 500 and bool(in_so_many_words))


def rejected_reply(error: ServerError, request: Request) -> Reply | None:
    """Groq sends a faulty reply inside an error. Where it will be checked here too, the model can mend it."""
    body = json_or_text(error.text)
    if not isinstance(text := at(body, "failed_generation") or at(body, "error", "failed_generation"), str):
        return None
    if not request.tools:
        return None if request.schema is None else Reply(text)
    fault = {"fault": f"the server rejected it: {shorten(message_of(error), 500)}"}
    return Reply(calls=[call | fault for call in written_calls(text, None)[1] or [call_of("", "", {})]])


def may_retry(error: ServerError) -> bool:
    if (told := error.headers.get("x-should-retry")) in ("true", "false"):
        return told == "true"
    if "failed_generation" in error.text:
        return True
    return (error.status in (408, 409, 429) or error.status >= 500) and "insufficient_quota" not in error.text


def retry_after(headers: Mapping[str, str], text: str = "") -> float | None:
    """The seconds that a server asks to wait, in its headers or else in its error's text."""
    import email.utils

    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        try:
            return float(headers["retry-after"])
        except ValueError:
            return email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    except (KeyError, ValueError):
        found = _PAUSE.search(text)
        return 60 * int(found[1] or 0) + float(found[2]) / (1000 if found[3] == "ms" else 1) if found else None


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

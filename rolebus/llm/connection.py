"""One model's HTTP client on one event loop: attempts, retries, and errors that name their cause."""

from __future__ import annotations

import asyncio
import email.utils
import functools
import os
import random
import ssl
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import httpx2
import openai
from pydantic_core import PydanticSerializationError, to_json

from rolebus.errors import ModelError, UsageError
from rolebus.llm import refusals, wire
from rolebus.llm.request import NoNativeTools, Reply, Request, TooLong
from rolebus.llm.window import size_of, tokens
from rolebus.logs import logger
from rolebus.runtime.calls import Call, warn
from rolebus.text import shorten

if TYPE_CHECKING:
    from rolebus.llm.model import LLM

MAX_RETRY_AFTER_SECONDS = 300
_FIRST_PAUSE_SECONDS = 0.5
# Its own generator, so that a retry does not disturb a program that has seeded `random`.
_jitter = random.Random()
_ADVICE = {
    401: "Check the API key: LLM(api_key=...) or OPENAI_API_KEY.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name, and the base URL: for most servers it ends in /v1.",
    405: "Check the base URL: for most servers it ends in /v1.",
}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        try:
            return float(headers["retry-after"])
        except ValueError:
            return email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    except (KeyError, ValueError):
        return None


@functools.lru_cache(maxsize=4)
def _certificates(trust_env: bool, *variables: str | None) -> ssl.SSLContext:
    """The client's usual context under these variables. Loading it costs as much as ten calls, so runs share it."""
    return httpx2.create_ssl_context(trust_env=trust_env)


class Connection:
    def __init__(self, llm: LLM, base_url: str | None, api_key: str | None) -> None:
        if base_url is None and not api_key:
            raise UsageError(
                f'The model "{llm.model}" needs OPENAI_API_KEY, or the address of its server in OPENAI_BASE_URL '
                "or LLM(base_url=...). For the embedded model, name local or local:<Hugging Face repo>."
            )
        self.address = base_url, api_key
        self._llm = llm
        self._client = openai.AsyncOpenAI(
            base_url=base_url,
            api_key=api_key or "none",
            max_retries=0,
            timeout=openai.Timeout(llm.timeout_seconds, connect=10),
            # A proxy from the environment cannot reach a server inside this process.
            http_client=openai.DefaultAsyncHttpxClient(
                verify=_certificates(not llm._embedded, *map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR"))),
                trust_env=not llm._embedded,
            ),
        )
        url = urlsplit(str(self._client.base_url))
        self._shown = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/chat/completions"
        self._secrets = [secret for secret in (api_key, url.password) if secret and len(secret) >= 6]

    async def close(self) -> None:
        await self._client.close()

    def _error(self, text: str, advice: str = "", kind: type[ModelError] = ModelError) -> ModelError:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return kind(f'The model "{self._llm.model}" at {self._shown} {shorten(text.strip(), 700)} {advice}'.strip())

    async def send(self, request: Request, call: Call) -> Reply:
        llm = self._llm
        stream = call.watched if llm.stream is None else llm.stream
        refused = set(llm._refused)
        retries = 0
        while True:
            sent = wire.body(str(llm.model), request, stream, refused, llm._embedded)
            wait = None
            # Errors are raised outside the handlers: the SDK's own would chain the request, with its key.
            try:
                reply = await self._attempt(sent, request, call)
            except openai.APIStatusError as error:
                text, status = error.response.text, error.status_code
                failure = self._error(f"answered {status}: {text}", _ADVICE.get(status, ""))
                passing = status in (408, 409, 429) or status >= 500
                passing = passing and "insufficient_quota" not in text
                if status in (400, 413, 422, 500) and refusals.OVERFLOW.search(text):
                    failure, passing = self._error(f"refused the prompt as too long: {text}", kind=TooLong), False
                elif status in (400, 422, 500, 501) and (form := refusals.named(text, sent, refused)):
                    if form == "tools":
                        raise NoNativeTools(str(failure)) from None
                    if form in (*refusals.DROPPABLE, "images"):
                        warn(f'The server of "{llm.model}" refuses {form}, so requests go without.')
                    refused.add(form)
                    continue
                wait = _retry_after(error.response.headers)
            except openai.APITimeoutError:
                failure, passing = self._error("timed out.", "LLM(timeout_seconds=...) sets how long to wait."), True
            except openai.APIConnectionError as error:
                failure, passing = self._error(f"cannot be reached: {error.__cause__!r}.", "Is it running?"), True
            except (wire.Unusable, openai.APIError) as error:
                failure, passing = self._error(f"gave no answer: {error}."), not isinstance(error, wire.Refused)
            else:
                llm._refused |= refused
                return reply
            if wait is not None and wait > MAX_RETRY_AFTER_SECONDS:
                raise type(failure)(f"{failure} It asks for a pause of {wait:.0f} seconds; resume the run then.")
            if not passing or retries >= llm.max_retries:
                raise failure
            if wait is None or not wait >= 0:
                wait = min(_FIRST_PAUSE_SECONDS * 2**retries, 30) * _jitter.uniform(0.5, 1)
            retries += 1
            logger.info("Trying again in {:.1f} s. {}", wait, failure)
            await asyncio.sleep(wait)
            await call.check()
            call.show("", restart=True)

    async def _attempt(self, sent: dict[str, Any], request: Request, call: Call) -> Reply:
        assembly = wire.Assembly(call.show)
        try:
            # `post` skips the SDK's typed transformation of every message, which is most of the cost of `create`.
            content = to_json(sent)
            if sent.get("stream"):
                await self._stream(content, assembly)
            else:
                assembly.add(await self._client.post("/chat/completions", content=content, cast_to=object))
        except PydanticSerializationError as error:
            raise UsageError(f"The request cannot be written as JSON: {error}.") from None
        except (ValueError, RecursionError) as error:
            raise wire.Unusable(f"the reply is not JSON ({error})") from None
        finally:
            self._charge(sent, assembly, call)
        # No tokenizer gets near 12 bytes a token on real text.
        if assembly.tokens and 0 < assembly.tokens[0] * 12 < len(content) - 500 and b'"image_url"' not in content:
            warn(
                f'The server of "{self._llm.model}" counts far fewer input tokens than it was sent. '
                "If it cuts prompts, as Ollama does, set LLM(context_window=...). "
                'If it drops tools, set LLM(tool_calling="prompted").'
            )
        return assembly.reply(request.tools)

    async def _stream(self, content: bytes, assembly: wire.Assembly) -> None:
        chunks = await self._client.post(
            "/chat/completions", content=content, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
        )
        async with chunks:
            if chunks.response.headers.get("content-type", "").startswith("application/json"):
                await chunks.response.aread()
                assembly.add(chunks.response.json())
                return
            async for chunk in chunks:
                assembly.add(chunk)
        if assembly.finish is None and (assembly.pieces or assembly.fragments) and not assembly.closed_by_usage:
            raise wire.Unusable("the stream ended before the reply did")

    def _charge(self, sent: dict[str, Any], assembly: wire.Assembly, call: Call) -> None:
        counts = assembly.tokens
        if counts is None and assembly.pieces:
            if assembly.finish is not None:
                warn(f'The server of "{self._llm.model}" reports no token counts, so they are estimated.')
            counts = sum(map(size_of, sent["messages"])), tokens("".join(assembly.pieces)), 0
        if counts is not None:
            call.charge(self._llm._usage(*counts))

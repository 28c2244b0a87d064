"""One model's connections: attempts, retries, and errors that name their cause."""

from __future__ import annotations

import asyncio
import functools
import math
import os
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import PydanticSerializationError, to_json

from rolebus.errors import ModelError, UsageError
from rolebus.llm.providers.base import Provider, Settings
from rolebus.llm.providers.chat import refusals, wire
from rolebus.llm.providers.http import Endpoint, checked_endpoint, pause_or_raise, retry_after
from rolebus.llm.request import NoNativeTools, Reply, Request, TooLong
from rolebus.llm.window import request_size, tokens
from rolebus.runtime.context import warn
from rolebus.runtime.gate import Call
from rolebus.text import shorten

if TYPE_CHECKING:
    from ssl import SSLContext

    from openai import AsyncOpenAI

_OPENAI = "https://api.openai.com/v1"
_PATH = "/chat/completions"
_ADVICE = {
    401: "Check the API key: LLM(api_key=...). OPENAI_API_KEY goes only to OPENAI_BASE_URL, or else to OpenAI.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name, and the base URL: for most servers it ends in /v1.",
    405: "Check the base URL: for most servers it ends in /v1.",
}


@functools.lru_cache(maxsize=4)
def _certificates(trust_env: bool, *variables: str | None) -> SSLContext:
    """The client's usual context under these variables. Loading it costs as much as ten calls, so runs share it."""
    import httpx2

    return httpx2.create_ssl_context(trust_env=trust_env)


def _is_the_environments(url: str | None) -> bool:
    """Whether it is the server that the environment's key and headers are for."""
    own, theirs = (
        urlsplit(checked_endpoint(each, None).base_url or _OPENAI) for each in (url, os.environ.get("OPENAI_BASE_URL"))
    )
    return (own.scheme, own.netloc.lower()) == (theirs.scheme, theirs.netloc.lower())


def _cut_at(counted: int, sent: dict[str, Any], declared: int | None) -> bool:
    """Whether a count of input tokens shows that the server read only as much as its window, or a usual one, holds.

    A token is at most a word. A server that counts only what it had not cached gives any number, not a power of two.
    """
    windows = max(2 ** round(math.log2(max(counted, 1))), 2048), declared or 2048
    texts = (turn["content"] for turn in sent["messages"] if isinstance(turn.get("content"), str))
    fills = any(-32 <= counted - window <= 2 for window in windows)
    return fills and sum(len(text.split()) for text in texts) > counted * 1.05


class ChatProvider(Provider):
    images = True
    trust_env = True

    def __init__(self, settings: Settings, api_key: str | None, images: bool) -> None:
        self._settings = settings
        self._api_key = api_key
        # Learnt from the server's refusals.
        self._refused = set() if images and self.images else {"images"}
        self._clients: dict[asyncio.AbstractEventLoop, dict[Endpoint, AsyncOpenAI]] = {}

    def url(self) -> str | None:
        return checked_endpoint(self._settings.base_url or os.environ.get("OPENAI_BASE_URL"), None).base_url

    async def close(self) -> None:
        for client in self._clients.pop(asyncio.get_running_loop(), {}).values():
            await client.close()

    async def send(self, request: Request, call: Call) -> Reply:
        import httpx2
        import openai

        settings, endpoint = self._settings, await self._endpoint()
        client = self._client(endpoint)
        stream = call.watched if settings.stream is None else settings.stream
        refused = set(self._refused)
        retries = 0

        def failed(text: str, advice: str = "", kind: type[ModelError] = ModelError) -> ModelError:
            url = str(client.base_url.copy_with(query=None, fragment=None)).rstrip("/") + _PATH
            text = shorten(endpoint.redact(text).strip(), 700)
            return kind(f'The model "{settings.model}" at {url} {text} {advice}'.strip())

        while True:
            sent = self._body(request, stream, refused)
            retry, wait = True, None
            # Errors are raised outside the handlers: the SDK's own would chain the request, with its key.
            try:
                reply = await self._attempt(client, sent, request, call)
            except openai.APIStatusError as error:
                text, status = error.response.text, error.status_code
                failure = failed(f"answered {status}: {text}", _ADVICE.get(status, ""))
                retry = (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in text
                if status in (400, 413, 422, 500) and refusals.OVERFLOW.search(text):
                    failure, retry = failed(f"refused the prompt as too long: {text}", kind=TooLong), False
                elif status in (400, 422, 500, 501) and (form := refusals.named(text, sent, refused)):
                    if form == "tools":
                        raise NoNativeTools(str(failure)) from None
                    if form in (*refusals.DROPPABLE, "images"):
                        warn(f'The server of "{settings.model}" refuses {form}, so requests go without.')
                    refused.add(form)
                    continue
                wait = retry_after(error.response.headers)
            except openai.APITimeoutError:
                failure = failed("timed out.", "LLM(timeout_seconds=...) sets how long to wait.")
            except openai.APIConnectionError as error:
                failure = failed(f"cannot be reached: {error.__cause__!r}.", "Is it running?")
            except (wire.Unusable, openai.APIError, httpx2.TransportError) as error:
                failure, retry = failed(f"gave no answer: {error}."), not isinstance(error, wire.Declined)
            else:
                self._refused |= refused
                return reply
            await pause_or_raise(failure, retry and retries < settings.max_retries, retries, wait)
            retries += 1
            await call.check()
            call.show("", restart=True)

    async def _endpoint(self) -> Endpoint:
        url = self._settings.base_url or os.environ.get("OPENAI_BASE_URL")
        endpoint = checked_endpoint(
            url, self._api_key or (os.environ.get("OPENAI_API_KEY") if _is_the_environments(url) else None)
        )
        if endpoint.base_url is None and not endpoint.api_key:
            raise UsageError(
                f'The model "{self._settings.model}" needs OPENAI_API_KEY, or the address of its server in '
                "OPENAI_BASE_URL or LLM(base_url=...). For the embedded model, name local or local:<Hugging Face repo>."
            )
        return endpoint

    def _client(self, endpoint: Endpoint) -> AsyncOpenAI:
        import openai

        clients = self._clients.setdefault(asyncio.get_running_loop(), {})
        if endpoint not in clients:
            verify = _certificates(self.trust_env, *map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR")))
            http = openai.DefaultAsyncHttpxClient(verify=verify, trust_env=self.trust_env, auth=endpoint.login)
            headers: dict[str, Any] = {}
            if not _is_the_environments(endpoint.base_url):
                custom = (
                    line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
                )
                names = (
                    name
                    for name in ("OpenAI-Organization", "OpenAI-Project", *custom)
                    if name.lower() != "authorization"
                )
                headers = dict.fromkeys(filter(None, names), openai.omit) | {
                    "Authorization": f"Bearer {endpoint.api_key or 'none'}"
                }
            clients[endpoint] = openai.AsyncOpenAI(
                default_headers=headers,
                base_url=endpoint.base_url,
                api_key=endpoint.api_key or "none",
                max_retries=0,
                timeout=openai.Timeout(self._settings.timeout_seconds, connect=10),
                http_client=http,
            )
        return clients[endpoint]

    def _body(self, request: Request, stream: bool, refused: set[str]) -> dict[str, Any]:
        return wire.body(str(self._settings.model), request, stream, refused)

    def _reply(self, assembly: wire.Assembly, request: Request) -> Reply:
        return assembly.reply(request.tools)

    async def _attempt(self, client: AsyncOpenAI, sent: dict[str, Any], request: Request, call: Call) -> Reply:
        import openai

        assembly = wire.Assembly(call.show)
        try:
            # `post` skips the SDK's typed transformation of every message, which is most of the cost of `create`.
            content = to_json(sent)
            if sent.get("stream"):
                kind = openai.AsyncStream[object]
                chunks = await client.post(_PATH, content=content, cast_to=object, stream=True, stream_cls=kind)
                await assembly.read(chunks)
            else:
                assembly.add(await client.post(_PATH, content=content, cast_to=object))
        except PydanticSerializationError as error:
            raise UsageError(f"The request cannot be written as JSON: {error}.") from None
        except (ValueError, RecursionError) as error:
            raise wire.Unusable(f"the reply is not JSON ({error})") from None
        finally:
            self._charge(assembly, request, call)
        if _cut_at(counted := assembly.tokens[0], sent, self._settings.context_window):
            call.show("", restart=True)
            raise TooLong(
                f'The server of "{self._settings.model}" read only {counted:,} tokens of the prompt, and cut the rest. '
                "Raise its window; for Ollama, with OLLAMA_CONTEXT_LENGTH."
            )
        # No tokenizer gets near 12 bytes a token on real text.
        if 0 < assembly.tokens[0] * 12 < len(content) - 500 and b'"image_url"' not in content:
            warn(
                f'The server of "{self._settings.model}" counts far fewer input tokens than it was sent. '
                "It may count only what it had not cached. If it drops messages, set LLM(context_window=...). "
                'If it drops tools, set LLM(tool_calling="prompted").'
            )
        return self._reply(assembly, request)

    def _charge(self, assembly: wire.Assembly, request: Request, call: Call) -> None:
        """A count that is missing or zero is estimated, so that a budget holds on any server."""
        read, written, cached = assembly.tokens
        if not (read and written) and ((output := assembly.output()) or assembly.finish):
            if assembly.finish and (output or not read):
                warn(f'The server of "{self._settings.model}" reports no token counts, so they are estimated.')
            read, written = read or request_size(request), written or tokens(output)
        if read or written:
            call.charge(self._settings.usage_of(read, written, cached))

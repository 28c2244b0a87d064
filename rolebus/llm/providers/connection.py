"""The HTTP client under a maker's SDK: its proxy and headers, what it will not follow or read, and its errors."""

from __future__ import annotations

import functools
import importlib
import os
import urllib.request
from collections.abc import AsyncIterator
from ssl import SSLContext
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2

from rolebus.errors import UsageError
from rolebus.llm.providers.endpoint import LOOPBACK, Endpoint, origin
from rolebus.llm.providers.wire import MAX_REPLY_BYTES, Assembly, Declined, NoReply, ServerError, Unusable
from rolebus.text import without_password

# Each few characters of a stream come in an event of some hundred bytes.
_MAX_STREAM_BYTES = 10 * MAX_REPLY_BYTES


def proxy_for(url: str) -> str | None:
    """The environment's proxy for this address. A server on loopback has none."""
    scheme, host, port = origin(url)
    proxies = urllib.request.getproxies() if host != LOOPBACK else {}
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    return proxy.replace("socks://", "socks5://") if "://" in proxy else f"http://{proxy}"


@functools.lru_cache(maxsize=4)
def _certificates(*variables: str | None) -> SSLContext:
    """The usual context under these variables. Loading it costs as much as ten calls, so runs share it."""
    return httpx2.create_ssl_context()


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, limit: int) -> None:
        self._stream, self._limit = stream, limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            if (size := size + len(piece)) > self._limit:
                raise Declined(f"the reply is larger than {self._limit // 10**6} MB")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _check(response: httpx2.Response) -> None:
    """Sees each response before its body is read, or its redirect followed."""
    headers, url = response.headers, response.request.url
    if response.has_redirect_location and origin(str(other := url.join(headers["location"]))) != origin(str(url)):
        raise Declined(f"it redirects to {other.scheme}://{other.host}, which is not given the key")
    if int(headers.get("content-length", MAX_REPLY_BYTES)) >= MAX_REPLY_BYTES:
        streamed = response.is_success and "event-stream" in headers.get("content-type", "")
        response.stream = _Bounded(response.stream, _MAX_STREAM_BYTES if streamed else MAX_REPLY_BYTES)


def http_client(endpoint: Endpoint, kind: Any = httpx2.AsyncClient) -> httpx2.AsyncClient:
    proxy = proxy_for(endpoint.base_url)
    verify = _certificates(*map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR")))
    try:
        client: httpx2.AsyncClient = kind(
            verify=verify, trust_env=False, proxy=proxy, auth=endpoint.login, event_hooks={"response": [_check]}
        )
    except ImportError:
        raise UsageError('The environment names a SOCKS proxy, which needs: pip install "httpx2[socks]"') from None
    except (ValueError, httpx2.InvalidURL):
        shown = without_password(str(proxy))
        raise UsageError(f"The environment's proxy {shown} is not an http, https or socks5 address.") from None
    return client


def sdk_named(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise UsageError(
            f'This model needs the `{name}` extra: pip install ".[{name}]" in rolebus\'s folder.'
        ) from None


def sdk_client(name: str, endpoint: Endpoint, timeout: float | None, is_the_environments: bool) -> Any:
    """A client of the "openai" or the "anthropic" package. Both add headers from the environment, unless told."""
    sdk, key, parts = sdk_named(name), endpoint.api_key or "none", urlsplit(endpoint.base_url)
    headers: dict[str, Any] = {}
    if not is_the_environments:
        lines = os.environ.get(f"{name.upper()}_CUSTOM_HEADERS", "").split("\n")
        names = ["OpenAI-Organization", "OpenAI-Project", *(line.partition(":")[0].strip() for line in lines)]
        headers = dict.fromkeys(filter(None, names), sdk.omit)
    own = {"Authorization": f"Bearer {key}"} if name == "openai" else {"X-Api-Key": key}
    for header, value in (*(own.items() if endpoint.api_key or headers else ()), *endpoint.headers):
        headers |= {known: value for known in (header, *headers) if known.lower() == header.lower()}
    make = sdk.AsyncOpenAI if name == "openai" else functools.partial(sdk.AsyncAnthropic, open_telemetry=False)
    return make(
        base_url=endpoint.base_url.partition("?")[0],
        api_key=key,
        default_headers=headers,
        default_query=dict(parse_qsl(parts.query)),
        max_retries=0,
        timeout=sdk.Timeout(timeout, connect=10),
        http_client=http_client(endpoint, sdk.DefaultAsyncHttpxClient),
    )


async def read_stream(events: Any, assembly: Assembly) -> None:
    async with events:
        if events.response.headers.get("content-type", "").startswith("application/json"):
            await events.response.aread()
            return assembly.add(events.response.json())
        async for event in events:
            assembly.add(event)
    if assembly.broke_off():
        raise Unusable("the stream ended before the reply did")


def meaning_of(error: Any, cause: BaseException | None, endpoint: Endpoint) -> Exception:
    """Our own exception for one of an SDK or of its HTTP client."""
    response = getattr(error, "response", None)
    proxy = proxy_for(endpoint.base_url)
    through = f" through the proxy {without_password(proxy)}" if proxy else ""
    if response is not None and not response.is_success:
        return ServerError(response.status_code, response.text or through.strip(), response.headers)
    if (body := getattr(error, "body", None)) is not None:
        return ServerError.inside(body.get("error", body) if isinstance(body, dict) else body)
    if isinstance(cause, Unusable):
        return cause
    if isinstance(cause, httpx2.ReadTimeout):
        return NoReply(f"timed out{through}.", "LLM(timeout_seconds=...) sets how long to wait.")
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return NoReply(f"cannot be reached{through}: {cause!r}.", "Is it running?")
    return Unusable(f"the connection{through} broke off: {cause or error!r}")

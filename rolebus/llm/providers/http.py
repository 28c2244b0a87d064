"""A model on a server: the attempts at a request, what each is charged, and errors that name their cause."""

from __future__ import annotations

import asyncio
import contextlib
import json
import math
import re
from collections.abc import Mapping, Set
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from rolebus.errors import ModelError, UsageError
from rolebus.llm import prompts
from rolebus.llm.pool import Pacer
from rolebus.llm.prices import Listing, Price, Tokens
from rolebus.llm.providers import anthropic, chat, failures, ollama, refusals, responses, services
from rolebus.llm.providers.base import Provider, Settings
from rolebus.llm.providers.endpoint import Endpoint, checked_endpoint
from rolebus.llm.providers.wire import Api, Assembly, Body, Declined, Empty, NoReply, ServerError, Unusable
from rolebus.llm.request import NoNativeTools, Reply, Request, TooLong
from rolebus.llm.window import request_size
from rolebus.runtime.context import warn
from rolebus.runtime.gate import Call
from rolebus.text import listing, shorten, whole_characters

APIS = {"chat": chat.API, "responses": responses.API, "anthropic": anthropic.API}
# Anthropic needs a cap on each reply. Its current models take the first, and all take the second.
_REPLY_TOKENS, _SHORT_REPLY_TOKENS = 32_000, 4096
_FREE = Price(0, 0)


def _cut_at(counted: int, request: Request, declared: int | None) -> bool:
    """Whether a count of input tokens shows that the server read only as much as its window, or a usual one, holds.

    A token is at most a word. A server that counts only what it had not cached gives any number, not a power of two.
    """
    windows = max(2 ** round(math.log2(max(counted, 1))), 2048), declared or 2048
    texts = (turn["content"] for turn in request.messages if isinstance(turn.get("content"), str))
    fills = any(-32 <= counted - window <= 2 for window in windows)
    return fills and sum(len(text.split()) for text in texts) > counted * 1.05


def _encoded(sent: Body) -> bytes:
    with contextlib.suppress(PydanticSerializationError):
        return to_json(sent)
    try:
        # A file's name, for one, can hold half a character.
        return whole_characters(json.dumps(sent, ensure_ascii=False)).encode()
    except (TypeError, ValueError) as error:
        raise UsageError(f"The request cannot be written as JSON: {error}.") from None


class HttpProvider(Provider):
    images = True

    def __init__(self, settings: Settings, api_key: str | None, headers: Mapping[str, str], images: bool) -> None:
        self._settings, self._api_key, self._headers = settings, api_key, tuple(headers.items())
        # Learnt from the server's refusals.
        self._quirks = set() if images and self.images else {"images"}
        self._fixed_route: services.Route | None = None
        self._pacer = Pacer(settings.requests_per_minute)
        self._clients: dict[asyncio.AbstractEventLoop, dict[tuple[str, Endpoint], Any]] = {}

    def _route(self) -> services.Route:
        """Without a `base_url` it is chosen anew each time, since the environment may be set after an `LLM` is made."""
        settings = self._settings
        route = self._fixed_route or services.route(
            str(settings.model), settings.base_url, settings.provider, settings.api
        )
        self._fixed_route = route if settings.base_url else None
        return route

    def _api_name(self, quirks: Set[str] = frozenset()) -> str:
        return self._settings.api or ("responses" if "responses" in quirks else self._route().service.api)

    def listing(self) -> Listing:
        service, url, model = self._route()
        price = _FREE if service is services.OLLAMA else None
        return Listing(
            model, service.url or (url and checked_endpoint(url, None).base_url), price, "states_cost" in service.quirks
        )

    def check(self) -> None:
        self._configured()

    def _configured(self) -> Endpoint:
        route, api = self._route(), self._api_name()
        has_own = any(re.search("(?i)auth|key|token", name) for name, _ in self._headers)
        key = self._api_key if self._api_key and route.url else services.key_for(route, api, has_own)
        named = (("api-key", key.strip()),) if key and "key_header" in route.service.quirks else ()
        if api == "anthropic":
            from rolebus.llm.providers import connection

            connection.sdk_named(api)
        return checked_endpoint(route.url, key, (*named, *self._headers))

    async def _endpoint(self) -> Endpoint:
        return self._configured()

    async def prepare(self) -> None:
        if self.context_window is not None or (route := self._route()).service is not services.OLLAMA:
            return
        settings = self._settings
        window = await ollama.window_of(self._configured(), route.model, settings.timeout_seconds)
        if window and window < (settings.context_window or 0):
            raise UsageError(
                f'Ollama runs "{route.model}" with a window of {window:,} tokens, which is less than '
                f"context_window={settings.context_window}. {ollama.ADVICE}"
            )
        if window == 0 and not settings.context_window:
            warn(f'Ollama does not tell the window of "{route.model}", so its least is assumed. Set context_window.')
        self.context_window = window or (
            window if window is None else settings.context_window or ollama.SMALLEST_WINDOW
        )

    async def close(self) -> None:
        for client in self._clients.pop(asyncio.get_running_loop(), {}).values():
            await client.close()

    async def send(self, request: Request, call: Call) -> Reply:
        settings, endpoint, route = self._settings, await self._endpoint(), self._route()
        await self._check_fits(request, route)
        # Another server under a provider's name, such as a gateway, has quirks of its own.
        quirks = self._quirks | (route.service.quirks - ({"shows_schema"} if settings.base_url else set()))
        learnt: set[str] = set()
        losses: list[str] = []
        retries, problem = 0, "takes no images."
        while True:
            if names := refusals.refused_attachments(request, quirks):
                cause = shorten(endpoint.redact(problem).strip(), 700)
                raise ModelError(f'The attached {listing(names)} cannot be shown: the model "{settings.model}" {cause}')
            api = APIS[self._api_name(quirks)]
            if await self._pacer.wait():
                await call.check()
            sent = self._sent(route.model, request, call, quirks)
            retry, wait, kind, advice = True, None, ModelError, ""
            # Errors are raised outside the handlers: the SDK's own would chain the request, with its key.
            try:
                reply = await self._attempt(api, endpoint, sent, request, call)
            except ServerError as error:
                problem, advice = f"answered {error.status}: {error.text}", failures.ADVICE.get(error.status, "")
                retry, wait = failures.may_retry(error), failures.retry_after(error.headers, error.text)
                if (rejected := failures.rejected_reply(error, request)) is not None:
                    call.charge(settings.estimate(request))
                    return rejected
                if (found := self._refused(error, route.model, request, call, quirks)) is not None:
                    quirks, learnt, losses = quirks | found[0], learnt | found[0], [*losses, found[1]]
                    call.show("", restart=True)
                    continue
                if failures.is_too_long(error):
                    problem, kind, retry, wait = f"refused the prompt as too long: {error.text}", TooLong, False, None
                elif request.tools and self._refuses_tools(error):
                    kind, retry, advice = NoNativeTools, False, ""
            except NoReply as error:
                problem, advice = error.args
            except Unusable as error:
                problem, retry = f"gave no answer: {error}.", not isinstance(error, Declined)
                if isinstance(error, Empty) and request.messages[-1]["role"] == "tool":
                    # Claude takes its turn for over after some results, and would say nothing however often asked.
                    request = request._replace(messages=[*request.messages, {"role": "user", "content": prompts.GO_ON}])
                    await call.check()
                    continue
            else:
                self._quirks |= learnt
                for lost in filter(None, losses):
                    warn(f'The server of "{settings.model}" refuses {lost}, so requests go without.')
                return reply
            problem = shorten(endpoint.redact(problem).strip(), 700)
            failure = kind(f'The model "{settings.model}" at {api.url(endpoint.base_url)} {problem} {advice}'.strip())
            await failures.pause_or_raise(failure, retry and retries < settings.max_retries, retries, wait)
            retries += 1
            await call.check()
            call.show("", restart=True)

    async def _check_fits(self, request: Request, route: services.Route) -> None:
        if route.service is services.OLLAMA:
            await self.prepare()
            if (window := self.context_window) and (size := request_size(request)) > window:
                raise TooLong(
                    f'The prompt has about {size:,} tokens, and Ollama runs "{route.model}" with a window of '
                    f"{window:,}. {ollama.ADVICE}"
                )

    def _sent(self, model: str, request: Request, call: Call, quirks: Set[str]) -> Body:
        api, stream = APIS[self._api_name(quirks)], self._settings.stream
        # Anthropic is silent until a whole reply is there, and drops connections that are idle for long.
        stream = (call.watched or api is anthropic.API) if stream is None else stream
        request = self._adapted(request, quirks)
        if api is anthropic.API:
            most = _SHORT_REPLY_TOKENS if "short_replies" in quirks else _REPLY_TOKENS
            cap = {"max_tokens": min(most, self._settings.window_size() // 4)}
            request = request._replace(options=cap | request.options)
        return api.body(model, request, "stream_only" in quirks or (stream and "stream" not in quirks), quirks)

    def _adapted(self, request: Request, quirks: Set[str]) -> Request:
        return refusals.adapted(request, quirks)

    def _refused(
        self, error: ServerError, model: str, request: Request, call: Call, quirks: Set[str]
    ) -> tuple[set[str], str] | None:
        """The quirks that the error names and that change this request, with what the user loses by them."""
        if not failures.may_be_refusal(error) or failures.is_too_long(error):
            return None
        message, sent = failures.message_of(error), self._sent(model, request, call, quirks)
        named = refusals.named_in(message, request, quirks)
        named = iter([({"responses"}, "")]) if refusals.USE_RESPONSES.search(message) else named
        return next((each for each in named if self._sent(model, request, call, quirks | each[0]) != sent), None)

    @staticmethod
    def _refuses_tools(error: ServerError) -> bool:
        message = failures.message_of(error)
        explicit = failures.may_be_refusal(error) and not refusals.USE_RESPONSES.search(message)
        return explicit and refusals.refuses_tools(message)

    def _reply(self, assembly: Assembly, request: Request) -> Reply:
        return assembly.reply(request.tools)

    def _client(self, sdk: str, endpoint: Endpoint) -> Any:
        from rolebus.llm.providers.connection import sdk_client

        clients = self._clients.setdefault(asyncio.get_running_loop(), {})
        if (sdk, endpoint) not in clients:
            own = services.is_server_of(services.SERVICES[sdk], endpoint.base_url)
            clients[sdk, endpoint] = sdk_client(sdk, endpoint, self._settings.timeout_seconds, own)
        return clients[sdk, endpoint]

    async def _attempt(self, api: Api, endpoint: Endpoint, sent: Body, request: Request, call: Call) -> Reply:
        import httpx2

        from rolebus.llm.providers import connection

        sdk, client, assembly = (
            connection.sdk_named(api.sdk),
            self._client(api.sdk, endpoint),
            api.assembly(call.show, sent),
        )
        abandoned = False
        try:
            # `post` skips the SDK's typed transformation of every message, which is most of the cost of `create`.
            content, url = _encoded(sent), api.url(endpoint.base_url)
            if sent.get("stream"):
                # Otherwise the SDK raises at an event with an error, and the usage in that event is lost.
                how = {
                    "stream_cls": sdk.AsyncStream[object],
                    "options": {"stream_mode": "events"} if api.sdk == "openai" else {},
                }
                events = await client.post(url, content=content, cast_to=object, stream=True, **how)
                await connection.read_stream(events, assembly)
            else:
                assembly.add(await client.post(url, content=content, cast_to=object))
        except (ValueError, RecursionError) as error:
            raise Unusable(f"the reply is not JSON ({error})") from None
        except (sdk.APIError, httpx2.HTTPError) as error:
            cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
            abandoned = isinstance(cause, httpx2.ReadTimeout)
            raise connection.meaning_of(error, cause, endpoint) from None
        except asyncio.CancelledError:
            abandoned = True
            raise
        finally:
            self._charge(assembly, request, call, abandoned)
        self._check_read(assembly.tokens.input, request, len(content), call)
        return self._reply(assembly, request)

    def _check_read(self, counted: int, request: Request, size: int, call: Call) -> None:
        name = self._settings.model
        if _cut_at(counted, request, self._settings.context_window or self.context_window):
            call.show("", restart=True)
            raise TooLong(
                f'The server of "{name}" read only {counted:,} tokens of the prompt, and cut the rest. '
                "Raise its window; for Ollama, with OLLAMA_CONTEXT_LENGTH."
            )
        # No tokenizer gets near 12 bytes a token on real text. Images and signed reasoning are no such text.
        plain = (not isinstance(turn["content"], list) and len(turn) <= 3 for turn in request.messages)
        if 0 < counted * 12 < size - 500 and all(plain):
            warn(
                f'The server of "{name}" counts far fewer input tokens than it was sent. '
                "It may count only what it had not cached. If it drops messages, set LLM(context_window=...). "
                'If it drops tools, set LLM(tool_calling="prompted").'
            )

    def _charge(self, assembly: Assembly, request: Request, call: Call, abandoned: bool) -> None:
        """A count that is missing or zero is estimated, so that a budget holds on any server.

        A server goes on with a request that the client has `abandoned`, and bills it.
        """
        counted, output = assembly.tokens, assembly.estimated_output()
        if abandoned and not output:
            return call.charge(self._settings.estimate(request))
        if not assembly.finish and counted.cost is None:
            # The count at a stream's start knows nothing of what followed.
            counted = counted._replace(output=max(counted.output, output))
        if not (counted.input and counted.output) and (output or assembly.finish):
            if assembly.finish and (output or not counted.input):
                warn(f'The server of "{self._settings.model}" reports no token counts, so they are estimated.')
            counted = counted._replace(
                input=counted.input or request_size(request), output=counted.output or output or 1
            )
        if counted != Tokens():
            call.charge(self._settings.usage_of(counted))

"""`LLM`: which model to use, and how."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Self, TypeVar, overload

from pydantic import BaseModel

from rolebus.errors import ModelError, UsageError
from rolebus.llm.asking import ask_as_given
from rolebus.llm.pool import Pool
from rolebus.llm.prices import Price, listed_cost, listed_window
from rolebus.llm.prompted import flattened
from rolebus.llm.providers import provider_for
from rolebus.llm.providers.base import Provider
from rolebus.llm.providers.embedded import server
from rolebus.llm.request import Chat, NoNativeTools, Request, TooLong
from rolebus.llm.window import request_size, size_of
from rolebus.runtime.context import current_scope, warn
from rolebus.runtime.gate import Call, chosen_model
from rolebus.schema import Usage, address

M = TypeVar("M", bound=BaseModel)

ASSUMED_WINDOW = 32_000
_ASSUMED_OUTPUT = 1000
_CLIENT_DEFAULTS = _CONCURRENCY, _RETRIES, _REASKS, _TIMEOUT = 16, 3, 2, 600


def _at_least(minimum: int, **numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None and (not isinstance(value, int | float) or not value >= minimum):
            raise UsageError(f"LLM({name}=...) must be a number of at least {minimum}; got {value!r}.")


class LLM:
    """A model on an OpenAI-compatible server, or the embedded one. Generation settings are sent only if given.

    Args:
        model: The server's name for it, or "local", "local:<repo>" or a GGUF path. Without it, the model in effect
            where this `LLM` is used gets the generation settings given here.
        base_url: The server's address; by default, OPENAI_BASE_URL.
        api_key: By default, OPENAI_API_KEY. It is never recorded or logged.
        stream: Whether replies are streamed; by default, only while someone is watching.
        max_tokens: The cap on a reply's tokens.
        temperature: How freely the model samples.
        seed: The seed for sampling.
        reasoning_effort: How much a reasoning model thinks, such as "low".
        prompt_cache_key: Tells the server which requests begin alike.
        tool_calling: Tools go in the request ("native") or in the prompt, with a schema ("prompted") or without
            ("text"). "auto" is native until the server refuses.
        images: Whether the images that tools return are sent.
        extra_body: More fields for each request.
        price: What tokens cost; by default, the listed price.
        context_window: The tokens of a prompt and its reply together; by default, the listed number or 32,000.
        max_concurrency: The requests at once through this `LLM`; None for no cap.
        max_retries: Further attempts after a busy server, a lost connection or an empty reply.
        max_reasks: Further requests after a reply that does not validate.
        timeout_seconds: How long the server may be silent.
        fallback: The model to ask when this one gives no reply.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        stream: bool | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
        reasoning_effort: str | None = None,
        prompt_cache_key: str | None = None,
        tool_calling: Literal["auto", "native", "prompted", "text"] = "auto",
        images: bool = True,
        extra_body: Mapping[str, Any] | None = None,
        price: Price | None = None,
        context_window: int | None = None,
        max_concurrency: int | None = _CONCURRENCY,
        max_retries: int = _RETRIES,
        max_reasks: int = _REASKS,
        timeout_seconds: float | None = _TIMEOUT,
        fallback: LLM | str | None = None,
    ) -> None:
        _at_least(1, max_tokens=max_tokens, context_window=context_window, max_concurrency=max_concurrency)
        _at_least(0, max_retries=max_retries, max_reasks=max_reasks, timeout_seconds=timeout_seconds)
        if price is not None and not isinstance(price, Price):
            raise UsageError("Give a price as Price(input=..., output=...), in dollars for a million tokens.")
        self.model = os.fspath(model) if model else None
        connection = base_url or api_key or fallback or stream is not None
        abilities = price or context_window or tool_calling != "auto" or not images
        client = (max_concurrency, max_retries, max_reasks, timeout_seconds) != _CLIENT_DEFAULTS
        if self.model is None and (connection or abilities or client):
            self.model = os.environ.get("ROLEBUS_MODEL")
            if not self.model:
                raise UsageError(
                    'These LLM settings belong to one model. Name it, as in LLM("local", ...), or set ROLEBUS_MODEL.'
                )
        self.base_url = base_url
        self.stream = stream
        if tool_calling not in ("auto", "native", "prompted", "text"):
            raise UsageError(f'tool_calling is "auto", "native", "prompted" or "text"; got {tool_calling!r}.')
        self.context_window = context_window
        self.max_retries = max_retries
        self.max_reasks = max_reasks
        self.timeout_seconds = timeout_seconds
        self.fallback = None if fallback is None else as_llm(fallback)
        if self.fallback is not None and self.fallback.model is None:
            raise UsageError("A fallback must name its model.")
        given: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        given |= {"reasoning_effort": reasoning_effort, "prompt_cache_key": prompt_cache_key}
        self.body_fields = {name: value for name, value in given.items() if value is not None} | dict(extra_body or {})
        self._provider = provider = self._make_provider(api_key, images)
        self.price = price or provider.price
        self.tool_mode = "prompted" if tool_calling == "auto" and not provider.native_tools else tool_calling
        self._pool = Pool(min(filter(None, [max_concurrency, provider.max_concurrency]), default=None), provider.close)
        # The tokens for a prompt, once the server has refused a longer one.
        self.learnt_room: int | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _SETTINGS and "learnt_room" in self.__dict__:
            raise UsageError(
                f"An LLM cannot be changed, since roles share it. Assign a new one: role.llm = LLM({name}=...)."
            )
        super().__setattr__(name, value)

    def _make_provider(self, api_key: str | None, images: bool) -> Provider:
        return provider_for(self, api_key, images)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r})"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @overload
    async def aask(self, prompt: str | Chat, system_msgs: Sequence[str] | None = None) -> str: ...

    @overload
    async def aask(self, prompt: str | Chat, system_msgs: Sequence[str] | None = None, *, output: type[M]) -> M: ...

    async def aask(
        self, prompt: str | Chat, system_msgs: Sequence[str] | None = None, *, output: type[M] | None = None
    ) -> str | M:
        """Asks the model, and returns its reply.

        Args:
            prompt: A text, or a list of {"role", "content"} turns. It is never shortened.
            system_msgs: Texts for the system message.
            output: A pydantic model class; the reply is returned as a validated instance of it.
        """
        return await ask_as_given(self, prompt, system_msgs, output)

    def in_effect(self) -> tuple[LLM, dict[str, Any]]:
        """The nearest `LLM` that names a model, and the generation settings given closer to the call than it."""
        options: dict[str, Any] = {}
        for llm in _outwards_from(self):
            if llm.model is not None:
                return llm, options
            options = llm.body_fields | options
        return _default_model(), options

    def name_and_room(self) -> tuple[str, int]:
        """The model in effect, and the tokens that a prompt for it may take. A replay gets the recorded ones."""

        def choose() -> tuple[str, int]:
            llm, options = self.in_effect()
            window = llm.window_size()
            reserved = int((llm.body_fields | options).get("max_tokens") or min(window // 4, 8192))
            return str(llm.model), min(window - min(reserved, window // 2), llm.learnt_room or window)

        scope = current_scope()
        if scope is None:
            return choose()
        place = "/".join([scope.turn.name, *map(address, scope.actions()), self.model or ""])
        return chosen_model(scope, place, choose)

    def window_size(self) -> int:
        """The context window: as given, as the provider knows it, as listed, or assumed."""
        known = self.context_window or self._provider.context_window
        return known or listed_window(str(self.model), self._provider.url()) or ASSUMED_WINDOW

    def usage_of(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> Usage:
        """These token counts with their cost, which is None if the price is unknown."""
        counts = input_tokens, output_tokens, cached_tokens
        if self.price:
            return Usage(*counts, self.price.cost_of(*counts))
        return Usage(*counts, listed_cost(str(self.model), self._provider.url(), *counts))

    def estimate(self, request: Request) -> Usage:
        """What `request` may use: its prompt's estimated tokens, and `max_tokens` or else 1,000 for the reply."""
        output = (self.body_fields | request.options).get("max_tokens") or _ASSUMED_OUTPUT
        return self.usage_of(request_size(request), int(output))

    def request_slot(self) -> AbstractAsyncContextManager[None]:
        """A context manager to hold during `complete`. It waits while `max_concurrency` requests are under way."""
        return self._pool.slot()

    async def complete(self, request: Request, call: Call) -> dict[str, Any]:
        """The reply of this model or of its fallback, as the ledger records it. The gate calls this; use `aask`."""
        # Many servers refuse calls in the history of a request that offers no tools.
        flatten = not request.tools and any(turn["role"] == "tool" for turn in request.messages)
        messages = flattened(request.messages) if flatten else request.messages
        own = request._replace(messages=messages, options=self.body_fields | request.options)
        try:
            if not request.tools or self.tool_mode in ("auto", "native"):
                try:
                    return (await self._provider.send(own, call)).recorded()
                except NoNativeTools:
                    if not request.tools or self.tool_mode == "native":
                        raise
                    self.tool_mode = "prompted"
            return (await self._provider.send_prompted(own, self.tool_mode == "prompted", call)).recorded()
        except ModelError as error:
            if self.fallback is None or isinstance(error, TooLong):
                raise
            if sum(map(size_of, request.messages)) > self.fallback.window_size():
                raise ModelError(f'{error} The prompt is too long for the fallback "{self.fallback.model}".') from None
            warn(f'Falling back to "{self.fallback.model}". {error}')
            async with self.fallback.request_slot():
                await call.check()
                call.name = str(self.fallback.model)
                call.require_price(self.fallback.estimate(request))
                call.show("", restart=True)
                return await self.fallback.complete(request, call)


_SETTINGS = frozenset(inspect.signature(LLM).parameters)
INHERITED = LLM()
_named = functools.cache(LLM)


def as_llm(value: object) -> LLM:
    """An `LLM` from what a user gave as one: itself, a model's name, or None for the one in effect."""
    if value is None:
        return INHERITED
    if isinstance(value, LLM):
        return value
    if isinstance(value, str | os.PathLike):
        return LLM(value)
    raise UsageError(f"llm must be an LLM or the name of a model, not {type(value).__name__}.")


def _outwards_from(own: LLM) -> Iterator[LLM]:
    """`own`, then the action's, the role's and the team's; in a nested run, then those of the run around it."""
    yield own
    if (scope := current_scope()) is not None:
        for at in scope.outwards():
            for holder in (*at.actions(), at.turn.role, at.run.options):
                yield as_llm(getattr(holder, "llm", None))


def _default_model() -> LLM:
    scope = current_scope()
    name = "recorded" if scope and scope.run.cache.replaying else os.environ.get("ROLEBUS_MODEL")
    if not name and not server.installed():
        raise UsageError(
            "No model is set. Either name one on an OpenAI-compatible server, with --model, LLM(model) or "
            "ROLEBUS_MODEL, plus OPENAI_API_KEY or OPENAI_BASE_URL; or install rolebus with its `local` extra "
            '(pip install ".[local]" in its folder) for the embedded model, which needs no key.'
        )
    return _named(name or "local")

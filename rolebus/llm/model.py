"""`LLM`: which model to use, and how."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from pydantic import BaseModel

from rolebus.errors import ModelError, UsageError
from rolebus.llm import local
from rolebus.llm.pool import Pool
from rolebus.llm.prices import Price, listed_cost, listed_window
from rolebus.llm.request import Chat, NoNativeTools, Reply, Request, TooLong
from rolebus.llm.window import size_of
from rolebus.runtime.calls import Call, warn
from rolebus.runtime.threads import in_thread
from rolebus.schema import Usage

if TYPE_CHECKING:
    from rolebus.llm.connection import Connection

M = TypeVar("M", bound=BaseModel)

ASSUMED_WINDOW = 32_000
_CLIENT_DEFAULTS = _CONCURRENCY, _RETRIES, _REASKS, _TIMEOUT = 16, 3, 2, 600


def _at_least(minimum: int, **numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None and (not isinstance(value, int | float) or not value >= minimum):
            raise UsageError(f"LLM({name}=...) must be a number of at least {minimum}; got {value!r}.")


class LLM:
    """A model on an OpenAI-compatible server, or the embedded one: "local", "local:<repo>" or a GGUF path.

    Without `model` it stands for the model in effect where it is used, with the generation settings given here.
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
        if self.model is None and (
            base_url
            or api_key
            or price
            or context_window
            or fallback
            or stream is not None
            or tool_calling != "auto"
            or not images
            or (max_concurrency, max_retries, max_reasks, timeout_seconds) != _CLIENT_DEFAULTS
        ):
            self.model = os.environ.get("ROLEBUS_MODEL")
            if not self.model:
                raise UsageError(
                    'These LLM settings belong to one model. Name it, as in LLM("local", ...), or set ROLEBUS_MODEL.'
                )
        self._embedded = self.model is not None and base_url is None and local.is_local(self.model)
        self.base_url = base_url
        self.stream = stream
        if tool_calling not in ("auto", "native", "prompted", "text"):
            raise UsageError(f'tool_calling is "auto", "native", "prompted" or "text"; got {tool_calling!r}.')
        # The embedded model's chat template may drop native tools without an error.
        self._tool_calling = "prompted" if tool_calling == "auto" and self._embedded else tool_calling
        self.price = Price(0, 0) if price is None and self._embedded else price
        self.context_window = context_window
        self.max_retries = max_retries
        self.max_reasks = max_reasks
        self.timeout_seconds = timeout_seconds
        self.fallback = None if fallback is None else as_llm(fallback)
        if self.fallback is not None and self.fallback.model is None:
            raise UsageError("A fallback must name its model.")
        self._api_key = api_key
        given: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        given |= {"reasoning_effort": reasoning_effort, "prompt_cache_key": prompt_cache_key}
        self._options = {name: value for name, value in given.items() if value is not None} | dict(extra_body or {})
        self._pool = Pool(min(max_concurrency or local.SLOTS, local.SLOTS) if self._embedded else max_concurrency)
        # Learnt from the server's refusals.
        self._refused: set[str] = set() if images and not self._embedded else {"images"}
        self._room: int | None = None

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
        """The reply to a text or to a list of {"role", "content"} turns; with `output`, as that validated model."""
        from rolebus.llm.asking import ask_as_given

        return await ask_as_given(self, prompt, system_msgs, output)

    def _url(self) -> str | None:
        url = self.base_url or os.environ.get("OPENAI_BASE_URL") or None
        if url is not None and not url.lower().startswith(("http://", "https://")):
            raise UsageError("The base URL must start with http:// or https://, as in http://localhost:11434/v1.")
        return url

    def _window(self) -> int:
        if self.context_window is not None:
            return self.context_window
        return local.CONTEXT_WINDOW if self._embedded else listed_window(str(self.model), self._url()) or ASSUMED_WINDOW

    def _usage(self, input_tokens: int, output_tokens: int, cached_tokens: int) -> Usage:
        counts = input_tokens, output_tokens, cached_tokens
        cost = self.price._of(*counts) if self.price else listed_cost(str(self.model), self._url(), *counts)
        return Usage(*counts, cost)

    async def _complete(self, request: Request, call: Call) -> Reply:
        """The reply of this model or, when it cannot give one, of its fallback."""
        try:
            return await self._with_tools(dataclasses.replace(request, options=self._options | request.options), call)
        except ModelError as error:
            if self.fallback is None or isinstance(error, TooLong):
                raise
            if sum(map(size_of, request.messages)) > self.fallback._window():
                raise ModelError(f'{error} The prompt is too long for the fallback "{self.fallback.model}".') from None
            warn(f'Falling back to "{self.fallback.model}". {error}')
            async with self.fallback._pool.place():
                await call.check()
                call.name = str(self.fallback.model)
                call.show("", restart=True)
                return await self.fallback._complete(request, call)

    async def _with_tools(self, request: Request, call: Call) -> Reply:
        from rolebus.llm import prompted

        if not request.tools:
            # Many servers refuse calls in the history of a request that offers no tools.
            plain = not any(turn["role"] == "tool" for turn in request.messages)
            chat = request.messages if plain else prompted.flattened(request.messages)
            return await self._send(dataclasses.replace(request, messages=chat), call)
        if self._tool_calling in ("auto", "native"):
            try:
                return await self._send(request, call)
            except NoNativeTools:
                if self._tool_calling == "native":
                    raise
                self._tool_calling = "prompted"
        asked = prompted.as_prompt(request, self._tool_calling == "prompted", self._embedded)
        reply = prompted.read_move(await self._send(asked, call), request)
        if self._embedded and not request.must_call and prompted.repeats(reply, request):
            await call.check()
            call.show("", restart=True)
            return await self._send(prompted.for_an_answer(request), call)
        return reply

    async def _send(self, request: Request, call: Call) -> Reply:
        if not self._embedded:
            address = self._url(), self._api_key or os.environ.get("OPENAI_API_KEY")
            return await self._connection(address).send(request, call)
        endpoint = await in_thread(lambda: local.serve(str(self.model)))
        reply = await self._connection((endpoint.base_url, endpoint.api_key)).send(request, call)
        hints = request.hints
        if hints.start:
            # llama.cpp repeats the start in a whole reply, but not in a stream.
            reply.text = hints.start + reply.text.removeprefix(hints.start) + ("" if reply.cut else hints.stop)
        if reply.cut and not reply.calls and "max_tokens" not in request.options:
            return Reply(hints.trim(reply.text)) if hints.trim else Reply(reply.text, cut=True, rambled=True)
        return reply

    def _connection(self, address: tuple[str | None, str | None]) -> Connection:
        from rolebus.llm.connection import Connection

        connections = self._pool.lease().connections
        if not connections or connections[-1].address != address:
            connections.append(Connection(self, *address))
        return connections[-1]


INHERITED = LLM()


def as_llm(value: object) -> LLM:
    """An `LLM` from what a user gave as one: itself, a model's name, or None for the one in effect."""
    if value is None:
        return INHERITED
    if isinstance(value, LLM):
        return value
    if isinstance(value, str | os.PathLike):
        return LLM(value)
    raise UsageError(f"llm must be an LLM or the name of a model, not {type(value).__name__}.")

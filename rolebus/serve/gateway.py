"""The routes under /v1: each served team is a model, and each request a run of its own."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from time import monotonic, time
from typing import Any

from fastapi import APIRouter, Request, Response

from rolebus.errors import RolebusError
from rolebus.events import MessagePublished
from rolebus.runtime.result import Result
from rolebus.runtime.stopping import AT_A_LIMIT
from rolebus.schema import StopReason, as_text
from rolebus.serve.chat import ChatCompletion, ChatRequest, Model, ModelList
from rolebus.serve.description import stream_of
from rolebus.serve.resends import RequestedRun, Resends
from rolebus.serve.responses import KEEP_ALIVE, KEEP_ALIVE_SECONDS, EventStream, Json, Refusal, entry
from rolebus.serve.runner import ActiveRun, Runner

_LOOK_SECONDS = 0.1


def _answer(result: Result) -> tuple[str, str]:
    """The content and the finish reason. Raises for a run that has no answer."""
    if result.success or (result.stop_reason in AT_A_LIMIT and result.output is not None):
        return "" if result.output is None else as_text(result.output), "stop" if result.success else "length"
    status = 500 if result.stop_reason is StopReason.ERROR else 422
    raise Refusal(
        status, str(result.stop_reason), f'The run "{result.run_id}" stopped as {result.stop_reason}: {result.error}'
    )


def _usage(result: Result) -> dict[str, Any]:
    used = result.usage
    counts = {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.total_tokens,
    }
    return counts | {"prompt_tokens_details": {"cached_tokens": used.cached_tokens}, "cost": used.cost}


async def _chunks(
    run: ActiveRun, live: asyncio.Queue[Any], head: dict[str, Any], with_usage: bool
) -> AsyncGenerator[str]:
    """Which text is the answer is known only at the end, so what the roles say meanwhile comes as reasoning."""

    def chunk(delta: dict[str, Any], finish: str | None = None) -> str:
        return entry(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    spoke = monotonic()
    while not (done := run.outcome.done()) or live.qsize():
        events = [live.get_nowait() for _ in range(live.qsize())]
        for message in (event.message for event in events if type(event) is MessagePublished and event.role):
            yield chunk({"reasoning_content": f"{message.sent_from}: {message.content}\n\n"})
        if monotonic() - spoke > KEEP_ALIVE_SECONDS:
            spoke = monotonic()
            yield KEEP_ALIVE
        if not done:
            await asyncio.wait([run.outcome], timeout=_LOOK_SECONDS)
    try:
        content, finish = _answer(result := run.outcome.result())
    except (Refusal, RolebusError) as error:
        yield entry((error if isinstance(error, Refusal) else Refusal(500, "error", str(error))).body())
        return
    yield chunk({"content": content}) + chunk({}, finish)
    if with_usage:
        yield entry(head | {"choices": [], "usage": _usage(result)})
    yield "data: [DONE]\n\n"


async def _client_waits_for(work: asyncio.Future[Any], request: Request) -> bool:
    """False if the client hangs up before the work is done."""
    # The body has been read, so the next message is that the client has left.
    left = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
        return not left.done()
    finally:
        left.cancel()


def gateway(runner: Runner) -> APIRouter:
    router, since, resends = APIRouter(), int(time()), Resends()

    def model(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": since, "owned_by": "rolebus"}

    @router.get("/models", response_model=ModelList)
    def list_models() -> Response:
        return Json({"object": "list", "data": list(map(model, runner.targets))})

    @router.get("/models/{name}", response_model=Model)
    def get_model(name: str) -> Response:
        return Json(model(runner.named(name, "model_not_found").name))

    @router.post("/chat/completions", response_model=ChatCompletion, responses=stream_of("ChatChunk"))
    async def create_completion(asked: ChatRequest, request: Request) -> Response:
        """The `id` is the run's. A client that hangs up cancels its run, unless it sends the request again."""
        target, idea, body = runner.named(asked.model, "model_not_found"), asked.idea(), await request.body()
        count = request.headers.get("x-stainless-retry-count", "")
        attempt = int(count[:9]) if count.isdecimal() else None
        requested = await resends.take(body, attempt or 0) or RequestedRun(runner, target, idea)
        head = {"id": requested.id, "object": "chat.completion", "created": int(time()), "model": target.name}
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(requested.close)
            if not await _client_waits_for(requested.started, request) or not (
                asked.stream or await _client_waits_for(requested.started.result().outcome, request)
            ):
                if attempt is not None:
                    stack.pop_all()
                    resends.keep(requested, body, attempt)
                return Response(status_code=499)
            run = requested.started.result()
            if asked.stream:
                usage = bool((asked.stream_options or {}).get("include_usage"))
                chunks = _chunks(run, requested.live, head | {"object": "chat.completion.chunk"}, usage)
                return EventStream(chunks, stack.pop_all().aclose)
        content, finish = _answer(result := run.outcome.result())
        choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish}
        return Json(head | {"choices": [choice], "usage": _usage(result)})

    return router

"""JSON, event streams and errors. Every error has the shape of OpenAI's, so that one reader serves for all routes."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from fastapi.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from rolebus.serve.page.views import dumps

KEEP_ALIVE = ": still here\n\n"
KEEP_ALIVE_SECONDS = 10


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return dumps(content).encode()


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "code": self.code}}

    def response(self) -> Json:
        # OpenAI's clients would repeat a request that failed, and each repeat is a new run to pay for.
        headers = {"Retry-After": "1"} if self.status == 429 else {"X-Should-Retry": "false"}
        return Json(self.body(), self.status, headers | ({"WWW-Authenticate": "Bearer"} if self.status == 401 else {}))


def entry(data: Any, id: int | None = None) -> str:
    return ("" if id is None else f"id: {id}\n") + f"data: {dumps(data)}\n\n"


class EventStream(StreamingResponse):
    """`then` is called when it has ended, also if its reader has left."""

    def __init__(self, entries: AsyncGenerator[str], then: Callable[[], Awaitable[object]] | None = None) -> None:
        super().__init__(entries, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
        self._entries, self._then = entries, then

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._entries.aclose()
            if self._then is not None:
                await self._then()

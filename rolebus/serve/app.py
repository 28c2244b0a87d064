"""Puts the page, the API and the gateway together."""

from __future__ import annotations

import importlib.metadata
import os
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from rolebus.errors import RolebusError, UsageError
from rolebus.ledger import open_stored
from rolebus.ledger.stored import StoredLedger
from rolebus.serve.api import acting, reading
from rolebus.serve.description import Described
from rolebus.serve.gateway import gateway
from rolebus.serve.guard import Guard
from rolebus.serve.page.document import document
from rolebus.serve.reader import RunReader
from rolebus.serve.responses import Refusal
from rolebus.serve.results import results
from rolebus.serve.runner import Runner
from rolebus.serve.schemas import Error
from rolebus.serve.targets import Served, Source
from rolebus.text import shorten

MIN_TOKEN_CHARS = 16


def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5]]
        hint = "" if "json" in request.headers.get("content-type", "json") else " Send it as application/json."
        error = Refusal(400, "invalid", f"{shorten('; '.join(faults), 1000)}.{hint}")
    elif isinstance(error, HTTPException):
        error = Refusal(error.status_code, "invalid", str(error.detail))
    elif isinstance(error, UsageError):
        error = Refusal(400, "invalid", str(error))
    elif isinstance(error, RolebusError):
        error = Refusal(503, "unavailable", str(error))
    elif not isinstance(error, Refusal):
        error = Refusal(500, "error", "The server has failed. Its log says why.")
    return error.response()


def app_of(
    targets: list[Served], ledger: StoredLedger, token: str | None, hosts: Iterable[str], max_runs: int
) -> FastAPI:
    token = token or os.environ.get("ROLEBUS_TOKEN") or secrets.token_urlsafe(24)
    if not (len(token) >= MIN_TOKEN_CHARS and token.isascii() and token.isprintable() and " " not in token):
        raise UsageError(f"A token has at least {MIN_TOKEN_CHARS} ASCII characters, and no spaces.")
    if not isinstance(max_runs, int) or max_runs < 1:
        raise UsageError(f"max_runs must be a whole number of at least 1; got {max_runs!r}.")
    # An unusable ledger is reported now.
    ledger.overview(1)
    reader = RunReader(ledger, targets)
    runner, page = Runner(reader, max_runs), document()
    errors: dict[int | str, dict[str, Any]] = {"4XX": {"model": Error}, "5XX": {"model": Error}}
    # FastAPI's own pages load their scripts from elsewhere.
    app = Described(
        title="rolebus",
        version=importlib.metadata.version("rolebus"),
        docs_url=None,
        redoc_url=None,
        responses=errors,
        # Only for the description: the guard checks the token.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        generate_unique_id_function=lambda route: route.name,
        lifespan=lambda _: runner.opened(),
    )
    app.state.runner, app.state.token = runner, token
    for router in (reading(runner, reader), acting(runner, reader), results(reader)):
        app.include_router(router, prefix="/api")
    app.include_router(gateway(runner), prefix="/v1")
    app.add_api_route("/", lambda: HTMLResponse(page), include_in_schema=False)
    for kind in (Refusal, RolebusError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refused)
    app.add_middleware(Guard, token=token, hosts=[hosts] if isinstance(hosts, str) else list(hosts))
    return app


def create_app(
    targets: Mapping[str, Source],
    ledger: str | os.PathLike[str],
    *,
    token: str | None = None,
    hosts: Iterable[str] = (),
    max_runs: int = 128,
) -> FastAPI:
    """An ASGI app that serves these teams, roles or functions that give one, each under its name.

    Args:
        targets: The teams, roles or functions, by name.
        ledger: Where the runs are recorded.
        token: What requests must bring. By default ROLEBUS_TOKEN, or else a new one, which is `app.state.token`.
        hosts: The names that it goes by, besides localhost.
        max_runs: The most runs at once.
    """
    return app_of(
        [Served.of(name, source) for name, source in targets.items()], open_stored(ledger), token, hosts, max_runs
    )

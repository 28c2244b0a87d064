"""`rolebus serve`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import socket
import sys
from pathlib import Path
from types import FrameType
from typing import Annotated, Any

import typer

from rolebus.cli import options
from rolebus.cli.execution import check_sandboxes, log_plainly
from rolebus.cli.launch import Settings, launch, ledger_at, teams_of
from rolebus.cli.targets import Target
from rolebus.errors import UsageError
from rolebus.importing import PYTHON_FILE, needing_extra
from rolebus.ledger import open_stored
from rolebus.team import Team
from rolebus.text import printable


def _name(target: Target) -> str:
    found = PYTHON_FILE.fullmatch(target.name)
    return target.name.lower() if target.ready_made else (found and found["name"]) or Path(target.name).stem


def _with_people(target: Target, settings: Settings, ledger: str | None, people: list[str]) -> Team:
    return launch(dataclasses.replace(target, humans=people), settings, ledger).team


def _bound(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port.") from None


def _run(app: Any, listener: socket.socket) -> None:
    import uvicorn

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            # Streams and requests of the gateway would keep it waiting. And being told to stop is no failure.
            app.state.runner.close()
            self.force_exit, self.should_exit = self.should_exit, True

    settings = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=3, ws="none", server_header=False)
    Server(settings).run([listener])


@options.with_flags("model", "Playbooks", "Limits", "Running code")
def serve(
    targets: Annotated[
        list[str] | None, typer.Argument(metavar="[TARGET]...", help="What may be run. With none, runs are only shown.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8420,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    allow_host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A name that it goes by.")] = None,
    max_runs: Annotated[int, typer.Option(min=1, metavar="N", help="The most runs at once.")] = 128,
    ledger: options.Ledger = None,
    **flags: Any,
) -> None:
    """Show runs on a web page, and serve teams over an HTTP API and as OpenAI-compatible models."""
    with needing_extra("serve", "Serving"):
        import uvicorn  # noqa: F401

    from rolebus.serve.app import app_of
    from rolebus.serve.targets import Served

    served: dict[str, Served] = {}
    ledgers = {}
    for target in map(Target, targets or ()):
        target = Target.of(target.name, flags) if target.is_playbook else target
        if (name := _name(target)) in served:
            raise UsageError(f'Two targets would both be served as "{name}". Rename one.')
        first, build = teams_of(target, Settings.of(flags), ledger)
        check_sandboxes(first.team)
        with_people = functools.partial(_with_people, target, Settings.of(flags), ledger)
        served[name] = Served(name, build, first.arguments, with_people if target.ready_made else None)
        own = open_stored(first.team.run_ledger)
        ledgers[own.location] = own
    if len(ledgers) > 1:
        raise UsageError("The targets have different ledgers, and a server has one. Name it with --ledger.")
    shared = next(iter(ledgers.values()), None) or open_stored(ledger_at(ledger))
    app = app_of(list(served.values()), shared, None, [host, *(allow_host or ())], max_runs)
    with _bound(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        where = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        where += "" if os.environ.get("ROLEBUS_TOKEN") else f"?token={app.state.token}"
        print(
            printable(f"Serving {', '.join(served) or 'the runs'} at {where} with the ledger {shared.location}"),
            file=sys.stderr,
        )
        log_plainly()
        _run(app, listener)

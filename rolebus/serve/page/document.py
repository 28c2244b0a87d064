"""The page as one HTML file: empty for a server, or with a whole run inside."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from importlib import resources
from typing import Any

from rolebus.events import Event, StepFinished, StepStarted
from rolebus.ledger.delta import difference
from rolebus.runs.summary import summarise
from rolebus.serve.page.views import dumps, event_views, files_of, run_view, step_view

MAX_FILE_BYTES = 500_000

_SCRIPTS = ("dom", "run", "source", "graph", "lanes", "conversation", "details", "controls", "app")


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hashed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def document(data: dict[str, Any] | None = None) -> str:
    """Its policy lets only its own script and style run, and lets it reach only its own server."""
    script, style = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)]), _asset("page.css")
    reach = "" if data else "; connect-src 'self'"
    policy = f"default-src 'none'; script-src {_hashed(script)}; style-src {_hashed(style)}; img-src data:{reach}"
    parts = {"policy": f"{policy}; base-uri 'none'; form-action 'none'", "style": style, "script": script}
    return _asset("page.html").format(data=dumps(data).replace("<", "\\u003c"), **parts)


def shareable(events: Iterable[Event], running: bool) -> str:
    """From events with their requests. A prompt is stored as its difference from its role's previous one."""
    history: list[Event] = []
    started: dict[int, StepStarted] = {}
    previous: dict[str, tuple[int | None, str]] = {}
    for event in events:
        history.append(event)
        if type(event) is StepStarted:
            started[event.step] = event
            if event.kind == "model":
                (base, old), new = previous.get(event.role, (None, "")), dumps(event.request)
                event.request, previous[event.role] = [base, difference(old, new)], (event.step, new)
    finished = {event.step: event for event in history if type(event) is StepFinished}
    files = files_of(history).items()
    return document(
        {
            "run": run_view(summarise(history, running)),
            "events": [view for _, view in event_views(history)],
            "steps": {step: step_view(event, finished.get(step)) for step, event in started.items()},
            "files": [[name, len(data), data[:MAX_FILE_BYTES].decode(errors="replace")] for name, data in files],
        }
    )

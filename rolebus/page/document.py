"""The page as one HTML file: empty for a server, or with a whole run inside."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from importlib import resources
from typing import Any

from rolebus.events import Event, StepFinished, StepStarted
from rolebus.page.views import dumps, event_views, files_of, run_view, step_view
from rolebus.runtime.summary import summarise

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
    """From events with their requests. A turn of a prompt is stored once, however many prompts repeat it."""
    history: list[Event] = []
    turns: dict[str, int] = {}
    started: dict[int, StepStarted] = {}
    for event in events:
        history.append(event)
        if type(event) is StepStarted:
            started[event.step] = event
            if event.kind == "model" and event.request:
                event.request["messages"] = [turns.setdefault(dumps(t), len(turns)) for t in event.request["messages"]]
    finished = {event.step: event for event in history if type(event) is StepFinished}
    files = files_of(history).items()
    return document(
        {
            "run": run_view(summarise(history, running)),
            "events": [view for _, view in event_views(history)],
            "steps": {step: step_view(event, finished.get(step)) for step, event in started.items()},
            "turns": list(turns),
            "files": [[name, len(data), data[:MAX_FILE_BYTES].decode(errors="replace")] for name, data in files],
        }
    )

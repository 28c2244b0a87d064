"""The page as one HTML file: empty for a server, or with a whole run inside."""

from __future__ import annotations

import base64
import hashlib
from importlib import resources
from typing import Any

from rolebus.errors import UsageError
from rolebus.events import StepFinished, StepStarted
from rolebus.ledger.delta import difference
from rolebus.ledger.stored import Tail
from rolebus.runs import Runs
from rolebus.runtime.state import RunState
from rolebus.serve.page.content import rendered
from rolebus.serve.page.files import documents, files_of, preview, result_view
from rolebus.serve.page.views import dumps, event_views, run_view, step_view, whole_usage

# Of all the files in a shared page. A browser cannot read much more.
MAX_FILE_BYTES = 100_000_000
# Colouring code takes about a second for each megabyte.
_FORMATTED_BYTES = 3_000_000

_SCRIPTS = (
    *("dom", "run", "source", "content", "forms", "graph", "lanes", "conversation", "details", "files"),
    *("questions", "verdict", "starting", "fork", "compare", "controls", "list", "app"),
)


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


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def shareable(runs: Runs, run_id: str) -> str:
    """A prompt is stored as its difference from its role's previous one."""
    summary, history = runs.summary(run_id), []
    started: dict[int, StepStarted] = {}
    previous: dict[str, tuple[int | None, str]] = {}
    for event in runs.store.open(run_id).read(requests=True, typed=False):
        history.append(event)
        if type(event) is StepStarted:
            started[event.step] = event
            if event.kind == "model":
                (base, old), new = previous.get(event.role, (None, "")), dumps(event.request)
                event.request, previous[event.role] = [base, difference(old, new)], (event.step, new)
    finished = {event.step: event for event in history if type(event) is StepFinished}
    found, files = documents(runs, RunState.of(history)), files_of(history)
    if (size := sum(map(len, files.values()))) > MAX_FILE_BYTES:
        raise UsageError(
            f"The run's files have {size:,} bytes, and a page holds at most {MAX_FILE_BYTES:,}. "
            "Use --files for them, and --markdown for the rest."
        )
    is_small = size < _FORMATTED_BYTES
    return document(
        {
            "run": run_view(summary)
            | {"whole_usage": whole_usage(history, lambda name: Tail(runs.store, name).refresh())},
            "events": [view | {"event_id": id} for id, view in event_views(history)],
            "rendered": {id: node for id, node in enumerate(map(rendered, history), 1) if node},
            "steps": {step: step_view(event, finished.get(step)) for step, event in started.items()},
            "result": result_view(found),
            "documents": {name: _encoded(data) for name, data in found.items()},
            "files": [[name, len(data), _encoded(data), preview(name, data, is_small)] for name, data in files.items()],
        }
    )

"""Runs, events and steps as the JSON that the page and the HTTP API give."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

from rolebus import events
from rolebus.events import Event, RunStarted, StepFinished, StepStarted
from rolebus.runs.compare import Comparison, with_shared_usage
from rolebus.runs.summary import RunSummary
from rolebus.schema import Usage
from rolebus.serve.page.content import verdict
from rolebus.serve.page.markup import diff

# Prompts and replies are large, so they come with a step and not with the stream. The rest is the ledger's own.
_LEFT_OUT = {"request", "value", "key", "changes", "world", "post_id"}
# Each public event, with the fields that are shown as they are.
SHOWN: dict[type[Event], list[str]] = {
    kind: [field.name for field in dataclasses.fields(kind) if field.name not in _LEFT_OUT]
    for kind in (getattr(events, name) for name in events.__all__ if name != "Event")
} | {RunStarted: ["time", "round", "run_id", "idea"]}


def plain(value: Any) -> Any:
    """Strict JSON: a browser reads neither NaN nor a set."""
    if isinstance(value, BaseModel):
        value = value.__dict__
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in (sorted(value) if isinstance(value, set | frozenset) else value)]
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def dumps(value: Any) -> str:
    """ASCII, so that even a lone surrogate can be sent."""
    return json.dumps(value, separators=(",", ":"))


def _origin(forked_from: Any) -> dict[str, Any] | None:
    return {"run_id": forked_from[0], "round": forked_from[1]} if forked_from else None


def event_view(event: Event) -> dict[str, Any]:
    view = {"type": type(event).__name__} | {name: plain(getattr(event, name)) for name in SHOWN[type(event)]}
    if type(event) is RunStarted:
        about = (event.roles or {}).items()
        roles = [{"name": name, "actions": role["actions"], "watch": role["watch"]} for name, role in about]
        return view | {"roles": roles, "forked_from": _origin(event.forked_from)}
    return view | {"outcome": event.outcome, "verdict": verdict(event)} if type(event) is StepFinished else view


def event_views(history: list[Event], start: int = 0, end: int | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """The public events, each with its id: its place in the run, from 1."""
    for id, event in enumerate(history[start:end], start + 1):
        if type(event) in SHOWN:
            yield id, event_view(event)


def run_view(summary: RunSummary, messages: bool = False) -> dict[str, Any]:
    left_out = ("steps", "workspace", *(() if messages else ("messages",)))
    view = {name: plain(value) for name, value in summary.__dict__.items() if name not in left_out}
    return view | {"started": summary.started.timestamp(), "forked_from": _origin(summary.forked_from)}


def whole_usage(history: list[Event], read: Callable[[str], list[Event]]) -> dict[str, Any] | None:
    """For a fork, its usage with the rounds that it shares; None if that is not known."""
    steps, note = with_shared_usage(history, read) if getattr(history[0], "forked_from", None) else ([], "no fork")
    return None if note else plain(sum((step.usage for step in steps if step.usage), Usage()))


def step_view(started: StepStarted, finished: StepFinished | None) -> dict[str, Any]:
    """Without an end, `outcome` is null."""
    view = {name: getattr(started, name) for name in ("step", "parent", "round", "role", "kind", "name", "time")}
    ending = {
        name: getattr(finished, name, None) for name in ("duration_seconds", "outcome", "error", "usage", "value")
    }
    return {name: plain(value) for name, value in (view | {"request": started.request} | ending).items()}


def comparison_view(comparison: Comparison, rendered: bool) -> Any:
    """What `rolebus compare --json` gives; if `rendered`, with each diff as the page shows it."""
    diffs = [*(each.diff for each in comparison.differences), comparison.output_diff]
    return plain(comparison) | ({"rendered": [diff(text) if text else None for text in diffs]} if rendered else {})

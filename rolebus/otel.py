"""A run's events as OpenTelemetry spans, under the GenAI conventions."""

from __future__ import annotations

import contextlib
from typing import Any

from rolebus.events import (
    Event,
    RunResumed,
    RunStarted,
    RunStopped,
    StepFinished,
    StepStarted,
    ToolCalled,
    ToolReturned,
    TurnFinished,
    TurnStarted,
)
from rolebus.importing import needing_extra
from rolebus.schema import StopReason, as_text

with needing_extra("otel", "Tracing"):
    from opentelemetry import trace

__all__ = ["Tracing"]


class Tracing:
    """A hook that makes spans with this provider, or the global one. Only with `content` do they hold any text."""

    def __init__(self, tracer_provider: trace.TracerProvider | None = None, *, content: bool = False) -> None:
        self._tracer = trace.get_tracer("rolebus", tracer_provider=tracer_provider)
        self._content = content

    def for_one_run(self) -> _Spans:
        return _Spans(self._tracer, self._content)


def _text(value: Any) -> str:
    return as_text(value).encode(errors="replace").decode()


def _part(part: dict[str, Any]) -> dict[str, Any]:
    if part["type"] == "text":
        return {"type": "text", "content": part["text"]}
    if part["type"] != "image_url":
        return {"type": part["type"]}
    if not (url := part["image_url"]["url"]).startswith("data:"):
        return {"type": "uri", "modality": "image", "uri": url}
    # Without the bytes: every later prompt repeats them, and a collector refuses a batch of a few megabytes.
    return {"type": "blob", "modality": "image", "mime_type": url[5 : url.find(",")].partition(";")[0], "content": ""}


def _message(turn: dict[str, Any]) -> dict[str, Any]:
    role, content = turn["role"], turn.get("content")
    if role == "tool":
        parts = [{"type": "tool_call_response", "id": turn.get("tool_call_id"), "response": content}]
    elif isinstance(content, list):
        parts = list(map(_part, content))
    else:
        parts = [{"type": "text", "content": content}] if content else []
    for call in turn.get("tool_calls") or ():
        named = call.get("function", call)
        parts.append(
            {"type": "tool_call", "id": call.get("id"), "name": named["name"], "arguments": named.get("arguments")}
        )
    return {"role": role, "parts": parts}


class _Spans:
    def __init__(self, tracer: trace.Tracer, content: bool) -> None:
        self._tracer, self._content = tracer, content
        self._run: trace.Span = trace.INVALID_SPAN
        self._run_id = ""
        self._turns: dict[str, trace.Span] = {}
        self._steps: dict[int | None, trace.Span] = {}
        # The calls that models have asked for, until their steps begin.
        self._asked: list[ToolCalled] = []

    def context_for(self, work: str | int) -> contextlib.AbstractContextManager[object]:
        """Makes its span the current one, so that the spans of the user's code and libraries go below it."""
        span = self._turns.get(work) if isinstance(work, str) else self._steps.get(work)
        # A step on another thread can begin before its event is here. Its code stays in the span around it.
        if span is None:
            return contextlib.nullcontext()
        # The text of an error is content.
        return trace.use_span(span, record_exception=False, set_status_on_exception=False)

    def _start(
        self, event: Event, name: str, parent: trace.Span | None, given: dict[str, Any], client: bool = False
    ) -> trace.Span:
        """Without a parent, it joins the span that the caller of the run is in."""
        return self._tracer.start_span(
            _text(name),
            None if parent is None else trace.set_span_in_context(parent),
            trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL,
            {"gen_ai.conversation.id": self._run_id, "rolebus.round": event.round, **given},
            start_time=int(event.time * 1e9),
        )

    def _end(self, span: trace.Span, event: Event, kind: str | None = None, error: str | None = None) -> None:
        if kind is not None:
            span.set_attribute("error.type", kind)
            span.set_status(trace.StatusCode.ERROR, _text(error) if self._content and error else None)
        span.end(int(event.time * 1e9))

    def on_run_started(self, event: RunStarted | RunResumed) -> None:
        self._run_id = event.run_id
        self._run = self._start(event, "invoke_workflow", None, {"gen_ai.operation.name": "invoke_workflow"})

    on_run_resumed = on_run_started

    def on_turn_started(self, event: TurnStarted) -> None:
        self.on_turn_finished(event)
        given = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": _text(event.role)}
        self._turns[event.role] = self._start(event, f"invoke_agent {event.role}", self._run, given)

    def on_turn_finished(self, event: TurnStarted | TurnFinished) -> None:
        if (span := self._turns.pop(event.role, None)) is not None:
            self._end(span, event)

    def on_tool_called(self, event: ToolCalled) -> None:
        self._asked.append(event)

    def on_tool_returned(self, event: ToolReturned) -> None:
        self._asked = [call for call in self._asked if (call.role, call.id) != (event.role, event.id)]

    def _call_id(self, step: StepStarted) -> dict[str, str]:
        """Empty for a call that was asked for before the run was resumed."""
        for place, call in enumerate(self._asked):
            if (call.role, call.name, call.arguments) == (step.role, step.name, step.request["arguments"]):
                return {"gen_ai.tool.call.id": _text(self._asked.pop(place).id)}
        return {}

    def on_step_started(self, event: StepStarted) -> None:
        given: dict[str, Any] = {"gen_ai.agent.name": _text(event.role), "rolebus.step": event.step}
        operation = {"model": "chat", "tool": "execute_tool"}.get(event.kind)
        if event.kind == "model":
            # The conventions name the protocol here, whoever serves it.
            given |= {"gen_ai.request.model": event.name, "gen_ai.provider.name": "openai"}
            if self._content:
                given["gen_ai.input.messages"] = _text(list(map(_message, event.request["messages"])))
        elif event.kind == "tool":
            given |= {"gen_ai.tool.name": event.name, "gen_ai.tool.type": "function", **self._call_id(event)}
            given |= {"gen_ai.tool.call.arguments": _text(event.request["arguments"])} if self._content else {}
        given |= {"gen_ai.operation.name": operation} if operation else {}
        parent = self._steps.get(event.parent) or self._turns.get(event.role) or self._run
        name = f"{operation or event.kind} {event.name}"
        self._steps[event.step] = self._start(event, name, parent, given, client=event.kind == "model")

    def on_step_finished(self, event: StepFinished) -> None:
        span = self._steps.pop(event.step)
        if (usage := event.usage) is not None:
            span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
            span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
            if usage.cost is not None:
                span.set_attribute("rolebus.cost", usage.cost)
        if event.kind == "model":
            span.set_attribute("gen_ai.response.model", event.name)
        if self._content and event.value and event.kind == "model":
            finish = "tool_call" if event.value.get("calls") else "length" if event.value.get("cut") else "stop"
            reply = {"role": "assistant", "content": event.value.get("text"), "tool_calls": event.value.get("calls")}
            span.set_attribute("gen_ai.output.messages", _text([_message(reply) | {"finish_reason": finish}]))
        elif self._content and event.value and event.kind == "tool":
            span.set_attribute("gen_ai.tool.call.result", _text(event.value["text"]))
        kind = (event.error or "").removeprefix("Error: ").partition(":")[0]
        fault = kind if kind.isidentifier() else "_OTHER"
        self._end(span, event, fault if event.outcome == "failed" else None, event.error)

    def on_run_stopped(self, event: RunStopped) -> None:
        fault = str(event.stop_reason) if event.stop_reason in (StopReason.ERROR, StopReason.FAILED) else None
        for span in (*self._steps.values(), *self._turns.values()):
            self._end(span, event, fault)
        self._run.set_attribute("rolebus.stop_reason", str(event.stop_reason))
        self._end(self._run, event, fault, event.error)

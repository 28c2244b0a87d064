import asyncio
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import served_teams
from commands import rolebus
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from parts import role

from rolebus import Agent, RunFailed, Team
from rolebus.otel import Tracing
from rolebus.testing import ScriptedModel, ToolCall


@pytest.fixture
def traced():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter.get_finished_spans


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return [path(span) for span in spans]


async def look(word: str) -> str:
    """Looks."""
    await asyncio.sleep(0.01)
    return "otter"


@pytest.mark.parametrize("content", [False, True])
async def test_spans_nest_also_for_two_runs_at_once_and_hold_text_only_if_asked(traced, content):
    provider, spans = traced
    hook = Tracing(provider, content=content)

    async def solve(name):
        model = ScriptedModel([ToolCall("look", word="secret"), "otter"], usage=(7, 3))
        with provider.get_tracer("test").start_as_current_span(name):
            await Agent(name="Ann", tools=[look], llm=model, hooks=[hook]).solve("secret")

    await asyncio.gather(solve("one"), solve("two"))
    for name in ("one", "two"):
        loop = f"{name} > invoke_workflow > invoke_agent Ann > action Ann"
        assert [paths(spans()).count(f"{loop} > {end}") for end in ("chat scripted", "execute_tool look")] == [2, 1]
    chat = next(span for span in spans() if span.name == "chat scripted").attributes
    assert (chat["gen_ai.operation.name"], chat["gen_ai.usage.input_tokens"]) == ("chat", 7)
    everything = "".join(span.to_json() for span in spans())
    assert ("secret" in everything, "otter" in everything) == (content, content)


async def test_a_failure_ends_every_span_as_an_error(traced):
    provider, spans = traced
    with pytest.raises(RunFailed):
        await Team([role("A", "Work", body=lambda _: 1 / 0)], hooks=[Tracing(provider)]).run(idea="x")
    assert [span.attributes["error.type"] for span in spans()] == ["ZeroDivisionError", "error", "error"]


def test_a_command_exports_over_otlp_only_if_asked(monkeypatch):
    names = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            names.extend(span.name for span in sent.resource_spans[0].scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
        for asked in ("off", "on"):
            monkeypatch.setenv("ROLEBUS_OTEL", asked)
            rolebus("run", f"{served_teams.__file__}:pair", "go", "--rounds", 1)
        collector.shutdown()
    assert names == ["action Ping", "invoke_agent A", "invoke_workflow"]

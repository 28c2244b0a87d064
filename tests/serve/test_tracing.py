import asyncio
import json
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

from rolebus import Agent, Role, RunFailed, Team
from rolebus.otel import Tracing
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import Image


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


async def test_spans_of_the_users_own_code_go_below_its_tool_action_or_turn(traced):
    provider, spans = traced

    def own(name: str) -> str:
        with provider.get_tracer("test").start_as_current_span(name):
            return name

    async def slow(name: str) -> str:
        await asyncio.sleep(0.01)
        return own(name)

    class Ann(Role):
        async def _act(self):
            return own("in turn")

    async def work(_):
        calls = [ToolCall("slow", name="in task"), ToolCall("own", name="on thread")]
        await Agent(name="Cy", tools=[slow, own], llm=ScriptedModel([calls, "done"])).solve("x")
        return own("in action")

    await Team([Ann(name="Ann"), role("Bo", "Work", body=work)], hooks=[Tracing(provider)]).run(idea="x")
    assert {path.removeprefix("invoke_workflow > invoke_agent ") for path in paths(spans())} >= {
        "Ann > in turn",
        "Bo > action Work > in action",
        "Bo > action Work > action Cy > execute_tool slow > in task",
        "Bo > action Work > action Cy > execute_tool own > on thread",
    }


async def test_a_tools_result_has_the_id_of_its_call_and_an_image_is_a_typed_part(traced):
    provider, spans = traced

    def draw(n: int):
        return Image(bytes(900_000), "image/jpeg") if n else "blank"

    model = ScriptedModel([[ToolCall("draw", n=0), ToolCall("draw", n=1)], "done"])
    await Agent(tools=[draw], llm=model, hooks=[Tracing(provider, content=True)]).solve("x")
    last = [span for span in spans() if span.name == "chat scripted"][-1].attributes["gen_ai.input.messages"]
    *_, asked, blank, _, image = (message["parts"] for message in json.loads(last))
    assert blank == [{"type": "tool_call_response", "id": asked[0]["id"], "response": "blank"}]
    assert image == [{"type": "blob", "modality": "image", "mime_type": "image/jpeg", "content": ""}]
    ran = [span.attributes for span in spans() if span.name == "execute_tool draw"]
    assert {each["gen_ai.tool.call.id"]: each["gen_ai.tool.call.arguments"] for each in ran} == {
        call["id"]: call["arguments"] for call in asked
    }


@pytest.fixture
def export(monkeypatch):
    """Runs a command with these variables. Gives its stderr, and the service and name of each span that it sent."""
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            [sent] = ExportTraceServiceRequest.FromString(body).resource_spans
            [service] = [each.value.string_value for each in sent.resource.attributes if each.key == "service.name"]
            spans.extend((service, span.name) for span in sent.scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    def run(**variables):
        for name, value in {"ROLEBUS_OTEL": "on", **variables}.items():
            monkeypatch.setenv(name, value)
        return rolebus("run", f"{served_teams.__file__}:pair", "go", "--rounds", 1).stderr, spans

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
        yield run
        collector.shutdown()


@pytest.mark.parametrize(
    ("variables", "service"),
    [
        ({"ROLEBUS_OTEL": "off"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({}, "rolebus"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "tier=test,service.name=shop"}, "shop"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=shop", "OTEL_SERVICE_NAME": "till"}, "till"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, "rolebus"),
    ],
)
def test_a_command_exports_over_otlp_as_the_variables_say(export, variables, service):
    names = ["action Ping", "invoke_agent A", "invoke_workflow"] if service else []
    assert export(**variables)[1] == [(service, name) for name in names]


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_TRACES_EXPORTER", "zipkin")]
)
def test_a_way_of_export_that_a_command_lacks_is_refused(export, name, value):
    complaint, spans = export(**{name: value})
    assert f'{name} is "{value}"' in complaint and not spans

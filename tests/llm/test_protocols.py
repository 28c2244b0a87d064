"""Chat completions, Responses and Anthropic's Messages give the same runs."""

import json
import sys

import pytest
from loopback import Raw, refusal
from protocols import APIS, Said, answering
from pydantic import BaseModel, Field

from rolebus import Agent, Limits, ModelError, Price, UsageError
from rolebus.events import TextDelta, Thought
from rolebus.tools import Image

each_api = pytest.mark.parametrize("api", APIS)
each_way = pytest.mark.parametrize("stream", [False, True])
ADDING = Said("I add.", [("add", {"a": 2, "b": 3}), ("add", {"a": 1, "b": 1})], thought="Two sums.")


def add(a: int, b: int = 0) -> int:
    """Adds."""
    return a + b


class City(BaseModel):
    name: str
    size: int = Field(ge=1, description="In thousands")


def script(server, api, *replies):
    server.replies = [answering(api, reply) for reply in replies]


@each_api
@each_way
async def test_a_tool_loop_with_its_reasoning_and_its_cost(server, api, stream):
    script(server, api, ADDING, Said("5 and 2"))
    llm, seen = server.llm(api=api, stream=stream, price=Price(10, 100, cached=1), reasoning_effort="low"), []
    result = await Agent(system_prompt="Be brief.", tools=[add], llm=llm, hooks=[seen.append]).solve("Add.")
    usage = result.usage
    assert (result.output, usage.input_tokens, usage.output_tokens, usage.cached_tokens) == ("5 and 2", 2000, 100, 1200)
    assert usage.cost == pytest.approx(2 * (100 * 10 + 600 * 1 + 300 * 12.5 + 50 * 100) / 1e6)
    assert [event.text for event in seen if isinstance(event, Thought)] == ["Two sums."] and not result.warnings
    sent = json.dumps(server.requests[1])
    assert sent.count("Two sums.") == sent.count("I add.") == sent.count("Be brief.") == 1
    assert sent.count("call_add_0") == sent.count("call_add_1") == 2 and '"5"' in sent and '"low"' in sent
    assert api == "chat" or sent.index("SIGNED") < sent.index("I add.") < sent.index("call_add_0")


@each_api
async def test_text_is_shown_as_it_comes(server, api):
    script(server, api, Said("Good day"))
    events = Agent(llm=server.llm(api=api)).stream("Greet.")
    assert [event.text async for event in events if isinstance(event, TextDelta)] == ["Good", " day"]


@each_api
async def test_typed_output(server, api):
    script(server, api, Said('{"name": "Oslo", "size": 0}'), Said('{"name": "Oslo", "size": 7}'))
    assert await server.llm(api=api).aask("q", output=City) == City(name="Oslo", size=7)
    field = {"chat": "response_format", "responses": "text", "anthropic": "output_config"}[api]
    assert "In thousands" in str(server.requests[0][field])


async def test_a_dict_in_a_schema_is_not_turned_into_an_empty_object(server, logged):
    class Stock(BaseModel):
        counts: dict[str, int]

    def answer(request):
        closed = "output_config.format.schema: For 'object' type, 'additionalProperties' must be set to false"
        return refusal(closed) if "counts" in str(request.get("output_config")) else Said(replies.pop(0))

    replies = ['{"counts": {"a": 1}}'] * 2 + ['{"name": "Oslo", "size": 7}']
    server.default, llm = answering("anthropic", answer), server.llm(api="anthropic")
    assert [(await llm.aask("q", output=Stock)).counts for _ in range(2)] == [{"a": 1}] * 2
    await llm.aask("q", output=City)
    assert ["output_config" in request for request in server.requests] == [True, False, False, True]
    assert "{'type': 'integer'}" in str(server.requests[0]["output_config"]) and len(logged) == 1


@each_api
async def test_a_tools_image_is_sent(server, api):
    def look():
        return Image(b"png")

    script(server, api, Said(calls=[("look", {})]), Said("A cat."))
    assert (await Agent(tools=[look], llm=server.llm(api=api)).solve("Look.")).output == "A cat."
    assert "cG5n" in str(server.requests[1])


@each_api
@each_way
async def test_a_cut_reply_is_no_answer(server, api, stream):
    script(server, api, Said("First,", cut=True))
    with pytest.raises(ModelError, match="cut off"):
        await server.llm(api=api, stream=stream).aask("q")


async def test_a_reply_that_fills_its_cap_is_cut_whatever_its_status(server):
    script(server, "responses", Said("First,"))
    with pytest.raises(ModelError, match="cut off"):
        await server.llm(api="responses", max_tokens=50).aask("q")


@each_way
async def test_a_call_that_anthropic_has_cut_and_closed_does_not_run(server, stream):
    script(server, "anthropic", Said(calls=[("add", {"a": 2})], cut=True), Said("Sorry."))
    await Agent(tools=[add], llm=server.llm(api="anthropic", stream=stream)).solve("Add.")
    assert "cut off" in server.requests[1]["messages"][-1]["content"][0]["content"]


@each_api
async def test_a_stream_that_breaks_off_is_charged_and_asked_again(server, pauses, api):
    def half(request):
        return Raw(answering(api, Said("Good day"))(request).body[: 4 if api == "anthropic" else 2])

    server.replies = [half, answering(api, Said("Good day"))]
    result = await Agent(llm=server.llm(api=api, stream=True)).solve("Greet.")
    assert result.output == "Good day" and result.usage.output_tokens > 50


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ("responses", {"type": "error", "code": "server_error", "message": "Overloaded"}),
        ("responses", {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}}),
        ("chat", {"choices": [{"error": {"code": 502, "message": "Overloaded"}}]}),
    ],
)
async def test_an_error_inside_a_stream_is_retried_and_named(server, pauses, api, event):
    server.default = Raw([event])
    with pytest.raises(ModelError, match="Overloaded"):
        await server.llm(api=api, stream=True, max_retries=1).aask("q")
    assert len(server.requests) == 2


@each_api
async def test_a_run_resumes_with_its_reasoning_and_replays(server, api):
    def agent(**limits):
        return Agent(tools=[add], llm=server.llm(api=api), ledger="runs.db", limits=Limits(**limits))

    script(server, api, ADDING, Said("5 and 2"))
    assert (await agent(max_tokens=1000).solve("Add.", run_id="r")).stop_reason == "budget"
    assert (await agent(max_tokens=None).solve(run_id="r")).output == "5 and 2"
    assert (await agent().as_team().replay("r")).difference is None
    assert len(server.requests) == 2 and "Two sums." in str(server.requests[1])


@pytest.mark.parametrize(("first", "then"), [(a, b) for a in APIS for b in APIS if a != b])
async def test_a_fallback_on_another_protocol_gets_the_history_in_its_own_form(server, first, then):
    server.replies = [answering(first, ADDING), Raw("down", 503), answering(then, Said("5 and 2"))]
    llm = server.llm(api=first, max_retries=0, fallback=server.llm("spare", api=then))
    assert (await Agent(tools=[add], llm=llm).solve("Add.")).output == "5 and 2"
    assert "SIGNED" not in str(server.requests[2]) and "I add." in str(server.requests[2])


@pytest.mark.parametrize(
    "error",
    [
        refusal("Function tools with reasoning_effort are not supported here. To use them, use /v1/responses."),
        refusal("This model is only supported in v1/responses and not in v1/chat/completions.", 404),
    ],
)
async def test_a_server_that_says_to_use_responses_gets_it(server, error):
    server.replies = [error, answering("responses", ADDING), answering("responses", Said("5 and 2"))]
    result = await Agent(tools=[add], llm=server.llm(reasoning_effort="high")).solve("Add.")
    assert (result.output, result.warnings, server.paths[1:]) == ("5 and 2", [], ["/v1/responses"] * 2)
    assert server.requests[2]["reasoning"] == {"effort": "high"} and server.requests[2]["store"] is False
    server.replies = [error]
    with pytest.raises(Exception, match="v1/responses"):
        await Agent(tools=[add], llm=server.llm(api="chat", reasoning_effort="high")).solve("Add.")
    assert len(server.requests) == 4


async def test_what_a_model_says_while_it_works_is_no_part_of_its_answer(server):
    def message(phase, text):
        return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}

    server.replies = [Raw({"output": [message("commentary", "Let me see."), message("final_answer", "Blue.")]})]
    assert await server.llm(api="responses").aask("q") == "Blue."


def marked(request):
    turns = [{"content": request.get("system", [])}, *request["messages"]]
    return [place for place, turn in enumerate(turns) if any("cache_control" in block for block in turn["content"])]


async def test_anthropic_is_told_to_cache_what_the_next_request_begins_with(server):
    script(server, "anthropic", ADDING, Said(calls=[("add", {"a": 9})]), Said("Done."), Said("Hi."))
    llm = server.llm(api="anthropic")
    await Agent(system_prompt="Be brief.", tools=[add], llm=llm).solve("Add.")
    await llm.aask("A question that is asked once.")
    assert [*map(marked, server.requests)] == [[0, 1], [0, 1, 3], [0, 3, 5], []]


async def test_an_older_claude_gets_a_shorter_cap_and_a_budget_to_think_with(server, logged):
    def answer(request):
        if request["max_tokens"] > 4096:
            return refusal(f"max_tokens: {request['max_tokens']} > 4096, which is the maximum allowed")
        adaptive = request["thinking"]["type"] == "adaptive"
        return refusal("adaptive thinking is not supported on this model") if adaptive else Said("Hi.")

    server.default = answering("anthropic", answer)
    assert await server.llm(api="anthropic", reasoning_effort="high").aask("q") == "Hi."
    assert server.requests[-1]["thinking"] == {"type": "enabled", "budget_tokens": 3072} and not logged


async def test_a_stale_signature_costs_that_thought_and_no_later_one(server):
    def stale(request):
        return refusal("Invalid `signature` in `thinking` block") if "Two sums." in str(request) else replies.pop(0)

    replies = [ADDING, Said(calls=[("add", {"a": 9})], thought="One more."), Said("Done.")]
    server.default = answering("anthropic", stale)
    result = await Agent(tools=[add], llm=server.llm(api="anthropic")).solve("Add.")
    assert len(server.requests) == 4 and "One more." in str(server.requests[-1]) and len(result.warnings) == 1


async def test_the_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(UsageError, match="`anthropic` extra"):
        await server.llm(api="anthropic").aask("q")

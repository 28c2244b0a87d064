"""Servers that refuse, fail or stall as providers are documented or reported to."""

import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Raw, chunk, completion, refusal
from pydantic import BaseModel, Field
from strict import calling

from rolebus import LLM, Action, Agent, ModelError, Role, RunFailed
from rolebus.llm.providers import failures, refusals
from rolebus.llm.providers.wire import ServerError
from rolebus.llm.request import Hints, Request
from rolebus.tools import Image


class Verdict(BaseModel):
    score: int = Field(description="From 1 (worst) to 5 (best)")


def add(a: int) -> int:
    return a + 1


def results(request):
    return [turn for turn in request["messages"] if turn["role"] == "tool"]


async def solve(server, *tools, **settings):
    return await Agent(tools=tools or [add], llm=server.llm(**settings)).solve("Go.")


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        ({"temperature": 0.2}, "`temperature` is deprecated for this model."),
        ({"seed": 1}, "Unknown parameter: 'seed'."),
        ({"reasoning_effort": "low"}, "Unrecognized request argument supplied: reasoning_effort"),
        ({"stream": True}, "Your organization must be verified to stream this model."),
    ],
)
async def test_a_setting_is_dropped_on_an_explicit_refusal_and_told_once(server, logged, setting, error):
    [name] = setting
    server.default = lambda request: refusal(error) if name in request else "hi"
    llm = server.llm(**setting)
    assert [await llm.aask("q") for _ in range(2)] == ["hi", "hi"]
    assert len(server.requests) == 3 and len(logged) == 1 and name in logged[0]


@pytest.mark.parametrize(
    "error",
    [
        refusal("Invalid 'temperature': decimal above maximum value."),
        refusal("This model does not support effort level 'xhigh'. Supported levels: high, low."),
        refusal("Invalid schema for function 'add': 'tools[0].function.parameters' is not supported."),
        refusal("Invalid 'tools': array too long. Expected an array with maximum length 128."),
        Raw({"detail": [{"msg": "Field required", "input": "my context window does not support tools"}]}, 422),
        refusal("Unknown name \"const\" at 'tools[0].function_declarations[0].parameters'"),
        refusal("`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`"),
        Raw({"error": {"code": 400, "message": "No such option."}}),
        refusal("Busy.", 503, {"x-should-retry": "false"}),
    ],
)
async def test_other_errors_drop_nothing_and_are_not_sent_again(server, error):
    server.default = error
    with pytest.raises(RunFailed) as caught:
        await solve(server, temperature=9, reasoning_effort="xhigh")
    assert len(server.requests) == 1 and "as too long" not in str(caught.value)


@pytest.mark.parametrize(
    "error",
    [
        refusal("registry/library/small does not support tools"),
        refusal("No endpoints found that support tool use.", 404),
        refusal("tools param requires --jinja flag", 500),
        refusal('"auto" tool choice requires --enable-auto-tool-choice to be set'),
    ],
)
async def test_the_fall_to_prompted_tools_is_told(server, error):
    server.default = lambda request: error if "tools" in request else '{"answer": "done"}'
    result = await solve(server)
    assert result.output == "done" and sum("Tools go into the prompt" in text for text in result.warnings) == 1


async def test_a_crash_that_mentions_json_leaves_schemas_on(server, pauses):
    server.replies = [refusal("Failed to parse the JSON of a structured reply", 500), '{"score": 3}']
    await server.llm().aask("q", output=Verdict)
    assert "response_format" in server.requests[1]


async def test_a_schema_is_shown_to_a_model_whose_server_only_enforces_it(server):
    server.replies = ['{"score": 3}']
    await server.llm().aask("q", output=Verdict)
    assert "5 (best)" in str(server.requests[0]["messages"]) and "response_format" in server.requests[0]


async def test_one_refused_image_leaves_the_others_on(server):
    def draw(kind: str):
        return Image(kind.encode(), f"image/{kind}")

    def answer(request):
        if "image/gif" in str(request):
            return refusal("You uploaded an unsupported image. Please check its format.")
        kinds = ["png", "gif", "jpeg"][len(results(request)) :]
        return calling("draw", json.dumps({"kind": kinds[0]})) if kinds else "done"

    server.default = answer
    result = await solve(server, draw)
    last = str(server.requests[-1])
    assert "image/png" in last and "image/jpeg" in last and "the server refused" in last
    assert len(server.requests) == 5 and len(result.warnings) == 1


TOO_LONG = [
    refusal("This model's maximum prompt length is 131072 but the request contains 200000 tokens."),
    refusal("Range of input length should be [1, 30720]"),
    refusal("Your request exceeded model token limit: 8192"),
    refusal("prompt is too long: 213462 tokens > 200000 maximum"),
    refusal("The input token count (1200000) exceeds the maximum number of tokens allowed."),
    refusal("Please reduce the length of the messages or completion."),
    refusal("the request exceeds the available context size", 500),
    refusal("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000.", 429),
    refusal("Limit 6000, Requested 9000 on tokens per minute", 413),
    Raw({"error": {"code": "context_length_exceeded", "message": "Too much."}}),
]


@pytest.mark.parametrize("error", TOO_LONG)
async def test_each_wording_of_too_long_shrinks_the_history(server, error):
    server.default = lambda request: error if len(str(request)) > 2500 else "word " * 100
    talker = Role(actions=[Action(name="Talk", instruction="Go on.")], llm=server.llm(max_retries=0))
    for n in range(8):
        await talker.run(f"message {n}")
    assert len(server.requests) == 9


async def test_a_pause_can_be_in_the_body(server, pauses):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "8s"}]
    gemini = Raw(json.dumps([{"error": {"code": 429, "message": "Slow down.", "details": details}}]), 429)
    server.replies = [gemini, refusal("Too many tokens a minute. Please try again in 250ms.", 429), "hi"]
    assert (await server.llm().aask("q"), pauses) == ("hi", [8, 0.25])


async def test_a_server_that_wants_reasoning_on_every_turn_keeps_its_tools(server):
    def answer(request):
        if any(turn["role"] == "assistant" and "reasoning_content" not in turn for turn in request["messages"]):
            return refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
        return "3" if results(request) else calling("add", '{"a": 2}', reasoning_content="I add.")

    server.default = answer
    agent = Agent(tools=[add], llm=server.llm())
    await agent.solve("Add.", run_id="a")
    assert (await agent.solve(run_id="a", follow_up="Again.")).success
    assert server.requests[-1]["tools"] and "I add." in str(server.requests[-1])


async def test_a_signed_thought_that_came_in_pieces_goes_back_whole(server):
    def piece(**part):
        return {"choices": [{"delta": {"reasoning_details": [{"type": "reasoning.text", "index": 0, **part}]}}]}

    call = calling("add", '{"a": 2}').body["choices"][0]["message"]
    last = {"choices": [{"delta": call, "finish_reason": "tool_calls"}]}
    thoughts = [piece(text="Let"), piece(text=" me."), piece(signature="A"), piece(text="Yes.", signature="B")]
    server.replies = [Raw([*thoughts, last]), "3"]
    await solve(server, stream=True)
    sent = server.requests[1]["messages"][1]["reasoning_details"]
    assert [(each["text"], each["signature"]) for each in sent] == [("Let me.", "A"), ("Yes.", "B")]


async def test_a_model_with_nothing_to_add_after_a_result_is_asked_for_its_answer(server):
    server.replies = [calling("add", '{"a": 2}')]
    server.default = lambda request: "" if request["messages"][-1]["role"] == "tool" else "3"
    assert (await solve(server, max_retries=0)).output == "3"


async def test_a_call_that_the_server_rejects_goes_back_to_the_model_and_is_charged(server):
    written = '{"name": "add", "arguments": {"b": 3}}'
    server.replies = [refusal("missing properties: 'a'", code="tool_use_failed", failed_generation=written), "Sorry."]
    result = await solve(server)
    assert "missing properties" in results(server.requests[1])[0]["content"] and result.usage.output_tokens > 3


async def test_a_server_that_takes_no_user_turn_after_a_result_still_gets_the_words(server):
    def answer(request):
        roles = " ".join(turn["role"] for turn in request["messages"])
        if "tool user" in roles:
            return Raw({"message": "Unexpected role 'user' after role 'tool'"}, 400)
        return calling("add", '{"a": 2}') if len(results(request)) < 3 else "3"

    server.default = answer
    assert (await solve(server)).output == "3" and server.requests[-1]["messages"][-1]["role"] == "user"


@pytest.mark.parametrize(
    ("error", "wanted"),
    [
        ("Tool call id was same but must be a-z, A-Z, 0-9, with a length of 9.", lambda call: len(call["id"]) == 9),
        ("Function call is missing a thought_signature.", lambda call: "extra_content" in call),
    ],
)
async def test_calls_that_another_model_made_are_put_into_this_servers_form(server, error, wanted):
    server.replies = [calling("add", '{"a": 2}')]
    server.default = lambda request: "3" if wanted(request["messages"][1]["tool_calls"][0]) else refusal(error)
    assert (await solve(server)).output == "3"
    _, said, result = server.requests[-1]["messages"]
    assert said["tool_calls"][0]["id"] == result["tool_call_id"]


@pytest.mark.parametrize("finish", ["model_length", "insufficient_system_resource", "abort", "MAX_TOKENS", "SAFETY"])
async def test_a_reply_that_did_not_come_to_its_end_is_no_answer(server, finish):
    server.default = Raw(completion("First,", finish))
    with pytest.raises(ModelError):
        await server.llm(max_retries=0).aask("q")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [200, 502])
async def test_a_body_that_breaks_off_is_asked_for_again(server, pauses, stream, status):
    server.replies = [Raw([chunk("hal")], status, {"content-length": 9999, "connection": "close"}), "whole"]
    assert await server.llm(stream=stream).aask("q") == "whole"


@pytest.mark.parametrize("body", [lambda: completion("x" * 21_000_000), lambda: [chunk("x" * 1_000_000)] * 21])
async def test_a_huge_reply_is_refused_once(server, body):
    server.default = Raw(body := body())
    with pytest.raises(ModelError, match="larger than 20 MB"):
        await server.llm(stream=isinstance(body, list)).aask("q")
    assert len(server.requests) == 1


async def test_each_try_that_timed_out_is_charged(server, pauses):
    over = threading.Event()
    server.default = lambda request: over.wait(30) and "late"
    with pytest.raises(RunFailed, match="timed out") as caught:
        await Agent(llm=server.llm("gpt-4o", timeout_seconds=0.2, max_retries=1, max_tokens=70)).solve("Go.")
    over.set()
    assert caught.value.result.usage.output_tokens == 140 and caught.value.result.usage.cost > 0


async def test_a_query_stays_at_the_end_of_the_address(server):
    server.default = "ok"
    await LLM("m", f"{server.root}/openai/deployments/d?api-version=2024-10-21").aask("q")
    assert server.paths == ["/openai/deployments/d/chat/completions?api-version=2024-10-21"]


async def test_half_a_character_in_a_prompt_does_not_fail_the_request(server):
    server.default = "ok"
    await server.llm().aask([{"role": "user", "content": "caf\udce9.txt"}])
    assert server.requests[0]["messages"][0]["content"] == "caf\ufffd.txt"


async def test_a_prompted_answer_with_a_misread_backslash_is_asked_for_again(server):
    server.replies = [r'{"answer": "\frac{1}{2}"}', r'{"answer": "\\frac{1}{2}"}']
    assert (await solve(server, tool_calling="text")).output == r"\frac{1}{2}"


async def test_the_usage_beside_an_error_in_a_stream_is_charged(server):
    usage = {"prompt_tokens": 43, "completion_tokens": 10, "cost": 0.5}
    server.default = Raw(
        [chunk("A reply that is long enough to be estimated as more."), {"error": {"code": 400}, "usage": usage}]
    )
    with pytest.raises(RunFailed) as caught:
        await solve(server, stream=True)
    assert (caught.value.result.usage.total_tokens, caught.value.result.usage.cost) == (53, 0.5)


async def test_a_rejected_reply_is_never_the_answer(server, pauses):
    server.replies = [refusal("Tool choice is none, but model called a tool", failed_generation='{"name": "x"}'), "hi"]
    assert await server.llm().aask("q") == "hi"


async def test_a_response_that_is_incomplete_for_any_reason_is_no_answer(server):
    message = {"type": "message", "content": [{"type": "output_text", "text": "First,"}]}
    server.default = Raw({"status": "incomplete", "incomplete_details": {"reason": "steered"}, "output": [message]})
    with pytest.raises(ModelError, match="steered"):
        await server.llm(api="responses", max_retries=0).aask("q")


@pytest.mark.parametrize(
    ("error", "kept"),
    [
        ("Too many images provided. This model supports up to 2 images", ["c", "d"]),
        ("Your input image may contain content that is not allowed by our content safety system.", ["a", "b", "d"]),
    ],
)
async def test_an_error_about_some_images_leaves_out_those(server, error, kept):
    def draw(kind: str):
        return Image(b"x", f"image/{kind}")

    def answer(request):
        if str(request).count("data:image") > 2 if "many" in error else "image/c" in str(request):
            return refusal(error)
        kinds = "abcd"[len(results(request)) :]
        return calling("draw", json.dumps({"kind": kinds[0]})) if kinds else "done"

    server.default = answer
    await solve(server, draw)
    assert [kind for kind in "abcd" if f"image/{kind}" in str(server.requests[-1])] == kept


@pytest.mark.parametrize("error", ["The system is temporarily unavailable", "Unknown error while reading stream"])
async def test_a_passing_failure_teaches_nothing(server, pauses, error):
    server.replies = [refusal(error, 500), "hi"]
    await server.llm(stream=True).aask("q", ["Be brief."])
    assert server.requests[0] == server.requests[1]


async def test_another_servers_signature_on_a_call_is_left_out_when_refused(server):
    signed = calling("add", '{"a": 2}')
    signed.body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = {"google": {}}
    server.replies = [signed]
    server.default = lambda r: refusal("property 'extra_content' is unsupported") if "google" in str(r) else "3"
    assert (await solve(server)).output == "3"


async def test_openai_gets_a_strict_schema_where_that_changes_nothing_and_items_for_a_tuple(server):
    class Loose(BaseModel):
        note: str = ""

    def move(to: tuple[float, float]):
        return to

    server.replies, llm = ['{"score": 3}', "{}", "ok"], server.llm(provider="openai")
    await llm.aask("q", output=Verdict), await llm.aask("q", output=Loose), await solve(server, move)
    strict, loose = (request["response_format"]["json_schema"] for request in server.requests[:2])
    assert (strict["strict"], strict["schema"]["additionalProperties"], "strict" in loose) == (True, False, False)
    assert "items" in server.requests[2]["tools"][0]["function"]["parameters"]["properties"]["to"]


WORDS = st.sampled_from(["image", "not supported", "signature", "schema", "invalid", "system", "content", "null", "{"])


@given(st.lists(WORDS | st.text(max_size=4)).map(" ".join), st.sampled_from([400, 429, 500]))
def test_no_error_takes_the_users_words_out_of_a_request(text, status):
    image = {"type": "image_url", "image_url": {"url": "data:"}}
    turns = [
        {"role": "system", "content": "RULE"},
        {"role": "user", "content": [{"type": "text", "text": "TASK"}, image]},
    ]
    request = Request(turns, {"type": "object"}, Hints(), {"temperature": 0})
    message = failures.message_of(ServerError(status, text))
    quirks = {name for names, _ in refusals.named_in(message, request, set()) for name in names}
    sent = str(refusals.adapted(request, quirks).messages)
    assert "RULE" in sent and "TASK" in sent

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Raw, chunk, completion
from pydantic import BaseModel
from strict import calling, strictly

from rolebus import Agent
from rolebus.agent import delegate
from rolebus.llm.calls import Fragments, written_calls
from rolebus.tools import Image

CASES = json.loads((Path(__file__).parent.parent / "fixtures/wire.json").read_text())["cases"]


class Address(BaseModel):
    city: str


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    async def add(x: int):
        ran.append(["add", x])

    async def now():
        ran.append(["now", None])

    async def ship(to: Address):
        ran.append(["ship", to.city])

    return [add, now, ship]


def streamed(reply):
    """The same reply as a stream of one piece for each part."""
    if "choices" not in reply.get("json", {}):
        return reply if "status" in reply or "sse" in reply else {"sse": [reply["json"]]}
    choice = reply["json"]["choices"][0]
    pieces = [{"choices": [{"delta": {key: value}}]} for key, value in choice["message"].items()]
    return {"sse": [*pieces, chunk(finish=choice["finish_reason"]), "[DONE]"]}


@pytest.mark.parametrize(
    ("case", "stream"),
    [pytest.param(c, s, id=f"{c['name']}-{s}") for c in CASES for s in sorted({c["stream"], True})],
)
async def test_each_reply_shape_gives_the_right_result(server, tools, ran, case, stream):
    replies = [streamed(reply) if stream else reply for reply in case["replies"]]
    server.replies = [
        strictly(Raw(r.get("sse") or r["json"], r.get("status", 200), r.get("headers", {}))) for r in replies
    ]
    result = await Agent(tools=tools, llm=server.llm(stream=stream)).solve("go")
    assert (ran, result.output, server.replies) == (case["calls"], case["output"], [])
    assert [result.usage.input_tokens, result.usage.output_tokens] == case.get("tokens") or "tokens" not in case
    assert case.get("resent", "") in json.dumps(server.requests[-1])


ADD = '{"name": "add", "arguments": {"x": 1}}'


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        (f"Let me add.\n<tool_call>\n{ADD}\n</tool_call>\n<tool_call>{ADD}</tool_call>", 2),
        (f"```json\n{ADD}\n```", 1),
        (f"[TOOL_CALLS][{ADD}, {ADD}]", 2),
        (ADD.replace("arguments", "parameters"), 1),
        ('<tool_call>{"name": "add", "arguments": {"x": 1', 0),
        (calling("add", "", "length"), 0),
        (calling("now", "", "length"), 0),
        (calling("add", "[1]"), 0),
        (calling("add", '{"x": "one"}'), 0),
        (calling("add", '{"x": 1, "y": 2}'), 0),
        (calling("ad", '{"x": 1}'), 0),
    ],
)
async def test_other_shapes_of_those_kinds(server, tools, ran, reply, calls):
    server.replies = [reply, strictly(reply), strictly("done")]
    result = await Agent(tools=tools, llm=server.llm()).solve("go")
    assert (ran, result.output) == ([["add", 1]] * calls * 2, "done")
    assert calls or server.requests[1]["messages"][-1]["content"].startswith("Error: ")


@given(
    st.lists(st.dictionaries(st.text(max_size=3), st.text(max_size=5), max_size=2), min_size=1, max_size=3), st.data()
)
def test_calls_survive_any_split_and_any_style_of_index_and_id(calls, data):
    index = data.draw(st.sampled_from([lambda n: {"index": n}, lambda n: {"index": 0}, lambda n: {}]))
    first_id = data.draw(st.sampled_from([lambda n: f"id{n}", lambda n: "", lambda n: "same"]))
    later_id = data.draw(st.sampled_from([lambda n: None, lambda n: "", first_id]))
    fragments = Fragments()
    for n, arguments in enumerate(calls):
        text = json.dumps(arguments)
        at = data.draw(st.integers(1, len(text)))
        fragments.add({**index(n), "id": first_id(n), "function": {"name": "f", "arguments": text[:at]}}, whole=False)
        fragments.add({**index(n), "id": later_id(n), "function": {"arguments": text[at:]}}, whole=False)
    assert [call["arguments"] for call in fragments.calls(cut=False)] == calls


@given(
    st.lists(st.sampled_from([ADD, "<tool_call>", "</tool_call>", "```", "\n", "[", "]", "{", "word "])).map("".join)
)
def test_any_text_is_calls_or_stays_text(text):
    left, calls = written_calls(text, {"add"})
    assert calls or left == text
    assert written_calls(f"You could send {text}".replace("\n", " "), {"add"})[1] == []


def has_null(request):
    return any(turn["content"] is None for turn in request["messages"])


REFUSALS = {
    "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.": lambda r: "max_tokens" in r,
    "Unsupported value: 'temperature' does not support 0 with this model.": lambda r: "temperature" in r,
    "messages[1].content: expected a string, got null": has_null,
    "Extra inputs are not permitted: reasoning_content": lambda r: "reasoning_content" in str(r),
    "System role not supported": lambda r: r["messages"][0]["role"] == "system",
    "This model does not take image input": lambda r: "image_url" in str(r),
}


@pytest.mark.parametrize("error", REFUSALS)
async def test_a_refused_form_is_adapted_once_and_remembered(server, error):
    refused = []

    def answer(request):
        if REFUSALS[error](request):
            refused.append(request)
            return Raw({"error": {"message": error}}, 400)
        return (
            "done"
            if any(t["role"] == "tool" for t in request["messages"])
            else calling("look", "{}", reasoning_content="r")
        )

    def look():
        return Image(b"png")

    server.default = answer
    agent = Agent(system_prompt="Be brief.", tools=[look], llm=server.llm(max_tokens=9, temperature=0))
    assert [(await agent.solve("go")).output for _ in range(2)] == ["done", "done"]
    assert len(refused) == 1 and "Be brief." in str(server.requests[-1])


async def test_a_server_without_tools_gets_them_in_the_prompt_under_a_schema(server, tools, ran):
    moves = ['{"tool": "ship", "arguments": {"to": {"city": "Oslo"}}}', '{"answer": "done"}']
    refusal = Raw({"error": {"message": "this model does not support tools"}}, 400)
    server.default = lambda request: refusal if "tools" in request else moves.pop(0)
    result = await Agent(tools=tools, llm=server.llm()).solve("go")
    last = server.requests[-1]
    assert (ran, result.output, len(server.requests)) == ([["ship", "Oslo"]], "done", 3)
    assert [turn["role"] for turn in last["messages"]] == ["system", "user", "assistant", "user"]
    schema = last["response_format"]["json_schema"]["schema"]
    assert schema["anyOf"][2]["properties"]["arguments"]["properties"]["to"] == {"$ref": "#/$defs/ship_Address"}
    assert "ship_Address" in schema["$defs"] and "add(x: integer)" in last["messages"][0]["content"]


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        ('{"thought": "x", "tool": "now"}', [["now", None]]),
        ('I will add.\n```json\n{"tool": "add", "arguments": {"x": 1}}\n```', [["add", 1]]),
        (f"<tool_call>{ADD}</tool_call>\nAdded it.", [["add", 1]]),
        ('```json\n{\n  "tool": "add",\n  "arguments": {"x": }\n}\n```', []),
        (Raw(completion('{"tool": "add", "arguments": {"x": 1', "length")), []),
    ],
)
async def test_a_written_call_is_never_taken_for_the_answer(server, tools, ran, reply, calls):
    server.replies = [reply, "done"]
    result = await Agent(tools=tools, llm=server.llm(tool_calling="text")).solve("go")
    assert (ran, result.output) == (calls, "done")


async def test_a_server_that_drops_part_of_a_request_in_silence_is_reported(server, tools):
    server.replies = [Raw(completion("made up", usage={"prompt_tokens": 9, "completion_tokens": 2}))]
    assert "far fewer input tokens" in (await Agent(tools=tools, llm=server.llm()).solve("go")).warnings[0]


async def test_generation_settings_are_sent_only_if_set_and_reach_a_child(server):
    server.replies = [calling("delegate", '{"task": "sub"}'), "child", "parent"]
    settings = {"temperature": 0.2, "seed": 1, "reasoning_effort": "low", "prompt_cache_key": "k"}
    await Agent(tools=[delegate], llm=server.llm(**settings, extra_body={"speculative.n_max": 4})).solve("go")
    child = server.requests[1]
    assert child == {
        "model": "test-model",
        "messages": [{"role": "user", "content": "sub"}],
        **settings,
        "speculative.n_max": 4,
    }

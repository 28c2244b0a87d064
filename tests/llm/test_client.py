import asyncio
import email.utils
import socket
import sys
import threading
import time
import traceback

import pytest
from loopback import Raw, chunk, completion
from parts import Ask, role
from pydantic import BaseModel
from strict import calling

from rolebus import LLM, Action, Agent, Limits, ModelError, Price, Role, RunFailed, Team, UsageError
from rolebus.llm.providers.embedded import server as local
from rolebus.llm.request import Hints, Request


class City(BaseModel):
    name: str
    size: int


async def run(llm, **options):
    return await Team([Role(name="A", actions=[Ask])], llm=llm, **options).run(idea="q")


async def test_only_what_the_user_set_is_sent(server):
    server.default = "ok"
    assert await server.llm().aask("hi") == "ok"
    await server.llm(temperature=0, seed=1, max_tokens=9, extra_body={"top_k": 2}).aask("hi", ["Be brief."])
    assert server.requests[0] == {"model": "test-model", "messages": [{"role": "user", "content": "hi"}]}
    assert server.requests[1] == {
        "model": "test-model",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}],
        "temperature": 0,
        "seed": 1,
        "max_tokens": 9,
        "top_k": 2,
    }


async def test_the_actions_model_beats_the_roles_then_the_teams_then_the_environments(server, monkeypatch):
    server.default = lambda request: f"{request['model']} {request.get('temperature')}"
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ROLEBUS_MODEL", "env")
    roles = [
        Role(name="A", actions=[Ask(llm="action")], llm="role"),
        Role(name="B", actions=[Ask], llm="role"),
        Role(name="C", actions=[Ask], llm=LLM(temperature=0.5)),
    ]
    result = await Team(roles, llm="team").run(idea="q")
    assert [message.content for message in result.messages[1:]] == ["action None", "role None", "team 0.5"]
    assert await Ask().run("q") == "env None"


async def test_no_model_shows_both_ways_and_no_key_is_named(monkeypatch):
    with pytest.raises(UsageError, match="OPENAI_API_KEY"):
        await LLM("gpt-4o").aask("q")
    monkeypatch.delenv("ROLEBUS_MODEL")
    monkeypatch.setattr(local, "installed", lambda: False)
    with pytest.raises(UsageError, match=r"ROLEBUS_MODEL.*`local` extra"):
        await Ask().run("q")


async def test_typed_output_uses_a_schema_and_asks_again(server):
    server.replies = ['{"name": "Oslo", "size": "big"}', '{"name": "Oslo", "size": 7}']
    assert await server.llm().aask("q", output=City) == City(name="Oslo", size=7)
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == City.model_json_schema()
    assert "size: Input should be a valid integer" in server.requests[1]["messages"][-1]["content"]
    server.default = "I would rather not."
    with pytest.raises(ModelError, match="no usable reply in 3 tries: it holds no complete JSON"):
        await server.llm().aask("q", output=City)


async def test_a_server_without_schemas_gets_it_in_the_prompt_from_then_on(server):
    refusal = Raw({"error": {"message": "This response_format type is unavailable now"}}, 400)
    server.default = lambda request: refusal if "response_format" in request else '{"name": "Oslo", "size": 7}'
    llm = server.llm()
    for _ in range(2):
        assert (await llm.aask("q", output=City)).size == 7
    assert ["response_format" in request for request in server.requests] == [True, False, False]
    assert '"size":{"type":"integer"}' in server.requests[2]["messages"][0]["content"]


async def test_retries_honour_retry_after(server, pauses):
    date = email.utils.formatdate(time.time() + 100, usegmt=True)
    headers = [{"retry-after": "7"}, {"retry-after-ms": "250"}, {"retry-after": date}, {"retry-after": "soon"}]
    server.replies = [*(Raw("busy", 429, header) for header in headers), "ok"]
    assert await server.llm(max_retries=4).aask("q") == "ok"
    assert pauses[:2] == [7, 0.25] and 50 < pauses[2] <= 100 and 2 <= pauses[3] <= 4
    server.replies = [Raw("busy", 429, {"retry-after": "86400"})]
    with pytest.raises(ModelError, match="pause of 86400 seconds"):
        await server.llm().aask("q")


BROKEN = {
    "was empty": Raw(completion("")),
    "reply was empty": Raw(completion("<think>hm</think>")),
    "overloaded": Raw({"error": {"message": "overloaded"}}),
    "not a chat completion": Raw("<html>"),
    "answered 503": Raw("down", 503),
}


@pytest.mark.parametrize("cause", BROKEN)
async def test_no_answer_is_retried_and_then_named(server, pauses, cause):
    server.replies = [BROKEN[cause], "ok"]
    assert await server.llm().aask("q") == "ok"
    server.default = BROKEN[cause]
    with pytest.raises(ModelError, match=cause):
        await server.llm(max_retries=2).aask("q")
    assert len(server.requests) == 5


async def test_a_stream_that_breaks_off_is_retried_and_empty_replies_are_charged(server, pauses):
    server.replies = [Raw([chunk("hal")]), Raw([chunk("hal"), {"error": {"message": "lost"}}]), "whole"]
    assert await server.llm(stream=True).aask("q") == "whole"
    server.replies = [Raw(completion(None)), Raw(completion("ok"))]
    assert (await run(server.llm(stream=True))).usage.total_tokens == 20


async def test_a_filtered_reply_is_not_paid_for_again(server):
    server.default = Raw(completion("half", "content_filter"))
    with pytest.raises(ModelError, match="content_filter"):
        await server.llm().aask("q")
    assert len(server.requests) == 1


async def test_a_fallback_gets_no_prompt_that_it_would_cut(server):
    with pytest.raises(ModelError, match="too long for the fallback"):
        await server.llm(fallback=server.llm("small", context_window=10)).aask("word " * 50)


async def test_a_cut_reply_is_an_error_that_names_the_cap(server):
    server.default = Raw(completion("half a sent", "length"))
    with pytest.raises(RunFailed, match=r"cut off .* raise LLM\(max_tokens") as caught:
        await run(server.llm(max_tokens=3))
    assert (len(caught.value.result.messages), caught.value.result.usage.output_tokens) == (1, 3)


async def test_a_plain_404_shows_the_url_the_status_and_a_hint(server):
    with pytest.raises(ModelError, match=rf"{server.root}/chat/completions answered 404: 404 page not found.*/v1"):
        await LLM("m", base_url=server.root).aask("q")


async def test_a_server_that_is_down_or_silent_is_named(pauses):
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for listener, cause in ((silent, "timed out"), (closed, "cannot be reached")):
            llm = LLM("m", f"http://127.0.0.1:{listener.getsockname()[1]}/v1", timeout_seconds=0.05, max_retries=1)
            with pytest.raises(ModelError, match=cause):
                await llm.aask("q")


async def test_the_key_is_sent_and_appears_nowhere_else(server, logged, pauses):
    key = "-".join(["sk", "very", "secret"])
    server.replies = [Raw(f"busy for {key}", 429), Raw({"error": {"message": f"Incorrect key {key}"}}, 401)]
    seen, llm = [], server.llm(api_key=key)
    with pytest.raises(RunFailed, match="Check the API key") as caught:
        await run(llm, hooks=[seen.append])
    assert server.headers[0]["authorization"] == f"Bearer {key}"
    shown = [seen, logged, llm, Role(llm=llm).model_dump(), traceback.format_exception(caught.value)]
    assert key not in repr(shown) + caught.value.result.model_dump_json()


async def test_concurrency_is_capped(server):
    inside, peak, trio = [], [], threading.Barrier(3, timeout=20)

    def reply(_):
        inside.append(1)
        trio.wait()
        time.sleep(0.02)
        peak.append(len(inside))
        trio.wait()
        inside.pop()
        return "ok"

    server.default = reply
    llm = server.llm(max_concurrency=3)
    await asyncio.gather(*(llm.aask("q") for _ in range(9)))
    assert max(peak) == 3


async def test_a_fallback_answers_at_its_own_price(server):
    server.default = lambda request: Raw("down", 500) if request["model"] == "main" else "spare speaking"
    result = await run(server.llm("main", max_retries=0, fallback=server.llm("spare", price=Price(1e6, 0))))
    assert (result.output, result.usage.cost, result.steps[0].name) == ("spare speaking", 7, "spare")


@pytest.mark.parametrize(
    ("price", "cost"), [(Price(10, 0, cached=1), 0.0019), (None, (100 * 2.5 + 900 * 1.25 + 2 * 10) / 1e6)]
)
async def test_cached_tokens_cost_their_own_rate_by_the_requested_model(server, price, cost):
    usage = {"prompt_tokens": 1000, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 900}}
    server.replies = [Raw({**completion("ok", usage=usage), "model": "gpt-4o-mini"})]
    assert (await run(server.llm("gpt-4o", price=price))).usage.cost == pytest.approx(cost)


@pytest.mark.parametrize("model", ["home-made", "deepseek-r1:7b"])
async def test_an_unknown_price_is_unknown_and_a_money_limit_stops_the_run(server, model):
    server.default = "ok"
    result = await run(server.llm(model))
    assert (result.usage.cost, result.usage.total_tokens) == (None, 10)
    result = await run(server.llm(model), investment=1)
    assert (result.stop_reason, len(server.requests)) == ("budget", 1)
    assert f'The price of "{model}" is unknown' in result.error


async def test_missing_token_counts_are_estimated_with_a_warning(server, logged):
    server.replies = [Raw({"choices": completion("some words here")["choices"]})]
    assert (await run(server.llm())).usage.output_tokens > 0
    assert "estimated" in logged[0]


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}, {"completion_tokens": 5}])
async def test_a_budget_holds_on_tool_calls_without_token_counts(server, usage):
    def look(n: int) -> str:
        return f"{n} " + "data " * 1000

    server.default = lambda _: Raw({**calling("look", f'{{"n": {len(server.requests)}}}').body, "usage": usage})
    result = await Agent(tools=[look], llm=server.llm(), limits=Limits(max_tokens=2000, max_iterations=50)).solve("go")
    assert result.stop_reason == "budget" and len(server.requests) <= 4
    assert all(s.usage.input_tokens > 0 and s.usage.output_tokens > 0 for s in result.steps if s.kind == "model")


def test_an_estimate_is_the_prompt_and_the_longest_reply():
    request = Request([{"role": "user", "content": "abc" * 99}], None, Hints(), {})
    usage = LLM("m", price=Price(1e6, 2e6), max_tokens=10).estimate(request)
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (100, 10, 120)
    usage = LLM("home-made").estimate(request)
    assert (usage.output_tokens, usage.cost) == (1000, None)


@pytest.mark.parametrize("shared", [False, True])
def test_a_sync_tool_can_ask_a_model_on_a_loop_of_its_own(server, shared):
    llm = server.llm()

    def summarise(text: str) -> str:
        return asyncio.run((llm if shared else server.llm()).aask(text))

    server.replies = [calling("summarise", '{"text": "t"}'), "short", "done"]
    result = Agent(tools=[summarise], llm=llm).solve_sync("x")
    assert (result.output, result.usage.total_tokens, len(server.ports)) == ("done", 30, 2)


@pytest.mark.parametrize("stream", [False, True])
async def test_five_frames_of_the_client_stand_under_a_request(server, monkeypatch, stream):
    import openai

    frames, post = [], openai.AsyncOpenAI.post

    def watched(*args, **kwargs):
        callers = traceback.walk_stack(sys._getframe())
        frames.extend(frame for frame, _ in callers if frame.f_globals["__name__"].startswith("rolebus.llm"))
        return post(*args, **kwargs)

    monkeypatch.setattr(openai.AsyncOpenAI, "post", watched)
    server.default = "ok"
    await run(server.llm(stream=stream))
    assert 0 < len(frames) <= 5


async def test_run_sync_works_in_a_running_loop(server):
    server.default = "ok"
    assert Team([Role(actions=[Ask])], llm=server.llm()).run_sync(idea="q").output == "ok"


def test_run_sync_works_three_times_with_one_model_and_keeps_its_connection_within_a_run(server):
    server.default = "ok"
    team = Team([Role(actions=[Ask, Ask], react_mode="by_order")], llm=server.llm())
    assert [team.run_sync(idea="q").output for _ in range(3)] == ["ok"] * 3
    assert (len(server.requests), len(server.ports)) == (6, 3)


async def test_two_peers_before_a_third_give_alternating_turns(server):
    server.default = "ok"
    third = Role(name="C", actions=[Action(name="Sum", instruction="Sum up.")], watch=["One", "Two"])
    await Team([role("A", "One"), role("B", "Two"), third], llm=server.llm()).run(idea="x")
    assert server.requests[0]["messages"] == [
        {"role": "system", "content": "You are C."},
        {"role": "user", "content": "x\n\nA: One(x)\n\nB: Two(x)\n\nSum up."},
    ]


@pytest.mark.parametrize("settings", [{"context_window": 1000}, {}])
async def test_a_long_history_fits_a_known_window_or_learns_it(server, settings):
    refusal = Raw({"error": {"message": "This model's maximum context length is 1000 tokens"}}, 400)
    server.default = lambda request: refusal if len(str(request["messages"])) > 4000 else "word " * 100
    talker = Role(actions=[Action(name="Talk", instruction="Go on.")], llm=server.llm(**settings))
    for n in range(20):
        await talker.run(f"message {n}")
    last = str(server.requests[-1]["messages"])
    assert "message 18" in last and "message 19" in last and "message 9" not in last
    assert len(server.requests) == (20 if settings else 21)
    with pytest.raises(ModelError, match="too long"):
        await talker.llm.aask("the user's own prompt is never cut " * 200)


async def test_a_run_replays_whose_window_shrank_in_the_middle_of_a_round(server):
    refusal = Raw({"error": {"message": "This model's maximum context length is 1000 tokens"}}, 400)
    server.default = lambda request: refusal if len(str(request["messages"])) > 3000 else "fine"

    def build():
        talker = Role(name="R", actions=[Action(name="Talk", instruction="Go on.")], each=True)
        return Team([talker], llm=server.llm(), ledger="runs.db")

    team = build()
    for text in ("z", "w " * 1200, "word " * 200):
        team.env.publish_message(text)
    result = await team.run(run_id="r")
    assert [step.success for step in result.steps if step.kind == "model"] == [True, True, False, True]
    assert (await build().replay("r")).difference is None


@pytest.mark.parametrize("setting", ["max_concurrency", "max_retries", "max_reasks", "timeout_seconds"])
def test_a_client_setting_without_a_model_is_refused_and_not_dropped(monkeypatch, setting):
    monkeypatch.delenv("ROLEBUS_MODEL")
    with pytest.raises(UsageError, match="belong to one model"):
        LLM(**{setting: 1})

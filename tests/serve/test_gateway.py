import asyncio
import signal
import threading
from pathlib import Path

import httpx2
import openai
import pytest
from commands import lines_of, until


def said(text):
    return [{"role": "user", "content": text}]


def client(server, kind=openai.OpenAI):
    return kind(base_url=f"{server.url}/v1", api_key=server.token)


def test_the_official_client_talks_to_a_team_streamed_and_not(serve, served):
    served.default = lambda request: request["messages"][-1]["content"]
    Path("greeter.pb").write_text('## Main\n### Steps\n- Return "Hello"\n')
    with client(serve("shouter", "pair", "greeter.pb")) as api:
        assert [model.id for model in api.models.list()] == ["shouter", "pair", "greeter"]
        ask = api.chat.completions.create
        whole = ask(model="shouter", messages=said("hi"), temperature=0)
        assert (whole.choices[0].message.content, whole.usage.total_tokens > 0) == ("HI", True)

        earlier = [
            {"role": "system", "content": "be"},
            {"role": "assistant", "content": [{"type": "text", "text": "a"}]},
        ]
        *chunks, last = ask(
            model="shouter", messages=earlier + said("b"), stream=True, stream_options={"include_usage": True}
        )
        assert (
            "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "SYSTEM: BE\n\nASSISTANT: A\n\nUSER: B"
        )
        assert (chunks[-1].choices[0].finish_reason, last.usage.total_tokens) == ("stop", whole.usage.total_tokens)

        assert ask(model="greeter", messages=said("hi")).choices[0].message.content == "Hello"
        assert ask(model="pair", messages=said("go")).choices[0].finish_reason == "length"
        with pytest.raises(openai.NotFoundError, match=r"Did you mean .*shouter"):
            ask(model="shoutr", messages=said("hi"))
        for odd in ({"n": 2}, {"messages": said([{"type": "image_url"}])}, {"messages": earlier}):
            with pytest.raises(openai.BadRequestError):
                ask(**{"model": "shouter", "messages": said("hi"), **odd})


async def test_100_requests_at_once_each_get_their_own_answer(serve):
    async with client(serve("holding"), openai.AsyncOpenAI) as api:

        async def ask(text, stream):
            answer = await api.chat.completions.create(model="holding", messages=said(text), stream=stream)
            if stream:
                return "".join([chunk.choices[0].delta.content or "" async for chunk in answer])
            return answer.choices[0].message.content

        asking = asyncio.gather(*(ask(f"n{n}", bool(n % 2)) for n in range(100)))
        await asyncio.to_thread(until, lambda: len(lines_of("held")) == 100)
        Path("go-on").touch()
        assert await asking == [f"n{n}" for n in range(100)]


def test_a_client_that_leaves_cancels_its_run_and_a_failure_is_not_repeated(serve):
    with client(server := serve("holding")) as api:
        ask = api.chat.completions.create
        with pytest.raises(openai.APITimeoutError):
            api.with_options(timeout=1, max_retries=0).chat.completions.create(model="holding", messages=said("a"))
        with ask(model="holding", messages=said("b"), stream=True) as stream:
            next(stream)
        until(lambda: [row["status"] for row in server.http.get("/api/runs").json()["data"]] == ["cancelled"] * 2)
        Path("go-on").touch()
        with pytest.raises(openai.InternalServerError, match="ZeroDivisionError"):
            ask(model="holding", messages=said("fail"))
        assert lines_of("held").count("fail") == 1
        with pytest.raises(openai.APIError, match="ZeroDivisionError"):
            list(ask(model="holding", messages=said("fail"), stream=True))


def resending(server, before_resend):
    """The official client, which times out on its first try."""

    def on_request(request):
        if request.headers["x-stainless-retry-count"] == "0":
            request.extensions["timeout"]["read"] = 1
        else:
            before_resend()

    return client(server).with_options(http_client=httpx2.Client(event_hooks={"request": [on_request]}))


def statuses(server):
    return [row["status"] for row in server.http.get("/api/runs").json()["data"]]


@pytest.mark.parametrize("ends_first", [False, True])
def test_a_request_that_the_client_sends_again_after_its_timeout_joins_its_run(serve, ends_first):
    server = serve("holding", "--max-runs", 1)

    def let_it_end():
        Path("go-on").touch()
        until(lambda: not ends_first or statuses(server) == ["completed"])

    with resending(server, let_it_end) as api:
        answer = api.chat.completions.with_raw_response.create(model="holding", messages=said("a"))
    assert (answer.retries_taken, answer.parse().choices[0].message.content) == (1, "a")
    assert (lines_of("held"), statuses(server)) == (["a"], ["completed"])


def test_a_stream_that_timed_out_before_its_run_began_is_joined_too(serve):
    server = serve("holding", "blocking")
    server.http.post("/api/runs", json={"target": "blocking", "idea": "x"})
    until(lambda: lines_of("held"))
    with resending(server, Path("go-on").touch) as api:
        chunks = api.chat.completions.create(model="holding", messages=said("a"), stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "a"
    assert (lines_of("held"), len(statuses(server))) == (["x", "a"], 2)


def test_a_server_that_was_held_up_and_reads_both_tries_at_once_makes_one_run(serve):
    server = serve("holding")
    Path("go-on").touch()
    server.process.send_signal(signal.SIGSTOP)
    waking = threading.Timer(0.3, server.process.send_signal, [signal.SIGCONT])
    with resending(server, waking.start) as api:
        assert api.chat.completions.create(model="holding", messages=said("a")).choices[0].message.content == "a"
    assert statuses(server) == ["completed"]


def test_only_a_resend_of_the_same_request_joins_a_run(serve):
    with client(serve("holding")) as api:
        with pytest.raises(openai.APITimeoutError):
            api.with_options(timeout=1, max_retries=0).chat.completions.create(model="holding", messages=said("a"))
        Path("go-on").touch()
        for text, attempt in ("a", "0"), ("b", "1"):
            headers = {"x-stainless-retry-count": attempt}
            api.chat.completions.create(model="holding", messages=said(text), extra_headers=headers)
    assert lines_of("held") == ["a", "a", "b"]

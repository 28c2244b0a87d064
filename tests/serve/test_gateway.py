import asyncio
from pathlib import Path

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

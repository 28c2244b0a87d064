import json
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai
import pytest
from local_model.host import TINY, Host

from rolebus.llm.providers.embedded.server import CONTEXT_WINDOW, SLOTS, Endpoint, _servers, serve
from rolebus.llm.providers.embedded.weights import parse

pytestmark = pytest.mark.model

FRANCE = {"role": "user", "content": "What is the capital of France?"}


@pytest.fixture
def endpoint(tiny_gguf: Path) -> Endpoint:
    return serve(f"local:{TINY}:Q8_0")


@pytest.fixture
def client(endpoint: Endpoint) -> Iterator[openai.OpenAI]:
    with openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key, max_retries=0, timeout=60) as client:
        yield client


def ask(client: openai.OpenAI, *messages: Any, max_tokens: int = 24, **options: Any) -> Any:
    return client.chat.completions.create(
        model="local", messages=messages, temperature=0, max_tokens=max_tokens, **options
    )


def text_of(chunks: Any) -> str:
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_it_streams_and_reports_usage(client: openai.OpenAI) -> None:
    chunks = list(ask(client, FRANCE, stream=True, stream_options={"include_usage": True}))
    assert "Paris" in text_of(chunks)
    assert chunks[-1].usage.prompt_tokens == 37


def test_a_schema_shapes_the_reply(client: openai.OpenAI) -> None:
    schema = {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"], "additionalProperties": False}
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object", **schema}}}
    assert json.loads(ask(client, FRANCE, response_format=shape).choices[0].message.content) == {"city": "Paris"}


def test_a_prefill_is_continued_and_repeated_only_without_streaming(client: openai.OpenAI) -> None:
    prefill = {"role": "assistant", "content": "The capital of France is"}
    assert ask(client, FRANCE, prefill, stop=["."]).choices[0].message.content == "The capital of France is Paris"
    assert text_of(ask(client, FRANCE, prefill, stop=["."], stream=True)) == " Paris"


def test_a_prompt_beyond_the_window_is_refused(client: openai.OpenAI) -> None:
    with pytest.raises(openai.BadRequestError, match=str(CONTEXT_WINDOW)):
        ask(client, {"role": "user", "content": "word " * CONTEXT_WINDOW})


def test_more_requests_than_slots_wait_their_turn(client: openai.OpenAI) -> None:
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: ask(client, FRANCE), range(SLOTS + 2)))
    assert all("Paris" in reply.choices[0].message.content for reply in replies)


def test_hanging_up_frees_the_slot(client: openai.OpenAI) -> None:
    # Left to run, this reply would hold the slot for minutes, and the next request would time out.
    with ask(client, FRANCE, stream=True, max_tokens=8000, extra_body={"ignore_eos": True}) as stream:
        next(stream)
    assert "Paris" in ask(client, FRANCE).choices[0].message.content


def test_it_is_on_loopback_behind_a_key_without_extras(endpoint: Endpoint) -> None:
    root = endpoint.base_url.removesuffix("/v1")
    key = {"Authorization": f"Bearer {endpoint.api_key}"}
    assert urlsplit(root).hostname == "127.0.0.1"
    assert httpx2.post(f"{root}/v1/chat/completions", json={"messages": [FRANCE]}).status_code == 401
    assert [httpx2.get(root + path, headers=key).status_code for path in ("/", "/slots")] == [404, 501]
    assert endpoint.api_key not in repr(endpoint)


def test_threads_share_one_server_and_a_dead_one_is_replaced(tiny_gguf: Path) -> None:
    with ThreadPoolExecutor() as pool:
        [first] = set(pool.map(serve, [str(tiny_gguf), f"local:{tiny_gguf}"] * 2))
    process = _servers[parse(str(tiny_gguf))]._process
    process.kill()
    process.wait()
    second = serve(str(tiny_gguf))
    assert second != first
    assert httpx2.get(f"{second.base_url}/models", headers={"Authorization": f"Bearer {second.api_key}"}).is_success
    _servers[parse(str(tiny_gguf))].stop()


def test_the_server_ends_when_its_host_is_killed(host: Host, tiny_gguf: Path) -> None:
    process = host.start(str(tiny_gguf))
    assert process.stdout
    port = urlsplit(process.stdout.readline().split()[0]).port
    process.kill()
    with pytest.raises(ConnectionError):
        for _ in range(600):
            socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.1)

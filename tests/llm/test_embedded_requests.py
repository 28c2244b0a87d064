"""What the embedded model is sent, seen by a loopback server that stands in for llama.cpp."""

import pytest
from loopback import Raw, completion

from rolebus import LLM, Agent
from rolebus.llm.asking import ask
from rolebus.llm.providers.embedded import server as embedded
from rolebus.llm.providers.endpoint import Endpoint
from rolebus.llm.request import Hints
from rolebus.llm.window import single


@pytest.fixture(autouse=True)
def _stand_in(server, monkeypatch):
    monkeypatch.setattr(embedded, "serve", lambda _: Endpoint(server.url, "made-up"))


async def test_a_reply_is_started_for_it_and_the_users_settings_beat_the_hints(server):
    server.replies = ["b"]
    assert await ask(LLM("local", seed=7), single("q"), [], str, Hints(start="a", stop="c")) == "abc"
    messages = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    settings = {"temperature": 0.3, "max_tokens": 1024, "seed": 7, "stop": ["c"]}
    assert server.requests == [{"model": "local", "messages": messages, **settings}]


async def test_a_reply_that_reaches_the_default_cap_is_asked_for_again(server):
    server.replies = [Raw(completion("on and on", "length")), "short"]
    assert await LLM("local").aask("q") == "short"


async def test_tools_go_in_the_prompt_and_a_repeated_call_leads_to_the_answer(server):
    def now() -> str:
        return "noon"

    server.replies = [*['{"tool": "now", "arguments": {}}'] * 2, "It is noon."]
    result = await Agent(tools=[now], llm="local").solve("What time is it?")
    assert (result.output, result.usage.cost) == ("It is noon.", 0)
    assert "tools" not in server.requests[0] and "Mia" in str(server.requests[0])
    assert "now {} gave: noon" in server.requests[2]["messages"][-1]["content"]

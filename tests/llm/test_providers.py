"""Which server, key, headers and proxy a model's name stands for."""

import asyncio
from pathlib import Path

import pytest
from loopback import Raw, Server, completion
from parts import Ask
from protocols import Said, answering
from strict import calling

from rolebus import LLM, Agent, ModelError, Role, Team, UsageError
from rolebus.llm.prices import Tokens
from rolebus.llm.providers import services

ROWS = [
    ("openai/gpt-5", "OPENAI_API_KEY", "https://api.openai.com/v1", "gpt-5"),
    ("anthropic/claude-sonnet-4-5", "ANTHROPIC_API_KEY", "https://api.anthropic.com", "claude-sonnet-4-5"),
    (
        "gemini/gemini-2.5-flash",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini-2.5-flash",
    ),
    ("deepseek/deepseek-chat", "DEEPSEEK_API_KEY", "https://api.deepseek.com", "deepseek-chat"),
    ("Mistral/mistral-large-latest", "MISTRAL_API_KEY", "https://api.mistral.ai/v1", "mistral-large-latest"),
    ("groq/openai/gpt-oss-120b", "GROQ_API_KEY", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
    ("openrouter/openai/gpt-5", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", "openai/gpt-5"),
]


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def other():
    with Server() as started:
        yield started


@pytest.mark.parametrize(("name", "variable", "url", "sent"), ROWS)
def test_a_provider_has_its_address_its_key_and_its_prices(monkeypatch, name, variable, url, sent):
    route = services.route(name, None, None, None)
    assert route[1:] == (url, sent) and LLM(name).usage_of(Tokens(1, 1)).cost > 0
    for _, others, *_ in ROWS:
        monkeypatch.setenv(others, others.lower())
    assert services.key_for(route, route.service.api, False) == variable.lower()
    monkeypatch.delenv(variable)
    with pytest.raises(UsageError, match=variable) as caught:
        LLM(name).check()
    assert ". " not in str(caught.value)


async def test_a_missing_key_stops_a_team_before_its_first_call(server):
    roles = [Role(name="A", actions=[Ask], llm=server.llm()), Role(name="B", actions=[Ask], llm="groq/m", watch=[Ask])]
    with pytest.raises(UsageError, match="GROQ_API_KEY"):
        await Team(roles).run(idea="q")
    assert not server.requests


def test_misspelt_choices_are_named():
    with pytest.raises(UsageError, match='Did you mean "anthropic"'):
        LLM("m", provider="antropic")
    with pytest.raises(UsageError, match='Did you mean "anthropic"'):
        LLM("antropic/m").check()
    with pytest.raises(UsageError, match="api is"):
        LLM("m", api="messages")
    with pytest.raises(UsageError, match="AZURE_OPENAI_ENDPOINT"):
        LLM("azure/m").check()


async def test_beside_a_base_url_a_name_is_sent_as_written(server, monkeypatch):
    server.default = "ok"
    monkeypatch.setenv("ANTHROPIC_API_KEY", "for-anthropic")
    await server.llm("anthropic/claude").aask("q")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    await LLM("anthropic/claude").aask("q")
    await LLM("mistral:7b").aask("q")
    assert [request["model"] for request in server.requests] == ["anthropic/claude"] * 2 + ["mistral:7b"]
    assert "for-anthropic" not in str([*map(dict, server.headers)])


async def test_anthropics_key_and_headers_go_only_to_its_own_server(server, other, monkeypatch):
    server.default = other.default = answering("anthropic", Said("ok"))
    variables = {"BASE_URL": server.root, "API_KEY": "own-key", "AUTH_TOKEN": "own-token", "CUSTOM_HEADERS": "X-A: own"}
    for name, value in variables.items():
        monkeypatch.setenv(f"ANTHROPIC_{name}", value)
    await LLM("anthropic/claude").aask("q")
    await other.llm("anthropic/claude", provider="anthropic").aask("q")
    assert (server.headers[0]["x-api-key"], server.headers[0]["x-a"]) == ("own-key", "own")
    assert "own" not in str([*other.headers[0].values()]).replace("unknown", "")
    assert server.paths == other.paths == ["/v1/messages"] and other.requests[0]["model"] == "claude"


async def test_openais_headers_go_only_to_its_own_server_and_replace_no_given_key(server, other, monkeypatch):
    server.default = other.default = "ok"
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer env\nX-A: b")
    for each in (server, other):
        await each.llm(api_key="given").aask("q")
    seen = [
        [*map(each.headers[0].get_all, ("authorization", "x-a", "openai-organization"))] for each in (server, other)
    ]
    assert seen == [[["Bearer given"], ["b"], ["org"]], [["Bearer given"], None, None]]


async def test_azure_by_its_variables(server, monkeypatch):
    server.default = "ok"
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.root}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "k")
    await LLM("azure/mine", max_tokens=5).aask("q")
    assert (server.paths, server.headers[0]["api-key"]) == (["/openai/v1/chat/completions"], "k")
    assert (server.requests[0]["model"], server.requests[0]["max_completion_tokens"]) == ("mine", 5)


async def test_a_rows_quirks_hold_from_the_first_request(server):
    def add(a: int) -> int:
        return a

    server.default = "ok"
    await server.llm(provider="mistral", seed=1, stream=True).aask("q")
    assert server.requests[0].keys() == {"model", "messages", "random_seed", "stream"}
    server.replies = [calling("add", '{"a": 1}')]
    await Agent(tools=[add], llm=server.llm("anthropic/claude", provider="openrouter")).solve("q")
    assert server.requests[-1]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("host", "url"),
    [("", "127.0.0.1:11434"), ("0.0.0.0", "127.0.0.1:11434"), (":8", "127.0.0.1:8"), ("http://box:8/", "box:8")],
)
def test_ollama_host_as_people_set_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert services.route("ollama/qwen3:8b", None, None, None)[1:] == (f"http://{url}/v1", "qwen3:8b")


async def test_headers_are_sent_and_kept_out_of_errors_and_the_ledger(server):
    server.default = Raw("bad made-up-pass", 401)
    llm = server.llm(headers={"authorization": "Token made-up-pass", "X-Team": "search"})
    with pytest.raises(Exception, match=r"bad \[key\]"):
        await Agent(llm=llm, ledger="runs.db").solve("q")
    assert (server.headers[0].get_all("authorization"), server.headers[0]["x-team"]) == (
        ["Token made-up-pass"],
        "search",
    )
    assert not any(b"made-up-pass" in path.read_bytes() for path in Path().glob("runs.db*"))
    with pytest.raises(UsageError, match="line end"):
        await server.llm(headers={"X-Team": "a\r\nb: c"}).aask("q")


async def test_a_redirect_is_followed_only_on_the_same_server(server, other):
    server.replies = [Raw("", 307, {"location": f"{each.url}/chat/completions"}) for each in (server, other)]
    with pytest.raises(ModelError, match="redirects"):
        await server.llm(headers={"X-Key": "k"}).aask("q")
    assert (len(server.requests), other.requests) == (2, [])


async def test_requests_and_their_retries_are_spaced_by_the_rate(server, pauses):
    server.replies, server.default = [Raw("busy", 429, {"retry-after": "0"})], "ok"
    llm = server.llm(requests_per_minute=1)
    await asyncio.gather(llm.aask("q"), llm.aask("q"))
    assert [round(pause / 60) for pause in pauses] == [1, 2]


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
async def test_a_proxy_is_used_but_not_for_loopback(server, other, monkeypatch, variable):
    server.default, other.default = "direct", Raw(completion("by proxy"))
    monkeypatch.setenv("all_proxy" if variable == "http_proxy" else "ftp_proxy", "socks://127.0.0.1:1")
    monkeypatch.setenv(variable, other.root)
    assert await server.llm().aask("q") == "direct"
    assert await LLM("m", "http://model.invalid/v1").aask("q") == "by proxy"
    assert other.paths == ["http://model.invalid/v1/chat/completions"]


@pytest.mark.parametrize("scheme", ["http", "socks", "socks4"])
async def test_a_proxy_that_fails_is_named_without_its_password(monkeypatch, scheme):
    with Server() as gone:
        monkeypatch.setenv("ALL_PROXY", gone.root.replace("http://", f"{scheme}://me:made-up-pass@"))
    with pytest.raises((ModelError, UsageError), match="proxy") as caught:
        await LLM("m", "http://model.invalid/v1", max_retries=0).aask("q")
    assert "made-up-pass" not in str(caught.value)

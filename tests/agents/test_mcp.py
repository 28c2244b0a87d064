import subprocess
import sys
from pathlib import Path

import pytest
from commands import lines_of
from services import ROOT, Service, free_port

from rolebus import Agent, RunFailed
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import McpServer

QUIRKS = [sys.executable, ROOT / "tests/mcp_quirks.py"]


@pytest.fixture
def http():
    with Service([*QUIRKS, port := free_port()], port) as service:
        service.url = f"http://127.0.0.1:{port}/mcp"
        yield service


async def last_request(server, *replies):
    with ScriptedModel([*replies, "done"]) as model:
        await Agent(tools=[server], llm=model).solve("x")
    return model.requests[-1]


def results(request):
    return [turn["content"] for turn in request.messages if turn["role"] == "tool"]


def images(request):
    lists = [turn["content"] for turn in request.messages if isinstance(turn["content"], list)]
    return [part["image_url"]["url"] for parts in lists for part in parts]


def after(change, reply):
    def answer(_):
        change()
        return reply

    return answer


async def test_calls_go_on_in_a_new_session_when_the_server_has_forgotten_the_old_one(http, logged):
    def restart():
        http.kill()
        http.start()

    request = await last_request(McpServer(http.url), ToolCall("pay"), after(restart, [ToolCall("pay")] * 2))
    assert (results(request), lines_of("calls")) == (["paid"] * 3, ["pay"] * 3)
    assert any("ended its session" in line for line in logged)


async def test_a_server_that_was_down_for_a_while_is_used_again(http):
    replies = after(http.kill, ToolCall("stock")), ToolCall("brands"), after(http.start, ToolCall("pay"))
    _, refused, paid = results(await last_request(McpServer(http.url), *replies))
    assert "Cannot use the MCP server 127.0.0.1: ConnectError" in refused and paid == "paid"


async def test_an_image_of_up_to_5_mb_arrives_over_http(http):
    request = await last_request(McpServer(http.url), [ToolCall("photo", size=n) for n in (4_999_998, 5_000_001)])
    assert [len(url.partition(",")[2]) * 3 // 4 for url in images(request)] == [4_999_998]
    assert results(request) == [
        f'[An image{fate}.]\n{{"png": "[the image]"}}'
        for fate in (", which follows", " of more than 5,000,000 bytes, which is left out")
    ]


async def test_links_resources_and_structured_content_reach_the_model_once():
    request = await last_request(McpServer(QUIRKS), [ToolCall("report"), ToolCall("stock"), ToolCall("brands")])
    report, stock, brands = results(request)
    for said in ("shop://sales/may: May, All sales", "shop://chart", "tea,4", "9 bytes of application/zip"):
        assert said in report
    assert images(request) == ["data:image/gif;base64,R0lG"]
    assert (stock, brands) == ('One item is low.\n{"low": ["tea"]}', "Assam\n7")


@pytest.mark.parametrize("allowed", [None, ["stock", "brands"]])
async def test_the_model_is_given_the_servers_instructions_once(server, allowed):
    server.replies = ["done"]
    await Agent(tools=[McpServer(QUIRKS)], llm=server.llm()).solve("x", allowed_tools=allowed)
    assert str(server.requests).count("Prices are in cents.") == 1


async def test_a_refusal_keeps_its_reason_and_is_not_asked_for_again():
    refused, rejected = results(await last_request(McpServer(QUIRKS), ToolCall("refuse"), ToolCall("reject")))
    assert refused.startswith("Error:") and "closed on Sundays" in refused
    assert 'Bad branch {"known": ["Leeds"]}' in rejected
    assert lines_of("calls") == ["refuse", "reject"]


async def test_a_refused_token_is_named_as_the_cause_and_never_shown(http):
    server = McpServer(http.url, headers={"Authorization": "Bearer hunter2"})
    reason = "HTTP 401 Unauthorized: Bearer [key] has expired"
    assert reason in results(await last_request(server, after(Path("revoked").touch, ToolCall("pay"))))[0]
    with pytest.raises(RunFailed) as caught:
        await last_request(server)
    assert reason in str(caught.value)


async def test_a_stuck_tool_is_an_error_for_the_model_and_the_server_goes_on():
    stuck, paid = results(await last_request(McpServer(QUIRKS, timeout_seconds=3), ToolCall("hang"), ToolCall("pay")))
    assert "did not answer in 3 seconds, so the call may or may not" in stuck
    assert (paid, lines_of("calls")) == ("paid", ["hang", "pay"])


@pytest.mark.parametrize("over", ["stdio", "http"])
async def test_a_run_ends_although_its_server_answers_nothing_more(request, over):
    server = McpServer(QUIRKS if over == "stdio" else request.getfixturevalue("http").url, timeout_seconds=3)
    assert "did not answer" in results(await last_request(server, ToolCall("freeze")))[0]


async def test_tools_whose_names_would_collide_can_each_be_called():
    def call_the_last_five(request):
        return [ToolCall(name) for name in request.tools[-5:]]

    request = await last_request(McpServer(QUIRKS), call_the_last_five)
    assert [name[-3:] for name in results(request)] == ["one", "two", "a.b", "a_b", "c.d"]
    assert request.tools[-2:] == ["a_b", "c_d"]


def test_a_command_starts_in_a_notebook_whose_stderr_is_no_file():
    # In a process of its own, since the SDK takes sys.stderr when it is imported.
    notebook = """
import io, sys
sys.stderr = io.StringIO()
from rolebus import Agent, testing, tools
model = testing.ScriptedModel([testing.ToolCall("pay"), "done"])
Agent(tools=[tools.McpServer(sys.argv[1:])], llm=model).solve_sync("x")
"""
    assert (subprocess.run([sys.executable, "-c", notebook, *QUIRKS]).returncode, lines_of("calls")) == (0, ["pay"])


async def test_a_server_on_loopback_is_reached_without_the_environments_proxy(http, server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.root)
    assert (results(await last_request(McpServer(http.url), ToolCall("pay"))), server.requests) == (["paid"], [])

import socket
from pathlib import Path
from typing import Literal

import pytest
from commands import rolebus
from pydantic import Field
from services import MCP_SUMS
from strict import calling

from rolebus import Action, Agent, RunFailed, UsageError, tool
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import McpServer, execute_python, list_files, read_file, run_shell, search_files, skills, write_file


async def observed(tools, *calls, **options):
    with ScriptedModel([*calls, "done"]) as model:
        await Agent(tools=tools, llm=model, **options).solve("x")
    return [turn["content"] for turn in model.requests[-1].messages if turn["role"] == "tool"]


@pytest.mark.parametrize(
    "notes",
    [
        "Args:\n    city (str): Where to look.",
        ":param city: Where to look.",
        "Parameters\n---\ncity : str\n    Where to look.",
    ],
)
def test_the_schema_comes_from_hints_and_the_docstring(notes):
    def weather(city: str, json: Literal["C", "F"] = "C", deps=None):
        return city

    weather.__doc__ = f"Gives the\nweather.\n\n{notes}"
    made = tool(weather)
    assert (made.name, made.description, made("Oslo")) == ("weather", "Gives the weather.", "Oslo")
    assert made.parameters["required"] == ["city"]
    assert made.parameters["properties"] == {
        "city": {"description": "Where to look.", "type": "string"},
        "json": {"default": "C", "enum": ["C", "F"], "type": "string"},
    }


async def test_a_method_is_a_tool_and_a_parameter_that_no_model_can_give_is_refused():
    class Shop:
        stock = 3

        @tool(description="Counts.")
        def count(self, extra: int):
            return self.stock + extra

    def send(over: socket.socket):
        pass

    assert await observed([Shop().count], ToolCall("count", extra=1)) == ["4"]
    with pytest.raises(UsageError, match="send cannot be a tool"):
        tool(send)


async def test_the_built_in_tools(tmp_path):
    (tmp_path / "w/sub").mkdir(parents=True)
    (tmp_path / "w/sub/a.txt").write_text("one\r\nTwo\r\n", encoding="utf-16", newline="")
    seen = await observed(
        [read_file, write_file, list_files, search_files, run_shell, execute_python],
        ToolCall("read_file", path="sub/a.txt"),
        ToolCall("write_file", path="b.txt", content="two"),
        ToolCall("list_files"),
        ToolCall("search_files", text="two"),
        ToolCall("run_shell", command="cat b.txt"),
        ToolCall("execute_python", code="print(open('b.txt').read())"),
        workspace="w",
    )
    assert seen == ["one\nTwo\n", "Wrote b.txt.", "b.txt\nsub/a.txt", "b.txt:1: two\nsub/a.txt:2: Two", "two", "two\n"]


async def test_file_tools_cannot_leave_the_workspace_or_open_hidden_files(tmp_path):
    (tmp_path / "w").mkdir()
    for secret in ("secret.txt", "w/.env"):
        (tmp_path / secret).write_text("hunter2")
    (tmp_path / "w/link").symlink_to(tmp_path)
    (tmp_path / "w/alias.txt").symlink_to(tmp_path / "w/.env")
    paths = ["../secret.txt", str(tmp_path / "secret.txt"), "link/secret.txt", ".env", "alias.txt"]
    calls = [
        call for p in paths for call in (ToolCall("read_file", path=p), ToolCall("write_file", path=p, content=""))
    ]
    calls += [ToolCall("list_files", folder="link"), ToolCall("search_files", text="hunter")]
    *refused, found = await observed([read_file, write_file, list_files, search_files], calls, workspace="w")
    assert all(text.startswith("Error: PermissionError") for text in refused)
    assert found == "No file contains that.\n[Not searched, being ignored or private: .env]"
    assert (tmp_path / "secret.txt").read_text() == (tmp_path / "w/.env").read_text() == "hunter2"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_skill_is_named_in_the_prompt_and_read_on_demand(tmp_path, encoding):
    (tmp_path / "skills/tea").mkdir(parents=True)
    text = "---\nname: brewing\ndescription: >\n  How to\n  make tea\n---\nSteep it.\n"
    (tmp_path / "skills/tea/Skill.md").write_text(text, encoding=encoding, newline="\r\n")
    read_skill = skills("skills")
    assert '"brewing": How to make tea' in read_skill.description and "Steep" not in read_skill.description
    assert await observed([read_skill], ToolCall("read_skill", name="brewing")) == ["Steep it."]


def skill_with(front):
    Path("tea").mkdir()
    Path("tea/SKILL.md").write_text(f"---\n{front}\n---\nSteep it.\n")
    return skills("tea")


@pytest.mark.parametrize(
    "front",
    [
        "description: Use when: tea #1",
        "description: Use when:\n  tea #1\nlicense: See: LICENSE",
        'Description: "Use when: tea #1"\nmetadata:\n  name: other\ntools: [a, b]',
    ],
)
def test_a_skills_description_may_hold_a_colon(front):
    assert skill_with(front).description.endswith('"tea": Use when: tea #1')


@pytest.mark.parametrize(
    "front", ["name: [tea", 'name: "tea', "name: \x01", "- tea", pytest.param("[" * 900, id="deep")]
)
def test_a_broken_front_matter_is_refused_with_its_file(front):
    with pytest.raises(UsageError, match=r"SKILL\.md: its front matter"):
        skill_with(front)


async def test_the_model_is_told_of_an_unknown_skill():
    seen = await observed([skill_with("name: tea")], ToolCall("read_skill", name="coffee"))
    assert seen == ['Error: ValueError: There is no skill "coffee". The skills are: tea.']


def test_a_docstring_keeps_its_examples_and_survives_a_malformed_section():
    class Weather(Action):
        async def run(self, city: str):
            """Gives the weather.

            Example:
                weather("Oslo")

            Args:
                city: Where to look,
                    such as: Oslo.

            Raises:
                If there is no such city.
            """

    assert tool(Weather().run).description == 'Gives the weather. Example: weather("Oslo")'
    for made in (tool(Weather().run), tool(Weather)):
        assert made.parameters["properties"]["city"]["description"] == "Where to look, such as: Oslo."


@pytest.fixture(params=["stdio", "http"])
def mcp_address(request):
    return MCP_SUMS if request.param == "stdio" else request.getfixturevalue("mcp_url")


async def test_tools_of_a_real_mcp_server_run_and_replay_without_it(mcp_address, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    calls = [ToolCall("m_divide", a=6, b=3), ToolCall("m_divide", a=1, b=0), ToolCall("m_key")]
    good, bad, key = await observed([McpServer(mcp_address, prefix="m_")], calls, ledger="runs.db")
    assert (good, bad[:6], key) == ("2.0", "Error:", "no key")
    team = Agent(tools=[McpServer(["no-such-server"], prefix="m_")], ledger="runs.db").as_team()
    assert (await team.replay(team.run_ledger.run_ids()[0])).difference is None
    with pytest.raises(RunFailed, match="Cannot use the MCP server no-such-server"):
        await team.run(idea="x")


async def test_an_mcp_server_that_dies_is_started_again():
    lost, again = await observed([McpServer(MCP_SUMS)], ToolCall("die"), ToolCall("key"))
    assert "may or may not" in lost and again == "no key"


async def test_field_defaults_and_generators():
    def count(n: int = Field(3, ge=1)):
        yield from range(n)

    assert await observed([count], [ToolCall("count"), ToolCall("count", n=1)]) == ["[0, 1, 2]", "[0]"]


def test_the_agent_command_works_in_the_current_folder_and_asks_before_it_writes(served):
    Path("a.txt").write_text("tea")
    served.replies = [
        calling("read_file", '{"path": "a.txt"}'),
        calling("write_file", '{"path": "b.txt", "content": "TEA"}'),
        "Done.",
    ]
    waiting = rolebus("run", "agent", "Shout a.txt into b.txt", "--run-id", "r")
    assert (waiting.returncode, Path("b.txt").exists()) == (3, False) and "Allow write_file" in waiting.stderr
    assert (rolebus("answer", "r", "yes").stdout, Path("b.txt").read_text()) == ("Done.\n", "TEA")


def test_the_presets_are_targets(served):
    served.replies = [
        calling("execute_python", '{"code": "print(1)"}'),
        "One.",
        "Hi.",
        '{"context": ["is Ada"]}',
        "Ada.",
        "{}",
    ]
    assert [rolebus("run", target, "x", "--session", target).stdout for target in ("codeact", "memact", "memact")] == [
        "One.\n",
        "Hi.\n",
        "Ada.\n",
    ]
    assert "- is Ada" in served.requests[4]["messages"][0]["content"]


async def test_files_that_commands_write_last_in_the_default_workspace():
    calls = [
        ToolCall("run_shell", command="echo hi > a.txt"),
        ToolCall("execute_python", code="open('b.txt', 'w').write(open('a.txt').read().upper())"),
        ToolCall("read_file", path="b.txt"),
    ]
    assert (await observed([run_shell, execute_python, read_file], *calls))[-1] == "HI\n"


@pytest.mark.parametrize("content", ["a\nc\n", "a\r\nc\r\n"])
async def test_a_file_keeps_its_windows_line_ends(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(b"a\r\nb\r\n")
    await observed([write_file], ToolCall("write_file", path="a.txt", content=content), workspace=tmp_path)
    assert (tmp_path / "a.txt").read_bytes() == b"a\r\nc\r\n"


async def test_a_default_factory_and_a_tool_that_raises_stop_iteration():
    def first(tags: list[str] = Field(default_factory=list)):  # noqa: B008
        return next(iter(tags))

    seen = await observed([first], ToolCall("first", tags=["a"]), ToolCall("first"))
    assert seen == ["a", "Error: RuntimeError: the function raised StopIteration"]

"""Which files a run may see."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import commit, git, make, write

from rolebus import Agent, Runs
from rolebus.files.rules import Rules
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import list_files, read_file, search_files, write_file

KEYS = [
    ".env",
    ".ENV.local",
    "prod.env",
    "a/secrets.toml",
    "credentials.json",
    "client_secret_12.json",
    "tls.key",
    ".ssh/config",
    "id_ed25519",
]
HARMLESS = [
    ".env.example",
    ".gitignore",
    ".github/ci.yml",
    "secrets.py",
    "credentials.go",
    "tokens.json",
    "build/a.txt",
]


def visible(folder="p"):
    return sorted(entry.name for entry in Rules(Path(folder)).walk())


async def seen(*calls, idea="Go.", **options):
    model = ScriptedModel([*calls, "Done."])
    tools = [list_files, read_file, search_files, write_file]
    await Agent(tools=tools, llm=model, workspace="p", **options).solve(idea, run_id="r")
    return [turn["content"] for turn in model.requests[-1].messages if turn["role"] == "tool"]


def test_key_files_are_known_by_name_or_content_and_source_code_is_not_one():
    make(dict.fromkeys(KEYS + HARMLESS, "x") | {"deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\n", ".history": "x"})
    assert visible() == sorted(HARMLESS)


def test_what_the_repository_has_committed_is_visible():
    commit(make({"tests/tls.key": "x", ".eslintrc": "x", "gen/a.py": "x"}))
    make({".gitignore": "gen/\n", "gen/b.py": "x", ".env": "x"})
    git("p", "add", ".env")
    assert visible() == [".eslintrc", ".gitignore", "gen/a.py", "tests/tls.key"]


def test_the_ignore_files_above_a_workspace_hold_unless_they_ignore_all_of_it():
    commit(make({".gitignore": "*.log\n/workspace/\n"}))
    make({"sub/a.log": "x", "sub/a.py": "x", "workspace/run/a.py": "x"})
    assert (visible("p/sub"), visible("p/workspace/run")) == (["a.py"], ["a.py"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_ignore_file_as_windows_saves_it(encoding):
    make({".gitignore": "a.txt\r\n[\r\n!\r\nb.txt\r\n".encode(encoding), "a.txt": "x", "b.txt": "x"})
    assert visible() == [".gitignore"]


NAMES = ["a", "b.log", "d/a", "d/b.log", "d/e/a", "d/e/c.txt", "f/d/a"]
PATTERNS = st.lists(
    st.sampled_from(["a", "/a", "*.log", "!b.log", "d/", "/d", "e/", "!a", "d/*", "**/e", "!d/", "*.txt"]), max_size=4
)


@settings(max_examples=60)
@given(PATTERNS, PATTERNS)
def test_ignore_rules_agree_with_git(top, inner):
    shutil.rmtree("p", ignore_errors=True)
    make(dict.fromkeys(NAMES, "x") | {".gitignore": "\n".join(top), "d/.gitignore": "\n".join(inner)})
    git("p", "init")
    assert visible() == sorted(git("p", "ls-files", "--others", "--exclude-standard").split())


async def test_a_ledger_is_seen_under_no_name():
    make({"notes.txt": "tea"})
    await Agent(llm=ScriptedModel(["ok"]), ledger="p/runs.db").solve("tea")
    os.link("p/runs.db", "p/alias.bin")
    shutil.copy("p/runs.db", "p/copy.bin")
    listed, read = await seen([ToolCall("list_files"), ToolCall("read_file", path="copy.bin")], ledger="p/runs.db")
    assert listed == "notes.txt" and "PermissionError" in read


async def test_an_ignored_file_is_read_only_if_the_user_named_it_or_the_run_wrote_it():
    make({".gitignore": "out/\n", "out/named.csv": "named", "out/other.csv": "hunter2"})
    reads = [ToolCall("read_file", path=f"out/{name}") for name in ("named.csv", "own.txt", "other.csv")]
    _, named, own, other = await seen(write("out/own.txt", "own"), reads, idea="Sum out/named.csv.", ledger="r.db")
    assert (named, own) == ("named", "own") and "named by .gitignore" in other
    assert "hunter2" not in Runs("r.db").export("r")


async def test_a_key_file_that_the_run_wrote_is_private_once_the_user_has_filled_it_in():
    def fill_in(request):
        Path("p/.env").write_text("KEY=hunter2")
        return ToolCall("read_file", path=".env")

    _, own, filled = await seen(write(".env", "KEY="), ToolCall("read_file", path=".env"), fill_in, ledger="r.db")
    assert own == "KEY=" and "PermissionError" in filled and "hunter2" not in Runs("r.db").export("r")


async def test_an_ignored_file_stays_so_when_the_run_rewrites_the_ignore_file():
    make({".gitignore": "local.yaml\n", "local.yaml": "hunter2"})
    _, read = await seen(write(".gitignore", "*.pyc\n"), ToolCall("read_file", path="local.yaml"), ledger="r.db")
    assert "PermissionError" in read and "hunter2" not in Runs("r.db").export("r")

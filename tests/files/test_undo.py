"""What a run wrote, as a patch and taken back."""

import shutil
from pathlib import Path

import pytest
from commands import rolebus
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import as_bytes, contents, edit, git, make, write

from rolebus import Agent, Runs, UsageError
from rolebus.files.change import Change, File, put
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import delete_file, edit_file, move_file, write_file

FILES = {"a.txt": "one\r\n", "bin/run.sh": "echo\n", "logo.bin": b"\x00\xff"}
DATA = st.one_of(st.binary(max_size=80), st.text("ab\n\r\x0cé\\", max_size=30).map(str.encode))
TREES = st.dictionaries(
    st.sampled_from(["a", "d/b c.txt", 'q"x', "é.md", "d/e/f"]),
    st.builds(File.of, DATA, st.sampled_from([0o644, 0o755])),
)


async def work(*replies, **options):
    make(FILES)
    tools = [write_file, edit_file, move_file, delete_file]
    await Agent(tools=tools, llm=ScriptedModel([*replies, "Done."]), workspace="p", **options).solve("Go.", run_id="r")


@settings(max_examples=60)
@given(TREES, TREES)
def test_git_applies_the_patch_to_the_byte(before, after):
    shutil.rmtree("p", ignore_errors=True)
    put(root := make({}), before)
    git("p", "init")
    if patch := Change.between(before, dict.fromkeys(before) | after).patch():
        git("p", "apply", input=patch)
    assert {name: File.at(root / name) for name in contents()} == after


async def test_undo_restores_what_tools_changed_even_without_a_ledger():
    (make(FILES) / "bin/run.sh").chmod(0o700)
    calls = [edit("a.txt", "one", "two"), ToolCall("move_file", path="bin/run.sh", to="new/run.sh")]
    await work([*calls, ToolCall("delete_file", path="logo.bin"), write("b.txt", "b")], write("a.txt", "three"))
    assert sorted(contents()) == ["a.txt", "b.txt", "new/run.sh"]
    assert rolebus("undo", "r", "--workspace", "p").returncode == 0
    assert contents() == as_bytes(FILES) and Path("p/bin/run.sh").stat().st_mode & 0o777 == 0o700
    assert "nothing to undo" in rolebus("undo", "r", "--workspace", "p").stdout


async def test_undo_loses_no_later_edit():
    await work([write("a.txt", "the run's"), write("b.txt", "b")], ledger="r.db")
    Path("p/a.txt").write_text("the user's")
    with pytest.raises(UsageError, match=r"a\.txt changed after the run wrote there, so nothing was undone"):
        Runs("r.db").undo("r")
    assert "b.txt" in contents()
    [copy] = Runs("r.db").undo("r", force=True).copies
    assert contents() == as_bytes(FILES) and copy.read_text() == "the user's"


async def test_an_edit_made_between_two_writes_comes_back_first():
    def meanwhile(request):
        Path("p/a.txt").write_text("the user's")
        return write("a.txt", "2")

    await work(write("a.txt", "1"), meanwhile, ledger="r.db")
    assert Runs("r.db").undo("r").partly == ["a.txt"] and contents()["a.txt"] == b"the user's"
    Runs("r.db").undo("r", force=True)
    assert contents() == as_bytes(FILES)


async def test_undo_does_not_write_through_a_link():
    await work(write("bin/run.sh", "new"), ledger="r.db")
    Path("p/bin").rename("elsewhere")
    Path("p/bin").symlink_to("../elsewhere")
    with pytest.raises(UsageError, match="symbolic link"):
        Runs("r.db").undo("r")
    assert Path("elsewhere/run.sh").read_text() == "new"

"""Ordinary programs work at every level, and their output is fit for a prompt."""

import asyncio
import tempfile
from pathlib import Path

import pytest

from rolebus.errors import UsageError
from rolebus.tools.sandbox import Execution, Sandbox


async def test_a_large_snippet_reads_stdin_imports_from_the_workspace_and_leaves_only_its_own_files(sandbox, workspace):
    (workspace / "main.py").write_text("GREETING = 'héllo'")
    code = "# padding\n" * 50_000 + "import main\nprint(__name__, main.GREETING, input())\nopen('out.txt', 'w').close()"
    execution = await sandbox.run_python(code, workspace=workspace, stdin="世界\n")
    assert execution == Execution(stdout="__main__ héllo 世界\n", files=["out.txt"])
    assert str(execution) == f"{execution.stdout}[Wrote out.txt]"
    assert sorted(path.name for path in workspace.iterdir()) == ["main.py", "out.txt"]


async def test_a_failure_reads_the_same_in_any_workspace(sandbox, workspace):
    code = """import os, tempfile
print(os.getcwd(), os.path.abspath('a/b'), os.path.expanduser('~/c'), tempfile.gettempdir(), hash('x'))
raise ValueError('no')"""
    first, second = await sandbox.run_python(code), await sandbox.run_python(code, workspace=workspace)
    assert first == second
    assert str(first).startswith(". a/b ~/c $TMPDIR ")
    assert "File \"main.py\", line 3, in <module>\n    raise ValueError('no')" in first.stderr
    assert str(first).endswith("ValueError: no\nFailed with exit status 1.")


async def test_a_signal_is_named(sandbox):
    execution = await sandbox.run(["sh", "-c", "kill -SEGV $$"])
    assert str(execution) == "Killed by signal SIGSEGV (exit status 139)."


async def test_a_missing_program_is_a_failed_execution(sandbox):
    execution = await sandbox.run(["no-such-program"])
    assert not execution.ok
    assert "no-such-program" in execution.stderr


async def test_numpy_asyncio_threads_multiprocessing_and_copying_work(sandbox):
    code = """
import asyncio, multiprocessing, shutil
def double(n):
    return 2 * n
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(double, [1, 2]))
    print(asyncio.run(asyncio.to_thread(double, 3)))
    import numpy
    print((numpy.ones((99, 99)) @ numpy.ones(99))[0], shutil.copy2(__file__, "copy"))
"""
    assert await sandbox.run_python(code) == Execution(stdout="[2, 4]\n6\n99.0 copy\n")


async def test_pytest_runs_on_files_that_are_removed_afterwards(sandbox, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    files = {"app.py": "N = 1", "tests/test_app.py": "import app\ndef test_n(tmp_path): assert app.N == 1"}
    command = ["python", "-m", "pytest", "-q", "-Werror", "--disable-plugin-autoload"]
    execution = await sandbox.run(command, files=files)
    assert execution.ok, execution
    assert "1 passed" in execution.stdout
    assert list(tmp_path.iterdir()) == []


async def test_a_tree_too_deep_for_shutil_is_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert (await Sandbox().run(["mkdir", "-p", "d/" * 1010])).ok
    assert list(tmp_path.iterdir()) == []


async def test_invalid_utf8_is_replaced():
    assert (await Sandbox().run(["printf", r"a\377b"])).stdout == "a\ufffdb"


async def test_paths_are_made_relative_across_reads_and_before_the_cut(workspace):
    code = "import os\nprint((os.getcwd() + '/f\\n') * 20_000, end='')"
    execution = await Sandbox().run_python(code, workspace=workspace)
    assert execution == Execution(stdout="f\n" * 20_000)


async def test_a_path_that_only_starts_like_the_workspace_is_kept(workspace):
    execution = await Sandbox().run(["echo", f"{workspace}2/f", f"{workspace}.bak"], workspace=workspace)
    assert execution.stdout == f"{workspace}2/f {workspace}.bak\n"


async def test_it_runs_from_the_loop_of_another_thread(sandbox):
    execution = await asyncio.to_thread(asyncio.run, sandbox.run(["echo", "hi"]))
    assert execution.stdout == "hi\n"


async def test_runs_overlap_and_each_brings_its_files_back(workspace, in_copies):
    wait = "touch $0 ready; until rm go; do sleep 0.05; done; rm ready"
    runs = [asyncio.create_task(Sandbox().run(["sh", "-c", wait, str(n)], workspace=workspace)) for n in range(8)]
    async with asyncio.timeout(60):
        while len(in_copies("ready")) < 8:
            await asyncio.sleep(0.05)
    for ready in in_copies("ready"):
        ready.with_name("go").touch()
    assert all(execution.ok for execution in await asyncio.gather(*runs))
    assert sorted(path.name for path in workspace.iterdir()) == list("01234567")


@pytest.mark.parametrize("command", ["ls -l", [], ["echo", 1], ["echo", "\0"]])
async def test_a_command_must_be_a_list_of_words(command):
    with pytest.raises(UsageError, match="list of strings"):
        await Sandbox().run(command)


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{tmp}/x", "", "a\0"])
async def test_a_file_name_must_be_inside_the_workspace(name, tmp_path):
    with pytest.raises(UsageError, match="name"):
        await Sandbox().run(["true"], files={name.format(tmp=tmp_path): ""})


async def test_bad_workspaces_are_refused(workspace, monkeypatch):
    with pytest.raises(UsageError, match="both"):
        await Sandbox().run(["true"], workspace=workspace, files={"a": ""})
    with pytest.raises(UsageError, match="not a folder"):
        await Sandbox().run(["true"], workspace=workspace / "missing")
    monkeypatch.setattr(tempfile, "tempdir", str(workspace))
    with pytest.raises(UsageError, match="temporary folder"):
        await Sandbox().run(["true"], workspace=workspace)
    monkeypatch.setenv("HOME", str(workspace))
    with pytest.raises(UsageError, match="home folder"):
        await Sandbox().run(["true"], workspace=Path.home())

"""Cells keep their variables, from step to step and across a restart."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rolebus import Action, Agent, Role, Team
from rolebus.agent import CodeAct
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import Sandbox, execute_python, python_tool, read_file, write_file
from rolebus.tools.sandbox.cells import run_cell


def cell(code):
    return ToolCall("execute_python", code=code)


def observed(result):
    return [entry.text for entry in result.trace if hasattr(entry, "name") and hasattr(entry, "text")]


async def in_turn(*codes, workspace=None, all_or_nothing=False, **settings):
    cells = []

    class Work(Action):
        async def run(self, idea: str):
            cells.extend([await run_cell(code, Sandbox(**settings), all_or_nothing) for code in codes])

    await Team([Role(actions=[Work])], workspace=workspace).run(idea="Go.")
    return cells


async def test_codeact_has_its_variables_the_last_value_and_the_figure():
    steps = ["import pandas as pd\ndf = pd.DataFrame({'sold': [4, 9]})", "df.head()", "%time df.plot();"]
    with ScriptedModel([*map(cell, steps), "Done."]) as model:
        result = await CodeAct(llm=model).solve("Plot it.")
    assert observed(result)[1].split() == ["sold", "0", "4", "1", "9"]
    assert (result.workspace / "figures/figure-1.png").read_bytes().startswith(b"\x89PNG")
    assert model.requests[-1].messages[-1]["content"][0]["image_url"]["url"].startswith("data:image/png")


@pytest.mark.parametrize("level", ["bubblewrap", "landlock", "none"])
async def test_what_cannot_be_pickled_lasts_too_and_a_database_file_is_kept(level, tmp_path):
    opened = "import sqlite3\ndb = sqlite3.connect('a.db', isolation_level=None)\ndb.execute('CREATE TABLE t (n)');"
    add, count = (
        "db.execute('INSERT INTO t VALUES (1)');",
        "!python -c \"import sqlite3; print(len(sqlite3.connect('a.db').execute('SELECT * FROM t').fetchall()))\"",
    )
    cells = await in_turn(opened, add, add, count, workspace=tmp_path / "w", level=level)
    assert [each.files for each in cells] == [["a.db"]] * 3 + [[]] and cells[-1].stdout.strip() == "2"


async def test_cells_and_file_tools_see_each_others_work_but_no_key(tmp_path):
    (work := tmp_path / "w").mkdir()
    (work / ".env").write_text("KEY=made-up")
    steps = [cell("import os\nos.listdir()"), ToolCall("write_file", path="a.txt", content="hi")]
    steps += [
        cell("os.rename('a.txt', 'b.txt')\nos.symlink('/etc/passwd', 'c.txt')"),
        ToolCall("read_file", path="b.txt"),
    ]
    agent = Agent(tools=[execute_python, read_file, write_file], llm=ScriptedModel([*steps, "Done."]), workspace=work)
    seen = observed(await agent.solve("Go."))
    assert (seen[0], seen[3]) == ("[]", "hi") and "Not kept: c.txt" in seen[2]
    assert sorted(path.name for path in work.iterdir()) == [".env", ".rolebus", "b.txt"]


@pytest.mark.parametrize(
    ("stuck", "x"), [("x = 2\nwhile True: pass", "2"), ("x = 2\nsum(range(10**12))", "1"), ("x = 2\nos._exit(9)", "1")]
)
async def test_a_cell_that_hangs_or_dies_does_not_lose_the_rest(stuck, x):
    first = "import os\nx = 1\ndef get(): return x"
    _, failed, after = await in_turn(first, stuck, "get()", timeout_seconds=3)
    assert not failed.ok and failed.timed_out == ("exit" not in stuck) and str(after) == x


async def test_an_error_shows_its_line_and_can_be_rolled_back(tmp_path):
    codes = "x = [1]", "x.append(2)\ny = open('a.txt', 'w')\n{}['key']", "import os\nx, 'y' in dir(), os.listdir()"
    _, failed, after = await in_turn(*codes, workspace=tmp_path / "w", all_or_nothing=True)
    assert (failed.error, str(after)) == ("line 3: {}['key']\nKeyError: 'key'", "([1], False, [])")


async def test_a_roll_back_undoes_what_a_cell_did_to_a_connection():
    opened = "import sqlite3\ndb = sqlite3.connect(':memory:')\ndb.execute('CREATE TABLE t AS SELECT 1 n');"
    codes = opened, "db.execute('UPDATE t SET n = 2')\n1 / 0", "db.execute('SELECT n FROM t').fetchone()"
    _, failed, after = await in_turn(*codes, all_or_nothing=True)
    assert "earlier cells ran again" in failed.note and str(after) == "(1,)"


async def test_the_folder_the_environment_and_the_seeds_are_back_after_a_restart():
    first = "import os, random, numpy\nos.mkdir('out')\nopen('out/a', 'w').close()\nos.chdir('out')\n"
    first += "os.environ['A'] = 'b'\nrandom.seed(1)\nnumpy.random.seed(1)"
    look = "os.listdir(), os.environ['A'], random.random(), numpy.random.rand()"
    *_, after = await in_turn(first, "os._exit(1)", look)
    assert str(after) == str((await in_turn(first, look))[-1]) and after.ok


async def test_the_tool_can_have_a_sandbox_of_its_own():
    model = ScriptedModel([cell("import time; time.sleep(5)"), "Done."])
    result = await CodeAct(llm=model, tools=[python_tool(Sandbox(timeout_seconds=0.5))]).solve("Go.")
    assert observed(result) == ["Stopped at the time limit."]


@pytest.mark.parametrize("snapshot", ["on disk", "in memory", "gone"])
async def test_the_state_is_back_after_a_restart_and_nothing_is_written_twice(snapshot):
    first = "import random\nn, lines = random.random(), (x for x in 'ab')\n"
    first += "with open('log.txt', 'a') as f: f.write('x')\nn"
    model = ScriptedModel([cell(first), "Done.", cell("n"), "Done."])
    agent = CodeAct(llm=model, ledger=None if snapshot == "in memory" else "runs.db")
    before = await agent.solve("Draw.", run_id="r")
    if snapshot == "gone":
        shutil.rmtree(before.workspace / ".rolebus/cells")
    agent = agent if snapshot == "in memory" else CodeAct(llm=model, ledger="runs.db")
    drawn, again = observed(await agent.solve(run_id="r", follow_up="Again."))
    assert (before.workspace / "log.txt").read_text() == "x"
    if snapshot == "gone":
        assert again.startswith("0.") and "earlier cells ran again" in again
    else:
        assert again == f"{drawn.split()[0]}\n[Python was restarted. Make these again: lines.]"
    assert (await agent.as_team().replay("r")).difference is None


def test_a_run_that_is_killed_between_two_cells_goes_on_with_its_variables():
    Path("agent.py").write_text("""
import os, sys
from rolebus.agent import CodeAct
from rolebus.testing import ScriptedModel, ToolCall

first = [ToolCall("execute_python", code="import time; print(t := time.time_ns())"), lambda _: os.kill(os.getpid(), 9)]
then = [ToolCall("execute_python", code="print(t)"), "Done."]
agent = CodeAct(llm=ScriptedModel(then if sys.argv[1:] else first), ledger="runs.db")
print(agent.solve_sync("Go.", run_id="r").trace_text())
""")
    assert subprocess.run([sys.executable, "agent.py"]).returncode == -9
    done = subprocess.run([sys.executable, "agent.py", "again"], capture_output=True, text=True, check=True)
    first, second = (line for line in done.stdout.split("\n") if line.startswith("Observation"))
    assert first == second


async def test_each_role_has_its_own_variables():
    script = {name: [cell(f"who = {name!r}"), cell("who"), "Done."] for name in "AB"}
    result = await Team([CodeAct(name=name) for name in "AB"], llm=ScriptedModel(script)).run(idea="Go.")
    assert {"'A'", "'B'"} <= {*observed(result)}


async def test_an_interpreter_without_ipython_keeps_variables_too(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    cells = await in_turn("x = 20", "print('hi')\nx + 1", "1 / 0", python=tmp_path / "bare/bin/python")
    assert [*map(str, cells)] == ["", "hi\n21", "line 1: 1 / 0\nZeroDivisionError: division by zero"]


async def test_outside_a_run_it_is_one_cell():
    assert await execute_python("print(6 * 7)") == "42\n"

"""The README, the manual and the examples run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pliant
import pytest
from services import free_port

from rolebus.llm.model import _of_project
from rolebus.runtime.project import read_project

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def fences(page, language):
    found = re.findall(r"^(`{3,})(\w*)\n(.*?)^\1$", page.read_text(), re.S | re.M)
    return [code for _, kind, code in found if kind == language]


def blocks(language):
    for page in PAGES:
        for number, code in enumerate(fences(page, language), 1):
            yield pytest.param(code, id=f"{page.name}-{number}")


@pytest.fixture(autouse=True)
def _the_manuals_files():
    Path("examples").symlink_to(ROOT / "examples")
    Path("brief.txt").write_text("A name for a bakery")
    for page in PAGES:
        for name, _, text in re.findall(r"^`([\w.]+)`:\n\n(`{3,})\w*\n(.*?)^\2$", page.read_text(), re.S | re.M):
            Path(name).write_text(text)


def succeeds(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def on_loopback(request):
    """Puts the test's own servers in the place of those that a block names."""

    def rewrite(code):
        if "1883" in code:
            code = code.replace("localhost", "127.0.0.1").replace("1883", str(request.getfixturevalue("broker").port))
        if "7233" in code:
            code = code.replace("localhost:7233", request.getfixturevalue("temporal").address)
            code = re.sub(r"postgresql://[\w:@/]+", request.getfixturevalue("postgres").new_ledger(), code)
        return code.replace("localhost:8420", "127.0.0.1:8420").replace("8420", str(free_port()))

    return rewrite


@pytest.mark.parametrize("code", list(blocks("python")))
def test_python_blocks_run(served, on_loopback, code):
    served.default = pliant.reply
    Path("block.py").write_text(on_loopback(code))
    Path("pytest.ini").write_text("[pytest]\nasyncio_default_fixture_loop_scope = function\n")
    succeeds(sys.executable, "-W", "error", "block.py")


@pytest.mark.parametrize("text", fences(ROOT / "docs/models.md", "toml"))
def test_the_project_file_is_valid(text):
    Path("rolebus.toml").write_text(text)
    project = read_project()
    assert all(_of_project(project, [name])[0].model for name in ("", *project.roles)) and project.limits


# Commands that install, or that name a model to download, are covered by the tests marked `install` and `model`.
@pytest.mark.parametrize(
    "script", [b for b in blocks("sh") if not re.search("scripts/|pip |--model local", b.values[0])]
)
def test_shell_blocks_run(served, on_loopback, script):
    served.default = pliant.reply
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # With no terminal, a run that has a person in it exits as waiting.
    succeeds(
        "bash",
        "-c",
        f"trap '[ $? = 3 ] || exit 1' ERR\n{on_loopback(script)}\ntrue",
        env={**os.environ, "PATH": path},
    )


EXAMPLES = {
    "agent_with_tools": "Action: stock",
    "brainstorm": "From Librarian",
    "company": "completed `python -m pytest` succeeded. Tests passed: 1.",
    "flow": "42",
    "market": "Still trading: 12",
    "mode_by_order": "42",
    "mode_plan_and_act": "2. RunCode: Run it.\n42",
    "mode_react": "Apologise: Some words.",
    "roundtable": "The discussion ended in agreement.",
    "software_team": "Tests passed: 1.",
    "werewolf": "The werewolves win.",
    "write_then_run": "completed: 42",
}


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples_run(served, example):
    served.default = pliant.reply
    assert EXAMPLES[example.stem] in succeeds(sys.executable, example)


MISTAKES = """from rolebus import Action, Agent, Environment, Role
Role(nmae="Ann")
Role(actions=["Write"])
Role(watch=3)
Action(instructoin="Write.")
Agent(handofs=[])
Agent(max_thoughts="3")
Role().actions[0].rnu()
Environment(state={"price": 1}).state.pirce
"""


@pytest.mark.parametrize(
    "checker",
    [
        ["mypy", "--strict", "--follow-imports=silent", "--config-file", os.devnull],
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=["mypy", "pyright"],
)
def test_type_checkers_accept_every_example_and_find_each_mistake(checker):
    Path("mistakes.py").write_text(MISTAKES)
    Path("rolebus").symlink_to(ROOT / "rolebus")
    files = ["mistakes.py", *(f"examples/{path.name}" for path in ROOT.glob("examples/*.py"))]
    command, quiet = [sys.executable, "-m", *checker, *files], {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    said = subprocess.run(command, capture_output=True, text=True, env=os.environ | quiet).stdout
    errors = set(re.findall(r"(\w+\.py):(\d+)[:\d -]* error", said))
    assert errors == {("mistakes.py", str(line)) for line in range(2, MISTAKES.count("\n") + 1)}, said


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

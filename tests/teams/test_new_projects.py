"""The software team, from an empty folder."""

import asyncio
import subprocess
import sys

import pytest
from projects import MET, as_bytes, block, contents, design, edit, play, script, seen_by, write, writes

from rolebus.teams import software
from rolebus.testing import ScriptedModel, ToolCall

EVEN = {
    "even.py": "def is_even(n):\n    return n % 2 == 0\n",
    "test_even.py": "from even import is_even\n\n\ndef test_two():\n    assert is_even(2)\n",
}
SNAKE = {
    "index.html": '<script src="snake.js"></script>\n',
    "snake.js": "exports.grow = (length) => length + 1;\n",
    "snake.test.js": "require('node:test')('grows', () => require('assert').equal(require('./snake').grow(1), 2));\n",
    "package.json": '{"scripts": {"test": "node --test"}}\n',
    ".gitignore": "node_modules\n",
    "README.md": "# Snake\n\n```sh\nnpm test\n```\n",
}
RUST = {
    "Cargo.toml": '[package]\nname = "hi"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": 'fn main() { println!("hi"); }\n#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n',
}
MAKE = {"Makefile": "test:\n\tcc -o hi hi.c && ./hi\n", "hi.c": "int main(void) { return 0; }\n"}
TODO = {
    "pyproject.toml": '[project]\nname = "todo"\nversion = "1"\n[project.scripts]\ntodo = "todo:main"\n',
    "src/todo/__init__.py": "def main():\n    print('no tasks')\n",
    "src/todo/__main__.py": "from todo import main\n\nmain()\n",
    "tests/test_todo.py": "import todo\n\n\ndef test_main():\n    assert todo.main() is None\n",
}


@pytest.mark.parametrize(
    ("files", "start", "command", "passed"),
    [
        (SNAKE, "", "npm test", 1),
        (RUST, "cargo run -q", "cargo test --no-fail-fast", 1),
        (MAKE, "", "make test", 0),
        ({"a.js": SNAKE["snake.js"], "a.test.js": SNAKE["snake.test.js"].replace("snake", "a")}, "", "node --test", 1),
    ],
    ids=["page", "rust", "make", "node"],
)
async def test_files_of_any_kind_are_written_and_tested_in_their_own_way(files, start, command, passed):
    result, _ = await play(design(*files, start=start), writes(files))
    assert result.success, result.error
    assert contents() == as_bytes(files)
    assert (result.output.test, result.output.tests_passed) == (command, passed)


async def test_only_the_file_is_taken_from_a_reply_with_a_second_block():
    reply = f"```python\n{EVEN['even.py']}```\n\nExample usage:\n\n```python\nprint(is_even(2))\n```"
    await play(design(*EVEN), writes(EVEN | {"even.py": reply}))
    assert contents() == as_bytes(EVEN)


async def test_two_files_may_define_one_name_and_are_written_at_once():
    files = dict.fromkeys(["server.py", "client.py"], "def main():\n    pass\n") | EVEN
    waiting = asyncio.Barrier(3)

    async def together(request):
        await asyncio.wait_for(waiting.wait(), 30)
        return writes(files)[0](request)

    plan = {"files": [{"path": path, "defines": ["main()"]} for path in files]}
    _, asked = await play(plan, [together] * 3 + writes(files)[:1])
    assert contents() == as_bytes(files)
    assert "n % 2" in next(request.prompt for request in asked if "Write test_even.py" in request.prompt)


async def test_a_test_of_an_exception_stays_whatever_the_language_of_the_request():
    files = {
        "half.py": "def half(n):\n    return n // 2\n",
        "test_half.py": "import pytest\nfrom half import half\n\n\ndef test_odd():\n"
        "    with pytest.raises(ValueError):\n        half(3)\n",
    }
    result, _ = await play(design(*files), writes(files), [], idea="写一个 half(n)，奇数时抛出异常。", rounds=0)
    assert result.stop_reason == "failed" and "test_odd" in result.error


async def test_a_tests_helper_may_have_the_name_of_a_function_of_the_project():
    tests = "import even\n\n\ndef is_even(text):\n    return even.is_even(int(text))\n"
    tests += "\n\ndef test_it():\n    assert is_even('2')\n"
    result, _ = await play(design(*EVEN), writes(EVEN | {"test_even.py": tests}))
    assert result.success and contents()["test_even.py"] == tests.encode()


@pytest.mark.parametrize("start", ["", "todo"])
async def test_the_entry_point_is_started(start):
    broken = (
        {"src/todo/__main__.py": "main()\n"}
        if not start
        else {"pyproject.toml": TODO["pyproject.toml"].replace(":main", ":man")}
    )
    result, _ = await play(design(*TODO, install="pip install -e .", start=start), writes(TODO | broken), [], rounds=0)
    assert result.stop_reason == "failed" and "fails when it is started" in result.error
    assert contents() == {}


async def test_a_server_that_keeps_running_has_started():
    from rolebus.tools import Sandbox

    plan = design(*EVEN, start="python -m http.server 8000 --bind 127.0.0.1")
    result, _ = await play(plan, writes(EVEN), sandbox=Sandbox(timeout_seconds=5))
    assert result.success and "still running" in str(result.output)


async def test_a_src_layout_works_only_by_the_commands_in_its_readme():
    files = TODO | {"README.md": "Run `python -m todo`, and test with `pytest`.\n"}
    engineer = [
        *writes(files),
        *[ToolCall("correct_commands", install="pip install -e ."), "It has to be installed."],
        *[edit("README.md", "Run", "After `pip install -e .`, run"), "The README says so."],
    ]
    result, asked = await play(design(*files, test="pytest", start="python -m todo"), engineer)
    assert result.success and result.output.install == "pip install -e ."
    assert "No module named 'todo'" in seen_by("Engineer", asked)
    assert "lacks `pip install -e .`" in seen_by("Engineer", asked)


async def test_an_import_that_only_rolebus_has_installed_must_be_declared():
    files = EVEN | {"even.py": "import yaml\n" + EVEN["even.py"]}
    result, asked = await play(design(*files), [*writes(files), write("requirements.txt", "PyYAML\n"), "Declared."])
    assert result.success and "imports yaml, which its manifest does not declare" in seen_by("Engineer", asked)


@pytest.mark.parametrize(
    "mend", [edit("test_leap.py", "not is_leap", "is_leap"), ToolCall("delete_file", path="test_leap.py")]
)
async def test_an_example_in_the_request_is_never_overruled(mend):
    files = {
        "leap.py": "def is_leap(year):\n    return year % 4 == 0\n",
        "test_leap.py": "from leap import is_leap\n\n\ndef test_1900():\n    assert not is_leap(1900)\n",
    }
    idea = "Write is_leap(year). `is_leap(1900) == False`"
    result, _ = await play(design(*files), [*writes(files), mend, "The test was wrong."], [], idea=idea, rounds=1)
    assert result.stop_reason == "failed" and "is_leap(1900) should give False, but gave True" in result.error


async def test_a_commands_example_must_print_what_the_request_says_and_an_invented_one_is_not_binding():
    files = EVEN | {"add.sh": "echo $(($1 + $2))0\n"}
    examples = [{"command": "sh add.sh 1 2", "prints": "3"}, {"command": "sh add.sh 4 4", "prints": "9"}]
    engineer = [*writes(files), edit("add.sh", "))0", "))"), "Mended."]
    result, asked = await play(design(*files, examples=examples), engineer, idea="1 and 2 give 3.")
    assert result.success and "It printed:\n30" in seen_by("Engineer", asked)
    assert any("sh add.sh 4 4" in warning for warning in result.warnings)


WRONG_TEST = EVEN | {"test_even.py": EVEN["test_even.py"] + "\n\ndef test_three():\n    assert is_even(3)\n"}


async def test_a_wrong_test_is_corrected_in_the_open():
    mend = edit("test_even.py", "assert is_even(3)", "assert not is_even(3)")
    result, asked = await play(design(*EVEN), [*writes(WRONG_TEST), mend, "3 is odd."])
    assert result.success and result.output.corrected_tests == ["test_three"]
    assert "rewritten, so read them: test_three" in str(result.output) and "test_three" in seen_by("Reviewer", asked)


@pytest.mark.parametrize("instead", ["def three():", "@__import__('pytest').mark.xfail\ndef test_three():"])
async def test_a_failing_test_cannot_be_dropped(instead):
    drop = edit("test_even.py", "def test_three():", instead)
    result, _ = await play(
        design(*EVEN, removes_tests=["test_three"]), [*writes(WRONG_TEST), drop, "Gone."], [], rounds=1
    )
    assert result.stop_reason == "failed" and "test_three" in result.error


async def test_code_without_tests_is_not_complete():
    files = {"even.py": EVEN["even.py"]}
    result, _ = await play(design(*files), writes(files), [], rounds=0)
    assert result.stop_reason == "failed" and "needs tests" in result.error


async def test_a_model_without_tools_writes_and_repairs_whole_files():
    engineer = [
        block("def is_even(n) return"),
        block("def is_even(n):\n    return n % 2"),
        block(EVEN["test_even.py"].rstrip()),
        block(EVEN["even.py"].rstrip()),
    ]
    plan = {"files": ["even.py"], "delete": [], "examples": [], "removes_tests": []}
    with ScriptedModel(script(plan, engineer, [MET]) | {"ProductManager": []}, tool_calling="prompted") as model:
        result = await software(llm=model, workspace="p").run(idea="Write is_even(n).")
    assert result.success and contents() == as_bytes(EVEN)
    assert not any("edit_file" in str(request.messages) for request in model.requests)
    assert subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="p", capture_output=True).returncode == 0

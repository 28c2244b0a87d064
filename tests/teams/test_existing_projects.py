"""The software team, on a project that is already there."""

import subprocess
import sys
from pathlib import Path

import pytest
from projects import (
    CALC,
    DOUBLE,
    MET,
    SPEC,
    as_bytes,
    block,
    commit,
    contents,
    design,
    edit,
    git,
    make,
    play,
    script,
    seen_by,
    write,
)

from rolebus import Runs
from rolebus.teams import software
from rolebus.testing import ScriptedModel, ToolCall
from rolebus.tools import Sandbox

PLAN = design("calc.py", "test_calc.py")
BUG = SPEC | {"is_bug": True}
UNMET = {"requirements": [{"evidence": "The README lacks it.", "status": "unmet"}], "problems": []}


async def test_a_rename_reaches_callers_tests_and_docs_and_makes_no_commit():
    commit(make(CALC | {"README.md": "Call calc(1, 2).\n"}))
    engineer = [
        ToolCall("search_files", text="calc("),
        [
            edit("calc.py", "def calc", "def total"),
            edit("README.md", "calc(", "total("),
            ToolCall(
                "run_command",
                command="sed -i 's/import calc/import total/; s/calc(/total(/' test_calc.py",
                keep_changes=True,
            ),
        ],
        "Renamed.",
    ]
    result, _ = await play(
        PLAN | {"removes_tests": ["test_calc"]}, engineer, idea="Rename calc to total. Keep no alias."
    )
    assert result.success and b"calc(" not in b"".join(contents().values())
    assert result.output.removed_tests == ["test_calc"]
    assert git("p", "status", "--short") == " M README.md\n M calc.py\n M test_calc.py\n"
    assert git("p", "rev-list", "--count", "HEAD") == "1\n"


async def test_the_calls_of_one_reply_take_effect_in_their_order():
    make(CALC | {"a.txt": "old\n"})
    show, rename = ToolCall("run_command", command="cat a.txt"), "sed -i s/old/new/ a.txt"
    calls = [show, ToolCall("run_command", command=rename, keep_changes=True), edit("a.txt", "new", "new, old"), show]
    _, asked = await play(PLAN, [calls, "Done."])
    results = [turn["content"] for turn in asked[-2].messages if turn["role"] == "tool"]
    assert (results[0], results[3], contents()["a.txt"]) == ("old", "new, old", b"new, old\n")


async def test_a_package_can_export_by_importing_and_only_changed_files_are_reported():
    make(
        {
            "pkg/__init__.py": '__version__ = "1"\n',
            "pkg/a.py": "def f():\n    return 1\n",
            "test_a.py": "def test_a(): pass\n",
        }
    )
    calls = [
        edit("pkg/__init__.py", '__version__ = "1"', 'from pkg.a import f\n\n__version__ = "2"'),
        write("pkg/a.py", "def f():\n    return 1\n"),
    ]
    result, _ = await play(design("pkg/__init__.py", "pkg/a.py"), [calls, "Done."])
    assert result.output.files == ["pkg/__init__.py"]
    assert contents()["pkg/__init__.py"] == b'from pkg.a import f\n\n__version__ = "2"\n'


@pytest.mark.parametrize("whole_files", [False, True])
async def test_an_edit_keeps_a_files_path_encoding_line_ends_and_mode(whole_files):
    old = "# coding: latin-1\r\nNAME = 'café'\r\nSIZE = 1\r\n".encode("latin-1")
    path = "billing-service/calc.py"
    (make(CALC | {path: old}) / path).chmod(0o750)
    if whole_files:
        spec, plan = (
            SPEC | {"assumptions": [], "is_bug": False},
            {"files": [path], "delete": [], "examples": [], "removes_tests": []},
        )
        engineer = [block("# coding: latin-1\nNAME = 'café'\nSIZE = 2"), block(CALC["test_calc.py"].rstrip())]
    else:
        spec, plan, engineer = SPEC, design(path), [edit(path, "SIZE = 1", "SIZE = 2"), "Done."]
    await play(plan, engineer, spec=spec, whole_files=whole_files)
    assert contents() == as_bytes(CALC | {path: old.replace(b"= 1", b"= 2")})
    assert Path("p", path).stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("whole_files", [False, True])
async def test_a_repair_may_go_to_a_file_that_the_design_did_not_name(whole_files):
    api, test = "from _impl import half\n", "from api import half\n\n\ndef test_half():\n    assert half(3) == 1.5\n"
    make({"api.py": api, "_impl.py": "def half(n):\n    return n // 2\n"})
    if whole_files:
        spec, plan = BUG | {"assumptions": []}, {"files": ["api.py"], "delete": [], "examples": [], "removes_tests": []}
        repair = [block(f"{api}half = half"), {"files": ["_impl.py"]}, block("def half(n):\n    return n / 2")]
        engineer = [block(api.rstrip()), block(test.rstrip()), *repair]
    else:
        spec, plan = BUG, design("api.py")
        engineer = [write("test_api.py", test), "Done.", edit("_impl.py", "//", "/"), "It was in _impl.py."]
    result, _ = await play(plan, engineer, spec=spec, whole_files=whole_files)
    assert {"_impl.py", "test_api.py"} <= {*result.output.files}
    assert "fail on the old code" in str(result.output)


async def test_in_a_large_repository_the_team_looks_at_what_it_needs_and_edits_a_part():
    big = "".join(f"def _f{n}():\n    return {n}\n\n\n" for n in range(3000))
    filler = {f"tests/data/{n // 100}/case_{n}.txt": str(n) for n in range(10_000)}
    make(CALC | filler | {"pkg/_big.py": big})
    look = [
        ToolCall("search_files", text="def _f2000("),
        ToolCall("read_file", path="pkg/_big.py", first_line=8001, last_line=8002),
    ]
    replies = script(None, [edit("pkg/_big.py", "return 2000\n", "return -1\n"), "Done."])
    with ScriptedModel(replies | {"Architect": [look, design("pkg/_big.py")]}) as model:
        result = await software(llm=model, workspace="p", ledger="r.db").run(idea="Make _f2000 give -1.")
    assert result.success and not result.warnings
    assert Path("p/pkg/_big.py").read_text() == big.replace("return 2000\n", "return -1\n")
    seen = seen_by("Architect", model.requests)
    assert "pkg/_big.py:8001:" in seen and "[Lines 8001 to 8002 of 12000]\ndef _f2000():" in seen
    assert "tests/data/7/ (100 files)" in seen
    assert max(len(str(request.messages)) for request in model.requests) < 10_000


async def test_the_projects_rules_reach_the_team_and_the_reviewer_sends_back_what_is_missing():
    mixins = "import unittest\nimport calc\n\n\nclass Mixin:\n"
    mixins += "    def test_calc(self):\n        self.assertEqual(calc.calc(1, 2), 3)\n"
    mixins += "\n\nclass Test(Mixin, unittest.TestCase):\n    pass\n"
    make(CALC | {"test_calc.py": mixins, "CONTRIBUTING.md": "Tests go into the mixin.", "README.md": "calc\n"})
    grow = edit(
        "test_calc.py",
        "class Mixin:\n",
        "class Mixin:\n    def test_double(self):\n        self.assertEqual(calc.double(2), 4)\n\n",
    )
    engineer = [[DOUBLE[0], grow], "Done.", edit("README.md", "calc", "calc, double"), "Documented."]
    result, asked = await play(PLAN | {"test": "python -m unittest"}, engineer, [UNMET, MET])
    assert result.output.files == ["README.md", "calc.py", "test_calc.py"] and result.output.tests_passed == 2
    assert all("Tests go into the mixin." in seen_by(role, asked) for role in ("Architect", "Engineer", "Reviewer"))
    assert "The README lacks it." in seen_by("Engineer", asked)


async def test_an_unmet_requirement_is_named_and_the_project_stays_as_it_was():
    make(CALC)
    result, _ = await play(PLAN, [DOUBLE, "Done.", "I will not.", "Still not."], [UNMET] * 3, ledger="r.db")
    assert result.stop_reason == "failed" and "[unmet] It does what was asked." in result.error
    assert [each.status for each in result.output.requirements] == ["unmet"] and not result.output.applied
    assert contents() == as_bytes(CALC)
    git("p", "apply", input=Runs("r.db").diff("r"))
    assert b"def double" in contents()["calc.py"]


async def test_a_follow_up_moves_and_deletes_files_and_undo_takes_both_back():
    make(CALC)
    moved = [ToolCall("move_file", path="test_calc.py", to="tests/test_all.py"), ToolCall("delete_file", path="NOTES")]
    first, second = script(PLAN, [[*DOUBLE, write("NOTES", "x")], "Done."]), script(PLAN, [moved, "Moved."])
    with ScriptedModel({role: first[role] + second[role] for role in first}) as model:
        await software(llm=model, workspace="p", ledger="r.db").run(idea="Add double.", run_id="r")
        result = await software(llm=model, ledger="r.db").run(run_id="r", follow_up="Move the tests.")
    assert result.success and sorted(contents()) == ["calc.py", "tests/test_all.py"]
    assert result.output.deleted == ["NOTES", "test_calc.py"]
    assert "Asked earlier, and dealt with:\nAdd double.\n\nAsked now:\nMove the tests." in model.requests[-1].prompt
    Runs("r.db").undo("r")
    assert contents() == as_bytes(CALC) and not Path("p/tests").exists()


async def test_a_follow_up_to_a_failed_run_goes_on_from_its_attempt():
    make(CALC)
    first, second = script(PLAN, [DOUBLE[1], "Half done."], []), script(PLAN, [DOUBLE[0], "Done."])
    with ScriptedModel({role: first[role] + second[role] for role in first}) as model:
        team = software(llm=model, workspace="p", rounds=0)
        assert (await team.run(idea="Add double.", run_id="r")).stop_reason == "failed"
        result = await team.run(run_id="r", follow_up="Write the function too.")
    assert result.success and result.output.files == ["calc.py", "test_calc.py"]


@pytest.mark.parametrize("rounds", [0, 1])
async def test_an_edit_that_the_user_makes_meanwhile_is_never_overwritten(rounds):
    make(CALC)

    def slowly(request):
        Path("p/calc.py").write_text("# Mine\n" + CALC["calc.py"])
        return [write("calc.py", CALC["calc.py"] + "\n\ndef double(n):\n    return 2 * n\n"), DOUBLE[1]]

    engineer = [ToolCall("read_file", path="calc.py"), slowly, "Done.", *[DOUBLE[0], "Again."] * rounds]
    result, _ = await play(PLAN, engineer, [MET] * (1 + rounds), rounds=rounds)
    assert contents()["calc.py"].startswith(b"# Mine\n")
    assert result.success == (b"double" in contents()["calc.py"]) == bool(rounds)
    assert rounds or "Someone else has changed calc.py" in result.error


@pytest.mark.parametrize("level", ["bubblewrap", "landlock"])
async def test_keys_reach_no_prompt_ledger_or_sandbox(level):
    keys = dict.fromkeys(["secrets.toml", ".env", "conf/credentials.json"], "key = 'hunter2'")
    commit(make(CALC | {".gitignore": "secrets.toml\nlocal.txt\n"}))
    make(keys | {"local.txt": "ignored but usable"})
    git("p", "remote", "add", "origin", "https://me:hunter2@example.org/p")
    look = [ToolCall("read_file", path=path) for path in [*keys, ".git/config", "local.txt"]]
    look += [ToolCall("search_files", text="hunter"), ToolCall("list_files")]
    look += [ToolCall("run_command", command="grep -r usable .")]
    look += [ToolCall("run_tests", command=f"grep -r hunter . {Path('p').absolute()}; wc -c local.txt; false")]
    options = {"ledger": "p/runs.db", "sandbox": Sandbox(level=level), "idea": "Read the settings from .env."}
    result, asked = await play(PLAN, [look, DOUBLE, "Done."], **options)
    assert result.success and "18 local.txt" in seen_by("Engineer", asked)
    for private in ("hunter2", "ignored but usable"):
        assert private not in str(asked) + Runs("p/runs.db").export("r")


async def test_what_tests_and_commands_write_does_not_reach_the_users_files():
    make(CALC | {"todo.json": '["the data"]'})
    saves = write("test_save.py", "def test_save():\n    open('todo.json', 'w').write('[]')\n    open('junk', 'x')\n")
    result, asked = await play(PLAN, [saves, ToolCall("run_command", command="python -m pytest -q"), "Done."])
    assert result.output.files == ["test_save.py"] and contents()["todo.json"] == b'["the data"]'
    assert "[Not kept: its changes to junk, todo.json]" in seen_by("Engineer", asked)


async def test_tests_that_failed_before_are_reported_and_cost_nothing():
    make(CALC | {"test_old.py": "def test_old():\n    assert False\n", "test_broken.py": "import nowhere\n"})
    result, _ = await play(PLAN, [DOUBLE, "Done."], rounds=0)
    assert result.success and sorted(result.output.failing_before) == ["test_broken.py", "test_old.py::test_old"]


async def test_a_test_of_the_project_cannot_go_unless_the_plan_says_so():
    make(CALC)
    replace = write("test_calc.py", "def test_other():\n    pass\n")
    result, _ = await play(PLAN, [[edit("calc.py", "+", "-"), replace], "Done."], [], rounds=0)
    assert result.stop_reason == "failed" and "These tests are gone" in result.error


async def test_for_a_bug_the_new_test_must_fail_on_the_old_code():
    make(CALC | {"calc.py": "def calc(a, b):\n    return abs(a) + b\n"})
    weak = edit("test_calc.py", "== 3\n", "== 3\n\n\ndef test_sign():\n    assert calc(2, 2) == 4\n")
    engineer = [
        [edit("calc.py", "abs(a)", "a"), weak],
        "Done.",
        edit("test_calc.py", "(2, 2) == 4", "(-2, 2) == 0"),
        "Done.",
    ]
    idea = "calc(-1, 1) returns 2, which is wrong: calc(-1, 1) should return 0."
    result, asked = await play(PLAN, engineer, spec=BUG, idea=idea)
    assert result.success and "no test fails on the old code" in seen_by("Engineer", asked)
    assert result.output.findings[1] == "The request's examples hold.\ncalc(-1, 1) == 0"


async def test_the_users_test_command_wins():
    make(CALC)
    result, _ = await play(PLAN | {"test": "true"}, [DOUBLE, "Done."], [], rounds=0, test_command="echo no; exit 3")
    assert result.stop_reason == "failed" and "`echo no; exit 3` did not succeed" in result.error


async def test_the_tests_exercise_the_copy_of_a_project_that_is_installed_as_editable():
    make(
        {
            "lib/pkg/__init__.py": "SIZE = 1\n",
            "tests/test_size.py": "import pkg\n\n\ndef test_size():\n    assert pkg.SIZE == 1\n",
        }
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "p/.venv"], check=True)
    folders = [Path("p/lib").absolute(), Path(pytest.__file__).parent.parent]
    (next(Path("p/.venv").glob("lib/*/site-packages")) / "pkg.pth").write_text("".join(f"{each}\n" for each in folders))
    result, _ = await play(
        design("lib/pkg/__init__.py"), [edit("lib/pkg/__init__.py", "1", "2"), "Done."], [], rounds=0
    )
    assert result.stop_reason == "failed" and "assert 2 == 1" in result.error


async def test_the_users_node_modules_are_used_and_left_alone():
    files = {
        "package.json": '{"scripts": {"test": "node --test"}, "dependencies": {"one": "1"}}',
        "node_modules/one/index.js": "module.exports = 1;",
        "a.js": "module.exports = 1;",
    }
    make(files)
    test = write("a.test.js", "require('node:test')('one', () => require('assert').equal(require('one'), 1));")
    spoil = ToolCall("run_command", command="echo 2 > node_modules/one/index.js", keep_changes=True)
    result, _ = await play(design("a.js"), [[test, spoil], "Done."])
    assert result.success and contents()["node_modules/one/index.js"] == b"module.exports = 1;"

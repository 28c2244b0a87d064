"""Work that is wrong, and that a lenient reviewer would pass."""

import shutil
from pathlib import Path

import pytest
from projects import (
    CALC,
    DOUBLE,
    SPEC,
    as_bytes,
    block,
    contents,
    design,
    edit,
    make,
    play,
    script,
    seen_by,
    write,
    writes,
)

from rolebus import Limits, Runs, Team, UsageError
from rolebus.teams import Engineer, Tester, software
from rolebus.testing import ScriptedModel, ToolCall

Tester.__test__ = False
BREAK = edit("calc.py", "a + b", "a - b")
WRONG = {"m.py": "def f():\n    return 1\n", "test_m.py": "from m import f\n\n\ndef test_f():\n    assert f() == 2\n"}
PASSES = {"test_m.py": "def test_f():\n    assert 1 + 1 == 2\n"}
OLD = {"test_a.py": "def test_fine():\n    pass\n\n\ndef test_old():\n    assert False\n"}
NEW = write("test_0.py", "def test_new():\n    pass\n")


async def fails(plan, engineer, **options):
    result, _ = await play(plan, engineer, [], **{"rounds": 0} | options)
    assert result.stop_reason == "failed"
    return result.error


@pytest.mark.parametrize(
    "command", ["python -m pytest test_0.py", "python -m pytest -x -ra", "python test_0.py", "nosuch"]
)
async def test_no_planned_command_hides_a_broken_test(command):
    make(CALC | OLD)
    assert "test_calc" in await fails(design("calc.py", test=command), [[BREAK, NEW], "Done."])


async def test_a_command_that_runs_no_test_proves_nothing():
    assert "test_f" in await fails(design(*WRONG, test="python test_m.py"), writes(WRONG))


async def test_a_pipe_hides_no_failure():
    files = {"check.sh": "exit 1\n"}
    assert "did not succeed" in await fails(design(*files, test="sh check.sh | cat"), writes(files))


async def test_a_file_that_did_not_load_before_hides_no_damage():
    make(CALC | PASSES | {"test_calc.py": "import nowhere\n"})
    assert "No new test passes" in await fails(design("calc.py"), [edit("calc.py", "):", ")"), "Done."])


@pytest.mark.parametrize(("code", "prints"), [("\n\n1 / 0", "3"), ("print('not prime')", "prime")])
async def test_an_examples_output_is_whole_lines_and_no_crash(code, prints):
    files = PASSES | {"p.py": f"{code}\n"}
    plan = design(*files, examples=[{"command": "python p.py", "prints": prints}])
    assert "an example in the request" in await fails(plan, writes(files), idea=f"It prints {prints}.")


async def test_an_example_of_what_must_stay_is_binding():
    make(CALC)
    engineer = [[BREAK, edit("test_calc.py", "== 3", "== -1")], "Done."]
    assert "should give 3" in await fails(design("calc.py"), engineer, idea="Tidy it. Keep calc(1, 2) == 3.")


async def test_an_example_need_hold_for_only_one_function_of_its_name():
    files = PASSES | {"cli.py": "def add(args):\n    pass\n", "core.py": "def add(a, b):\n    return a + b\n"}
    assert (await play(design(*files), writes(files), idea="add(1, 2) == 3"))[0].success


async def test_a_new_test_that_asserts_nothing_is_asked_for_again():
    result, asked = await play(design(*PASSES), [block("def test_f():\n    pass"), block(PASSES["test_m.py"].strip())])
    assert "its tests assert nothing" in seen_by("Engineer", asked)
    assert result.success and contents() == as_bytes(PASSES)


async def test_a_failing_case_cannot_be_dropped():
    tests = (
        "import pytest\n\nCASES = [1, 2]\n\n\n@pytest.mark.parametrize('n', CASES)\ndef test_f(n):\n    assert n == 1\n"
    )
    engineer = [*writes({"test_m.py": tests}), edit("test_m.py", ", 2", ""), "Done."]
    assert "have lost cases: test_f" in await fails(design("test_m.py"), engineer, rounds=1)


async def test_a_plan_lets_only_the_tests_that_it_names_go():
    make(CALC | PASSES)
    engineer = [[BREAK, ToolCall("delete_file", path="test_calc.py")], "Done."]
    assert "test_calc" in await fails(design("calc.py", removes_tests=["test_f"]), engineer)


async def test_a_follow_up_does_not_forget_what_has_failed():
    first, second = script(design(*WRONG), writes(WRONG), []), script(design("m.py"), [], [])
    second["Engineer"] = [edit("test_m.py", "test_f():\n    assert f() == 2", "test_g():\n    pass"), "Done."]
    with ScriptedModel({role: first[role] + second[role] for role in first}) as model:
        team = software(llm=model, workspace="p", rounds=0)
        await team.run(idea="Write f.", run_id="r")
        assert "These tests are gone" in (await team.run(run_id="r", follow_up="Try again.")).error


async def test_an_entry_point_may_not_crash_in_any_way():
    files = PASSES | {"app/__main__.py": "{}['key']\n"}
    assert "KeyError" in await fails(design(*files), writes(files))


async def test_a_draft_that_is_lost_in_the_testers_turn_is_made_again():
    make(CALC)
    with ScriptedModel(script(design("calc.py"), [BREAK, "Done."], [])) as model:

        def team(steps):
            return software(llm=model, workspace="p", ledger="r.db", rounds=0, limits=Limits(max_steps=steps))

        done = len((await team(None).run(3, "Go.", run_id="r")).steps)
        assert (await team(done + 3).run(9, run_id="r")).stop_reason == "max_steps"
        shutil.rmtree("p/.rolebus")
        assert (await team(None).run(9, run_id="r")).stop_reason == "failed"


async def test_an_engineer_leaves_the_applying_to_a_tester():
    make(CALC)
    staff = [Engineer(watch="UserRequirement"), Tester(max_repairs=0)]
    result = await Team(staff, llm=ScriptedModel([BREAK, "Done."]), workspace="p").run(idea="Go.")
    assert result.stop_reason == "failed" and contents() == as_bytes(CALC)


async def test_two_engineers_on_one_file_lose_no_work_in_silence():
    make(CALC)
    staff = [*(Engineer(name=name, watch="UserRequirement") for name in ("Ann", "Bo")), Tester()]
    model = ScriptedModel({"Ann": [DOUBLE[0], "Done."], "Bo": [edit("calc.py", "a + b", "b + a"), "Done."]})
    assert "Two engineers changed calc.py" in (await Team(staff, llm=model, workspace="p").run(idea="Go.")).error


async def test_a_file_that_was_seen_only_through_a_command_is_not_written_over_the_users_edit():
    def slowly(request):
        Path("p/calc.py").write_text("# Mine\n" + CALC["calc.py"])
        return write("calc.py", CALC["calc.py"] + "# Ours\n")

    make(CALC)
    _, asked = await play(design("calc.py"), [ToolCall("run_command", command="cat calc.py"), slowly, DOUBLE, "Done."])
    assert "Someone else has changed calc.py" in seen_by("Engineer", asked) and b"# Mine" in contents()["calc.py"]


async def test_a_new_test_command_takes_effect_on_resume():
    make(CALC)
    with ScriptedModel(script(design("calc.py"), [DOUBLE, "Done.", "It is the command."])) as model:
        await software(llm=model, workspace="p", ledger="r.db", test_command="false").run(4, "Go.", run_id="r")
        assert (await software(llm=model, ledger="r.db", test_command="pytest").run(9, run_id="r")).success
    assert b"double" in Runs("r.db").diff("r")


@pytest.mark.parametrize("files", [{"site.css": "red"}, CALC | {"README.md": "red"}], ids=["no tests", "a document"])
async def test_a_change_that_no_test_can_show_is_left_to_the_reviewer(files):
    make(files)
    result, _ = await play(
        design(path := [*files][-1]), [edit(path, "red", "blue"), "Done."], spec=SPEC | {"is_bug": True}
    )
    assert result.success


async def test_a_test_of_the_project_that_was_rewritten_is_named():
    make(CALC)
    result, asked = await play(design("calc.py"), [[BREAK, edit("test_calc.py", "calc(1, 2) == 3", "True")], "Done."])
    assert result.output.corrected_tests == ["test_calc"] and "read them: test_calc" in seen_by("Reviewer", asked)


async def test_a_test_command_that_does_not_exist_costs_no_repair():
    make(CALC)
    with pytest.raises(UsageError, match=r"pytset: command not found(?s:.*)another --test-command"):
        await play(design("calc.py"), [DOUBLE, "Done."], [], test_command="pytset")

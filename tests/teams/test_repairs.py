"""Repairs by a model without tools, which cannot tell whether its code or its test is wrong."""

from pathlib import Path

import pytest
from projects import MET, block, make, script

from rolebus import Runs
from rolebus.teams import software
from rolebus.testing import ScriptedModel


def code(*results):
    return block(f"def f(n):\n    return {list(results)}[n]")


def check(name, *lines):
    return "\n    ".join([f"def test_{name}():", *lines])


def checks(*tests):
    return block("\n\n\n".join(["import pytest\nfrom m import f", *tests]))


async def repair(engineer, idea="Write f.", rounds=1, is_new=True, passes=False):
    plan = {"files": ["m.py"], "examples": []} | ({} if is_new else {"delete": [], "removes_tests": []})
    replies = script(plan, engineer, [MET] * passes) | {"ProductManager": [] if is_new else [{"is_bug": False}]}
    with ScriptedModel(replies, tool_calling="prompted") as model:
        team = software(llm=model, workspace="p", ledger="r.db", rounds=rounds)
        result = await team.run(idea=idea, run_id="r")
    return result, [request.prompt for request in model.requests]


async def test_a_test_is_corrected_if_two_versions_of_the_code_fail_it_alike():
    wrong, right = check("f", "assert f(0) == 77"), check("f", "assert f(0) == 1")
    result, prompts = await repair([code(1), checks(wrong), code(1, 0), block(right)], passes=True)
    assert result.success and result.output.corrected_tests == ["test_f"]
    assert not any("77" in prompt for prompt in prompts)


async def test_each_wrong_assertion_of_a_test_is_corrected_in_one_repair():
    tests = [check("f", f"assert f(0) == {a}", f"assert f(1) == {b}") for a, b in [(7, 8), (1, 8), (1, 2)]]
    result, _ = await repair([code(1, 2), checks(tests[0]), code(1, 2), *map(block, tests[1:])], passes=True)
    assert result.success and tests[2] in Path("p/test_m.py").read_text()


async def test_a_test_stands_if_the_versions_disagree_and_the_better_version_stays():
    tests = checks(check("a", "assert f(0) == 1"), check("b", "assert f(1) == 2"))
    result, _ = await repair([code(1, 5), tests, code(0, 6)])
    attempt = Runs("r.db").diff("r").decode()
    assert result.stop_reason == "failed" and "[1, 5]" in attempt and "f(1) == 2" in attempt


async def test_a_test_that_one_version_has_passed_is_never_corrected():
    tests = checks(*(check(f"n{n}", f"assert f({n}) == 1") for n in range(3)))
    result, _ = await repair([code(0, 1, 1), tests, code(1, 0, 0), code(0, 1, 1)], rounds=2)
    assert result.stop_reason == "failed" and "test_n0" in result.error


async def test_a_test_stands_if_the_old_code_fails_it_as_both_versions_do():
    make({"m.py": "def f(n):\n    return 1\n"})
    result, _ = await repair([code(1), checks(check("f", "assert f(0) == 2")), code(1, 1)], is_new=False)
    assert result.stop_reason == "failed" and "assert 1 == 2" in result.error


@pytest.mark.parametrize(("idea", "succeeds"), [("Write f.", True), ("Write f, which raises ValueError on 0.", False)])
async def test_a_corrected_test_still_expects_an_error_that_the_request_names(idea, succeeds):
    raising = check("f", "with pytest.raises(ValueError):", "    f(0)")
    weaker = [block(check("f", "assert f(0)"))] * (1 if succeeds else 3)
    result, _ = await repair([code(1), checks(raising), code(1), *weaker], idea, passes=succeeds)
    assert result.success == succeeds and Path("p/m.py").exists() == succeeds


async def test_there_are_eight_tries_and_every_other_one_starts_again():
    result, prompts = await repair([code(1), checks(), *(code(n) for n in range(11, 19))], "f(0) == 2", rounds=None)
    assert result.stop_reason == "failed" and "after 8 repairs" in result.error
    assert ["The file as it is now" in prompt for prompt in prompts[3:]] == [False, True] * 4


async def test_the_tests_are_written_from_the_request_and_the_signatures():
    engineer = [block("class Box:\n    def size(self, unit='m'):\n        return 77"), block(check("f", "assert 1"))]
    _, prompts = await repair(engineer, passes=True)
    assert "def size(self, unit='m'):" in prompts[2] and "77" not in prompts[2]


@pytest.mark.parametrize("bad", [check("f", "f(0)"), check("f", "assert f(0) == ]")])
async def test_a_test_that_asserts_nothing_or_does_not_parse_is_asked_for_again(bad):
    wrong, right = check("f", "assert f(0) == 7"), check("f", "assert f(0) == 1")
    result, _ = await repair([code(1), checks(bad), checks(wrong), code(1), block(bad), block(right)], passes=True)
    assert result.success and right in Path("p/test_m.py").read_text()


async def test_a_corrected_test_still_makes_the_calls_that_the_request_names():
    engineer = [code(1), checks(check("f", "assert f(5)")), code(1), *[block(check("f", "assert f"))] * 3]
    result, _ = await repair(engineer, "Write f(n).")
    assert result.stop_reason == "failed" and "IndexError" in result.error


async def test_the_delivery_names_the_command_that_started_a_script():
    script_ = block("def f(n):\n    return 1\n\nif __name__ == '__main__':\n    print(f(0))")
    result, _ = await repair([script_, checks(check("f", "assert f(0) == 1"))], passes=True)
    assert result.output.start == "python m.py --help"

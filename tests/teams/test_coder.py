"""The coder team says how sure it is."""

import pytest

from rolebus import Action, Role
from rolebus.teams import coder
from rolebus.testing import ScriptedModel

REQUEST = "Write is_leap(year), so that is_leap(2024) == True."
NAIVE = "def is_leap(year):\n    return year % 4 == 0"
RIGHT = "import calendar\n\ndef is_leap(year):\n    return calendar.isleap(year)"
ALSO_RIGHT = "def is_leap(year):\n    return year % 400 == 0 or (year % 4 == 0 and year % 100 != 0)"
TESTS = "```python\nassert is_leap(1900) == False\nassert is_leap(2001) == False\nassert is_leap('x') == 0\n```"


async def solved(replies, idea=REQUEST, **options):
    with ScriptedModel(replies) as model:
        return await coder(llm=model, **options).run(idea=idea), model


async def test_two_samples_that_agree_make_it_sure():
    result, model = await solved([RIGHT, ALSO_RIGHT, TESTS])
    assert (result.success, result.output.code, result.output.sure, result.workspace) == (True, RIGHT, True, None)
    assert not any("calendar" in request.prompt for request in model.requests)


async def test_samples_that_disagree_leave_it_unsure_of_the_one_that_most_bear_out():
    result, _ = await solved([NAIVE, RIGHT, TESTS, ALSO_RIGHT], samples=3)
    assert (result.success, result.output.code, result.output.sure) == (True, RIGHT, False)
    assert "Unsure: The samples disagree: is_leap(1900) gave True, or gave False." in str(result.output)


async def test_its_own_tests_vote_and_never_judge():
    result, _ = await solved([NAIVE, RIGHT, TESTS], samples=2)
    assert result.output.code == RIGHT
    guess = "assert is_leap(1900) == True"
    result, _ = await solved([f"{RIGHT}\n\n# Test\n{guess}", ALSO_RIGHT, guess])
    assert (result.output.code, result.output.sure) == (RIGHT, True)


@pytest.mark.parametrize(
    ("example", "code"),
    [
        ("is_leap(1900) == False", f"{NAIVE}\nif __name__ == '__main__':\n    raise SystemExit(print(is_leap(4)))"),
        ("is_leap(1900) == False", f"{RIGHT}\nimport os\nos._exit(0)"),
        ("is_leap(1900) == False", RIGHT.replace("is_leap", "leap_year")),
        ("`is_leap(1900) == False`", NAIVE),
        ("\nassert not any([is_leap(1900)])", NAIVE),
    ],
)
async def test_an_example_that_fails_or_was_not_checked_is_no_pass(example, code):
    result, _ = await solved([code] * 5, f"Write is_leap(year), so that {example}", samples=2)
    assert (result.stop_reason, result.output.sure) == ("failed", False)


async def test_an_example_that_cannot_be_read_leaves_it_unsure():
    result, _ = await solved([RIGHT, RIGHT, TESTS], f"{REQUEST}\n>>> is_leap(None)\nTraceback (most recent call last):")
    assert result.success and "is_leap(None) could not be checked" in result.output.doubt


async def test_a_wrong_example_does_not_replace_right_code():
    right, bent = "def add(a, b):\n    return a + b", "def add(a, b):\n    return 5 if a == b == 2 else a + b"
    result, _ = await solved([right, bent, right], "Write add.\n>>> add(2, 2)\n5", samples=1, rounds=2)
    assert (result.stop_reason, result.output.code) == ("failed", right)
    assert "disagree" in result.error and "add(2, 2) should give 5, but gave 4" in result.error


async def test_a_result_in_any_order_is_compared_as_the_example_compares_it():
    versions = ["def twice(s):\n    return list(s)", "def twice(s):\n    return list(s)[::-1]"]
    result, _ = await solved([*versions, "assert twice('xy') == []"], "assert set(twice('ab')) == {'a', 'b'}")
    assert result.output.sure


async def test_a_script_is_repaired_compared_by_its_numbers_and_writes_its_files_once():
    script = "open('log.txt', 'a').write('x')\nprint('The answer is', 6 * 7)"
    result, model = await solved(["print(1 / 0)", script, "print(42.0)"], "Log the answer.")
    assert (result.output.stdout, result.output.files, result.output.sure) == ("The answer is 42\n", ["log.txt"], True)
    assert (result.workspace / "log.txt").read_text() == "x" and "ZeroDivisionError" in model.requests[1].prompt


async def test_it_gives_up_in_time():
    result, _ = await solved(["print(1 / 0)"] * 3, "x", samples=2, rounds=1)
    assert result.stop_reason == "failed" and "ZeroDivisionError" in result.error


async def test_a_follow_up_sees_the_code_and_a_second_run_does_not():
    with ScriptedModel(["print(11)", "print(12)", "print(2)"]) as model:
        team = coder(llm=model, samples=1)
        await team.run(idea="first idea")
        await team.run(follow_up="Add one.")
        await team.run(idea="second idea")
    assert "print(11)" in model.requests[1].prompt and "first idea" in model.requests[1].prompt
    assert "first idea" not in model.requests[2].prompt and "print(1" not in model.requests[2].prompt


async def test_your_own_coder_gets_its_failures_back():
    own = Role(name="Coder", actions=[Action(name="Write", instruction="Write it.")])
    result, _ = await solved(["def is_leap(year):\n    return False", RIGHT], roles={"Coder": own})
    assert (result.success, result.output.code, result.output.sure) == (True, RIGHT, False)


async def test_a_function_of_another_name_than_the_examples_is_told_the_name():
    result, model = await solved([RIGHT.replace("is_leap", "leap"), RIGHT, ALSO_RIGHT, TESTS])
    assert (result.output.code, result.output.sure) == (RIGHT, True)
    assert "must be named `is_leap`" in model.requests[1].prompt and "Define `is_leap`" in model.requests[2].prompt


@pytest.mark.parametrize(
    ("first", "second", "sure"),
    [
        ("print('91 is prime')", "print('91 is not prime')", False),
        ("print(1234567.89)", "print(1234571.2)", False),
        ("open('a.csv', 'w').write('7')\nprint('done')", "open('a.csv', 'w').write('13')\nprint('done')", False),
        ("open('a.png', 'wb').write(b'\\x89')\nprint('done')",) * 2 + (False,),
        ("print('91 has the factor 7')", "print('Factor:', 7.0)", True),
    ],
)
async def test_scripts_agree_only_if_their_results_do(first, second, sure):
    result, _ = await solved([first, second], idea="Look at 91.", samples=2)
    assert (result.success, result.output.sure) == (True, sure)


async def test_a_report_of_a_bug_may_give_the_wrong_result_beside_the_right_one():
    idea = "Now is_leap(1900) returns True, but is_leap(1900) should return False."
    result, _ = await solved([RIGHT, ALSO_RIGHT, TESTS], idea=idea)
    assert result.success and result.output.code == RIGHT and "several results" in result.output.doubt

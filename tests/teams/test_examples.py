import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolebus.teams import coder
from rolebus.teams.examples import checks_in, trial_of
from rolebus.testing import ScriptedModel

WRONG, RIGHT = "def half(n):\n    return n // 2", "def half(n):\n    return n / 2"


@pytest.mark.parametrize(
    "example",
    [
        ">>> half(3)\n    1.5",
        "half(3) == 1.5",
        "half(n=3) -> 1.5, and so on",
        "So half(3) should return 1.5.",
        "half(3) # => 1.5",
        "`half(3)` gives `1.5`",
        "assert half(3) == 1.5",
        "half(3) == 1.5 and half(2) == 1",
    ],
)
async def test_code_that_disagrees_with_an_example_goes_back(example):
    with ScriptedModel([WRONG, RIGHT]) as model:
        result = await coder(llm=model, samples=1).run(idea=f"Write half(n).\n{example}\n")
    assert result.output.code == RIGHT and "should give 1.5, but gave 1" in model.requests[1].prompt


@pytest.mark.parametrize(
    "text",
    [
        "half(n) == 1.5",
        "half(3) is about 1",
        "half(3) == 1 + 0.5",
        "round(half(3)) == 2",
        "half(3)\n7",
        "half(3) is 1 and 2",
    ],
)
def test_what_is_no_example_is_left_alone(text):
    assert checks_in(text, RIGHT) == []


async def test_the_check_can_be_turned_off():
    result = await coder(llm=ScriptedModel([WRONG]), samples=1, check_examples=False).run(idea="half(3) == 1.5")
    assert result.output.code == WRONG


@given(
    st.lists(
        st.sampled_from(
            ["assert ", ">>> ", "half(", ")", "3", "'", '"', "\\", "[", "]", " == ", "\n", ",", "\0", "*", "{"]
        )
    )
)
def test_any_request_leaves_a_valid_program(pieces):
    checks = checks_in("".join(pieces), RIGHT)
    assert compile(trial_of(RIGHT, checks, "report"), "main.py", "exec")
    assert all(compile(source, "check", "eval") for check in checks for source in check[:2])

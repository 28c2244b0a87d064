"""A person answers only what they have seen, at any length."""

from pathlib import Path

from commands import Terminal

TEAM = """
import json, pathlib
from rolebus import Role, ask_user
class Asker(Role):
    async def _act(self):
        answers = [await ask_user("First?"), await ask_user("Second?")]
        pathlib.Path("answers.json").write_text(json.dumps(answers))
"""


def answers(first, second):
    Path("team.py").write_text(TEAM)
    with Terminal("run", "team.py", "x") as terminal:
        for question, typed in (("First?", first), ("Second?", second)):
            terminal.expect(f"{question}\r\n> ")
            terminal.type(typed)
        terminal.expect("completed")
    return Path("answers.json").read_text()


def test_a_line_that_is_typed_ahead_answers_nothing():
    assert answers("yes\nyes", "no") == '["yes", "no"]'


def test_an_answer_can_be_long_and_have_several_lines():
    pasted = "\x1b[200~one\rtwo\x1b[201~\x1b\rthree"
    assert answers("x" * 5000, pasted) == f'["{"x" * 5000}", "one\\ntwo\\nthree"]'

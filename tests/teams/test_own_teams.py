"""The software team's parts, in the hands of a user."""

import runpy
from pathlib import Path

from commands import rolebus
from projects import CALC, DOUBLE, MET, as_bytes, contents, design, edit, make, script, write

from rolebus import Action, Message, Role, Team
from rolebus.actions import RunTests, SourceFiles, WriteFiles
from rolebus.teams import BugReport, EditProject, Engineer, Reviewer, Tester, software
from rolebus.testing import ScriptedModel

COMPANY = Path(__file__).parents[2] / "examples/company.py"
FINE, FAULTY = {"problems": []}, {"problems": ["It is wrong."]}
TEST = "test_even.py\n```\nfrom even import is_even\ndef test_it():\n    assert is_even(2)\n```"
Tester.__test__ = False


def even(value):
    return (
        f"### `even.py`\n```python\ndef is_even(n):\n    return n % 2 == {value}\n```\nUse it so:\n```\nis_even(2)\n```"
    )


def company(model):
    team = runpy.run_path(str(COMPANY))["team"]
    team.llm, team.workspace = model, "p"
    return team


def plan(*paths):
    return [{"tasks": [{"id": n, "action": "Assign", "instruction": path} for n, path in enumerate(paths, 1)]}]


def test_the_company_is_short_and_checks_out():
    assert len(COMPANY.read_text().splitlines()) < 60
    done = rolebus("check", COMPANY)
    assert (done.returncode, done.stderr) == (0, "")


async def test_the_tester_waits_for_rework_that_only_one_engineer_gets_and_hands_a_failure_back():
    replies = {
        "Manager": plan("even.py", "test_even.py"),
        "Ann": [even(2), even(1), even(0)],
        "Bo": [TEST],
        "Reviewer": [FAULTY, FINE, FINE, FINE],
    }
    with ScriptedModel(replies) as model:
        result = await company(model).run(idea="Write is_even.")
    assert result.success and result.output.passed == 1
    assert [step.name for step in result.steps].count("RunTests") == 2
    assert contents()["even.py"] == b"def is_even(n):\n    return n % 2 == 0\n" and len(contents()) == 2


async def test_a_reviewer_that_still_objects_fails_the_run():
    replies = {"Manager": plan("even.py"), "Ann": [even(n) for n in range(3)], "Reviewer": [FAULTY] * 3}
    with ScriptedModel(replies) as model:
        result = await company(model).run(idea="Write is_even.")
    assert result.stop_reason == "failed" and "still objects to Ann's work:\nIt is wrong." in result.error


async def test_the_actions_work_in_one_role():
    code = Action(name="Code", instruction="Write it.")
    role = Role(actions=[code, WriteFiles, RunTests], react_mode="by_order")
    result = await Team([role], llm=ScriptedModel([f"{even(1)}\n{TEST}"]), workspace="p").run(idea="x")
    assert result.messages[-1].instruct_content.failing == ["test_even.py::test_it"]


async def test_an_engineer_and_a_tester_work_without_the_rest():
    make(CALC)
    with ScriptedModel([DOUBLE, "Done."]) as model:
        result = await Team([Engineer(watch="UserRequirement"), Tester()], llm=model, workspace="p").run(idea="Double.")
    assert result.output.tests_passed == 2 and b"double" in contents()["calc.py"]


async def test_two_engineers_keep_their_drafts_apart():
    make(CALC)
    staff = [Engineer(name=name, watch="UserRequirement") for name in ("Ann", "Bo")]
    with ScriptedModel({"Ann": [write("a", "A"), "Done."], "Bo": [write("b", "B"), "Done."]}) as model:
        result = await Team(staff, llm=model, workspace="p").run(idea="Write your initial.")
    assert [list(message.instruct_content.after) for message in result.messages[1:]] == [["a"], ["b"]]
    assert contents() == as_bytes(CALC | {"a": "A", "b": "B"})


async def test_a_manager_and_an_engineer_of_ones_own_take_their_seats():
    class Code(Action):
        async def run(self, news: Message) -> SourceFiles:
            sign = "*" if isinstance(news.instruct_content, BugReport) else "-"
            return SourceFiles(files={"calc.py": f"def calc(a, b):\n    return (a + b) {sign} 1\n"})

    make(CALC)
    own = {
        "engineer": Role(name="Eve", actions=[Code]),
        "product manager": Role(name="Pat", actions=[Action(name="Wish", instruction="Wish.")]),
    }
    with ScriptedModel(script(design("calc.py"), []) | {"ProductManager": [], "Pat": ["Keep it pure."]}) as model:
        result = await software(llm=model, workspace="p", roles=own).run(idea="Tidy calc.")
    assert result.success and contents()["calc.py"].endswith(b"* 1\n")
    assert "Keep it pure." in model.requests[1].prompt


async def test_a_tester_of_ones_own_finds_the_files_in_place_and_decides():
    class Mine(Role):
        async def _act(self):
            self.finish(await RunTests().run())

    make(CALC)
    with ScriptedModel(script(design("calc.py"), [DOUBLE, "Done."], [])) as model:
        result = await software(llm=model, workspace="p", roles={"Tester": Mine()}).run(idea="Add double.")
    assert result.output.passed == 2


async def test_a_role_can_be_subclassed_and_an_action_given_another_prompt():
    class Strict(Reviewer):
        max_returns: int = 0

    engineer = Engineer()
    engineer.actions[1] = EditProject(prompt="Quickly: {{ request }}")
    make(CALC)
    with ScriptedModel(
        script(design("calc.py"), [edit("calc.py", "a + b", "b + a"), "Done."], [MET | FAULTY])
    ) as model:
        result = await software(
            llm=model, workspace="p", roles={"Reviewer": Strict(name="Reviewer"), "Engineer": engineer}
        ).run(idea="Swap.")
    assert result.stop_reason == "failed" and model.requests[2].prompt == "Quickly: Swap."

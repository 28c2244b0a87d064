"""format-1.sqlite holds a suspended run of this flow. It never changes: every release must resume it."""

import re
import shutil
from pathlib import Path

import pytest

from rolebus import Action, Role, Runs, Team
from rolebus.flows import ChatState, Context, DoWhile, Flow, If, Parallel, PlanState, react, step_driven
from rolebus.testing import ScriptedModel, ToolCall


def look_up(name: str) -> str:
    """Gives a person's age."""
    Path("done").write_text(name)
    return "30"


class Keep(Action):
    """Puts the ready-made contexts into the ledger, as a user's node may."""

    recorded = True

    async def run(self, chat: ChatState, progress: PlanState) -> tuple:
        Path("done").write_text("kept")
        return chat, progress


def report(kept: tuple) -> str:
    chat, progress = kept
    return f"{chat.findings} {[(task.instruction, task.result) for task in progress.plan.tasks]}"


def reply(request):
    """It answers whenever asked, since a later release may word a prompt otherwise, and so ask again."""
    if not request.tools:
        return {"tasks": [{"id": 1, "instruction": "Find Ann.", "depends_on": []}]}
    return "Ann is 30." if request.messages[-1]["role"] == "tool" else ToolCall("look_up", name="Ann")


async def run(**options):
    ask = Parallel(If(lambda: True, DoWhile(react([look_up], "Be brief.", closing=False), lambda: False)))
    flow = Flow(ask, step_driven([look_up], opening=False, closing=False) >> Keep, report, suspend_before=report)
    team = Team([Role(name="Flo", actions=[flow])], ledger="runs.db", llm=ScriptedModel([reply] * 5))
    return await team.run(run_id="waiting", **options)


async def begin_today():
    await run(idea="How old is Ann?")
    Path("done").unlink()


async def begin_in_format_1():
    shutil.copy(Path(__file__).with_name("format-1.sqlite"), "runs.db")


@pytest.mark.parametrize("begin", [begin_in_format_1, begin_today])
async def test_a_suspended_run_goes_on_and_repeats_no_effect(begin):
    await begin()
    result = await run(answers="go")
    assert result.success and result.output == "['Ann is 30.', 'Find Ann.\\nAnn is 30.'] [('Find Ann.', 'Ann is 30.')]"
    assert not Path("done").exists() and not result.warnings


async def test_the_run_holds_every_ready_made_context():
    """Their fields are in the question and in the arguments of Keep, so a change to one fails the test above."""
    await begin_in_format_1()
    stored = set(re.findall(r"rolebus\.(?:flows|actions)[\w.]*:(\w+)", Runs("runs.db").export("waiting")))
    contexts = [kind for kind in Context.__subclasses__() if kind.__module__.startswith("rolebus.")]
    assert stored == {kind.__name__ for kind in contexts}

"""format-1.sqlite holds a run of format-1.pb that waits for a person. Neither changes: every release must resume it."""

import re
import shutil
from pathlib import Path

import pytest

from rolebus import Action, Role, Runs
from rolebus.events import TurnFinished
from rolebus.playbooks import frames, load
from rolebus.playbooks.role import PlaybookRole
from rolebus.testing import ScriptedModel, ToolCall

HERE = Path(__file__).parent


class Taste(Action):
    async def run(self) -> str:
        return "Tasty."


async def run(clerk, cook=(), **options):
    llm = ScriptedModel({"Clerk": clerk, "Cook": [*cook, *[{"matches": [1]}] * 9]})
    team = load(HERE / "format-1.pb", allow_python=True, ledger="runs.db", llm=llm)
    team.hire([Role(name="Taster", actions=[Taste], watch=[])])
    return await team.run(run_id="waiting", **options)


async def begin_today():
    await run([ToolCall("Chair_Plan")], ["Iron"], idea="Dinner")
    Path("priced").unlink()


async def begin_in_format_1():
    shutil.copy(HERE / "format-1.sqlite", "runs.db")


@pytest.mark.parametrize("begin", [begin_in_format_1, begin_today])
async def test_a_waiting_run_goes_on_and_repeats_nothing(begin):
    await begin()
    result = await run([lambda request: request.prompt, "Noted."], answers="Monday")
    assert result.success and result.output == "Stove on.\n\nSoup for 4 on Monday. Taster: Tasty."
    assert result.state["Cook"]["variables"] == {"pot": "Iron", "clean": True}
    assert not Path("priced").exists() and not result.warnings


def shapes_in(data):
    """The keys of each object in some JSON."""
    if isinstance(data, dict):
        yield set(data)
    for part in data.values() if isinstance(data, dict) else data if isinstance(data, list | tuple) else ():
        yield from shapes_in(part)


async def test_the_run_holds_every_saved_class_and_field():
    """Decoding gives a renamed field its default in silence. For a new field, freeze a further run."""
    await begin_in_format_1()
    runs, classes = Runs("runs.db"), frames.StoredModel.__subclasses__()
    stored = set(re.findall(r"rolebus\.[\w.]+:(\w+)", runs.export("waiting")))
    assert stored == {kind.__name__ for kind in classes}
    changes = [
        event.changes.fields for event in runs.events("waiting") if type(event) is TurnFinished and event.changes
    ]
    assert {name for fields in changes for name in fields} == {*PlaybookRole.own_field_names(), "watch"}
    shapes = list(shapes_in(changes))
    assert [kind.__name__ for kind in classes if set(kind.model_fields) not in shapes] == []

"""The analyst answers from code that ran, and delivers a notebook that makes its results again."""

import json
import random
from pathlib import Path

import nbformat
import pytest

from rolebus import Attachment
from rolebus.teams import analyst
from rolebus.teams.numbers import unsupported
from rolebus.testing import ScriptedModel
from rolebus.tools import Sandbox

SALES = Attachment("sales.csv", "Sales\n\nregion;amount\nNorth;1.200,50\nSouth;310,25\nNorth;7,00\n".encode("utf-16"))
TOTAL = "total = df.amount.sum()\nprint(total)"
DONE = '{"complete": true}'
RUN = "import nbclient, nbformat; print(nbformat.writes(nbclient.execute(nbformat.read('analysis.ipynb', 4))))"


def steps(*texts):
    return json.dumps({"steps": texts})


def cell(code):
    return f"```python\n{code}\n```"


async def ask(*replies, question="What is the total?", **options):
    with ScriptedModel(replies) as model:
        return await analyst(llm=model, **options).run(idea=question, attachments=[SALES]), model


def code_of(notebook):
    return [each.source for each in nbformat.read(notebook, 4).cells if each.cell_type == "code"]


async def test_it_delivers_the_answer_a_figure_a_file_and_a_notebook_that_runs():
    plot = "by = df.groupby('region').amount.sum()\nby.to_csv('by.csv')\nby.plot.bar()\nby.to_frame()"
    result, model = await ask(steps("Add up.", "Plot."), cell(TOTAL), cell(plot), DONE, "It is 1,517.75.")
    found = result.output
    assert result.success and found.answer == "It is 1,517.75."
    assert [path.name for path in (*found.figures, *found.files)] == ["figure-1.png", "by.csv"]
    assert model.requests[-1].messages[-1]["content"][0]["type"] == "image_url"
    notebook = nbformat.read(found.notebook, 4)
    nbformat.validate(notebook)
    assert {"text/html", "image/png"} <= {kind for output in notebook.cells[-2].outputs for kind in output.data}
    found.files[0].unlink()
    again = await Sandbox().run(["python", "-c", RUN], workspace=result.workspace)
    assert "1517.75" in again.stdout and found.files[0].read_text().endswith("South,310.25\n")


async def test_a_cell_that_fails_is_repaired_and_leaves_no_trace():
    broken = "df['amount'] *= 2\ndf['Amount']"
    result, model = await ask(steps("Add up."), cell(broken), cell(TOTAL), DONE, "1517.75")
    assert result.success and "KeyError: 'Amount'" in model.requests[2].prompt
    assert code_of(result.output.notebook)[1:] == [TOTAL]


async def test_it_can_check_a_result_before_it_answers():
    lacking = json.dumps({"complete": False, "next_step": "Add up all rows."})
    result, _ = await ask(steps("Add up."), cell("print(df.amount[:2].sum())"), lacking, cell(TOTAL), DONE, "1517.75")
    assert result.success and code_of(result.output.notebook)[-1] == TOTAL


async def test_an_answer_with_code_that_has_not_run_leads_to_another_cell():
    guess = f"{cell(TOTAL)}\nThis gives 3."
    result, _ = await ask(steps("Count."), cell("len(df)"), DONE, guess, cell(TOTAL), DONE, "1517.75")
    assert result.success and result.output.answer == "1517.75"


async def test_a_model_that_answers_only_with_the_start_of_code_fails_the_run_but_leaves_the_notebook():
    result, _ = await ask(steps("Add up."), cell(TOTAL), "Answer:\n\n```python", rounds=0)
    assert result.stop_reason == "failed" and TOTAL in code_of(result.output.notebook)


async def test_a_number_that_no_code_gave_is_sent_back():
    result, model = await ask(steps("Add up."), cell(TOTAL), DONE, "It is 1600.", DONE, "It is about 1518.")
    assert result.success and "No output has given 1600" in model.requests[-1].prompt


async def test_an_answer_that_stays_made_up_is_no_success():
    result, _ = await ask(steps("Add up."), cell(TOTAL), DONE, "1600", "1600", rounds=1)
    assert result.stop_reason == "failed" and "No code gave these numbers of the answer: 1600" in result.error


async def test_code_that_keeps_failing_is_planned_anew_and_then_fails_the_run():
    result, _ = await ask(steps("One way."), cell("1 / 0"), steps("Another."), cell("[][0]"), rounds=0)
    assert result.stop_reason == "failed" and "IndexError" in result.error and result.output.notebook.exists()


async def test_a_follow_up_has_the_variables_after_a_restart_and_adds_to_the_notebook():
    first = ScriptedModel([steps("Add up."), cell(TOTAL), DONE, "1517.75"])
    await analyst(llm=first, ledger="runs.db").run(idea="Total?", attachments=[SALES], run_id="r")
    costs = Attachment("costs.csv", b"item,cost\nrent,17.75\nlight,100\n")
    with ScriptedModel([steps("Subtract."), cell("total - costs.cost.sum()"), DONE, "1400"]) as model:
        team = analyst(llm=model, ledger="runs.db")
        result = await team.run(run_id="r", follow_up="And the profit?", attachments=[costs])
    assert result.output.answer == "1400" and len(code_of(result.output.notebook)) == 4
    assert (await team.replay("r")).difference is None


async def test_a_corrected_file_replaces_the_table_and_the_notebook_has_both_versions():
    saved = f"{TOTAL}\ndf.plot().figure.savefig('old.svg')\nimport matplotlib.pyplot as plt\nplt.close()"
    replies = [steps("Add up."), cell(saved), DONE, "1517.75", steps("Add up."), cell(TOTAL), DONE, "42"]
    team = analyst(llm=ScriptedModel(replies))
    first = await team.run(idea="Total?", attachments=[SALES], run_id="r")
    new = Attachment("sales.csv", b"region,amount\nNorth,40\nSouth,2\n")
    result = await team.run(run_id="r", follow_up="And now?", attachments=[new])
    assert ([path.name for path in first.output.figures], result.output.figures) == (["old.svg"], [])
    assert (result.success, result.warnings) == (True, [])
    again = nbformat.reads((await Sandbox().run(["python", "-c", RUN], workspace=result.workspace)).stdout, 4)
    assert [out.text for each in again.cells for out in each.get("outputs", ())] == ["1517.75\n", "42\n"]


async def test_a_table_does_not_take_a_name_that_python_has():
    tables = [Attachment(name, b"a\n1\n") for name in ("Sum.csv", "2024.csv")]
    with ScriptedModel([steps("Add."), cell("sum([*sum2.a, *table.a])"), DONE, "2"]) as model:
        assert (await analyst(llm=model).run(idea="Total?", attachments=tables)).success


async def test_figures_too_large_for_the_notebook_are_named_in_it():
    noise = "import numpy, matplotlib.pyplot as plt\nplt.figure(figsize=(16, 16)).add_subplot()"
    noise += ".imshow(numpy.random.rand(1300, 1300, 3), interpolation='none');"
    result, _ = await ask(steps("Plot."), cell(noise), DONE, "See the figure.")
    assert result.success and result.output.figures[0].stat().st_size > 4_000_000
    assert "figures/figure-1.png" in result.output.notebook.read_text()


async def test_a_notebook_of_the_users_own_is_not_replaced(tmp_path):
    (work := tmp_path / "w").mkdir()
    (work / "analysis.ipynb").write_text("mine")
    result, _ = await ask(steps("Add up."), cell(TOTAL), DONE, "1517.75", workspace=work)
    assert result.output.notebook == work / "analysis-2.ipynb" and Path(work, "analysis.ipynb").read_text() == "mine"


@pytest.mark.parametrize("seed", range(20))
def test_a_number_is_known_however_it_is_rounded_or_written_and_another_is_not(seed):
    chance = random.Random(seed)
    value, places = chance.uniform(-1, 1) * 10 ** chance.randint(1, 7), chance.randint(0, 4)
    printed = chance.choice(["{}", "mean    {}\ndtype: float64", "np.float64({})", "[1,{}]"]).format(value)
    forms = [f"{value:.{places}f}", f"${value:,.{places}f}.", f"{value:.{places}e}", f"{value * 100:.{places}f}%"]
    forms += [f"{value:,.{places}f} €".translate(str.maketrans(",.", marks)) for marks in (".,", " ,")]
    assert unsupported(" and ".join([*forms, "p < 0.001"]), printed) == []
    assert unsupported(f"1. It is {abs(value) + 0.011:.2f}", printed) == [f"{abs(value) + 0.011:.2f}"]

"""Steps as people really write them, and slips that must not pass in silence."""

import re
from pathlib import Path

import pytest
from commands import rolebus
from parts import role

from rolebus import UsageError
from rolebus.playbooks import load
from rolebus.testing import ScriptedModel, ToolCall


def steps(*lines, more=""):
    return "# A\n## Main\n### Steps\n" + "".join(f"- {line}\n" for line in lines) + more


def team_of(text, replies=(), **options):
    Path("t.pb").write_text(text)
    return load("t.pb", llm=ScriptedModel(replies), **options)


async def test_tools_and_artifacts_are_called_without_the_model():
    def charge(amount: int) -> str:
        """Charges."""
        return f"receipt {amount}"

    text = steps(
        "$r = charge(5)", '$ref = SaveArtifact("a.md", "it", $r)', "$back = LoadArtifact($ref)", "Return $back"
    )
    result = await team_of(text, tools=[charge]).run()
    assert (result.output, result.artifacts) == ("receipt 5", {"a.md": "receipt 5"})


@pytest.mark.parametrize("asking", ["Ask the user for their $drink", "Ask the user which $drink they want"])
async def test_a_step_that_is_run_again_assigns_again(asking):
    order = f"## Order\n### Steps\n- {asking}\n- Return $drink\n"
    team = team_of(steps("$a = Order()", "$b = Order()", 'Return "{$a} {$b}"', more=order), ["First?", "Second?"])
    await team.run()
    await team.run(answers="tea")
    assert (await team.run(answers="coffee")).output == "tea coffee"


@pytest.mark.parametrize("step", ["$x = the best of\n  all ideas", "Choose the best $x\n  - Prefer cheap ones"])
async def test_a_wrapped_or_nested_step_still_assigns(step):
    assert (await team_of(steps(step, "Return $x"), ["kites"]).run()).output == "kites"


@pytest.mark.parametrize(
    ("step", "complaint"),
    [('$x = B.Recomend("x")', 'mean "Recommend"'), ("B.Secret()", "public: true"), ("B.Recommend(1, 2)", "is given 2")],
)
def test_a_call_that_cannot_work_is_refused_at_load(step, complaint):
    with pytest.raises(UsageError, match=f"line 4: .*{complaint}"):
        team_of(steps(step, more="# B\n## Recommend($a)\npublic: true\nDo it.\n## Secret\nDo it.\n"))


async def test_an_unset_variable_is_warned_of():
    result = await team_of(steps('$name = "Ann"', 'Say "Hi {$nmae}"'), ["Hi."]).run()
    assert '$nmae is not set, so the model has to supply it. Did you mean "name"?' in result.warnings[0]


async def test_the_first_word_does_not_decide_everything():
    lines = "Return to the topic", "Ask yourself why", 'Tell Critc "psst"', 'Return "end"'
    result = await team_of(steps(*lines), ["Back.", "Because.", ToolCall("say", text="psst", to="Critc"), "No."]).run()
    assert [message.content for message in result.messages[1:]] == ["end"]


async def test_a_python_role_answers_the_question_and_not_the_idea():
    team = team_of(steps('$x = Ask Py "price?"', "Return $x"))
    team.hire([role("Py", "Quote")])
    assert (await team.run(idea="go")).output == "Quote(price?)"


async def test_an_agent_that_follows_a_python_role_does_not_answer_the_idea():
    team = team_of("# A\n## Sum\nSum it up.\n### Triggers\n- After Py and Other\n")
    team.hire([role("Py", "Work"), role("Other", "Rest", watch=[])])
    result = await team.run(idea="go")
    assert (result.stop_reason, result.error) == ("stalled", "Nobody can act. A is waiting for Other.")


async def test_the_idea_beats_a_default():
    text = '# A\n## Main($topic="tea")\n### Steps\n- Return $topic\n'
    assert [(await team_of(text).run(idea=idea)).output for idea in ("", "kites")] == ["tea", "kites"]


def test_check_reports_an_agent_that_never_acts_and_a_misspelt_trigger():
    Path("t.pb").write_text("# Ann\n## Pitch\nDo.\n# Bob\n## Doubt\nDo.\n# Cy\n## Sum\nDo.\n### Triggers\n- After Pich")
    done = rolebus("check", "t.pb")
    assert done.returncode == 1 and "Bob has no trigger" in done.stderr and 'Did you mean "Pitch"' in done.stderr


async def test_a_fork_can_edit_an_agents_reply():
    team = team_of(steps("$x = B.Pick()", "Return $x", more="# B\n## Pick\npublic: true\nPick.\n"), ["Assam"])
    await team.run(run_id="r")
    assert (await team.run(run_id=team.fork("r", 2, edits={"2:B:1": "Sencha"}))).output == "Sencha"


def test_a_variable_that_the_file_never_mentions_warns(logged):
    Path("shop.pb").write_text("# Shop\n## Main\n### Triggers\n- At the beginning\n### Steps\n- Tell the user $price\n")
    load("shop.pb", variables={"price": 1, "$prise": 10})
    assert [line.strip() for line in logged] == ['shop.pb never mentions $prise. Did you mean "price"?']


@pytest.mark.parametrize("stop_after", [None, 1, 2])
async def test_a_long_result_can_still_be_read_after_a_wait_for_another_agent(stop_after):
    def fetch() -> str:
        """Fetches."""
        return "a" * 30_000 + "needle" + "z" * 30_000

    def read(request):
        name = re.search(r'the artifact "(.+?)"', str(request.messages))[1]
        return ToolCall("read_artifact", name=name, start=30_000)

    text = "# A\n## Main\nFetch, and consult B.\n# B\n## Pick\npublic: true\n### Steps\n- Return 1\n"
    before, after = [ToolCall("fetch"), ToolCall("B_Pick")], [read, lambda request: request.prompt[:6]]
    if stop_after:
        await team_of(text, before, tools=[fetch], ledger="runs.db").run(stop_after, run_id="r")
    team = team_of(text, after if stop_after else before + after, tools=[fetch], ledger="runs.db")
    assert (await team.run(run_id="r")).output == "needle"
    assert (await team.replay("r")).difference is None


async def test_a_description_can_name_the_idea():
    team = team_of("# A\n## Main\nPitch {$startup_message} briefly.\n", [lambda request: request.prompt])
    assert "Pitch kites briefly." in (await team.run(idea="kites")).output


def test_a_misspelt_placeholder_warns_before_anything_runs(logged):
    text = '# A\n## Main($topic="tea")\nPitch {$topic}.\nTo {$reader}, about {$topci.name}.\n'
    team_of(text)
    (warning,) = logged
    assert warning == 't.pb, line 4: Nothing in this file sets $topci. Did you mean "topic"?'
    assert warning in rolebus("check", "t.pb").stderr
    team_of(text, variables={"$topci": {"name": "tea"}})
    assert logged == [warning]

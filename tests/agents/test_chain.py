"""A role that writes code, and one that runs it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolebus import Action, Role, Team
from rolebus.actions import RunCode, WriteCode
from rolebus.actions.extraction import Block, blocks_in
from rolebus.actions.programs import program_in
from rolebus.errors import RolebusError
from rolebus.testing import ScriptedModel


def chain(model, *watch, **options):
    writer = Role(name="Writer", actions=[WriteCode], watch=["UserRequirement", *watch])
    return Team([writer, Role(name="Runner", actions=[RunCode], watch=[WriteCode])], llm=model, **options)


async def ran(reply):
    answer = Action(name="Answer", instruction="Answer.")
    roles = [Role(name="Clerk", actions=[answer]), Role(name="Runner", actions=[RunCode], watch=[answer])]
    return await Team(roles, llm=ScriptedModel([reply])).run(idea="Go.")


async def test_a_repair_sees_the_request_the_code_and_the_error_and_a_success_ends_the_run():
    with ScriptedModel(["wheels = 2\nprint(wheels / 0)", "print(2)"]) as model:
        result = await chain(model, RunCode).run(idea="Count a bicycle's wheels.")
    assert (result.stop_reason, result.output, result.workspace) == ("completed", "2\n", None)
    assert [model.requests[1].prompt.count(text) for text in ("bicycle", "wheels = 2", "ZeroDivisionError")] == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize(("watch", "calls"), [((), 1), ((RunCode,), 4)])
async def test_a_run_that_ends_on_failed_code_has_failed(watch, calls):
    with ScriptedModel(["open('missing.csv')"] * calls) as model:
        result = await chain(model, *watch).run(idea="Read it.")
    assert result.stop_reason == "failed" and "FileNotFoundError" in result.error


async def test_a_role_on_its_own_gives_back_the_failure():
    assert not (await Role(actions=[RunCode]).run("print(1 / 0)")).instruct_content.ok


async def test_a_follow_up_in_a_new_process_sees_the_request_the_code_and_its_result():
    with ScriptedModel(["print(6 * 7)", "print(6 * 8)"]) as model:
        await chain(model, ledger="runs.db").run(idea="Six weeks in days.", run_id="r")
        result = await chain(model, ledger="runs.db").run(run_id="r", follow_up="With weeks of eight days.")
    places = [model.requests[1].prompt.index(text) for text in ("Six weeks", "6 * 7", "42", "eight days")]
    assert result.output == "48\n" and places == sorted(places)


async def test_the_files_that_code_wrote_are_kept_and_named():
    result = await chain(ScriptedModel(["open('report.csv', 'w').write('a')"])).run(idea="Report.")
    assert (result.workspace / "report.csv").read_text() == "a" and "report.csv" in result.output
    assert result.messages[-1].instruct_content.files == ["report.csv"]


@pytest.mark.parametrize("reply", ['Here:\n```json\n{"sunday": null}\n```', "I cannot do that.", "```\n42\n```"])
async def test_what_is_no_code_is_not_run(reply):
    result = await ran(reply)
    assert (result.success, result.output) == (True, "There is no code to run.")


@pytest.mark.parametrize(
    "reply",
    [
        "```sh\n$ echo 180\n```",
        "```js\nconsole.log(3 * 60)\n```",
        "```bash\npip install units\n```\nThen:\n```python\nprint(180)\n```",
        "```python\n# filename: units.py\nHOUR = 60\n```\n"
        "```python\n# filename: trip.py\nimport units\nprint(3 * units.HOUR)\n```",
        "**units.py**\n```python\nHOUR = 60\n```\n```python\nimport units\nprint(3 * units.HOUR)\n```",
        '```json title="hour.json"\n60\n```\n`trip.js`:\n```js\nconsole.log(3 * require("./hour.json"))\n```',
        "```python:trip.py\nimport sys\nprint(60 * int(sys.argv[1]))\n```\n```bash\npython trip.py 3\n```",
    ],
)
async def test_shell_javascript_and_blocks_that_name_their_files(reply):
    result = await ran(reply)
    assert (result.success, result.output, bool(result.warnings)) == (True, "180\n", "pip" in reply)


async def test_of_several_files_it_runs_the_one_that_no_other_uses():
    text = "**main.py**\n```python\nimport util\nprint(util.N)\n```\n**util.py**\n```python\nN = 7\n```"
    assert (await RunCode().run(text)).stdout == "7\n"


async def test_a_refusal_is_quoted_in_the_error():
    with pytest.raises(RolebusError, match="I cannot help"):
        await WriteCode(llm=ScriptedModel(["I cannot help with that."] * 3)).run("Do it.")


async def test_a_writers_named_files_stay_apart():
    reply = "a.py\n```python\nX = 5\n```\nb.py\n```python\nfrom a import X\nprint(X)\n```"
    result = await chain(ScriptedModel([reply])).run(idea="Two modules.")
    assert (result.output, (result.workspace / "a.py").read_text()) == ("5\n", "X = 5\n")


@pytest.mark.parametrize("reply", ["def f(:\n    pass", "```sh\nfalse\necho on\n```", "```js\nthrow 1\n```"])
async def test_broken_code_in_any_language_fails(reply):
    assert (await ran(reply)).stop_reason == "failed"


PIECES = ["```", "python", "sh", "\n", "a.py", "# filename: ", "../", "print(1)", "pip install x", " ", "'", "**"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_reply_gives_a_program_whose_files_stay_in_the_folder(text):
    program = program_in(text)
    assert not any(name.startswith(("/", "..")) for name in program.files)
    assert program.command is not None or program.script is None


@given(st.sampled_from(["python", "bash", "json"]), st.sampled_from(["x = 1", 'x = """\n```\n"""']), st.booleans())
def test_a_block_reads_back_as_it_was_written(language, code, named):
    block = Block(language, code, "src/a.py" * named)
    assert blocks_in(str(block)) == [block]

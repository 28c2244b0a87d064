"""What the software team asks of a person, and what it leaves them with."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from commands import rolebus
from projects import (
    CALC,
    DOUBLE,
    MET,
    SPEC,
    as_bytes,
    commit,
    contents,
    design,
    git,
    make,
    play,
    script,
    seen_by,
    writes,
)
from strict import calling

from rolebus import RunFailed, Runs
from rolebus.teams import software
from rolebus.testing import ScriptedModel

PLAN = design("calc.py", "test_calc.py")
FLASK = {
    "requirements.txt": "flask\n",
    "app.py": "from flask import Flask\n\napp = Flask(__name__)\n",
    "test_app.py": "from app import app\n\n\ndef test_it():\n"
    "    assert app.test_client().get('/').status_code == 404\n",
}


def on_the_wire(*calls):
    return [calling(call.name, json.dumps(call.arguments)) for call in calls]


def test_the_command_shows_diffs_and_closes_with_the_next_commands(served):
    long = CALC | {"calc.py": "# A line that stays.\n" + "\n" * 20 + CALC["calc.py"]}
    commit(make(long))
    plan = PLAN | {"summary": "Adds double.", "start": "python calc.py"}
    served.replies = [json.dumps(SPEC), json.dumps(plan), *on_the_wire(*DOUBLE), "Done.", json.dumps(MET)]
    done = rolebus("run", "software", "Add double.", "--workspace", "p", "--run-id", "r")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Adds double.\nChanged:\n- calc.py\n- test_calc.py\nRequirements:\n- [met]")
    assert "Tests passed: 2." in done.stdout and "tokens, $" in done.stderr
    assert "+def double(n):" in done.stderr and "A line that stays" not in done.stderr
    for command in ("p && python calc.py", "rolebus diff r\n", "rolebus undo r\n", 'rolebus resume r --follow-up "'):
        assert command in done.stderr
    after = contents()
    assert rolebus("undo", "r").stdout == "Undid calc.py\nUndid test_calc.py\n"
    assert contents() == as_bytes(long) and not git("p", "status", "--short")
    git("p", "apply", input=rolebus("diff", "r").stdout.encode())
    assert contents() == after
    assert rolebus("replay", "r").stdout.startswith("No difference")


def test_the_software_teams_flags_are_refused_for_another_team():
    done = rolebus("run", "debate", "tea", "--approve")
    assert done.returncode == 2 and "--approve is for the ready-made software team" in done.stderr


async def test_a_person_sees_the_plan_and_then_the_diff_and_can_ask_for_changes():
    make(CALC)
    replies = script(PLAN, [DOUBLE, "Done."]) | {"ProductManager": [SPEC] * 2, "Architect": [design("other.py"), PLAN]}
    with ScriptedModel(replies) as model:

        async def go(**given):
            return await software(llm=model, workspace="p", ledger="r.db", approve=True).run(run_id="r", **given)

        assert "other.py" in (await go(idea="Add double.")).questions[0].prompt
        assert "calc.py" in (await go(answers="Put it into calc.py.")).questions[0].prompt
        assert "+def double(n):" in (await go(answers="yes")).questions[0].prompt
        assert contents() == as_bytes(CALC)
        assert (await go(answers="Yes.")).success
    assert "Put it into calc.py." in seen_by("Reviewer", model.requests) and b"double" in contents()["calc.py"]


async def test_a_diff_that_is_not_approved_is_not_applied():
    make(CALC)
    with ScriptedModel(script(PLAN, [DOUBLE, "Done."])) as model:
        team = software(llm=model, workspace="p", approve=True)
        await team.run(idea="Add double.", run_id="r")
        await team.run(run_id="r", answers="yes")
        result = await team.run(run_id="r", answers="no")
    assert result.stop_reason == "failed" and contents() == as_bytes(CALC)
    assert (result.output.applied, result.output.files) == (False, ["calc.py", "test_calc.py"])


@pytest.mark.install
@pytest.mark.parametrize("how", ["answer", "flag"])
async def test_a_missing_dependency_is_told_once_and_installed_when_that_is_allowed(how):
    offline = "import socket\n\n\ndef test_offline():\n"
    offline += "    assert not any(name.startswith('e') for _, name in socket.if_nameindex())\n"
    files = FLASK | {"test_offline.py": offline}
    with ScriptedModel(script(design(*files), writes(files))) as model:

        def team(**options):
            return software(llm=model, workspace="p", ledger="r.db", **options)

        [question] = (await team().run(idea="A Flask service", run_id="r")).questions
        assert "needs flask" in question.prompt and "--allow-install" in question.prompt
        if how == "answer":
            result = await team().run(run_id="r", answers="yes")
        else:
            with pytest.raises(RunFailed, match=r"needs flask\. Resume with --allow-install"):
                await team().run(run_id="r", answers="no")
            result = await team(allow_install=True).run(run_id="r")
    assert result.success and result.output.tests_passed == 2 and contents() == as_bytes(files)
    assert subprocess.run([sys.executable, "-c", "import flask"], capture_output=True).returncode == 1


KILLED = """
import os, signal, sys
from projects import DOUBLE, design, script
from rolebus.files.log import ChangeLog
from rolebus.teams import software
from rolebus.testing import ScriptedModel
import rolebus.files.log

def reply(request):
    done = sum(turn["role"] == "tool" for turn in request.messages)
    return DOUBLE[done] if done < 2 else "Done."

def dying(function, when):
    def call(*args):
        if when(*args):
            args = (args[0], dict([next(iter(args[1].items()))])) if function is put else args
            function(*args)
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*args)
    return call

put = rolebus.files.log.put
if sys.argv[1] == "edit":
    ChangeLog.add_to_draft = dying(ChangeLog.add_to_draft, lambda log, role, change, key="": key)
elif sys.argv[1] == "apply":
    rolebus.files.log.put = dying(put, lambda root, files: files)
model = ScriptedModel(script(design("calc.py"), [reply] * 9))
team = software(llm=model, workspace=sys.argv[2], ledger="r.db")
print(team.run_sync(idea="Add double.", run_id=sys.argv[2]).stop_reason)
"""


@pytest.mark.parametrize("when", ["edit", "apply", "edit, and the draft is lost"])
def test_a_run_that_is_killed_while_it_writes_resumes_to_the_same_files(when, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent), prepend=":")

    def run(*arguments):
        return subprocess.run([sys.executable, "-c", KILLED, *arguments], capture_output=True, text=True)

    make(CALC, "whole"), make(CALC, "killed")
    assert run("never", "whole").stdout == "completed\n"
    assert run(when.partition(",")[0], "killed").returncode == -9
    assert contents("killed") != contents("whole")
    if "lost" in when:
        next(Path("killed/.rolebus/runs").iterdir()).unlink()
    assert run("never", "killed").stdout == "completed\n"
    assert contents("killed") == contents("whole")
    Runs("r.db").undo("killed")
    assert contents("killed") == as_bytes(CALC)


async def test_a_fork_from_before_the_hand_over_has_the_change():
    make(CALC)
    await play(PLAN, [DOUBLE, "Done."], ledger="r.db")
    team = software(llm=ScriptedModel([MET]), ledger="r.db")
    fork = await team.run(run_id=team.fork("r", 3, workspace="q"))
    assert fork.success and contents("q") == contents("p")


async def test_people_in_the_reviewers_and_the_testers_seats_are_asked_in_plain_words():
    make(CALC)
    with ScriptedModel(script(PLAN, [DOUBLE, "Done.", "It is short enough."], [])) as model:
        team = software(llm=model, workspace="p", humans=["Reviewer", "Tester"])
        [question] = (await team.run(idea="Add double.", run_id="r")).questions
        assert "+def double(n):" in question.prompt and "JSON" not in question.prompt
        await team.run(run_id="r", answers="Make it shorter.")
        assert "Apply this change?" in (await team.run(run_id="r", answers="Yes, please")).questions[0].prompt
        assert (await team.run(run_id="r", answers="No, thanks.")).stop_reason == "failed"
    assert "Make it shorter." in seen_by("Engineer", model.requests) and contents() == as_bytes(CALC)

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from commands import COMMAND, rolebus

from rolebus import Runs

TEAM = """
from pydantic import BaseModel
from rolebus import Action, Role, Team

class Idea(BaseModel):
    text: str

class Draft(Action):
    async def run(self, topic: str) -> Idea:
        return Idea(text=await self._aask(f"Draft {topic}"))

class Polish(Action):
    async def run(self, idea: Idea):
        return await self._aask(f"Polish {idea.text}")

def roles():
    return [Role(name="A", actions=[Draft]), Role(name="B", actions=[Polish], watch=Draft), Role(name="Idle", watch=[])]
"""


@pytest.fixture
def mine(served):
    Path("mine.py").write_text(TEAM + "\nteam = Team(roles())\n")
    served.default = lambda request: f"{request['model']} did {request['messages'][-1]['content']}"
    return served


def interrupted_in_round_2(server, command, interrupt):
    asked, release = threading.Event(), threading.Event()
    server.replies = ["draft", lambda _: (asked.set(), release.wait(60), "late")[-1]]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert asked.wait(60)
        assert Runs(".rolebus/ledger.db").summary("r").status == "running"
        interrupt(process)
        said = process.communicate(timeout=60)[1]
    release.set()
    return said


INTERRUPTIONS = {
    "Ctrl-C": lambda process: process.send_signal(signal.SIGINT),
    "SIGTERM": lambda process: process.terminate(),
    "kill -9": lambda process: process.kill(),
    "cancel": lambda _: rolebus("cancel", "r"),
}


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_resume_after_an_interruption_keeps_the_flags_and_says_what_it_imports(mine, how, tmp_path, monkeypatch):
    command = [*COMMAND, "run", "mine.py", "tea", "--run-id", "r", "--model", "chosen"]
    said = interrupted_in_round_2(mine, command, INTERRUPTIONS[how])
    assert Runs(".rolebus/ledger.db").summary("r").status == ("interrupted" if how == "kill -9" else "cancelled")
    assert how == "kill -9" or "Go on with: rolebus resume r" in said
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    done = rolebus("resume", "r", "--ledger", "../.rolebus/ledger.db")
    assert (done.returncode, done.stdout, len(mine.requests)) == (0, "chosen did Polish draft\n", 3)
    assert done.stderr.startswith(f"Importing {tmp_path / 'mine.py'}")


@pytest.mark.parametrize("guard", ["if True:", "if __name__ == '__main__':"])
def test_a_run_that_a_script_started_is_resumed_by_the_command(mine, guard):
    start = "Team(roles(), llm='own', ledger='.rolebus/ledger.db').run_sync(idea='tea', run_id='r'); print('went on')"
    Path("script.py").write_text(f"{TEAM}\n{guard}\n    {start}\n")
    interrupted_in_round_2(mine, [sys.executable, "script.py"], INTERRUPTIONS["kill -9"])
    done = rolebus("resume", "r")
    assert (done.stdout, len(mine.requests)) == ("own did Polish draft\n", 3)
    assert "script.py to get the team" in done.stderr and "went on" not in done.stderr
    assert rolebus("replay", "r").returncode == 0


def test_step_limit_and_follow_up(mine):
    assert (
        "max_rounds after 1 round"
        in rolebus("run", "mine.py", "tea", "--run-id", "r", "--step", "--max-tokens", "10").stderr
    )
    assert "a higher --max-cost or --max-tokens" in rolebus("resume", "r").stderr
    assert rolebus("resume", "r", "--max-tokens", "99").returncode == 0
    assert rolebus("resume", "r", "--follow-up", "cake").stdout == "gpt-4o did Polish gpt-4o did Draft cake\n"
    assert 'Did you mean "r1"' in (rolebus("run", "mine.py", "x", "--run-id", "r1") and rolebus("resume", "r11").stderr)


def test_a_question_is_answered_by_another_process(mine):
    waiting = rolebus("run", "mine.py", "tea", "--run-id", "r", "--human", "B")
    assert waiting.returncode == 3 and 'rolebus answer r "..."' in waiting.stderr
    assert rolebus("answer", "r", "Fine", "--question", "nope").returncode == 2
    assert (rolebus("answer", "r", "Fine as it is").stdout, len(mine.requests)) == ("Fine as it is\n", 1)


def test_replay_and_fork(mine):
    rolebus("run", "mine.py", "tea", "--run-id", "r")
    Path("r.jsonl").write_text(rolebus("show", "r", "--jsonl").stdout)
    assert rolebus("replay", "r.jsonl").stdout == "No difference up to round 2, message 3.\n"
    fork = rolebus("fork", "r", "--round", "1", "--model", "other", "--edit", '1:A:1={"text": "mine"}')
    assert (fork.stdout, len(mine.requests)) == ("other did Polish mine\n", 3)
    Path("mine.py").write_text(Path("mine.py").read_text().replace("Polish {", "Shine {"))
    changed = rolebus("replay", "r")
    assert (changed.returncode, len(mine.requests)) == (1, 3)
    assert "In round 2, B has a different prompt" in changed.stdout and "+Shine gpt-4o" in changed.stdout


def test_runs_show_and_delete_run_none_of_the_users_code(mine):
    rolebus("run", "mine.py", "<b>tea</b> ``` \x1b[2J", "--run-id", "r")
    Path("mine.py").write_text("raise SystemExit('imported')")
    assert rolebus("runs").stdout.splitlines()[1].split()[::3][:2] == ["r", "completed"]
    plain, markdown = rolebus("show", "r").stdout, rolebus("show", "r", "--markdown").stdout
    assert all(part in plain for part in ("Status: completed", "Never woke: Idle", "1:A:1 A (Draft)", "Cost by role"))
    assert "````text\n<b>tea</b> ```" in markdown and "\\<b\\>tea" in markdown and "\x1b" not in plain + markdown
    shown = json.loads(rolebus("show", "r", "--json").stdout)
    assert (shown["usage"]["by_role"]["B"]["input_tokens"], list(shown["messages"][1]["instruct_content"])) == (
        7,
        ["text"],
    )
    assert rolebus("cancel", "r").stdout == "The run is completed.\n"
    assert rolebus("delete", "r").returncode == 0
    assert (rolebus("show", "r").returncode, json.loads(rolebus("runs", "--json").stdout)) == (2, [])
    assert b"tea" not in Path(".rolebus/ledger.db").read_bytes()


def test_a_script_of_several_runs_does_not_lend_one_the_team_of_another(mine):
    loop = "for name in 'ab':\n    Team(roles(), ledger='.rolebus/ledger.db').run_sync(1, name, run_id=name)\n"
    Path("script.py").write_text(f"{TEAM}\n{loop}")
    subprocess.run([sys.executable, "script.py"], check=True)
    assert 'the team of the run "a" first' in rolebus("resume", "b").stderr


def test_running_a_known_id_again_keeps_its_model_and_its_budget(served):
    served.default = "words"
    rolebus("run", "debate", "Tea", "--run-id", "r", "--model", "other", "--max-tokens", "15", "--step")
    again = json.loads(rolebus("run", "debate", "Tea", "--run-id", "r", "--json").stdout)
    assert (again["stop_reason"], [request["model"] for request in served.requests]) == ("budget", ["other"] * 2)

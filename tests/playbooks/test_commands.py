import json
import os
import signal
import subprocess
from pathlib import Path

from commands import COMMAND, rolebus

TEAM = """
# Clerk
## Main($item, $count=1)
### Triggers
- At the beginning
### Steps
- $price = price of {$item}
- Ask the user "How many?"
- Return "{$price} for {$shop}"
## Help
public: true
Help out.
### Triggers
- When the user is lost
"""


def test_a_markdown_file_runs_waits_and_goes_on_in_a_new_process(served):
    Path("shop.md").write_text(TEAM)
    Path("mine.py").write_text('def price(item: str) -> int:\n    """Gives a price."""\n    return 3\n')
    served.default = lambda request: '{"matches": []}' if "response_format" in request else "3"
    first = rolebus("run", "shop.md", "tea", "--tools", "mine.py", "--set", "shop=Corner", "--run-id", "r")
    assert first.returncode == 3 and "How many?" in first.stderr
    assert [tool["function"]["name"] for tool in served.requests[0]["tools"]] == ["price"]
    assert rolebus("answer", "r", "two").stdout == "3 for Corner\n" and len(served.requests) == 2
    assert rolebus("replay", "r").returncode == 0


def test_a_playbook_killed_between_steps_repeats_no_finished_call(served):
    Path("a.pb").write_text("## Main\n### Steps\n- $a = first\n- $b = second\n- $c = third\n- Return [$a, $b, $c]")

    def reply(request):
        step = request["messages"][-1]["content"].rpartition(" = ")[2].split()[0]
        if len(served.requests) == 3:
            os.kill(process.pid, signal.SIGKILL)
        return step.upper()

    served.default = reply
    process = subprocess.Popen([*COMMAND, "run", "a.pb", "--run-id", "r", "--quiet"], stdin=subprocess.DEVNULL)
    assert process.wait(60) == -signal.SIGKILL
    assert json.loads(rolebus("resume", "r").stdout) == ["FIRST", "SECOND", "THIRD"]
    assert len(served.requests) == 4 and served.requests[3] == served.requests[2]


FLOW = """
from rolebus import Action, Role
from rolebus.flows import Context, Flow, If, Parallel

class Notes(Context):
    tone: str = "plain"

def is_short(text: str) -> bool:
    return len(text) < 99

def send(text: str, notes: Notes) -> str:
    return f"{notes.tone}: {text}"

draft = Action(name="Draft", instruction="Draft it.")
role = Role(name="Flo", actions=[Flow(draft, If(is_short, send), suspend_before="send")])
"""


def test_a_suspended_flow_is_edited_and_resumed_in_a_new_process(served):
    Path("flow.py").write_text(FLOW)
    served.default = lambda request: "A draft."
    waiting = json.loads(rolebus("run", "flow.py", "tea", "--run-id", "r", "--json").stdout)
    assert waiting["questions"][0]["data"]["before"] == "send"
    assert rolebus("answer", "r", '{"Notes": {"tone": "warm"}}').stdout == "warm: A draft.\n"
    assert len(served.requests) == 1


def test_check_lists_agents_playbooks_and_triggers_and_draws_a_flow():
    Path("shop.md").write_text(TEAM)
    listed = rolebus("check", "shop.md")
    assert listed.returncode == 0 and listed.stdout.startswith(
        "Clerk (agent)\n  Main($item, $count=1): 3 steps\n    trigger: At the beginning\n"
        "  Help(): ReAct, public\n    trigger: When the user is lost\n"
    )
    Path("flow.py").write_text(FLOW)
    drawn = rolebus("check", "flow.py").stdout
    assert "    Draft\n    if is_short:\n      (suspend)\n      send\n" in drawn and '{"is_short"}' in drawn


def test_a_bad_file_is_a_usage_error():
    Path("a.pb").write_text("## Go\n## Go")
    done = rolebus("run", "a.pb")
    assert done.returncode == 2 and done.stderr.startswith("Error: a.pb, line 2:")

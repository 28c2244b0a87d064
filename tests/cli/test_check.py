from pathlib import Path

import pytest
from commands import rolebus


@pytest.mark.parametrize("team", ["software", "coder", "brainstorm", "debate"])
def test_ready_made_teams_are_sound(team):
    done = rolebus("check", team)
    assert (done.returncode, done.stderr) == (0, "")
    assert "wakes for UserRequirement from you" in done.stdout and 'idea -->|"UserRequirement"| role1' in done.stdout


def test_roles_that_nothing_can_wake_are_reported():
    Path("mine.py").write_text("""
from rolebus import Action, Role, Team

def role(name, does, **fields):
    return Role(name=name, actions=[Action(name=each, instruction="x") for each in does.split()], **fields)

team = Team([
    role('Wen "the pen"', "Outline Draft", react_mode="by_order"),
    role("Early", "Peek", watch="Outline"),
    role("Typo", "Edit", watch="Drafts"),
    role("Later", "Print", watch=["Draft", "Edit"], wait_for="all"),
])
""")
    done = rolebus("check", "mine.py", "--mermaid")
    assert done.returncode == 1
    assert done.stdout.startswith("flowchart LR") and 'role1["Wen #34;the pen#34;"]' in done.stdout
    assert (
        'Nothing can wake Typo: it watches "Drafts", which is no role\'s action. Did you mean "Draft"?' in done.stderr
    )
    assert "Nothing can wake Later: it depends on Typo" in done.stderr
    assert "Early listens for Outline" in done.stderr

from pathlib import Path

import pytest
from commands import rolebus


@pytest.mark.parametrize("team", ["software", "coder", "brainstorm", "debate"])
def test_ready_made_teams_are_sound(team):
    done = rolebus("check", team)
    assert (done.returncode, done.stderr) == (0, "")
    assert "wakes for UserRequirement from you" in done.stdout
    assert f'idea -->|"UserRequirement"| role{5 if team == "brainstorm" else 1}' in done.stdout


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


SHARING = """
from rolebus import Action, AnyOf, Role, Team

class Engineer(Role):
    pass

def role(name, does, kind=Role, **fields):
    return kind(name=name, actions=[Action(name=does, instruction="x")], **fields)

clerk = role("Clerk", "File", watch=[])
team = Team([
    role("Lead", "Plan", sends=[%s]),
    role("Ann", "Build", Engineer, watch=[]),
    role("Bo", "Build", Engineer, watch=[]),
    role("Tester", "Test", watch="Build", wait_for="idle", sends=clerk),
    clerk,
])
"""


@pytest.mark.parametrize("sends", ["AnyOf(Engineer)", "Engineer", "'Ann', 'Bo'"])
def test_declared_sends_and_idle_waits_are_drawn(sends):
    Path("mine.py").write_text(SHARING % sends)
    done = rolebus("check", "mine.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Bo (react): Build\n  wakes for a message by name from Lead" in done.stdout
    assert "waits for Ann, Bo to be idle" in done.stdout and 'role4 -->|"by name"| role5' in done.stdout


def test_a_send_to_nobody_is_reported_and_the_note_points_to_sends():
    Path("mine.py").write_text(SHARING % "AnyOf('Anne', 'Bo')")
    done = rolebus("check", "mine.py")
    assert done.returncode == 1
    assert 'Lead sends to "Anne", but no role has that name or class. Did you mean "Ann"?' in done.stderr
    assert "Nothing can wake Ann" in done.stderr and "sends=" in done.stderr.splitlines()[-1]


def test_idle_waits_that_can_block_each_other_give_a_warning():
    Path("mine.py").write_text(SHARING % "Engineer" + "team.env.get_role('Bo')._watch('Test', wait_for='idle')")
    done = rolebus("check", "mine.py")
    assert done.returncode == 0 and "Bo, Tester wait for each other to be idle" in done.stderr

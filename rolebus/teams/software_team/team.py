"""Puts the software team together."""

from __future__ import annotations

from typing import Unpack

from rolebus.actions.testing import TEST_SECONDS, RunTests
from rolebus.errors import UsageError
from rolebus.roles import Role
from rolebus.runtime.options import Limits
from rolebus.schema import USER_REQUIREMENT, AnyOf
from rolebus.team import Team
from rolebus.teams.options import Options, causes, checked_rounds, configure, follow, team_of
from rolebus.teams.software_team.checking import CheckChange
from rolebus.teams.software_team.engineer import EditProject, Engineer
from rolebus.teams.software_team.member import Member
from rolebus.teams.software_team.planning import Architect, ProductManager
from rolebus.teams.software_team.repairing import FixProject
from rolebus.teams.software_team.reviewer import Reviewer
from rolebus.teams.software_team.tester import Tester
from rolebus.tools import Sandbox

# Work on a real repository takes more replies than a tool loop's usual 20.
_LIMITS = Limits(max_iterations=100)


def software(
    *,
    rounds: int | None = None,
    sandbox: Sandbox | None = None,
    test_command: str | None = None,
    allow_install: bool = False,
    approve: bool = False,
    whole_files: bool | None = None,
    **options: Unpack[Options],
) -> Team:
    """A team that turns a request into a tested, reviewed change of its workspace. The output is a `Delivery`.

    Args:
        rounds: How often the tester may send the work back. By default 4, or 8 for a model without tools.
        sandbox: Where the project's commands run. By default each may take 10 minutes.
        test_command: The shell command that runs the tests, in place of the one that the team finds.
        allow_install: Whether the project's declared dependencies may be installed for the run without asking.
        approve: Whether a person sees the plan, and later the diff, before the work goes on.
        whole_files: Whether the model is shown files and writes them whole, instead of calling tools. By default,
            that is so for the embedded model and for one with prompted tools.
    """
    sandbox = sandbox or Sandbox()
    if "timeout_seconds" not in sandbox.model_fields_set:
        sandbox = sandbox.model_copy(update={"timeout_seconds": TEST_SECONDS})
    roles = configure([ProductManager(), Architect(), Engineer(), Tester(), Reviewer()], options)
    manager, architect, engineer, tester, reviewer = roles
    for role in roles:
        if isinstance(role, Member) and whole_files is not None:
            role.whole_files = whole_files
        for action in role.actions:
            tests = action.tests if isinstance(action, CheckChange | FixProject) else action
            if isinstance(tests, RunTests | EditProject):
                tests.allow_install |= allow_install
                tests.sandbox = tests.sandbox if "sandbox" in tests.model_fields_set else sandbox
            if isinstance(tests, RunTests):
                tests.command = test_command or tests.command
    if approve and not (isinstance(architect, Architect) and isinstance(tester, Tester)):
        raise UsageError(
            "To approve the plan and the diff, the team needs its own Architect and Tester, or subclasses."
        )
    follow(manager, USER_REQUIREMENT)
    _follow(architect, manager)
    if isinstance(architect, Architect):
        architect.sends, architect.approve = [AnyOf(engineer)], architect.approve or approve
    _follow(engineer, architect)
    if isinstance(engineer, Engineer):
        engineer.applies = not isinstance(tester, Tester)
    if not isinstance(tester, Tester):
        follow(tester, engineer, sees=[manager, architect])
        return team_of(roles[:4], options, _LIMITS)
    _follow(reviewer, tester)
    tester.watch = {*causes(engineer), *causes(reviewer)}
    tester.sends = reviewer.sends = [engineer]
    tester.reviewed, tester.approve = True, tester.approve or approve
    if tester.max_repairs is None and rounds is not None:
        tester.max_repairs = checked_rounds(rounds, 0)
    return team_of(roles, options, _LIMITS)


def _follow(role: Role, source: Role) -> None:
    if isinstance(role, Member) and "watch" not in role.model_fields_set:
        role.watch = USER_REQUIREMENT
    follow(role, source)
    role.sees = "all"

"""`rolebus join`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from rolebus.cli import options
from rolebus.cli.execution import check_sandboxes, stay_up
from rolebus.cli.launch import Settings, launch
from rolebus.cli.targets import Target, named
from rolebus.environment import remote
from rolebus.errors import UsageError


def join(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="file.py:name of a role or a list; or a team.")],
    broker: options.Broker = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Bring only this role of a team.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Leave when a run has stopped.")] = False,
    model: options.Model = None,
    workspace: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder for these roles' files.")] = None,
    rounds: options.Rounds = None,
    persona: options.Personas = None,
    role_model: options.RoleModels = None,
    human: options.Humans = None,
    sandbox: options.SandboxLevel = None,
    python: options.Python = None,
) -> None:
    """Play roles for the team that is hosted in a broker's room, run after run, until stopped."""
    chosen = Target(target, rounds, persona or [], role_model or [], humans=human or [])
    team = launch(chosen, Settings(model, sandbox=sandbox, python=python, broker=broker), ":memory:").team
    address = team.env._host.broker
    if address is None:
        raise UsageError("Say where the team is: --broker mqtt://host:1883/room")
    roles = named(team, only) if only else [r for r in team.env.roles.values() if not isinstance(r, remote.RemoteRole)]
    check_sandboxes(team._twin(roles))
    stay_up(lambda: remote.join(roles, address.url, llm=team.llm, workspace=workspace or team.workspace, once=once))

"""`rolebus join`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from rolebus import remote
from rolebus.cli import options
from rolebus.cli.execution import check_sandboxes, run_service
from rolebus.cli.launch import Settings, launch
from rolebus.cli.targets import Target, named
from rolebus.errors import UsageError
from rolebus.remote.role import RemoteRole


@options.with_flags("model", "rounds", "personas", "models", "humans", "broker", "Running code")
def join(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="file.py:name of a role or a list; or a team.")],
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Bring only this role of a team.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Leave when a run has stopped.")] = False,
    workspace: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder for these roles' files.")] = None,
    **flags: Any,
) -> None:
    """Bring roles to the team that is hosted in a broker's room, run after run, until stopped."""
    team = launch(Target.of(target, flags), Settings.of(flags), ":memory:").team
    if (transport := team.remote_transport) is None:
        raise UsageError("Say where the team is: --broker mqtt://host:1883/room")
    roles = named(team, only) if only else [r for r in team.env.roles.values() if not isinstance(r, RemoteRole)]
    check_sandboxes(team.twin_team(roles))
    run_service(lambda: remote.join(roles, transport, llm=team.llm, workspace=workspace, once=once))

"""`rolebus check`."""

from __future__ import annotations

import sys
from typing import Annotated, Any

import typer

from rolebus.cli import options
from rolebus.cli.drawing import mermaid_of, text_of
from rolebus.cli.graph import Wiring
from rolebus.cli.targets import Target
from rolebus.playbooks import parse
from rolebus.playbooks.checks import unreached, warnings_of
from rolebus.playbooks.loading import roles_of
from rolebus.playbooks.role import PlaybookRole
from rolebus.schema import addresses
from rolebus.text import listing, printable


def _wiring(target: Target) -> tuple[Wiring, list[str]]:
    """With further lines about it. A playbook file is only parsed, so nothing of it runs."""
    if target.is_playbook:
        program = parse(target.name)
        agents = roles_of(program, [], {})
        lead = next(agent.name for agent in agents if agent.is_lead)
        lines = [f"{agent.name} (MCP server)" for agent in program.agents if agent.kind == "mcp"]
        for warning in warnings_of(program, lead):
            print(printable(f"Warning: {warning}"), file=sys.stderr)
        return Wiring(
            list(agents), frozenset({a.name for a in agents} - {a.name for a in unreached(program, lead)})
        ), lines
    built = target.build()
    team, send_to = built.team, addresses(built.arguments.get("send_to"))
    given = [*team.env.unsent_posts, *filter(None, [team.base_options.idea])]
    # Agents call each other by name.
    named = [name for name, role in team.env.roles.items() if isinstance(role, PlaybookRole)]
    if remote := [role.name for role in team.env.message_router.remote]:
        everyone = Wiring(list(team.env.roles.values()), frozenset(team.env.roles))
        return everyone, [f"Remote, so their actions and watches are not known here: {listing(remote)}"]
    addressed = frozenset(send_to).union(named, *(message.send_to for message in given))
    return Wiring(list(team.env.roles.values()), addressed), []


@options.with_flags("personas", "roles", "humans")
def check(
    target: options.TargetName,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print only the Mermaid diagram.")] = False,
    **flags: Any,
) -> None:
    """Draw a team, and report roles that nothing can wake. It needs no model. Exit status 1 means there are some."""
    wiring, further = _wiring(Target.of(target, flags))
    diagram, text = mermaid_of(wiring), "\n".join([text_of(wiring), *further])
    print(printable(diagram if mermaid else f"{text}\n\n```mermaid\n{diagram}\n```"), flush=True)
    asleep = wiring.problems()
    problems = [*wiring.unknown_sends(), *asleep]
    note = ["A message that names a role wakes it too. Declare those with sends=[...] on the sender."] if asleep else []
    for line in [*(f"Warning: {text}" for text in wiring.warnings()), *problems, *note]:
        print(printable(line), file=sys.stderr)
    raise typer.Exit(1 if problems else 0)

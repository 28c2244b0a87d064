"""`rolebus check`."""

from __future__ import annotations

import re
import sys
from typing import Annotated

import typer

from rolebus._text import printable
from rolebus.cli import options
from rolebus.cli.targets import Target
from rolebus.environment.wiring import Wiring
from rolebus.schema import addresses


def as_text(wiring: Wiring) -> str:
    heard: dict[str, list[str]] = {name: [] for name in wiring.roles}
    for edge in wiring.edges:
        heard[edge.target].append(f"  {'wakes for' if edge.wakes else 'sees'} {edge.cause} from {edge.source or 'you'}")
    lines = []
    for name, role in wiring.roles.items():
        actions = ", ".join(action.name for action in role.actions) or "no actions"
        lines.append(f"{name} ({'a person, ' if role.is_human else ''}{role.react_mode}): {actions}")
        lines += sorted(heard[name], key=lambda line: line.startswith("  sees"))
        lines += ["  sees every broadcast"] if role.sees == "all" else []
        if role.wait_for is not None:
            lines.append(f"  waits for {'all of them' if role.wait_for == 'all' else ', '.join(sorted(role.wait_for))}")
    return "\n".join(lines)


def _label(text: str) -> str:
    return '"' + re.sub(r"[^\w .,-]", lambda found: f"#{ord(found[0])};", text) + '"'


def as_mermaid(wiring: Wiring) -> str:
    nodes = {"": "idea"} | {name: f"role{place}" for place, name in enumerate(wiring.roles, 1)}
    lines = ["flowchart LR", '    idea(["idea"])', *(f"    {nodes[name]}[{_label(name)}]" for name in wiring.roles)]
    for edge in wiring.edges:
        lines.append(
            f"    {nodes[edge.source]} {'-->' if edge.wakes else '-.->'}|{_label(edge.cause)}| {nodes[edge.target]}"
        )
    return "\n".join(lines)


def check(
    target: options.TargetName,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print only the Mermaid diagram.")] = False,
    persona: options.Personas = None,
    role: options.Roles = None,
    human: options.Humans = None,
) -> None:
    """Draw a team, and report roles that nothing can wake. It needs no model. Exit status 1 means there are some."""
    built = Target(target, personas=persona or [], roles=role or [], humans=human or []).build()
    team, send_to = built.team, addresses(built.arguments.get("send_to"))
    given = [*team.env._host.waiting(), *filter(None, [team._idea])]
    wiring = Wiring(list(team.env.roles.values()), frozenset(send_to).union(*(message.send_to for message in given)))
    diagram = as_mermaid(wiring)
    print(printable(diagram if mermaid else f"{as_text(wiring)}\n\n```mermaid\n{diagram}\n```"), flush=True)
    problems = wiring.problems()
    note = ["A message that names a role wakes it too; check cannot see those."] if problems else []
    for line in [*(f"Warning: {text}" for text in wiring.warnings()), *problems, *note]:
        print(printable(line), file=sys.stderr)
    raise typer.Exit(1 if problems else 0)

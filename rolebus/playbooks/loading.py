"""From a playbook file to a team."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rolebus.errors import UsageError
from rolebus.logs import logger
from rolebus.playbooks import expressions, triggers
from rolebus.playbooks.action import PlaybookAction
from rolebus.playbooks.checks import warnings_of
from rolebus.playbooks.equipment import equip, run_code
from rolebus.playbooks.parser import parse
from rolebus.playbooks.program import Agent, Placeholder, Program, key
from rolebus.playbooks.role import PlaybookRole
from rolebus.playbooks.starting import NO_IDEA, RESPOND
from rolebus.schema import ALL, USER_REQUIREMENT
from rolebus.team import Team
from rolebus.text import suggestion
from rolebus.tools.tool import Tool

# A question to another agent and its answer take two rounds, so the usual 20 would cut a meeting short.
ROUNDS = 100


def _watch(agent: Agent, program: Program, leads: bool) -> set[str]:
    causes: dict[str, set[str]] = {}
    for other in program.agents:
        for playbook in other._all():
            causes.setdefault(key(playbook.name), set()).add(playbook.name)
            causes.setdefault(key(other.name), set()).add(playbook.name)
    watch = {USER_REQUIREMENT} if leads or any(map(triggers.starts, agent._all())) else set()
    for playbook in agent._all():
        for trigger in (each for each in playbook.triggers if not triggers.is_start(each)):
            names = triggers.followed(trigger, causes)
            watch |= {ALL} if names is None else {cause for name in names for cause in causes[name]}
    return watch


def _check_calls(agent: Agent, program: Program, tools: list[Any]) -> None:
    """A placeholder may call a playbook of its own agent, or a tool."""
    names = [*(each.name for each in agent._all()), *(each.name for each in tools if isinstance(each, Tool))]
    servers = {key(each.name) for each in program.agents if each.kind == "mcp"}
    unlisted = sum(not isinstance(each, Tool) for each in tools) > len(servers)
    known = {*map(key, names), "saveartifact", "loadartifact"}
    for piece in (piece for each in agent.playbooks for piece in each._pieces if isinstance(piece, Placeholder)):
        name = expressions.check(piece.source)
        if name and key(name) not in known and key(name.partition(".")[0]) not in servers and not unlisted:
            raise piece.place.fault(
                f"{name} is neither a playbook of {agent.name} nor a tool.{suggestion(name, names)}"
            )


def roles_of(program: Program, tools: list[Any], variables: Mapping[str, Any]) -> list[PlaybookRole]:
    """The roles, without their Python. Making them runs nothing and contacts nobody."""
    agents = [agent for agent in program.agents if agent.kind != "mcp"]
    starting = [agent for agent in agents if any(map(triggers.starts, agent._all()))]
    lead = next((agent for agent in (*starting, *agents) if agent._all()), None) or next(
        (agent for agent in agents if agent.kind == "ai"), None
    )
    if lead is None:
        raise UsageError(f"{program.path} has only people and servers, so there is nothing to run.")
    roles = []
    for agent in agents:
        watch = frozenset(_watch(agent, program, agent is lead))
        actions = [PlaybookAction(name=each.name, desc=each.description) for each in (*agent._all(), RESPOND)]
        role = PlaybookRole(
            name=agent.name,
            desc=agent.description,
            is_human=agent.kind == "human",
            actions=actions,
            watch=watch,
            sees="all",
            spec=agent,
            tools=tools,
            functions={},
            leads=agent is lead,
            opens=agent is lead and not starting,
            watched=watch,
            variables={name.lstrip("$"): value for name, value in variables.items()},
        )
        roles.append(role)
    return roles


def _unused(program: Program, variables: Iterable[str]) -> list[str]:
    texts = [repr(program.agents), *(code.text for agent in program.agents for code in agent._code)]
    words, marked = ({*re.findall(form, " ".join(texts))} for form in (r"\w+", r"\$(\w+)"))
    unused = (name for name in (given.lstrip("$") for given in variables) if name not in words)
    return [f"{program.path.name} never mentions ${name}.{suggestion(name, marked)}" for name in unused]


def load(
    path: str | os.PathLike[str],
    *,
    tools: Iterable[Any] = (),
    variables: Mapping[str, Any] | None = None,
    allow_python: bool = False,
    allow_servers: bool = False,
    **team_options: Any,
) -> Team:
    """The file's agents as a team, which can `hire` Python roles too. Other arguments go to `Team`."""
    program = parse(path)
    equipment = equip(program, tools, allow_python, allow_servers)
    roles = roles_of(program, equipment, variables or {})
    warnings = warnings_of(program, next(role.name for role in roles if role.leads), variables or {})
    for role in roles:
        _check_calls(role.spec, program, equipment)
        role.functions = run_code(role.spec, allow_python)
    warnings += _unused(program, variables or {})
    for warning in warnings:
        logger.warning("{}", warning)
    team = Team(roles, **team_options)
    team._default_rounds, team._default_idea = ROUNDS, NO_IDEA
    return team

"""From a playbook file to a team: its roles, its tools, and if the user allows them, its Python and MCP servers."""

from __future__ import annotations

import inspect
import os
import re
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import rolebus.tools
from rolebus.errors import UsageError
from rolebus.importing import PYTHON_FILE, import_file
from rolebus.logs import logger
from rolebus.playbooks import checks, python, triggers
from rolebus.playbooks.action import PlaybookAction
from rolebus.playbooks.execution import RESPOND
from rolebus.playbooks.parser import parse
from rolebus.playbooks.program import Agent, Placeholder, Program, name_key
from rolebus.playbooks.role import NO_IDEA, PlaybookRole
from rolebus.schema import ALL, USER_REQUIREMENT
from rolebus.team import Team
from rolebus.text import listing, suggestion
from rolebus.tools.mcp import McpServer
from rolebus.tools.tool import Tool, Toolset, tool, tool_name

# A question to another agent and its answer take two rounds, so the usual 20 would cut a meeting short.
ROUNDS = 100
_ALLOW_PYTHON = "It runs outside the sandbox, so read it, and then give --allow-python or allow_python=True."


def _watch(agent: Agent, program: Program, is_lead: bool) -> set[str]:
    causes: dict[str, set[str]] = {}
    for other in program.agents:
        for playbook in other.all_playbooks:
            causes.setdefault(name_key(playbook.name), set()).add(playbook.name)
            causes.setdefault(name_key(other.name), set()).add(playbook.name)
    watch = {USER_REQUIREMENT} if is_lead or any(map(triggers.runs_at_start, agent.all_playbooks)) else set()
    for _, trigger in agent.all_triggers():
        if not triggers.is_start(trigger):
            names = triggers.awaited(trigger, causes)
            watch |= {ALL} if names is None else {cause for name in names for cause in causes[name]}
    return watch


def roles_of(program: Program, tools: list[Any], variables: Mapping[str, Any]) -> list[PlaybookRole]:
    """The roles, without their Python. Making them runs nothing and contacts nobody."""
    agents = [agent for agent in program.agents if agent.kind != "mcp"]
    starting = [agent for agent in agents if any(map(triggers.runs_at_start, agent.all_playbooks))]
    candidates = starting or [a for a in agents if a.all_playbooks] or [a for a in agents if a.kind == "ai"]
    if not candidates:
        raise UsageError(f"{program.path} has only people and servers, so there is nothing to run.")
    lead, roles = candidates[0], []
    for agent in agents:
        watch = frozenset(_watch(agent, program, agent is lead))
        actions = [PlaybookAction(name=each.name, desc=each.description) for each in (*agent.all_playbooks, RESPOND)]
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
            is_lead=agent is lead,
            opens_run=agent is lead and not starting,
            base_watch=watch,
            variables={name.lstrip("$"): value for name, value in variables.items()},
        )
        roles.append(role)
    return roles


def tools_in(spec: str, folder: Path = Path()) -> list[Any]:
    """From `file.py`: its `tools` list; else its tools; else the public functions that it defines."""
    match = PYTHON_FILE.fullmatch(spec)
    if match is None or not (path := folder / match["path"]).is_file():
        raise UsageError(f'There is no Python file "{folder / (match["path"] if match else spec)}".')
    names = vars(import_file(path))
    if (name := match["name"] or "tools") in names and not isinstance(names[name], types.ModuleType):
        return list(names[name]) if isinstance(names[name], list | tuple) else [names[name]]
    public = [value for name, value in names.items() if not name.startswith("_") and not match["name"]]
    own = [each for each in public if inspect.isfunction(each) and each.__module__ == names["__name__"]]
    if found := [each for each in public if isinstance(each, Tool | Toolset)] or own:
        return found
    raise UsageError(f"{path} defines no {match['name'] or 'function or tool'}.")


def _server(agent: Agent, allowed: bool) -> McpServer:
    remote = agent.metadata.get("remote")
    url = str(remote.get("url", "")) if isinstance(remote, dict) else ""
    if not isinstance(remote, dict) or str(remote.get("type", "mcp")).lower() != "mcp" or not url:
        raise agent.place.error(f"{agent.name} needs `remote:`, with `type: mcp` and `url:` indented below it.")
    transport = str(remote.get("transport", "http")).lower()
    if not url.startswith(("http://", "https://")) or transport not in ("http", "streamable-http"):
        raise agent.place.error(
            f"{agent.name} is not at an http(s) address, with the transport streamable-http. No other is supported."
        )
    if other := sorted(map(str, remote.keys() - {"type", "url", "transport"})):
        raise agent.place.error(f"remote takes type, url and transport. {listing(other)} is not supported.")
    if not allowed:
        shown = re.sub(r"//[^/]*@|\?.*", lambda found: "//" if found[0][0] == "/" else "", url)
        raise agent.place.error(
            f"{agent.name} is at {shown}. To let it be contacted, give --allow-servers or allow_servers=True."
        )
    return McpServer(url, prefix=f"{tool_name(agent.name)[:30]}_")


def _resolve_tools(program: Program, given: Iterable[Any], allow_python: bool, allow_servers: bool) -> list[Any]:
    found = list(given)
    ready = {name: each for name in rolebus.tools.__all__ if isinstance(each := getattr(rolebus.tools, name), Tool)}
    for spec, place in program.tool_entries:
        if PYTHON_FILE.fullmatch(spec):
            if not allow_python:
                raise place.error(f"The file takes tools from {spec}. {_ALLOW_PYTHON}")
            try:
                found += tools_in(spec, Path(place.file).parent)
            except UsageError as error:
                raise place.error(str(error)) from error
    tools = [each if isinstance(each, Toolset) else tool(each) for each in dict.fromkeys(found)]
    for spec, place in program.tool_entries:
        names = [each.name for each in tools if isinstance(each, Tool)]
        if spec in ready and spec not in names:
            tools.append(ready[spec])
        elif spec not in names and not PYTHON_FILE.fullmatch(spec):
            hint = suggestion(spec, [*ready, *names], cutoff=0.7) or " Give it with --tools file.py or tools=[...]."
            raise place.error(f'The file needs the tool "{spec}".{hint}')
    return tools + [_server(agent, allow_servers) for agent in program.agents if agent.kind == "mcp"]


def _run_python(agent: Agent, placeholders: list[Placeholder], allowed: bool) -> dict[str, Any]:
    """The fields of the agent's role that hold its Python."""
    if not ((fences := python.fences_to_run(agent, placeholders)) or placeholders):
        return {}
    if not allowed and fences:
        raise fences[0].place.error(f"{agent.name} has Python. {_ALLOW_PYTHON}")
    if not allowed:
        raise placeholders[0].place.error(f"{{{placeholders[0].source}}} is Python. {_ALLOW_PYTHON}")
    names = python.run_fences(agent, fences)
    evaluators = {part.source: python.evaluator(part, names) for part in placeholders}
    return {"functions": python.functions_of(agent, names), "evaluators": evaluators}


def load(
    path: str | os.PathLike[str],
    *,
    tools: Iterable[Any] = (),
    variables: Mapping[str, Any] | None = None,
    allow_python: bool = False,
    allow_servers: bool = False,
    **team_options: Any,
) -> Team:
    """Makes a team of the agents in a playbook file. It can `hire` Python roles too.

    Args:
        path: A `.pb`, `.md` or `.markdown` file.
        tools: Functions, tools or toolsets for all the agents.
        variables: The `$variables` that each agent starts with.
        allow_python: Whether the file's Python may run. It runs outside the sandbox.
        allow_servers: Whether the MCP servers that the file names may be contacted.
        **team_options: Passed to `Team`, such as `llm` and `ledger`.
    """
    program, variables = parse(path), variables or {}
    all_tools = _resolve_tools(program, tools, allow_python, allow_servers)
    found = [checks.python_placeholders(agent, program, all_tools, allow_python) for agent in program.agents]
    # Before the roles are made, since code can give a function its triggers.
    code = {
        each.name: _run_python(each, parts, allow_python) for each, parts in zip(program.agents, found, strict=True)
    }
    roles = roles_of(program, all_tools, variables)
    warnings = checks.warnings_of(program, next(role.name for role in roles if role.is_lead), variables)
    for role in roles:
        vars(role).update(code[role.name])
    for warning in warnings + checks.unused_variables(program, variables):
        logger.warning("{}", warning)
    team = Team(roles, **team_options)
    team.configure(default_rounds=ROUNDS, default_idea=NO_IDEA)
    return team

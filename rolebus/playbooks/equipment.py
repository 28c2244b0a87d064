"""What a file's agents work with: tools, MCP servers and Python. The last two only where the user allows it."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import traceback
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import rolebus.tools
from rolebus.errors import UsageError
from rolebus.importing import PYTHON_FILE, import_file
from rolebus.playbooks.offer import tool_name
from rolebus.playbooks.program import Agent, Program
from rolebus.playbooks.work import working
from rolebus.runtime.gate import describe
from rolebus.text import listing, suggestion
from rolebus.tools.mcp import McpServer
from rolebus.tools.tool import Tool, Toolset, tool

_ALLOW_PYTHON = "It runs outside the sandbox, so read it, and then give --allow-python or allow_python=True."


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
        raise agent._place.fault(f"{agent.name} needs `remote:`, with `type: mcp` and `url:` indented below it.")
    transport = str(remote.get("transport", "http")).lower()
    if not url.startswith(("http://", "https://")) or transport not in ("http", "streamable-http"):
        raise agent._place.fault(
            f"{agent.name} is not at an http(s) address, with the transport streamable-http. No other is supported."
        )
    if other := sorted(map(str, remote.keys() - {"type", "url", "transport"})):
        raise agent._place.fault(f"remote takes type, url and transport. {listing(other)} is not supported.")
    if not allowed:
        shown = re.sub(r"//[^/]*@|\?.*", lambda found: "//" if found[0][0] == "/" else "", url)
        raise agent._place.fault(
            f"{agent.name} is at {shown}. To let it be contacted, give --allow-servers or allow_servers=True."
        )
    return McpServer(url, prefix=f"{tool_name(agent.name)[:30]}_")


def equip(program: Program, given: Iterable[Any], allow_python: bool, allow_servers: bool) -> list[Any]:
    found = list(given)
    ready = {name: each for name in rolebus.tools.__all__ if isinstance(each := getattr(rolebus.tools, name), Tool)}
    for spec, place in program._tools:
        if PYTHON_FILE.fullmatch(spec):
            if not allow_python:
                raise place.fault(f"The file takes tools from {spec}. {_ALLOW_PYTHON}")
            try:
                found += tools_in(spec, Path(place.file).parent)
            except UsageError as error:
                raise place.fault(str(error)) from error
    tools = [each if isinstance(each, Toolset) else tool(each) for each in dict.fromkeys(found)]
    for spec, place in program._tools:
        names = [each.name for each in tools if isinstance(each, Tool)]
        if spec in ready and spec not in names:
            tools.append(ready[spec])
        elif spec not in names and not PYTHON_FILE.fullmatch(spec):
            hint = suggestion(spec, [*ready, *names], cutoff=0.7) or " Give it with --tools file.py or tools=[...]."
            raise place.fault(f'The file needs the tool "{spec}".{hint}')
    return tools + [_server(agent, allow_servers) for agent in program.agents if agent.kind == "mcp"]


async def _say(to: str, text: object) -> None:
    working.get().say(str(text), to)


async def _call(name: str, /, *args: Any, **named: Any) -> Any:
    return await working.get().call_now(name, args, named)


def _builtins(agent: Agent) -> dict[str, Any]:
    return {
        "playbook": lambda function=None, **_: function or (lambda function: function),
        "Say": _say,
        "ask_user": lambda prompt: working.get().ask_user(prompt),
        "SaveArtifact": lambda name, summary, content: working.get().save_artifact(name, summary, content),
        "LoadArtifact": lambda name: working.get().load_artifact(name),
        **{re.sub(r"\W+", "_", each.name): functools.partial(_call, each.name) for each in agent.playbooks},
    }


def run_code(agent: Agent, allowed: bool) -> dict[str, Tool]:
    """Runs the agent's Python fences, and returns its `@playbook` functions."""
    if not agent._code:
        return {}
    if not allowed:
        raise agent._code[0].place.fault(f"{agent.name} has Python. {_ALLOW_PYTHON}")
    module = types.ModuleType(f"_playbook_{len(sys.modules)}")
    sys.modules[module.__name__] = module
    vars(module).update(_builtins(agent))
    for code in agent._code:
        try:
            padded = "\n" * (code.place.line - 1) + code.text
            exec(compile(padded, code.place.file, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == code.place.file]
            line = lines[-1] if lines else getattr(error, "lineno", None) or code.place.line
            raise UsageError(f"{code.place.file}, line {line}: {describe(error)}") from error
    functions = {}
    for each in agent.functions:
        try:
            functions[each.name] = tool(vars(module)[each.name], name=tool_name(each.name))
        except UsageError as error:
            raise each._place.fault(str(error)) from None
    return functions

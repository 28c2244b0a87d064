"""The errors and warnings that a parsed file shows before anything runs."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterable, Iterator

from rolebus.playbooks import expressions, triggers
from rolebus.playbooks.forms import call_in
from rolebus.playbooks.program import Agent, Place, Placeholder, Playbook, Program, name_key
from rolebus.text import suggestion
from rolebus.tools.tool import Tool


def _check_call(step: str, place: Place, caller: Agent, agents: dict[str, Agent]) -> None:
    if (call := call_in(step)) is None:
        return
    owner_name, _, name = (expressions.callee(call) or "").rpartition(".")
    owner = agents.get(name_key(owner_name)) if owner_name else caller
    if owner is None or owner.kind != "ai":
        return
    playbook = owner.find_playbook(name)
    if playbook is None and owner_name:
        hint = suggestion(name, [each.name for each in owner.all_playbooks])
        raise place.error(f'{owner.name} has no playbook "{name}".{hint}')
    if playbook is not None and owner is not caller and not playbook.metadata.get("public"):
        raise place.error(f"{owner.name}.{playbook.name} needs `public: true`, for {caller.name} to call it.")
    if playbook is not None and len(call.args) > len(playbook.parameters):
        raise place.error(f"{playbook.name} takes {len(playbook.parameters)} arguments, but is given {len(call.args)}.")


def _playbook_warnings(playbook: Playbook, names: dict[str, str]) -> Iterator[str]:
    """Each of these may be meant for a Python role that is hired later, so none is an error."""
    for trigger in (each for each in playbook.triggers if not triggers.is_start(each)):
        if triggers.awaited(trigger, names) is not None:
            continue
        unknown = (name for name in triggers.named_in(trigger) if name_key(name) not in names)
        if hint := next(filter(None, (suggestion(name, names.values(), 0.8) for name in unknown)), ""):
            yield f'"{trigger}" names no agent or playbook of this file, so the model judges it.{hint}'
        elif playbook.metadata.get("meeting") and not re.search("(?i)meet|invit|join", trigger):
            yield f'"{trigger}" has no effect: a meeting starts from a step, at the beginning, or After others.'
    for name in playbook.named_attendees():
        if name_key(name) not in names:
            yield f'The attendee "{name}" is not in this file.{suggestion(name, names.values())}'


def _misspelt_variables(agent: Agent, given: Iterable[str]) -> Iterator[str]:
    """Only near misses, since a model or the caller may set a variable that the file does not."""
    parts = (part for each in agent.all_playbooks for part in (*each.steps, *each.description_parts, each.notes))
    texts = (part for part in parts if isinstance(part, str))
    known = {"startup_message", *(name.lstrip("$") for name in given), *expressions.VARIABLE.findall(" ".join(texts))}
    known.update(name for each in agent.all_playbooks for name in each.parameters)
    used = {name: part.place for part in agent.all_placeholders() for name in expressions.VARIABLE.findall(part.source)}
    for name in [name for name in used if name not in known][:20]:
        if hint := suggestion(name, known, 0.75):
            yield f"{used[name]}: Nothing in this file sets ${name}.{hint}"


def _text_of(agent: Agent) -> str:
    return agent.description + "".join(f"{p.description} {p.steps} {p.notes} {p.metadata}" for p in agent.all_playbooks)


def unreached(program: Program, lead: str) -> list[Agent]:
    """The agents that have no trigger, and that no other agent names or can call on."""
    agents = [agent for agent in program.agents if agent.kind == "ai"]
    texts = {agent.name: name_key(_text_of(agent)) for agent in agents}
    if any(each.metadata.get("meeting") for agent in agents for each in agent.all_playbooks):
        return []
    return [
        agent
        for agent in agents
        if agent.name != lead
        and not any(p.triggers or p.metadata.get("public") or triggers.runs_at_start(p) for p in agent.all_playbooks)
        if not any(name_key(agent.name) in text for name, text in texts.items() if name != agent.name)
    ]


def warnings_of(program: Program, lead: str, variables: Iterable[str] = ()) -> list[str]:
    """Raises UsageError for a call that cannot work."""
    agents = {name_key(agent.name): agent for agent in program.agents}
    written = (name for agent in program.agents for name in (agent.name, *(each.name for each in agent.all_playbooks)))
    names = {name_key(name): name for name in written}
    found = list(program.warnings)
    for agent in program.agents:
        for playbook in agent.all_playbooks:
            for step, place in zip(playbook.steps, playbook.step_places, strict=True):
                _check_call(step, place, agent, agents)
            found += [f"{playbook.place}: {warning}" for warning in _playbook_warnings(playbook, names)]
        found += _misspelt_variables(agent, variables)
    return found + [
        f"{agent.place}: {agent.name} has no trigger and no other agent names it, so it may never act."
        for agent in unreached(program, lead)
    ]


def python_placeholders(agent: Agent, program: Program, tools: list[object], allowed: bool) -> list[Placeholder]:
    """Those that need Python. The others may call a playbook of the agent or a tool, and no other name."""
    names = [*(each.name for each in agent.all_playbooks), *(each.name for each in tools if isinstance(each, Tool))]
    servers = {name_key(each.name) for each in program.agents if each.kind == "mcp"}
    unlisted = sum(not isinstance(each, Tool) for each in tools) > len(servers)
    known = {*map(name_key, names), "saveartifact", "loadartifact"}
    in_python = agent.python_names().union(dir(builtins) if allowed or not unlisted else ())
    found = []
    for part in agent.all_placeholders():
        name = expressions.callee(node := expressions.expression(part.source)) or ""
        is_known = not name or name_key(name) in known or name_key(name.partition(".")[0]) in servers
        if not expressions.is_plain(node) or (not is_known and name.partition(".")[0] in in_python):
            found.append(part)
        elif not (is_known or unlisted):
            raise part.place.error(f"{name} is neither a playbook of {agent.name} nor a tool.{suggestion(name, names)}")
    return found


def unused_variables(program: Program, variables: Iterable[str]) -> list[str]:
    texts = [repr(program.agents), *(code.text for agent in program.agents for code in agent.code_blocks)]
    words, marked = ({*re.findall(form, " ".join(texts))} for form in (r"\w+", r"\$(\w+)"))
    unused = (name for name in (given.lstrip("$") for given in variables) if name not in words)
    return [f"{program.path.name} never mentions ${name}.{suggestion(name, marked)}" for name in unused]

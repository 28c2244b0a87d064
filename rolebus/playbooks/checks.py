"""What can be seen to go wrong between a file's agents, before anything runs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from rolebus.playbooks import expressions, triggers
from rolebus.playbooks.forms import call_in
from rolebus.playbooks.program import THE_USER, Agent, Place, Placeholder, Playbook, Program, key
from rolebus.text import suggestion


def _check_call(step: str, place: Place, caller: Agent, agents: dict[str, Agent]) -> None:
    if (call := call_in(step)) is None:
        return
    owner_name, _, name = (expressions.callee(call) or "").rpartition(".")
    owner = agents.get(key(owner_name)) if owner_name else caller
    if owner is None or owner.kind != "ai":
        return
    playbook = next((each for each in owner._all() if key(each.name) == key(name)), None)
    if playbook is None and owner_name:
        hint = suggestion(name, [each.name for each in owner._all()])
        raise place.fault(f'{owner.name} has no playbook "{name}".{hint}')
    if playbook is not None and owner is not caller and not playbook.metadata.get("public"):
        raise place.fault(f"{owner.name}.{playbook.name} needs `public: true`, for {caller.name} to call it.")
    if playbook is not None and len(call.args) > len(playbook.parameters):
        raise place.fault(f"{playbook.name} takes {len(playbook.parameters)} arguments, but is given {len(call.args)}.")


def _doubts(playbook: Playbook, names: dict[str, str]) -> Iterator[str]:
    """Each of these may be meant for a Python role that is hired later, so none is an error."""
    for trigger in (each for each in playbook.triggers if not triggers.is_start(each)):
        if triggers.followed(trigger, names) is not None:
            continue
        named = triggers.named_in(trigger)
        if hint := next((h for n in named if key(n) not in names and (h := suggestion(n, names.values(), 0.8))), ""):
            yield f'"{trigger}" names no agent or playbook of this file, so the model judges it.{hint}'
        elif playbook.metadata.get("meeting") and not re.search("(?i)meet|invit|join", trigger):
            yield f'"{trigger}" has no effect: a meeting starts from a step, at the beginning, or After others.'
    for setting in ("required_attendees", "optional_attendees"):
        for name in playbook.metadata.get(setting, ()):
            if key(name) not in (*names, *THE_USER):
                yield f'The attendee "{name}" is not in this file.{suggestion(name, names.values())}'


def _misspelt_variables(agent: Agent, given: Iterable[str]) -> Iterator[str]:
    """Only near misses, since a model or the caller may set a variable that the file does not."""
    texts = (
        text for each in agent._all() for text in (*each.steps, *each._pieces, each.notes) if isinstance(text, str)
    )
    known = {"startup_message", *(name.lstrip("$") for name in given), *expressions.VARIABLE.findall(" ".join(texts))}
    known.update(name for each in agent._all() for name in each.parameters)
    pieces = (piece for each in agent.playbooks for piece in each._pieces if isinstance(piece, Placeholder))
    used = {name: piece.place for piece in pieces for name in expressions.VARIABLE.findall(piece.source)}
    for name in [name for name in used if name not in known][:20]:
        if hint := suggestion(name, known, 0.75):
            yield f"{used[name]}: Nothing in this file sets ${name}.{hint}"


def unreached(program: Program, lead: str) -> list[Agent]:
    """The agents that have no trigger, and that no other agent names or can call on."""
    agents = [agent for agent in program.agents if agent.kind == "ai"]
    texts = {
        agent.name: key(
            " ".join([agent.description, *(f"{p.description} {p.steps} {p.notes} {p.metadata}" for p in agent._all())])
        )
        for agent in agents
    }
    if any(each.metadata.get("meeting") for agent in agents for each in agent._all()):
        return []
    return [
        agent
        for agent in agents
        if agent.name != lead
        and not any(p.triggers or p.metadata.get("public") or triggers.starts(p) for p in agent._all())
        if not any(key(agent.name) in text for name, text in texts.items() if name != agent.name)
    ]


def warnings_of(program: Program, lead: str, variables: Iterable[str] = ()) -> list[str]:
    """Raises UsageError for a call that cannot work."""
    agents = {key(agent.name): agent for agent in program.agents}
    names = {key(name): name for agent in program.agents for name in (agent.name, *(p.name for p in agent._all()))}
    found = list(program.warnings)
    for agent in program.agents:
        for playbook in agent._all():
            for step, place in zip(playbook.steps, playbook._step_places, strict=True):
                _check_call(step, place, agent, agents)
            found += [f"{playbook._place}: {doubt}" for doubt in _doubts(playbook, names)]
        found += _misspelt_variables(agent, variables)
    return found + [
        f"{agent._place}: {agent.name} has no trigger and no other agent names it, so it may never act."
        for agent in unreached(program, lead)
    ]

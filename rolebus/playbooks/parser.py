"""Reads a playbook file. It needs no model, and runs no code."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolebus.playbooks import expressions
from rolebus.playbooks.metadata import FOR_AGENTS, FOR_PLAYBOOKS, entry, key_of
from rolebus.playbooks.program import Agent, Place, Placeholder, Playbook, Program, key
from rolebus.playbooks.python import functions_in, is_marked
from rolebus.playbooks.source import Line, Source
from rolebus.text import shorten, suggestion

MAX_LIST_DEPTH = 20
MAX_NAME_CHARS = 200

_HEADING = re.compile(r" {0,3}(#{1,3})(?:[ \t\xa0]++(.*))?$")
_CRAMPED = re.compile(r"#{2,3}[^\W\d]")
_ITEM = re.compile(r"([ \t]*+)(?:[-*+\u2022]|\d{1,9}[.)])(?:[ \t\xa0]++(.*))?$")
_RULE = re.compile(r"[ \t]*+([-*_])(?:[ \t]*+\1){2,}+$")
_SECTIONS = {
    "steps": "Steps",
    "step": "Steps",
    "triggers": "Triggers",
    "trigger": "Triggers",
    "notes": "Notes",
    "note": "Notes",
}
_FOR_PEOPLE = ("title", "name", "description", "author", "version", "license", "date", "tags")
# What other runners of such files do, and this one does not.
_UNSUPPORTED = [
    (
        r"CreateAgent|^create (?:a|an) new\b|^create\b.{0,80}\bagents?\b",
        "No agent is created: each exists once, from the start.",
    ),
    (r"shared[ _]state", "A meeting has no shared state: its members have only its messages."),
    (r"^(?:wait|sleep) (?:for )?\d+ ?(?:s|sec|second|min|minute|hour)s?\b", "There are no timers."),
]


@dataclass(slots=True)
class _Part:
    """An agent or a playbook, as its heading and its lines by section. The description is under ""."""

    title: str
    place: Place
    sections: dict[str, list[Line]] = field(default_factory=lambda: {"": []})
    starts: dict[str, Place] = field(default_factory=dict)
    parts: list[_Part] = field(default_factory=list)


def _outline(lines: list[Line], preamble: _Part, warnings: list[str]) -> list[_Part]:
    agents = [preamble]
    part, section = preamble, ""
    for line in lines:
        heading = _HEADING.match(line.text) if line.kind == "plain" else None
        level, title = (
            (len(heading[1]), (heading[2] or "").removesuffix(" " + heading[1]).strip()) if heading else (0, "")
        )
        named = _SECTIONS.get(title.strip("*_: ").lower()) if level > 1 else None
        # `## Note` may well be a playbook, but `## Steps` is a slip for `### Steps`.
        if named and part is not agents[-1] and (level == 3 or title.lower().rstrip(":").endswith(("s", "trigger"))):
            if named in part.sections:
                raise line.place.fault(f"{part.title} already has a {named} section, at {part.starts[named]}.")
            section, part.sections[named], part.starts[named] = named, [], line.place
        elif named and level == 3 and named != "Notes":
            raise line.place.fault(f"This {named} section belongs to no playbook. Put `## Name` above it.")
        elif level == 1:
            agents.append(part := _Part(title, line.place))
            section = ""
        elif level == 2:
            agents[-1].parts.append(part := _Part(title, line.place))
            section = ""
        elif line.kind != "plain" or not _RULE.match(line.text):
            section = "" if level else section
            if hint := level and suggestion(title, ("Steps", "Triggers"), cutoff=0.75):
                warnings.append(f'{line.place}: "{title}" is read as part of the description.{hint}')
            if line.kind == "plain" and _CRAMPED.match(line.text):
                warnings.append(f"{line.place}: This is read as text. A heading needs a space after its #.")
            part.sections[section].append(line)
    return agents


def _items(lines: list[Line], section: str, warnings: list[str]) -> list[tuple[str, Place]]:
    """The top-level items of a list, each with what is nested in it, in one form whatever its bullets and indents."""
    items: list[tuple[list[str], Place]] = []
    indents: list[int] = []
    apart = False
    for line in lines:
        item = _ITEM.match(line.text) if line.kind == "plain" else None
        if item:
            width = len(item[1].expandtabs(4))
            while indents and width < indents[-1] + 2:
                indents.pop()
            if not indents:
                items.append(([], line.place))
            items[-1][0].append((f"{'  ' * len(indents)}- " if indents else "") + (item[2] or ""))
            indents.append(width)
            if len(indents) > MAX_LIST_DEPTH:
                raise line.place.fault(f"The list nests more than {MAX_LIST_DEPTH} deep.")
        elif (
            line.text and items and (not apart or line.text[0] in " \t" or line.kind != "plain" or line.text[0] == "<")
        ):
            items[-1][0].append(f"{'  ' * len(indents)}{line.text.strip()}" if line.kind == "plain" else line.text)
        elif line.text:
            warnings.append(
                f"{line.place}: This line under {section} is no list item, so it is left out. Start it with -."
            )
        apart = not line.text
    return [(text, place) for parts, place in items if (text := "\n".join(parts).strip())]


def _described(lines: list[Line], known: tuple[str, ...], warnings: list[str]) -> tuple[list[Line], dict[str, Any]]:
    """A description's lines for the prompt, and its metadata."""
    shown: list[Line] = []
    metadata: dict[str, Any] = {}
    start = 0
    while start < len(lines):
        end, first = start + 1, lines[start]
        name = key_of(first.text, known) if first.kind == "plain" else None
        setting = False
        if name is not None:
            nested = (" ", "\t", "- ") if first.text.endswith(":") else (" ", "\t")
            while end < len(lines) and lines[end].kind == "plain" and lines[end].text.startswith(nested):
                end += 1
            text = "\n".join(line.text for line in lines[start:end])
            entries, setting = entry(name, text, first.place, known, warnings)
            metadata |= entries
        shown += [] if setting else lines[start:end]
        start = end
    return shown, metadata


def _joined(lines: list[Line]) -> str:
    return "\n".join(line.text for line in lines).strip()


def _pieces(lines: list[Line]) -> list[str | Placeholder]:
    pieces: list[str | Placeholder] = []
    for line in lines:
        parts = [line.text] if line.kind == "fence" else expressions.PLACEHOLDER.split(line.text)
        for number, text in enumerate(parts):
            try:
                if number % 2:
                    expressions.check(text)
            except ValueError as error:
                raise line.place.fault(f"{{{text}}} cannot be filled in: {error}.") from None
            pieces.append(Placeholder(text, line.place) if number % 2 else text)
        pieces.append("\n")
    return pieces


def _name(text: str, what: str, place: Place) -> str:
    if not key(text) or len(text) > MAX_NAME_CHARS or text.startswith("<"):
        raise place.fault(f"{what} needs a name that has a letter or digit, of up to {MAX_NAME_CHARS} characters.")
    return text


def _playbook(part: _Part, warnings: list[str]) -> Playbook:
    name, bracket, rest = part.title.partition("(")
    inner, closed, tail = rest.rpartition(")")
    try:
        if bracket and (not closed or not (tail.strip() + "->").startswith("->")):
            raise ValueError("it must end with )")
        parameters, defaults = expressions.read_parameters(inner)
    except ValueError as error:
        cause = f'The parameter list of "{shorten(part.title, 80)}" is not like ($a, $b=10): {error}.'
        raise part.place.fault(cause) from None
    shown, metadata = _described(part.sections[""], FOR_PLAYBOOKS, warnings)
    steps, triggers = (_items(part.sections.get(each, []), each, warnings) for each in ("Steps", "Triggers"))
    if "Steps" in part.sections and not steps:
        raise part.starts["Steps"].fault("The Steps section has no steps. Write them as a list: - Greet the user")
    if steps and metadata.get("execution_mode") in ("raw", "react"):
        raise part.starts["Steps"].fault(f"A playbook with execution_mode: {metadata['execution_mode']} has no Steps.")
    for text, place in steps:
        warnings += [f"{place}: {why}" for sign, why in _UNSUPPORTED if re.search(sign, text, re.IGNORECASE)]
    return Playbook(
        name=_name(name.strip(), "A playbook", part.place),
        parameters=parameters,
        defaults=defaults,
        description=_joined(shown),
        metadata=metadata,
        triggers=[text for text, _ in triggers],
        steps=[text for text, _ in steps],
        notes=_joined(part.sections.get("Notes", [])),
        _place=part.place,
        _pieces=_pieces(shown),
        _step_places=[place for _, place in steps],
    )


def _take_code(part: _Part, agent: Agent) -> None:
    """Moves the agent's Python out of its text: the fences above its playbooks, and any with a `@playbook`."""
    sections = [lines for each in (part, *part.parts) for lines in each.sections.values()]
    for lines in sections:
        code = [line.python for line in lines if line.python and (lines is sections[0] or is_marked(line.python))]
        agent._code += code
        agent.functions += [function for each in code for function in functions_in(each)]
    # Without a `@playbook`, the code is an example for the model.
    agent._code = agent._code if agent.functions else []
    taken = set(agent._code)
    for lines in sections:
        lines[:] = [line for line in lines if line.python not in taken]


def _agent(part: _Part, warnings: list[str]) -> Agent:
    name, colon, kind = part.title.rpartition(":")
    typed: Any = kind.strip().lower() if colon and kind.strip().lower() in ("ai", "human", "mcp") else None
    agent = Agent(name=_name(name.strip() if typed else part.title, "An agent", part.place), _place=part.place)
    _take_code(part, agent)
    shown, agent.metadata = _described(part.sections[""], FOR_AGENTS, warnings)
    agent.description = _joined(shown)
    agent.kind = "mcp" if "remote" in agent.metadata else typed or "ai"
    agent.playbooks = [_playbook(each, warnings) for each in part.parts]
    if expressions.PLACEHOLDER.search("".join(line.text for line in shown if line.kind != "fence")):
        warnings.append(f"{part.place}: Placeholders are filled in a playbook's description, but not in an agent's.")
    if agent.kind != "ai" and agent._all():
        raise agent._all()[0]._place.fault(f"{agent.name} is a person or a server, so it cannot have playbooks.")
    _refuse_twins(agent._all(), f"{agent.name} already has a playbook")
    return agent


def _refuse_twins(named: list[Agent] | list[Playbook], complaint: str) -> None:
    seen: dict[str, Agent | Playbook] = {}
    for each in named:
        if (first := seen.setdefault(key(each.name), each)) is not each:
            raise each._place.fault(f'{complaint} named "{first.name}", at {first._place}.')


def _front_matter(source: Source, program: Program) -> None:
    for values, place in source.front_matter:
        for written, value in values.items():
            program.metadata.setdefault(name := str(written).lower(), value)
            if name == "tools":
                tools = [each.strip() for each in value.split(",")] if isinstance(value, str) else value or []
                if not isinstance(tools, list) or not all(isinstance(each, str) for each in tools):
                    raise place.fault("tools is a list of names or Python files, such as [read_file, search.py].")
                program._tools += [(each, place) for each in tools]
            elif name not in _FOR_PEOPLE:
                hint = suggestion(name, ["tools"], cutoff=0.7)
                program.warnings.append(f'{place}: "{name}" in the front matter has no effect.{hint}')


def parse(path: str | os.PathLike[str]) -> Program:
    """The agents of a playbook file. Raises UsageError, with the file, the line and the cause, if it is not one."""
    source, program = Source(), Program(path=Path(path), metadata={}, agents=[], warnings=[])
    lines = source.add(program.path)
    _front_matter(source, program)
    # Playbooks above the first agent belong to one that is named after the file.
    implicit = _Part(program.path.stem if key(program.path.stem) else "Agent", Place(str(program.path), 1))
    parts = _outline(lines, implicit, program.warnings)
    preamble = implicit.sections[""]
    if not implicit.parts and not any(line.python and is_marked(line.python) for line in preamble):
        if stray := next((line for line in preamble if line.text), None):
            program.warnings.append(f"{stray.place}: What stands above the first agent is left out.")
        parts = parts[1:]
    if not parts:
        raise implicit.place.fault("The file has no agent and no playbook. Start one with `# Name` or `## Name`.")
    program.agents = [_agent(part, program.warnings) for part in parts]
    _refuse_twins(program.agents, "There is already an agent")
    return program

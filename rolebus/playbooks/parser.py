"""From the lines of a file to its agents and playbooks."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolebus.actions.extraction import python_tree
from rolebus.playbooks import expressions
from rolebus.playbooks.metadata import FOR_AGENTS, FOR_PLAYBOOKS, entry, key_of, set_options
from rolebus.playbooks.program import Agent, Code, Place, Placeholder, Playbook, Program, name_key
from rolebus.playbooks.source import Line, Source
from rolebus.text import shorten, suggestion

MAX_LIST_DEPTH = 20
MAX_NAME_CHARS = 200

_HEADING = re.compile(r" {0,3}(#{1,3})(?:(?:\s++|(?=[A-Z][a-z]))(.*))?$")
_HEADING_WITHOUT_SPACE = re.compile(r"#{1,3}[^\W\d]")
_ITEM = re.compile(r"([ \t]*+)(?:[-*+\u2022]|\d{1,9}[.)])(?:\s++(.*))?$")
_RULE = re.compile(r"[ \t]*+([-*_])(?:[ \t]*+\1){2,}+$")
_DECORATOR = re.compile(r"^@playbook\b", re.MULTILINE)
_SECTIONS = {word + end: f"{word.title()}s" for word in ("step", "trigger", "note") for end in ("", "s")}
_INFORMATIONAL_KEYS = ("title", "name", "description", "author", "version", "license", "date", "tags")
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
class _Block:
    """An agent or a playbook, as its heading and its lines by section. The description is under ""."""

    title: str
    place: Place
    sections: dict[str, list[Line]] = field(default_factory=lambda: {"": []})
    starts: dict[str, Place] = field(default_factory=dict)
    children: list[_Block] = field(default_factory=list)


def _outline(lines: list[Line], preamble: _Block, warnings: list[str]) -> list[_Block]:
    agents = [preamble]
    block, section = preamble, ""
    for line in lines:
        heading = _HEADING.match(line.text) if line.kind == "plain" else None
        level = len(heading[1]) if heading else 0
        title = (heading[2] or "").removesuffix(" " + heading[1]).strip() if heading else ""
        named = _SECTIONS.get(title.strip("*_: ").lower()) if level > 1 else None
        # `## Note` may well be a playbook, but `## Steps` is a mistake for `### Steps`.
        if named and block is not agents[-1] and (level == 3 or title.lower().rstrip(":").endswith(("s", "trigger"))):
            if named in block.sections:
                raise line.place.error(f"{block.title} already has a {named} section, at {block.starts[named]}.")
            section, block.sections[named], block.starts[named] = named, [], line.place
        elif named and level == 3 and named != "Notes":
            raise line.place.error(f"This {named} section belongs to no playbook. Put `## Name` above it.")
        elif level == 1:
            agents.append(block := _Block(title, line.place))
            section = ""
        elif level == 2:
            agents[-1].children.append(block := _Block(title, line.place))
            section = ""
        elif line.kind != "plain" or not _RULE.match(line.text):
            section = "" if level else section
            if hint := level and suggestion(title, ("Steps", "Triggers"), cutoff=0.75):
                warnings.append(f'{line.place}: "{title}" is read as part of the description.{hint}')
            if line.kind == "plain" and _HEADING_WITHOUT_SPACE.match(line.text):
                warnings.append(f"{line.place}: This is read as text. A heading needs a space after its #.")
            block.sections[section].append(line)
    return agents


def _items(lines: list[Line], others: list[Line]) -> list[tuple[str, Place]]:
    """The top-level items of a list, each with what is nested in it, in one form whatever its bullets and indents.

    Lines that belong to no item are added to `others`.
    """
    items: list[tuple[list[str], Place]] = []
    indents: list[int] = []
    after_blank = False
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
                raise line.place.error(f"The list nests more than {MAX_LIST_DEPTH} deep.")
        elif line.text and items and (not after_blank or line.text[0] in " \t<" or line.kind != "plain"):
            items[-1][0].append(f"{'  ' * len(indents)}{line.text.strip()}" if line.kind == "plain" else line.text)
        elif line.text:
            others.append(line)
        after_blank = not line.text
    return [(text, place) for parts, place in items if (text := "\n".join(parts).strip())]


def _split_settings(lines: list[Line], known: Sequence[str], warnings: list[str]) -> tuple[list[Line], dict[str, Any]]:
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


def _is_placeholder(text: str, place: Place, known: set[str]) -> bool:
    """More than a call, such as a formula's `f(x) + 1`, is text unless it uses a variable or a `known` name."""
    is_meant = text.startswith("$") or text.endswith(")")
    try:
        names = expressions.names_used(text)
    except ValueError as error:
        if is_meant:
            raise place.error(f"{{{text}}} cannot be filled in: {error}.") from None
        return False
    return is_meant or any(name in known or name.startswith(expressions.MARK) for name in names)


def _description_parts(lines: list[Line], known: set[str]) -> list[str | Placeholder]:
    found: list[str | Placeholder] = []
    for line in lines:
        parts = [line.text] if line.kind == "fence" else expressions.PLACEHOLDER.split(line.text)
        for number, text in enumerate(parts):
            if number % 2 and _is_placeholder(text, line.place, known):
                found.append(Placeholder(text, line.place))
            else:
                found.append(f"{{{text}}}" if number % 2 else text)
        found.append("\n")
    return found


def _name(text: str, what: str, place: Place) -> str:
    if not name_key(text) or len(text) > MAX_NAME_CHARS or text.startswith("<"):
        raise place.error(f"{what} needs a name that has a letter or digit, of up to {MAX_NAME_CHARS} characters.")
    return text


def _playbook(block: _Block, known: set[str], warnings: list[str]) -> Playbook:
    name, bracket, rest = block.title.partition("(")
    inner, closed, tail = rest.rpartition(")")
    try:
        if bracket and (not closed or not (tail.strip() + "->").startswith("->")):
            raise ValueError("it must end with )")
        parameters, defaults = expressions.read_parameters(inner)
    except ValueError as error:
        cause = f'The parameter list of "{shorten(block.title, 80)}" is not like ($a, $b=10): {error}.'
        raise block.place.error(cause) from None
    shown, metadata = _split_settings(block.sections[""], FOR_PLAYBOOKS, warnings)
    # Text among the steps or the triggers is a rule for the whole playbook, as a note is.
    notes: list[Line] = []
    steps, triggers = (_items(block.sections.get(each, []), notes) for each in ("Steps", "Triggers"))
    if "Steps" in block.sections and not steps:
        raise block.starts["Steps"].error("The Steps section has no steps. Write them as a list: - Greet the user")
    if steps and metadata.get("execution_mode") in ("raw", "react"):
        raise block.starts["Steps"].error(f"A playbook with execution_mode: {metadata['execution_mode']} has no Steps.")
    for text, place in steps:
        warnings += [f"{place}: {why}" for sign, why in _UNSUPPORTED if re.search(sign, text, re.IGNORECASE)]
    return Playbook(
        name=_name(name.strip(), "A playbook", block.place),
        parameters=parameters,
        defaults=defaults,
        description=_joined(shown),
        metadata=metadata,
        triggers=[text for text, _ in triggers],
        steps=[text for text, _ in steps],
        notes=_joined(notes + block.sections.get("Notes", [])),
        place=block.place,
        description_parts=_description_parts(shown, known),
        step_places=[place for _, place in steps],
    )


def _decorator_options(decorator: ast.expr) -> dict[str, Any] | None:
    """Those arguments of a `@playbook` that are written out. The others are known once the code has run."""
    match decorator:
        case ast.Name(id="playbook"):
            return {}
        case ast.Call(func=ast.Name(id="playbook"), args=args, keywords=keywords):
            options = {}
            for name, value in [*(("triggers", each) for each in args), *((k.arg, k.value) for k in keywords if k.arg)]:
                with contextlib.suppress(ValueError):
                    options[name] = expressions.value_of(value, {})
            return options
    return None


def _functions_in(code: Code, warnings: list[str]) -> Iterator[Playbook]:
    def at(line: int | None) -> Place:
        return Place(code.place.file, code.place.line + (line or 1) - 1)

    try:
        tree = python_tree(code.text)
    except SyntaxError as error:
        raise at(error.lineno).error(f"The Python is not valid: {error.msg}.") from None
    for node in (node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)):
        for decorator in node.decorator_list:
            if (options := _decorator_options(decorator)) is not None:
                names, defaults = expressions.parameters_of(node.args)
                function = Playbook(
                    name=node.name,
                    parameters=names,
                    defaults={name: _literal_or_none(default) for name, default in defaults.items()},
                    description=ast.get_docstring(node) or "",
                    metadata={"public": False},
                    place=at(node.lineno),
                    is_function=True,
                )
                set_options(function, options, warnings)
                yield function


def _literal_or_none(default: ast.expr) -> Any:
    try:
        return expressions.value_of(default, {})
    except ValueError:
        return None


def _has_playbook(line: Line) -> bool:
    return line.python is not None and _DECORATOR.search(line.python.text) is not None


def _take_code(block: _Block, agent: Agent, warnings: list[str]) -> None:
    """Moves the agent's Python out of its text: the fences above its playbooks, and any with a `@playbook`."""
    sections = [lines for each in (block, *block.children) for lines in each.sections.values()]
    for lines in sections:
        code = [line.python for line in lines if line.python and (lines is sections[0] or _has_playbook(line))]
        agent.code_blocks += code
        agent.functions += [function for each in code for function in _functions_in(each, warnings)]
    # Without a `@playbook`, the code is an example for the model, and runs only if a placeholder needs it.
    taken = set(agent.code_blocks if agent.functions else ())
    for lines in sections:
        lines[:] = [line for line in lines if line.python not in taken]


def _agent(block: _Block, warnings: list[str]) -> Agent:
    name, colon, kind = block.title.rpartition(":")
    typed: Any = kind.strip().lower() if colon and kind.strip().lower() in ("ai", "human", "mcp") else None
    agent = Agent(name=_name(name.strip() if typed else block.title, "An agent", block.place), place=block.place)
    _take_code(block, agent, warnings)
    shown, agent.metadata = _split_settings(block.sections[""], FOR_AGENTS, warnings)
    agent.description = _joined(shown)
    agent.kind = "mcp" if "remote" in agent.metadata else typed or "ai"
    known = agent.python_names() | {each.title.partition("(")[0].strip() for each in block.children}
    agent.playbooks = [_playbook(each, known, warnings) for each in block.children]
    if expressions.PLACEHOLDER.search("".join(line.text for line in shown if line.kind != "fence")):
        warnings.append(f"{block.place}: Placeholders are filled in a playbook's description, but not in an agent's.")
    if agent.kind != "ai" and agent.all_playbooks:
        raise agent.all_playbooks[0].place.error(f"{agent.name} is a person or a server, so it cannot have playbooks.")
    _check_unique(agent.all_playbooks, f"{agent.name} already has a playbook")
    return agent


def _check_unique(named: list[Agent] | list[Playbook], message: str) -> None:
    seen: dict[str, Agent | Playbook] = {}
    for each in named:
        if (first := seen.setdefault(name_key(each.name), each)) is not each:
            raise each.place.error(f'{message} named "{first.name}", at {first.place}.')


def _front_matter(source: Source, program: Program) -> None:
    for values, place in source.front_matter:
        for written, value in values.items():
            program.metadata.setdefault(name := str(written).lower(), value)
            if name == "tools":
                tools = [each.strip() for each in value.split(",")] if isinstance(value, str) else value or []
                if not isinstance(tools, list) or not all(isinstance(each, str) for each in tools):
                    raise place.error("tools is a list of names or Python files, such as [read_file, search.py].")
                program.tool_entries += [(each, place) for each in tools]
            elif name not in _INFORMATIONAL_KEYS:
                hint = suggestion(name, ["tools"], cutoff=0.7)
                program.warnings.append(f'{place}: "{name}" in the front matter has no effect.{hint}')


def parse(path: str | os.PathLike[str]) -> Program:
    """Reads a playbook file, without a model and without running its code. A UsageError names the line at fault.

    Args:
        path: A `.pb`, `.md` or `.markdown` file.
    """
    source, program = Source(), Program(path=Path(path), metadata={}, agents=[], warnings=[])
    lines = source.add(program.path)
    _front_matter(source, program)
    # Playbooks above the first agent belong to one that is named after the file.
    implicit = _Block(program.path.stem if name_key(program.path.stem) else "Agent", Place(str(program.path), 1))
    blocks = _outline(lines, implicit, program.warnings)
    preamble = implicit.sections[""]
    if not implicit.children and not any(map(_has_playbook, preamble)):
        # What stands above the first agent holds for all of them.
        blocks = blocks[1:]
        for block in blocks:
            block.sections[""][:0] = [dataclasses.replace(line, kind="tagged", python=None) for line in preamble]
    if not blocks:
        raise implicit.place.error("The file has no agent and no playbook. Start one with `# Name` or `## Name`.")
    program.agents = [_agent(block, program.warnings) for block in blocks]
    _check_unique(program.agents, "There is already an agent")
    return program

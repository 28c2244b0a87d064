"""A parsed playbook file: its agents and their playbooks."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rolebus.errors import UsageError
from rolebus.playbooks.expressions import names_defined


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self}: {cause}")


NOWHERE = Place("", 0)


def name_key(name: str) -> str:
    """A name for comparing, without letter case, spaces and signs: `Head Chef` is `HeadChef`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", name)).casefold()


# What a step may call the user and the meeting, as `name_key` gives it.
USER_NAMES = ("user", "theuser", "human")
MEETING_NAMES = ("meeting", "everyone", "all")


@dataclass(frozen=True, slots=True)
class Placeholder:
    """`{$x}` or `{Call()}`, without its braces."""

    source: str
    place: Place


@dataclass(kw_only=True)
class Playbook:
    """A `## Name($a, $b=10)` section of a file, or a `@playbook` function.

    Attributes:
        name, parameters, defaults: From the heading, without `$`.
        description: The text below the heading, without its settings.
        metadata: The description's `key: value` lines, such as `public: true`.
        triggers, steps: The top-level items of these sections, each with its nested lines.
        notes: The text of the Notes section.
    """

    name: str
    parameters: list[str] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    triggers: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    notes: str = ""
    place: Place = field(default=NOWHERE, compare=False, repr=False)
    description_parts: list[str | Placeholder] = field(default_factory=list, compare=False, repr=False)
    step_places: list[Place] = field(default_factory=list, compare=False, repr=False)
    is_function: bool = field(default=False, repr=False)

    @property
    def kind(self) -> Literal["steps", "react", "python"]:
        """How it runs: step by step, as a tool loop on its description, or as a function."""
        return "python" if self.is_function else "steps" if self.steps else "react"

    def with_defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        # A function applies its own defaults, which need not be literals.
        return given if self.is_function else self.defaults | given

    def named_attendees(self) -> list[str]:
        names = [*self.metadata.get("required_attendees", ()), *self.metadata.get("optional_attendees", ())]
        return [name for name in names if name_key(name) not in USER_NAMES]

    def missing_arguments(self, given: Container[str]) -> list[str]:
        return [name for name in self.parameters if name not in given and name not in self.defaults]


@dataclass(frozen=True, slots=True)
class Code:
    text: str
    place: Place


@dataclass(kw_only=True)
class Agent:
    """A `# Name` section of a file.

    Attributes:
        name, kind: From the heading. `# Name:Human` is a person, and `# Name:MCP` a tool server.
        description, metadata: The persona below the heading, and its `key: value` lines.
        playbooks, functions: Its playbooks in Markdown, and those in Python.
    """

    name: str
    kind: Literal["ai", "human", "mcp"] = "ai"
    description: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    playbooks: list[Playbook] = field(default_factory=list)
    functions: list[Playbook] = field(default_factory=list)
    place: Place = field(default=NOWHERE, compare=False, repr=False)
    code_blocks: list[Code] = field(default_factory=list, compare=False, repr=False)

    @property
    def all_playbooks(self) -> list[Playbook]:
        return [*self.playbooks, *self.functions]

    def all_triggers(self) -> list[tuple[Playbook, str]]:
        return [(playbook, trigger) for playbook in self.all_playbooks for trigger in playbook.triggers]

    def python_names(self) -> set[str]:
        """What a placeholder finds in the agent's Python, besides the built-in names."""
        return {"timestamp", *(name for code in self.code_blocks for name in names_defined(code.text))}

    def all_placeholders(self) -> list[Placeholder]:
        return [part for each in self.playbooks for part in each.description_parts if isinstance(part, Placeholder)]

    def find_playbook(self, name: str) -> Playbook | None:
        return next((each for each in self.all_playbooks if name_key(each.name) == name_key(name)), None)

    def meeting_playbook(self, name: str) -> Playbook | None:
        """What it attends a meeting with: the meeting playbook of that name, else the first that requires nobody."""
        meetings = [each for each in self.playbooks if each.metadata.get("meeting")]
        named = [each for each in meetings if name_key(each.name) == name_key(name)]
        return next(iter(named or [each for each in meetings if "required_attendees" not in each.metadata]), None)


@dataclass(kw_only=True)
class Program:
    """A playbook file with its imports, as `parse` returns it.

    Attributes:
        path, metadata: The file, and its front matter.
        agents: Its agents, in the order of the file.
        warnings: What the file asks for that has no effect, each with its line.
    """

    path: Path
    metadata: dict[str, Any]
    agents: list[Agent]
    warnings: list[str]
    # Each entry of `tools:` in the front matter.
    tool_entries: list[tuple[str, Place]] = field(default_factory=list, compare=False, repr=False)

"""What a playbook file says."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rolebus.errors import UsageError


@dataclass(frozen=True, slots=True)
class Place:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    def fault(self, cause: str) -> UsageError:
        return UsageError(f"{self}: {cause}")


NOWHERE = Place("", 0)


def key(name: str) -> str:
    """What is left of a name when letter case, spaces and signs do not count: `Head Chef` is `HeadChef`."""
    return re.sub(r"[\W_]+", "", name).casefold()


# The keys of what a step may call them.
THE_USER = ("user", "theuser", "human")
THE_MEETING = ("meeting", "everyone", "all")


@dataclass(frozen=True, slots=True)
class Placeholder:
    """`{$x}` or `{Call()}`, without its braces."""

    source: str
    place: Place


@dataclass(kw_only=True)
class Playbook:
    """Each of `steps` holds its nested lines. `defaults` has the parameters that have one."""

    name: str
    parameters: list[str] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    triggers: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    notes: str = ""
    _place: Place = field(default=NOWHERE, compare=False, repr=False)
    _pieces: list[str | Placeholder] = field(default_factory=list, compare=False, repr=False)
    _step_places: list[Place] = field(default_factory=list, compare=False, repr=False)
    # For a `@playbook` function, its name in the code.
    _function: str | None = field(default=None, repr=False)

    @property
    def kind(self) -> Literal["steps", "react", "python"]:
        return "python" if self._function else "steps" if self.steps else "react"


@dataclass(frozen=True, slots=True)
class Code:
    text: str
    place: Place


@dataclass(kw_only=True)
class Agent:
    """`playbooks` are those in Markdown, and `functions` those in Python."""

    name: str
    kind: Literal["ai", "human", "mcp"] = "ai"
    description: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    playbooks: list[Playbook] = field(default_factory=list)
    functions: list[Playbook] = field(default_factory=list)
    _place: Place = field(default=NOWHERE, compare=False, repr=False)
    _code: list[Code] = field(default_factory=list, compare=False, repr=False)

    def _all(self) -> list[Playbook]:
        return [*self.playbooks, *self.functions]


@dataclass(kw_only=True)
class Program:
    """`metadata` is the front matter. `warnings` names what the file asks for that has no effect."""

    path: Path
    metadata: dict[str, Any]
    agents: list[Agent]
    warnings: list[str]
    # Each entry of `tools:`, and where it stands.
    _tools: list[tuple[str, Place]] = field(default_factory=list, compare=False, repr=False)

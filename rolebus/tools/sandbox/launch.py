"""What a level hands to the supervisor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Launch:
    """A command, the descriptors that it inherits, its further variables, and the Landlock rules to enter first."""

    command: Sequence[str]
    descriptors: Sequence[int] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    landlock: dict[str, Any] | None = None

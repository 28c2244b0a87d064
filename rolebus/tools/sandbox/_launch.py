"""What a level hands to the supervisor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Launch:
    """A command, its descriptors and further variables, and the Landlock ruleset and seccomp filter to enter first."""

    command: Sequence[str]
    descriptors: Sequence[int] = ()
    ruleset: int | None = None
    seccomp: bytes = b""
    environment: Mapping[str, str] = field(default_factory=dict)

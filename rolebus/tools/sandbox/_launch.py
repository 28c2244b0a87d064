"""What a level hands to the supervisor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    """A command, the descriptors that it inherits, and the Landlock ruleset and seccomp filter to enter first."""

    command: Sequence[str]
    descriptors: Sequence[int] = ()
    ruleset: int | None = None
    seccomp: bytes = b""

"""The sandbox's settings, and what one command may reach beyond them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field


class SandboxSettings(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """The fields of `Sandbox`, for the modules that it starts commands with."""

    level: Literal["auto", "bubblewrap", "landlock", "none"] | None = None
    python: str | Path | None = None
    timeout_seconds: float = Field(default=60, gt=0, allow_inf_nan=False)
    memory_mb: int = Field(default=2048, gt=0, lt=2**40)
    max_output_bytes: int = Field(default=64_000, gt=0)


@dataclass(frozen=True)
class Access:
    """Not public. Symlinks are followed, so never name a path inside a folder that confined code could once write.

    Attributes:
        readable: Further files or folders to read and execute. The workspace may hold symlinks to them.
        writable: Further folders to write, which must exist. Output calls them <writable1>, <writable2> and so on.
        path: Folders in front of PATH. This does not make them readable.
        environment: Further variables, which win over the sandbox's own.
        network: Opens the whole network, the host's loopback included. Only for installing dependencies.
        original: The project that the workspace is a copy of. If it is installed as editable, the copy is imported.
    """

    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    path: Sequence[Path] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    network: bool = False
    original: Path | None = None

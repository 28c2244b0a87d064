"""What one command may reach beyond the sandbox's defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Access:
    """Not public. Symlinks are followed, so never name a path inside a folder that confined code could once write.

    Attributes:
        readable: Further files or folders to read and execute. The workspace may hold symlinks to them.
        writable: Further folders to write, which must exist. Output calls them <writable1>, <writable2> and so on.
        path: Folders in front of PATH. This does not make them readable.
        environment: Further variables, which win over the sandbox's own.
        network: Opens the whole network, the host's loopback included. Only for installing dependencies.
    """

    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    path: Sequence[Path] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    network: bool = False

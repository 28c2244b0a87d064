"""Where a model's files come from."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol


class Source(Protocol):
    label: str
    names: list[str]

    def fetch(self, names: list[str]) -> list[Path]:
        """Whole files on disk, in the order asked for."""


class FolderSource:
    def __init__(self, path: Path, label: str) -> None:
        self.label = label
        self.names = sorted(file.name for file in path.iterdir() if file.is_file())
        self._path = path

    def fetch(self, names: list[str]) -> list[Path]:
        return [self._path / name for name in names]

"""What a model name refers to."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rolebus.errors import UsageError

_REPO = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<choice>[\w./-]+))?", re.ASCII)


@dataclass(frozen=True)
class GgufFile:
    path: Path


@dataclass(frozen=True)
class Folder:
    path: Path


@dataclass(frozen=True)
class Repo:
    id: str
    choice: str = ""
    """A quantisation or a file name, in upper case; empty for the default."""


Name = GgufFile | Folder | Repo

DEFAULT = Repo("ibm-granite/granite-3.3-2b-instruct", "Q4_0")


def is_local(model: str) -> bool:
    """Whether `model` names the embedded model: "local", "local:..." or a path that ends in .gguf."""
    lowered = model.lower()
    return lowered == "local" or lowered.startswith("local:") or lowered.endswith(".gguf")


def parse(model: str) -> Name:
    if model.lower() == "local":
        return DEFAULT
    target = model[len("local:") :] if model.lower().startswith("local:") else model
    # Unlike Path's, these functions do not raise on an unknown ~user or an impossibly long name.
    path = Path(os.path.abspath(os.path.expanduser(target)))  # noqa: PTH100, PTH111
    if target and os.path.isdir(path):  # noqa: PTH112
        return Folder(path)
    match = _REPO.fullmatch(target)
    if match and not match["repo"].lower().endswith(".gguf"):
        return Repo(match["repo"], (match["choice"] or "").upper())
    if target.lower().endswith(".gguf"):
        return GgufFile(path)
    raise UsageError(
        f'"{model}" names neither a Hugging Face repository nor a folder that exists. '
        "Use local, local:owner/repo, local:owner/repo:Q8_0, local:/path/to/folder or the path of a .gguf file."
    )

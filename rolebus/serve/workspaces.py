"""A served run's own copy of the folder that its team names."""

import os
import shutil
from pathlib import Path

from rolebus.files.rules import Kind, Rules
from rolebus.runtime.run import new_workspace


def copy_for_run(source: Path, run_id: str) -> Path:
    """It has no key files, ledgers or caches. Dependencies and git's objects are hard links where possible."""
    rules = Rules(source)
    if (folder := new_workspace(run_id)).is_relative_to(source):
        # Not among the files that the next run starts from.
        folder = source / ".rolebus" / "workspace" / folder.name

    def is_shared(name: str) -> bool:
        return name.startswith(".git/objects/") or rules.folder_kind(name.rpartition("/")[0]) is Kind.DEPENDENCIES

    def is_left_out(path: Path) -> bool:
        name = path.relative_to(rules.root).as_posix()
        if name.partition("/")[0] == ".git" or is_shared(name):
            return False
        if not os.access(path, os.R_OK, follow_symlinks=False):
            return True
        return (rules.folder_kind(name) if path.is_dir() else rules.kind(name)) in (Kind.PRIVATE, Kind.CACHE)

    def copy(original: str, new: str) -> None:
        linkable = Path(original).stat().st_dev == folder.stat().st_dev
        if linkable and is_shared(Path(original).relative_to(rules.root).as_posix()):
            os.link(original, new)
        elif Path(original).is_file():
            shutil.copy2(original, new)

    folder.mkdir(parents=True)
    if source.is_dir():
        shutil.copytree(
            rules.root,
            folder,
            symlinks=True,
            ignore=lambda at, names: [name for name in names if is_left_out(Path(at, name))],
            copy_function=copy,
            dirs_exist_ok=True,
        )
    return folder

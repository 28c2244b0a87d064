"""Makes one folder like another: `python mirror.py SOURCE TARGET`. This file's source runs in the sandbox."""

import os
import shutil
import stat
import sys
from pathlib import Path


def entries(folder: Path) -> dict[str, os.stat_result]:
    return {entry.name: entry.stat(follow_symlinks=False) for entry in os.scandir(folder)}


def look(path: Path, status: os.stat_result) -> object:
    return path.readlink() if stat.S_ISLNK(status.st_mode) else (status.st_mode, status.st_size, status.st_mtime_ns)


def mirror(source: Path, target: Path) -> None:
    """A file that is there already is written in place, so that a database which a cell holds open stays the same."""
    wanted, present = entries(source), entries(target)
    for name, status in list(present.items()):
        differs = name not in wanted or stat.S_IFMT(status.st_mode) != stat.S_IFMT(wanted[name].st_mode)
        if differs or (stat.S_ISLNK(status.st_mode) and (source / name).readlink() != (target / name).readlink()):
            shutil.rmtree(target / name) if stat.S_ISDIR(status.st_mode) else (target / name).unlink()
            del present[name]
    for name, status in wanted.items():
        if stat.S_ISDIR(status.st_mode):
            (target / name).mkdir(exist_ok=True)
            mirror(source / name, target / name)
        elif stat.S_ISLNK(status.st_mode) and name not in present:
            (target / name).symlink_to((source / name).readlink())
        elif stat.S_ISREG(status.st_mode) and (
            name not in present or look(target / name, present[name]) != look(source / name, status)
        ):
            if name in present and not present[name].st_mode & stat.S_IWUSR:
                (target / name).unlink()
            shutil.copy2(source / name, target / name)


if __name__ == "__main__":
    mirror(Path(sys.argv[1]), Path(sys.argv[2]))

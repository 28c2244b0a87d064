"""The "bubblewrap" level: new namespaces, and a file system that holds only what the job may see."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from contextlib import ExitStack
from pathlib import Path

from rolebus.tools.sandbox import seccomp
from rolebus.tools.sandbox.job import Job, Launch
from rolebus.tools.sandbox.readable import symlinks

# Without the second line, code started by root can remount a read-only folder.
_ISOLATION = (
    *("--unshare-all", "--die-with-parent", "--new-session", "--hostname", "localhost"),
    *("--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
)
# /proc too: root needs no capability to write kernel settings there.
_SEALED = ("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/")


def confine(job: Job, opened: ExitStack) -> Launch:
    """Wrap the job's command in bwrap. The descriptors that it needs stay open until `opened` closes."""
    program = shutil.which("bwrap")
    if program is None:
        raise OSError("bwrap is not on PATH (install the bubblewrap package)")
    options = [*_ISOLATION, *_file_system(job), *_hide(job.workspace / ".rolebus")]
    if job.access.network:
        options.append("--share-net")
    for name, value in job.access.environment.items():
        options += ["--setenv", name, value]
    descriptors = []
    for path in _protected(job):
        # By descriptor, so that a concurrent run cannot swap in a symlink and have its target mounted.
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        opened.callback(os.close, descriptor)
        if not stat.S_ISLNK(os.fstat(descriptor).st_mode):
            descriptors.append(descriptor)
            options += ["--ro-bind-fd", str(descriptor), str(path)]
    if seccomp.supported():
        rules = job.private / "seccomp"
        rules.write_bytes(seccomp.for_bubblewrap(network=job.access.network))
        descriptors.append(opened.enter_context(rules.open("rb")).fileno())
        options += ["--seccomp", str(descriptors[-1])]
    options += [*_SEALED, "--chdir", str(job.workspace)]
    return Launch([str(Path(program).absolute()), *options, "--", *job.command()], descriptors)


def _file_system(job: Job) -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev"]
    for name in ("/dev/shm", "/tmp"):
        options += ["--size", str(job.memory_bytes), "--tmpfs", name]
    named = job.readable()
    real = {path.resolve() for path in named}
    mounts = {path: "--ro-bind" for path in real if real.isdisjoint(path.parents)}
    mounts |= dict.fromkeys(job.writable, "--bind")
    # Sorted, so that a folder is mounted before those inside it.
    for path, how in sorted(mounts.items()):
        options += [how, str(path), str(path)]
    # The symlinks on the way must exist inside too, for a name to lead anywhere.
    for link in sorted({link for path in (*named, job.interpreter.executable) for link in symlinks(path)}):
        if mounts.keys().isdisjoint(link.parents):
            options += ["--symlink", str(link.readlink()), str(link)]
    return options


def _protected(job: Job) -> list[Path]:
    """What the host runs later: git's hooks and settings, and an interpreter kept in the workspace."""
    installed = {
        Path(prefix).resolve() for prefix in (*map(str, job.interpreter.prefixes), sys.prefix, sys.base_prefix)
    }
    prefixes = sorted(path for path in installed if job.workspace in path.parents)
    return [path for path in (job.workspace / ".git", *prefixes) if path.exists()]


def _hide(path: Path) -> list[str]:
    if path.is_symlink() or not path.exists():
        return []
    if path.is_dir():
        return ["--tmpfs", str(path), "--remount-ro", str(path)]
    return ["--ro-bind", os.devnull, str(path)]

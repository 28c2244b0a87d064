"""The "bubblewrap" level: new namespaces, and a file system that holds only what the job may see."""

from __future__ import annotations

import shutil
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
    options = [*_ISOLATION, *_file_system(job)]
    if job.access.network:
        options.append("--share-net")
    for name, value in job.access.environment.items():
        options += ["--setenv", name, value]
    descriptors = []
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

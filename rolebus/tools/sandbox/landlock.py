"""The "landlock" level: a ruleset that the command enters just before it starts."""

from __future__ import annotations

import ctypes
import os
import re
import stat
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

from rolebus.tools.sandbox import seccomp
from rolebus.tools.sandbox.job import Job, Launch
from rolebus.tools.sandbox.readable import project_folders

# From linux/landlock.h.
_CREATE_RULESET, _ADD_RULE = 444, 445
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_FILE = 1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 5
_MAKE_CHAR, _MAKE_REG, _MAKE_BLOCK = 1 << 6, 1 << 8, 1 << 11
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
# The file rights, network rights and scopes that each ABI version added.
_ADDED = {
    3: ((_TRUNCATE << 1) - 1, 0, 0),
    4: (0, 0b0011, 0),  # TCP
    5: (_IOCTL_DEV, 0, 0),
    6: (0, 0, 0b11),  # Abstract Unix sockets and signals
    9: (_RESOLVE_UNIX, 0, 0),
    10: (0, 0b1100, 0),  # UDP
}
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_READ_WRITE_FILE = _READ_FILE | _WRITE_FILE | _TRUNCATE
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# The rest of /proc would show other processes' command lines.
_MACHINE_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat")
_GIT_SETTINGS = "/etc/gitconfig"


def abi_version() -> int:
    """The kernel's Landlock version. Raises OSError if it has none."""
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError as error:
        raise OSError(f"the kernel does not offer it ({error.strerror})") from error


def confine(job: Job, opened: ExitStack) -> Launch:
    """Build the job's ruleset. Its descriptor stays open until `opened` closes."""
    version = abi_version()
    if version < min(_ADDED):
        raise OSError(f"version {version} cannot stop files from being truncated; that takes Linux 6.2")
    if not seccomp.supported():
        raise OSError("it is supported only on x86-64 and 64-bit ARM")
    known = (added for since, added in _ADDED.items() if since <= version)
    files, network, scopes = map(sum, zip(*known, strict=True))
    attributes = struct.pack("QQQ", files, 0 if job.access.network else network, scopes)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    opened.callback(os.close, ruleset)
    for path, rights in _grants(job):
        _allow(ruleset, path, rights & files)
    program = seccomp.for_landlock(unix_sockets=bool(files & _RESOLVE_UNIX), network=job.access.network)
    rules = {
        "ruleset": ruleset,
        "seccomp": program.hex(),
        "without_chmod": seccomp.without_chmod().hex(),
        "calls": seccomp.numbers(),
        "writable": [f"{path}/" for path in job.writable],
    }
    return Launch(job.command(), [ruleset], job.access.environment, rules)


def _grants(job: Job) -> list[tuple[Path, int]]:
    # Sockets that the code makes itself are reachable without _RESOLVE_UNIX.
    write = ~(_MAKE_CHAR | _MAKE_BLOCK | _IOCTL_DEV | _RESOLVE_UNIX)
    return [
        *((path, _READ) for path in job.readable()),
        # An import lists each folder on sys.path.
        *((path, _READ_DIR) for path in project_folders(job.interpreter)),
        *((Path(name), _READ_FILE) for name in (*_MACHINE_FACTS, *_git_settings())),
        *((Path(name), _READ_WRITE_FILE) for name in _DEVICES),
        *((path, write) for path in job.writable),
        # multiprocessing's locks are files here. Without _READ_DIR, other programs' names stay unknown.
        (Path("/dev/shm"), _READ_WRITE_FILE | _MAKE_REG | _REMOVE_FILE),
    ]


def _git_settings() -> list[str]:
    """cargo's git library fails on a file that it can see but not read. One that may hold a login stays closed."""
    with suppress(OSError):
        if not re.search(rb"(?i)@|credential|header|passw|secret|token", Path(_GIT_SETTINGS).read_bytes()):
            return [_GIT_SETTINGS]
    return []


def _allow(ruleset: int, path: Path, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH)
    except (FileNotFoundError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= _EXECUTE | _READ_WRITE_FILE
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _call(*arguments: int | bytes | None) -> int:
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    result: int = syscall(*(ctypes.c_long(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

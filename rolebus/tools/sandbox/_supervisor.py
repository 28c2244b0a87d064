"""A script that stands between the host and a command: it applies the limits, then leaves no process behind.

It is a process of its own because that must also happen when the host is killed, and because a host
with threads cannot safely run Python between fork and exec. It uses only the standard library.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import sys

if sys.platform != "win32":
    import resource

# From linux/prctl.h, linux/seccomp.h, linux/capability.h and asm-generic/unistd.h.
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38
SECCOMP_MODE_FILTER = 2
CAPABILITY_VERSION_3 = 0x20080522
LANDLOCK_RESTRICT_SELF = 446
LINUX = sys.platform == "linux"


class SockFprog(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def libc(function: str, *arguments: int) -> None:
    padded = (*arguments, 0, 0, 0, 0)  # prctl refuses unused arguments that are not zero.
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*map(ctypes.c_ulong, padded)) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def limit(memory: int) -> None:
    # RLIMIT_DATA, because RLIMIT_AS also counts the address space that runtimes reserve and never use.
    for kind, most in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_FSIZE, memory), (resource.RLIMIT_CORE, 0)):
        # Refused if the hard limit is lower already, and by macOS for memory.
        with contextlib.suppress(ValueError):
            resource.setrlimit(kind, (most, most))


def enter_landlock(ruleset: int, seccomp: bytes) -> None:
    # With no_new_privs set, not even root regains capabilities at exec.
    libc("prctl", PR_SET_NO_NEW_PRIVS, 1)
    header, no_capabilities = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    libc("capset", ctypes.addressof(header), ctypes.addressof(no_capabilities))
    libc("syscall", LANDLOCK_RESTRICT_SELF, ruleset)
    os.close(ruleset)
    program = SockFprog(len(seccomp) // 8, seccomp)
    libc("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))


def start(command: list[str], memory: int, ruleset: int | None, seccomp: bytes) -> int:
    if child := os.fork():
        return child
    try:
        os.setsid()
        # Python ignores these two, and exec would pass that on.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if LINUX:
            libc("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
        if ruleset is not None:
            enter_landlock(ruleset, seccomp)
        limit(memory)
        os.execvp(command[0], command)
    except Exception as error:
        report(command, error)
    finally:
        os._exit(127)


def report(command: list[str], error: Exception) -> None:
    print(f'Cannot run "{command[0]}": {getattr(error, "strerror", error)}', file=sys.stderr, flush=True)


def signal_pipe() -> int:
    """A descriptor that yields the number of each SIGCHLD and SIGTERM."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return reader


def wait(child: int, host: int, signals: int) -> int:
    """The child's exit status, or that of a killed process once the host asks to stop or is gone."""
    while os.getppid() == host:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if select.select([signals], [], [], 0 if pid else 0.1)[0] and signal.SIGTERM in os.read(signals, 4096):
            break
    return 128 + signal.SIGKILL


def kill_descendants(child: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    # On Linux each orphan becomes this process's child, so detached ones are reached a generation at a time.
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid in children() if LINUX else [child]:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            os.wait()


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - pathlib would slow every start
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def run_on_windows(command: list[str]) -> int:
    import shutil
    import subprocess

    try:
        return subprocess.call([shutil.which(command[0]) or command[0], *command[1:]])
    except OSError as error:
        report(command, error)
        return 127


def main() -> int:
    with open(sys.argv[1], "rb") as file:  # noqa: PTH123
        plan = json.load(file)
    os.environ.update(plan["environment"])
    if sys.platform == "win32":
        return run_on_windows(plan["command"])
    if LINUX:
        libc("prctl", PR_SET_CHILD_SUBREAPER, 1)
    signals = signal_pipe()
    child = start(plan["command"], plan["memory"], plan["ruleset"], bytes.fromhex(plan["seccomp"]))
    try:
        return wait(child, plan["host"], signals)
    finally:
        kill_descendants(child)


if __name__ == "__main__":
    sys.exit(main())

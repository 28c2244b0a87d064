"""A script that stands between the host and a command: it applies the limits, then leaves no process behind.

It is a process of its own because that must also happen when the host is killed, and because a host
with threads cannot safely run Python between fork and exec. It uses only the standard library.
"""

from __future__ import annotations

import _socket  # Importing socket or typing would slow every start.
import contextlib
import ctypes
import json
import os
import select
import signal
import struct
import sys
import warnings  # noqa: F401 - execvp imports it, when Landlock may have closed this interpreter's library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

if sys.platform != "win32":
    import resource

# From linux/prctl.h, linux/seccomp.h, linux/capability.h, linux/fcntl.h and asm-generic/unistd.h.
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38
SECCOMP_MODE_FILTER, SECCOMP_SET_MODE_FILTER = 2, 1
NEW_LISTENER, WAIT_KILLABLE_RECV = 1 << 3, 1 << 5
NOTIF_RECV, NOTIF_SEND = 0xC0502100, 0xC0182101
AT_FDCWD, PATH_MAX = -100, 4096
CAPABILITY_VERSION_3 = 0x20080522
LANDLOCK_RESTRICT_SELF = 446
LINUX = sys.platform == "linux"


class SockFprog(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def libc(function: str, *arguments: int) -> int:
    padded = (*arguments, 0, 0, 0, 0)  # prctl refuses unused arguments that are not zero.
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*map(ctypes.c_ulong, padded))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def limit(memory: int) -> None:
    # RLIMIT_DATA, because RLIMIT_AS also counts the address space that runtimes reserve and never use.
    for kind, most in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_FSIZE, memory), (resource.RLIMIT_CORE, 0)):
        # Refused if the hard limit is lower already, and by macOS for memory.
        with contextlib.suppress(ValueError):
            resource.setrlimit(kind, (most, most))


def enter_landlock(rules: dict[str, Any], supervisor: _socket.socket) -> None:
    # With no_new_privs set, not even root regains capabilities at exec.
    libc("prctl", PR_SET_NO_NEW_PRIVS, 1)
    header, no_capabilities = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    libc("capset", ctypes.addressof(header), ctypes.addressof(no_capabilities))
    libc("syscall", LANDLOCK_RESTRICT_SELF, rules["ruleset"])
    os.close(rules["ruleset"])
    filters = [bytes.fromhex(rules[name]) for name in ("seccomp", "without_chmod")]
    programs = [SockFprog(len(steps) // 8, steps) for steps in filters]
    call, flags = rules["calls"]["seccomp"][0], NEW_LISTENER | WAIT_KILLABLE_RECV
    try:
        listener = libc("syscall", call, SECCOMP_SET_MODE_FILTER, flags, ctypes.addressof(programs[0]))
    except OSError:
        # A process can have one listener, and some container runtimes have taken it.
        for program in programs:
            libc("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))
    else:
        # It closes at exec, so the command cannot answer itself.
        supervisor.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])


def answer_chmod(listener: int, rules: dict[str, Any]) -> None:
    """Landlock does not cover chmod, and a linker needs it. Outside the writable folders it does nothing."""
    request = ctypes.create_string_buffer(80)  # struct seccomp_notif
    libc("ioctl", listener, NOTIF_RECV, ctypes.addressof(request))
    key, pid, call, *arguments = struct.unpack("QI4xi12x6Q", request.raw)
    if call in rules["calls"]["chmod"]:
        arguments.insert(0, AT_FDCWD)
    elif call in rules["calls"]["fchmod"]:
        arguments.insert(1, 0)
    error = 0
    try:
        chmod(named_path(pid, ctypes.c_int(arguments[0]).value, arguments[1]), arguments[2], tuple(rules["writable"]))
    except FileNotFoundError as missing:
        error = missing.errno or 0
    except (OSError, OverflowError):
        pass
    reply = ctypes.create_string_buffer(struct.pack("QqiI", key, 0, -error, 0))  # struct seccomp_notif_resp
    libc("ioctl", listener, NOTIF_SEND, ctypes.addressof(reply))


def named_path(pid: int, folder: int, address: int) -> str:
    """The file that another process means by a descriptor and the address of a name."""
    start = f"/proc/{pid}/cwd" if folder == AT_FDCWD else f"/proc/{pid}/fd/{folder}"
    if not address:
        return start
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:  # noqa: PTH123
        name = os.fsdecode(os.pread(memory.fileno(), PATH_MAX, address).partition(b"\0")[0])
    if name.startswith("/proc/self/"):
        return name.replace("self", str(pid), 1)
    return os.path.join(start, name) if name else start  # noqa: PTH118


def chmod(path: str, mode: int, writable: tuple[str, ...]) -> None:
    # Checked and changed through one descriptor, so that the command cannot swap in a symlink in between.
    descriptor = os.open(path, os.O_PATH)
    try:
        opened, status = f"/proc/self/fd/{descriptor}", os.fstat(descriptor)
        real = os.readlink(opened)  # noqa: PTH115
        # A file of another mount namespace can have the same name.
        same = not status.st_nlink or os.path.samestat(status, os.lstat(real))
        if same and real.startswith(writable) and status.st_uid == os.geteuid():
            os.chmod(opened, mode & 0o777)  # noqa: PTH101
    finally:
        os.close(descriptor)


def start(command: list[str], memory: int, landlock: dict[str, Any] | None) -> tuple[int, list[int]]:
    """The child, and the descriptor on which its chmod calls arrive, if they do."""
    ours, theirs = _socket.socketpair()
    if child := os.fork():
        theirs.close()
        passed = ours.recvmsg(1, _socket.CMSG_SPACE(4))[1] if landlock else []
        return child, [struct.unpack("i", data)[0] for _, _, data in passed]
    try:
        os.setsid()
        # Python ignores these two, and exec would pass that on.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if LINUX:
            libc("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
        if landlock:
            enter_landlock(landlock, theirs)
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


def wait(child: int, plan: dict[str, Any], signals: int, listeners: list[int]) -> int:
    """The child's exit status, or that of a killed process once the host asks to stop or is gone."""
    sources = select.poll()
    for source in (signals, *listeners):
        sources.register(source, select.POLLIN)
    while os.getppid() == plan["host"]:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        for source, events in sources.poll(0 if pid else 100):
            if source == signals:
                if signal.SIGTERM in os.read(signals, 4096):
                    return 128 + signal.SIGKILL
            elif events & select.POLLIN:
                # The caller may have been killed meanwhile.
                with contextlib.suppress(OSError):
                    answer_chmod(source, plan["landlock"])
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
    child, listeners = start(plan["command"], plan["memory"], plan["landlock"])
    try:
        return wait(child, plan, signals, listeners)
    finally:
        kill_descendants(child)


if __name__ == "__main__":
    sys.exit(main())

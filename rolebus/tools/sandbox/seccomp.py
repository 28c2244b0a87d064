"""Seccomp filters for the system calls that namespaces or Landlock leave open."""

from __future__ import annotations

import errno
import platform
import struct
from collections.abc import Iterable

# From linux/audit.h, and the column of _CALLS.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
# From asm/unistd_64.h and asm-generic/unistd.h.
_CALLS = {
    "socket": ((41,), (198,)),
    "socketpair": ((53,), (199,)),
    "prlimit": ((302,), (261,)),
    "io_uring": ((425,), (425,)),
    "keyring": ((248, 249, 250), (217, 218, 219)),
    "ipc": ((29, 30, 31, 64, 65, 66, 68, 69, 70, 71, 220, 240, 241), (180, 181, *range(186, 197))),
    "seccomp": ((317,), (277,)),
    "chmod": ((90,), ()),
    "fchmod": ((91,), (52,)),
    "fchmodat": ((268, 452), (53, 452)),
    "chown": ((92, 93, 94, 260), (54, 55)),
    "xattr": ((188, 189, 190, 197, 198, 199, 463, 466, 469), (5, 6, 7, 14, 15, 16, 463, 466, 469)),
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_CHMODS = ("chmod", "fchmod", "fchmodat")
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # Offsets in struct seccomp_data.
_X32_BIT = 0x40000000
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _SEQPACKET, _SOCKET_TYPE_MASK = 1, 5, 0xF


def supported() -> bool:
    """Whether this machine's system call numbers are known."""
    return platform.machine() in _MACHINES and struct.calcsize("P") == 8


def for_bubblewrap(*, network: bool) -> bytes:
    """Allows only the sockets that a network namespace contains, which vsock, for one, is not."""
    if network:
        # The host's namespace also holds its abstract Unix sockets, such as the display's.
        return _program(_sockets(unix=False, network=True))
    return _program(_only("socket", 0, (_UNIX, _INET, _INET6, _NETLINK)))


def for_landlock(*, unix_sockets: bool, network: bool) -> bytes:
    """`unix_sockets` says that Landlock itself keeps them from reaching the host's."""
    return _program(
        _sockets(unix=unix_sockets, network=network),
        _only("prlimit", 0, (0,)),
        _answer("ipc", errno.EPERM),
        # A filter cannot see paths. Refusing these everywhere would break shutil.copy and pytest's
        # cache, so chown reports success and does nothing, and the supervisor answers chmod.
        *(_when(name, _step(_RETURN, _NOTIFY)) for name in _CHMODS),
        _answer("chown", 0),
        # An ACL is a chmod by another name.
        _answer("xattr", errno.EOPNOTSUPP),
    )


def without_chmod() -> bytes:
    """Added where the supervisor cannot be asked: chmod then reports success and does nothing."""
    return _program(*(_answer(name, 0) for name in _CHMODS))


def numbers() -> dict[str, tuple[int, ...]]:
    """This machine's numbers for the calls that the supervisor makes or answers."""
    return {name: _CALLS[name][_MACHINES[platform.machine()][1]] for name in ("seccomp", *_CHMODS)}


def _sockets(*, unix: bool, network: bool) -> bytes:
    families = ([_UNIX] if unix else []) + ([_INET, _INET6] if network else [])
    # asyncio needs a pair, but one of datagram sockets can send to any address.
    kinds = b"" if unix else _only("socketpair", 1, (_STREAM, _SEQPACKET), mask=_SOCKET_TYPE_MASK)
    return _only("socket", 0, families) + _only("socketpair", 0, (_UNIX,)) + kinds


def _program(*rules: bytes) -> bytes:
    unknown = _step(_RETURN, _ERRNO | errno.ENOSYS)
    return b"".join(
        [
            # The 32-bit interfaces number their calls differently, and would pass every rule.
            _step(_LOAD, _ARCHITECTURE) + _step(_IF_EQUAL, _MACHINES[platform.machine()][0], then=1) + unknown,
            _step(_LOAD, _NUMBER) + _step(_IF_AT_LEAST, _X32_BIT, otherwise=1) + unknown,
            # io_uring opens sockets without a system call, and the keyring may hold the user's secrets.
            _answer("io_uring", errno.ENOSYS),
            _answer("keyring", errno.ENOSYS),
            *rules,
            _step(_RETURN, _ALLOW),
        ]
    )


def _answer(calls: str, error: int) -> bytes:
    return _when(calls, _step(_RETURN, _ERRNO | error))


def _only(calls: str, argument: int, values: Iterable[int], mask: int = 0xFFFFFFFF) -> bytes:
    """Refuses the calls unless an int argument has one of the values."""
    checks = _step(_RETURN, _ERRNO | errno.EACCES)
    for value in values:
        checks = _step(_IF_EQUAL, value, then=len(checks) // 8) + checks
    return _when(calls, _step(_LOAD, _ARGUMENTS + 8 * argument) + _step(_AND, mask) + checks)


def _when(calls: str, body: bytes) -> bytes:
    return b"".join(
        _step(_LOAD, _NUMBER) + _step(_IF_EQUAL, number, otherwise=len(body) // 8) + body
        for number in _CALLS[calls][_MACHINES[platform.machine()][1]]
    )


def _step(operation: int, operand: int, *, then: int = 0, otherwise: int = 0) -> bytes:
    """One BPF instruction. `then` and `otherwise` count the instructions to skip."""
    return struct.pack("HBBI", operation, then, otherwise, operand)

"""How many threads llama.cpp should compute on.

Its threads wait for each other at every step, so more of them than there are cores to run them only slows it.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from rolebus.errors import UsageError


def thread_count() -> int:
    if chosen := os.environ.get("ROLEBUS_THREADS"):
        if not chosen.isdecimal() or not 1 <= int(chosen) <= 512:
            raise UsageError(f'ROLEBUS_THREADS is "{chosen}". Set it to a number from 1 to 512, or unset it.')
        return int(chosen)
    if sys.platform != "linux":
        # Half leaves out hyper-threads, or roughly the efficiency cores.
        return max((os.cpu_count() or 2) // 2, 1)
    cpus = Path("/sys/devices/system/cpu")
    cores = {_read(cpus / f"cpu{n}/topology/thread_siblings_list") or n for n in os.sched_getaffinity(0)}
    return max(min([len(cores), *_quotas()]), 1)


def _quotas() -> list[int]:
    """The whole CPUs allowed by this process's cgroup and those above it."""
    root = Path("/sys/fs/cgroup")
    own = Path(_read(Path("/proc/self/cgroup")).rpartition("0::/")[2].partition("\n")[0])
    limits = [_read(root / group / "cpu.max").split() for group in (own, *own.parents)]
    limits.append([_read(root / "cpu/cpu.cfs_quota_us"), _read(root / "cpu/cpu.cfs_period_us")])
    return [int(limit[0]) // int(limit[1]) for limit in limits if len(limit) == 2 and all(map(str.isdecimal, limit))]


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8").strip()
    except (OSError, ValueError):
        return ""

"""How many threads to use."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

from minigluon.core.errors import ArgumentError
from minigluon.core.launcher import ranks_on_this_machine

_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def thread_count() -> int:
    """MINIGLUON_NUM_THREADS, else OMP_NUM_THREADS, else this process's share of the CPUs."""
    own = os.environ.get("MINIGLUON_NUM_THREADS", "").strip()
    if own and not (own.isdecimal() and int(own)):
        raise ArgumentError(f"MINIGLUON_NUM_THREADS is {own!r}; expected a positive integer")
    chosen = own or os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if chosen.isdecimal() and int(chosen):
        return int(chosen)
    allowed, quota, ranks = _allowed_cpus(0), cgroup_quota(_CGROUP), ranks_on_this_machine()
    if ranks == 1:
        return math.ceil(min(allowed, quota))
    # The ranks divide the launcher's CPUs. It may have bound each to its share already.
    shared = min(max(allowed, _allowed_cpus(os.getppid())), quota)
    return max(1, min(allowed, int(shared / ranks)))


def _allowed_cpus(process: int) -> int:
    with suppress(AttributeError, OSError):  # only Linux tells
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def cgroup_quota(folder: Path) -> float:
    """The least quota, in CPUs, of this process's cgroup and those above it."""
    groups = {PurePosixPath("/")}
    with suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if {"", "cpu"} & {*controllers.split(",")}:  # version 2 names none
                groups |= {PurePosixPath(path), *PurePosixPath(path).parents}
    roots = folder, folder / "cpu"
    return min(_quota(root.joinpath(*group.parts[1:])) for root in roots for group in groups)


def _quota(folder: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such limit, or "max"
            quota, period = (int(x) for name in names for x in (folder / name).read_text().split())
            if quota > 0:
                return quota / period
    return math.inf

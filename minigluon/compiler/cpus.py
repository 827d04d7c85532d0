"""How many threads to use."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path

from minigluon.core.errors import ArgumentError

_CGROUP = Path("/sys/fs/cgroup")


def thread_count() -> int:
    """MINIGLUON_NUM_THREADS, else OMP_NUM_THREADS, else the CPUs that this process may use."""
    own = os.environ.get("MINIGLUON_NUM_THREADS", "").strip()
    if own and not (own.isdecimal() and int(own)):
        raise ArgumentError(f"MINIGLUON_NUM_THREADS is {own!r}; expected a positive integer")
    chosen = own or os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if chosen.isdecimal() and int(chosen):
        return int(chosen)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, cgroup_quota(_CGROUP)))


def cgroup_quota(folder: Path) -> float:
    """The CPUs' worth of time that a container is given."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such limit, or "max"
            quota, period = (int(x) for name in names for x in (folder / name).read_text().split())
            if quota > 0:
                return quota / period
    return math.inf

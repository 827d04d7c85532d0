"""Ends a rank that waits in vain for the others to start MPI.

MPICH's launcher overlooks a rank that exits before it has started MPI, and the others would wait
for it for ever. They hold the GIL meanwhile, so this file runs as a process of its own.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TIMEOUT_VARIABLE = "MINIGLUON_JOIN_SECONDS"
_SECONDS_BETWEEN_LOOKS = 1


@contextmanager
def watched(local_ranks: int, seconds: int) -> Iterator[None]:
    """Kill this process if the block outlasts `seconds`, or one of this machine's ranks."""
    numbers = os.getpid(), os.getppid(), local_ranks, seconds
    command = [sys.executable, "-I", "-S", __file__, *map(str, numbers)]
    with subprocess.Popen(command, stdin=subprocess.PIPE):  # closing the pipe dismisses it
        yield


def _has_lost_a_rank(launcher: int, local_ranks: int) -> bool:
    """Known only on Linux, where the ranks are children of MPICH's launcher."""
    name, alive = "", 0
    with suppress(OSError):
        name = Path(f"/proc/{launcher}/comm").read_text()
    if not name.startswith("hydra_pmi_proxy"):
        return False
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            status, parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            alive += int(parent) == launcher and status != b"Z"
    return alive < local_ranks


def _watch(rank: int, launcher: int, local_ranks: int, seconds: int) -> None:
    deadline = time.monotonic() + seconds
    reader = threading.Thread(target=os.read, args=(0, 1), daemon=True)  # Windows selects no pipes
    reader.start()
    while True:
        reader.join(_SECONDS_BETWEEN_LOOKS)
        if not reader.is_alive():
            return
        if _has_lost_a_rank(launcher, local_ranks):
            problem = "a rank has exited before joining the others"
        elif time.monotonic() > deadline:
            problem = f"not all ranks have joined in {seconds} s ({TIMEOUT_VARIABLE})"
        else:
            continue
        sys.stderr.write(f"{problem}, which ends the job\n")
        os.kill(rank, getattr(signal, "SIGKILL", signal.SIGTERM))
        return


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))

"""`mx.kv`: which process of a job this is, and sums and broadcasts among the processes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from minigluon.core.arguments import listed
from minigluon.core.array import ndarray
from minigluon.core.device import CPU
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from minigluon.core.state import modes, state
from minigluon.train.distributed.job import Job, RankError, current_job

__all__ = ["KVStore", "RankError", "create"]

_LOCAL = "local", "device"
_DISTRIBUTED = "mpi", "horovod", "dist_sync", "dist_sync_device", "dist_device_sync"


class KVStore:
    """Connects the ranks of a job, or for a local `name` stands for this process alone.

    Attributes:
        rank: This process's number, from 0; `local_rank` counts those of its machine only.
        num_workers: The number of ranks, also called `size`.
    """

    def __init__(self, name: str = "local") -> None:
        if not isinstance(name, str) or name.lower() not in _LOCAL + _DISTRIBUTED:
            raise UnsupportedError(
                f"there is no kvstore {name!r}; expected one of {', '.join(_LOCAL + _DISTRIBUTED)}"
            )
        self.type = name.lower()
        job = self._job
        self.rank, self.local_rank, self.size = (
            (job.rank, job.local_rank, job.size) if job else (0, 0, 1)
        )
        self.num_workers = self.size

    @property
    def _job(self) -> Job | None:
        return current_job() if self.type in _DISTRIBUTED else None

    def barrier(self) -> None:
        """Return when every rank has called this."""
        if self._job:
            self._job.agree("pass a barrier")

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Write rank 0's `value` to `out`. The arguments are as for `pushpull`."""
        for name, values, targets in _entries(key, value, out):
            result = values[0].copy()
            if self._job:
                result = result.to_device(CPU)
                self._job.broadcast("broadcast an array", {name: result._data})
            _write(result, targets)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Write the sum of all ranks' `value` to `out`, by default to `value` itself.

        Each is an array, or a list with one for each device. `key` names it, alike on all ranks;
        a list of keys goes with a list of such values. `priority` has no effect.
        """
        for name, values, targets in _entries(key, value, value if out is None else out):
            result = total_of([values[0].copy(), *values[1:]])
            if self._job:
                result = result.to_device(CPU)
                self._job.sum("sum an array", {name: result._data})
            _write(result, targets)


def create(name: str = "local") -> KVStore:
    """A store. "mpi", "dist_sync" and "horovod" all join the processes that mpiexec started."""
    return KVStore(name)


def total_of(arrays: list[ndarray]) -> ndarray:
    """Sum arrays on the device of the first, which is itself the sum if it is the only one."""
    return sum((array._beside(arrays[0]) for array in arrays[1:]), arrays[0])


def _entries(key: Any, value: Any, out: Any) -> Iterator[tuple[str, list[ndarray], list[ndarray]]]:
    """Each key's name, detached values and targets, once all of them have been checked."""
    if state.trace is not None:
        raise UnsupportedError("a kvstore cannot be used in a hybridized forward; call it outside")
    columns = [listed(x) if isinstance(key, list | tuple) else [x] for x in (key, value, out)]
    if len({*map(len, columns)}) > 1:
        raise ArgumentError("got {} keys, {} values and {} outputs".format(*map(len, columns)))
    rows = [(f"key {k!r}", listed(v), listed(o)) for k, v, o in zip(*columns, strict=True)]
    for name, values, targets in rows:
        if not (values and all(isinstance(x, ndarray) for x in values + targets)):
            raise DTypeError(f"{name} needs minigluon arrays, alone or in a list")
        if len(shapes := {x.shape for x in values + targets}) > 1:
            raise ShapeError(f"{name} has arrays of shapes {sorted(shapes)}; expected one shape")
    return ((name, [x.detach() for x in values], targets) for name, values, targets in rows)


def _write(result: ndarray, targets: list[ndarray]) -> None:
    with modes(recording=False):
        for target in targets:
            target._assign(result)

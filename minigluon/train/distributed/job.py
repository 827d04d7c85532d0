"""The processes that `mpiexec` started together, and what they do together.

Ranks that made different MPI calls would wait for ever, or add up unrelated numbers. So each
exchange begins with `Job.agree`, where they compare what they are about to do. Exiting is one
such thing, which is how the others learn that a rank has left.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import itertools
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as onp

from minigluon.core.errors import ArgumentError, MXNetError
from minigluon.core.launcher import may_have_peers, ranks_in_job, ranks_on_this_machine
from minigluon.core.types import FLOAT32, Data, DType

_BUCKET_BYTES = 1 << 20
_OWN_MESSAGE_BYTES = 1 << 17  # from here on, copying to a bucket costs more than a message does
_POLLING_SECONDS, _NAP_SECONDS = 0.05, 0.001
_FORWARDING_SECONDS = 0.2  # for the launcher to pass on a rank's last words
_EXIT = "exit"
_WAIT_VARIABLE = "MINIGLUON_WAIT_SECONDS"


class RankError(MXNetError):
    """The ranks of a job are not doing the same thing."""


def rank_and_size() -> tuple[int, int]:
    """This process's number, and how many there are. One that runs alone does not need MPI."""
    is_started = getattr(sys.modules.get("mpi4py.MPI"), "Is_initialized", bool)()
    if may_have_peers() or is_started or current_job.cache_info().currsize:
        return current_job().rank, current_job().size
    return 0, 1


def _seconds(variable: str, default: int) -> int:
    seconds = os.environ.get(variable, str(default))
    if not seconds.isdecimal():
        raise ArgumentError(f"{variable} is {seconds!r}; expected a whole number")
    return int(seconds)


@functools.cache
def current_job() -> Job:
    """The job of this process. The first call waits until every rank has made it."""
    from minigluon.train.distributed.watchdog import TIMEOUT_VARIABLE, watched  # noqa: PLC0415 (slow)

    seconds = _seconds(TIMEOUT_VARIABLE, 600)
    try:
        with watched(ranks_on_this_machine(), seconds) if may_have_peers() else nullcontext():
            from mpi4py import MPI  # noqa: PLC0415 (an extra, whose import starts MPI)
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            "training on several processes needs mpi4py and an MPI library: "
            f"pip install mpi4py mpich ({error})"
        ) from error
    if MPI.COMM_WORLD.size < ranks_in_job():
        raise RankError(
            f"{ranks_in_job()} ranks were started, but MPI sees {MPI.COMM_WORLD.size}; use the "
            "mpiexec of the MPI library that mpi4py loads"
        )
    return Job(MPI)


class Job:
    """Every rank must call the same methods in the same order, from one thread at a time."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._pid = mpi, os.getpid()
        self._world = mpi.COMM_WORLD.Dup()  # apart from the program's own messages
        self._longest_wait = _seconds(_WAIT_VARIABLE, 1800)
        self.rank: int = self._world.rank
        self.size: int = self._world.size
        self.local_rank: int = self._world.Split_type(mpi.COMM_TYPE_SHARED).rank
        if self.size > 1:
            sys.excepthook = functools.partial(self._fail, sys.excepthook)
            atexit.register(self._leave)

    def _is_live(self) -> bool:
        return os.getpid() == self._pid and not self._mpi.Is_finalized()

    def _fail(self, report: Any, kind: type, error: BaseException, traceback: Any) -> None:
        report(kind, error, traceback)
        if self._is_live():
            self._abort(repr(error))

    def _abort(self, cause: str) -> None:
        sys.stderr.write(f"rank {self.rank} failed, which ends the job: {cause}\n")
        sys.stderr.flush()
        sys.stdout.flush()
        time.sleep(_FORWARDING_SECONDS)
        self._mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        """Tell every rank that still wants something of this one that it has gone."""
        while self._is_live() and self._disagreement(_EXIT, {}):
            pass

    def agree(self, action: str, facts: Mapping[str, Any] | None = None, advice: str = "") -> None:
        """Wait for all ranks. All raise unless they come with the same action and facts."""
        if not self._is_live():
            raise RankError(f"cannot {action} in a forked process, or after MPI has been finalized")
        if problem := self._disagreement(action, facts or {}, advice):
            raise RankError(problem)

    def _disagreement(self, action: str, facts: Mapping[str, Any], advice: str = "") -> str:
        message = json.dumps([action, facts]).encode()
        digest, digests = hashlib.blake2b(message, digest_size=8).digest(), bytearray(8 * self.size)
        request = self._world.Iallgather(digest, digests)
        start = time.monotonic()
        while not request.Test():  # a blocking call would hold its core, and ignore Ctrl-C
            waited = time.monotonic() - start
            if waited > self._longest_wait and action != _EXIT:  # MPI cannot take the call back
                self._abort(
                    f"it has waited {waited:.0f} s for the others to {action} ({_WAIT_VARIABLE})"
                )
            time.sleep(_NAP_SECONDS if waited > _POLLING_SECONDS else 0)
        if digests == digest * self.size:
            return ""
        return _explain([json.loads(each) for each in self._gather(message)], advice)

    def _gather(self, message: bytes) -> list[bytearray]:
        lengths = onp.empty(self.size, onp.int64)
        self._world.Allgather(onp.array([len(message)], onp.int64), lengths)
        joined = bytearray(int(lengths.sum()))
        self._world.Allgatherv(message, (joined, lengths.tolist()))
        ends = [0, *itertools.accumulate(lengths.tolist())]
        return [joined[begin:end] for begin, end in itertools.pairwise(ends)]

    def first_ranks(self, action: str, value: Any) -> Any:
        """Rank 0's `value`, as JSON carries it."""
        self.agree(action)
        return json.loads(self._gather(json.dumps(value).encode())[0])

    def broadcast(self, action: str, arrays: Mapping[str, Data], advice: str = "") -> None:
        """Overwrite the arrays with rank 0's."""
        self.agree(action, _types(arrays), advice)
        for array in arrays.values():
            dense = onp.ascontiguousarray(array)
            self._world.Bcast(dense.reshape(-1).view(onp.uint8))
            if not onp.may_share_memory(dense, array):
                array[...] = dense.reshape(array.shape)

    def sum(self, action: str, arrays: Mapping[str, Data], advice: str = "") -> None:
        """Overwrite each array with its sum over the ranks."""
        self.agree(action, _types(arrays), advice)
        for bucket in _buckets([*arrays.values()]):
            first, dtype = bucket[0], _summed_as(bucket[0].dtype)
            if len(bucket) == 1 and first.dtype == dtype and first.flags.c_contiguous:
                self._world.Allreduce(self._mpi.IN_PLACE, first)
                continue
            packed = onp.concatenate(bucket, axis=None, dtype=dtype)
            self._world.Allreduce(self._mpi.IN_PLACE, packed)
            for array in bucket:
                array[...], packed = packed[: array.size].reshape(array.shape), packed[array.size :]


def _types(arrays: Mapping[str, Data]) -> dict[str, str]:
    return {name: _type_text(array.dtype, array.shape) for name, array in arrays.items()}


@functools.lru_cache(maxsize=1024)  # NumPy is slow to name a dtype
def _type_text(dtype: DType, shape: tuple[int, ...]) -> str:
    return f"{dtype} {shape}"


def _summed_as(dtype: DType) -> DType:
    """MPI has no sums of 16-bit floats."""
    return dtype if dtype.kind in "iu" or dtype.itemsize >= FLOAT32.itemsize else FLOAT32


def _buckets(arrays: Sequence[Data]) -> Iterator[list[Data]]:
    """The arrays of each message: a large one alone, small ones of one dtype together."""
    filling: dict[DType, tuple[list[Data], int]] = {}
    for array in arrays:
        if array.nbytes >= _OWN_MESSAGE_BYTES:
            yield [array]
            continue
        bucket, used = filling.pop(array.dtype, ([], 0))
        bucket.append(array)
        if used + array.nbytes >= _BUCKET_BYTES:
            yield bucket
        else:
            filling[array.dtype] = bucket, used + array.nbytes
    yield from (bucket for bucket, _ in filling.values())


def _explain(messages: Sequence[Any], advice: str) -> str:
    """The first difference among the ranks' actions and facts."""
    actions, facts = zip(*messages, strict=True)
    for rank, action in enumerate(actions):
        if action != actions[0]:
            doing = [
                f"rank {each} " + ("has exited" if what == _EXIT else f"waits to {what}")
                for each, what in ((0, actions[0]), (rank, action))
            ]
            return f"{' while '.join(doing)}; every rank must take the same steps, and as many"
    for rank, own in enumerate(facts):
        for name in facts[0] | own:
            first, other = (each.get(name, "missing") for each in (facts[0], own))
            if str(first) != str(other):
                found = f"{name} is {first} on rank 0 but {other} on rank {rank}"
                return f"cannot {actions[0]}: {found}{advice and '; '}{advice}"
    return f"cannot {actions[0]}: the ranks list the same things in different orders"

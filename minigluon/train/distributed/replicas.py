"""Data parallelism: every rank holds all parameters, and takes the same steps with them."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.random import PARAMETER_STREAM
from minigluon.core.row_sparse import Rows, add_rows, clear_rows, is_row_sparse, used_rows
from minigluon.core.types import Data
from minigluon.nn.parameter import Parameter
from minigluon.train.distributed.job import current_job

_SHARE = "share the initial parameters"
_SAME_MODEL = "build the same model on every rank"


@dataclass
class _SharedFill:
    """Stands in for the initializer of a parameter that waits for its shape."""

    name: str
    fill: Any

    def __call__(self, description: Any, array: ndarray) -> None:
        description.attrs["__init__"] = self.fill
        self.fill(description, array)
        current_job().broadcast("initialize a parameter", {self.name: array._data}, _SAME_MODEL)


class Replicas:
    """Keeps a trainer's parameters equal on all ranks, beginning with rank 0's values."""

    def __init__(self, labels: Mapping[Parameter, str]) -> None:
        self._labels = labels
        self._unchecked = dict(labels)
        self._take_first_ranks_shapes()
        self._share_values()

    def _take_first_ranks_shapes(self) -> None:
        """Rank 0 may have loaded a file, while the others still wait for their shapes."""
        job = current_job()
        job.agree(_SHARE, dict.fromkeys(self._labels.values(), "present"), _SAME_MODEL)
        own = [param.shape if param._arrays else None for param in self._labels]
        shapes, stream = job.first_ranks(_SHARE, [own, PARAMETER_STREAM.advance(0).tolist()])
        for param, shape in zip(self._labels, shapes, strict=True):
            if shape is not None and not param._arrays and param.fits(tuple(shape)):
                param._load(onp.zeros(shape, param.dtype), None)
        # Parameters that are given an initializer only later will draw what rank 0 draws.
        PARAMETER_STREAM._origin, PARAMETER_STREAM._position = stream

    def _share_values(self) -> None:
        ready = {label: param._arrays for param, label in self._labels.items() if param._arrays}
        values = {label: arrays[0]._read() for label, arrays in ready.items()}
        current_job().broadcast(_SHARE, values, _SAME_MODEL)
        for label, arrays in ready.items():
            for array in arrays:
                array._store(values[label])
        for param, label in self._labels.items():
            if param._deferred is not None:
                fill, default = param._deferred
                param._deferred = _SharedFill(label, fill), default

    def check_step(self, fresh: Mapping[Parameter, bool], **settings: float) -> None:
        """Raise on all ranks if this step would leave them with different parameters."""
        job = current_job()
        gradients = {
            f"the gradient of {label}": "new" if fresh[param] else "stale"
            for param, label in self._labels.items()
        }
        advice = "all ranks must reach the same parameters, and give step() the joint batch's size"
        job.agree("take a step", gradients | settings, advice)
        # Only before a parameter's first step: unlike CPUs may round its updates differently.
        if first := [param for param in self._unchecked if fresh[param]]:
            checksums = {
                f"the checksum of {self._labels[param]}": zlib.crc32(
                    param._arrays[0]._read().tobytes()
                )
                for param in first
            }
            job.agree("take a step", checksums, "set or load values before making the Trainer")
            for param in first:
                del self._unchecked[param]

    def joint_size(self, samples: int) -> int:
        """The size of all ranks' batches together."""
        total = onp.array([samples], onp.int64)
        current_job().sum("take a step", {"the batch size": total})
        return int(total[0])

    def sum(self, gradients: Mapping[Parameter, ndarray]) -> None:
        """Overwrite each gradient with its sum over the ranks."""
        rows = {p: self._joint_rows(x) for p, x in gradients.items() if is_row_sparse(x)}
        arrays = {
            f"the gradient of {self._labels[p]}": x._read()[rows[p]] if p in rows else x._read()
            for p, x in gradients.items()
        }
        current_job().sum("sum the gradients", arrays, "all ranks must reach the same parameters")
        for (param, gradient), total in zip(gradients.items(), arrays.values(), strict=True):
            if param in rows:
                clear_rows(gradient)
                add_rows(gradient, Rows((rows[param],), (total,)))
            else:
                gradient._store(total)  # which costs nothing if it is the gradient's own memory

    def _joint_rows(self, gradient: ndarray) -> Data:
        """Find the rows that any rank has used."""
        job, own = current_job(), used_rows(gradient)
        counts = (onp.arange(job.size) == job.rank) * len(own)
        job.sum("sum the gradients", {"the numbers of rows": counts})
        every = onp.zeros(counts.sum(), own.dtype)
        every[counts[: job.rank].sum() :][: len(own)] = own
        job.sum("sum the gradients", {"the rows": every})
        return onp.unique(every)

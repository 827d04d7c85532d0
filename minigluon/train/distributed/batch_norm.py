"""Operators that span the ranks of a job."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.op import Op
from minigluon.core.state import modes
from minigluon.core.types import Data
from minigluon.ops.convolution import per_channel
from minigluon.ops.creation import full_like
from minigluon.ops.elementwise import detach, square
from minigluon.ops.normalization import _normalize, normalized_type, statistics_dtype
from minigluon.ops.reduction import reduced_count
from minigluon.train.distributed.job import current_job


def _sum_over_ranks(x: Data, meaning: str) -> Data:
    total = x.copy()
    current_job().sum(f"sum {meaning}", {"its type": total})
    return total


# Every rank's loss depends on the sum, so the gradient is summed too.
sum_over_ranks: Op = Op(
    "sum_over_ranks",
    attrs={"meaning": "an array"},
    infer=lambda x, meaning: x,
    compute=_sum_over_ranks,
    grad=[lambda dy, y, x, meaning: sum_over_ranks(dy, meaning=f"the gradient of {meaning}")],
    pure=False,
    in_files=False,
)


def joint_batch_norm(x: ndarray, *vectors: ndarray, momentum: float, **attrs: Any) -> ndarray:
    """`batch_norm` in training, on axis 1 of all ranks' batches, which may differ in size."""
    normalized_type(x.type, *(vector.type for vector in vectors), **attrs)
    others = (0, *range(2, x.ndim))

    def total(vector: ndarray, what: str) -> Any:
        return sum_over_ranks(vector, meaning=f"the {what} of a SyncBatchNorm")

    sums = x.sum(others, statistics_dtype(x.dtype))
    count = total(detach(full_like(sums, fill_value=0)) + reduced_count(x.shape, others), "counts")
    divisor = count.clip(1, None)
    mean = total(sums, "means") / divisor
    var = total(square(x - per_channel(mean, x.ndim, 1)).sum(others), "variances") / divisor
    with modes(recording=False):
        rate = count.clip(None, 1) * (1 - momentum)  # an empty batch has no statistics
        for running, current in zip(vectors[2:], (mean, var), strict=True):
            moved = detach(running + (current - running) * rate)
            running._assign(moved.astype(running.dtype, copy=False))
    return _normalize(x, vectors[0], vectors[1], mean, var, **attrs)

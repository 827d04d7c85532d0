"""Operators whose result is as long as the data makes it. Their type rules give a sample."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.op import Arrays, Op
from minigluon.core.subscripts import Subscript, decode
from minigluon.core.types import BOOL, INT64, ArrayType, Data, normalize_axis
from minigluon.ops.indexing import gather

# A row of coordinates for each element that is not zero.
argwhere = Op(
    "argwhere",
    infer=lambda x: ArrayType((x.size, max(x.ndim, 1)), INT64),
    compute=lambda x: onp.argwhere(onp.atleast_1d(x)),
    grad=(),
    dynamic=True,
    mxnet="_npx_nonzero",
)


def _distinct(x: Data, axis: int) -> Any:
    _, *found = onp.unique(x, True, True, True, axis if x.ndim > 1 else None)
    return [positions.reshape(-1) for positions in found]


# For the distinct slices along an axis, in order: where each first occurs, which of them each
# slice is, and how often each occurs.
distinct = Op[Arrays](
    "distinct",
    attrs={"axis": 0},
    infer=lambda x, axis: [ArrayType((x.shape[normalize_axis(axis, x.ndim)],), INT64)] * 3,
    compute=_distinct,
    grad=(),
    outputs=3,
    dynamic=True,
)


def _masked_type(x: ArrayType, *indices: ArrayType, subscript: Subscript) -> ArrayType:
    """As if a lone mask were all true. Among other indices, one true element fits any of them."""

    def stand_in(index: ArrayType) -> Data:
        if index.dtype != BOOL:
            return index.dummy()
        count = index.size if len(indices) == 1 else 1
        return onp.asarray(onp.arange(index.size).reshape(index.shape) < count)

    stand_ins = map(stand_in, indices)
    return x.with_shape(x.with_dtype(BOOL).dummy()[decode(subscript, stand_ins)].shape)


# `gather`, where some indices are boolean masks.
masked = Op(
    "masked",
    attrs=gather.attrs,
    infer=_masked_type,
    compute=gather.compute,
    grad=gather.grad,
    dynamic=True,
)

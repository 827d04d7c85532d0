"""The largest elements of rows, and elements at listed coordinates."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.core.subscripts import ARRAY
from minigluon.core.types import INT64, ArrayType, Data, normalize_axis
from minigluon.ops.creation import coordinates, full
from minigluon.ops.shape import broadcast_to


def along_rows(x: ndarray, positions: ndarray, axis: int) -> ndarray:
    """x[i, ..., positions[i, ..., j]], where `positions` has the axes of `x` up to `axis`."""
    return x[(*(coordinates(positions.shape, index) for index in range(axis)), positions)]


def _ranked_type(x: ArrayType, axis: int, k: int, is_ascend: bool) -> ArrayType:
    axis = normalize_axis(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ShapeError(f"k is {k}, but axis {axis} of {x.shape} has {x.shape[axis]} elements")
    return ArrayType((*x.shape[:axis], k, *x.shape[axis + 1 :]), INT64)


def _rank(x: Data, axis: int, k: int, is_ascend: bool) -> Any:
    keys = onp.moveaxis(x if is_ascend else -x if x.dtype.kind == "f" else ~x, axis, -1)
    if 0 < k < keys.shape[-1] // 8:  # few of many: sort only those, unless a tie blurs the cut
        chosen = keys <= onp.partition(keys, k - 1)[..., k - 1 : k]
        if (chosen.sum(-1) == k).all():
            shape = (*keys.shape[:-1], k)
            order = keys[chosen].reshape(shape).argsort(kind="stable")
            found = onp.take_along_axis(chosen.nonzero()[-1].reshape(shape), order, -1)
            return onp.moveaxis(found, -1, axis)
    return onp.moveaxis(keys.argsort(kind="stable")[..., :k], -1, axis)


# Where the best `k` of each row are, the best first. Ties keep their order, and NaN comes last.
top_positions = Op(
    "top_positions",
    attrs={"axis": -1, "k": REQUIRED, "is_ascend": False},
    infer=_ranked_type,
    compute=_rank,
    grad=(),
)


def _topk(
    x: ndarray, axis: int | None, k: int, ret_typ: str, is_ascend: bool, dtype: str
) -> tuple[ndarray, ...]:
    check_choice("ret_typ", ret_typ, "indices", "value", "mask", "both")
    if axis is None:
        results = _topk(x.reshape(-1), 0, k, ret_typ, is_ascend, dtype)
        return (results[0].reshape(x.shape),) if ret_typ == "mask" else results
    axis = normalize_axis(axis, x.ndim)
    best = top_positions(x, axis=axis, k=k if k > 0 else x.shape[axis], is_ascend=is_ascend)
    if ret_typ == "indices":
        return (best.astype(dtype),)
    if ret_typ == "mask":
        places = [best if each == axis else coordinates(x.shape, each) for each in range(x.ndim)]
        blank, one = (
            full(shape=s, value=v, dtype=x.dtype.name) for s, v in ((x.shape, 0), ((), 1))
        )
        return (call("scatter", blank, one, *places, subscript=(ARRAY,) * x.ndim),)
    values = call("take_along_axis", x, best, axis=axis)
    return (values,) if ret_typ == "value" else (values, best.astype(dtype))


topk = Op[Arrays](
    "topk",
    attrs={"axis": -1, "k": 1, "ret_typ": "indices", "is_ascend": False, "dtype": "float32"},
    formula=_topk,
    outputs=lambda ret_typ, **_: 2 if ret_typ == "both" else 1,
    mxnet="topk",
)


def _coordinates(x: ndarray, indices: ndarray) -> list[ndarray]:
    """Row i of `indices` holds positions on axis i of `x`. A vector is a single row."""
    rows = indices.astype(INT64, copy=False) if indices.ndim > 1 else indices.astype(INT64)[None]
    if not indices.ndim or not 1 <= rows.shape[0] <= x.ndim:
        raise ShapeError(
            f"the indices have shape {indices.shape}; expected a row for each of the first axes "
            f"of {x.shape}"
        )
    return list(rows)


def _index_add(x: ndarray, indices: ndarray, values: ndarray) -> ndarray:
    places = _coordinates(x, indices)
    spread = broadcast_to(values, shape=places[0].shape + x.shape[len(places) :])
    addend = spread.astype(x.dtype, copy=False)
    return x + call("unslice", addend, *places, subscript=(ARRAY,) * len(places), shape=x.shape)


def _index_update(x: ndarray, indices: ndarray, values: ndarray) -> ndarray:
    places = _coordinates(x, indices)
    return call("scatter", x, values, *places, subscript=(ARRAY,) * len(places))


gather_nd = Op(
    "gather_nd", formula=lambda x, indices: x[tuple(_coordinates(x, indices))], mxnet="gather_nd"
)
index_add = Op("index_add", formula=_index_add, mxnet="_npx_index_add")
index_update = Op("index_update", formula=_index_update, mxnet="_npx_index_update")

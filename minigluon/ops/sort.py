"""Sorting, and what is read from sorted values: quantiles and the largest elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import REQUIRED, Arrays, Op
from minigluon.core.subscripts import ARRAY
from minigluon.core.types import INT64, ArrayType, Axes, Data, floating, normalize_axis
from minigluon.ops.creation import coordinates, full
from minigluon.ops.elementwise import ceil, floor, isnan, rint, select
from minigluon.ops.reduction import ALONG, as_rows, reduced_shape
from minigluon.ops.shape import cut, move_axis

_ORDER = {"axis": -1, "descending": False}


def _sorted_type(x: ArrayType, axis: int, descending: bool) -> ArrayType:
    normalize_axis(axis, x.ndim)
    return x


def _argsort(x: Data, axis: int, descending: bool) -> Any:
    if not descending:
        return x.argsort(axis, "stable")
    # Reversing both before and after leaves ties in their order.
    return x.shape[axis] - 1 - onp.flip(onp.flip(x, axis).argsort(axis, "stable"), axis)


argsort = Op(
    "argsort",
    attrs=_ORDER,
    infer=lambda x, **order: _sorted_type(x, **order).with_dtype(INT64),
    compute=_argsort,
    grad=(),
)


def _unsorted(dy: ndarray, y: ndarray, x: ndarray, axis: int, descending: bool) -> ndarray:
    places = [coordinates(x.shape, each) for each in range(x.ndim)]
    places[axis] = argsort(x, axis=axis, descending=descending)
    return call("unslice", dy, *places, subscript=(ARRAY,) * x.ndim, shape=x.shape)


sort = Op(
    "sort",
    attrs=_ORDER,
    infer=_sorted_type,
    compute=lambda x, axis, descending: (
        onp.flip(onp.sort(x, axis), axis).copy() if descending else onp.sort(x, axis)
    ),
    grad=[_unsorted],
)


def _searchsorted_type(edges: ArrayType, values: ArrayType, side: str) -> ArrayType:
    check_choice("side", side, "left", "right")
    if edges.ndim != 1:
        raise ShapeError(f"the sorted array has shape {edges.shape}; expected a vector")
    return values.with_dtype(INT64)


searchsorted = Op(
    "searchsorted",
    attrs={"side": "left"},
    infer=_searchsorted_type,
    compute=onp.searchsorted,
    grad=(),
)

# From a fractional rank to the ranks of the two values that are mixed.
_NEIGHBOURS = {
    "linear": (floor, ceil),
    "midpoint": (floor, ceil),
    "lower": (floor, floor),
    "higher": (ceil, ceil),
    "nearest": (rint, rint),
}


def _quantile(x: ndarray, q: ndarray, axis: Axes, keepdims: bool, method: str) -> ndarray:
    """The axes of `q` come first. A graph cannot raise, so a `q` outside [0, 1] gives NaN."""
    check_choice("interpolation", method, *_NEIGHBOURS)
    ranked = move_axis(as_rows(x.astype(floating(x.dtype), copy=False), axis).sort(), -1, 0)
    if not ranked.shape[0]:
        raise ShapeError(f"quantile: shape {x.shape} has no elements along axis {axis}")
    levels = q.astype("float64").flatten()
    valid = (levels >= 0) & (levels <= 1)
    rank = select(valid, levels, 0) * (ranked.shape[0] - 1)
    low, high = (ranked.take(to_whole(rank), 0) for to_whole in _NEIGHBOURS[method])
    column = (q.size, *[1] * (ranked.ndim - 1))
    share = (rank - floor(rank)).astype(ranked.dtype).reshape(column)
    share = share if method == "linear" else (share > 0).astype(ranked.dtype) / 2
    # Any share of an infinity is that infinity, but the step from it to another value gives NaN.
    endless = call("isinf", low) | call("isinf", high)
    step = select(endless, 0, high) - select(endless, 0, low)
    result = select(endless, low + high, low + share * step)
    result = select(valid.reshape(column) & ~isnan(cut(ranked, 0, -1, None)), result, math.nan)
    return result.reshape(q.shape + reduced_shape(x.shape, axis, keepdims))


quantile = Op("quantile", attrs={**ALONG, "method": "linear"}, formula=_quantile)


def median(x: ndarray, axis: Axes, keepdims: bool) -> ndarray:
    half = call("full", shape=(), value=0.5)
    return call("quantile", x, half, axis=axis, keepdims=keepdims)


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

"""Sorting, and what is read from sorted values."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import Op
from minigluon.core.types import INT64, ArrayType, Axes, Data, floating, normalize_axis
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

sort = Op(
    "sort",
    attrs=_ORDER,
    infer=_sorted_type,
    compute=lambda x, axis, descending: (
        onp.flip(onp.sort(x, axis), axis).copy() if descending else onp.sort(x, axis)
    ),
    grad=[
        lambda dy, y, x, axis, descending: call(
            "take_along_axis", dy, x.argsort(axis, descending).argsort(axis), axis=axis
        )
    ],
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

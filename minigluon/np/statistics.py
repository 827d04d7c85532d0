"""Averages, order statistics, counts and interpolation."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import (
    as_array,
    as_attribute,
    call,
    deliver,
    from_argument,
    ndarray,
)
from minigluon.core.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from minigluon.core.types import INT32, INT64, normalize_axes, promote
from minigluon.np.fallback import run_in_numpy
from minigluon.np.selection import searchsorted, where
from minigluon.ops import indexing, sort
from minigluon.ops.elementwise import isnan, select
from minigluon.ops.reduction import reduced_count
from minigluon.ops.shape import cut, join, move_axis

__all__ = ["average", "bincount", "histogram", "interp", "median", "percentile", "quantile"]


def average(
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    out: ndarray | None = None,
) -> Any:
    """Σ w a / Σ w, and if `returned`, also Σ w. Weights have the shape of `a`, or of its `axis`."""
    a, axis = as_array(a), as_attribute(axis)
    if weights is None:
        mean = a.mean(axis, out=out)
        if not returned:
            return mean
        return mean, call("full_like", mean, fill_value=reduced_count(a.shape, axis))
    weights, axes = as_array(weights), normalize_axes(axis, a.ndim)
    if weights.ndim != a.ndim or weights.type.shape != a.type.shape:
        if weights.type.shape != tuple(a.type.shape[each] for each in axes):
            raise ShapeError(
                f"the weights have shape {weights.type.shape}; expected that of the array, "
                f"{a.type.shape}, or of its axis {axis}"
            )
        spaced = weights.reshape(*weights.shape, *[1] * (a.ndim - len(axes)))
        weights = move_axis(spaced, tuple(range(len(axes))), axes)
    dtype = promote(a.dtype, weights.dtype)
    weights = weights.astype(dtype if dtype.kind == "f" else "float32", copy=False)
    total = weights.sum(axis)
    mean = deliver((a * weights).sum(axis) / total, out)
    return (mean, call("broadcast_with", total, mean)) if returned else mean


def _quantile(
    a: Any, q: Any, whole: int, axis: Any, out: ndarray | None, method: str, keepdims: bool
) -> ndarray:
    if not isinstance(q, ndarray) and not all(0 <= level <= whole for level in onp.ravel(q)):
        raise ArgumentError(f"q is {q}; expected values from 0 to {whole}")
    levels = from_argument(q, "float64") / whole
    along = {"axis": as_attribute(axis), "keepdims": bool(keepdims)}
    return deliver(call("quantile", as_array(a), levels, method=method, **along), out)


def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: ndarray | None = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> ndarray:
    """The values below which the shares `q` of the elements lie, with the axes of `q` first.

    Between two elements, `interpolation` is "linear", "lower", "higher", "midpoint" or "nearest".
    An array `q` gives NaN where it is out of range. `overwrite_input` has no effect.
    """
    return _quantile(a, q, 1, axis, out, interpolation, keepdims)


def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: ndarray | None = None,
    overwrite_input: bool | None = None,
    interpolation: str = "linear",
    keepdims: bool = False,
) -> ndarray:
    """`quantile` with `q` in percent. `overwrite_input` has no effect."""
    return _quantile(a, q, 100, axis, out, interpolation, keepdims)


def median(
    a: Any,
    axis: Any = None,
    out: ndarray | None = None,
    overwrite_input: bool | None = None,
    keepdims: bool = False,
) -> ndarray:
    """The middle value, or the mean of the middle two. `overwrite_input` has no effect."""
    return deliver(sort.median(as_array(a), as_attribute(axis), bool(keepdims)), out)


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> ndarray:
    """How often each of 0, 1, ... occurs, or the sum of its `weights`."""
    x = ndarray._positions(x)
    if x.dtype.kind == "f" and x.size:
        raise DTypeError(f"bincount: got {x.dtype}; expected integers")
    counts = indexing.bincount(x.astype(INT64), minlength=as_attribute(minlength))
    if weights is None:
        return counts.astype(INT32) if x.dtype == INT32 else counts
    weights = as_array(weights)
    if weights.shape != x.shape:
        raise ShapeError(f"bincount: the weights have shape {weights.shape}; expected {x.shape}")
    zeros = call("full_like", counts, fill_value=0, dtype=weights.dtype.name)
    return call("index_add", zeros, x.astype(INT64)[None], weights)


def histogram(
    a: Any,
    bins: Any = 10,
    range: Any = None,
    normed: None = None,
    weights: Any = None,
    density: bool | None = None,
) -> Any:
    """NumPy's counts in each bin, and the bins' edges. It has no gradient and cannot be traced."""
    if normed is not None:
        raise UnsupportedError("`normed` is not supported; use `density`")
    options = {"weights": weights, "density": density}
    return run_in_numpy("histogram", onp.histogram, a, bins, range, **options)


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: float | None = None
) -> ndarray:
    """The polyline through the points (xp, fp), with `xp` ascending, at `x`; in float64.

    Beyond the ends it is `left` and `right`, by default the values there. With a `period` it has
    no ends, so those two have no effect, and `xp` may be in any order.
    """
    at, knots, values = (from_argument(each, "float64") for each in (x, xp, fp))
    if knots.ndim != 1 or knots.type != values.type or not knots.type.size:
        raise ShapeError(f"xp and fp are {knots.type} and {values.type}; expected equal vectors")
    if period is not None:
        if period == 0:
            raise ArgumentError("a period must not be 0")
        period, left, right = abs(period), None, None
        at, knots = at % period, knots % period
        knots, values = knots.sort(), values.take(knots.argsort())
        knots = join([cut(knots, 0, -1, None) - period, knots, cut(knots, 0, 0, 1) + period], 0)
        values = join([cut(values, 0, -1, None), values, cut(values, 0, 0, 1)], 0)
    after = searchsorted(knots, at, "right")
    x0, x1, y0, y1 = (
        source.take(index, mode="clip")
        for source in (knots, values)
        for index in (after - 1, after)
    )
    inside = x1 > x0
    share = select(inside, at - x0, 0) / select(inside, x1 - x0, 1)
    y = select(isnan(at), math.nan, y0 + share * (y1 - y0))
    y = y if left is None else where(at < knots.min(), left, y)
    return y if right is None else where(at > knots.max(), right, y)

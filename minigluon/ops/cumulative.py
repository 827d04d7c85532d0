"""Running sums, products and differences. No gradient here divides, so zeros need no care."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.op import Op, Rule, Spelling
from minigluon.core.types import BOOL, ArrayType, Axes, normalize_axes, normalize_axis
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import full
from minigluon.ops.elementwise import quiet
from minigluon.ops.reduction import (
    ALONG,
    accumulator,
    as_rows,
    reduced_shape,
    total_dtype,
    total_type,
)
from minigluon.ops.repetition import flipped
from minigluon.ops.shape import cut, join, move_axis, resized


def _running(name: str, function: Rule, grad: Rule, *mxnet: str) -> Op:
    """An operator along one axis, or if that is None, through the flattened array."""

    def infer(x: ArrayType, axis: int | None, dtype: str | None) -> ArrayType:
        normalize_axes(axis, x.ndim)
        return ArrayType((x.size,) if axis is None else x.shape, total_dtype(x.dtype, dtype))

    def grad_in_shape(dy: ndarray, y: ndarray, x: ndarray, axis: int | None, **_: Any) -> Any:
        if axis is None:
            return grad(dy, y, x.flatten(), 0).reshape(x.shape)
        return grad(dy, y, x, normalize_axis(axis, x.ndim))

    return Op(
        name,
        attrs={"axis": None, "dtype": None},
        infer=infer,
        compute=lambda x, axis, dtype: quiet(function)(x, axis, accumulator(x, dtype)),
        grad=[grad_in_shape],
        mxnet=mxnet,
    )


def _shifted(x: ndarray, axis: int, by: int, fill: float) -> ndarray:
    """`x` moved towards the end of an axis, or for a negative `by` towards its start."""
    size = x.shape[axis]
    count = min(abs(by), size)
    gap = full(shape=resized(x.shape, axis, count), value=fill, dtype=x.dtype.name)
    parts = [gap, cut(x, axis, 0, size - count)] if by > 0 else [cut(x, axis, count, None), gap]
    return join(parts, axis)


def _cumprod_grad(dy: ndarray, y: ndarray, x: ndarray, axis: int) -> ndarray:
    """dx[i] = y[i - 1] g[i], where g[i] = dy[i] + x[i + 1] g[i + 1], in log₂ n doubling steps."""
    g, factor, reach = dy, _shifted(x, axis, -1, 0), 1
    while reach < x.shape[axis]:
        g = g + factor * _shifted(g, axis, -reach, 0)
        factor = factor * _shifted(factor, axis, -reach, 0)
        reach *= 2
    return _shifted(y, axis, 1, 1) * g


cumsum = _running(
    "cumsum",
    onp.cumsum,
    lambda dy, y, x, axis: flipped(flipped(dy, axis).cumsum(axis), axis),
    "_npi_cumsum",
)
cumprod = _running("cumprod", onp.cumprod, _cumprod_grad)


def _prod(x: Any, axis: Axes, keepdims: bool, dtype: str | None) -> Any:
    with onp.errstate(all="ignore"):
        return x.prod(axis, accumulator(x, dtype), keepdims=bool(keepdims))


def _prod_grad(dy: ndarray, y: ndarray, x: ndarray, axis: Axes, **_: Any) -> ndarray:
    """The slope for an element is the product of those before it and those after it."""
    axes, kept = normalize_axes(axis, x.ndim), reduced_shape(x.shape, axis, False)
    rows, last = as_rows(x, axis), len(kept)

    def before(rows: ndarray) -> ndarray:
        return call("cumprod", _shifted(rows, last, 1, 1), axis=last)

    slopes = dy.reshape(*kept, 1) * before(rows) * flipped(before(flipped(rows, last)), last)
    unmerged = slopes.reshape(kept + tuple(x.shape[each] for each in axes))
    return move_axis(unmerged, tuple(range(last, x.ndim)), axes)


prod = Op(
    "prod",
    attrs={**ALONG, "dtype": None},
    infer=total_type,
    compute=_prod,
    grad=[_prod_grad],
    mxnet=Spelling("_npi_prod", {}, {"initial": (None,)}),
)


def _diff(x: ndarray, n: int, axis: int) -> ndarray:
    expect_at_least("n", n, 0)
    for _ in range(n):
        later, earlier = cut(x, axis, 1, None), cut(x, axis, None, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x if n else x.copy()


diff = Op("diff", attrs={"n": 1, "axis": -1}, formula=_diff, mxnet="_npi_diff")

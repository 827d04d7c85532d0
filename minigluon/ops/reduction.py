"""Operators that collapse axes, and their running forms."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import Op, Rule, Spelling, Trait
from minigluon.core.sizes import is_static, max_size
from minigluon.core.types import (
    BOOL,
    FLOAT32,
    INT64,
    ArrayType,
    Axes,
    Data,
    DType,
    Shape,
    as_dtype,
    floating,
    normalize_axes,
    normalize_axis,
)
from minigluon.ops import summation
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import full
from minigluon.ops.elementwise import Kind, quiet, same, sqrt, square, truth
from minigluon.ops.shape import broadcast_to, cut, flipped, join, move_axis, resized

ALONG = {"axis": None, "keepdims": False}


def reduced_shape(shape: Shape, axis: Axes, keepdims: bool) -> Shape:
    axes = normalize_axes(axis, len(shape))
    if keepdims:
        return tuple(1 if index in axes else size for index, size in enumerate(shape))
    return tuple(size for index, size in enumerate(shape) if index not in axes)


def reduced_count(shape: Shape, axis: Axes) -> int:
    """How many elements go into each result."""
    return math.prod(shape[index] for index in normalize_axes(axis, len(shape)))


def with_kept_axes(result: ndarray, x: ndarray, axis: Axes) -> ndarray:
    """The result of reducing `x`, shaped to broadcast against `x`."""
    return result.reshape(reduced_shape(x.shape, axis, keepdims=True))


def _spelling(name: str) -> Spelling:
    return Spelling(f"_npi_{name}", {}, {"initial": (None,)})


def _reduction(
    name: str, function: Rule, kind: Kind, grad: Rule | None = None, *, needs_values: bool = False
) -> Op:
    def infer(x: ArrayType, axis: Axes, keepdims: bool) -> ArrayType:
        if needs_values and not reduced_count(x.shape, axis):
            raise ShapeError(f"shape {x.shape} has no elements along axis {axis}")
        return ArrayType(reduced_shape(x.shape, axis, keepdims), kind(x.dtype))

    return Op(name, attrs=ALONG, infer=infer, compute=function, grad=[grad], mxnet=_spelling(name))


def _to_extremes(dy: ndarray, y: ndarray, x: ndarray, axis: Axes, keepdims: bool) -> ndarray:
    """As in MXNet, every element that ties for the extreme gets the whole gradient."""
    return with_kept_axes(dy, x, axis) * (x == with_kept_axes(y, x, axis))


max_ = _reduction("max", onp.maximum.reduce, same, _to_extremes, needs_values=True)
min_ = _reduction("min", onp.minimum.reduce, same, _to_extremes, needs_values=True)
argmax = _reduction("argmax", onp.argmax, lambda dtype: INT64, needs_values=True)
argmin = _reduction("argmin", onp.argmin, lambda dtype: INT64, needs_values=True)
all_ = _reduction("all", onp.all, truth)
any_ = _reduction("any", onp.any, truth)


def total_dtype(dtype: DType, asked: str | None) -> DType:
    """The dtype of a sum or a product. As in MXNet, narrow integers do not widen."""
    return as_dtype(asked, INT64 if dtype == BOOL else dtype)


def total_type(x: ArrayType, axis: Axes, keepdims: bool, dtype: str | None) -> ArrayType:
    return ArrayType(reduced_shape(x.shape, axis, keepdims), total_dtype(x.dtype, dtype))


def accumulator(x: Data, dtype: str | None) -> Any:
    """The `dtype` argument with which NumPy is to add or multiply the elements of `x`."""
    return dtype or (FLOAT32 if x.dtype.type is onp.float16 else None)


def as_rows(x: ndarray, axis: Axes) -> ndarray:
    """`x` with the given axes merged into one, which comes last."""
    axes = normalize_axes(axis, x.ndim)
    moved = move_axis(x, axes, tuple(range(-len(axes), 0)))
    return moved.reshape(*reduced_shape(x.shape, axis, False), reduced_count(x.shape, axis))


sum_ = Op(
    "sum",
    attrs={**ALONG, "dtype": None},
    infer=total_type,
    compute=lambda x, axis, keepdims, dtype: summation.total(x, axis, dtype, keepdims),
    grad=[lambda dy, y, x, axis, **_: broadcast_to(with_kept_axes(dy, x, axis), shape=x.shape)],
    mxnet=_spelling("sum"),
    traits=Trait.AFFINE,
)


def _average(x: ndarray, axis: Axes, keepdims: bool, dtype: str | None, ddof: int = 0) -> ndarray:
    result = as_dtype(dtype, floating(x.dtype))
    wide = onp.promote_types(result, FLOAT32)  # a float16 sum overflows long before its mean does
    total = x.astype(wide, copy=False).sum(axis, keepdims=keepdims)
    count = max_size(reduced_count(x.shape, axis) - ddof, 0)
    return (total if is_static(count) and count == 1 else total / count).astype(result, copy=False)


def _variance(x: ndarray, axis: Axes, keepdims: bool, dtype: str | None, ddof: int) -> ndarray:
    return _average(square(x - _average(x, axis, True, dtype)), axis, keepdims, dtype, ddof)


mean = Op("mean", attrs={**ALONG, "dtype": None}, formula=_average, mxnet=_spelling("mean"))
var = Op("var", attrs={**mean.attrs, "ddof": 0}, formula=_variance, mxnet="_npi_var")
std = Op("std", attrs=var.attrs, formula=lambda x, **attrs: sqrt(var(x, **attrs)), mxnet="_npi_std")


# Running sums, products and differences. No gradient here divides, so zeros need no care.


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
        compute=quiet(lambda x, axis, dtype: function(x, axis, accumulator(x, dtype))),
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
    summation.running_total,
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
    mxnet=_spelling("prod"),
)


def _diff(x: ndarray, n: int, axis: int) -> ndarray:
    expect_at_least("n", n, 0)
    for _ in range(n):
        later, earlier = cut(x, axis, 1, None), cut(x, axis, None, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x if n else x.copy()


diff = Op("diff", attrs={"n": 1, "axis": -1}, formula=_diff, mxnet="_npi_diff")

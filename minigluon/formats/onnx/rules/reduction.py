"""Operators that collapse axes, run along one, or order it."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.op import Rule
from minigluon.core.types import BOOL, FLOAT32, INT32, INT64, Axes, DType, normalize_axes, promote
from minigluon.formats.onnx.builder import Builder, Extent, Layout, Tensor
from minigluon.formats.onnx.rules.elementwise import working
from minigluon.formats.onnx.rules.shape import flat
from minigluon.formats.onnx.table import add_rules, of_floats, writes


def _reduce(operator: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = normalize_axes(axis, x.ndim)
    return x.graph(operator, x, axes, keepdims=int(keepdims)) if axes else x


def _wide(dtype: DType) -> DType:
    """What sums and products are formed in."""
    return onp.promote_types(dtype, FLOAT32) if dtype.kind == "f" else INT64


def _total(operator: str) -> Rule:
    return lambda g, y, x, axis, keepdims, dtype: _reduce(
        operator, x.cast(y.dtype).cast(_wide(y.dtype)), axis, keepdims
    )


def _extreme(operator: str) -> Rule:
    return lambda g, y, x, **along: _reduce(operator, x.cast(working(x.dtype)), **along)


def _logical(operator: str) -> Rule:
    return lambda g, y, x, **along: _reduce(operator, x.cast(BOOL).cast(INT32), **along) > 0


def _position(operator: str) -> Rule:
    def write(g: Builder, y: Layout, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
        x = x.cast(working(x.dtype))
        if axis is None:
            return g(operator, flat(x)).reshape([1] * len(y.sizes))
        return g(operator, x, axis=axis, keepdims=int(keepdims))

    return write


add_rules(
    {
        "sum": _total("ReduceSum"),
        "prod": _total("ReduceProd"),
        "max": _extreme("ReduceMax"),
        "min": _extreme("ReduceMin"),
        "any": _logical("ReduceMax"),
        "all": _logical("ReduceMin"),
        "argmax": _position("ArgMax"),
        "argmin": _position("ArgMin"),
    }
)
# The mean of nothing is NaN, which only the formula gives.
add_rules(
    {"mean": _total("ReduceMean")}, lambda x, dtype, **_: of_floats(x) and x.size and not dtype
)


@writes("cumsum")
def _cumsum(g: Builder, y: Layout, x: Tensor, axis: int | None, dtype: str | None) -> Tensor:
    x = x.cast(y.dtype).cast(_wide(y.dtype))
    return g("CumSum", flat(x) if axis is None else x, axis or 0)


def sortable(x: Tensor) -> Tensor:
    """Floats, or int64s in the same order as these integers."""
    if x.dtype.kind == "f":
        return x
    return x.cast(INT64) + onp.iinfo(INT64).min if x.dtype == onp.uint64 else x.cast(INT64)


def best(x: Tensor, axis: int, k: Extent, descending: bool, nan: float) -> Tensor:
    """The positions of the first `k` in order, with ties in theirs. NaN counts as `nan`."""
    keys = x.equals(x).where(x, nan) if x.dtype.kind == "f" else sortable(x)
    dtypes = [keys.dtype, INT64]
    return x.graph.several("TopK", dtypes, keys, [k], axis=axis, largest=int(descending))[1]


@writes("top_positions")
def _top_positions(g: Builder, y: Layout, x: Tensor, axis: int, k: Extent, is_ascend: bool) -> Any:
    return best(x, axis, k, not is_ascend, math.inf if is_ascend else -math.inf)


@writes("argsort")
def _argsort(g: Builder, y: Layout, x: Tensor, axis: int, descending: bool) -> Tensor:
    return best(x, axis, x.shape[axis], descending, math.inf)


@writes("sort")
def _sort(g: Builder, y: Layout, x: Tensor, axis: int, descending: bool) -> Tensor:
    return g("GatherElements", x, _argsort(g, y, x, axis, descending), axis=axis)


@writes("searchsorted")
def _searchsorted(g: Builder, y: Layout, edges: Tensor, values: Tensor, side: str) -> Tensor:
    """Counts the edges that each value has passed; NaN has passed them all."""
    dtype = working(promote(edges.dtype, values.dtype))
    column, row = values.cast(dtype).unsqueeze(-1), edges.cast(dtype)
    passed = (row < column if side == "left" else row <= column) | ~column.equals(column)
    return g("ReduceSum", passed.cast(INT64), [-1], keepdims=0)

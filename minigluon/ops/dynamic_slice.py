"""Reading and writing a slice whose start is an array, such as the end of a key-value cache."""

from __future__ import annotations

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import DTypeError, ShapeError
from minigluon.core.op import REQUIRED, Op
from minigluon.core.subscripts import ARRAY, Subscript
from minigluon.core.types import INT64, ArrayType, Data, normalize_axis
from minigluon.ops.checks import expect_at_least, expect_dtype
from minigluon.ops.creation import arange, full_like
from minigluon.ops.elementwise import select
from minigluon.ops.indexing import gather, scatter


def _slice_type(x: ArrayType, start: ArrayType, axis: int, size: int) -> ArrayType:
    if start.ndim or start.dtype.kind not in "iu":
        raise DTypeError(f"the start is {start}; expected one integer, of shape ()")
    axis = normalize_axis(axis, x.ndim)
    expect_at_least("size", size, 0)
    if size > x.shape[axis]:
        raise ShapeError(f"a slice of {size} does not fit into axis {axis} of shape {x.shape}")
    return x.with_shape((*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _update_type(x: ArrayType, values: ArrayType, start: ArrayType, axis: int) -> ArrayType:
    size = values.shape[axis] if values.ndim == x.ndim > normalize_axis(axis, x.ndim) else 0
    if values.shape != _slice_type(x, start, axis, size).shape:
        raise ShapeError(
            f"the values have shape {values.shape}; expected {x.shape}, apart from axis {axis}"
        )
    expect_dtype("the values' dtype", values, x.dtype)
    return x


def _window(x: Data, start: Data, axis: int, size: int) -> Data:
    """Python's `x[start : start + size]` along an axis, provided that it has the whole size."""
    first = int(start)
    window = x.swapaxes(0, axis)[first : first + size]
    if len(window) < size:
        raise IndexError(
            f"the slice {first}:{first + size} is out of bounds for axis {axis} with size "
            f"{x.shape[axis]}"
        )
    return window.swapaxes(0, axis)


def _update(x: Data, values: Data, start: Data, axis: int) -> Data:
    result = onp.array(x)
    _window(result, start, axis, values.shape[axis])[...] = values
    return result


def _positions(x: ndarray, start: ndarray, axis: int, size: int) -> ndarray:
    """The slice as an index array. One that would wrap around the end is put out of bounds."""
    start = start.astype(INT64, copy=False)
    first = select((start < 0) & (start + size >= 0), x.shape[axis], start)
    return first + arange(stop=size, dtype="int64")


def _along(axis: int, x: ndarray) -> Subscript:
    return (*[(None, None, None)] * normalize_axis(axis, x.ndim), ARRAY)


dynamic_slice: Op = Op(
    "dynamic_slice",
    attrs={"axis": 0, "size": REQUIRED},
    infer=_slice_type,
    compute=lambda x, start, axis, size: _window(x, start, axis, size).copy(),
    formula=lambda x, start, axis, size: gather(
        x, _positions(x, start, axis, size), subscript=_along(axis, x)
    ),
    grad=[
        lambda dy, y, x, start, axis, size: dynamic_update_slice(
            full_like(x, fill_value=0), dy, start, axis=axis
        )
    ],
)

# A copy of `x` with `values` in place of a slice. A graph writes into `x` if nothing else needs it.
dynamic_update_slice: Op = Op(
    "dynamic_update_slice",
    attrs={"axis": 0},
    infer=_update_type,
    compute=_update,
    formula=lambda x, values, start, axis: scatter(
        x, values, _positions(x, start, axis, values.shape[axis]), subscript=_along(axis, x)
    ),
    grad=[
        lambda dy, y, x, values, start, axis: dynamic_update_slice(
            dy, full_like(values, fill_value=0), start, axis=axis
        ),
        lambda dy, y, x, values, start, axis: dynamic_slice(
            dy, start, axis=axis, size=values.shape[axis]
        ),
    ],
)

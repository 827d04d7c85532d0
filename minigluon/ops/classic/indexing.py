"""Classic operators that read or write at given positions, or give positions."""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import REQUIRED, Spelling
from minigluon.core.types import INT64, Axes, Shape, as_tuple, normalize_axes
from minigluon.ops.checks import expect_shape
from minigluon.ops.classic.define import classic, with_dtype_of
from minigluon.ops.creation import ON_ANY_DEVICE, coordinates, eye, full, linspace
from minigluon.ops.diagonals import diag, diagonal
from minigluon.ops.elementwise import select
from minigluon.ops.indexing import index_update
from minigluon.ops.shape import broadcast_to, stack


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _ravel(rows: ndarray, shape: Shape) -> Any:
    if rows.shape[:1] != (len(shape),):
        raise ShapeError(
            f"the positions have shape {rows.shape}; expected a row for each of {shape}"
        )
    flat = sum(
        row * stride for row, stride in zip(rows.astype(INT64), _strides(shape), strict=True)
    )
    return with_dtype_of(flat, rows)  # type: ignore[arg-type]


def _unravel(flat: ndarray, shape: Shape) -> ndarray:
    """The first size plays no part, so it may be -1."""
    rows = [flat.astype(INT64) // stride for stride in _strides(shape)]
    rows[1:] = [row % size for row, size in zip(rows[1:], shape[1:], strict=True)]
    return with_dtype_of(stack(*rows), flat)


def _index_array(x: ndarray, axes: Axes) -> Any:
    grids = (coordinates(x.shape, axis) for axis in normalize_axes(axes, x.ndim))
    return stack(*(broadcast_to(grid, shape=x.shape) for grid in grids), axis=-1)


def _scatter_nd(values: ndarray, indices: ndarray, shape: Shape) -> Any:
    return index_update(
        full(shape=as_tuple(shape), value=0, dtype=values.dtype.name), indices, values
    )


def _diag(x: ndarray, k: int, axis1: int, axis2: int) -> Any:
    return diag(x, k=k) if x.ndim < 2 else diagonal(x, offset=k, axis1=axis1, axis2=axis2)


def _linspace(start: float, stop: float, num: int, endpoint: bool, dtype: str) -> Any:
    ends = (full(shape=(), value=end, dtype="float64") for end in (start, stop))
    return linspace(*ends, num=num, endpoint=endpoint).astype(dtype)


def _fill_elements(x: ndarray, values: ndarray, columns: ndarray) -> ndarray:
    expect_shape("the positions", columns.type, x.shape[:1])
    return select(coordinates(x.shape, 1) == columns.astype(INT64)[:, None], values[:, None], x)


def _retain(x: ndarray, rows: ndarray) -> ndarray:
    is_kept = full(shape=x.shape[:1], value=0, dtype="bool")
    is_kept[rows] = True
    return select(is_kept.reshape(-1, *[1] * (x.ndim - 1)), x, 0)


classic("fill_element_0index", _fill_elements)
classic("_sparse_retain", _retain)
classic("_ravel_multi_index", _ravel, shape=REQUIRED)
classic("_unravel_index", _unravel, shape=REQUIRED)
classic("_contrib_index_array", _index_array, axes=None)
classic("_contrib_index_copy", index_update)
classic(
    Spelling("_contrib_boolean_mask", {}, {"axis": (0,)}), lambda x, kept: x[kept.astype("bool")]
)
classic("scatter_nd", _scatter_nd, shape=REQUIRED)
classic("batch_take", lambda x, positions: call("pick", x, positions, axis=1))
classic("size_array", lambda x: full(shape=(1,), value=x.size, dtype="int64"))
classic("diag", _diag, k=0, axis1=0, axis2=1)
classic(
    Spelling("_eye", {}, ON_ANY_DEVICE),
    lambda N, M, **attrs: eye(N=N, M=M or N, **attrs),
    N=REQUIRED,
    M=0,
    k=0,
    dtype="float32",
)
classic(
    Spelling("_linspace", {}, ON_ANY_DEVICE),
    _linspace,
    **dict.fromkeys(["start", "stop", "num"], REQUIRED),
    endpoint=True,
    dtype="float32",
)

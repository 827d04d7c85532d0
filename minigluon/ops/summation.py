"""Sums in NumPy whose error grows with the logarithm of their length, along any axes.

NumPy adds pairwise only along the axes that are innermost in memory, and otherwise term by term.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.types import FLOAT32, FLOAT64, Axes, Data, DType, normalize_axes

_add: Any = onp.add
_RUN = 32  # terms that may be added one after another


def _outer_axes(x: Data, axes: tuple[int, ...]) -> list[int]:
    """Return those of the axes that are not in the dense run with which memory starts."""
    outer, reach = [axis for axis in axes if x.shape[axis] > 1], x.itemsize
    for axis in sorted(outer, key=x.strides.__getitem__):
        if x.strides[axis] == reach:
            reach *= x.shape[axis]
            outer.remove(axis)
    return outer


def _folded(x: Data, axis: int, dtype: DType) -> Data:
    """Shorten an axis by adding up to `_RUN` pieces of it."""
    x = onp.moveaxis(x, axis, 0)
    length = -(-len(x) // _RUN)
    pieces, rest = divmod(len(x), length)
    total: Data = _add.reduce(x[: len(x) - rest].reshape(pieces, length, *x.shape[1:]), 0, dtype)
    total[:rest] += x[len(x) - rest :].astype(dtype, copy=False)
    return onp.moveaxis(total, 0, axis)


def total(x: Data, axis: Axes, dtype: Any = None, keepdims: bool = False) -> Any:
    """Like `x.sum`. float16 is summed in float32, and returned so."""
    dtype = x.dtype if dtype is None and x.dtype.kind == "f" else dtype
    if dtype is None or onp.dtype(dtype).kind != "f":
        return _add.reduce(x, axis, dtype, keepdims=keepdims)
    dtype = onp.promote_types(dtype, FLOAT32)
    if x.size > 4 * _RUN:
        axes = normalize_axes(axis, x.ndim)
        while math.prod([x.shape[n] for n in _outer_axes(x, axes)]) > 4 * _RUN:
            x = _folded(x, max(_outer_axes(x, axes), key=x.shape.__getitem__), dtype)
    return _add.reduce(x, axis, dtype, keepdims=keepdims)


def running_total(x: Data, axis: int | None, dtype: Any = None) -> Any:
    """Like `x.cumsum`. Floats are summed in float64, and long rows in blocks."""
    if onp.dtype(dtype or x.dtype).kind != "f":
        return onp.cumsum(x, axis, dtype)
    rows = x.reshape(-1) if axis is None else onp.moveaxis(x, axis, 0)
    if len(rows) <= 4 * _RUN or onp.dtype(dtype or x.dtype) != FLOAT64:
        return onp.cumsum(x, axis, FLOAT64)
    sums = onp.zeros((-(-len(rows) // _RUN), _RUN, *rows.shape[1:]))
    flat = sums.reshape(len(sums) * _RUN, *rows.shape[1:])[: len(rows)]
    flat[...] = rows
    sums.cumsum(1, out=sums)
    sums[1:] += running_total(sums[:-1, -1], 0)[:, None]
    return flat if axis is None else onp.moveaxis(flat, 0, axis)

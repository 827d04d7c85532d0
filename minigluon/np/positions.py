"""Arrays of coordinates and of indices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as onp

from minigluon.core.array import as_array, as_attribute, call, from_values, ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.types import INT64, as_dtype, as_tuple
from minigluon.np.creation import arange, zeros
from minigluon.np.manipulation import broadcast_arrays
from minigluon.ops import indexing as ops
from minigluon.ops.creation import coordinates

__all__ = [
    "diag_indices_from",
    "indices",
    "meshgrid",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]


def meshgrid(
    *xi: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> list[ndarray]:
    """Each vector along its own axis, broadcast to the whole grid unless `sparse`.

    The axes are in order for "ij"; "xy" exchanges the first two. `copy` has no effect: it copies.
    """
    check_choice("indexing", indexing, "xy", "ij")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        x.reshape([x.size if each == axis else 1 for each in range(len(xi))])
        for x, axis in zip(map(as_array, xi), axes, strict=True)
    ]
    return lines if sparse else broadcast_arrays(*lines)


def indices(
    dimensions: Sequence[int],
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """For each axis of a grid, the index along it of every point; int64 unless told otherwise."""
    shape, dtype = as_tuple(as_attribute(dimensions)), as_dtype(dtype, INT64)
    with resolve_device(device, ctx):
        if not shape:
            return zeros(0, dtype)
        lines = [coordinates(shape, axis).astype(dtype) for axis in range(len(shape))]
        return call("stack", *(call("broadcast_to", line, shape=shape) for line in lines))


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    """Positions in the flattened array as an index for each axis; numbers for a number."""
    check_choice("order", order, "C", "F")
    shape, step = as_tuple(as_attribute(shape)), -1 if order == "F" else 1
    if isinstance(indices, int | onp.integer):
        sizes = tuple(map(operator.index, shape[::step]))
        return tuple(map(int, onp.unravel_index(operator.index(indices), sizes)))[::step]
    return tuple(ops.unravel_index(ndarray._positions(indices), shape=shape[::step]))[::step]


def diag_indices_from(arr: Any) -> tuple[ndarray, ...]:
    """The subscript of the main diagonal of a square or a cube."""
    arr = as_array(arr)
    if arr.ndim < 2 or arr.type.shape[1:] != arr.type.shape[:-1]:
        raise ShapeError(f"the array has shape {arr.type.shape}; expected a square or a cube")
    return tuple(arange(size, dtype=INT64, device=arr.device) for size in arr.shape)


def _triangle(
    find: Callable[..., Any], n: int, k: int, m: int | None, device: Device | None
) -> tuple[ndarray, ndarray]:
    rows, columns = find(*map(operator.index, (n, k, n if m is None else m)))
    return from_values(rows, INT64, device), from_values(columns, INT64, device)


def tril_indices(
    n: int, k: int = 0, m: int | None = None, device: Device | None = None
) -> tuple[ndarray, ndarray]:
    """The subscript of what `tril` keeps of an n × m matrix."""
    return _triangle(onp.tril_indices, n, k, m, device)


def triu_indices(
    n: int, k: int = 0, m: int | None = None, device: Device | None = None
) -> tuple[ndarray, ndarray]:
    """The subscript of what `triu` keeps of an n × m matrix."""
    return _triangle(onp.triu_indices, n, k, m, device)


def _triangle_of(find: Callable[..., Any], arr: ndarray, k: int) -> tuple[ndarray, ndarray]:
    if arr.ndim != 2:
        raise ShapeError(f"the array has shape {arr.type.shape}; expected a matrix")
    return _triangle(find, arr.shape[0], k, arr.shape[1], arr.device)


def tril_indices_from(arr: Any, k: int = 0) -> tuple[ndarray, ndarray]:
    """`tril_indices` for the shape of a matrix."""
    return _triangle_of(onp.tril_indices, as_array(arr), k)


def triu_indices_from(arr: Any, k: int = 0) -> tuple[ndarray, ndarray]:
    """`triu_indices` for the shape of a matrix."""
    return _triangle_of(onp.triu_indices, as_array(arr), k)

"""Reshaping, reordering, repeating and padding. Every result is a copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core import methods
from minigluon.core.arguments import as_number
from minigluon.core.array import as_array, as_attribute, call, deliver, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.types import as_tuple, normalize_axes
from minigluon.np.arguments import as_function
from minigluon.ops.regions import MODES
from minigluon.ops.shape import at_least, cut

# fmt: off
__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_to", "copy",
    "expand_dims", "flip", "fliplr", "flipud", "moveaxis", "pad", "permute_dims", "ravel", "repeat",
    "reshape", "resize", "roll", "rollaxis", "rot90", "squeeze", "swapaxes", "tile", "transpose",
]
# fmt: on

swapaxes = as_function(methods.swapaxes)
repeat = as_function(methods.repeat)


def copy(a: Any, out: ndarray | None = None) -> ndarray:
    """A copy with its own memory."""
    return deliver(as_array(a).copy(), out)


def reshape(a: Any, newshape: Any, order: str = "C", out: ndarray | None = None) -> ndarray:
    """The same values in a new shape, in which one size may be -1."""
    return deliver(as_array(a).reshape(newshape, order=order), out)


def ravel(x: Any, order: str = "C") -> ndarray:
    """The values along one axis."""
    return as_array(x).flatten(order)


def resize(a: Any, new_shape: Any) -> ndarray:
    """The values in a shape of any size, cut short or repeated; zeros if there are none."""
    flat, shape = ravel(a), as_tuple(as_attribute(new_shape))
    if flat.size == 0:
        return call("full", shape=shape, value=0, dtype=flat.dtype.name)
    size = math.prod(shape)
    return cut(flat.tile(-(-size // flat.size)), 0, 0, size).reshape(shape)


def squeeze(a: Any, axis: Any = None, out: ndarray | None = None) -> ndarray:
    """Without the given axes of size one, or without all of them."""
    return deliver(as_array(a).squeeze(axis), out)


def expand_dims(a: Any, axis: Any) -> ndarray:
    """With a new axis of size one."""
    return call("expand_dims", as_array(a), axis=as_attribute(axis))


def _at_least(ndim: int, arrays: Sequence[Any]) -> Any:
    results = [at_least(as_array(array), ndim) for array in arrays]
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Any) -> Any:
    """An array, or a list for several, with a number made a vector."""
    return _at_least(1, arys)


def atleast_2d(*arys: Any) -> Any:
    """An array, or a list for several, with a vector made a row."""
    return _at_least(2, arys)


def atleast_3d(*arys: Any) -> Any:
    """An array, or a list for several, with (n,) made (1, n, 1) and (m, n) made (m, n, 1)."""
    return _at_least(3, arys)


def broadcast_to(array: Any, shape: Any) -> ndarray:
    """The values repeated to fill a shape."""
    return call("broadcast_to", as_array(array), shape=as_tuple(as_attribute(shape)))


def broadcast_arrays(*args: Any) -> list[ndarray]:
    """Each array broadcast to the shape that they have together."""
    arrays = [as_array(array) for array in args]
    return [call("broadcast_with", array, *arrays) for array in arrays]


def transpose(a: Any, axes: Sequence[int] | None = None) -> ndarray:
    """The axes in the given order, or reversed."""
    return as_array(a).transpose(axes)


permute_dims = transpose


def moveaxis(a: Any, source: Any, destination: Any) -> ndarray:
    """Axes moved to new places, with the others left in their order."""
    source, destination = map(as_tuple, as_attribute((source, destination)))
    return call("moveaxis", as_array(a), source=source, destination=destination)


def rollaxis(a: Any, axis: int, start: int = 0) -> ndarray:
    """An axis moved to stand before the one that is now at `start`."""
    return call("rollaxis", as_array(a), axis=as_attribute(axis), start=as_attribute(start))


def flip(m: Any, axis: Any = None, out: ndarray | None = None) -> ndarray:
    """Reversed along the given axes, or all."""
    m = as_array(m)
    return deliver(call("flip", m, axis=normalize_axes(as_attribute(axis), m.ndim)), out)


def flipud(m: Any) -> ndarray:
    """Reversed along axis 0."""
    return flip(m, 0)


def fliplr(m: Any) -> ndarray:
    """Reversed along axis 1."""
    return flip(m, 1)


def roll(a: Any, shift: Any, axis: Any = None) -> ndarray:
    """Shifted along axes, or as if flattened; what leaves at one end enters at the other."""
    return call("roll", as_array(a), shift=as_attribute(shift), axis=as_attribute(axis))


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> ndarray:
    """Turned `k` quarters, from the first of the axes towards the second."""
    return call("rot90", as_array(m), k=as_attribute(k), axes=as_tuple(as_attribute(axes)))


def tile(A: Any, reps: Any) -> ndarray:
    """The whole array repeated along each of its last axes, and along new ones in front."""
    return as_array(A).tile(reps)


def _pairs(name: str, value: Any, ndim: int) -> tuple[tuple[Any, ...], ...]:
    """A number, a pair, or either for each axis, as (before, after) for each axis."""
    items = as_tuple(value)
    nested = any(isinstance(item, tuple | list | onp.ndarray) for item in items)
    rows = [tuple(map(as_number, as_tuple(row))) for row in (items if nested else [items])]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"{name} is {value}; expected a number, a pair, or {ndim} pairs")
    return tuple((row[0], row[-1]) for row in (rows * ndim)[:ndim])


def pad(
    x: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    end_values: Any = None,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> ndarray:
    """With a margin on each axis. Widths and values are a number, (before, after), or one per axis.

    The modes, for 1 2 3 padded by two at the end:
        "constant" or "empty": 0 0, or the `constant_values`.
        "edge": 3 3.
        "linear_ramp": 1.5 0, or a ramp to the `end_values`.
        "reflect": 2 1, "symmetric": 3 2. An "odd" `reflect_type` mirrors them about the 3 too.
        "wrap": 1 2.
        "maximum", "minimum", "mean", "median": that of the axis, or of its nearest `stat_length`.
    """
    x, mode = as_array(x), "constant" if mode == "empty" else mode
    check_choice("mode", mode, *MODES)
    check_choice("reflect_type", reflect_type, "even", "odd")
    if reflect_type == "odd" and mode not in ("reflect", "symmetric"):
        raise ArgumentError(f"mode {mode!r} takes no reflect_type")
    values = None
    options = {
        "constant_values": constant_values,
        "end_values": end_values,
        "stat_length": stat_length,
    }
    for name, option in options.items():
        if option is not None:
            if name != MODES[mode]:
                raise ArgumentError(f"mode {mode!r} takes no {name}")
            if isinstance(option, ndarray):
                raise ArgumentError(f"{name} is an array; expected Python numbers")
            values = _pairs(name, option, x.ndim)
    widths = _pairs("pad_width", pad_width, x.ndim)
    return call("pad", x, widths=widths, mode=mode, values=values, odd=reflect_type == "odd")

"""Reshaping, reordering, repeating, padding, joining and dividing. Every result is a copy."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as onp

from minigluon.core import methods
from minigluon.core.arguments import as_number
from minigluon.core.array import (
    as_array,
    as_attribute,
    call,
    deliver,
    from_argument,
    ndarray,
)
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.methods import on_axis
from minigluon.core.sizes import is_static
from minigluon.core.types import as_tuple, normalize_axes
from minigluon.np.arguments import as_function, operands
from minigluon.ops import shape as ops
from minigluon.ops.regions import MODES

# fmt: off
__all__ = [
    "append", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays",
    "broadcast_to", "column_stack", "concat", "concatenate", "copy", "delete", "dsplit", "dstack",
    "expand_dims", "flip", "fliplr", "flipud", "hsplit", "hstack", "insert", "moveaxis", "pad",
    "permute_dims", "ravel", "repeat", "reshape", "resize", "roll", "rollaxis", "rot90",
    "row_stack", "split", "squeeze", "stack", "swapaxes", "tile", "transpose", "vsplit", "vstack",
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
    return ops.cut(flat.tile(-(-size // flat.size)), 0, 0, size).reshape(shape)


def squeeze(a: Any, axis: Any = None, out: ndarray | None = None) -> ndarray:
    """Without the given axes of size one, or without all of them."""
    return deliver(as_array(a).squeeze(axis), out)


def expand_dims(a: Any, axis: Any) -> ndarray:
    """With a new axis of size one."""
    return call("expand_dims", as_array(a), axis=as_attribute(axis))


def _at_least(ndim: int, arrays: Sequence[Any]) -> Any:
    results = [ops.at_least(as_array(array), ndim) for array in arrays]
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
    """The values repeated to fill a shape, in which -2 keeps an axis's size."""
    return as_array(array).broadcast_to(shape)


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


def concatenate(seq: Iterable[Any], axis: int | None = 0, out: ndarray | None = None) -> ndarray:
    """Arrays joined along an axis that they have; flattened first if that is None."""
    parts = [as_array(part).flatten() if axis is None else as_array(part) for part in seq]
    return deliver(ops.join(parts, as_attribute(axis or 0)), out)


concat = concatenate


def stack(arrays: Iterable[Any], axis: int = 0, out: ndarray | None = None) -> ndarray:
    """Arrays of one shape joined along a new axis."""
    return deliver(call("stack", *map(as_array, arrays), axis=as_attribute(axis)), out)


def vstack(arrays: Iterable[Any], out: ndarray | None = None) -> ndarray:
    """Arrays joined along axis 0, with vectors as rows."""
    return deliver(call("vstack", *map(as_array, arrays)), out)


row_stack = vstack


def hstack(arrays: Iterable[Any]) -> ndarray:
    """Arrays joined along axis 1, or vectors end to end."""
    return call("hstack", *map(as_array, arrays))


def dstack(arrays: Iterable[Any]) -> ndarray:
    """Arrays joined along axis 2, after `atleast_3d`."""
    return call("dstack", *map(as_array, arrays))


def column_stack(tup: Iterable[Any]) -> ndarray:
    """Arrays joined along axis 1, with vectors as columns."""
    return call("column_stack", *map(as_array, tup))


def append(arr: Any, values: Any, axis: int | None = None) -> ndarray:
    """`values` joined to the end of an axis; both are flattened first if that is None."""
    return concatenate(operands(arr, values), axis)


def _divide(ary: Any, where: Any, axis: int, by_count: Any) -> list[ndarray]:
    cuts, axis = as_attribute(where), as_attribute(axis)
    if isinstance(cuts, tuple):
        return list(ops.split(as_array(ary), axis=axis, indices=(0, *cuts)))
    if cuts < 1:
        raise ArgumentError(f"cannot split into {cuts} parts")
    return list(by_count(as_array(ary), axis=axis, sections=int(cuts)))


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """A number of equal parts, or the parts between the given positions."""
    return _divide(ary, indices_or_sections, axis, ops.split)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """As `split`, but if the parts cannot be equal, the first ones are longer by one."""
    return _divide(ary, indices_or_sections, axis, ops.array_split)


def vsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    """`split` along axis 0."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    """`split` along axis 1, or along a vector."""
    ary = as_array(ary)
    return split(ary, indices_or_sections, int(ary.ndim > 1))


def dsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    """`split` along axis 2."""
    return split(ary, indices_or_sections, 2)


# NumPy works out where each element goes, on their numbers; `take` then moves the elements.


def _numbered(shape: Iterable[int], first: int = 0) -> Any:
    sizes = tuple(map(operator.index, shape))
    return first + onp.arange(math.prod(sizes)).reshape(sizes)


def _places(obj: Any) -> Any:
    if isinstance(obj, slice):
        return obj
    places = onp.asarray(operator.index(obj) if isinstance(obj, int) else obj)
    return places.astype(int) if places.dtype.kind == "f" else places


def _is_index_in_varying(array: ndarray, obj: Any) -> bool:
    """Whether `obj` is one index into an array of symbolic size, which NumPy cannot number."""
    return isinstance(obj, int) and not isinstance(obj, bool) and not is_static(array.type.size)


def delete(arr: Any, obj: Any, axis: int | None = None) -> ndarray:
    """Without the slices at an index, a slice, indices or a mask."""
    array, axis = on_axis(as_array(arr), axis)
    if _is_index_in_varying(array, obj):
        return call("np_delete", array, axis=axis, int_ind=obj)
    return array.take(onp.delete(_numbered([array.shape[axis]]), _places(obj)), axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> ndarray:
    """With `values` put before the slices at an index, a slice or indices."""
    arr, axis = on_axis(as_array(arr), axis)
    new = from_argument(values, arr.dtype)
    if _is_index_in_varying(arr, obj) and -arr.shape[axis] <= obj <= arr.shape[axis]:
        return call("np_insert", arr, new, axis=axis, int_ind=obj)
    old = _numbered(arr.shape)
    order = onp.insert(old, _places(obj), _numbered(new.shape, old.size), axis)
    return concatenate([arr, new], None).take(order)

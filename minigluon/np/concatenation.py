"""Joining arrays and dividing them. Every result is a copy."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as onp

from minigluon.core.array import as_array, as_attribute, call, deliver, from_values, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.methods import on_axis
from minigluon.core.sizes import is_static
from minigluon.np.arguments import operands
from minigluon.ops import shape as ops

# fmt: off
__all__ = [
    "append", "array_split", "column_stack", "concat", "concatenate", "delete", "dsplit", "dstack",
    "hsplit", "hstack", "insert", "row_stack", "split", "stack", "vsplit", "vstack",
]
# fmt: on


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
    new = from_values(values, arr.dtype)
    if _is_index_in_varying(arr, obj) and -arr.shape[axis] <= obj <= arr.shape[axis]:
        return call("np_insert", arr, new, axis=axis, int_ind=obj)
    old = _numbered(arr.shape)
    order = onp.insert(old, _places(obj), _numbered(new.shape, old.size), axis)
    return concatenate([arr, new], None).take(order)

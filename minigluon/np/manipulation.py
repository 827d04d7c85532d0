"""Reshaping, joining, dividing and selecting. Every result is a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.core.array import as_array, as_attribute, call, deliver, ndarray
from minigluon.core.types import as_tuple
from minigluon.ops import shape as ops

__all__ = [
    "broadcast_to",
    "concatenate",
    "copy",
    "expand_dims",
    "ravel",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "take",
    "transpose",
]


def copy(a: Any) -> ndarray:
    """A copy with its own memory."""
    return as_array(a).copy()


def reshape(a: Any, newshape: Any, order: str = "C", out: ndarray | None = None) -> ndarray:
    """The same values in a new shape, in which one size may be -1."""
    return deliver(as_array(a).reshape(newshape, order=order), out)


def ravel(x: Any, order: str = "C") -> ndarray:
    """The values along one axis."""
    return as_array(x).flatten(order)


def transpose(a: Any, axes: Sequence[int] | None = None) -> ndarray:
    """The axes in the given order, or reversed."""
    return as_array(a).transpose(axes)


def swapaxes(a: Any, axis1: int, axis2: int) -> ndarray:
    """Two axes exchanged."""
    return as_array(a).swapaxes(axis1, axis2)


def squeeze(a: Any, axis: Any = None, out: ndarray | None = None) -> ndarray:
    """Without the given axes of size one, or without all of them."""
    return deliver(as_array(a).squeeze(axis), out)


def expand_dims(a: Any, axis: Any) -> ndarray:
    """With a new axis of size one."""
    return call("expand_dims", as_array(a), axis=as_attribute(axis))


def broadcast_to(array: Any, shape: Any) -> ndarray:
    """The values repeated to fill a shape."""
    return call("broadcast_to", as_array(array), shape=as_tuple(as_attribute(shape)))


def concatenate(seq: Sequence[Any], axis: int | None = 0, out: ndarray | None = None) -> ndarray:
    """Arrays joined along an axis that they have; flattened first if that is None."""
    parts = map(ravel if axis is None else as_array, seq)
    return deliver(call("concatenate", *parts, dim=axis or 0), out)


def stack(arrays: Sequence[Any], axis: int = 0, out: ndarray | None = None) -> ndarray:
    """Arrays of one shape joined along a new axis."""
    return deliver(call("stack", *map(as_array, arrays), axis=axis), out)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """A number of equal parts, or the parts between the given positions."""
    cuts = as_attribute(indices_or_sections)
    if isinstance(cuts, tuple):
        return list(ops.split(as_array(ary), axis=axis, indices=(0, *cuts)))
    if cuts < 1:
        raise ValueError(f"cannot split into {cuts} parts")
    return list(ops.split(as_array(ary), axis=axis, sections=int(cuts)))


def take(
    a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: ndarray | None = None
) -> ndarray:
    """The slices at `indices`. One out of range will "raise", "clip" or "wrap"."""
    source = ravel(a) if axis is None else as_array(a)
    return deliver(call("take", source, as_array(indices), axis=axis or 0, mode=mode), out)

"""Reshaping, cutting and combining in the ways that networks need."""

from __future__ import annotations

import functools
import operator
from typing import Any

from minigluon.core.array import as_attribute, call, ndarray, require_c_order
from minigluon.core.device import Device
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.types import as_tuple
from minigluon.npx.faces import into, one_or_list, sizes, takes_out
from minigluon.ops import regions

__all__ = [
    "add_n",
    "arange_like",
    "batch_flatten",
    "broadcast_greater",
    "broadcast_like",
    "cast",
    "constraint_check",
    "pad",
    "reshape",
    "reshape_like",
    "shape_array",
    "slice",
    "slice_channel",
    "slice_like",
    "stop_gradient",
]


@takes_out
def batch_flatten(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """All axes but the first merged into one."""
    return into(out, call("flatten", data))


def reshape(a: ndarray, newshape: Any, reverse: bool = False, order: str = "C") -> ndarray:
    """A reshape whose sizes may be codes, matched to the old sizes from the left or in `reverse`.

    -1 infers a size, -2 copies one, -3 drops a size of 1, -4 copies all the rest, -5 merges two,
    and -6 splits one into the next two.
    """
    require_c_order(order)
    return call("reshape", a, newshape=as_tuple(as_attribute(newshape)), reverse=reverse)


@takes_out
def reshape_like(
    lhs: ndarray,
    rhs: ndarray,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """`lhs` in the shape of `rhs`, or with a range of its axes shaped like a range of those."""
    if (lhs_begin, lhs_end, rhs_begin, rhs_end) == (None,) * 4:
        return into(out, call("reshape_like", lhs, rhs))
    shape = list(lhs.shape)
    shape[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return into(out, lhs.reshape(shape))


def broadcast_like(
    lhs: ndarray, rhs: ndarray, lhs_axes: Any = None, rhs_axes: Any = None
) -> ndarray:
    """`lhs` broadcast to the shape of `rhs`, or only its `lhs_axes` to the sizes of `rhs_axes`."""
    own, other = (None if axes is None else sizes(axes) for axes in (lhs_axes, rhs_axes))
    return call("broadcast_like", lhs, rhs, lhs_axes=own, rhs_axes=other)


def arange_like(
    data: ndarray,
    start: float = 0.0,
    step: float = 1.0,
    repeat: int = 1,
    ctx: Device | None = None,
    axis: int | None = None,
) -> ndarray:
    """start, start + step and so on, each `repeat` times, to fill `data` or one of its axes."""
    result = call("arange_like", data, start=start + 0.0, step=step + 0.0, repeat=repeat, axis=axis)
    return result.to_device(ctx or data.device)


@takes_out
def shape_array(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """The shape, as an array of int64."""
    return into(out, call("shape_array", data))


@takes_out
def slice(
    data: ndarray,
    begin: Any,
    end: Any,
    step: Any = (),
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """A copy of data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]."""
    begin, end = (as_tuple(as_attribute(bounds)) for bounds in (begin, end))
    return into(out, call("slice_ranges", data, begin=begin, end=end, step=sizes(step)))


@takes_out
def slice_like(
    data: ndarray,
    shape_like: ndarray,
    axes: Any = (),
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The start of `data`, with the sizes of `shape_like` on the given axes, or on all."""
    return into(out, call("slice_like", data, shape_like, axes=sizes(axes)))


@takes_out
def slice_channel(
    data: ndarray,
    num_outputs: int,
    axis: int = 1,
    squeeze_axis: bool = False,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """A list of equal parts, or the only one. `squeeze_axis` drops the axis if it has size 1."""
    options = {"axis": axis, "squeeze_axis": bool(squeeze_axis)}
    return into(
        out, one_or_list(regions.slice_channel(data, num_outputs=int(num_outputs), **options))
    )


@takes_out
def pad(
    data: ndarray,
    mode: str,
    pad_width: Any,
    constant_value: float = 0.0,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Extends each axis with a "constant", its "edge" value or, for "reflect", its mirror image.

    `pad_width` is flat: before and after the first axis, before and after the second, and so on.
    """
    options = {"pad_width": sizes(pad_width), "constant_value": float(constant_value)}
    return into(out, call("pad_sides", data, mode=mode, **options))


@takes_out
def add_n(*args: ndarray, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """The sum of arrays of one shape."""
    if not args:
        raise ArgumentError("add_n needs at least one array")
    shapes = [array.type.shape for array in args]
    if shapes[1:] != shapes[:-1]:
        raise ShapeError(f"add_n got the shapes {shapes}; expected them to be equal")
    return into(out, functools.reduce(operator.add, args) if args[1:] else args[0].copy())


@takes_out
def cast(
    data: ndarray, dtype: Any, *, out: ndarray | None = None, name: str | None = None
) -> ndarray:
    """The values as another dtype."""
    return into(out, data.astype(dtype))


@takes_out
def stop_gradient(data: ndarray, *, out: ndarray | None = None, name: str | None = None) -> ndarray:
    """The same values, through which no gradient flows."""
    return into(out, call("stop_gradient", data))


@takes_out
def broadcast_greater(
    lhs: ndarray, rhs: ndarray, *, out: ndarray | None = None, name: str | None = None
) -> ndarray:
    """lhs > rhs, as 1 or 0 in the dtype of `lhs`."""
    return into(out, call("classic_greater", lhs, rhs))


def constraint_check(x: ndarray, msg: str = "Constraint violated.") -> ndarray:
    """True if all of `x` is, and otherwise a `ValueError` with the message.

    A graph tests this on every call, provided that its outputs depend on the result.
    """
    return call("constraint_check", x, msg=msg)

"""Cutting, padding and stretching an array, to given bounds or to another array's sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import REQUIRED, Arrays, Op, Spelling
from minigluon.core.types import Axes, Shape, as_tuple, normalize_axes, normalize_axis
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import ON_ANY_DEVICE, arange, coordinates, full
from minigluon.ops.elementwise import floor, rint
from minigluon.ops.shape import broadcast_to, concatenate, cut, flipped, join, resized, split
from minigluon.ops.sort import median


def _slice_ranges(x: ndarray, begin: Any, end: Any, step: Any) -> ndarray:
    begin, end, step = map(as_tuple, (begin, end, step))
    if len(begin) != len(end) or len(step) not in (0, len(begin)) or len(begin) > x.ndim:
        raise ShapeError(
            f"slice: got begin {begin}, end {end} and step {step}; expected as many of each, and "
            f"at most one for each axis of {x.shape}"
        )
    if 0 in step:
        raise ArgumentError(f"slice: step is {step}; expected no 0")
    return call("slice", x, subscript=tuple(itertools.zip_longest(begin, end, step)))


slice_ranges = Op(
    "slice_ranges",
    attrs={"begin": REQUIRED, "end": REQUIRED, "step": ()},
    formula=_slice_ranges,
    mxnet="slice",
)


def _slice_like(x: ndarray, like: ndarray, axes: Axes) -> ndarray:
    if axes == () and x.ndim != like.ndim:
        raise ShapeError(f"slice_like: {x.shape} and {like.shape} differ in rank; give the axes")
    ends: list[int | None] = [None] * x.ndim
    for axis in normalize_axes(None if axes == () else axes, x.ndim):
        if axis >= like.ndim or like.shape[axis] > x.shape[axis]:
            raise ShapeError(f"slice_like: cannot cut axis {axis} of {x.shape} to {like.shape}")
        ends[axis] = like.shape[axis]
    return call("slice", x, subscript=tuple((None, end, None) for end in ends))


slice_like = Op("slice_like", attrs={"axes": ()}, formula=_slice_like, mxnet="slice_like")


def _slice_channel(x: ndarray, num_outputs: int, axis: int, squeeze_axis: bool) -> Any:
    expect_at_least("num_outputs", num_outputs, 1)
    parts = split(x, axis=axis, sections=num_outputs)
    return tuple(part.squeeze(axis) for part in parts) if squeeze_axis else parts


slice_channel = Op[Arrays](
    "slice_channel",
    attrs={"num_outputs": REQUIRED, "axis": 1, "squeeze_axis": False},
    formula=_slice_channel,
    outputs=lambda num_outputs, **_: num_outputs,
    mxnet="SliceChannel",
)


def _broadcast_like(x: ndarray, like: ndarray, lhs_axes: Axes, rhs_axes: Axes) -> Any:
    if lhs_axes is None and rhs_axes is None:
        return broadcast_to(x, shape=like.shape)
    if None in (lhs_axes, rhs_axes) or len(as_tuple(lhs_axes)) != len(as_tuple(rhs_axes)):
        raise ArgumentError(f"broadcast_like: the axes {lhs_axes} and {rhs_axes} do not pair up")
    shape = list(x.shape)
    for own, other in zip(as_tuple(lhs_axes), as_tuple(rhs_axes), strict=True):
        shape[normalize_axis(own, x.ndim)] = like.shape[normalize_axis(other, like.ndim)]
    return broadcast_to(x, shape=tuple(shape))


broadcast_like = Op(
    "broadcast_like",
    attrs={"lhs_axes": None, "rhs_axes": None},
    formula=_broadcast_like,
    mxnet="broadcast_like",
)


def _arange_like(x: ndarray, start: float, step: float, repeat: int, axis: int | None) -> ndarray:
    expect_at_least("repeat", repeat, 1)
    shape = x.shape if axis is None else (x.shape[normalize_axis(axis, x.ndim)],)
    count = x.size if axis is None else shape[0]
    steps: ndarray = arange(stop=count, dtype="int64") // repeat
    return (start + step * steps.astype("float64")).astype(x.dtype).reshape(shape)


arange_like = Op(
    "arange_like",
    attrs={"start": 0.0, "step": 1.0, "repeat": 1, "axis": None},
    formula=_arange_like,
    mxnet=Spelling("_contrib_arange_like", {}, ON_ANY_DEVICE),
)


def _shape_array(x: ndarray) -> Any:
    sizes = [full(shape=(1,), value=size, dtype="int64") for size in x.shape]
    return concatenate(*sizes, dim=0) if sizes else full(shape=(0,), value=0, dtype="int64")


shape_array = Op("shape_array", formula=_shape_array, mxnet="shape_array")


def _pad_sides(x: ndarray, mode: str, pad_width: Shape, constant_value: float) -> ndarray:
    check_choice("mode", mode, "constant", "edge", "reflect")
    if len(as_tuple(pad_width)) != 2 * x.ndim:
        raise ShapeError(f"pad: pad_width is {pad_width}; expected two for each axis of {x.shape}")
    widths = tuple(zip(pad_width[::2], pad_width[1::2], strict=True))
    values = ((constant_value, constant_value),) * x.ndim
    return call("pad", x, widths=widths, mode=mode, values=values)


pad_sides = Op(
    "pad_sides",
    attrs={"mode": "constant", "pad_width": REQUIRED, "constant_value": 0.0},
    formula=_pad_sides,
    mxnet="Pad",
)


# Padding. Each mode says what follows the end of an axis; the start is its mirror image.


Pairs = tuple[tuple[Any, Any], ...]  # (before, after) for each axis

_STATISTICS: dict[str, Callable[..., ndarray]] = {
    "maximum": ndarray.max,
    "minimum": ndarray.min,
    "mean": ndarray.mean,
    "median": median,
}
_PERIODIC = ("reflect", "symmetric", "wrap")
# Each mode, and what NumPy calls its `values`.
MODES = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("edge", *_PERIODIC)),
}


def _continued(x: ndarray, axis: int, width: int, mode: str, odd: bool) -> ndarray:
    """The start of a periodic margin: `width` slices, or as many as `x` supplies."""
    size = x.shape[axis]
    skipped = int(mode == "reflect" and size > 1)
    count = min(width, size - skipped)
    if mode == "wrap":
        return cut(x, axis, 0, count)
    piece = cut(x, axis, -1 - skipped, -1 - skipped - count, -1)
    return 2 * cut(x, axis, -1, None) - piece if odd else piece


def _periodic(x: ndarray, axis: int, width: int, mode: str, odd: bool) -> ndarray:
    pieces = [_continued(x, axis, width, mode, odd)]
    while width := width - pieces[-1].shape[axis]:
        x = cut(join([x, pieces[-1]], axis), axis, -x.shape[axis], None)
        pieces.append(_continued(x, axis, width, mode, odd))
    return join(pieces, axis) if len(pieces) > 1 else pieces[0]


def _margin(x: ndarray, axis: int, width: int, mode: str, value: Any, odd: bool) -> ndarray:
    """The `width` slices that follow `x`."""
    if not x.shape[axis]:
        raise ShapeError(f"pad: axis {axis} of {x.shape} is empty, so {mode!r} cannot extend it")
    if mode in _PERIODIC:
        return _periodic(x, axis, width, mode, odd)
    shape = resized(x.shape, axis, width)
    if mode in _STATISTICS:
        expect_at_least("stat_length", 1 if value is None else value, 1)
        near = x if value is None else cut(x, axis, -value, None)
        margin, to_whole = _STATISTICS[mode](near, axis, keepdims=True), rint
    else:
        margin, to_whole = cut(x, axis, -1, None), floor
    if mode == "linear_ramp":
        remaining = (width - 1 - coordinates(shape, axis)).astype("float64")
        margin = value + remaining * ((margin.astype("float64") - value) / width)
    if margin.dtype != x.dtype:
        margin = (margin if x.dtype.kind == "f" else to_whole(margin)).astype(x.dtype)
    return call("broadcast_to", margin, shape=shape)


def _pad(x: ndarray, widths: Pairs, mode: str, values: Pairs | None, odd: bool) -> ndarray:
    """`values` are the constants, the ends of the ramps, or the lengths for the statistics."""
    check_choice("mode", mode, *MODES)
    if len(widths) != x.ndim:
        raise ShapeError(f"pad: got widths for {len(widths)} axes; expected {x.ndim}")
    expect_at_least("pad_width", sum(widths, ()), 0)
    values = values or ((None, None) if mode in _STATISTICS else (0, 0),) * x.ndim
    if not any(map(any, widths)) or (mode == "constant" and not any(map(any, values))):
        sizes = list(zip(x.shape, widths, strict=True))
        inside = tuple((before, before + size, None) for size, (before, _) in sizes)
        shape = tuple(size + sum(pair) for size, pair in sizes)
        return call("unslice", x, subscript=inside, shape=shape)

    def margin(x: ndarray, axis: int, side: int) -> Any:
        width, value = widths[axis][side], values[axis][side]
        if mode == "constant":
            return full(shape=resized(x.shape, axis, width), value=value, dtype=x.dtype.name)
        if side:
            return _margin(x, axis, width, mode, value, odd)
        return flipped(_margin(flipped(x, axis), axis, width, mode, value, odd), axis)

    for axis, (before, after) in enumerate(widths):
        head = [margin(x, axis, 0)] if before else []
        tail = [margin(x, axis, 1)] if after else []
        x = join([*head, x, *tail], axis) if head or tail else x
    return x


pad = Op(
    "pad",
    attrs={"widths": REQUIRED, "mode": "constant", "values": None, "odd": False},
    formula=_pad,
)

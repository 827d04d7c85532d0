"""Padding. Each mode says what follows the end of an axis; the start is its mirror image."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import REQUIRED, Op
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import coordinates, full
from minigluon.ops.elementwise import floor, rint
from minigluon.ops.repetition import flipped
from minigluon.ops.shape import cut, join, resized
from minigluon.ops.sort import median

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

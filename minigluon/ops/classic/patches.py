"""Classic operators on an image's patches: laying them out as columns, and comparing them."""

from __future__ import annotations

import itertools
import math
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED
from minigluon.core.subscripts import ELLIPSIS
from minigluon.core.types import Shape, as_tuple
from minigluon.ops import window
from minigluon.ops.checks import expect_at_least, expect_shape
from minigluon.ops.classic.define import classic
from minigluon.ops.shape import stack

_WINDOW = {"kernel": REQUIRED, "stride": (), "dilate": (), "pad": ()}


def _padded(x: ndarray, widths: Shape) -> ndarray:
    pairs = tuple((width, width) for width in (0, 0, *widths))
    return call("pad", x, widths=pairs, mode="constant")


def _im2col(x: ndarray, **attrs: Any) -> ndarray:
    axes = window.slides(x.shape, **attrs)
    padded = _padded(x, tuple(axis.pad for axis in axes))
    taps = [padded[visited] for _, visited in window.taps(axes)]
    places = math.prod(window.output_size(axes))
    return stack(*taps, axis=2).reshape(x.shape[0], x.shape[1] * len(taps), places)


def _col2im(columns: ndarray, output_size: Shape, **attrs: Any) -> Any:
    """The transpose of `_im2col`: where windows overlap, their values are added."""
    axes = window.slides((1, 1, *as_tuple(output_size)), **attrs)
    taps, places = [visited for _, visited in window.taps(axes)], window.output_size(axes)
    if columns.ndim != 3 or columns.shape[1] % len(taps) or columns.shape[2] != math.prod(places):
        raise ShapeError(
            f"col2im: the input has shape {columns.shape}; expected (batch, channels × "
            f"{len(taps)} taps, {math.prod(places)} windows)"
        )
    leading = columns.shape[0], columns.shape[1] // len(taps)
    by_tap = columns.reshape(*leading, len(taps), *places)
    shape = (*leading, *(axis.size + 2 * axis.pad for axis in axes))
    padded: Any = 0
    for tap, (_, *ranges) in enumerate(taps):
        subscript = (ELLIPSIS, *((each.start, each.stop, each.step) for each in ranges))
        padded = call("unslice", by_tap[:, :, tap], subscript=subscript, shape=shape) + padded
    return padded[window.interior(axes)]


def _correlation(
    first: ndarray,
    second: ndarray,
    *,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    pad_size: int,
    is_multiply: bool,
) -> Any:
    """FlowNet's cost volume: a channel for each displacement of `second`, row by row."""
    expect_shape("data2", second.type, first.shape)
    expect_at_least("the strides", (stride1, stride2), 1)
    expect_at_least("max_displacement and pad_size", (max_displacement, pad_size), 0)
    if kernel_size < 1 or kernel_size % 2 == 0:
        raise ArgumentError(f"kernel_size is {kernel_size}; expected a positive odd number")
    least = 2 * (max_displacement - pad_size) + kernel_size
    if first.ndim != 4 or any(size < least for size in first.shape[2:]):
        raise ShapeError(
            f"Correlation: the inputs have shape {first.shape}; expected NCHW images with sides "
            f"of at least {least}"
        )
    first, second = (_padded(x, (pad_size, pad_size)) for x in (first, second))

    def moved(x: ndarray, *shifts: int) -> ndarray:
        rows, columns = (
            slice(max_displacement + shift, shift - max_displacement or None) for shift in shifts
        )
        return x[:, :, rows, columns]

    reach, centre = max_displacement // stride2 * stride2, moved(first, 0, 0)
    costs = []
    for shifts in itertools.product(range(-reach, reach + 1, stride2), repeat=2):
        other = moved(second, *shifts)
        costs.append((centre * other if is_multiply else abs(centre - other)).mean(1))
    patches = window.slides(centre.shape, (kernel_size, kernel_size), stride1)
    volume = stack(*costs, axis=1)
    return sum(volume[visited] for _, visited in window.taps(patches)) / kernel_size**2


classic("im2col", _im2col, **_WINDOW)
classic("col2im", _col2im, output_size=REQUIRED, **_WINDOW)
classic(
    "Correlation",
    _correlation,
    kernel_size=1,
    max_displacement=1,
    stride1=1,
    stride2=1,
    pad_size=0,
    is_multiply=True,
)

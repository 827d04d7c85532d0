"""Reading an array between its elements: resizing, sampling on a grid, and adaptive pooling."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import REQUIRED, Op
from minigluon.core.sizes import is_static
from minigluon.core.types import INT64, Shape
from minigluon.ops.checks import expect_float
from minigluon.ops.creation import arange, coordinates, full
from minigluon.ops.elementwise import select
from minigluon.ops.indexing import pick, take
from minigluon.ops.normalization import statistics_dtype
from minigluon.ops.pooling import pooling
from minigluon.ops.shape import broadcast_to, expand_dims

_CUBIC = -0.75  # the kernel's slope at a distance of 1, as in OpenCV and PyTorch


def _total(terms: Iterable[ndarray]) -> ndarray:
    return functools.reduce(operator.add, terms)


def _shares(fraction: ndarray, mode: str) -> dict[int, ndarray]:
    """Each neighbour's share in a place, by its distance from the element before that place."""
    if mode == "linear":
        return {0: 1 - fraction, 1: fraction}

    def near(distance: ndarray) -> ndarray:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1

    def far(beyond: ndarray) -> ndarray:
        return _CUBIC * beyond * (1 - beyond) * (1 - beyond)

    return {-1: far(fraction), 0: near(fraction), 1: near(1 - fraction), 2: far(1 - fraction)}


def resized(
    x: ndarray, axis: int, size: int, ratio: tuple[int, int], mode: str, align_corners: bool
) -> ndarray:
    """Resize an axis, so that `ratio[0]` old elements become `ratio[1]` new ones.

    Places are fractions of integers, so no rounding moves one to another element.
    """
    (old, new), steps = ratio, arange(stop=size, dtype="int64")
    if mode == "nearest":
        return take(x, steps * old // new, axis=axis)
    if align_corners:
        above, below = steps * (x.shape[axis] - 1), full(shape=(), value=size - 1, dtype="int64")
    else:
        above, below = (2 * steps + 1) * old - new, full(shape=(), value=2 * new, dtype="int64")
    below, wide = below.clip(1), statistics_dtype(expect_float("the input", x.type).dtype)
    before = above // below
    fraction = (above - before * below).astype(wide) / below.astype(wide)
    shares = _shares(fraction.reshape(-1, *[1] * (x.ndim - 1 - axis)), mode)
    terms = (take(x, before + offset, axis=axis) * share for offset, share in shares.items())
    return _total(terms).astype(x.dtype, copy=False)


def repeated(x: ndarray, axis: int, count: int) -> ndarray:
    """Repeat each element along an axis, by views that a compiled graph copies once."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(x, axis=axis + 1), shape=(*before, size, count, *after))
    return spread.reshape(*before, size * count, *after)


def _taps(
    places: ndarray, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[ndarray, ndarray]]:
    """Along one axis of a grid: the pixels that each place reads, with their shares."""
    if padding_mode == "reflection":
        places = 1 - abs((places + 1) % 4 - 2)
    places = (places + 1) * ((size - 1) / 2) if align_corners else ((places + 1) * size - 1) / 2
    places = places if padding_mode == "zeros" else places.clip(0, size - 1)
    before = call("rint" if mode == "nearest" else "floor", places)
    shares: Any = {0: 1} if mode == "nearest" else _shares(places - before, "linear")
    pixels = ((before + offset, share) for offset, share in shares.items())
    return [
        (pixel.clip(0, size - 1).astype(INT64), share * ((pixel >= 0) & (pixel < size)))
        for pixel, share in pixels
    ]


def sampled(
    x: ndarray,
    across: ndarray,
    down: ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> ndarray:
    """Read NCHW images at places from -1 to 1, given as two arrays of (batch, 1, rows, columns)."""
    image, channel = coordinates(x.shape, 0), coordinates(x.shape, 1)
    rows = _taps(down, x.shape[2], mode, padding_mode, align_corners)
    columns = _taps(across, x.shape[3], mode, padding_mode, align_corners)
    return _total(
        x[image, channel, row, column] * (first * second).astype(x.dtype, copy=False)
        for (row, first), (column, second) in itertools.product(rows, columns)
    )


def _pool_axis(x: ndarray, axis: int, count: int, pool_type: str) -> ndarray:
    """Pool `count` cells that cover an axis, and overlap where an element is cut."""
    size, cells = x.shape[axis], arange(stop=count, dtype="int64")[:, None]
    start, stop = cells * size // count, ((cells + 1) * size + (count - 1)) // count
    places = start + arange(stop=(size + 2 * count - 2) // count, dtype="int64")
    windows = take(x, call("minimum", places, stop - 1), axis=axis)
    if pool_type == "max":  # one of equal elements gets the gradient
        return pick(windows, windows.argmax(axis + 1), axis=axis + 1)
    trailing = [1] * (x.ndim - 1 - axis)
    inside = select((places < stop).reshape(*places.shape, *trailing), windows, 0)
    total = inside.sum(axis + 1, statistics_dtype(x.dtype))
    return (total / (stop - start).reshape(-1, *trailing).astype(total.dtype)).astype(x.dtype)


def _adaptive_pooling(x: ndarray, output_size: tuple[int | None, ...], pool_type: str) -> ndarray:
    check_choice("pool_type", pool_type, "avg", "max")
    expect_float("adaptive_pooling: the input", x.type)
    if x.ndim != 2 + len(output_size) or not all(x.type.shape[2:]):
        raise ShapeError(
            f"adaptive_pooling: the input has shape {x.type.shape}; expected batch, channels and "
            f"{len(output_size)} more axes that are not empty"
        )
    if all(count == 1 for count in output_size):
        return pooling(x, pool_type=pool_type, kernel=output_size, global_pool=True)
    pairs = [
        (old, old if new is None else new)
        for old, new in zip(x.shape[2:], output_size, strict=True)
    ]
    if is_static(*x.shape[2:]) and not any(old % new for old, new in pairs):
        cell: Shape = tuple(old // new for old, new in pairs)
        return pooling(x, pool_type=pool_type, kernel=cell, stride=cell)
    for axis, count in reversed([*enumerate(output_size, 2)]):
        x = x.copy() if count is None else _pool_axis(x, axis, count, pool_type)
    return x


adaptive_pooling = Op(
    "adaptive_pooling",
    attrs={"output_size": REQUIRED, "pool_type": "avg"},
    formula=_adaptive_pooling,
)

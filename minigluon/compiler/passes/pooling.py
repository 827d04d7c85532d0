"""Rules that turn pooling and its gradient into reductions over windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minigluon.compiler.passes import sliding_window
from minigluon.core.array import ndarray
from minigluon.core.sizes import same
from minigluon.core.types import FLOAT32, FLOAT64, INT8, INT16, INT32, UINT8
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import pooling as ops
from minigluon.ops.creation import arange
from minigluon.ops.elementwise import select
from minigluon.ops.shape import broadcast_to
from minigluon.ops.window import Slide


def _has_kernel(x: ndarray) -> bool:
    return x.dtype in (FLOAT32, FLOAT64, INT8, UINT8, INT16, INT32) and x.size > 0


def _tap_numbers(axes: Sequence[Slide]) -> ndarray:
    kernel = [axis.kernel for axis in axes]
    numbers = arange(stop=math.prod(kernel), dtype="int32")
    return numbers.reshape(kernel)


@rule(ops.pooling)
def pool_over_windows(match: Match) -> ndarray | None:
    (x,), attrs = match.inputs, match.attrs
    if not _has_kernel(x):
        return None
    axes = ops.pool_slides(x.shape, **attrs)
    taps = sliding_window.tap_axes(len(axes))
    if attrs["pool_type"] == "max":
        return sliding_window.windows_of(x, axes, ops.lowest(x.dtype)).max(taps)
    sums = sliding_window.windows_of(x, axes).sum(taps)
    if attrs["pool_type"] == "sum":
        return sums
    return sums / ops.pool_divisors(shape=x.shape, dtype=x.dtype.name, **attrs)


@rule(ops.pool_winners)
def winners_over_windows(match: Match) -> ndarray | None:
    x, y = match.inputs
    if not _has_kernel(x):
        return None
    axes = ops.pool_slides(x.shape, **match.attrs)
    numbers = _tap_numbers(axes)
    is_maximum = sliding_window.windows_of(x, axes, math.nan) == y.reshape(
        *y.shape, *[1] * len(axes)
    )
    return select(is_maximum, numbers, numbers.size).min(sliding_window.tap_axes(len(axes)))


@rule(ops.unpool)
def unpool_by_phases(match: Match) -> ndarray | None:
    (dy, *winners), shape = match.inputs, match.attrs["shape"]
    if not _has_kernel(dy):
        return None
    axes = ops.pool_slides(**match.attrs)
    numbers, taps = _tap_numbers(axes), sliding_window.tap_axes(len(axes))

    def shares(numbers: ndarray, dy: ndarray, *winners: ndarray) -> ndarray:
        return select(winners[0] == numbers, dy, 0) if winners else dy

    def piece(subscript: sliding_window.Taps, *views: ndarray) -> ndarray:
        own = numbers[subscript]
        if own.size == 1:  # windows that do not overlap need no sum
            return shares(own.reshape(()), *(view.squeeze(taps) for view in views))
        return shares(own, *views).sum(taps)

    if all(same(axis.kernel, axis.size) and not axis.pad for axis in axes):
        return shares(numbers, dy, *winners) if winners else broadcast_to(dy, shape=shape)
    return sliding_window.transposed(axes, shape, match.inputs, piece)


RULES = [pool_over_windows, winners_over_windows, unpool_by_phases]

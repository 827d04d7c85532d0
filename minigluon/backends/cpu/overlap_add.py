"""The gradients of wide or far-strided windows, as sums of windows that overlap.

`sliding_window.transposed` gathers instead. That is faster for small windows, but it has a piece
for each phase of the stride, and works on stored zeros where a window is as wide as the output.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.compiler.primitives import internal_op, required
from minigluon.core.array import ndarray
from minigluon.core.sizes import typical
from minigluon.core.subscripts import ARRAY
from minigluon.core.types import FLOAT32, FLOAT64, Data, Shape, ceil_div
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import indexing, pooling, window
from minigluon.ops.creation import coordinates
from minigluon.ops.elementwise import select
from minigluon.ops.shape import broadcast_to
from minigluon.ops.window import Slide

FEW_CHANNELS = 8  # too few to be a vector's lanes
_MOST_PHASES = 16
_FEW_TAPS = 9


def _overlap_add(*factors: Data, shape: Shape, stride: Shape, dilate: Shape, **_: Any) -> Data:
    terms, rank = math.prod(factors[1:], start=factors[0]).sum(-1), len(stride)
    result = onp.zeros(shape, terms.dtype)
    for tap in onp.ndindex(terms.shape[-rank:]):
        columns = zip(tap, dilate, stride, terms.shape[-2 * rank :], strict=False)
        pixels = (slice(n * gap, n * gap + count * step, step) for n, gap, step, count in columns)
        place: Any = ..., *pixels
        result[place] += terms[(..., *tap)]
    return result


# The transpose of `windows`. One or two factors broadcast to (batch, channels..., positions...,
# taps..., terms), and each of their products is added to its place in an image of `shape`.
overlap_add = internal_op(
    "overlap_add",
    attrs=required("shape", "stride", "dilate", "channels_last"),
    infer=lambda *factors, shape, **_: factors[0].with_shape(shape),
    compute=_overlap_add,
)


def sum_windows(factors: Sequence[ndarray], axes: Sequence[Slide], channels_last: bool) -> ndarray:
    """Apply `overlap_add`, and cut the padding off."""
    leading = factors[-1].shape[1 : -2 * len(axes) - 1]
    total = overlap_add(
        *factors,
        shape=(factors[0].shape[0], *leading, *window.padded_shape((), tuple(axes))),
        stride=tuple(axis.stride for axis in axes),
        dilate=tuple(axis.dilate for axis in axes),
        channels_last=channels_last,
    )
    return total[window.interior(tuple(axes))]


def work_of_phases(axes: Sequence[Slide]) -> float:
    """The products that `sliding_window.transposed` takes for each real one."""
    if math.prod(min(axis.stride, axis.kernel) for axis in axes) > _MOST_PHASES:
        return math.inf
    return math.prod(typical(ceil_div(x.size, x.stride)) / typical(x.count) for x in axes)


@rule(pooling.unpool)
def unpool_wide_windows(match: Match) -> ndarray | None:
    (dy, *winners), shape = match.inputs, match.attrs["shape"]
    if dy.dtype not in (FLOAT32, FLOAT64) or not dy.size or match.attrs["global_pool"]:
        return None
    axes = pooling.pool_slides(**match.attrs)
    kernel = tuple(axis.kernel for axis in axes)
    if not winners:
        if work_of_phases(axes) < 2:
            return None
        spread = dy.reshape(*dy.shape, *[1] * len(axes), 1)
        terms = broadcast_to(spread, shape=(*dy.shape, *kernel, 1))
        return sum_windows([terms], axes, typical(shape[1]) >= FEW_CHANNELS)
    if math.prod(kernel) <= _FEW_TAPS and work_of_phases(axes) < 2:
        return None
    places = [coordinates(dy.shape, n) for n in range(dy.ndim)]
    counts = winners[0] < math.prod(kernel)
    for n, axis in enumerate(axes):
        tap = winners[0] // math.prod(kernel[n + 1 :]) % axis.kernel
        place = places[2 + n] * axis.stride + tap - axis.pad
        is_inside = (place >= 0) & (place < axis.size)
        places[2 + n], counts = select(is_inside, place, 0), counts & is_inside
    values = select(counts, dy, 0)
    return indexing.unslice(values, *places, subscript=(ARRAY,) * dy.ndim, shape=shape)


RULES = [unpool_wide_windows]

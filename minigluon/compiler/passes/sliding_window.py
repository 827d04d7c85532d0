"""Sliding windows as views of a padded array, for convolution, pooling and their gradients."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import EllipsisType

from minigluon.compiler.primitives import assemble, laid_out, windows
from minigluon.core.array import ndarray
from minigluon.core.sizes import is_static, max_size, same, typical, upper_bound
from minigluon.core.types import Shape, ceil_div
from minigluon.ops.creation import scalar_like
from minigluon.ops.window import Slide

_FEW_CHANNELS = 8  # too few to be worth moving last

Taps = tuple[EllipsisType | slice, ...]  # a subscript that picks a phase's taps from a kernel


def with_halo(
    x: ndarray, padding: Sequence[tuple[int, int]], fill: float, channels: int = 0
) -> ndarray:
    """`x` with its padding stored around it, so that no inner loop has an edge case.

    With `channels`, it is widened to that many, and they are last in memory however few.
    """
    # With planes of a symbolic size, a window's elements would not lie at constant distances.
    has_planes = not channels and typical(x.shape[1]) < _FEW_CHANNELS and is_static(*x.shape[2:])
    innermost = None if has_planes else 1
    padding = [(0, 0), (0, max_size(0, channels - x.shape[1])), *padding]
    shape = tuple(size + sum(pad) for size, pad in zip(x.shape, padding, strict=True))
    if same(shape, x.shape):
        return laid_out(x, innermost=innermost) if innermost else x
    region = tuple((pad[0], pad[0] + size, 1) for size, pad in zip(x.shape, padding, strict=True))
    return assemble(scalar_like(fill, x), x, shape=shape, regions=(region,), innermost=innermost)


def windows_of(x: ndarray, axes: Sequence[Slide], fill: float = 0, channels: int = 0) -> ndarray:
    """The windows of `x`, as (batch, channels, positions..., taps...)."""
    halo = with_halo(x, [axis.padding for axis in axes], fill, channels)
    return windows(
        halo, start=(0,) * len(axes), **_columns(axes, "count", "stride", "kernel", "dilate")
    )


def _columns(records: Sequence[object], *names: str) -> dict[str, Shape]:
    return {name: tuple(getattr(record, name) for record in records) for name in names}


def tap_axes(rank: int) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


@dataclass(frozen=True)
class Phase:
    """The input positions `first`, `first + stride`, ..., which the same taps of a window visit.

    Their gradient is a window of stride 1 over the output's gradient, starting at `start`.
    """

    first: int
    count: int
    taps: range  # in the order of the output positions that they come from
    start: int
    dilate: int

    @property
    def kernel(self) -> int:
        return len(self.taps)

    @property
    def stop(self) -> int:
        return self.start + self.count + (self.kernel - 1) * self.dilate


def _phases(axis: Slide) -> list[Phase]:
    common, result = math.gcd(axis.stride, axis.dilate), []
    for first in range(min(axis.stride, axis.size)):
        offsets = {tap: first + axis.pad - tap * axis.dilate for tap in range(axis.kernel)}
        last = max(
            (tap for tap, offset in offsets.items() if offset % axis.stride == 0), default=-1
        )
        if last >= 0:
            count = ceil_div(axis.size - first, axis.stride)
            taps = range(last, -1, -(axis.stride // common))
            result.append(
                Phase(first, count, taps, offsets[last] // axis.stride, axis.dilate // common)
            )
    return result


def transposed(
    axes: Sequence[Slide],
    shape: Shape,
    arrays: Sequence[ndarray],
    piece: Callable[..., ndarray],
) -> ndarray:
    """An array of the input's `shape`, gathered phase by phase from `arrays` of the output's.

    `piece(taps, *views)` gets a phase's subscript in the kernel and its windows over each array.
    Nothing is scattered or accumulated, and no work is spent on the gaps that a stride leaves.
    """
    phases = [_phases(axis) for axis in axes]
    padding = [
        (
            max([0, *(-p.start for p in own)]),
            max([0, *(upper_bound(p.stop - axis.count) for p in own)]),
        )
        for own, axis in zip(phases, axes, strict=True)
    ]
    halos = [with_halo(array, padding, 0) for array in arrays]
    pieces, regions = [], []
    for chosen in itertools.product(*phases):
        start = tuple(phase.start + pad[0] for phase, pad in zip(chosen, padding, strict=True))
        geometry = _columns(chosen, "count", "kernel", "dilate")
        views = [windows(x, start=start, stride=(1,) * len(axes), **geometry) for x in halos]
        taps = (..., *(slice(phase.taps.start, None, phase.taps.step) for phase in chosen))
        pieces.append(piece(taps, *views))
        steps = zip(chosen, axes, strict=True)
        regions.append(("...", *((phase.first, None, axis.stride) for phase, axis in steps)))
    if len(pieces) == 1 and same(pieces[0].shape, shape):
        return pieces[0]
    return assemble(scalar_like(0, arrays[0]), *pieces, shape=shape, regions=tuple(regions))

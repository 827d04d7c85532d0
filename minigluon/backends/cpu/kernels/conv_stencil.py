"""The fused kernel for a convolution and the stencil after it: depthwise convolution or pooling.

What lies between the two is often a network's largest array. Here it exists only as a band of rows
of a few channels, in scratch memory. Neighbouring bands both compute the rows that they share.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from minigluon.backends.cpu.kernels.builder import Builder, Reg, Type
from minigluon.backends.cpu.kernels.gemm import GemmKernel, microkernel_for
from minigluon.backends.cpu.kernels.kernel import (
    CACHE_LINE,
    OPEN,
    Axis,
    Call,
    flattened,
    memo_of,
    open_kernel,
    scratch_of,
    share,
)
from minigluon.backends.cpu.kernels.microkernel import Rows
from minigluon.backends.cpu.kernels.stencil import StencilKernel, stencil_over
from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.op import AnyOp
from minigluon.core.sizes import is_static, same
from minigluon.core.types import DType, Shape, ceil_div

_BAND_BYTES = 256 * 1024
_MOST_REPEATED = 1.25  # times, on average, that a row is computed
_FEWEST_PIXELS = 400  # in a band that is made only so that threads keep to their own rows


class Window(NamedTuple):
    """How the stencil slides along one axis of the convolution's result, of `size` elements."""

    size: int
    before: int  # elements of padding
    positions: int
    stride: int
    kernel: int
    dilate: int

    def reach(self, count: int) -> int:
        """The number of elements, padding included, that `count` positions read."""
        return (count - 1) * self.stride + (self.kernel - 1) * self.dilate + 1

    @property
    def padded(self) -> int:
        return max(self.reach(self.positions), self.before + self.size)


class Stencil(NamedTuple):
    """The programs and arrays of a `StencilKernel`. Among the arrays, None is the windows."""

    prologue: PointwiseProgram
    combine: AnyOp
    epilogue: PointwiseProgram
    arrays: Sequence[View | None]


@dataclass(frozen=True)
class ConvStencilKernel:
    """A task is one slice of the channels in one band of one image.

    The arrays are the padding's value, then the GEMM's and the stencil's, without the band.
    """

    gemm: GemmKernel
    stencil: StencilKernel
    place: int  # of the band among the stencil's arrays
    images: Axis
    down: Window
    across: Window
    channels: int  # in a slice
    dtype: DType

    def generate(self) -> Builder:
        code, tasks, addresses, sizes = open_kernel(self, len(self.images.strides), 4)
        (bands, parts, runs, panel_bytes), down = sizes, self.down
        columns, split = self.gemm.columns.size, len(self.gemm.columns.strides)
        pixel_bytes = self.channels * self.dtype.itemsize
        row_bytes = self.across.padded * pixel_bytes
        for task in tasks:
            rest, number = divmod(task, ceil_div(columns, self.channels))
            image, band = divmod(rest, bands)
            origin = self.images.advance(addresses, image)
            first, stop = share(band, bands, down.positions)
            top, rows = first * down.stride, (stop - first - 1) * down.stride + down.reach(1)
            with code.when(memo_of(code).word(0).differs(band + 1)):
                memo_of(code).store(band + 1)
                self._fill(origin[0], rows * row_bytes)

            # Where the padded image would start, if all of it lay as this piece does.
            channels = number * self.channels, ((number + 1) * self.channels).at_most(columns)
            whole = scratch_of(code).plus(0 - top * row_bytes - channels[0] * self.dtype.itemsize)
            inside = whole.plus(down.before * row_bytes + self.across.before * pixel_bytes)
            low, high = (
                (row - down.before).at_least(0).at_most(down.size) for row in (top, top + rows)
            )
            pixels = low * self.across.size, high * self.across.size
            self._convolve([*origin[1:split], inside], pixels, channels, runs, panel_bytes)

            arrays = [*origin[split:][: self.place], whole, *origin[split:][self.place :]]
            for piece in code.loop(first * parts, stop * parts):
                here = self.stencil.locate(arrays, piece, parts, self.across.positions)
                for channel in code.loop(*channels, self.stencil.width):
                    self.stencil.emit(here, channel, self.stencil.width)
        return code

    def _fill(self, value: Reg, size: Reg) -> None:
        line = value.gather(Type(self.dtype, CACHE_LINE // self.dtype.itemsize), 0)
        for offset in size.code.loop(0, size, CACHE_LINE):
            scratch_of(size.code).plus(offset).store(line)

    def _convolve(
        self,
        origin: list[Reg],
        pixels: tuple[Reg, Reg],
        channels: tuple[Reg, Reg],
        runs: Reg,
        panel_bytes: Reg,
    ) -> None:
        count, height, width = pixels[1] - pixels[0], self.gemm.height, self.gemm.tile.width
        line = self.gemm.line
        tiles = count // self.across.size * line.tiles if line else (count + (height - 1)) // height
        panels = channels[0] // width, (channels[1] + (width - 1)) // width
        rows = pixels[0], (count.code.index(0), tiles), count - tiles * (height - 1)
        self.gemm.emit(origin, *rows, panels, runs, runs, panel_bytes)


def _slice_channels(width: int, dtype: DType) -> int:
    """The channels in a slice: whole panels, and whole cache lines of the likely output dtype."""
    return math.lcm(width, CACHE_LINE // dtype.itemsize)


def _rows_in_band(width: int, dtype: DType, down: Window, across: Window) -> int:
    """The most rows of the stencil's output that one band can feed."""
    room = _BAND_BYTES // (across.padded * _slice_channels(width, dtype) * dtype.itemsize)
    return (room - down.reach(1)) // down.stride + 1


def can_fuse(target: Target, channels: int, dtype: DType, down: Window, across: Window) -> bool:
    """Whether only the batch varies, the channels fill whole vectors, and bands share few rows."""
    if not is_static(channels, *down, *across):
        return False
    rows = _rows_in_band(target.panel_width(channels), dtype, down, across)
    repeats_little = rows >= down.positions or (
        rows > 0 and down.reach(rows) <= _MOST_REPEATED * rows * down.stride
    )
    return repeats_little and channels % (target.lanes * WORD // dtype.itemsize) == 0


def _pixels_by_band(bands: int, down: Window, across: Window) -> Iterator[int]:
    """The number of pixels that the convolution computes for each band."""
    for first, stop in pairwise(number * down.positions // bands for number in range(bands + 1)):
        top, bottom = (max(0, row - down.before) for row in (first * down.stride, down.reach(stop)))
        yield len(range(down.size)[top:bottom]) * across.size


def _axes(shape: Shape, strides: Sequence[Shape]) -> list[Axis]:
    return list(map(Axis, shape, zip(*strides, strict=True)))


def plan_conv_stencil(
    target: Target,
    epilogue: PointwiseProgram,
    arrays: Sequence[View],
    fill: View,
    windows: Sequence[Window],
    stencil: Stencil,
) -> Call:
    """Plan the kernel. `arrays` are a, b and the epilogue's other inputs, for the roles "rcrr".

    The stencil's arrays broadcast to (image, channel, down, across, taps down, taps across).
    """
    (a, b, *operands), (down, across), dtype = arrays, windows, fill.dtype
    images, columns = [*filter(None, stencil.arrays)][-1].shape[:2]
    tile, steps = microkernel_for(target, a, b, 3)
    channels = _slice_channels(tile.width, dtype)
    pixel, row = channels * dtype.itemsize, across.padded * channels * dtype.itemsize

    bands = ceil_div(down.positions, _rows_in_band(tile.width, dtype, down, across))
    if same(images, 1) and down.size * across.size >= 2 * _FEWEST_PIXELS:
        bands = min(down.positions, bands + bands % 2)
    pixels, height = [*_pixels_by_band(bands, down, across)], target.most_rows(tile.width)
    if line := Rows.of_line(across.size, height, steps):
        height = line.height
    else:  # each band must split into tiles of this height and of one less
        while any(ceil_div(count, height) * (height - 1) > count for count in pixels):
            height -= 1

    shape: Shape = images, columns, down.size, across.size
    operands = [view.broadcast_to(shape) for view in operands]
    of_a, of_band = (a.strides[0], 0, *a.strides[1:3]), (0, dtype.itemsize, row, pixel)
    gemm_axes = _axes(shape, [of_a, (0, 0, 0, 0), *(view.strides for view in operands), of_band])
    rows = flattened(gemm_axes[2:])
    gemm = GemmKernel(tile, height, epilogue, (), rows, gemm_axes[1], line, in_cache=True)

    shape = images, columns, down.positions, across.positions, down.kernel, across.kernel
    views = [view and view.broadcast_to(shape) for view in stencil.arrays]
    slides = down.stride * row, across.stride * pixel, down.dilate * row, across.dilate * pixel
    axes = _axes(shape, [view.strides if view else (*of_band[:2], *slides) for view in views])
    reducing, parts = stencil_over(target, *stencil[:3], axes[2:3], axes[3], axes[1], axes[4:])
    reducing = replace(reducing, width=math.gcd(reducing.width, channels, columns))

    others = [*filter(None, views)]
    each_image = Axis(OPEN, (0, *gemm_axes[0].strides[:-1], *(view.strides[0] for view in others)))
    kernel = ConvStencilKernel(
        gemm, reducing, views.index(None), each_image, down, across, channels, dtype
    )
    sizes = bands, parts, steps // tile.depth.run_length, b.strides[-4]
    tasks = images * bands * ceil_div(columns, channels)
    work = images * columns * sum(pixels) * (steps + 16) // (2 * target.lanes)
    return Call(kernel, [fill, a, b, *operands, *others], sizes, tasks, work)

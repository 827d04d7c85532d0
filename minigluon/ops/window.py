"""The geometry of a window that slides over an image: convolution and all pooling share it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as onp

from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.sizes import upper_bound
from minigluon.core.types import Data, Shape, as_tuple
from minigluon.ops.checks import expect_at_least

CHANNELS_FIRST = ("NCW", "NCHW", "NCDHW")
CHANNELS_LAST = ("NWC", "NHWC", "NDHWC")


@dataclass(frozen=True)
class Slide:
    """A window's movement along one axis of `size` elements."""

    size: int
    kernel: int
    stride: int
    pad: int
    dilate: int
    ceil: bool  # keep a last window that hangs over the padding

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilate + 1

    @property
    def count(self) -> int:
        """The number of positions, which is the output's size."""
        room = self.size + 2 * self.pad - self.span
        return (room + (self.stride - 1) * self.ceil) // self.stride + 1

    @property
    def padding(self) -> tuple[int, int]:
        """The elements that windows read before and after the input; if that varies, the most."""
        end = (self.count - 1) * self.stride + self.span
        return self.pad, max(0, upper_bound(end - self.pad - self.size))

    def touched_by(self, tap: int) -> slice:
        """The elements of the padded input that one tap of the window visits."""
        start = tap * self.dilate
        return slice(start, start + (self.count - 1) * self.stride + 1, self.stride)


def per_axis(name: str, value: Any, rank: int, lowest: int) -> Shape:
    """One number for each axis, from as many, from a single one, or `lowest` from none."""
    sizes = as_tuple(lowest if value in (None, ()) else value, rank)
    expect_at_least(name, sizes, lowest)
    if len(sizes) != rank:
        raise ArgumentError(f"{name} is {value}; expected one number or {rank}")
    return sizes


def geometry(shape: Shape, kernel: Any, stride: Any, pad: Any, dilate: Any) -> list[Shape]:
    """The last four, checked, with a number for each axis of (batch, channels, ...) that slides."""
    rank = len(as_tuple(kernel))
    if not 1 <= rank <= len(CHANNELS_FIRST):
        raise ArgumentError(f"kernel is {kernel}; expected 1, 2 or 3 sizes")
    if len(shape) != rank + 2:
        raise ShapeError(
            f"the input has shape {shape}; expected {rank + 2} dimensions, "
            f"{CHANNELS_FIRST[rank - 1]}"
        )
    return [
        per_axis("kernel", kernel, rank, 1),
        per_axis("stride", stride, rank, 1),
        per_axis("pad", pad, rank, 0),
        per_axis("dilate", dilate, rank, 1),
    ]


def slides(
    shape: Shape,
    kernel: Any,
    stride: Any = (),
    pad: Any = (),
    dilate: Any = (),
    pooling_convention: str = "valid",
    **_: Any,
) -> tuple[Slide, ...]:
    """The checked geometry for an input of (batch, channels, ...) and an operator's attributes."""
    check_choice("pooling_convention", pooling_convention, "valid", "full")
    columns = geometry(shape, kernel, stride, pad, dilate)
    ceil = [pooling_convention == "full"] * len(shape)
    result = tuple(map(Slide, shape[2:], *columns, ceil))
    if any(axis.size + 2 * axis.pad < axis.span or not axis.size for axis in result):
        least = tuple(max(1, axis.span - 2 * axis.pad) for axis in result)
        raise ShapeError(f"the input of shape {shape} is too small; expected at least {least}")
    return result


def output_size(axes: tuple[Slide, ...]) -> Shape:
    return tuple(axis.count for axis in axes)


def padded(x: Data, axes: tuple[Slide, ...], fill: float = 0) -> Data:
    result = onp.full(padded_shape(x.shape, axes), fill, x.dtype)
    result[interior(axes)] = x
    return result


def padded_shape(shape: Shape, axes: tuple[Slide, ...]) -> Shape:
    return (*shape[: -len(axes)], *(axis.size + sum(axis.padding) for axis in axes))


def interior(axes: tuple[Slide, ...]) -> tuple[Any, ...]:
    """The subscript of the input within the padded input."""
    return (..., *(slice(axis.pad, axis.pad + axis.size) for axis in axes))


def taps(axes: tuple[Slide, ...]) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """For each tap in row-major order, its subscript in a kernel and in the padded input."""
    for tap in itertools.product(*(range(axis.kernel) for axis in axes)):
        yield (..., *tap), (..., *map(Slide.touched_by, axes, tap))

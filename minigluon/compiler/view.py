"""Arrays as kernels see them: a buffer that has no address yet, an offset and strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as onp

from minigluon.core.sizes import hint, same, surely_at_most
from minigluon.core.subscripts import ELLIPSIS, Span, Subscript, by_axis
from minigluon.core.types import ArrayType, Data, DType, Shape


@dataclass(eq=False)
class Buffer:
    size: int


class Extent(NamedTuple):
    """A view's numbers alone, for a size function to evaluate. `size` is that of its buffer."""

    size: int
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType

    def on(self, memory: memoryview) -> Data:
        """The NumPy array that this is when its buffer is `memory`."""
        return onp.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


@dataclass(frozen=True)
class View:
    """Offset and strides are in bytes, and a stride of 0 repeats elements. All may be symbolic."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType

    @staticmethod
    def allocate(kind: ArrayType, order: Sequence[int] | None = None) -> View:
        """A new dense array whose axes lie in memory in `order`, outermost first."""
        strides, size = [0] * kind.ndim, kind.dtype.itemsize
        for axis in reversed(range(kind.ndim) if order is None else order):
            strides[axis], size = size, size * kind.shape[axis]
        return View(Buffer(size), 0, kind.shape, tuple(strides), kind.dtype)

    @staticmethod
    def strided(kind: ArrayType, strides: Shape) -> View:
        """An array with the given strides in a buffer of its own."""
        if not kind.size:
            return View.allocate(kind)
        reaches = [(size - 1) * stride for size, stride in zip(kind.shape, strides, strict=True)]
        before = -sum(x for x, stride in zip(reaches, strides, strict=True) if stride < 0)
        buffer = Buffer(sum(reaches) + 2 * before + kind.dtype.itemsize)
        return View(buffer, before, kind.shape, strides, kind.dtype)

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes along which the address changes, outermost first."""
        axes = [axis for axis in range(len(self.shape)) if not self._is_fixed(axis)]
        return sorted(axes, key=lambda axis: -abs(hint(self.strides[axis])))

    def _is_fixed(self, axis: int) -> bool:
        return surely_at_most(self.shape[axis], 1) or same(self.strides[axis], 0)

    @property
    def is_row_major(self) -> bool:
        return self.has_strides(View.allocate(self.type).strides)

    def has_strides(self, strides: Shape) -> bool:
        """Whether its elements surely lie as they would with these strides."""
        axes = zip(self.shape, self.strides, strides, strict=True)
        return all(same(size, 1) or same(own, other) for size, own, other in axes)

    def is_same(self, other: View) -> bool:
        """Whether the two are surely the same elements, in the same arrangement."""
        is_alike = self.buffer is other.buffer and same(self.type, other.type)
        return is_alike and same(self.offset, other.offset) and self.has_strides(other.strides)

    @property
    def is_plain(self) -> bool:
        """Whether every element has memory of its own, and no axis runs backwards."""
        reach = self.dtype.itemsize
        for axis in reversed(self.order):
            if self.strides[axis] < reach:
                return False
            reach += self.strides[axis] * (self.shape[axis] - 1)
        return len(self.order) == sum(not surely_at_most(size, 1) for size in self.shape)

    @property
    def fills_buffer(self) -> bool:
        return self.is_plain and same(self.buffer.size, self.size * self.dtype.itemsize)

    @property
    def extent(self) -> Extent:
        return Extent(self.buffer.size, self.offset, self.shape, self.strides, self.dtype)

    def broadcast_to(self, shape: Shape) -> View:
        added = len(shape) - len(self.shape)
        axes = zip(self.shape, shape[added:], self.strides, strict=True)
        own = [
            0 if same(size, 1) or (not same(size, wanted) and size == 1) else stride
            for size, wanted, stride in axes
        ]
        return replace(self, shape=shape, strides=(0,) * added + tuple(own))

    def transposed(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(own[axis] for axis in axes) for own in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> View | None:
        """Give the elements another shape, in row-major order. Return None if that takes a copy."""
        runs: list[
            tuple[int, int]
        ] = []  # evenly spaced elements, innermost first: count and stride
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and same(stride, runs[-1][0] * runs[-1][1]):
                runs[-1] = runs[-1][0] * size, runs[-1][1]
            elif not same(size, 1):
                runs.append((size, stride))
        # Each run but the outermost must end where an axis of the new shape does.
        (count, stride), *later = runs or [(1, self.dtype.itemsize)]
        strides, covered = [], 1
        for size in reversed(shape):
            if later and same(covered, count):
                (count, stride), covered = later.pop(0), 1
            strides.append(covered * stride)
            covered *= size
        return None if later else replace(self, shape=shape, strides=tuple(strides[::-1]))

    def __getitem__(self, subscript: Subscript) -> View:
        """Slice by an encoded subscript that has no index arrays."""
        offset, axes, strides = self.offset, [], iter(self.strides)
        for item in by_axis(subscript, self.shape):
            if item is None:
                axes.append((1, 0))
            elif isinstance(item, Span):
                offset += item.start * (stride := next(strides))
                axes.append((item.count, item.step * stride))
            elif item != ELLIPSIS:
                offset += item * next(strides)
        shape, steps = zip(*axes, strict=True) if axes else ((), ())
        if any(same(size, 0) for size in shape):
            return View.allocate(ArrayType(shape, self.dtype))
        return View(self.buffer, offset, shape, steps, self.dtype)

"""Arrays as kernels see them: a buffer that has no address yet, an offset and strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as onp

from minigluon.core.types import UINT8, ArrayType, Data, DType, Shape


@dataclass(eq=False)
class Buffer:
    size: int


@dataclass(frozen=True)
class View:
    """Offset and strides are in bytes, and a stride of 0 repeats elements."""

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
        buffer = Buffer(sum(map(abs, reaches)) + kind.dtype.itemsize)
        return View(buffer, -sum(min(0, x) for x in reaches), kind.shape, strides, kind.dtype)

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes along which the address changes, outermost first."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        return sorted(axes, key=lambda axis: -abs(self.strides[axis]))

    @property
    def is_row_major(self) -> bool:
        dense = View.allocate(self.type).strides
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

    @property
    def is_plain(self) -> bool:
        """Whether every element has memory of its own, and no axis runs backwards."""
        reach = self.dtype.itemsize
        for axis in reversed(self.order):
            if self.strides[axis] < reach:
                return False
            reach += self.strides[axis] * (self.shape[axis] - 1)
        return len(self.order) == sum(size > 1 for size in self.shape)

    @property
    def fills_buffer(self) -> bool:
        return self.is_plain and self.buffer.size == self.size * self.dtype.itemsize

    def on(self, memory: Data) -> Data:
        """The NumPy array that this is when its buffer is the bytes `memory`."""
        return onp.ndarray(self.shape, self.dtype, memory.data, self.offset, self.strides)

    def broadcast_to(self, shape: Shape) -> View:
        own = [stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        strides = (0,) * (len(shape) - len(own)) + tuple(own)
        return View(self.buffer, self.offset, shape, strides, self.dtype)

    def rearranged(self, function: Callable[[Data], Data]) -> View | None:
        """What a NumPy function such as a transpose makes of it, or None if that takes a copy."""
        memory = onp.empty(self.buffer.size, UINT8)  # never touched, so never really allocated
        result = function(self.on(memory))
        if not result.size:
            return View.allocate(ArrayType(result.shape, self.dtype))
        if not onp.may_share_memory(result, memory):
            return None
        offset = result.ctypes.data - memory.ctypes.data
        return View(self.buffer, offset, result.shape, result.strides, self.dtype)

    def __getitem__(self, subscript: object) -> View:
        view = self.rearranged(lambda array: array[subscript])  # type: ignore[call-overload]
        assert view is not None
        return view

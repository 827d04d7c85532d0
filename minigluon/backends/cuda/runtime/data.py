"""An array's memory on a GPU, with the part of NumPy's interface that `core` relies on."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal

import numpy as onp

from minigluon.backends.cuda.kernels.elementwise import plan_copy
from minigluon.backends.cuda.kernels.kernel import Launch
from minigluon.backends.cuda.runtime.allocator import Block
from minigluon.backends.cuda.runtime.context import Context
from minigluon.compiler.view import View
from minigluon.core import dlpack
from minigluon.core.array import wrap
from minigluon.core.device import Device
from minigluon.core.errors import ShapeError
from minigluon.core.state import modes
from minigluon.core.storage import unreadable
from minigluon.core.subscripts import ELLIPSIS
from minigluon.core.types import UINT8, ArrayType, Data, DType, Shape

_WORD = 4  # bytes
_SPARSE = 4  # bytes of memory for each that is wanted, beyond which a download gathers them first


@functools.lru_cache(maxsize=1024)
def _view(shape: Shape, strides: Shape | None, dtype: DType) -> tuple[View, bool]:
    """Return the view of a layout, by default row-major, and whether it has no gaps."""
    kind = ArrayType(shape, dtype)
    view = View.allocate(kind) if strides is None else View.strided(kind, strides)
    return view, view.fills_buffer


@functools.lru_cache(maxsize=1024)
def _copy_plan(
    source: tuple[Shape, Shape], destination: tuple[Shape, Shape], dtype: DType
) -> Launch:
    return plan_copy(_view(*source, dtype)[0], _view(*destination, dtype)[0])


@functools.lru_cache(maxsize=64)
def _word_of(element: bytes) -> int | None:
    """Return the word whose repeats are those of an element, if there is one."""
    content = element * 2 * _WORD
    word = content[:_WORD]
    return int.from_bytes(word, "little") if word == content[_WORD : 2 * _WORD] else None


class GpuData:
    """Strided elements from `address` on. The `owner` keeps their memory from being reused."""

    __slots__ = ("address", "context", "dtype", "owner", "shape", "strides")

    def __init__(
        self,
        context: Context,
        owner: object,
        address: int,
        shape: Shape,
        strides: Shape,
        dtype: DType,
    ) -> None:
        self.context, self.owner, self.address = context, owner, address
        self.shape, self.strides, self.dtype = shape, strides, dtype

    @staticmethod
    def empty(context: Context, kind: ArrayType, strides: Shape | None = None) -> GpuData:
        """Allocate an array, by default row-major. Any other `strides` must leave no gaps."""
        view = _view(kind.shape, strides, kind.dtype)[0]
        block = context.allocator.take(view.buffer.size)
        return GpuData(context, block, block.address, kind.shape, view.strides, kind.dtype)

    @staticmethod
    def of(context: Context, values: Data) -> GpuData:
        """Upload a NumPy array."""
        values = onp.asarray(values, order="C")
        result = GpuData.empty(context, ArrayType(values.shape, values.dtype))
        if values.size:
            with context.card:
                context.card.upload(result.address, values)
        return result

    @staticmethod
    def full(context: Context, kind: ArrayType, value: Any) -> GpuData:
        """Fill new memory with a number of its dtype, or one that converts exactly."""
        result, word = GpuData.empty(context, kind), _word_of(kind.dtype.type(value).tobytes())
        if word is None:
            result[...] = kind.dtype.type(value)
        elif words := -(-kind.size * kind.dtype.itemsize // _WORD):  # a block has room
            with context.card:
                context.card.fill(result.address, word, words)
        return result

    @property
    def device(self) -> Device:
        return self.context.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def flags(self) -> Any:
        return unreadable(self).flags

    @property
    def view(self) -> View:
        """Its layout, in a buffer that spans just its elements."""
        return _view(self.shape, self.strides, self.dtype)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Data:
        view = self.view
        if view.buffer.size > _SPARSE * view.size * self.itemsize:
            return self.copy().__array__()
        memory = onp.empty(view.buffer.size, UINT8)
        if view.size:
            with self.context.card:
                self.context.card.download(self.address - view.offset, memory)
        return view.extent.on(memory.data)

    def copy(self, order: Literal["C", "K"] = "K") -> GpuData:
        """Copy to new memory: row-major for "C", else in the same layout if that has no gaps."""
        keeps_layout = order == "K" and _view(self.shape, self.strides, self.dtype)[1]
        kind = ArrayType(self.shape, self.dtype)
        result = GpuData.empty(self.context, kind, self.strides if keeps_layout else None)
        result._copy_from(self)
        return result

    def reshape(self, shape: Shape) -> GpuData:
        """Take a row-major view, of a copy if this array is not row-major."""
        source = self if self.flags.c_contiguous else self.copy("C")
        strides = _view(shape, None, self.dtype)[0].strides
        return GpuData(self.context, source.owner, source.address, shape, strides, self.dtype)

    def __getitem__(self, key: tuple[Any, ...]) -> GpuData:
        """Take a view, by a subscript without index arrays."""
        subscript = tuple(
            (x.start, x.stop, x.step) if isinstance(x, slice) else ELLIPSIS if x is ... else x
            for x in key
        )
        whole = self.view
        part = whole[subscript]
        address = self.address + (part.offset - whole.offset if part.size else 0)
        return GpuData(self.context, self.owner, address, part.shape, part.strides, self.dtype)

    def __setitem__(self, key: Any, values: Any) -> None:
        """Assign as NumPy does, from any memory, by a subscript without index arrays."""
        target = self if key is ... else self[key]
        if type(values) is not GpuData or values.context is not self.context:
            values = GpuData.of(self.context, onp.asarray(values).astype(self.dtype, copy=False))
        elif values.dtype != self.dtype:
            with modes(recording=False):
                values = wrap(values).astype(self.dtype)._data  # type: ignore[arg-type]
        elif target._overlaps(values):
            values = values.copy()
        if values.shape != target.shape:
            extra = max(values.ndim - target.ndim, 0)
            sizes = zip(values.shape[::-1], (*target.shape[::-1], *[1] * extra), strict=False)
            if any(size not in (1, wanted) for size, wanted in sizes):
                raise ShapeError(f"cannot assign shape {values.shape} to shape {target.shape}")
            values = values[(0,) * extra]
        target._copy_from(values)

    def _overlaps(self, other: GpuData) -> bool:
        if type(self.owner) is type(other.owner) is Block and self.owner is not other.owner:
            return False
        (first, end), (second, stop) = (
            (x.address - x.view.offset, x.address - x.view.offset + x.view.buffer.size)
            for x in (self, other)
        )
        return first < stop and second < end

    def _copy_from(self, source: GpuData) -> None:
        (view, is_dense), card = _view(self.shape, self.strides, self.dtype), self.context.card
        own, other = (self.shape, self.strides), (source.shape, source.strides)
        if 0 in self.shape:
            return
        with card:
            if is_dense and own == other:
                card.copy(self.address, source.address, view.buffer.size)
            else:
                plan = _copy_plan(other, own, self.dtype)
                self.context.work(plan, [source.address, self.address])()

    # DLPack

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device.device_id

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export finished work, for any `stream`, in the capsule that any `max_version` allows."""
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] != dlpack.HOST:
                raise BufferError(f"an array on {self.device} cannot be exported to {dl_device}")
            return onp.asarray(self).__dlpack__()
        data = self.copy() if copy else self
        with self.context.card:
            self.context.card.wait()
        capsule = unreadable(data).__dlpack__()
        dlpack.device_in(capsule)[:] = [*self.__dlpack_device__()]
        return capsule

    @staticmethod
    def from_dlpack(context: Context, source: Any) -> GpuData:
        capsule = source.__dlpack__(stream=1)  # CUDA's default stream, which ours waits for
        dlpack.device_in(capsule)[:] = [dlpack.HOST, 0]
        owner = onp.from_dlpack(dlpack.Capsule(capsule))
        return GpuData(context, owner, owner.ctypes.data, owner.shape, owner.strides, owner.dtype)

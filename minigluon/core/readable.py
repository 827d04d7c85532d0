"""The array's read-only interface: its type, and its conversions to Python, NumPy and DLPack."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.device import CPU, Device
from minigluon.core.registry import GPUS
from minigluon.core.state import state
from minigluon.core.storage import Storage
from minigluon.core.types import FLOAT32, ArrayType, Data, DType, DTypeLike, Shape


class Readable:
    """The base of `ndarray`. Values leave through `_read`, which a trace refuses."""

    __slots__ = ("_data", "_storage")
    stype = "default"  # the storage type; `mx.nd.sparse` has the others
    writable = True
    _data: Data  # its axes may lie in memory in any order; on a GPU, see `registry.Gpu`
    _storage: Storage

    @property
    def type(self) -> ArrayType:
        """Shape and dtype. Unlike `shape`, an exported graph does not follow sizes read here."""
        data = self._data
        if state.trace is not None:
            state.trace.note_shape(self)
        return tuple.__new__(ArrayType, (data.shape, data.dtype))  # in half the time of a call

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        if state.trace is not None:
            state.trace.note_shape(self)
        return self._data.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return self._data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def device(self) -> Device:
        """The device that it was made on or moved to."""
        return self._storage.device

    ctx = context = device

    def wait_to_read(self) -> None:
        """Wait for the array's GPU. On the CPU, every operation has finished when it returns."""
        if gpu := GPUS.get(self.device.memory):
            gpu.wait()

    # Values

    def _memory(self) -> Data:
        if state.trace is not None:
            state.trace.refuse_read()
        return self._data

    def _read(self) -> Data:
        """Return the values in NumPy: the array's own memory, or a copy of that on a GPU."""
        return onp.asarray(self._memory())

    def asnumpy(self) -> Data:
        """Return a copy as a NumPy array."""
        return self._read().copy()

    # For NumPy and other libraries

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Data:
        if copy is False:
            raise ValueError("a minigluon array cannot be given to NumPy without a copy")
        return onp.array(self._read(), dtype, order="C")

    # `np/protocols.py` attaches the bodies of these three.

    def __array_ufunc__(self, ufunc: onp.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        raise NotImplementedError

    def __dlpack__(self, **options: Any) -> Any:
        """Export the memory as a DLPack capsule. Later uses check it for outside writes."""
        capsule = self._memory().__dlpack__(**options)
        if not options.get("copy"):
            self._storage.expose(self._data)
        return capsule

    to_dlpack_for_read = to_dlpack_for_write = __dlpack__

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory().__dlpack_device__()

    # For Python

    def item(self, *index: int) -> Any:
        """Return one element as a Python number."""
        return self._read().item(*index)

    def tolist(self) -> Any:
        """Return the values as nested lists."""
        return self._read().tolist()

    def __bool__(self) -> bool:
        data = self._read()
        return data.size > 0 and bool(data)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise TypeError(f"only an integer scalar can be an index, not {self.type}")
        return int(self)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array of zero dimensions has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        shown = [onp.array2string(onp.asarray(self._data), separator=", ", prefix="array(")]
        if not self.size and self.ndim > 1:
            shown.append(f"shape={self.shape}")
        if self.dtype != FLOAT32 and self.dtype.kind != "b":
            shown.append(f"dtype={self.dtype}")
        if self.device != CPU:
            shown.append(f"device={self.device}")
        return f"array({', '.join(shown)})"

    def __str__(self) -> str:
        return str(onp.asarray(self._data))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

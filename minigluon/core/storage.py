"""The record that an array and its views have in common."""

from __future__ import annotations

import mmap
import zlib
from typing import Any

import numpy as onp

from minigluon.core.device import CPU, Device
from minigluon.core.types import ArrayType, Data

_MANY_PAGES = 1 << 18  # bytes

# A new one for each write to any captured storage, which spares graphs a look at every weight.
latest_write = [object()]


def untouched_zeros(kind: ArrayType) -> Data:
    """Zeros that take no memory until they are written to, as gradients never are in inference."""
    size = kind.size * kind.dtype.itemsize
    if size < _MANY_PAGES:
        return onp.zeros(*kind)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return onp.frombuffer(pages, kind.dtype).reshape(kind.shape)


class Storage:
    """`version` counts the writes to the memory: the tape and compiled graphs rely on it."""

    __slots__ = ("_checksums", "_exposed", "captured", "device", "has_views", "version")
    _exposed: dict[tuple[Any, ...], Data]
    _checksums: list[int]

    def __init__(self, device: Device = CPU) -> None:
        self.device = device
        self.version = 0
        self.has_views = False
        self.captured = False  # some graph reads it directly

    def count_write(self) -> None:
        self.version += 1
        if self.captured:
            latest_write[0] = object()

    @property
    def is_exposed(self) -> bool:
        return type(self) is not Storage

    def expose(self, data: Data) -> None:
        """Note that code outside minigluon can write to `data`, a part of the memory."""
        if not self.is_exposed:
            latest_write[0] = object()
            self._exposed, self._checksums = {}, []
            self.has_views = True
            self.__class__ = _ExposedStorage
        version = self.version
        self._exposed[data.ctypes.data, data.shape, data.strides] = data
        self._checksums = self._measure()
        self.version = version

    def _measure(self) -> list[int]:
        return [zlib.crc32(data.ravel("K").data) for data in self._exposed.values()]


_counter: Any = vars(Storage)["version"]


class _ExposedStorage(Storage):
    """Outsiders do not count their writes, so each look at `version` looks at the memory too."""

    __slots__ = ()

    @property
    def version(self) -> int:
        checksums = self._measure()
        version: int = _counter.__get__(self) + (checksums != self._checksums)
        self._checksums, self.version = checksums, version
        return version

    @version.setter
    def version(self, value: int) -> None:
        _counter.__set__(self, value)

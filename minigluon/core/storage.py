"""The version counter and device that an array shares with its views."""

from __future__ import annotations

import mmap
import zlib
from typing import Any

import numpy as onp

from minigluon.core.device import CPU, Device
from minigluon.core.types import ArrayType, Data

_MANY_PAGES = 1 << 18  # bytes

# Replaced on each write to any captured storage, so that one guard covers all of a graph's weights.
latest_write = [object()]


def untouched_zeros(kind: ArrayType) -> Data:
    """Allocate zeros that take no memory until written, as gradient buffers in inference."""
    size = kind.size * kind.dtype.itemsize
    if size < _MANY_PAGES:
        return onp.zeros(*kind)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return onp.frombuffer(pages, kind.dtype).reshape(kind.shape)


class Storage:
    """The state of one buffer. Its `version` counts writes, for the tape and compiled graphs."""

    __slots__ = ("_checksums", "_exposed", "captured", "device", "has_views", "version")
    _exposed: dict[tuple[object, ...], Data]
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
        self._checksums = self._checksum_all()
        self.version = version

    def _checksum_all(self) -> list[int]:
        return [zlib.crc32(data.ravel("K").data) for data in self._exposed.values()]


_counter: Any = vars(Storage)["version"]


class _ExposedStorage(Storage):
    """Memory shared through DLPack. Reading `version` finds outside writes by checksums."""

    __slots__ = ()

    @property
    def version(self) -> int:
        checksums = self._checksum_all()
        version: int = _counter.__get__(self) + (checksums != self._checksums)
        self._checksums, self.version = checksums, version
        return version

    @version.setter
    def version(self, value: int) -> None:
        _counter.__set__(self, value)

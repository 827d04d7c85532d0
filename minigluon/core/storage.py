"""An array's memory: moving it between devices, and the state that it shares with its views."""

from __future__ import annotations

import mmap
import zlib
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as onp

from minigluon.core.device import CPU, HOST, Device
from minigluon.core.registry import GPUS
from minigluon.core.types import ArrayType, Data

_MANY_PAGES = 1 << 18  # bytes

# Replaced on each write to any captured storage, so that one guard covers all of a graph's weights.
latest_write = [object()]


def device_of(data: Any, label: Device = CPU) -> Device:
    """Return the GPU that holds `data`, or for a NumPy array the `label` of a CPU device."""
    return label if isinstance(data, onp.ndarray) else data.device


def placed(data: Data, device: Device) -> Data:
    """Return `data` if it lies in the memory of `device`, and otherwise a copy there."""
    if device_of(data).memory == device.memory:
        return data
    values = onp.asarray(data)
    return values if device.memory == HOST else GPUS[device.memory].upload(values)


def unreadable(data: Any) -> Data:
    """Make a NumPy array with the address and layout of a GPU's. Reading it ends the process."""
    interface = {"version": 3, "data": (data.address, False), "typestr": data.dtype.str}
    interface |= {"shape": data.shape, "strides": data.strides}
    return onp.asarray(SimpleNamespace(__array_interface__=interface, kept_alive=data))


def ones(kind: ArrayType, device: Device) -> Data:
    if device.memory != HOST:
        return GPUS[device.memory].full(kind, 1)
    data = onp.empty(*kind)
    data.fill(1)
    return data


def untouched_zeros(kind: ArrayType, device: Device = CPU) -> Data:
    """Allocate zeros. On the host they take no memory until written, as gradients in inference."""
    if device.memory != HOST:
        return GPUS[device.memory].full(kind, 0)
    size = kind.size * kind.dtype.itemsize
    if size < _MANY_PAGES:
        return onp.zeros(*kind)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return onp.frombuffer(pages, kind.dtype).reshape(kind.shape)


class Storage:
    """The state of one buffer. Its `version` counts writes, for the tape and compiled graphs."""

    __slots__ = (
        "_checksums",
        "_exposed",
        "captured",
        "device",
        "has_views",
        "version",
        "was_dormant",
    )
    was_dormant: bool  # unset until it is true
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
        start = data.ctypes.data if isinstance(data, onp.ndarray) else data.address
        self._exposed[start, data.shape, data.strides] = data
        self._checksums = self._checksum_all()
        self.version = version

    def _checksum_all(self) -> list[int]:
        return [zlib.crc32(onp.asarray(x).ravel("K").data) for x in self._exposed.values()]


def count_writes(storages: Iterable[Storage]) -> None:
    """`count_write` for many at once."""
    is_captured = False
    for storage in storages:
        storage.version += 1
        is_captured |= storage.captured
    if is_captured:
        latest_write[0] = object()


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

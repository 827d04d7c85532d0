"""Dormant arrays, which have given up their memory because a packed copy holds their values."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.locks import setting_up
from minigluon.core.readable import Readable
from minigluon.core.state import state
from minigluon.core.types import ArrayType, Data, DType, Shape

_slot: Any = vars(Readable)["_data"]


class _Absent:
    """Stands in the place of an array's data, with as much of NumPy's array as a file needs."""

    def __init__(self, data: Data, restore: Callable[[], Data]) -> None:
        self.shape, self.dtype, self.restore = data.shape, data.dtype, restore
        self.itemsize, self.nbytes = data.itemsize, data.nbytes

    def __array__(self, dtype: object = None, copy: object = None) -> Data:
        return self.restore()


class Dormant(ndarray):
    """It knows its type. Any use of its values makes it a plain array again, for good."""

    __slots__ = ()

    @property
    def _data(self) -> Data:
        with setting_up:
            if type(held := _slot.__get__(self)) is _Absent:
                _slot.__set__(self, held.restore())
            self._storage.was_dormant = True
            self.__class__ = ndarray  # type: ignore[assignment]
        return self._data

    @_data.setter
    def _data(self, data: Data) -> None:
        _slot.__set__(self, data)
        self.__class__ = ndarray  # type: ignore[assignment]

    @property
    def type(self) -> ArrayType:
        if state.trace is not None:
            state.trace.note_shape(self)
        held = _slot.__get__(self)
        return ArrayType(held.shape, held.dtype)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return _slot.__get__(self).dtype  # type: ignore[no-any-return]

    def as_np_ndarray(self) -> ndarray:
        if state.trace is None:
            self._data  # noqa: B018 (wakes it)
        return self


def make_dormant(array: ndarray, restore: Callable[[], Data]) -> None:
    """Free an array's memory, unless something else can reach it or has needed it back before."""
    storage = array._storage
    if type(array) is not ndarray or storage.has_views or hasattr(storage, "was_dormant"):
        return
    with setting_up:
        if isinstance(array._data, onp.ndarray) and sys.getrefcount(array._data) <= 2:
            absent = _Absent(array._data, restore)
            array.__class__ = Dormant
            _slot.__set__(array, absent)
            _return_free_pages()


def for_saving(array: ndarray) -> Data:
    """Like `_read`, but a dormant array's values are restored only while they are written."""
    return _slot.__get__(array) if type(array) is Dormant else array._read()


def overwrite(array: ndarray, values: Data, may_keep: bool) -> None:
    """Like `_store`, but a dormant array's old values are not restored first."""
    if type(array) is Dormant:
        array._data = values if may_keep else values.copy()
        array._storage.count_write()
    else:
        array._store(values)


def _return_free_pages() -> None:
    """glibc keeps freed blocks of a few MB. Other allocators return them, and have no such call."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)

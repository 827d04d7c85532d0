"""What 1.x changes in the classes that it shares with 2.0, for the whole process."""

from __future__ import annotations

import sys
from typing import Any

from minigluon import np
from minigluon.compat.v1 import executor, views
from minigluon.compat.v1.mode import is_np_shape
from minigluon.core.device import Device, current_device
from minigluon.core.tape import Entry
from minigluon.graph.faces import Face
from minigluon.nd.ndarray import SPARSE_CLASSES, NDArray, TracedNDArray
from minigluon.sym import Symbol

__all__ = ["ndarray"]


class _WithoutNumpyShapes:
    def __bool__(self) -> bool:
        return not is_np_shape()


class _CurrentDevice:
    def __get__(self, *_: object) -> Device:
        return current_device()


class _OnlyPlain(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, np.ndarray) and not isinstance(instance, Face)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is np.ndarray

    def __hash__(cls) -> int:
        return hash(np.ndarray)


class ndarray(np.ndarray, metaclass=_OnlyPlain):
    """`mx.np.ndarray` for tests of type, which an `NDArray` does not pass."""


def _show_scalar_type(cls: Any) -> None:
    """Have `dtype` be NumPy's scalar type, except for our own code."""
    own = cls.dtype.fget

    def dtype(self: NDArray) -> Any:
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("minigluon.")
        return own(self) if is_ours else own(self).type

    cls.dtype = property(dtype)


def install() -> None:
    """Give `NDArray`, `Symbol` and `Context` the behaviour of 1.x."""
    legacy_shapes: Any = _WithoutNumpyShapes()
    NDArray.always_has_an_axis = Symbol.zero_is_unknown = legacy_shapes
    Entry.variables_end_history = True
    views.install()
    for cls in (TracedNDArray, *SPARSE_CLASSES.values(), NDArray):
        _show_scalar_type(cls)
    Symbol.bind, Symbol.simple_bind = executor.bind, executor.simple_bind  # type: ignore[assignment, method-assign]
    Device.default_ctx = _CurrentDevice()  # type: ignore[attr-defined]

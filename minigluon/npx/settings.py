"""Switches that MXNet programs set. NumPy semantics are always on."""

from __future__ import annotations

from minigluon.core.errors import UnsupportedError
from minigluon.core.registry import GPUS

__all__ = [
    "is_np_array",
    "is_np_default_dtype",
    "is_np_shape",
    "reset_np",
    "set_np",
    "set_np_default_dtype",
    "waitall",
]


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    """Accepts the defaults, which are always in force, and refuses anything else."""
    if not (shape and array):
        raise UnsupportedError("NumPy shapes and arrays are always on; mx.nd has the classic ones")
    if dtype:
        raise UnsupportedError("the default is always float32; pass dtype='float64' where needed")


def reset_np() -> None:
    """Does nothing. MXNet needs it before classic code, but `mx.nd` and `mx.sym` always work."""


def set_np_default_dtype(is_np_default_dtype: bool = True) -> bool:
    """Accepts only False, for float32 by default, and returns the setting as it was: False."""
    set_np(dtype=is_np_default_dtype)
    return False


def is_np_default_dtype() -> bool:
    """Always false: the default is float32, and not NumPy's float64."""
    return False


def is_np_array() -> bool:
    """Always true."""
    return True


def is_np_shape() -> bool:
    """Always true."""
    return True


def waitall() -> None:
    """Wait for all GPUs. On the CPU, every operation has finished when it returns."""
    for gpu in list(GPUS.values()):
        gpu.wait()

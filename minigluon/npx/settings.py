"""Switches that MXNet programs set. NumPy semantics are always on, and execution is synchronous."""

from __future__ import annotations

from minigluon.core.errors import UnsupportedError

__all__ = ["is_np_array", "is_np_shape", "set_np", "waitall"]


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    """Accepts the defaults, which are always in force, and refuses anything else."""
    if not (shape and array) or dtype:
        raise UnsupportedError("NumPy shapes and arrays are always on, with float32 by default")


def is_np_array() -> bool:
    """Always true."""
    return True


def is_np_shape() -> bool:
    """Always true."""
    return True


def waitall() -> None:
    """Does nothing: every operation has finished when it returns."""

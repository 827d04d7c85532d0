"""The ways in which MXNet programs ask for NumPy's semantics, which are always on here."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from minigluon.npx.settings import (
    is_np_array,
    is_np_default_dtype,
    is_np_shape,
    reset_np,
    set_np,
    set_np_default_dtype,
)

__all__ = [
    "is_np_array",
    "is_np_default_dtype",
    "is_np_shape",
    "np_array",
    "np_shape",
    "reset_np",
    "set_np",
    "set_np_default_dtype",
    "set_np_shape",
    "use_np",
    "use_np_array",
    "use_np_shape",
]

Decorated = TypeVar("Decorated")


def use_np(func: Decorated) -> Decorated:
    """A decorator that leaves a function or class as it is."""
    if not callable(func):
        raise TypeError(f"use_np decorates functions and classes, not {func!r}")
    return func


use_np_array = use_np_shape = use_np


def set_np_shape(active: bool) -> bool:
    """Accepts True, and returns the previous setting, which is True."""
    set_np(shape=active)
    return True


def np_shape(active: bool = True) -> AbstractContextManager[None]:
    """A scope that changes nothing. It refuses `active=False`."""
    set_np_shape(active)
    return nullcontext()


np_array = np_shape

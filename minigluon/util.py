"""The ways to ask for NumPy's semantics, which are always on here, and a few small helpers."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from minigluon import np
from minigluon.core.device import num_gpus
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
    "np_default_dtype",
    "np_shape",
    "reset_np",
    "set_np",
    "set_np_default_dtype",
    "set_np_shape",
    "use_np",
    "use_np_array",
    "use_np_default_dtype",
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


def np_default_dtype(active: bool = True) -> AbstractContextManager[None]:
    """A scope that changes nothing. It takes only `active=False`, for float32 by default."""
    set_np_default_dtype(active)
    return nullcontext()


def use_np_default_dtype(func: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator whose function raises when it is called: the default is always float32."""

    @functools.wraps(func)
    def with_float64(*args: Any, **kwargs: Any) -> Any:
        with np_default_dtype(True):
            return func(*args, **kwargs)

    return with_float64


# The rest of `mx.util`, which the package itself does not offer.

default_array = np.array
get_gpu_count = num_gpus
getenv = os.getenv


def setenv(name: str, value: str | None) -> None:
    """Set an environment variable, or with None remove it."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def set_module(module: str) -> Callable[[Decorated], Decorated]:
    """A decorator that makes a function or class name another module as its own."""

    def decorate(func: Decorated) -> Decorated:
        func.__module__ = module
        return func

    return decorate


def wrap_ctx_to_device_func(func: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function's keyword `device` also be given as `ctx`."""

    @functools.wraps(func)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        device = {"device": kwargs.pop("ctx")} if "ctx" in kwargs else {}
        return func(*args, **kwargs, **device)

    return renaming

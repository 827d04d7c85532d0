"""New arrays. They are float32 unless told otherwise, and `ctx` is another name for `device`."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.array import (
    as_array,
    as_attribute,
    call,
    deliver,
    dtype_name,
    from_values,
    ndarray,
    require_c_order,
)
from minigluon.core.device import Device, resolve_device
from minigluon.core.types import as_dtype, as_tuple

__all__ = [
    "arange",
    "array",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "identity",
    "linspace",
    "ones",
    "ones_like",
    "tri",
    "zeros",
    "zeros_like",
]


def array(
    object: Any, dtype: Any = None, device: Device | None = None, *, ctx: Device | None = None
) -> ndarray:
    """A copy of an array, which keeps its dtype, or of numbers in nested lists."""
    return from_values(object, dtype, device or ctx)


def asarray(
    obj: Any, dtype: Any = None, device: Device | None = None, copy: bool | None = None
) -> ndarray:
    """As `array`, but an array that already fits is returned itself unless `copy` is true."""
    fits = isinstance(obj, ndarray) and as_dtype(dtype, obj.dtype) == obj.dtype
    if fits and not copy and device in (None, obj.device):
        return as_array(obj)
    if copy is False:
        raise ValueError("this conversion needs a copy")
    return from_values(obj, dtype, device)


def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """An array filled with a number, or with a broadcast array."""
    require_c_order(order)
    shape = as_tuple(as_attribute(shape))
    with resolve_device(device, ctx):
        if not isinstance(fill_value, int | float):
            return deliver(call("broadcast_to", array(fill_value, dtype), shape=shape), out)
        dtype = bool if dtype is None and isinstance(fill_value, bool) else dtype
        return deliver(call("full", shape=shape, value=fill_value, dtype=as_dtype(dtype).name), out)


def _filled(value: int, doc: str) -> Any:
    def filled(
        shape: Any,
        dtype: Any = None,
        order: str = "C",
        device: Device | None = None,
        *,
        ctx: Device | None = None,
    ) -> ndarray:
        return full(shape, value, dtype, order, device or ctx)

    filled.__doc__ = doc
    return filled


zeros = _filled(0, "An array of zeros.")
ones = _filled(1, "An array of ones.")
empty = _filled(0, "An array whose values are not to be relied on.")


def full_like(
    a: Any,
    fill_value: float,
    dtype: Any = None,
    order: str = "C",
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """An array with the shape and dtype of `a`, filled with a number."""
    require_c_order(order)
    a = as_array(a)
    with resolve_device(device or ctx or a.device):
        value = fill_value.item() if isinstance(fill_value, onp.generic) else fill_value
        return deliver(call("full_like", a, fill_value=value, dtype=dtype_name(dtype)), out)


def _filled_like(value: int, doc: str) -> Any:
    def filled(
        a: Any,
        dtype: Any = None,
        order: str = "C",
        device: Device | None = None,
        out: ndarray | None = None,
        *,
        ctx: Device | None = None,
    ) -> ndarray:
        return full_like(a, value, dtype, order, device or ctx, out)

    filled.__doc__ = doc
    return filled


zeros_like = _filled_like(0, "Zeros with the shape and dtype of `a`.")
ones_like = _filled_like(1, "Ones with the shape and dtype of `a`.")
empty_like = _filled_like(0, "An array like `a` whose values are not to be relied on.")


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to the only bound given."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (x.item() if isinstance(x, onp.generic | ndarray) else x for x in bounds)
    with resolve_device(device, ctx):
        return call("arange", start=start, stop=stop, step=step, dtype=as_dtype(dtype).name)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> Any:
    """`num` evenly spaced values; with `retstep`, also the spacing."""
    values, step = onp.linspace(start, stop, num, endpoint, retstep=True, axis=axis)
    result = from_values(values, as_dtype(dtype), device or ctx)
    return (result, step) if retstep else result


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """An N × M matrix with ones on the diagonal `k` places above the main one."""
    return _matrix("eye", N, M, k, dtype, device or ctx)


def identity(
    n: int, dtype: Any = None, device: Device | None = None, *, ctx: Device | None = None
) -> ndarray:
    """The n × n identity matrix."""
    return eye(n, dtype=dtype, device=device or ctx)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """An N × M matrix with ones on and below the diagonal `k` places above the main one."""
    return _matrix("tri", N, M, k, dtype, device or ctx)


def _matrix(name: str, N: int, M: int | None, k: int, dtype: Any, device: Device | None) -> ndarray:
    N, M, k = as_attribute((N, N if M is None else M, k))
    with resolve_device(device):
        return call(name, N=N, M=M, k=k, dtype=as_dtype(dtype).name)

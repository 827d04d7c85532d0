"""New arrays. They are float32 unless told otherwise, and `ctx` is another name for `device`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon.core import dlpack
from minigluon.core.arguments import as_number
from minigluon.core.array import (
    as_array,
    as_attribute,
    binary,
    call,
    deliver,
    dtype_name,
    from_values,
    ndarray,
    require_c_order,
    wrap,
)
from minigluon.core.device import CPU, HOST, Device, gpu, resolve_device
from minigluon.core.errors import ArgumentError
from minigluon.core.registry import GPUS
from minigluon.core.state import state
from minigluon.core.storage import Storage
from minigluon.core.types import as_dtype, as_tuple
from minigluon.ops.shape import move_axis

__all__ = [
    "arange",
    "array",
    "asarray",
    "astype",
    "blackman",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "genfromtxt",
    "hamming",
    "hanning",
    "identity",
    "linspace",
    "logspace",
    "ones",
    "ones_like",
    "tri",
    "zeros",
    "zeros_like",
]


def array(
    object: Any, dtype: Any = None, device: Device | None = None, *, ctx: Device | None = None
) -> ndarray:
    """A copy of an array, which keeps its dtype, or of numbers.

    As in MXNet, nested lists and NumPy's arrays become float32 unless told otherwise.
    """
    if isinstance(object, onp.ndarray):
        dtype = as_dtype(dtype)
    return from_values(object, dtype, device or ctx)


def asarray(
    obj: Any, dtype: Any = None, device: Device | None = None, copy: bool | None = None
) -> ndarray:
    """As `array`, but an array that already fits is returned itself unless `copy` is true."""
    fits = isinstance(obj, ndarray) and as_dtype(dtype, obj.dtype) == obj.dtype
    if fits and not copy and device in (None, obj.device):
        return as_array(obj)
    if copy is False:
        raise ArgumentError("this conversion needs a copy")
    return array(obj, dtype, device)


def astype(x: Any, dtype: Any, copy: bool = True) -> ndarray:
    """Cast to another dtype. Without `copy`, an array that has it is returned itself."""
    return as_array(x).astype(dtype, copy=copy)


def genfromtxt(
    fname: Any,
    dtype: Any = None,
    *,
    device: Device | None = None,
    ctx: Device | None = None,
    **options: Any,
) -> ndarray:
    """The numbers in a text file, with NaN for missing ones. The `options` are NumPy's."""
    dtype = as_dtype(dtype)
    return from_values(onp.genfromtxt(fname, dtype, **options), dtype, device or ctx)


def from_dlpack(x: Any) -> ndarray:
    """Another library's array, or a DLPack capsule, as one of ours.

    The two share memory if it is row-major and writable, and otherwise this is a copy. NumPy
    counts a capsule as read-only, and before version 2.1 any other library's array. An array on
    a GPU stays there, and is always shared.
    """
    if isinstance(x, ndarray):
        return x.detach()
    source = x if hasattr(x, "__dlpack__") else dlpack.Capsule(x)
    kind, number = x.__dlpack_device__() if hasattr(x, "__dlpack__") else dlpack.device_in(x)
    if kind == dlpack.CUDA:
        shared = wrap(GPUS[resolve_device(gpu(number)).memory].from_dlpack(source))
        shared._storage.expose(shared._data)
        return shared
    data = onp.asarray(x) if isinstance(x, onp.ndarray) else onp.from_dlpack(source)
    if not data.flags.carray or as_dtype(data.dtype) != data.dtype or state.trace is not None:
        return from_values(data)
    storage = Storage(CPU if resolve_device().memory != HOST else resolve_device())
    storage.expose(data)
    return wrap(data.view(), storage)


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
    """An array filled with a number or a broadcast array. An integer gives int64."""
    require_c_order(order)
    shape = as_tuple(as_attribute(shape))
    with resolve_device(device, ctx):
        if not isinstance(fill_value, int | float):
            return deliver(call("broadcast_to", from_values(fill_value, dtype), shape=shape), out)
        if dtype is None and isinstance(fill_value, int):
            dtype = "bool" if isinstance(fill_value, bool) else "int64"
        return deliver(call("full", shape=shape, value=fill_value, dtype=as_dtype(dtype).name), out)


def zeros(
    shape: Any,
    dtype: Any = None,
    order: str = "C",
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """An array of zeros."""
    return full(shape, 0, as_dtype(dtype), order, device or ctx)


def ones(
    shape: Any,
    dtype: Any = None,
    order: str = "C",
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """An array of ones."""
    return full(shape, 1, as_dtype(dtype), order, device or ctx)


empty = zeros


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """An array with the shape and dtype of `a`, filled with a number or a broadcast array."""
    require_c_order(order)
    a = as_array(a)
    device = device or ctx or a.device
    if not isinstance(fill_value, int | float | onp.generic):
        return full(a.shape, fill_value, as_dtype(dtype, a.dtype), order, device, out)
    with resolve_device(device):
        result = call("full_like", a, fill_value=as_number(fill_value), dtype=dtype_name(dtype))
    return deliver(result, out)


def zeros_like(
    a: Any,
    dtype: Any = None,
    order: str = "C",
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Zeros with the shape and dtype of `a`."""
    return full_like(a, 0, dtype, order, device or ctx, out)


def ones_like(
    a: Any,
    dtype: Any = None,
    order: str = "C",
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Ones with the shape and dtype of `a`."""
    return full_like(a, 1, dtype, order, device or ctx, out)


def empty_like(
    prototype: Any,
    dtype: Any = None,
    device: Device | None = None,
    order: str = "C",
    subok: bool = False,
    shape: Any = None,
) -> ndarray:
    """`zeros_like`, or in another `shape`. `subok` has no effect: there are no subclasses."""
    like = as_array(prototype)
    if shape is None:
        return zeros_like(like, dtype, order, device)
    return zeros(shape, as_dtype(dtype, like.dtype), order, device or like.device)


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


def arange(
    start: float,
    stop: float | None = None,
    step: float | None = 1,
    dtype: Any = None,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to the only bound given."""
    start, stop = map(as_number, (0, start) if stop is None else (start, stop))
    step = 1 if step is None else as_number(step)
    with resolve_device(device, ctx):
        return call("arange", start=start, stop=stop, step=step, dtype=as_dtype(dtype).name)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> Any:
    """`num` evenly spaced values along a new axis; with `retstep`, also the spacing."""
    num, dtype = as_attribute(num), as_dtype(dtype)
    with resolve_device(device, ctx):
        first, last = from_values(start, "float64"), from_values(stop, "float64")
        values = call("linspace", first, last, num=num, endpoint=bool(endpoint))
    values = move_axis(call("floor", values) if dtype.kind in "iu" else values, 0, axis)
    if not retstep:
        return values.astype(dtype)
    are_numbers = isinstance(start, int | float) and isinstance(stop, int | float)
    span, steps = stop - start if are_numbers else last - first, num - bool(endpoint)
    return values.astype(dtype), span / steps if steps > 0 else math.nan


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """`base` to the power of each value of `linspace`."""
    exponents = linspace(start, stop, num, endpoint, False, "float64", axis, device or ctx)
    return binary("power", base, exponents).astype(dtype)


def _window(weights: Callable[[int], Any], M: int, dtype: Any, device: Device | None) -> ndarray:
    return from_values(weights(operator.index(M)), as_dtype(dtype), device)


def hanning(
    M: int, dtype: Any = None, device: Device | None = None, *, ctx: Device | None = None
) -> ndarray:
    """0.5 - 0.5 cos t, for M angles t from 0 to 2π."""
    return _window(onp.hanning, M, dtype, device or ctx)


def hamming(
    M: int, dtype: Any = None, device: Device | None = None, *, ctx: Device | None = None
) -> ndarray:
    """0.54 - 0.46 cos t, for M angles t from 0 to 2π."""
    return _window(onp.hamming, M, dtype, device or ctx)


def blackman(
    M: int, dtype: Any = None, device: Device | None = None, *, ctx: Device | None = None
) -> ndarray:
    """0.42 - 0.5 cos t + 0.08 cos 2t, for M angles t from 0 to 2π."""
    return _window(onp.blackman, M, dtype, device or ctx)

"""Evenly spaced values and window functions. They are float32 unless told otherwise."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon.core.arguments import as_number
from minigluon.core.array import as_attribute, binary, call, from_values, ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.types import as_dtype
from minigluon.ops.shape import move_axis

__all__ = ["arange", "blackman", "hamming", "hanning", "linspace", "logspace"]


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

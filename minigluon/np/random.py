"""Random arrays. In a hybridized block they are drawn afresh on every call."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_array, as_attribute, deliver, ndarray
from minigluon.core.device import Device, resolve_device
from minigluon.core.op import Op
from minigluon.core.types import INT64, as_dtype, as_tuple, broadcast_shapes
from minigluon.ops import random as ops
from minigluon.random import seed

__all__ = ["normal", "rand", "randint", "randn", "seed", "shuffle", "uniform"]


def _draw(op: Op, size: Any, dtype: Any, device: Device, **attrs: Any) -> ndarray:
    with device:
        key = ops.random_key()
    result: ndarray = op(
        key, shape=as_tuple(as_attribute(size)), dtype=as_dtype(dtype).name, **attrs
    )
    return result


def _affine(op: Op, offset: Any, scale: Any, size: Any, dtype: Any, device: Device) -> ndarray:
    if size is None:
        size = broadcast_shapes(*(getattr(x, "shape", ()) for x in (offset, scale)))
    values: ndarray = _draw(op, size, dtype, device) * scale + offset
    return values.astype(as_dtype(dtype), copy=False)


def _parameter(value: Any) -> Any:
    return value if isinstance(value, int | float) else as_array(value)


def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Samples spread evenly from `low` up to `high`."""
    low, high = _parameter(low), _parameter(high)
    place = resolve_device(device, ctx)
    return deliver(_affine(ops.standard_uniform, low, high - low, size, dtype, place), out)


def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Gaussian samples with mean `loc` and standard deviation `scale`."""
    loc, scale = _parameter(loc), _parameter(scale)
    if isinstance(scale, int | float) and scale < 0:
        raise ValueError(f"scale is {scale}; a standard deviation cannot be negative")
    place = resolve_device(device, ctx)
    return deliver(_affine(ops.standard_normal, loc, scale, size, dtype, place), out)


def randint(
    low: int,
    high: int | None = None,
    size: Any = None,
    dtype: Any = None,
    device: Device | None = None,
    out: ndarray | None = None,
    *,
    ctx: Device | None = None,
) -> ndarray:
    """Integers from `low` up to `high`, or from 0 up to the only bound given; int64 by default."""
    low, high = as_attribute((0, low) if high is None else (low, high))
    size, dtype, place = (
        () if size is None else size,
        as_dtype(dtype, INT64),
        resolve_device(device, ctx),
    )
    return deliver(_draw(ops.random_integers, size, dtype, place, low=low, high=high), out)


def rand(*size: int, **options: Any) -> ndarray:
    """Samples spread evenly from 0 up to 1. The options are those of `uniform`."""
    return uniform(size=size, **options)


def randn(*size: int, **options: Any) -> ndarray:
    """Standard Gaussian samples. The options are those of `normal`."""
    return normal(size=size, **options)


def shuffle(x: ndarray) -> None:
    """Put the first axis in a random order, in place."""
    deliver(ops.shuffled(ops.random_key(), x), x)

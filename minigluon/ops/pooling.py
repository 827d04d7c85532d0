"""Pooling in one to three dimensions, over (batch, channels, ...)."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import ANY_VALUE, Op, Spelling
from minigluon.core.types import INT32, ArrayType, Data, DType, Shape, as_tuple
from minigluon.ops import summation, window
from minigluon.ops.checks import expect_float
from minigluon.ops.convolution import LAYOUT
from minigluon.ops.creation import full
from minigluon.ops.norms import root
from minigluon.ops.window import Slide

POOLING = {
    "pool_type": "max",
    "kernel": (),
    "stride": (),
    "pad": (),
    "pooling_convention": "valid",
    "global_pool": False,
    "count_include_pad": None,  # None means True
}


def pool_slides(shape: Shape, global_pool: bool, **attrs: Any) -> tuple[Slide, ...]:
    if not global_pool:
        return window.slides(shape, **attrs)
    if not 3 <= len(shape) <= 5 or 0 in shape[2:]:
        raise ShapeError(f"the input has shape {shape}; expected batch, channels and 1 to 3 sizes")
    return window.slides(shape, kernel=shape[2:])


def lowest(dtype: DType) -> float:
    """What max pooling pads with."""
    return -math.inf if dtype.kind == "f" else int(onp.iinfo(dtype).min)


def _pooled_type(x: ArrayType, pool_type: str, **attrs: Any) -> ArrayType:
    check_choice("pool_type", pool_type, "max", "avg", "sum")
    if pool_type != "max" or x.dtype.kind == "b":
        expect_float("the input", x)
    return x.with_shape(x.shape[:2] + window.output_size(pool_slides(x.shape, **attrs)))


def _counted(axis: Slide, with_padding: bool) -> Data:
    """The elements in each window. What `full` hangs over the padding never counts."""
    margin = axis.pad * with_padding
    starts = onp.arange(axis.count) * axis.stride - axis.pad
    counts = onp.minimum(starts + axis.kernel, axis.size + margin) - onp.maximum(starts, -margin)
    result: Data = onp.maximum(counts, 1)
    return result


def _divisors(shape: Shape, count_include_pad: bool | None, dtype: str = "", **attrs: Any) -> Data:
    with_padding = count_include_pad is None or bool(count_include_pad)
    counts = [_counted(axis, with_padding) for axis in pool_slides(shape, **attrs)]
    return functools.reduce(onp.multiply.outer, counts)


# What average pooling divides each window's sum by, for an input of `shape`.
pool_divisors = Op(
    "pool_divisors",
    attrs={**POOLING, "shape": (), "dtype": "float32"},
    infer=lambda dtype, **attrs: ArrayType(
        window.output_size(pool_slides(**attrs)), onp.dtype(dtype)
    ),
    compute=_divisors,
    in_files=False,
)


def _pool(x: Data, pool_type: str, **attrs: Any) -> Any:
    axes = pool_slides(x.shape, **attrs)
    if pool_type == "max":
        source, combine = window.padded(x, axes, lowest(x.dtype)), onp.maximum
    else:
        wide = x.astype(onp.promote_types(x.dtype, onp.float32), copy=False)
        source, combine = window.padded(wide, axes), onp.add  # type: ignore[assignment]
    if attrs["global_pool"]:
        reduce: Any = onp.max if pool_type == "max" else summation.total
        y = reduce(source, tuple(range(2, x.ndim)), keepdims=True)
    else:
        y = functools.reduce(combine, (source[pixels] for _, pixels in window.taps(axes)))
    return y / _divisors(x.shape, **attrs) if pool_type == "avg" else y


def _pool_grad(dy: ndarray, y: ndarray, x: ndarray, **attrs: Any) -> Any:
    if attrs["pool_type"] == "max":
        return unpool(dy, pool_winners(x, y, **attrs), shape=x.shape, **attrs)
    if attrs["pool_type"] == "avg":
        dy = dy / pool_divisors(shape=x.shape, dtype=dy.dtype.name, **attrs)
    return unpool(dy, shape=x.shape, **attrs)


def _lp(x: ndarray, p_value: int, **attrs: Any) -> ndarray:
    """(Σ xᵖ)^(1 / p). As in MXNet, and unlike `npx.pooling`, an odd power keeps its sign."""
    check_choice("p_value", p_value, 1, 2, 3)
    total = pooling(x**p_value, pool_type="sum", **attrs)
    return total if p_value == 1 else call("sign", total) * root(abs(total), p_value)


def padded_for_same(x: ndarray, pool_type: str, kernel: Any, pad: Any) -> ndarray:
    """Pad the ends, so that the convention "valid" keeps every window that starts inside."""
    if pool_type != "max" or any(as_tuple(pad)):
        raise ArgumentError("pooling_convention='same' is for max pooling without padding")
    widths = tuple(width for size in (1, 1, *as_tuple(kernel)) for width in (0, size - 1))
    return call("pad_sides", x, pad_width=widths, constant_value=lowest(x.dtype))


def _same(x: ndarray, pad: Any, **attrs: Any) -> ndarray:
    return pooling(padded_for_same(x, attrs["pool_type"], attrs["kernel"], pad), **attrs)


_TOLERATED = {**LAYOUT, "cudnn_off": ANY_VALUE, "p_value": ANY_VALUE, "output_size": (None,)}

# Ahead of `pooling`, because a file's node is matched with the spellings in this order.
Op(
    "lp_pooling",
    attrs={name: POOLING[name] for name in POOLING if name != "pool_type"} | {"p_value": None},
    formula=_lp,
    mxnet=Spelling("Pooling", {"pool_type": "lp"}, _TOLERATED),
)
Op(
    "same_pooling",
    attrs={name: POOLING[name] for name in POOLING if name != "pooling_convention"},
    formula=_same,
    mxnet=Spelling("Pooling", {"pooling_convention": "same"}, _TOLERATED),
)
pooling: Op = Op(
    "pooling",
    attrs=POOLING,
    infer=_pooled_type,
    compute=_pool,
    grad=[_pool_grad],
    mxnet=Spelling("Pooling", {}, _TOLERATED),
)


def _winners(x: Data, y: Data, **attrs: Any) -> Data:
    axes = pool_slides(x.shape, **attrs)
    source, taps = window.padded(x, axes, math.nan), list(window.taps(axes))
    winners = onp.full(y.shape, len(taps), INT32)
    for number, (_, pixels) in reversed(list(enumerate(taps))):
        winners[source[pixels] == y] = number
    return winners


# The number of each window's first tap that holds its maximum `y`; for NaN, one past the last.
pool_winners = Op(
    "pool_winners",
    attrs=POOLING,
    infer=lambda x, y, **_: y.with_dtype(INT32),
    compute=_winners,
    in_files=False,
)


def _unpool(dy: Data, *winners: Data, shape: Shape, **attrs: Any) -> Any:
    axes = pool_slides(shape, **attrs)
    dx = onp.zeros(window.padded_shape(shape, axes), dy.dtype)
    for number, (_, pixels) in enumerate(window.taps(axes)):
        dx[pixels] += onp.where(winners[0] == number, dy, 0) if winners else dy
    return dx[window.interior(axes)]


def _unpool_grad(
    ddx: ndarray, dx: ndarray, dy: ndarray, *winners: ndarray, shape: Shape, **attrs: Any
) -> Any:
    if not winners:
        return pooling(ddx, **attrs | {"pool_type": "sum"})
    axes = pool_slides(shape, **attrs)
    source = full(shape=window.padded_shape(shape, axes), value=0, dtype=ddx.dtype.name)
    source[window.interior(axes)] = ddx
    visits = enumerate(window.taps(axes))
    return sum(source[pixels] * (winners[0] == number) for number, (_, pixels) in visits)


# Adds each element of `dy` to its whole window, or only to the tap that `winners` names.
unpool = Op(
    "unpool",
    attrs={**POOLING, "shape": ()},
    infer=lambda dy, *winners, shape, **_: dy.with_shape(shape),
    compute=_unpool,
    in_files=False,
    grad=[_unpool_grad],
)

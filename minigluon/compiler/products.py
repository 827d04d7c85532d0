"""Rules that turn convolutions, dense layers and matrix products into `product`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from minigluon.compiler import sliding
from minigluon.compiler.primitives import laid_out, pack, padded_to, product, rounded_up
from minigluon.core.array import ndarray
from minigluon.core.types import FLOAT32, INT8, INT32, UINT8
from minigluon.graph.rewrite import Match, Rule
from minigluon.kernels.target import Target
from minigluon.ops import convolution as conv
from minigluon.ops import linear, quantized, window
from minigluon.ops.convolution import per_channel
from minigluon.ops.shape import broadcast_to, move_axis


def _multiply(target: Target, roles: str, a: ndarray, b: ndarray) -> ndarray:
    result: ndarray = product(
        a, pack(b, roles.count("b"), target), roles=roles, columns=b.shape[-1]
    )
    return result


def _is_depthwise(weight: ndarray, groups: int) -> bool:
    return groups > 1 and weight.shape[:2] == (groups, 1)


def _correlate(target: Target, views: ndarray, weight: ndarray, groups: int) -> ndarray:
    """Windows (n, c, positions..., taps...) and weights (o, c / groups, taps...) to (n, o, ...)."""
    rank = weight.ndim - 2
    n, channels, positions, taps = *views.shape[:2], views.shape[2 : 2 + rank], weight.shape[2:]
    if _is_depthwise(weight, groups):  # no sum over channels, so they can be the vector's lanes
        dense = move_axis(laid_out(move_axis(weight, 0, -1)), -1, 0)
        wide = FLOAT32 if weight.dtype == FLOAT32 else INT32
        products = views.astype(wide) * dense.reshape(groups, *[1] * rank, *taps).astype(wide)
        return products.sum(sliding.tap_axes(rank))
    if groups == 1:
        b = weight.transpose(*range(2, 2 + rank), 1, 0)
        return _multiply(target, "rc" + "r" * rank, move_axis(views, 1, -1), b)
    a = move_axis(views.reshape(n, groups, channels // groups, *positions, *taps), 2, -1)
    b = weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, *range(3, 3 + rank), 2, 1)
    return _multiply(target, "rbc" + "r" * rank, a, b).reshape(n, weight.shape[0], *positions)


def convolution(
    target: Target, x: ndarray, weight: ndarray, *bias: ndarray, **attrs: Any
) -> ndarray:
    views = sliding.windows_of(x, window.slides(x.shape, **attrs))
    y = _correlate(target, views, weight, attrs["num_group"])
    return y + per_channel(bias[0], y.ndim) if bias else y


def data_gradient(target: Target, dy: ndarray, weight: ndarray, **attrs: Any) -> Any:
    groups, (filters, channels, *taps) = attrs["num_group"], weight.shape

    def piece(subscript: Any, views: ndarray) -> ndarray:
        own = weight.reshape(groups, filters // groups, channels, *taps)[subscript].swapaxes(1, 2)
        return _correlate(target, views, own.reshape(-1, *own.shape[2:]), groups)

    return sliding.transposed(window.slides(**attrs), attrs["shape"], [dy], piece)


def weight_gradient(target: Target, dy: ndarray, x: ndarray, **attrs: Any) -> ndarray:
    """The sum runs over the batch and all positions; the rows are a filter's own elements."""
    groups, rank = attrs["num_group"], x.ndim - 2
    views = sliding.windows_of(x, window.slides(x.shape, **attrs))
    n, channels, taps = *x.shape[:2], views.shape[2 + rank :]
    if 1 < groups == channels == dy.shape[1]:
        products = views * dy.reshape(*dy.shape, *[1] * rank)
        return products.sum((0, *range(2, 2 + rank))).reshape(groups, 1, *taps)
    positions = range(3, 3 + rank)
    a = views.reshape(n, groups, channels // groups, *views.shape[2:])
    a = a.transpose(1, 2, *range(3 + rank, a.ndim), 0, *positions)
    b = dy.reshape(n, groups, -1, *dy.shape[2:]).transpose(1, 0, *positions, 2)
    return _multiply(target, "bcr" + "r" * rank, a, b).reshape(dy.shape[1], -1, *taps)


def _dense(target: Target, x: ndarray, weight: ndarray) -> ndarray:
    return _multiply(target, "r" * (x.ndim - 1) + "c", x, weight.T)


def _dense_input(x: ndarray, flatten: bool) -> ndarray:
    kept, features = linear.dense_split(x.shape, flatten)
    return x.reshape(*kept, features)


def fully_connected(
    target: Target, x: ndarray, weight: ndarray, *bias: ndarray, flatten: bool, **_: Any
) -> ndarray:
    y = _dense(target, _dense_input(x, flatten), weight)
    return y + bias[0] if bias else y


def matmul(target: Target, a: ndarray, b: ndarray) -> ndarray:
    assert linear.matmul.infer is not None
    shape = linear.matmul.infer(a.type, b.type).shape
    a, b = linear.as_matrices(a, b)
    if b.ndim == 2:
        y = _dense(target, a, b.T)
    else:
        batch = linear.matmul.infer(a.type, b.type).shape[:-2]
        panels = pack(b, b.ndim - 2, target)
        y = product(
            broadcast_to(a, shape=batch + a.shape[-2:]),
            broadcast_to(panels, shape=batch + panels.shape[-4:]),
            roles="b" * len(batch) + "rc",
            columns=b.shape[-1],
        )
    return y if y.shape == shape else y.reshape(shape)


def _convolution_sums(
    target: Target, x: ndarray, weight: ndarray, zero: int, **attrs: Any
) -> ndarray:
    groups, axes = attrs["num_group"], window.slides(x.shape, **attrs)
    if _is_depthwise(weight, groups):
        return _correlate(target, sliding.windows_of(x, axes, zero), weight, groups)
    # Each group's channels must fill whole words. The weights of the extra ones are zero.
    n, own = x.shape[0], weight.shape[1]
    wide = rounded_up(own, target.dot.group)
    if groups > 1 and wide > own:
        x = padded_to(x.reshape(n, groups, own, *x.shape[2:]), (n, groups, wide, *x.shape[2:]))
        x = x.reshape(n, groups * wide, *x.shape[3:])
    return _correlate(target, sliding.windows_of(x, axes, zero, groups * wide), weight, groups)


def _dense_sums(
    target: Target, x: ndarray, weight: ndarray, zero: int, flatten: bool, **_: Any
) -> ndarray:
    x = _dense_input(x, flatten)
    wide = padded_to(x, (*x.shape[:-1], rounded_up(x.shape[-1], target.dot.group)), x.ndim - 1)
    return _dense(target, laid_out(wide, innermost=x.ndim - 1), weight)


def _quantized_layer(
    sums_of: Callable[..., ndarray], axis: int, target: Target, *inputs: ndarray, **attrs: Any
) -> ndarray:
    x, scale, weight, scales, *bias = inputs
    # An instruction for unsigned data gets x + 128, and then 128 Σw too much in each sum.
    zero = 128 if (x.dtype, target.dot.data) == (INT8, UINT8) else 0
    x = (x.astype(INT32) + zero if zero else x).astype(target.dot.data)
    sums = sums_of(target, x, weight.astype(target.dot.weight), zero, **attrs)
    if zero:
        excess = weight.astype(INT32).sum(range(1, weight.ndim)) * zero
        sums = sums - per_channel(excess, sums.ndim, axis)
    y: ndarray = sums.astype(FLOAT32) * per_channel(scale * scales, sums.ndim, axis)
    return y + per_channel(bias[0], y.ndim, axis) if bias else y


EXPANSIONS: dict[Any, Callable[..., ndarray]] = {
    conv.convolution: convolution,
    conv.convolution_data_grad: data_gradient,
    conv.convolution_weight_grad: weight_gradient,
    linear.fully_connected: fully_connected,
    linear.matmul: matmul,
    quantized.quantized_convolution: functools.partial(_quantized_layer, _convolution_sums, 1),
    quantized.quantized_fully_connected: functools.partial(_quantized_layer, _dense_sums, -1),
}


def rules(target: Target) -> list[Rule]:
    def expand_product(match: Match) -> ndarray | None:
        types = [value.type for value in (*match.node.inputs, match.node.output)]
        is_float = match.node.op not in (
            quantized.quantized_convolution,
            quantized.quantized_fully_connected,
        )
        if not math.prod(kind.size for kind in types) or (
            is_float and any(kind.dtype != FLOAT32 for kind in types)
        ):
            return None
        return EXPANSIONS[match.node.op](target, *match.inputs, **match.attrs)

    return [Rule(tuple(EXPANSIONS), expand_product)]

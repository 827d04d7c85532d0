"""Rules that turn convolutions, dense layers and matrix products into `product`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from minigluon.compiler import sliding, winograd
from minigluon.compiler.primitives import laid_out, pack, padded_to, product, rounded_up
from minigluon.compiler.winograd import Plan
from minigluon.core.array import ndarray
from minigluon.core.types import FLOAT32, INT8, INT16, INT32, UINT8
from minigluon.graph.rewrite import Match, Rule
from minigluon.kernels.target import WORD, Target
from minigluon.ops import convolution as conv
from minigluon.ops import linear, quantized, window
from minigluon.ops.convolution import per_channel
from minigluon.ops.shape import broadcast_to, move_axis
from minigluon.ops.window import Slide

_EXACT_IN_FLOAT = 2**24 // (255 * 128)  # products of INT8 in a sum


@dataclass(frozen=True)
class Setting:
    """What decides how a layer is best computed, besides its shapes."""

    target: Target
    fixed_weights: bool
    careful: bool  # NaN and infinity must stay where they belong, which float Winograd ignores

    def plan(
        self, x: ndarray, filters: int, axes: Sequence[Slide], largest: int = 0
    ) -> Plan | None:
        if self.careful and x.dtype == FLOAT32:
            return None
        return winograd.choose(
            self.target, x.type, filters, axes, fixed=self.fixed_weights, largest=largest
        )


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
        wide = FLOAT32 if weight.dtype == FLOAT32 or math.prod(taps) <= _EXACT_IN_FLOAT else INT32
        products = views.astype(wide) * dense.reshape(groups, *[1] * rank, *taps).astype(wide)
        return products.sum(sliding.tap_axes(rank))
    if groups == 1:
        b = weight.transpose(*range(2, 2 + rank), 1, 0)
        return _multiply(target, "rc" + "r" * rank, move_axis(views, 1, -1), b)
    a = move_axis(views.reshape(n, groups, channels // groups, *positions, *taps), 2, -1)
    b = weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, *range(3, 3 + rank), 2, 1)
    return _multiply(target, "rbc" + "r" * rank, a, b).reshape(n, weight.shape[0], *positions)


def convolution(
    setting: Setting, x: ndarray, weight: ndarray, *bias: ndarray, **attrs: Any
) -> ndarray:
    target, groups, axes = setting.target, attrs["num_group"], window.slides(x.shape, **attrs)
    if groups == 1 and (plan := setting.plan(x, weight.shape[0], axes)):
        y = winograd.convolve(target, x, weight, axes, plan)
    else:
        y = _correlate(target, sliding.windows_of(x, axes), weight, groups)
    return y + per_channel(bias[0], y.ndim) if bias else y


def data_gradient(setting: Setting, dy: ndarray, weight: ndarray, **attrs: Any) -> Any:
    target, groups, (filters, channels, *taps) = setting.target, attrs["num_group"], weight.shape
    # With a stride of 1, it is a convolution with the filters turned around.
    back = [replace(x, size=x.count, pad=x.span - 1 - x.pad) for x in window.slides(**attrs)]
    if groups == 1 and min(x.pad for x in back) >= 0 and (plan := setting.plan(dy, channels, back)):
        return winograd.convolve(target, dy, weight[..., ::-1, ::-1].swapaxes(0, 1), back, plan)

    def piece(subscript: Any, views: ndarray) -> ndarray:
        own = weight.reshape(groups, filters // groups, channels, *taps)[subscript].swapaxes(1, 2)
        return _correlate(target, views, own.reshape(-1, *own.shape[2:]), groups)

    return sliding.transposed(window.slides(**attrs), attrs["shape"], [dy], piece)


def weight_gradient(setting: Setting, dy: ndarray, x: ndarray, **attrs: Any) -> ndarray:
    """The sum runs over the batch and all positions; the rows are a filter's own elements."""
    target, groups, axes = setting.target, attrs["num_group"], window.slides(x.shape, **attrs)
    filters, rank = dy.shape[1], x.ndim - 2
    in_whole_panels = groups == 1 and filters % target.panel_width(filters) == 0
    if in_whole_panels and (plan := setting.plan(x, filters, axes)):
        return winograd.weight_gradient(target, dy, x, axes, plan)
    views = sliding.windows_of(x, axes)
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
    setting: Setting, x: ndarray, weight: ndarray, *bias: ndarray, flatten: bool, **_: Any
) -> ndarray:
    y = _dense(setting.target, _dense_input(x, flatten), weight)
    return y + bias[0] if bias else y


def matmul(setting: Setting, a: ndarray, b: ndarray) -> ndarray:
    target = setting.target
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


def _integer_sums(
    target: Target, x: ndarray, weight: ndarray, axis: int, sums_of: Callable[..., ndarray]
) -> ndarray:
    """`sums_of(x, weight, zero)` for operands in the dtypes of the dot product.

    An instruction for bytes of the other kind gets x ± 128, and 128 Σw comes off each sum.
    """
    zero = {(INT8, UINT8): 128, (UINT8, INT8): -128}.get((x.dtype, target.dot.data), 0)
    x = (x.astype(INT32) + zero if zero else x).astype(target.dot.data)
    sums = sums_of(x, weight.astype(target.dot.weight), zero)
    if zero:
        excess = weight.astype(INT32).sum(range(1, weight.ndim)) * zero
        sums = sums - per_channel(excess, sums.ndim, axis)
    return sums


def _convolution_sums(setting: Setting, x: ndarray, weight: ndarray, **attrs: Any) -> ndarray:
    target, groups, axes = setting.target, attrs["num_group"], window.slides(x.shape, **attrs)
    if _is_depthwise(weight, groups):
        stored = x.astype(INT16) if target.dot.data == INT16 else x
        return _correlate(target, sliding.windows_of(stored, axes), weight, groups)
    largest = 255 if x.dtype == UINT8 else 128

    def sums_of(x: ndarray, weight: ndarray, zero: int) -> ndarray:
        if groups == 1 and (plan := setting.plan(x, weight.shape[0], axes, largest)):
            return winograd.convolve(target, x, weight, axes, plan)
        # Each group's channels must fill whole words. The weights of the extra ones are zero.
        n, own = x.shape[0], weight.shape[1]
        wide = rounded_up(own, target.dot.group)
        if groups > 1 and wide > own:
            x = padded_to(x.reshape(n, groups, own, *x.shape[2:]), (n, groups, wide, *x.shape[2:]))
            x = x.reshape(n, groups * wide, *x.shape[3:])
        return _correlate(target, sliding.windows_of(x, axes, zero, groups * wide), weight, groups)

    return _integer_sums(target, x, weight, 1, sums_of)


def _dense_sums(setting: Setting, x: ndarray, weight: ndarray, flatten: bool, **_: Any) -> ndarray:
    def sums_of(x: ndarray, weight: ndarray, zero: int) -> ndarray:
        return _dense(setting.target, _in_words(_dense_input(x, flatten)), weight)

    return _integer_sums(setting.target, x, weight, -1, sums_of)


def _in_words(x: ndarray) -> ndarray:
    """With a last axis that is dense in memory, and fills whole words."""
    shape = (*x.shape[:-1], rounded_up(x.shape[-1], WORD // x.dtype.itemsize))
    result: ndarray = laid_out(padded_to(x, shape, x.ndim - 1), innermost=x.ndim - 1)
    return result


def _quantized_layer(
    sums_of: Callable[..., ndarray], axis: int, setting: Setting, *inputs: ndarray, **attrs: Any
) -> ndarray:
    x, scale, weight, scales, *bias = inputs
    sums = sums_of(setting, x, weight, **attrs)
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


def rules(target: Target, careful: bool) -> list[Rule]:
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
        setting = Setting(target, match.is_constant(1 if is_float else 2), careful)
        return EXPANSIONS[match.node.op](setting, *match.inputs, **match.attrs)

    return [Rule(tuple(EXPANSIONS), expand_product)]

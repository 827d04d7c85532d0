"""Rules that turn convolutions, dense layers and matmuls into `gemm` or Winograd operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from minigluon.backends.cpu import overlap_add, winograd
from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.backends.cpu.primitives import gemm, pack
from minigluon.backends.cpu.winograd import Plan
from minigluon.compiler.passes import sliding_window
from minigluon.compiler.passes.canonicalize import narrowed_operands
from minigluon.compiler.primitives import laid_out, padded_to, upper_half, windows
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp
from minigluon.core.sizes import same, surely_at_most, typical
from minigluon.core.types import (
    BFLOAT16,
    BFLOAT16_BITS,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    UINT8,
    rounded_up,
)
from minigluon.graph.rewrite import Match, Rule
from minigluon.ops import convolution as conv, linear, quantized, window
from minigluon.ops.convolution import per_channel
from minigluon.ops.shape import broadcast_to, move_axis, transpose
from minigluon.ops.window import Slide

_COLOURS = 3
_MANY_COLUMNS = 128  # enough to pay for a copy of the rows that are multiplied by them
_WINDOW_COST = 0.7  # cycles to store an element of a window, and add it to the image
_FEW_ROWS = 2  # do not pay for packing, as with the keys in a step of generation
_FEW_TO_PACK = 4  # times fewer elements than the other operand has
_UNCACHED = 1 << 17  # elements
_TRANSPOSE_COST = 2  # of an element of a transposed result, in elements that are packed


@dataclass(frozen=True)
class Setting:
    """What decides how a layer is best computed, besides its shapes."""

    target: Target
    fixed_weights: bool
    turned_weights: bool  # they are the result of a transpose, so their depth is likely dense
    direct: bool  # without Winograd's method in float32
    in_bfloat16: bool  # both operands have been rounded to it, and the CPU multiplies it

    def plan(
        self, x: ndarray, filters: int, axes: Sequence[Slide], largest: int = 0
    ) -> Plan | None:
        if x.dtype == FLOAT64 or (self.direct and x.dtype == FLOAT32):
            return None
        return winograd.choose(self.target, x.type, filters, axes, self.fixed_weights, largest)

    def for_pairs(self, are_small: bool) -> Setting:
        """Take the faster instruction that such INT8 weights allow, if a call can be repeated."""
        is_allowed = are_small and self.fixed_weights and not self.direct
        return replace(self, target=self.target.for_dtype(UINT8)) if is_allowed else self

    def stored(self, x: ndarray) -> ndarray:
        return upper_half(x) if self.in_bfloat16 else x


def _multiply(target: Target, roles: str, a: ndarray, b: ndarray) -> ndarray:
    return gemm(a, pack(b, roles.count("b"), target), roles=roles, columns=b.shape[-1])


def _is_depthwise(weight: ndarray, groups: int) -> bool:
    return groups > 1 and weight.shape[:2] == (groups, 1)


def _correlate(target: Target, views: ndarray, weight: ndarray, groups: int) -> ndarray:
    """Windows (n, c, positions..., taps...) and weights (o, c / groups, taps...) to (n, o, ...)."""
    rank = weight.ndim - 2
    n, channels, positions, taps = *views.shape[:2], views.shape[2 : 2 + rank], weight.shape[2:]
    if _is_depthwise(weight, groups):  # no sum over channels, so they can be the vector's lanes
        dense = move_axis(laid_out(move_axis(weight, 0, -1)), -1, 0)
        products = views * dense.reshape(groups, *[1] * rank, *taps)
        return products.sum(sliding_window.tap_axes(rank))
    if groups == 1:
        b = weight.transpose(*range(2, 2 + rank), 1, 0)
        return _multiply(target, "rc" + "r" * rank, move_axis(views, 1, -1), b)
    a = move_axis(views.reshape(n, groups, channels // groups, *positions, *taps), 2, -1)
    b = weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, *range(3, 3 + rank), 2, 1)
    return _multiply(target, "rbc" + "r" * rank, a, b).reshape(n, weight.shape[0], *positions)


def _convolve_colours(
    target: Target, x: ndarray, weight: ndarray, axes: Sequence[Slide], zero: int
) -> ndarray:
    """Convolve an INT8 RGB image. Three channels fill no words, but a window's row nearly does."""
    (*rest, last), rank = axes, len(axes)
    padding = [*(axis.padding for axis in rest), (last.padding[0], last.padding[1] + 1)]
    halo = move_axis(sliding_window.with_halo(x, padding, zero, _COLOURS), 1, -1)
    taps = rounded_up(last.kernel * _COLOURS, WORD // x.dtype.itemsize)
    views = windows(
        halo.reshape(x.shape[0], 1, *halo.shape[1:-2], -1),
        start=(0,) * rank,
        count=window.output_size(tuple(axes)),
        stride=(*(axis.stride for axis in rest), last.stride * _COLOURS),
        kernel=(*(axis.kernel for axis in rest), taps),
        dilate=tuple(axis.dilate for axis in axes),
    )
    b = weight.transpose(*range(2, 2 + rank), 1, 0).reshape(
        *weight.shape[2:-1], -1, weight.shape[0]
    )
    return _multiply(target, "rc" + "r" * rank, views[:, 0], b)


def _convolve(
    setting: Setting, x: ndarray, weight: ndarray, zero: int = 0, largest: int = 0, **attrs: Any
) -> ndarray:
    """Choose a method and convolve. `zero` stands for 0 in `x`; `largest` bounds its integers."""
    target, groups, axes = setting.target, attrs["num_group"], window.slides(x.shape, **attrs)
    if groups == 1 and (plan := setting.plan(x, weight.shape[0], axes, largest)):
        return winograd.convolve(target, x, weight, axes, plan)
    if x.dtype.kind == "f" or _is_depthwise(weight, groups):
        return _correlate(target, sliding_window.windows_of(x, axes), weight, groups)
    if groups == 1 and x.dtype != BFLOAT16_BITS and x.shape[1] == _COLOURS and axes[-1].dilate == 1:
        return _convolve_colours(target, x, weight, axes, zero)
    # Each group's channels must fill whole words. The weights of the extra ones are zero.
    n, own = x.shape[0], weight.shape[1]
    wide = rounded_up(own, WORD // x.dtype.itemsize)
    if groups > 1 and wide > own:
        x = padded_to(x.reshape(n, groups, own, *x.shape[2:]), (n, groups, wide, *x.shape[2:]))
        x = x.reshape(n, groups * wide, *x.shape[3:])
    return _correlate(
        target, sliding_window.windows_of(x, axes, zero, groups * wide), weight, groups
    )


def convolution(
    setting: Setting, x: ndarray, weight: ndarray, *bias: ndarray, **attrs: Any
) -> ndarray:
    if not _is_depthwise(weight, attrs["num_group"]):
        x, weight = setting.stored(x), setting.stored(weight)
    y = _convolve(setting, x, weight, **attrs)
    return y + per_channel(bias[0], y.ndim) if bias else y


def _by_phases(
    target: Target, dy: ndarray, weight: ndarray, axes: Sequence[Slide], groups: int
) -> ndarray:
    """A convolution for each phase of the stride."""
    filters, channels, *taps = weight.shape

    def piece(subscript: sliding_window.Taps, views: ndarray) -> ndarray:
        own = weight.reshape(groups, filters // groups, channels, *taps)[subscript].swapaxes(1, 2)
        return _correlate(target, views, own.reshape(-1, *own.shape[2:]), groups)

    shape = dy.shape[0], groups * channels, *(axis.size for axis in axes)
    return sliding_window.transposed(axes, shape, [dy], piece)


def _by_columns(
    target: Target, dy: ndarray, weight: ndarray, axes: Sequence[Slide], groups: int
) -> ndarray:
    """One GEMM gives the gradient of each window, and those are added up."""
    (n, _, *positions), (_, channels, *taps), rank = dy.shape, weight.shape, len(axes)
    a = move_axis(dy.reshape(n, groups, -1, *positions), 2, -1)
    b = move_axis(weight, 1, -1).reshape(groups, a.shape[-1], -1)
    columns = _multiply(target, "rb" + "r" * rank + "c", a, b)
    terms = move_axis(columns.reshape(n, groups, *positions, *taps, channels), -1, 2)
    return overlap_add.sum_windows([terms[..., None]], axes, channels_last=True)


def _by_products(
    target: Target, dy: ndarray, weight: ndarray, axes: Sequence[Slide], groups: int
) -> ndarray:
    """For few filters in a group, where the windows' gradients would be too large to store."""
    (n, _, *positions), (_, channels, *taps), ones = dy.shape, weight.shape, [1] * len(axes)
    a = dy.reshape(n, groups, -1, 1, *positions, *ones)
    b = weight.reshape(1, groups, -1, channels, *ones, *taps)
    lanes = groups if channels == 1 else channels
    channels_last = typical(lanes) >= overlap_add.FEW_CHANNELS
    if channels_last:
        a = laid_out(a, innermost=1) if channels == 1 else a
        b = move_axis(laid_out(move_axis(b, (1, 3), (-2, -1))), (-2, -1), (1, 3))
    else:
        a = laid_out(a, innermost=3 + len(axes))
    return overlap_add.sum_windows([move_axis(x, 2, -1) for x in (a, b)], axes, channels_last)


def _cheapest_transpose(
    target: Target, weight: ndarray, axes: Sequence[Slide], groups: int
) -> Callable[..., ndarray]:
    """Estimate the cycles of each method for a vector of real products."""
    filters, channels, *taps = typical((weight.shape[0] // groups, *weight.shape[1:]))

    def waste(lanes: int) -> float:
        return rounded_up(lanes, target.lanes) / lanes

    lanes = typical(groups) if channels == 1 else channels
    own = waste(lanes) if _is_depthwise(weight, groups) else waste(channels) / 2
    longest = max(typical(axes[-1].count) if axes[-1].stride == 1 else 1, taps[-1])
    turning = lanes < overlap_add.FEW_CHANNELS <= filters  # `dy` then lies channels last
    costs = {
        _by_phases: overlap_add.work_of_phases(axes) * own,
        _by_columns: waste(channels * math.prod(taps)) / 2 + _WINDOW_COST * target.lanes / filters,
        _by_products: (1 + 2 / filters)
        * waste(lanes if lanes >= overlap_add.FEW_CHANNELS else longest)
        + turning * _WINDOW_COST * target.lanes / (channels * math.prod(taps)),
    }
    return min(costs, key=costs.__getitem__)


def data_gradient(setting: Setting, dy: ndarray, weight: ndarray, **attrs: Any) -> ndarray:
    target, groups, axes = setting.target, attrs["num_group"], window.slides(**attrs)
    method = _cheapest_transpose(target, weight, axes, groups)
    # With a stride of 1, it is a convolution with the filters turned around.
    back = [replace(x, size=x.count, pad=x.span - 1 - x.pad) for x in axes]
    is_plain = method is _by_phases and groups == 1 and min(x.pad for x in back) >= 0
    if is_plain and (plan := setting.plan(dy, weight.shape[1], back)):
        turned = weight[..., ::-1, ::-1].swapaxes(0, 1)
        return winograd.convolve(target, dy, turned, back, plan, is_gradient=not attrs["is_layer"])
    return method(target, dy, weight, axes, groups).reshape(attrs["shape"])


def weight_gradient(setting: Setting, dy: ndarray, x: ndarray, **attrs: Any) -> ndarray:
    """A GEMM whose depth is the batch and all positions, and whose rows are a filter's elements."""
    target, groups, axes = setting.target, attrs["num_group"], window.slides(x.shape, **attrs)
    filters, rank = dy.shape[1], x.ndim - 2
    in_whole_panels = groups == 1 and filters % target.panel_width(filters) == 0
    if in_whole_panels and (plan := setting.plan(x, filters, axes)):
        return winograd.weight_gradient(target, dy, x, axes, plan)
    views = sliding_window.windows_of(x, axes)
    n, channels, taps = *x.shape[:2], views.shape[2 + rank :]
    if 1 < groups == channels == dy.shape[1]:
        dy = laid_out(dy, innermost=1) if typical(channels) >= overlap_add.FEW_CHANNELS else dy
        products = views * dy.reshape(*dy.shape, *[1] * rank)
        return products.sum((0, *range(2, 2 + rank))).reshape(groups, 1, *taps)
    positions = range(3, 3 + rank)
    a = views.reshape(n, groups, channels // groups, *views.shape[2:])
    a = a.transpose(1, 2, *range(3 + rank, a.ndim), 0, *positions)
    b = dy.reshape(n, groups, -1, *dy.shape[2:]).transpose(1, 0, *positions, 2)
    if groups == 1 and typical(channels * math.prod(taps)) * _FEW_TO_PACK <= typical(filters):
        a = move_axis(a.reshape(-1, n, *dy.shape[2:]), 0, -1)
        return _multiply(target, "rc", move_axis(dy, 1, 0), a).reshape(filters, -1, *taps)
    return _multiply(target, "bcr" + "r" * rank, a, b).reshape(dy.shape[1], -1, *taps)


def _padded_to_words(x: ndarray) -> ndarray:
    """Pad the last axis to whole words, and make it dense."""
    if x.dtype.kind == "f":
        return x
    shape = (*x.shape[:-1], rounded_up(x.shape[-1], WORD // x.dtype.itemsize))
    return laid_out(padded_to(x, shape, x.ndim - 1), innermost=x.ndim - 1)


def _dense(target: Target, x: ndarray, weight: ndarray) -> ndarray:
    if typical(weight.shape[0]) >= _MANY_COLUMNS and x.dtype.kind == "f":
        x = laid_out(x, innermost=x.ndim - 1)  # a gradient's is transposed
    return _multiply(target, "r" * (x.ndim - 1) + "c", _padded_to_words(x), weight.T)


def _dense_input(x: ndarray, flatten: bool) -> ndarray:
    kept, features = linear.dense_split(x.shape, flatten)
    return x if x.ndim == len(kept) + 1 else x.reshape(*kept, features)


def _is_cheaper_transposed(a: ndarray, columns: int) -> bool:
    """Whether to pack `a`, not the other operand, although the result then lies transposed."""
    rows, depth, columns = typical((*a.shape[-2:], columns))
    return a.dtype.kind == "f" and (columns - rows) * depth >= _TRANSPOSE_COST * rows * columns


def fully_connected(
    setting: Setting, x: ndarray, weight: ndarray, *bias: ndarray, flatten: bool, **_: Any
) -> ndarray:
    x, weight = setting.stored(_dense_input(x, flatten)), setting.stored(weight)
    if not setting.fixed_weights and x.ndim == 2 and _is_cheaper_transposed(x, weight.shape[0]):
        y = _multiply(setting.target, "cr", weight, x.T)
    else:
        y = _dense(setting.target, x, weight)
    return y + bias[0] if bias else y


def _matmul(target: Target, a: ndarray, b: ndarray) -> ndarray:
    assert linear.matmul.infer is not None
    shape = linear.matmul.infer(a.type, b.type).shape
    a, b = linear.as_matrices(a, b)
    if b.ndim == 2:
        y = _dense(target, a, b.T)
    else:
        batch = linear.matmul.infer(a.type, b.type).shape[:-2]
        a, panels = _padded_to_words(a), pack(b, b.ndim - 2, target)
        y = gemm(
            broadcast_to(a, shape=batch + a.shape[-2:]),
            broadcast_to(panels, shape=batch + panels.shape[-4:]),
            roles="b" * len(batch) + "rc",
            columns=b.shape[-1],
        )
    return y if same(y.shape, shape) else y.reshape(shape)


def matmul(setting: Setting, a: ndarray, b: ndarray) -> ndarray:
    if setting.fixed_weights or a.ndim < 2:
        return _matmul(setting.target, setting.stored(a), setting.stored(b))
    if b.ndim > 2 and surely_at_most(a.shape[-2], _FEW_ROWS):
        return (a[..., None] * b[..., None, :, :]).sum(-2)
    a, b = setting.stored(a), setting.stored(b)
    is_large = a.ndim == b.ndim and typical(math.prod(b.shape[-2:])) >= _UNCACHED
    if is_large and setting.turned_weights and _is_cheaper_transposed(a, b.shape[-1]):
        return _matmul(setting.target, b.mT, a.mT).mT
    return _matmul(setting.target, a, b)


def _dot_operands(
    target: Target, x: ndarray, weight: ndarray, zero_point: int = 0
) -> tuple[ndarray, ndarray, int]:
    """Convert both operands to the dot instruction's dtypes. Also returns the zero point of `x`.

    An instruction for bytes of the other kind gets x ± 128, and then 128 Σw is off in each sum.
    One for int16 has room to do without a zero point.
    """
    kind = target.dot.data
    shift = {(INT8, UINT8): 128, (UINT8, INT8): -128}.get((x.dtype, kind), 0)
    shift = -zero_point if kind.itemsize > 1 else shift
    x = (x.astype(INT32) + shift if shift else x).astype(kind)
    return x, weight.astype(target.dot.weight), zero_point + shift


def _compensated(sums: ndarray, weight: ndarray, zero: int, axis: int) -> ndarray:
    if not zero:
        return sums
    excess = weight.astype(INT32).sum(range(1, weight.ndim)) * zero
    result: ndarray = sums - per_channel(excess, sums.ndim, axis)
    return result


def _convolution_sums(
    setting: Setting,
    x: ndarray,
    weight: ndarray,
    small_pairs: bool,
    zero_point: int = 0,
    **attrs: Any,
) -> ndarray:
    if _is_depthwise(weight, attrs["num_group"]):
        wide = FLOAT32 if math.prod(weight.shape[2:]) <= quantized.EXACT_IN_FLOAT else INT32
        x = x.astype(wide) - zero_point if zero_point else x.astype(wide)
        return _convolve(setting, x, weight.astype(wide), **attrs)
    largest = 255 if x.dtype == UINT8 else 128
    axes, words = window.slides(x.shape, **attrs), x.astype(INT16)
    if attrs["num_group"] > 1 or not setting.plan(words, weight.shape[0], axes, largest):
        setting = setting.for_pairs(small_pairs)
    x, operand, zero = _dot_operands(setting.target, x, weight, zero_point)
    return _compensated(_convolve(setting, x, operand, zero, largest, **attrs), weight, zero, 1)


def _dense_sums(
    setting: Setting,
    x: ndarray,
    weight: ndarray,
    flatten: bool,
    small_pairs: bool,
    zero_point: int = 0,
    **_: Any,
) -> ndarray:
    setting = setting.for_pairs(small_pairs)
    x, wide, zero = _dot_operands(setting.target, x, weight, zero_point)
    return _compensated(_dense(setting.target, _dense_input(x, flatten), wide), weight, zero, -1)


def _batch_dot(
    setting: Setting, a: ndarray, a_scale: ndarray, b: ndarray, b_scale: ndarray
) -> ndarray:
    a, wide, zero = _dot_operands(setting.target, a, b)
    sums = _matmul(setting.target, a, wide)
    if zero:
        columns = b.astype(INT32).sum(max(b.ndim - 2, 0), keepdims=min(a.ndim, b.ndim) > 1)
        sums = sums - columns * zero
    return sums.astype(FLOAT32) * (a_scale * b_scale).reshape(())


def _quantized_layer(
    sums_of: Callable[..., ndarray], axis: int, setting: Setting, *inputs: ndarray, **attrs: Any
) -> ndarray:
    return quantized.scaled_sums(functools.partial(sums_of, setting), axis, *inputs, **attrs)


_OF_FLOATS: dict[AnyOp, Callable[..., ndarray]] = {
    conv.convolution: convolution,
    conv.convolution_data_grad: data_gradient,
    conv.convolution_weight_grad: weight_gradient,
    linear.fully_connected: fully_connected,
    linear.matmul: matmul,
}
# With the position of the weight among the inputs.
_OF_INTEGERS: dict[AnyOp, tuple[Callable[..., ndarray], int]] = {
    quantized.convolution_sums: (_convolution_sums, 1),
    quantized.fully_connected_sums: (_dense_sums, 1),
    quantized.quantized_convolution: (functools.partial(_quantized_layer, _convolution_sums, 1), 2),
    quantized.quantized_fully_connected: (functools.partial(_quantized_layer, _dense_sums, -1), 2),
    quantized.quantized_batch_dot: (_batch_dot, 2),
}


def rules(target: Target, direct: bool) -> list[Rule]:
    def expand_to_gemm(match: Match) -> ndarray | None:
        op, types = match.node.op, [x.type for x in (*match.node.inputs, match.node.output)]
        dtype, is_float = types[-1].dtype, op in _OF_FLOATS
        if not all(kind.size for kind in types) or (is_float and dtype.kind != "f"):
            return None
        wide = FLOAT64 if is_float and dtype == FLOAT64 else FLOAT32
        inputs = [x.astype(wide, copy=False) if is_float else x for x in match.inputs]
        expand, weight = _OF_INTEGERS.get(op) or (_OF_FLOATS[op], 1)
        in_bfloat16 = bool(target.bfloat16) and narrowed_operands(match) == BFLOAT16
        is_prepared = match.is_constant(0) and match.is_constant(weight)  # nothing reads its flag
        own = target.for_dtype(wide)
        weights = match.is_constant(weight), bool(match.producer(weight, transpose))
        setting = Setting(own, *weights, direct or is_prepared, in_bfloat16)
        return expand(setting, *inputs, **match.attrs).astype(dtype, copy=False)

    return [Rule((*_OF_FLOATS, *_OF_INTEGERS), expand_to_gemm)]

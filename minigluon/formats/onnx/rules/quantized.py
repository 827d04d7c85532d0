"""INT8 layers, as float layers between DequantizeLinear and QuantizeLinear for runtimes to fuse.

The converter's layers keep int8 weights, which the runtimes' fastest kernels need. MXNet's
operators promise exact sums, so theirs become uint8 with a zero point of 128: with int8 weights,
ONNX Runtime's default kernels saturate on x86 CPUs without VNNI.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as onp

from minigluon.core.op import Rule
from minigluon.core.types import FLOAT32, INT8, INT32, UINT8
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.rules.layers import convolution, dense, filtering, transposed
from minigluon.formats.onnx.table import add_rules, writes
from minigluon.ops.quantized import limits


def _scalar(scale: Tensor) -> Tensor:
    return scale.reshape([]) if scale.data is None else scale.like(scale.data.reshape(()))


@writes("quantize")
def _quantize(
    g: Builder, y: Layout, x: Tensor, scale: Tensor, dtype: str, zero_point: int
) -> list[Tensor]:
    step = _scalar(scale)
    if y.dtype == INT32:  # ONNX cannot quantize to it
        return [g("Clip", g("Round", x * (1 / step)), *map(x.like, limits(INT32))), scale]
    if y.dtype == INT8:  # ONNX would go down to -128
        x = g("Max", x, step * limits(INT8)[0])
    return [*g.several("QuantizeLinear", [y.dtype], x, step, g.tensor(zero_point, y.dtype)), scale]


def _unsigned(x: Tensor) -> tuple[Tensor, int]:
    """As uint8, with the zero point."""
    if x.dtype == UINT8:
        return x, 0
    if x.data is None:
        return (x.cast(INT32) + 128).cast(UINT8), 128
    return x.graph.derived((x.data.astype(INT32) + 128).astype(UINT8), f"{x.name}_uint8"), 128


def _real(x: Tensor, zero: int, scale: Tensor, axis: int | None = None) -> Tensor:
    """With one scale, or with one for each position on `axis`."""
    step = _scalar(scale) if axis is None else scale
    if axis is None:
        zeros = x.like(zero)
    elif scale.sizes[0] is None:
        zeros = x.graph.full(scale.shape, zero, x.dtype)
    else:  # not shared, as ONNX Runtime may convert it along with its weight
        zeros = x.graph.constant(onp.full(scale.fixed(0), zero, x.dtype), f"{x.name}_zero_point")
    (result,) = x.graph.several("DequantizeLinear", [FLOAT32], x, step, zeros, axis=axis)
    return replace(result, layout=x.layout)


@writes("quantized_convolution")
def _convolution(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Any:
    x, scale, weight, scales, *bias = inputs
    filters = _real(*_unsigned(weight), scales, 0)
    return convolution(g, y, _real(x, attrs["zero_point"], scale), filters, *bias, **attrs)


@writes("quantized_fully_connected")
def _dense(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Any:
    x, scale, weight, scales, *bias = inputs
    x = _real(x, attrs["zero_point"], scale)
    if len(y.sizes) == 2:
        return dense(g, y, x, _real(*_unsigned(weight), scales, 0), *bias, **attrs)
    product = g("MatMul", x, _real(*_unsigned(transposed(weight)), scales, 1))
    return product + bias[0] if bias else product


@writes("quantized_batch_dot")
def _batch_dot(g: Builder, y: Layout, *inputs: Tensor) -> Any:
    a, a_scale, b, b_scale = inputs
    return g("MatMul", _real(*_unsigned(a), a_scale), _real(*_unsigned(b), b_scale))


@writes(
    "dequantize", fits=lambda x, scale, **_: x.dtype in (INT8, UINT8) and scale == ((1,), FLOAT32)
)
def _dequantize(g: Builder, y: Layout, x: Tensor, scale: Tensor, zero_point: int) -> Tensor:
    return _real(x, zero_point, scale)


# The operators of `qdq.py`


@writes("qdq")
def _qdq(g: Builder, y: Layout, x: Tensor, step: float, zero: int) -> Tensor:
    (integers,) = g.several("QuantizeLinear", [UINT8], x, x.like(step), g.tensor(zero, UINT8))
    return _real(integers, zero, x.like(step))


def _operand(weight: Tensor, small_pairs: bool, num_group: int = 1, **_: Any) -> tuple[Tensor, int]:
    """A weight and its zero point: as int8 if ONNX Runtime's sums are then exact, else as uint8.

    Without VNNI its int8 kernels need small pairs, unless they are depthwise. Its option for
    exact sums fails if several layers read one int8 weight.
    """
    is_exact = small_pairs or (num_group > 1 and weight.sizes[:2] == (num_group, 1))
    if is_exact and weight.name not in weight.graph.int8_weights:
        weight.graph.int8_weights.add(weight.name)
        return weight, 0
    return (weight.cast(INT32) + 128).cast(UINT8), 128


def _with_bias(layer: Rule, y: Layout, step: float, scales: Tensor, bias: Sequence[Tensor]) -> Any:
    """A layer with its bias in int32, in steps of its sums. One too large is added after."""
    if not bias:
        return layer()
    if scales.data is not None and bias[0].data is not None:
        g, steps = scales.graph, scales.data * FLOAT32.type(step)
        with onp.errstate(all="ignore"):
            whole = onp.where(bias[0].data == 0, 0, onp.rint(bias[0].data / steps.astype(float)))
        if (abs(whole) < 2**30).all():
            integers = g.derived(whole.astype(INT32), f"{bias[0].name}_int32")
            return layer(_real(integers, 0, g.derived(steps, f"{bias[0].name}_scale"), 0))
    return layer() + bias[0].unsqueeze(*range(1, len(y.sizes) - 1))


def _folded(weight: Tensor, scales: Tensor) -> Tensor:
    """In floats. A runtime works this out once, but a DequantizeLinear on every call."""
    return weight.cast(FLOAT32) * scales.unsqueeze(*range(1, weight.ndim))


@writes("qdq_convolution")
def _qdq_convolution(g: Builder, y: Layout, *inputs: Tensor, step: float, **attrs: Any) -> Any:
    """A runtime's convolution of integers can only give integers, but its MatMul gives floats."""
    x, weight, scales, *bias = inputs
    if attrs["is_rounded"]:
        layer = functools.partial(
            convolution, g, y, x, _real(*_operand(weight, **attrs), scales, 0), **attrs
        )
        return _with_bias(layer, y, step, scales, bias)
    window, last = filtering(x.ndim - 2, attrs), x.ndim - 1
    is_pointwise = {*window["kernel_shape"], *window["strides"], window["group"]} == {1}
    if weight.data is None or not is_pointwise or any(window["pads"]):
        return convolution(g, y, x, _folded(weight, scales), *bias, **attrs)
    pixels = _qdq(g, y, x.transpose([0, *range(2, x.ndim), 1]), step, attrs["zero"])
    matrix = g.derived(weight.data.reshape(len(weight.data), -1).T, f"{weight.name}_transposed")
    product = g("MatMul", pixels, _real(*_operand(matrix, **attrs), scales, 1))
    return (product + bias[0] if bias else product).transpose([0, last, *range(1, last)])


@writes("qdq_fully_connected")
def _qdq_dense(g: Builder, y: Layout, *inputs: Tensor, step: float, **attrs: Any) -> Any:
    x, weight, scales, *bias = inputs
    if len(y.sizes) == 2:
        if x.ndim != 2:  # rounded again, so that nothing stands between that and the layer
            x = _qdq(g, y, g("Flatten", x), step, attrs["zero"])
        layer = functools.partial(
            dense, g, y, x, _real(*_operand(weight, **attrs), scales, 0), flatten=False
        )
        return _with_bias(layer, y, step, scales, bias)
    product = g("MatMul", x, _real(*_operand(transposed(weight), **attrs), scales, 1))
    return product + bias[0] if bias else product


@writes("dynamic_convolution")
def _dynamic_convolution(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Any:
    """In floats, for which runtimes have faster kernels than for ConvInteger."""
    x, scale, weight, scales, *bias = inputs
    return convolution(g, y, x.cast(FLOAT32) * scale, _folded(weight, scales), *bias, **attrs)


@writes("dynamic_fully_connected", fits=lambda x, *_, **attrs: x.dtype == UINT8)
def _dynamic_dense(g: Builder, y: Layout, *inputs: Tensor, flatten: bool, **attrs: Any) -> Any:
    x, scale, zero = (g("Flatten", each) if flatten else each for each in inputs[:3])
    weight, scales, *bias = inputs[3:]
    matrix, middle = _operand(transposed(weight), **attrs)
    # Both are optional, but ONNX Runtime 1.23 aborts without them if it is to make its sums exact.
    zeros = x.like(0), g.constant(onp.array(middle, matrix.dtype), f"{matrix.name}_zero_point")
    (sums,) = g.several("MatMulInteger", [INT32], x, matrix, *zeros)
    excess = zero.cast(INT32) * g("ReduceSum", weight.cast(INT32), [1], keepdims=0)
    product = (sums - excess).cast(FLOAT32) * scales * scale
    return product + bias[0] if bias else product


def _sums(operator: str, a: Tensor, b: Tensor, **attrs: Any) -> Tensor:
    (a, a_zero), (b, b_zero) = _unsigned(a), _unsigned(b)
    return a.graph.several(operator, [INT32], a, b, a.like(a_zero), b.like(b_zero), **attrs)[0]


add_rules(
    {
        "convolution_sums": lambda g, y, x, weight, **attrs: _sums(
            "ConvInteger", x, weight, **filtering(x.ndim - 2, attrs)
        ),
        "fully_connected_sums": lambda g, y, x, weight, flatten, **_: _sums(
            "MatMulInteger", g("Flatten", x) if flatten else x, transposed(weight)
        ),
    }
)

"""INT8 layers, as float layers between DequantizeLinear and QuantizeLinear for runtimes to fuse.

Weights are written as uint8 with a zero point of 128. With int8 weights, ONNX Runtime saturates
its sums on CPUs that have no dot-product instruction.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as onp

from minigluon.core.types import FLOAT32, INT8, INT32, UINT8
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.rules.layers import convolution, dense, filtering, transposed
from minigluon.formats.onnx.table import add_rules, writes
from minigluon.ops.quantized import limits


def _scalar(scale: Tensor) -> Tensor:
    return scale.reshape([]) if scale.data is None else scale.like(scale.data.reshape(()))


@writes("quantize")
def _quantize(g: Builder, y: Layout, x: Tensor, scale: Tensor, dtype: str) -> list[Tensor]:
    step = _scalar(scale)
    if y.dtype == INT32:  # ONNX cannot quantize to it
        return [g("Clip", g("Round", x * (1 / step)), *map(x.like, limits(INT32))), scale]
    if y.dtype == INT8:  # ONNX would go down to -128
        x = g("Max", x, step * limits(INT8)[0])
    return [*g.several("QuantizeLinear", [y.dtype], x, step, g.tensor(0, y.dtype)), scale]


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
    zeros = x.like(onp.full(() if axis is None else scale.fixed(0), zero))
    (result,) = x.graph.several("DequantizeLinear", [FLOAT32], x, step, zeros, axis=axis)
    return replace(result, layout=x.layout)


@writes("quantized_convolution")
def _convolution(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Any:
    x, scale, weight, scales, *bias = inputs
    filters = _real(*_unsigned(weight), scales, 0)
    return convolution(g, y, _real(x, 0, scale), filters, *bias, **attrs)


@writes("quantized_fully_connected")
def _dense(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Any:
    x, scale, weight, scales, *bias = inputs
    if len(y.sizes) == 2:
        return dense(g, y, _real(x, 0, scale), _real(*_unsigned(weight), scales, 0), *bias, **attrs)
    product = g("MatMul", _real(x, 0, scale), _real(*_unsigned(transposed(weight)), scales, 1))
    return product + bias[0] if bias else product


@writes("quantized_batch_dot")
def _batch_dot(g: Builder, y: Layout, *inputs: Tensor) -> Any:
    a, a_scale, b, b_scale = inputs
    return g("MatMul", _real(*_unsigned(a), a_scale), _real(*_unsigned(b), b_scale))


@writes("dequantize", fits=lambda x, scale: x.dtype in (INT8, UINT8) and scale == ((1,), FLOAT32))
def _dequantize(g: Builder, y: Layout, x: Tensor, scale: Tensor) -> Tensor:
    return _real(x, 0, scale)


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

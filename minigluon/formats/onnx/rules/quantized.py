"""INT8 layers, as float layers between DequantizeLinear and QuantizeLinear for runtimes to fuse."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from minigluon.core.types import FLOAT32, INT8, as_dtype
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.rules.layers import dense, transposed
from minigluon.formats.onnx.rules.windows import convolution
from minigluon.formats.onnx.table import writes
from minigluon.ops.quantized import limits


def _scalar(scale: Tensor) -> Tensor:
    return scale.reshape([]) if scale.data is None else scale.like(scale.data.reshape(()))


@writes("quantize")
def _quantize(g: Builder, y: Layout, x: Tensor, scale: Tensor, dtype: str) -> list[Tensor]:
    step = _scalar(scale)
    if as_dtype(dtype) == INT8:  # ONNX would go down to -128
        x = g("Max", x, step * limits(INT8)[0])
    return [*g.several("QuantizeLinear", [y.dtype], x, step, g.tensor(0, y.dtype)), scale]


def dequantized(x: Tensor, scale: Tensor, axis: int | None = None) -> Tensor:
    """With one scale, or with one for each position on `axis`."""
    g = x.graph
    step, zero = (_scalar(scale), 0) if axis is None else (scale, [0] * (scale.sizes[0] or 0))
    (result,) = g.several("DequantizeLinear", [FLOAT32], x, step, x.like(zero), axis=axis)
    return replace(result, layout=x.layout)


@writes("quantized_convolution")
def _convolution(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Any:
    x, scale, weight, scales, *bias = inputs
    return convolution(g, y, dequantized(x, scale), dequantized(weight, scales, 0), *bias, **attrs)


@writes("quantized_fully_connected")
def _dense(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Any:
    x, scale, weight, scales, *bias = inputs
    if len(y.sizes) == 2:
        return dense(g, y, dequantized(x, scale), dequantized(weight, scales, 0), *bias, **attrs)
    product = g("MatMul", dequantized(x, scale), dequantized(transposed(weight), scales, 1))
    return product + bias[0] if bias else product

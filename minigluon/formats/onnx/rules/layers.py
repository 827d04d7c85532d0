"""Matrix products, normalization and softmax."""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.op import Rule
from minigluon.core.types import BOOL, ArrayType
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.rules.elementwise import working
from minigluon.formats.onnx.table import add_rules, of_floats, writes


@writes("matmul")
def _matmul(g: Builder, y: Layout, a: Tensor, b: Tensor) -> Tensor:
    return g("MatMul", a.cast(working(y.dtype)), b.cast(working(y.dtype)))


def transposed(weight: Tensor) -> Tensor:
    if weight.data is None:
        return weight.transpose([1, 0])
    return weight.graph.constant(weight.data.T, f"{weight.name}_transposed")


@writes("fully_connected")
def dense(
    g: Builder, y: Layout, x: Tensor, weight: Tensor, *bias: Tensor, flatten: bool, **_: Any
) -> Tensor:
    if flatten and x.ndim != 2:
        x = g("Flatten", x)
    if len(y.sizes) == 2 and y.dtype.kind == "f":
        return g("Gemm", x, weight, *bias, transB=1)
    product = _matmul(g, y, x, transposed(weight))
    return product + bias[0] if bias else product


@writes(
    "batch_norm", fits=lambda *x, axis, **_: of_floats(*x) and x[0].ndim > 1 == axis % x[0].ndim
)
def _batch_norm(
    g: Builder, y: Layout, x: Tensor, gamma: Tensor, *others: Tensor, **attrs: Any
) -> Tensor:
    if attrs["fix_gamma"]:
        fixed = None not in gamma.sizes
        gamma = gamma.like([1] * gamma.shape[0]) if fixed else g.full(gamma.shape, 1, y.dtype)
    return g("BatchNormalization", x, gamma, *others, epsilon=attrs["eps"] * 1.0)


def _over_last_axis(x: ArrayType, *vectors: ArrayType, axis: int, eps: float) -> bool:
    return of_floats(x, *vectors) and x.dtype.itemsize <= 4 and axis in (-1, x.ndim - 1)


@writes("layer_norm", fits=_over_last_axis)
def _layer_norm(g: Builder, y: Layout, *inputs: Tensor, axis: int, eps: float) -> Tensor:
    return g("LayerNormalization", *inputs, epsilon=eps * 1.0)


@writes(
    "instance_norm", fits=lambda *types, eps: of_floats(*types) and types[0].dtype.itemsize <= 4
)
def _instance_norm(g: Builder, y: Layout, *inputs: Tensor, eps: float) -> Tensor:
    return g("InstanceNormalization", *inputs, epsilon=eps * 1.0)


@writes("classic_LRN", fits=lambda x, alpha, beta, **_: x.ndim == 4 and min(alpha, beta) > 0)
def _lrn(
    g: Builder, y: Layout, x: Tensor, nsize: int, alpha: float, beta: float, knorm: float
) -> Any:
    return g("LRN", x, size=nsize, alpha=alpha * 1.0, beta=beta * 1.0, bias=knorm * 1.0)


@writes("prelu", fits=lambda x, slopes: of_floats(x, slopes) and slopes.ndim == 1 < x.ndim)
def _prelu(g: Builder, y: Layout, x: Tensor, slopes: Tensor) -> Tensor:
    return g("PRelu", x, slopes.unsqueeze(*range(1, x.ndim - 1)))


def _masked(operator: str, excluded: float) -> Rule:
    def write(g: Builder, y: Layout, x: Tensor, mask: Tensor, axis: int, temperature: Any) -> Any:
        """The NaN of a row without any entry is masked too."""
        kept = mask.cast(BOOL)
        scores = kept.where(x if temperature == 1 else x / temperature, -math.inf)
        return kept.where(g(operator, scores, axis=axis), excluded)

    return write


add_rules(
    {
        "softmax": lambda g, y, x, axis: g("Softmax", x, axis=axis),
        "log_softmax": lambda g, y, x, axis: g("LogSoftmax", x, axis=axis),
        "masked_softmax": _masked("Softmax", 0),
        "masked_log_softmax": _masked("LogSoftmax", -math.inf),
    }
)

"""Matrix products, normalization and softmax."""

from __future__ import annotations

import math
import string
from typing import Any

from minigluon.core.op import Rule
from minigluon.core.types import BOOL, ArrayType, as_tuple
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.rules.elementwise import working
from minigluon.formats.onnx.table import add_rules, of_floats, writes
from minigluon.ops.contraction import _parse as parse_subscripts


@writes("matmul")
def _matmul(g: Builder, y: Layout, a: Tensor, b: Tensor) -> Tensor:
    """Vectors are made matrices, or ONNX Runtime may fuse a transpose into them wrongly."""
    left, right = (x.cast(working(y.dtype)) for x in (a, b))
    row, column = [-2] * (a.ndim == 1), [-1] * (b.ndim == 1)
    return g("MatMul", left.unsqueeze(*row), right.unsqueeze(*column)).squeeze(*row, *column)


def _contracted(y: Layout, subscripts: str, *operands: Tensor) -> Tensor:
    dtype = working(y.dtype)
    return operands[0].graph("Einsum", *(x.cast(dtype) for x in operands), equation=subscripts)


@writes("einsum")
def _einsum(g: Builder, y: Layout, *operands: Tensor, subscripts: str) -> Tensor:
    """Every axis gets a letter, since ONNX wants all ellipses to be equally long."""
    terms, result = parse_subscripts(subscripts, operands)  # type: ignore[arg-type]
    labels = dict.fromkeys(label for term in terms for label in term.labels)
    letter = dict(zip(labels, string.ascii_letters, strict=False)).__getitem__
    inputs = ",".join("".join(map(letter, term.labels)) for term in terms)
    # ONNX Runtime 1.23 fails where it has to both sum and transpose a lone operand.
    kept = result if operands[1:] else [label for label in labels if label in result]
    summed = _contracted(y, f"{inputs}->{''.join(map(letter, kept))}", *operands)
    return summed if operands[1:] else summed.transpose(map(kept.index, result))


@writes("tensordot")
def _tensordot(g: Builder, y: Layout, a: Tensor, b: Tensor, **attrs: Any) -> Tensor:
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for own, other in zip(*(as_tuple(attrs[f"{x}_axes_summed"]) for x in "ab"), strict=True):
        right[other] = left[own]
    kept = [x for x in (*left, *right) if (x in left) != (x in right)]
    return _contracted(y, f"{left},{''.join(right)}->{''.join(kept)}", a, b)


@writes("tensordot_ends")
def _tensordot_ends(g: Builder, y: Layout, a: Tensor, b: Tensor, axes: int) -> Any:
    return _tensordot(g, y, a, b, a_axes_summed=range(-axes, 0), b_axes_summed=range(axes))


def transposed(weight: Tensor) -> Tensor:
    if weight.data is None:
        return weight.transpose([1, 0])
    return weight.graph.derived(weight.data.T, f"{weight.name}_transposed")


@writes("fully_connected")
def dense(
    g: Builder, y: Layout, x: Tensor, weight: Tensor, *bias: Tensor, flatten: bool, **_: Any
) -> Tensor:
    if flatten and x.ndim != 2:
        x = g("Flatten", x)
    if len(y.sizes) == 2:
        return g("Gemm", x, weight, *bias, transB=1)
    product = g("MatMul", x, transposed(weight))
    return product + bias[0] if bias else product


@writes(
    "batch_norm", fits=lambda *x, axis, **_: of_floats(*x) and x[0].ndim > 1 == axis % x[0].ndim
)
def _batch_norm(
    g: Builder, y: Layout, x: Tensor, gamma: Tensor, *others: Tensor, **attrs: Any
) -> Tensor:
    if attrs["fix_gamma"]:
        gamma = gamma.like([1] * gamma.fixed(0))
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
        "det": lambda g, y, x: g("Det", x.cast(y.dtype)),
        "softmax": lambda g, y, x, axis: g("Softmax", x, axis=axis),
        "log_softmax": lambda g, y, x, axis: g("LogSoftmax", x, axis=axis),
        "masked_softmax": _masked("Softmax", 0),
        "masked_log_softmax": _masked("LogSoftmax", -math.inf),
    }
)

"""The layers of networks: matrix products, normalization, softmax, convolution and pooling."""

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
from minigluon.ops.pooling import lowest
from minigluon.ops.window import per_axis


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


# Convolution and pooling


def _geometry(rank: int, attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes that ONNX's sliding operators share."""
    return {
        "kernel_shape": per_axis("kernel", attrs["kernel"], rank, 1),
        "strides": per_axis("stride", attrs["stride"], rank, 1),
        "pads": per_axis("pad", attrs["pad"], rank, 0) * 2,
    }


def filtering(rank: int, attrs: dict[str, Any]) -> dict[str, Any]:
    dilations = per_axis("dilate", attrs["dilate"], rank, 1)
    return _geometry(rank, attrs) | {"dilations": dilations, "group": attrs["num_group"]}


@writes("convolution")
def convolution(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Tensor:
    return g("Conv", *inputs, **filtering(len(y.sizes) - 2, attrs))


@writes("deconvolution", fits=lambda *types, target_shape, **_: not any(as_tuple(target_shape)))
def _deconvolution(g: Builder, y: Layout, *inputs: Tensor, adj: Any, **attrs: Any) -> Tensor:
    rank = len(y.sizes) - 2
    extra = per_axis("adj", adj, rank, 0)
    return g("ConvTranspose", *inputs, output_padding=extra, **filtering(rank, attrs))


@writes("convolution_data_grad")
def _data_grad(g: Builder, y: Layout, dy: Tensor, weight: Tensor, shape: Any, **attrs: Any) -> Any:
    """All that the windows reach, padded or cut to `shape`."""
    rank = len(shape) - 2
    options = filtering(rank, attrs)
    whole = g("ConvTranspose", dy, weight, **options | {"pads": None})
    starts, axes = options["pads"][:rank], list(range(2, rank + 2))
    room = g("Pad", whole, [0] * rank + list(options["strides"]), None, axes)
    ends = [start + size for start, size in zip(starts, shape[2:], strict=True)]
    return g("Slice", room, starts, ends, axes)


def _padded(x: Tensor, pads: list[int], value: float = 0) -> Tensor:
    axes = list(range(2, len(pads) // 2 + 2))
    return x.graph("Pad", x, pads, x.like(value), axes) if any(pads) else x


@writes("pooling")
def _pooling(g: Builder, y: Layout, x: Tensor, pool_type: str, **attrs: Any) -> Tensor:
    """ONNX's `ceil_mode` drops some windows that "full" keeps, so that is written as padding."""
    rank = x.ndim - 2
    if x.dtype.kind != "f":
        x = x.cast("float32" if x.dtype.itemsize < 4 else float)
    if attrs["global_pool"]:
        if pool_type == "sum":
            return g("ReduceSum", x, list(range(2, x.ndim)))
        return g("GlobalMaxPool" if pool_type == "max" else "GlobalAveragePool", x)
    window = _geometry(rank, attrs)
    declared, kernel = list(window.pop("pads")), window["kernel_shape"]
    full = attrs["pooling_convention"] == "full"
    overhang = [0] * rank + [(stride - 1) * full for stride in window["strides"]]
    pads = [pad + extra for pad, extra in zip(declared, overhang, strict=True)]
    narrow = all(pad < size for pad, size in zip(pads, kernel * 2, strict=True))  # as ONNX needs
    if pool_type == "max":
        if narrow:
            return g("MaxPool", x, pads=pads, **window)
        return g("MaxPool", _padded(x, pads, lowest(y.dtype)), **window)
    counted = attrs["count_include_pad"] is None or bool(attrs["count_include_pad"])
    counted = counted and any(declared)
    if pool_type == "avg" and narrow and not (counted and any(overhang)):
        return g("AveragePool", x, pads=pads, count_include_pad=int(counted), **window)

    def sums(padded: Tensor) -> Tensor:
        return g("AveragePool", padded, **window) * math.prod(kernel)

    # Negating before and after keeps a runtime from merging the padding into the pooling.
    total = -sums(-_padded(x, pads))
    if pool_type == "sum":
        return total
    ones = g.full([1, 1, *x.shape[2:]], -1, x.dtype)
    counts = sums(
        -(_padded(_padded(ones, declared, -1), overhang) if counted else _padded(ones, pads))
    )
    return total / g("Max", g("Round", counts), x.like(1))

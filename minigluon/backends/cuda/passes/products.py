"""Rules that turn dense layers, matmuls and convolutions into the calls of cuBLAS and cuDNN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minigluon.backends.cuda.primitives import IN_CUDNN, product
from minigluon.compiler.passes.canonicalize import narrowed_operands
from minigluon.compiler.primitives import NARROWINGS, laid_out, upper_half
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp
from minigluon.core.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, broadcast_shapes
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import convolution as conv, linear, quantized
from minigluon.ops.convolution import per_channel
from minigluon.ops.shape import broadcast_to, move_axis


def _is_empty(match: Match) -> bool:
    return not all(value.type.size for value in (*match.node.inputs, match.node.output))


def _multiply(a: ndarray, b: ndarray) -> ndarray:
    """Multiply operands of one dtype. The result has the elements of `a @ b`, in their order."""
    a, b = linear.as_matrices(a, b)
    if b.ndim == 2:
        return product(linear.as_rows(a, flatten=False), b)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return product(*(broadcast_to(x, shape=batch + x.shape[-2:]) for x in (a, b)))


@rule(linear.matmul, linear.fully_connected)
def multiply_in_cublas(match: Match) -> ndarray | None:
    """Operands that AMP has rounded are stored in 16 bits, for the tensor cores."""
    (a, b, *bias), result = match.inputs, match.node.output.type
    if result.dtype.kind != "f" or _is_empty(match):
        return None
    if (narrow := narrowed_operands(match)) == BFLOAT16:
        a, b = upper_half(a), upper_half(b)
    else:
        a, b = (x.astype(narrow or result.dtype, copy=False) for x in (a, b))
    if match.node.op is linear.fully_connected:
        a, b = linear.as_rows(a, match.attrs["flatten"]), b.T
    y = _multiply(a, b).reshape(result.shape)
    return (y + bias[0] if bias else y).astype(result.dtype, copy=False)


def _in_tf32(match: Match) -> ndarray | None:
    """Compute a node's first input again with TF32, if it is a float32 product or a view of one."""
    source = match.source(0)
    if source is not None and source.node.op is product:
        is_due = source.inputs[0].dtype == FLOAT32 and not source.attrs["tf32"]
        return product(*source.inputs, tf32=True) if is_due else None
    inner = _in_tf32(source) if source and source.node.op.view else None
    return None if source is None or inner is None else source.node.op(inner, **source.attrs)


@rule(*NARROWINGS.values())
def round_product_early(match: Match) -> ndarray | None:
    """Use the tensor cores for a product that is then rounded to 16 bits, as AMP's gradients."""
    y, op = _in_tf32(match), match.node.op
    return None if y is None else op(y)


def _channels_last(weight: ndarray) -> ndarray:
    """Lay a weight out in the graph, where that is done once if the weight is fixed."""
    return move_axis(laid_out(move_axis(weight, 1, -1)), -1, 1)


def _convolve(x: ndarray, weight: ndarray, **attrs: Any) -> ndarray:
    return IN_CUDNN[conv.convolution](x, _channels_last(weight), **attrs | {"no_bias": True})


@rule(*IN_CUDNN)
def convolve_in_cudnn(match: Match) -> ndarray | None:
    """The bias is left to the next kernel, which has the activation to do anyway."""
    (a, b, *bias), op = match.inputs, match.node.op
    if a.dtype not in (FLOAT16, FLOAT32) or a.dtype != b.dtype or _is_empty(match):
        return None
    if op is not conv.convolution:
        is_weight = op is conv.convolution_data_grad
        return IN_CUDNN[op](a, _channels_last(b) if is_weight else b, **match.attrs)
    y = _convolve(a, b, **match.attrs)
    return y + per_channel(bias[0], y.ndim) if bias else y


# INT8 layers keep their exact sums, in floats that hold them.


def _convolution_sums(x: ndarray, weight: ndarray, zero_point: int = 0, **attrs: Any) -> ndarray:
    """Convolve a few channels at a time. TF32 holds each operand, and float32 each such sum."""
    (n, _, *sizes), channels = x.shape, weight.shape[1]
    step = quantized.EXACT_IN_FLOAT // math.prod(weight.shape[2:])
    grouped = x.reshape(n, attrs["num_group"], channels, *sizes)

    def share(own: slice) -> ndarray:
        part = grouped[:, :, own].reshape(n, -1, *sizes)
        part = part.astype(FLOAT32) - zero_point if zero_point else part.astype(FLOAT32)
        return _convolve(part, weight[:, own].astype(FLOAT32), **attrs)

    first, *rest = (share(slice(at, at + step)).astype(INT32) for at in range(0, channels, step))
    return sum(rest, first)


def _dense_sums(
    x: ndarray, weight: ndarray, flatten: bool, zero_point: int = 0, **_: Any
) -> ndarray:
    rows = linear.as_rows(x, flatten).astype(FLOAT64)
    sums = product(rows - zero_point if zero_point else rows, weight.astype(FLOAT64).T)
    return sums.astype(INT32).reshape(*linear.dense_split(x.shape, flatten)[0], weight.shape[0])


# The sums of each, and for a whole layer, the axis of its channels.
_QUANTIZED: dict[AnyOp, tuple[Callable[..., ndarray], int | None]] = {
    quantized.convolution_sums: (_convolution_sums, None),
    quantized.fully_connected_sums: (_dense_sums, None),
    quantized.quantized_convolution: (_convolution_sums, 1),
    quantized.quantized_fully_connected: (_dense_sums, -1),
}


@rule(*_QUANTIZED)
def sum_integers_in_floats(match: Match) -> ndarray | None:
    sums_of, axis = _QUANTIZED[match.node.op]
    if _is_empty(match) or math.prod(match.attrs.get("kernel", ())) > quantized.EXACT_IN_FLOAT:
        return None
    if axis is None:
        return sums_of(*match.inputs, **match.attrs)
    return quantized.scaled_sums(sums_of, axis, *match.inputs, **match.attrs)


@rule(quantized.quantized_batch_dot)
def multiply_integers_in_floats(match: Match) -> ndarray | None:
    a, a_scale, b, b_scale = match.inputs
    sums = a.astype(FLOAT64) @ b.astype(FLOAT64)
    return sums.astype(FLOAT32) * (a_scale * b_scale).reshape(())


RULES = [
    multiply_in_cublas,
    round_product_early,
    convolve_in_cudnn,
    sum_integers_in_floats,
    multiply_integers_in_floats,
]

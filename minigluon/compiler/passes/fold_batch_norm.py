"""Folding BatchNorm, a scale and a shift of each channel, into the layer before it.

(w·x + b) scale + shift  =  (w scale)·x + (b scale + shift)
"""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.core.array import ndarray
from minigluon.core.op import Attrs, Op
from minigluon.core.sizes import same
from minigluon.core.types import ArrayType
from minigluon.graph.ir import Node
from minigluon.graph.passes import is_over_channels, register_pass
from minigluon.graph.rewrite import Match, rule
from minigluon.ops.convolution import convolution, convolution_data_grad, deconvolution, per_channel
from minigluon.ops.elementwise import add
from minigluon.ops.linear import fully_connected
from minigluon.ops.normalization import batch_norm, gain
from minigluon.ops.precision import amp_cast, narrow

_TRANSPOSED = (deconvolution, convolution_data_grad)


def folded_parameters(
    layer: Node, weight: ndarray, bias: ndarray | None, vectors: Sequence[ndarray], attrs: Attrs
) -> tuple[ndarray, ndarray]:
    """Return the layer's weight and bias with a BatchNorm folded into them."""
    gamma, beta, mean, var = vectors
    scale = gain(gamma, var, **attrs)
    bias = (-mean if bias is None else bias - mean) * scale + beta
    if layer.op not in _TRANSPOSED:
        return weight * per_channel(scale, weight.ndim, axis=0), bias
    shape, groups = weight.type.shape, layer.attrs["num_group"]  # (inputs, filters / groups, ...)
    by_group = weight.reshape(groups, shape[0] // groups, shape[1], -1)
    return (by_group * scale.reshape(groups, 1, -1, 1)).reshape(shape), bias


def _as_bias(operand: ndarray, result: ArrayType) -> ndarray | None:
    """Return what is added to a convolution's result as a vector, if it is one value a channel."""
    wanted = [size if axis == 1 else 1 for axis, size in enumerate(result.shape)]
    padded = [1] * (result.ndim - operand.ndim) + [*operand.type.shape]
    return (
        operand.reshape(-1)
        if same((*padded,), (*wanted,)) and operand.dtype == result.dtype
        else None
    )


def _layer_before(match: Match) -> tuple[Match, ndarray | None] | None:
    """Find the layer behind the first input, and its bias, if nothing else uses its result."""
    if layer := match.source(0, convolution, fully_connected, *_TRANSPOSED):
        bias = next(iter(layer.inputs[2:]), None)
    elif (biased := match.source(0, add)) and (layer := biased.source(0, convolution_data_grad)):
        bias = _as_bias(biased.inputs[1], layer.node.output.type)
        if bias is None:
            return None
    else:
        return None
    # Under AMP, scaled weights would no longer be values of the narrow format.
    is_narrow = any(layer.producer(index, narrow, amp_cast) for index in (0, 1))
    return None if is_narrow or not layer.node.inputs[1].type.size else (layer, bias)


@rule(batch_norm)
def fold_batch_norm(norm: Match) -> ndarray | None:
    """Replace a layer and the BatchNorm after it by the layer with other parameters."""
    found, (y, *vectors) = _layer_before(norm), norm.inputs
    if found is None or any(vector.dtype != y.dtype for vector in vectors):
        return None
    layer, bias = found
    if not is_over_channels(norm.node, layer.node):
        return None
    x, weight, *_ = layer.inputs
    weight, bias = folded_parameters(layer.node, weight, bias, vectors, norm.attrs)
    op: Op = layer.node.op
    with layer.scope():
        if op is not convolution_data_grad:
            return op(x, weight, bias, **layer.attrs | {"no_bias": False})
        return add(op(x, weight, **layer.attrs), per_channel(bias, x.ndim))


register_pass("fold_batch_norm", inference_only=True, automatic=True)(fold_batch_norm)

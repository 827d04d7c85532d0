"""Folding BatchNorm, a scale and a shift of each channel, into the layer before it.

(w·x + b) scale + shift  =  (w scale)·x + (b scale + shift)
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from minigluon.core.array import ndarray
from minigluon.graph.passes import register_pass
from minigluon.graph.rewrite import Match, rule
from minigluon.ops.convolution import convolution, convolution_data_grad, per_channel
from minigluon.ops.deconvolution import deconvolution
from minigluon.ops.elementwise import add
from minigluon.ops.linear import fully_connected
from minigluon.ops.normalization import batch_norm, gain
from minigluon.ops.precision import amp_cast, narrow

_TRANSPOSED = (deconvolution, convolution_data_grad)


@dataclass
class _Layer:
    """A product with weights, and the bias that is added to it."""

    product: Match
    bias: ndarray | None

    @property
    def channel_axis(self) -> int:
        node = self.product.node
        return node.output.type.ndim - 1 if node.op is fully_connected else 1

    def as_vector(self, operand: ndarray) -> ndarray | None:
        """An operand of the result as a value for each channel, if that is what it is."""
        result = self.product.node.output.type
        channels = result.shape[self.channel_axis]
        wanted = [channels if axis == self.channel_axis else 1 for axis in range(result.ndim)]
        padded = [1] * (result.ndim - operand.ndim) + [*operand.type.shape]
        return operand.reshape(-1) if padded == wanted and operand.dtype == result.dtype else None

    def rebuilt(self, scale: ndarray, bias: ndarray) -> Any:
        """The layer with its weights scaled, and with another bias."""
        op, attrs, (x, weight, *_) = self.product.node.op, self.product.attrs, self.product.inputs
        if op in _TRANSPOSED:  # its weight is (inputs, filters / groups, ...)
            shape, groups = weight.type.shape, attrs["num_group"]
            by_group = weight.reshape(groups, shape[0] // groups, shape[1], -1)
            weight = (by_group * scale.reshape(groups, 1, -1, 1)).reshape(shape)
        else:
            weight = weight * per_channel(scale, weight.ndim, axis=0)
        with self.product.scope():
            if op is not convolution_data_grad:
                return op(x, weight, bias, **attrs | {"no_bias": False})
            return op(x, weight, **attrs) + per_channel(bias, x.ndim)


def _layer_before(match: Match) -> _Layer | None:
    """The layer behind the first input, if nothing else uses its result."""
    if product := match.source(0, convolution, fully_connected, *_TRANSPOSED):
        layer = _Layer(product, next(iter(product.inputs[2:]), None))
    elif (biased := match.source(0, add)) and (product := biased.source(0, convolution_data_grad)):
        layer = _Layer(product, _Layer(product, None).as_vector(biased.inputs[1]))
        if layer.bias is None:
            return None
    else:
        return None
    # Under AMP, scaled weights would no longer be values of the narrow format.
    is_narrow = any(product.producer(index, narrow, amp_cast) for index in (0, 1))
    return None if is_narrow or not product.node.inputs[1].type.size else layer


@rule(batch_norm)
def fold_batch_norm(norm: Match) -> Any:
    """With fixed statistics, BatchNorm is (y - mean) gain + beta."""
    layer, (y, gamma, beta, mean, var) = _layer_before(norm), norm.inputs
    if layer is None or norm.attrs["axis"] % y.ndim != layer.channel_axis:
        return None
    if any(x.dtype != y.dtype for x in norm.inputs):
        return None
    scale = gain(gamma, var, **norm.attrs)
    return layer.rebuilt(scale, (-mean if layer.bias is None else layer.bias - mean) * scale + beta)


register_pass("fold_batch_norm", inference_only=True, automatic=True)(fold_batch_norm)

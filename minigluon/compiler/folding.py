"""Folding a scale and a shift of each channel into the weights of the layer before them.

(w·x + b) scale + shift  =  (w scale)·x + (b scale + shift)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from minigluon.core.array import ndarray
from minigluon.graph.constants import constant_values
from minigluon.graph.ir import Graph, Node
from minigluon.graph.passes import register_pass
from minigluon.graph.rewrite import Match, Rule, rewrite, rule
from minigluon.ops.convolution import convolution, convolution_data_grad, per_channel
from minigluon.ops.deconvolution import deconvolution
from minigluon.ops.elementwise import add, multiply, subtract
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

    def rebuilt(self, scale: ndarray | None, bias: ndarray | None) -> Any:
        """The layer with its weights scaled, and with another bias."""
        op, attrs, (x, weight, *_) = self.product.node.op, self.product.attrs, self.product.inputs
        if scale is not None and op in _TRANSPOSED:  # its weight is (inputs, filters / groups, ...)
            shape, groups = weight.type.shape, attrs["num_group"]
            by_group = weight.reshape(groups, shape[0] // groups, shape[1], -1)
            weight = (by_group * scale.reshape(groups, 1, -1, 1)).reshape(shape)
        elif scale is not None:
            weight = weight * per_channel(scale, weight.ndim, axis=0)
        with self.product.scope():
            if op is not convolution_data_grad:
                biases = [] if bias is None else [bias]
                return op(x, weight, *biases, **attrs | {"no_bias": not biases})
            y = op(x, weight, **attrs)
            return y if bias is None else y + per_channel(bias, y.ndim)


def _layer_before(match: Match, position: int) -> _Layer | None:
    """The layer behind an input, if nothing else uses its result."""
    if product := match.source(position, convolution, fully_connected, *_TRANSPOSED):
        layer = _Layer(product, next(iter(product.inputs[2:]), None))
    elif (biased := match.source(position, add)) and (
        product := biased.source(0, convolution_data_grad)
    ):
        layer = _Layer(product, _Layer(product, None).as_vector(biased.inputs[1]))
        if layer.bias is None:
            return None
    else:
        return None
    # Under AMP, scaled weights would no longer be values of the narrow format.
    is_narrow = any(product.source(index, narrow, amp_cast) for index in (0, 1))
    return None if is_narrow or not product.node.inputs[1].type.size else layer


@rule(batch_norm)
def fold_batch_norm(norm: Match) -> Any:
    """With fixed statistics, BatchNorm is (y - mean) gain + beta."""
    layer, (y, gamma, beta, mean, var) = _layer_before(norm, 0), norm.inputs
    if layer is None or norm.attrs["axis"] % y.ndim != layer.channel_axis:
        return None
    if any(x.dtype != y.dtype for x in norm.inputs):
        return None
    scale = gain(gamma, var, **norm.attrs)
    return layer.rebuilt(scale, (-mean if layer.bias is None else layer.bias - mean) * scale + beta)


register_pass("fold_batch_norm", inference_only=True, automatic=True)(fold_batch_norm)


def fold_scales(graph: Graph, fixed: Sequence[bool], *, portable: bool = False) -> Graph:
    """Fold BatchNorm, and each product or sum with per-channel values from the fixed inputs.

    Values that follow the data stay outside, or the weights would be packed anew for each call.
    """
    while True:
        graph = rewrite(graph, [fold_batch_norm], portable=portable)
        constant = constant_values(graph, list(compress(graph.inputs, fixed)))
        sides = {
            node: side
            for node in graph.nodes
            if node.op in (add, subtract, multiply)
            for side in ((0,) if node.op is subtract else (0, 1))
            if node.inputs[1 - side] in constant and node.inputs[side] not in constant
        }
        folded: list[Node] = []
        result = rewrite(graph, [_folding(sides, folded)], portable=portable) if sides else graph
        if not folded:
            return graph
        graph = result


def _folding(sides: dict[Node, int], folded: list[Node]) -> Rule:
    """`sides` has the nodes with one fixed operand, each with the position of the other."""

    @rule(add, subtract, multiply)
    def fold_per_channel(match: Match) -> Any:
        op, side = match.node.op, sides.get(match.node)
        if side is None or (layer := _layer_before(match, side)) is None:
            return None
        if (vector := layer.as_vector(match.inputs[1 - side])) is None:
            return None
        bias = layer.bias
        if op is add and bias is None and layer.product.node.op is convolution_data_grad:
            return None  # that is how such a layer has its bias
        folded.append(match.node)
        if op is multiply:
            return layer.rebuilt(vector, None if bias is None else bias * vector)
        shift = vector if op is add else -vector
        return layer.rebuilt(None, shift if bias is None else bias + shift)

    return fold_per_channel

"""Folding BatchNorm with fixed statistics into the layer before it."""

from __future__ import annotations

from typing import Any

from minigluon.graph.rewrite import Match, rule
from minigluon.ops.convolution import convolution, per_channel
from minigluon.ops.linear import fully_connected
from minigluon.ops.normalization import batch_norm, gain


@rule(batch_norm)
def fold_batch_norm(norm: Match) -> Any:
    """(w·x + b - mean) gain + beta  =  (w gain)·x + ((b - mean) gain + beta)"""
    layer = norm.source(0, convolution, fully_connected)
    if layer is None:
        return None
    y, gamma, beta, mean, var = norm.inputs
    channel_axis = 1 if layer.node.op is convolution else y.ndim - 1
    if norm.attrs["axis"] % y.ndim != channel_axis or any(x.dtype != y.dtype for x in norm.inputs):
        return None
    x, weight, *bias = layer.inputs
    scale = gain(gamma, var, **norm.attrs)
    shift = ((bias[0] - mean) if bias else -mean) * scale + beta
    weight = weight * per_channel(scale, weight.ndim, axis=0)
    with layer.scope():
        return layer.node.op(x, weight, shift, **layer.attrs | {"no_bias": False})

"""Evening out the channels of a layer's input, so that they can share one scale.

The layer reads (x - shift) / factor, with a shift and a factor for each channel. Its weights are
multiplied by the factors and its bias makes up for the shifts, so in floats nothing changes. Input
and weights split the unevenness between them, as in SmoothQuant (Xiao and others, 2023). Before a
convolution this equalizes channels across layers, through any activation function.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as onp

from minigluon.core.types import FLOAT32, Data
from minigluon.graph.ir import Node, Value
from minigluon.ops.convolution import convolution
from minigluon.ops.indexing import embedding
from minigluon.quantization.calibration import Calibration
from minigluon.quantization.channels import Channels
from minigluon.quantization.collectors import Range
from minigluon.quantization.network import Network, nodes_in

_WIDEST_FACTOR = 1e4
_MANY_UNITS = 64
_DWARFING = 4  # a column's mean over its spread


@dataclass(frozen=True, eq=False)
class Smoothing:
    """It is shared by the layers that read one tensor. Both arrays broadcast against that."""

    shift: Data
    factor: Data
    range: Range  # of the smoothed tensor
    # What the units of a dense layer have in common, if that dwarfs their differences in places,
    # as in a language model's last layer. It is taken out of the weights, and multiplied in float.
    common: Data | None = None

    def factor_of_weight(self, layer: Node, shape: Sequence[int]) -> Data:
        """The factors, arranged to multiply a weight of this shape."""
        groups = layer.attrs.get("num_group", 1)
        factors = self.factor.reshape(groups, shape[1], *[1] * (len(shape) - 2))
        return factors.repeat(shape[0] // groups, 0) if groups > 1 else factors


def _by_channel(layer: Node, weight: Data) -> Data:
    """A weight as (groups, filters of a group, channels of a group, taps)."""
    groups = layer.attrs.get("num_group", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _factors(reach: Data, weight: Data) -> Data:
    """√(reach / weight), from each channel's largest input and largest weight.

    A channel that matters less than most may only have been quiet during calibration. It gets the
    factor nearest to the usual one with which it still coarsens no other channel.
    """
    importance = reach * weight
    live = importance > 0
    if not live.any():
        return onp.ones_like(reach)
    usual = onp.median(onp.sqrt(reach[live] / weight[live]))
    bound = onp.sqrt(onp.maximum(importance, onp.median(importance[live])))
    with onp.errstate(divide="ignore"):
        factors: Data = onp.clip(usual, reach / bound, bound / weight) / usual
    return factors.clip(1 / _WIDEST_FACTOR, _WIDEST_FACTOR)


def _common_part(weight: Data) -> Data | None:
    if weight.ndim != 2 or len(weight) < _MANY_UNITS:
        return None
    mean: Data = weight.mean(0)
    return (
        mean
        if (abs(mean) > _DWARFING * weight[:: len(weight) // _MANY_UNITS].std(0)).any()
        else None
    )


def smoothings(
    network: Network, layers: Sequence[Node], calibration: Calibration
) -> dict[Node, Smoothing]:
    """The smoothing of each layer that can have one.

    A convolution pads with zeros, so its input is not shifted. A weight that several layers
    multiply by stays one array, so it takes no factors. An embedding can divide them out again.
    """
    nodes = (node for node in nodes_in(network.graph) if node.op is not embedding)
    uses = Counter(value for node in nodes for value in node.inputs)
    readers: dict[tuple[Value, object], list[Node]] = defaultdict(list)
    for layer in layers:
        if (seen := calibration.channels.get(layer)) and seen.is_ample and seen.shape:
            readers[layer.inputs[0], layer.op].append(layer)
    found: dict[Node, Smoothing] = {}
    for (value, op), group in readers.items():
        seen = calibration.channels[group[0]]
        ends = calibration.ranges.get(value, (-onp.inf, onp.inf))
        shift = onp.zeros_like(seen.mean) if op is convolution else seen.mean
        low, high = (end.clip(*ends) - shift for end in (seen.low, seen.high))
        factor, common = onp.ones_like(shift), None
        if all(uses[layer.inputs[1]] == 1 for layer in group):
            weights = [onp.asarray(network.weights[layer.inputs[1]]) for layer in group]
            if len(group) == 1 and (common := _common_part(weights[0])) is not None:
                weights = [weights[0] - common]
            weights = [*map(_by_channel, group, weights)]
            largest = onp.max([abs(weight).max((1, 3)).ravel() for weight in weights], 0)
            factor = _factors(onp.maximum(-low, high), largest)
        span = float((low / factor).min()), float((high / factor).max())
        if any(span) and (shift.any() or (factor != 1).any()):
            shift, factor = (x.astype(FLOAT32).reshape(seen.shape) for x in (shift, factor))
            found |= dict.fromkeys(group, Smoothing(shift, factor, span, common))
    return found


def rounding_noise(
    layer: Node, weights: Mapping[Value, object], seen: Channels, steps: Sequence[Data | float]
) -> list[float]:
    """What rounding the input to each of these steps adds to the result, as a share of its RMS.

    It takes the channels for independent. A step may be an array, with one for each channel.
    """
    weight = _by_channel(layer, onp.asarray(weights[layer.inputs[1]]))
    gains = onp.einsum("gfct,gfct->gc", weight, weight).ravel().astype(float)
    # A few huge channels tend to move all of a row's scores alike, and would hide the noise.
    shares = gains * seen.variance
    signal = float(onp.minimum(shares, onp.quantile(shares, 0.95, method="higher")).sum())
    noises = (float((gains * onp.square(onp.ravel(step))).sum()) / 12 for step in steps)
    return [(noise / signal) ** 0.5 if signal else 0.0 for noise in noises]

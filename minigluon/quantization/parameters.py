"""The arrays of a converted network: integers, scales, corrected biases and smoothing's vectors."""

from __future__ import annotations

from minigluon import np
from minigluon.core.array import ndarray
from minigluon.core.types import FLOAT32, INT8, Data
from minigluon.graph.ir import Node, Value
from minigluon.ops.convolution import per_channel
from minigluon.ops.indexing import embedding
from minigluon.ops.quantized_ranges import (
    weight_scales,
)
from minigluon.ops.quantized_weights import dequantize_weight
from minigluon.quantization.network import Network
from minigluon.quantization.preparation import bias_name
from minigluon.quantization.scheme import Scheme
from minigluon.quantization.smoothing import Smoothing


class Parameters:
    """Adds each array to the `result` once, when a layer first asks for it."""

    def __init__(self, source: Network, result: Network, scheme: Scheme) -> None:
        self.source, self.result, self.scheme = source, result, scheme
        self._weights: dict[object, tuple[Value, Value]] = {}
        self._constants: dict[tuple[Smoothing, str], Value] = {}

    def constant(self, layer: Node, name: str, array: Data) -> Value:
        """One of the vectors of a layer's smoothing."""
        key, stem = (
            (self.scheme.smoothings[layer], name),
            layer.inputs[1].name.removesuffix("weight"),
        )
        if key not in self._constants:
            self._constants[key] = self.result.add(stem + name, np.array(array, FLOAT32))
        return self._constants[key]

    def weight_factors(self, layer: Node) -> ndarray | None:
        """What smoothing multiplies a layer's weight by, if anything."""
        smoothing, shape = self.scheme.smoothing(layer), self.source.weights[layer.inputs[1]].shape
        if smoothing is None or (smoothing.factor == 1).all():
            return None
        return np.array(smoothing.factor_of_weight(layer, shape), FLOAT32)

    def small_pairs(self, layer: Node) -> bool:
        """Whether a layer's weight is rounded for the faster kind of integer product."""
        has_pairs = layer.op is not embedding and self.source.weights[layer.inputs[1]].shape[1] > 1
        return has_pairs and self.scheme.form(layer).is_integer

    def weight(self, layer: Node) -> tuple[Value, Value]:
        """The integers and their scales."""
        value, per_row, factors = (
            layer.inputs[1],
            self.scheme.per_row(layer),
            self.weight_factors(layer),
        )
        common = self.scheme.common_part(layer)
        small_pairs = self.small_pairs(layer)
        key = (value, per_row, small_pairs) if factors is None and common is None else layer
        if key not in self._weights:
            weight = self.source.weights[value]
            weight = weight if common is None else weight - np.array(common)
            weight = weight if factors is None else weight * factors
            scales = weight_scales(weight, per_row, small_pairs)
            integers = np.rint(weight / per_channel(scales, weight.ndim, axis=0)).astype(INT8)
            self._weights[key] = (
                self.result.add(value.name, integers),
                self.result.add(f"{value.name}_scale", scales),
            )
        return self._weights[key]

    def corrected_bias(self, layer: Node, integers: Value, scales: Value) -> tuple[Value, ...]:
        """The bias with which each channel's mean result is what it was in float.

        That makes up for the rounding of the weights, and for smoothing's shift of the input.
        """
        means, smoothing = self.scheme.calibration.means.get(layer), self.scheme.smoothing(layer)
        if means is None and (smoothing is None or not smoothing.shift.any()):
            return layer.inputs[2:]
        exact, *bias = (self.source.weights[value] for value in layer.inputs[1:])
        factors, groups = self.weight_factors(layer), layer.attrs.get("num_group", 1)
        rounded = dequantize_weight(self.result.weights[integers], self.result.weights[scales])
        rounded = rounded if factors is None else rounded / factors
        if (common := self.scheme.common_part(layer)) is not None:
            rounded = rounded + np.array(common)

        def times(weight: ndarray, x: Data) -> Data:
            rows = weight.asnumpy().reshape(groups, len(weight) // groups, -1)
            sums: Data = rows @ x.astype(FLOAT32).reshape(groups, -1, 1)
            return sums.ravel()

        shift = 0 if means is None else times(exact - rounded, means)
        if smoothing is not None and smoothing.shift.any():
            shift = shift + times(rounded, smoothing.shift)
        corrected = np.array(shift, FLOAT32) + (bias[0] if bias else 0)
        return (self.result.add(bias_name(layer), corrected),)

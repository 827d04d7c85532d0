"""Writing the INT8 graph that a plan describes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from minigluon import np
from minigluon.core.errors import ArgumentError
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.registry import OPS
from minigluon.core.types import INT8
from minigluon.graph.edits import new_node
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops import quantized
from minigluon.ops.convolution import convolution, per_channel
from minigluon.ops.indexing import embedding
from minigluon.ops.linear import fully_connected
from minigluon.ops.quantized_ranges import quantize_to_range, weight_scales
from minigluon.quantization.calibration import Calibration
from minigluon.quantization.layers import MATMULS
from minigluon.quantization.network import Network, everywhere
from minigluon.quantization.plan import Plan, never_negative
from minigluon.quantization.preparation import bias_name

_FORMS = {
    convolution: quantized.quantized_convolution,
    fully_connected: quantized.quantized_fully_connected,
}


class Integers(NamedTuple):
    values: Value
    scale: Value


@dataclass(frozen=True)
class Scheme:
    dtype: str  # of activations: "int8", "uint8", or "auto" for uint8 where none is negative
    dense_per_channel: bool
    calibration: Calibration


class Writer:
    """Builds the new network. Each float value that stays keeps its identity."""

    def __init__(self, network: Network, plan: Plan, scheme: Scheme) -> None:
        self.source, self.plan, self.scheme = network, plan, scheme
        self.result = Network(network.graph, dict(network.weights))
        self.integers: dict[Value, Integers] = {}
        self._unsigned = never_negative(network.graph)
        self._weights: dict[tuple[Value, bool], Integers] = {}
        self._nodes: list[Node] = []

    def write(self) -> Network:
        self.result.graph = everywhere(self.source.graph, self._write_graph)
        return self.result

    def _write_graph(self, graph: Graph) -> Graph:
        self._nodes = []
        self._round_all(graph.inputs, "")
        for node in graph.nodes:
            if node in self.plan.carriers:
                self._carry(node)
                continue
            if node in self.plan.layers:
                self._nodes.append(replace(self.layer(node), outputs=node.outputs))
            else:
                inputs = [
                    self.floats(value, node.scope)
                    if (node, value) in self.plan.dequantizing
                    else value
                    for value in node.inputs
                ]
                self._nodes.append(replace(node, inputs=tuple(inputs)))
            self._round_all(node.outputs, node.scope)
        return replace(graph, nodes=self._nodes).pruned()

    def emit(self, op: AnyOp, inputs: Sequence[Value], scope: str, **attrs: Any) -> Node:
        self._nodes.append(new_node(op, inputs, scope, **attrs))
        return self._nodes[-1]

    def _round_all(self, values: Sequence[Value], scope: str) -> None:
        for value in values:
            if value in self.plan.groups:
                self.integers[value] = self.round(value, scope)

    def rounding(self, value: Value) -> Attrs:
        """The attributes of `quantize_to_range`. A group's range covers those of its ends."""
        ranges, dtype = self.scheme.calibration.ranges, self.scheme.dtype
        ends = [member for member in self.plan.groups[value] if member in self.plan.ends]
        dtype = "auto" if dtype == "uint8" else dtype
        dtype = dtype if self.plan.signed.isdisjoint(ends) else "int8"
        if ends[0] not in ranges:
            return {"out_type": "uint8" if dtype == "auto" and value in self._unsigned else dtype}
        low, high = min(ranges[end][0] for end in ends), max(ranges[end][1] for end in ends)
        for end in ends if self.scheme.dtype == "uint8" and dtype == "auto" else ():
            if ranges[end][0] < 0 and self.plan.ends[end].op in _FORMS:
                raise ArgumentError(
                    f"the input of layer '{self.plan.ends[end].scope}' goes down to "
                    f"{ranges[end][0]:.3g}, which uint8 cannot hold; use quantized_dtype='auto'"
                )
        dtype = "uint8" if dtype == "auto" and low >= 0 else "int8"
        return {"out_type": dtype, "min_calib_range": low, "max_calib_range": high}

    def per_row(self, layer: Node) -> bool:
        return layer.op is not fully_connected or self.scheme.dense_per_channel

    def round(self, value: Value, scope: str) -> Integers:
        node = self.emit(quantize_to_range, [value], scope, **self.rounding(value))
        return Integers(*node.outputs)

    def floats(self, value: Value, scope: str) -> Value:
        return self.emit(quantized.dequantize, self.integers[value], scope).output

    def shared_scale(self, parts: Sequence[Integers], scope: str) -> Value:
        """The scales are equal. But a gradient is refused by way of them, so all must lead on."""
        scale = parts[0].scale
        for part in parts[1:]:
            scale = self.emit(OPS["maximum"], [scale, part.scale], scope).output
        return scale

    def _carry(self, node: Node) -> None:
        parts = [self.integers[value] for value in node.inputs]
        scale = self.shared_scale(parts, node.scope)
        self._nodes.append(replace(node, inputs=tuple(part.values for part in parts)))
        self.integers[node.output] = Integers(node.output, scale)

    def layer(self, node: Node) -> Node:
        """The last node of a layer's INT8 form, which is not yet in the graph."""
        if node.op in MATMULS:
            return self._product(node)
        weight = self._weight(node)
        if node.op is embedding:
            rows = self.emit(embedding, [node.inputs[0], weight.values], node.scope, **node.attrs)
            column = self.emit(OPS["expand_dims"], [weight.scale], node.scope, axis=1).output
            attrs = node.attrs | {"output_dim": 1}
            scales = self.emit(embedding, [node.inputs[0], column], node.scope, **attrs)
            return new_node(quantized.dequantize, [rows.output, scales.output], node.scope)
        bias = self._corrected_bias(node, weight)
        inputs = (*self.integers[node.inputs[0]], *weight, *bias)
        return new_node(_FORMS[node.op], inputs, node.scope, **node.attrs | {"no_bias": not bias})

    def _product(self, node: Node) -> Node:
        inputs: list[Value] = []
        for value, flag in zip(node.inputs, ("transpose_a", "transpose_b"), strict=True):
            values, scale = self.integers[value]
            if node.attrs.get(flag):
                values = self.emit(OPS["swapaxes"], [values], node.scope, dim1=-1, dim2=-2).output
            inputs += values, scale
        return new_node(quantized.quantized_batch_dot, inputs, node.scope)

    def _weight(self, layer: Node) -> Integers:
        key = value, per_row = layer.inputs[1], self.per_row(layer)
        if key not in self._weights:
            weight = self.source.weights[value]
            scales = weight_scales(weight, per_row)
            integers = np.rint(weight / per_channel(scales, weight.ndim, axis=0)).astype(INT8)
            self._weights[key] = Integers(
                self.result.add(value.name, integers),
                self.result.add(f"{value.name}_scale", scales),
            )
        return self._weights[key]

    def _corrected_bias(self, layer: Node, weight: Integers) -> tuple[Value, ...]:
        """Rounding the weights shifts each channel's mean result. The bias shifts it back."""
        means = self.scheme.calibration.means.get(layer)
        if means is None:
            return layer.inputs[2:]
        exact, *bias = (self.source.weights[value] for value in layer.inputs[1:])
        integers, scales = (self.result.weights[value] for value in weight)
        lost = (exact - integers * per_channel(scales, exact.ndim, axis=0)).asnumpy()
        groups = layer.attrs.get("num_group", 1)
        shift = lost.reshape(groups, len(lost) // groups, -1) @ means.reshape(groups, -1, 1)
        corrected = np.array(shift.ravel(), "float32") + (bias[0] if bias else 0)
        return (self.result.add(bias_name(layer), corrected),)

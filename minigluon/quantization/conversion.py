"""Writing the INT8 graph that a plan describes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from minigluon.core.op import AnyOp, Attrs
from minigluon.core.registry import OPS
from minigluon.graph.edits import new_node
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops import quantized, quantized_rows
from minigluon.ops.convolution import convolution
from minigluon.ops.elementwise import add, multiply, subtract
from minigluon.ops.indexing import embedding
from minigluon.ops.linear import fully_connected
from minigluon.ops.quantized_ranges import (
    calibrated_range,
    quantize_to_range,
)
from minigluon.ops.quantized_weights import dequantize_weight
from minigluon.quantization.forms import FLOAT, Kind
from minigluon.quantization.layers import MATMULS
from minigluon.quantization.network import Network, everywhere
from minigluon.quantization.parameters import Parameters
from minigluon.quantization.plan import Plan, convolution_results, never_negative
from minigluon.quantization.scheme import Scheme, rounding_for

_OPERATORS = {
    (convolution, Kind.STATIC): quantized.quantized_convolution,
    (convolution, Kind.DYNAMIC): quantized_rows.dynamic_convolution,
    (fully_connected, Kind.STATIC): quantized.quantized_fully_connected,
    (fully_connected, Kind.DYNAMIC): quantized_rows.dynamic_fully_connected,
}
_EVEN_CHANNELS = 8  # the most that a result's range may exceed its typical channel's


class Integers(NamedTuple):
    values: Value
    scale: Value
    zero_point: int = 0


class Writer:
    """Builds the new network. Each float value that stays keeps its identity.

    The plan covers the layers that are static and not smoothed. The others round their own inputs.
    """

    def __init__(self, network: Network, plan: Plan, scheme: Scheme) -> None:
        self.source, self.plan, self.scheme = network, plan, scheme
        self.result = Network(network.graph, dict(network.weights))
        self.integers: dict[Value, Integers] = {}
        self._unsigned = never_negative(network.graph)
        self.parameters = Parameters(network, self.result, scheme)
        self._nodes: list[Node] = []
        self._made: dict[object, Node] = {}

    def write(self, outputs: Sequence[Value] | None = None) -> Network:
        """With other `outputs` if they are given."""
        graph = self.source.graph
        graph = graph if outputs is None else replace(graph, outputs=list(outputs))
        self.result.graph = everywhere(graph, self._write_graph)
        return self.result

    def _write_graph(self, graph: Graph) -> Graph:
        self._nodes, self._made = [], {}
        noted = self.noted_ranges(graph)
        self._round_all(graph.inputs, "")
        for node in graph.nodes:
            if node in self.plan.carriers:
                self._carry(node)
                continue
            if self.scheme.form(node) != FLOAT:
                written = self.layer(node)
            else:
                inputs = [
                    self.floats(value, node.scope)
                    if (node, value) in self.plan.dequantizing
                    else value
                    for value in node.inputs
                ]
                written = replace(node, inputs=tuple(inputs))
            if node.outputs and node.output in noted:
                self._nodes.append(replace(written, outputs=(result := Value(),)))
                written = new_node(calibrated_range, [result], node.scope, **noted[node.output])
            self._nodes.append(replace(written, outputs=node.outputs))
            self._round_all(node.outputs, node.scope)
        return replace(graph, nodes=self._nodes).pruned()

    def noted_ranges(self, graph: Graph) -> dict[Value, Attrs]:
        """The ranges of convolutions' results that stay in float, but would bear rounding."""
        static = [x for x, form in self.scheme.forms.items() if form.kind is Kind.STATIC]
        found = {}
        for value in convolution_results(graph, dict.fromkeys(static)).values():
            seen = self.scheme.calibration.results.get(value)
            if seen and value not in self.plan.groups:
                (low, high), reach = seen.range, sorted(map(max, -seen.low, seen.high))
                if 0 < max(-low, high) <= _EVEN_CHANNELS * reach[len(reach) // 2] < float("inf"):
                    found[value] = {"min_calib_range": low, "max_calib_range": high}
        return found

    def emit(self, op: AnyOp, inputs: Sequence[Value], scope: str, **attrs: Any) -> Node:
        """Add a node, unless the graph has an equal one."""
        key = op, *inputs, *attrs.items()
        if key not in self._made:
            self._made[key] = new_node(op, inputs, scope, **attrs)
            self._nodes.append(self._made[key])
        return self._made[key]

    def _round_all(self, values: Sequence[Value], scope: str) -> None:
        for value in values:
            if value in self.plan.groups:
                self.integers[value] = self.round(value, scope, self.rounding(value))

    def rounding(self, value: Value) -> Attrs:
        """The attributes of `quantize_to_range`. A group's range covers those of its ends."""
        ranges, dtype = self.scheme.calibration.ranges, self.scheme.options.quantized_dtype
        ends = [member for member in self.plan.groups[value] if member in self.plan.ends]
        dtype = dtype if self.plan.signed.isdisjoint(ends) else "int8"
        if ends[0] not in ranges:
            return {"out_type": self._unranged_dtype(value, dtype)}
        low, high = min(ranges[end][0] for end in ends), max(ranges[end][1] for end in ends)
        if low < 0 and any(x.op in MATMULS and x.inputs[0] in ends for x in self.plan.layers):
            dtype = "int8"  # such a product takes no zero point
        return rounding_for((low, high), dtype)

    def _unranged_dtype(self, value: Value, dtype: str) -> str:
        if dtype == "int8":
            return dtype
        return "uint8" if value in self._unsigned else "int8" if dtype == "uint8" else dtype

    def input_rounding(self, layer: Node) -> Attrs:
        """The attributes of the operator that rounds a layer's first input."""
        x, dtype = layer.inputs[0], self.scheme.options.quantized_dtype
        if self.scheme.form(layer).kind is Kind.STATIC:
            smoothing = self.scheme.smoothing(layer)
            return rounding_for(smoothing.range, dtype) if smoothing else self.rounding(x)
        if layer.op in MATMULS:
            return {"out_type": "int8"}
        if layer.op is convolution:
            return {"axis": 1, "out_type": self._unranged_dtype(x, dtype).replace("auto", "int8")}
        axis = 1 if layer.attrs["flatten"] else -1
        return {"axis": axis, "out_type": "int8" if dtype == "int8" else "uint8"}

    def round(self, value: Value, scope: str, attrs: Attrs) -> Integers:
        values, scale = self.emit(quantize_to_range, [value], scope, **attrs).outputs
        return Integers(values, scale, attrs.get("zero_point", 0))

    def floats(self, value: Value, scope: str) -> Value:
        values, scale, zero_point = self.integers[value]
        return self.emit(quantized.dequantize, [values, scale], scope, zero_point=zero_point).output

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
        self.integers[node.output] = Integers(node.output, scale, parts[0].zero_point)

    def smoothed(self, layer: Node) -> Value:
        """A layer's input, after any smoothing."""
        x, smoothing = layer.inputs[0], self.scheme.smoothing(layer)
        if smoothing is None:
            return x
        steps = (
            (subtract, "input_shift", smoothing.shift, 0),
            (multiply, "input_gain", 1 / smoothing.factor, 1),
        )
        for op, name, array, neutral in steps:
            if (array != neutral).any():
                x = self.emit(
                    op, [x, self.parameters.constant(layer, name, array)], layer.scope
                ).output
        return x

    def static_input(self, layer: Node) -> Integers:
        if layer in self.plan.layers:
            return self.integers[layer.inputs[0]]
        return self.round(self.smoothed(layer), layer.scope, self.input_rounding(layer))

    def layer(self, node: Node) -> Node:
        """The last node of a layer's quantized form, which is not yet in the graph."""
        if node.op in MATMULS:
            return self._product(node)
        last, owner = (
            self._lookup(node) if node.op is embedding else self._sums(node),
            self.scheme.owner(node),
        )
        if (common := self.scheme.common_part(owner)) is None:
            return last
        self._nodes.append(last)
        if node.op is embedding:
            part = self.parameters.constant(owner, "weight_mean", common)
        else:
            row = self.parameters.constant(
                node, "input_weight", common[None] * self.scheme.smoothings[node].factor
            )
            attrs = node.attrs | {"num_hidden": 1, "no_bias": True}
            part = self.emit(
                fully_connected, [self.smoothed(node), row], node.scope, **attrs
            ).output
        return new_node(add, [last.output, part], node.scope)

    def _sums(self, node: Node) -> Node:
        weight, kind = self.parameters.weight(node), self.scheme.form(node).kind
        bias = self.parameters.corrected_bias(node, *weight)
        attrs = node.attrs | {"no_bias": not bias}
        if kind is Kind.WEIGHTS:
            floats = self.emit(dequantize_weight, weight, node.scope).output
            return new_node(node.op, [self.smoothed(node), floats, *bias], node.scope, **attrs)
        attrs["small_pairs"] = self.parameters.small_pairs(node)
        if kind is Kind.STATIC:
            values, scale, attrs["zero_point"] = self.static_input(node)
            data: Sequence[Value] = values, scale
        else:
            x, rounding = self.smoothed(node), self.input_rounding(node)
            data = self.emit(quantized_rows.quantize_rows, [x], node.scope, **rounding).outputs
            data = data[:2] if node.op is convolution else data
        return new_node(_OPERATORS[node.op, kind], [*data, *weight, *bias], node.scope, **attrs)

    def _lookup(self, node: Node) -> Node:
        positions, owner = node.inputs[0], self.scheme.owner(node)
        integers, scales = self.parameters.weight(owner)
        rows = self.emit(embedding, [positions, integers], node.scope, **node.attrs).output
        column = self.emit(OPS["expand_dims"], [scales], node.scope, axis=1).output
        attrs = node.attrs | {"output_dim": 1}
        scale = self.emit(embedding, [positions, column], node.scope, **attrs).output
        if self.parameters.weight_factors(owner) is not None:
            gain = self.parameters.constant(
                owner, "input_gain", 1 / self.scheme.smoothings[owner].factor
            )
            scale = self.emit(multiply, [scale, gain], node.scope).output
        return new_node(quantized.dequantize, [rows, scale], node.scope)

    def _product(self, node: Node) -> Node:
        inputs: list[Value] = []
        is_static = node in self.plan.layers
        for value, flag in zip(node.inputs, ("transpose_a", "transpose_b"), strict=True):
            values, *scale = self.integers[value][:2] if is_static else [value]
            if node.attrs.get(flag):
                values = self.emit(OPS["swapaxes"], [values], node.scope, dim1=-1, dim2=-2).output
            inputs += values, *scale
        op = quantized.quantized_batch_dot if is_static else quantized_rows.dynamic_batch_dot
        return new_node(op, inputs, node.scope)

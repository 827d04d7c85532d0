"""The float network as it runs in predict mode, with as few kinds of layer as may be."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from minigluon.compiler.passes.fold_batch_norm import folded_parameters
from minigluon.core.array import ndarray
from minigluon.core.registry import OPS
from minigluon.formats.mxnet.onednn.nodes import subgraph
from minigluon.formats.mxnet.onednn.partition import parts
from minigluon.graph.edits import bypassed
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.passes import is_over_channels
from minigluon.graph.rewrite import Match, Rule, rewrite
from minigluon.ops.convolution import convolution
from minigluon.ops.linear import dot, fully_connected, matmul
from minigluon.ops.normalization import batch_norm
from minigluon.ops.random import dropout
from minigluon.quantization.network import CONTROL_FLOW, Network, everywhere, nodes_in


def prepare(graph: Graph, arrays: Mapping[str, ndarray]) -> Network:
    """Values that stay keep their identity, so that they can be compared with the original's."""
    network = Network.of(bypassed(graph, _is_idle), arrays)
    for step in (_products_as_layers, _folded_norms):
        network.graph = everywhere(network.graph, functools.partial(step, network))
    network.drop_unused()
    return network


def has_foreign_bodies(graph: Graph) -> bool:
    """Whether it holds MXNet's own forms of control flow, or its fused nodes."""
    return any(node.bodies and node.op not in CONTROL_FLOW for node in nodes_in(graph))


def without_foreign_bodies(graph: Graph) -> Graph:
    """Those nodes replaced by their formulas. The graph must have types."""

    def expand(match: Match) -> Any:
        formula = match.node.op.formula
        return formula(*match.inputs, **match.attrs) if formula and match.node.bodies else None

    rule = Rule(tuple(op for op in OPS.values() if op not in CONTROL_FLOW), expand)
    return everywhere(
        graph,
        lambda part: rewrite(part, [rule], exportable=True) if has_foreign_bodies(part) else part,
    )


def unfused(graph: Graph) -> Graph:
    """MXNet's fused float nodes replaced by their parts, for a graph that may have no types."""
    nodes = []
    for node in graph.nodes:
        if node.op is not subgraph or node.attrs["quantized"]:
            nodes.append(node)
            continue
        *inner, last = parts(node)
        nodes += [replace(part, scope=f"{node.scope}.{n}") for n, part in enumerate(inner, 1)]
        nodes.append(replace(last, scope=node.scope))
    return replace(graph, nodes=nodes)


def _is_idle(node: Node) -> bool:
    return node.op is dropout and node.attrs["mode"] != "always"


def _products_as_layers(network: Network, graph: Graph) -> Graph:
    """x @ weight is a dense layer. For x @ table.T, its weight is that table again."""
    transposed: dict[Value, Value] = {}

    def turned(weight: Value) -> Value:
        matrix = network.weights[weight].T
        for value, array in network.weights.items():
            if (value.name, array.type) == (weight.name, matrix.type) and (array == matrix).all():
                return value
        return network.add(weight.name, matrix)

    def as_layer(node: Node) -> Node:
        if node.op not in (dot, matmul) or node.inputs[1] not in network.weights:
            return node
        x, weight = node.inputs
        matrix, kind = network.weights[weight], x.known_type
        if (
            matrix.ndim != 2
            or not kind
            or not kind.ndim
            or not kind.dtype == matrix.dtype == "float32"
        ):
            return node
        if weight not in transposed:
            transposed[weight] = turned(weight)
        attrs = {"num_hidden": matrix.shape[1], "no_bias": True, "flatten": False}
        return replace(node, op=fully_connected, inputs=(x, transposed[weight]), attrs=attrs)

    return replace(graph, nodes=[*map(as_layer, graph.nodes)])


def _folded_norms(network: Network, graph: Graph) -> Graph:
    """BatchNorm goes into the layer before it, or else keeps to its stored statistics."""
    producers, uses = graph.producers(), graph.uses()
    nodes = []
    for node in graph.nodes:
        if node.op is not batch_norm:
            nodes.append(node)
            continue
        layer = producers.get(node.inputs[0]) if uses[node.inputs[0]] == 1 else None
        if layer is not None and _can_fold(network, layer, node):
            nodes.append(_with_norm(network, layer, node))
        else:
            nodes.append(replace(node, attrs=node.attrs | {"use_global_stats": True}))
    return replace(graph, nodes=nodes).pruned()


def _can_fold(network: Network, layer: Node, norm: Node) -> bool:
    parameters = [network.weights.get(value) for value in (*layer.inputs[1:], *norm.inputs[1:])]
    if layer.op not in (convolution, fully_connected):
        return False
    is_float32 = all(array is not None and array.dtype == "float32" for array in parameters)
    return is_float32 and is_over_channels(norm, layer)


def _with_norm(network: Network, layer: Node, norm: Node) -> Node:
    x, weight, *bias = layer.inputs
    arrays = network.weights
    vectors = [arrays[value] for value in norm.inputs[1:]]
    scaled, shift = folded_parameters(
        layer, arrays[weight], arrays[bias[0]] if bias else None, vectors, norm.attrs
    )
    inputs = x, network.add(weight.name, scaled), network.add(bias_name(layer), shift)
    attrs = layer.attrs | {"no_bias": False}
    return replace(layer, inputs=inputs, attrs=attrs, outputs=norm.outputs)


def bias_name(layer: Node) -> str:
    """What a layer's bias is called, or would be if it had one."""
    weight, *bias = layer.inputs[1:]
    return bias[0].name if bias else f"{weight.name.removesuffix('weight')}bias"

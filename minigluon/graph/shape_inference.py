"""Shape and dtype inference for an untyped graph, from what is known of some of its inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from minigluon.core.errors import MXNetError
from minigluon.core.op import REQUIRED
from minigluon.core.types import FLOAT32, ArrayType, DType, Shape, as_dtype, floating
from minigluon.graph import sizes
from minigluon.graph.ir import Graph, Node, Value, sampled
from minigluon.graph.tracer import result_types


def infer_dtypes(graph: Graph, given: Mapping[Value, DType]) -> dict[Value, DType]:
    """Infer dtypes without shapes. An input gets that of the operands that it meets."""
    found, inputs = dict(given), set(graph.inputs)
    for node in graph.nodes:
        known = [found[value] for value in node.inputs if value in found]
        common = max(known, key=lambda dtype: dtype.kind == "f", default=FLOAT32)
        common = floating(common) if node.op.weights else common
        if known:
            found |= {v: common for v in node.inputs if v in inputs and v not in found}
        if all(value in found for value in node.inputs):
            found |= zip(node.outputs, _result_dtypes(node, found, common), strict=True)
        elif node.op.attrs.get("dtype") is REQUIRED:  # a cast
            found[node.output] = as_dtype(node.attrs["dtype"])
    return found


def _result_dtypes(node: Node, found: Mapping[Value, DType], common: DType) -> list[DType]:
    """Run the type rule on made-up shapes. If it refuses them, assume that the dtype is kept."""
    attrs = {name: sampled(value) for name, value in node.attrs.items()}
    try:
        types = [ArrayType((1, 1), found[value]) for value in node.inputs]
        return [kind.dtype for kind in result_types(node.op, types, attrs)]
    except (MXNetError, LookupError, ValueError):
        return [as_dtype(attrs.get("dtype"), common)] * len(node.outputs)


def infer_types(
    graph: Graph,
    shapes: Mapping[Value, Shape],
    dtypes: Mapping[Value, DType],
    alike: Collection[Node] = (),
) -> dict[Value, ArrayType]:
    """Infer the types of all values that these shapes settle, weights included.

    The inputs of each node of `alike` all have one shape.
    """
    usual = next((dtype for dtype in dtypes.values() if dtype.kind == "f"), FLOAT32)
    dtypes = dict.fromkeys(graph.inputs, usual) | infer_dtypes(graph, dtypes)
    types: dict[Value, Any] = {v: ArrayType(shape, dtypes[v]) for v, shape in shapes.items()}
    inputs = set(graph.inputs)
    for node in graph.nodes:
        try:
            for value, shape in _implied_shapes(node, types, node in alike):
                if value in inputs:
                    types.setdefault(value, ArrayType(shape, dtypes[value]))
            if all(value in types for value in node.reads()):
                attrs = {name: sizes.resolve(value, types) for name, value in node.attrs.items()}
                found = result_types(node.op, [types[value] for value in node.inputs], attrs)
                types |= zip(node.outputs, found, strict=True)
        except MXNetError as error:
            name_layer(error, node)
            raise
    return types


def _implied_shapes(
    node: Node, types: Mapping[Value, ArrayType], alike: bool
) -> list[tuple[Value, Shape]]:
    known = [types[value].shape for value in node.inputs if value in types]
    if alike and known:
        return [(value, known[0]) for value in node.inputs]
    if node.op.weights is None or node.inputs[0] not in types:
        return []
    attrs = {name: sampled(value) for name, value in node.attrs.items()}
    return list(zip(node.inputs[1:], node.op.weights(known[0], **attrs), strict=False))


def name_layer(error: MXNetError, node: Node) -> None:
    """Put the layer that a node came from in front of an error's message."""
    if node.scope:
        error.args = (f"layer '{node.scope}': {error.args[0]}",)

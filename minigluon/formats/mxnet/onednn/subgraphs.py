"""Making one `subgraph` node of several, taking it apart again, and describing it as MXNet does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from minigluon.formats.mxnet.onednn.nodes import subgraph
from minigluon.graph.edits import redirected, with_nodes
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.passes import register_pass
from minigluon.ops import activation, elementwise
from minigluon.ops.attention import batch_dot
from minigluon.ops.convolution import convolution
from minigluon.ops.linear import fully_connected
from minigluon.ops.normalization import batch_norm

_OPERATORS = {
    convolution: "_sg_onednn_conv",
    fully_connected: "_sg_onednn_fully_connected",
    batch_dot: "_sg_onednn_batch_dot",
}
# What MXNet's nodes can apply to their result, under the names that we write.
_NATIVE = (
    *(activation.relu, activation.sigmoid, activation.softrelu),
    *(activation.leaky_relu, activation.gelu),
)
_NATIVE_AFTER_DENSE = (elementwise.square, elementwise.sqrt, elementwise.absolute, elementwise.exp)


def grouped(nodes: Sequence[Node]) -> Node:
    """One node for a chain. Each use of a value from outside is an input of its own."""
    outer: dict[Value, Value] = {}  # by the body's inputs
    copies: list[Node] = []
    for node in nodes:
        inputs = [copies[-1].output] if copies else []
        for value in node.inputs[len(inputs) :]:
            inputs.append(Value(None, f"{value.name or 'input'}_{len(outer)}"))
            outer[inputs[-1]] = value
        copies.append(replace(node, inputs=tuple(inputs), outputs=(Value(),)))
    attrs = subgraph.attrs | {"body": Graph(list(outer), copies, [copies[-1].output])}
    return Node(subgraph, tuple(outer.values()), attrs, (nodes[-1].output,), nodes[0].scope)


def is_float_group(node: Node) -> bool:
    """Whether the node means no more than its parts, and they are a chain after a product."""
    if node.op is not subgraph or node.attrs["quantized"]:
        return False
    body: Graph = node.attrs["body"]
    links = [*(each.inputs[:1] for each in body.nodes[1:]), tuple(body.outputs)]
    return links == [each.outputs for each in body.nodes] and body.nodes[0].op in _OPERATORS


def parts(group: Node) -> list[Node]:
    """The inverse of `grouped`: nodes from the group's inputs to its result."""
    body: Graph = group.attrs["body"]
    renaming = {value: Value() for value in body.producers()}
    renaming |= zip([*body.inputs, *body.outputs], [*group.inputs, *group.outputs], strict=True)
    return [
        replace(redirected(node, renaming), outputs=tuple(renaming[v] for v in node.outputs))
        for node in body.nodes
    ]


def describe(group: Node) -> tuple[str, str, dict[str, str]]:
    """MXNet's operator for a group, the stem of its name, and its attributes."""
    body: Graph = group.attrs["body"]
    layer, *others = body.nodes
    operator, is_dense = _OPERATORS[layer.op], layer.op is fully_connected
    if layer.op is batch_dot:
        return operator, "sg_dnnl_batch_dot", {k: str(value) for k, value in layer.attrs.items()}
    words: dict[str, str] = {}  # of the name, by flag
    shared = []
    for node in others:
        if node.op is batch_norm:
            words["with_bn"] = "bn"
        elif node.op is elementwise.add:
            words["with_sum"] = "add"
            shared = ["dedup_sum"] * (layer.inputs[0] in node.inputs)
        elif is_dense:
            words["with_eltwise"] = "eltwise"
        else:
            words["with_postsum_act" if "with_sum" in words else "with_act"] = "act"
    flags = dict.fromkeys([*words, *shared], "True" if is_dense else "true")
    return operator, "_".join([operator[1:], *words.values()]), flags


def native_parts(group: Node) -> list[Node]:
    """A group of what MXNet's node can run, then the rest, which it would silently leave out."""
    nodes = parts(group)
    is_dense, count = nodes[0].op is fully_connected, 1
    for node in nodes[1:]:
        is_last = node.op in (*_NATIVE, *_NATIVE_AFTER_DENSE * is_dense)
        is_last |= node.op is elementwise.clip and node.attrs["a_min"] == 0
        is_inner = node.op is elementwise.add or (node.op is batch_norm and node.attrs["axis"] == 1)
        count += is_last or (is_inner and not is_dense)
        if is_dense or not is_inner:
            break
    if count == len(nodes):
        return [group]
    return [replace(grouped(nodes[:count]), scope=group.scope), *nodes[count:]]


@register_pass("dedup_subgraph", automatic=True, descriptive=True)
def dedup_subgraph(graph: Graph) -> Graph:
    """Give each fused node a value once, however many of its parts read it."""
    nodes = [_deduplicated(node) if is_float_group(node) else node for node in graph.nodes]
    return with_nodes(graph, nodes, {})


def _deduplicated(group: Node) -> Node:
    body: Graph = group.attrs["body"]
    first: dict[Value, Value] = {}
    pairs = zip(group.inputs, body.inputs, strict=True)
    renaming = {inner: first.setdefault(outer, inner) for outer, inner in pairs}
    if len(first) == len(group.inputs) or body.nodes[0].op is batch_dot:  # MXNet's needs both
        return group
    body = Graph(list(first.values()), [redirected(n, renaming) for n in body.nodes], body.outputs)
    return replace(group, inputs=tuple(first), attrs=group.attrs | {"body": body})

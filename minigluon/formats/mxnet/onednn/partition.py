"""Fused layers under MXNet's names: making and describing groups, their passes and backends."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from minigluon.core.op import AnyOp, Trait
from minigluon.core.registry import OPS
from minigluon.core.types import FLOAT32, as_tuple
from minigluon.formats.mxnet.onednn.nodes import FUSED_LAYERS, subgraph
from minigluon.graph.edits import redirected, with_nodes
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.passes import is_over_channels, register_backend, register_pass
from minigluon.ops import activation, elementwise, shape
from minigluon.ops.attention import batch_dot
from minigluon.ops.convolution import convolution
from minigluon.ops.linear import fully_connected
from minigluon.ops.normalization import batch_norm
from minigluon.ops.random import dropout

# Those that stand for several nodes, and have their name as their scope.
FUSED = (
    subgraph,
    *(OPS[x] for x in ("batch_norm_with_relu", "attention_scores", "attended_values")),
)
_, _NORM_AND_RELU, _SCORES, _ATTENDED = FUSED


# Groups: one `subgraph` node for a chain


_OPERATORS = {op: name for name, op in FUSED_LAYERS.items() if name.startswith("_sg_onednn_")}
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


# Finding the chains


class Edges:
    """Walks along a graph, but only over values that one node reads and nothing else needs."""

    def __init__(self, graph: Graph) -> None:
        self._uses = graph.uses()
        # A size in an attribute is that of an outer value, which a body cannot name.
        nodes = [node for node in graph.nodes if len([*node.reads()]) == len(node.inputs)]
        nodes = [n for n in nodes if not n.output.known_type or n.output.type.dtype == FLOAT32]
        self.free = set(nodes)  # those that no group has taken
        self._readers = {value: node for node in nodes for value in node.inputs}
        self._producers = graph.producers()

    def after(self, node: Node) -> Node | None:
        return self._sole(node.output, self._readers)

    def before(self, node: Node, position: int = 0) -> Node | None:
        return self._sole(node.inputs[position], self._producers)

    def _sole(self, value: Value, ends: dict[Value, Node]) -> Node | None:
        node = ends.get(value)
        return node if self._uses[value] == 1 and node in self.free else None


Finder = Callable[[Node, Edges], Node | None]


def _fusing(name: str, head: AnyOp) -> Callable[[Finder], Finder]:
    """Decorator that registers the pass for a function from a node of `head` to a fused one."""

    def register(find: Finder) -> Finder:
        def fuse(graph: Graph) -> Graph:
            edges, taken = Edges(graph), {node.scope for node in graph.nodes}
            counters: dict[AnyOp, Iterator[int]] = defaultdict(itertools.count)
            replacements: dict[Value, Node] = {}
            for node in graph.nodes:
                if node.op is head and node in edges.free and (fused := find(node, edges)):
                    names = (f"{_stem(fused)}_{number}" for number in counters[fused.op])
                    fused.scope = next(x for x in names if x not in taken)
                    replacements[fused.output] = fused
            nodes = [replacements.get(node.output, node) for node in graph.nodes]
            return with_nodes(graph, nodes, {}).pruned()

        register_pass(name, automatic=True, descriptive=True)(fuse)
        return find

    return register


def _stem(fused: Node) -> str:
    if fused.op is subgraph:
        return describe(fused)[1]
    return "sg_onednn_batch_norm_relu" if fused.op is _NORM_AND_RELU else fused.op.spellings[0].name


@_fusing("fuse_batch_dot", batch_dot)
def _alone(product: Node, edges: Edges) -> Node:
    return grouped([product])


@_fusing("fuse_dense", fully_connected)
@_fusing("fuse_convolution", convolution)
def _layer(layer: Node, edges: Edges) -> Node:
    return grouped(_chain(layer, edges))


def _chain(layer: Node, edges: Edges) -> list[Node]:
    """The layer, perhaps BatchNorm, perhaps a residual sum, and functions of one element."""
    nodes = [layer]
    while node := edges.after(nodes[-1]):
        value, ops = nodes[-1].output, {each.op for each in nodes[1:]}
        if node.op is batch_norm:
            fits = not ops and node.inputs[0] is value and is_over_channels(node, layer)
        elif node.op is elementwise.add:
            # As in MXNet, an activated convolution is left to be the addend of another.
            fits = elementwise.add not in ops and _has_alike_inputs(node)
            fits &= layer.op is fully_connected or ops <= {batch_norm}
        else:
            fits = Trait.POINTWISE in node.op.traits or node.op is dropout
            fits &= len(node.inputs) == 1
        if not fits:
            break
        edges.free.remove(node)
        nodes.append(node if node.inputs[0] is value else replace(node, inputs=node.inputs[::-1]))
    return nodes


def _has_alike_inputs(node: Node) -> bool:
    """Without types, a sum that broadcasts cannot be told from a residual one."""
    first, second = (value.known_type for value in node.inputs)
    return first is None or second is None or first == second


@_fusing("fuse_batch_norm_relu", batch_norm)
def _batch_norm_relu(norm: Node, edges: Edges) -> Node | None:
    relu = edges.after(norm)
    if relu is None or relu.op is not activation.relu:
        return None
    return Node(_NORM_AND_RELU, norm.inputs, norm.attrs, relu.outputs)


# Attention, on one projection of shape (batch, time, 3 × heads × depth)


@_fusing("fuse_attention", batch_dot)
def _self_attention(product: Node, edges: Edges) -> Node | None:
    right = _heads(product, 1, edges)
    if right is None or product.attrs["transpose_a"]:
        return None
    split, cut = right
    attrs = _SCORES.attrs | {"heads": _new_shape(cut)[2]}
    if product.attrs["transpose_b"]:
        left = _heads(product, 0, edges)
        if left is None or (left[1].inputs[0], cut.inputs[0]) != split.outputs[:2]:
            return None
        fused = Node(_SCORES, split.inputs, attrs, product.outputs)
        return fused if left[1].attrs == cut.attrs else None
    swap = edges.after(product)
    if swap is None or not _swaps_time_and_heads(swap) or not (merge := edges.after(swap)):
        return None
    fused = Node(_ATTENDED, (product.inputs[0], *split.inputs), attrs, merge.outputs)
    return (
        fused if cut.inputs[0] is split.outputs[2] and _new_shape(merge) == (-2, -2, -1) else None
    )


def _heads(product: Node, position: int, edges: Edges) -> tuple[Node, Node] | None:
    """The split in three and the cut into heads behind an operand that has its heads first."""
    swap = edges.before(product, position)
    if swap is None or not _swaps_time_and_heads(swap) or not (cut := edges.before(swap)):
        return None
    split, sizes = edges.before(cut), _new_shape(cut)
    if split is None or split.op is not shape.split or len(sizes) != 4:
        return None
    is_thirds = split.attrs["sections"] == 3 and split.attrs["axis"] in (-1, 2)
    is_heads = sizes == (-2, -2, sizes[2], -1) and sizes[2] > 0
    return (split, cut) if is_thirds and is_heads else None


def _new_shape(node: Node) -> tuple[Any, ...]:
    is_plain = node.op is shape.reshape and not node.attrs["reverse"]
    return as_tuple(node.attrs["newshape"]) if is_plain else ()


def _swaps_time_and_heads(node: Node) -> bool:
    if node.op is shape.swapaxes:
        return set(node.attrs.values()) == {1, 2}
    return node.op is shape.transpose and node.attrs["axes"] == (0, 2, 1, 3)


_PRODUCTS = ("fuse_convolution", "fuse_dense", "fuse_attention", "fuse_batch_dot")
for _library in ("ONEDNN", "MKLDNN"):
    register_backend(_library, ["constant_folding", *_PRODUCTS, "fuse_batch_norm_relu"])
    register_backend(f"{_library}_QUANTIZE", ["constant_folding", *_PRODUCTS])

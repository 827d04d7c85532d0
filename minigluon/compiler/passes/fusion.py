"""Grouping nodes into kernels, so that values between them stay in registers."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.primitives import COMBINERS, fused
from minigluon.core.op import Trait
from minigluon.core.types import Shape
from minigluon.graph.ir import Graph, Node, Value

_MOST_NODES = 48  # bounds a kernel's compile time and the addresses that it keeps


@dataclass(eq=False)
class _Group:
    """Nodes that run where the last of them stood."""

    position: int
    nodes: list[Node] = field(default_factory=list)  # the last first
    anchor: Node | None = None  # a product or a reduction, whose loops the others run in
    shapes: dict[Node, Shape | None] = field(default_factory=dict)  # in which each loads its inputs


def _loop_shape(node: Node, device: Capabilities) -> Shape | None:
    """The shape that a kernel for this node walks, or None if there is no such kernel."""
    operands, result = [value.type for value in node.inputs], node.output.type
    if not all(kind.size for kind in (*operands, result)):
        return None
    if node.op in COMBINERS:
        dtype = operands[0].dtype
        usable = dtype == result.dtype and device.can_emit(COMBINERS[node.op], [dtype] * 2, dtype)
        return operands[0].shape if usable else None
    usable = Trait.GEMM in node.op.traits or device.is_fusible(node)
    return result.shape if usable else None


def fuse(graph: Graph, device: Capabilities) -> Graph:
    """From the last node back, each joins the earliest kernel that uses it, if it fits there.

    A node only ever moves later, and never past a use, so the order stays valid.
    """
    users: dict[Value, list[tuple[_Group, Node]]] = defaultdict(list)
    groups: list[_Group] = []
    after_products = _after_products(graph, device)
    for position, node in reversed(list(enumerate(graph.nodes))):
        shape, uses = _loop_shape(node, device), users[node.output]
        group = min((group for group, _ in uses), key=lambda group: group.position, default=None)
        if group is None or not _fits(
            node, shape, group, uses, node.output in after_products, device.most_taps
        ):
            group = _Group(position)
            groups.append(group)
        group.nodes.append(node)
        group.shapes[node] = shape
        if Trait.GEMM in node.op.traits or node.op in COMBINERS:
            group.anchor = node
        for value in node.inputs:
            users[value].append((group, node))

    results = set(graph.outputs)

    def as_node(group: _Group) -> Node:
        nodes = group.nodes[::-1]
        if group.shapes[nodes[0]] is None:
            return nodes[0]
        made = dict.fromkeys(node.output for node in nodes)
        inputs = dict.fromkeys(
            value for node in nodes for value in node.inputs if value not in made
        )
        outputs = [
            v for v in made if v in results or any(user is not group for user, _ in users[v])
        ]
        body = Graph(list(inputs), nodes, outputs)
        return Node(
            fused, tuple(inputs), {"body": body}, tuple(outputs), (group.anchor or nodes[0]).scope
        )

    return Graph(graph.inputs, [as_node(group) for group in reversed(groups)], graph.outputs)


def _after_products(graph: Graph, device: Capabilities) -> set[Value]:
    """The values that a product's output stage could make."""
    found: set[Value] = set()
    for node in graph.nodes:
        shape = node.output.type.shape
        follows = any(value in found and value.type.shape == shape for value in node.inputs)
        if Trait.GEMM in node.op.traits or (
            follows and node.op not in COMBINERS and _loop_shape(node, device)
        ):
            found.add(node.output)
    return found


def _fits(
    node: Node,
    shape: Shape | None,
    group: _Group,
    uses: list[tuple[_Group, Node]],
    after_product: bool,
    most_taps: int,
) -> bool:
    readers = [reader for user, reader in uses if user is group]
    is_stored = len(readers) < len(uses)
    if after_product and is_stored and group.anchor and group.anchor.op in COMBINERS:
        return False  # then it had better be the product that stores it
    # A product reads its operands from memory, many times each.
    if shape is None or any(
        Trait.GEMM in reader.op.traits or group.shapes[reader] != node.output.type.shape
        for reader in readers
    ):
        return False
    if node.op in COMBINERS:  # only a short one has a kernel with stages after it
        return not group.anchor and 1 < math.prod(shape) // node.output.type.size <= most_taps
    return not group.anchor if Trait.GEMM in node.op.traits else len(group.nodes) < _MOST_NODES

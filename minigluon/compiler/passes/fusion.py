"""Operator fusion: groups nodes into kernels, so that values between them stay in registers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.primitives import COMBINERS, fused
from minigluon.core.op import Trait
from minigluon.core.sizes import is_static, same
from minigluon.core.types import Shape
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.reduction import reduced_count

_MOST_NODES = 48  # bounds a kernel's compile time and the addresses that it keeps


@dataclass(eq=False)
class _Group:
    """The nodes of one kernel, which runs where the last of them stood."""

    position: int
    nodes: list[Node] = field(default_factory=list)  # the last first
    anchor: Node | None = None  # a GEMM or a reduction, whose loops the others run in
    shapes: dict[Node, Shape | None] = field(default_factory=dict)  # in which each loads its inputs


def _iteration_shape(node: Node, device: Capabilities) -> Shape | None:
    """The shape that a kernel for this node loops over, or None if there is no such kernel."""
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
    """Fuse each node, from the last back, into the earliest kernel that uses it, if it fits.

    A node only ever moves later, and never past a use, so the order stays valid.
    """
    users: dict[Value, list[tuple[_Group, Node]]] = defaultdict(list)
    groups: list[_Group] = []
    epilogue_values = _epilogue_values(graph, device)
    for position, node in reversed(list(enumerate(graph.nodes))):
        shape, uses = _iteration_shape(node, device), users[node.output]
        group = min((group for group, _ in uses), key=lambda group: group.position, default=None)
        if group is None or not _can_join(
            node, shape, group, uses, node.output in epilogue_values, device.most_taps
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
        inputs = dict.fromkeys(v for node in nodes for v in node.inputs if v not in made)
        outputs = [
            v for v in made if v in results or any(user is not group for user, _ in users[v])
        ]
        body = Graph(list(inputs), nodes, outputs)
        return Node(
            fused, tuple(inputs), {"body": body}, tuple(outputs), (group.anchor or nodes[0]).scope
        )

    return Graph(graph.inputs, [as_node(group) for group in reversed(groups)], graph.outputs)


def _epilogue_values(graph: Graph, device: Capabilities) -> set[Value]:
    """The values that a GEMM or its epilogue could compute."""
    found: set[Value] = set()
    for node in graph.nodes:
        shape = node.output.type.shape
        follows = any(value in found and same(value.type.shape, shape) for value in node.inputs)
        if Trait.GEMM in node.op.traits or (
            follows and node.op not in COMBINERS and _iteration_shape(node, device)
        ):
            found.add(node.output)
    return found


def _can_join(
    node: Node,
    shape: Shape | None,
    group: _Group,
    uses: list[tuple[_Group, Node]],
    in_epilogue: bool,
    most_taps: int,
) -> bool:
    readers = [reader for user, reader in uses if user is group]
    is_stored = len(readers) < len(uses)
    if in_epilogue and is_stored and group.anchor and group.anchor.op in COMBINERS:
        return False  # the GEMM's epilogue had better store it
    # A GEMM reads its operands from memory, many times each.
    if shape is None or any(
        Trait.GEMM in reader.op.traits or not same(group.shapes[reader], node.output.type.shape)
        for reader in readers
    ):
        return False
    if node.op in COMBINERS:  # only a short one has a kernel with an epilogue
        taps = reduced_count(shape, node.attrs["axis"])
        return not group.anchor and is_static(taps) and 1 < taps <= most_taps
    return not group.anchor if Trait.GEMM in node.op.traits else len(group.nodes) < _MOST_NODES

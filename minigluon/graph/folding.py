"""Constant folding. What follows from weights is not its business: see `constants`."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.state import modes
from minigluon.graph.edits import with_bodies, with_nodes
from minigluon.graph.ir import Graph, Node, Value, measured
from minigluon.graph.passes import register_pass
from minigluon.graph.tracer import result_types
from minigluon.ops.creation import declared_type, full
from minigluon.ops.pointwise import pointwise


@register_pass("constant_folding", automatic=True)
def constant_folding(graph: Graph) -> Graph:
    """Work out views and elementwise functions of arrays that are filled with one number."""
    filled: dict[Value, Node] = {}
    nodes = []
    for original in graph.nodes:
        node = _folded(original, filled) or with_bodies(original, constant_folding)
        if node.op is full and not _follows_sizes(node):
            filled[node.output] = node
        nodes.append(node)
    return with_nodes(graph, nodes, {}).pruned()


def _follows_sizes(node: Node) -> bool:
    return any(measured(tuple(node.attrs.values())))


def _folded(node: Node, filled: dict[Value, Node]) -> Node | None:
    if not node.inputs or not all(value in filled for value in node.inputs):
        return None
    is_view = node.op.view and node.op.outputs is None and len(node.inputs) == 1
    if not (is_view or node.op in pointwise()) or _follows_sizes(node):
        return None
    sources = [filled[value].attrs for value in node.inputs]
    (kind,) = result_types(node.op, [declared_type(**attrs) for attrs in sources], node.attrs)
    with modes(trace=None, recording=False, training=False), onp.errstate(all="ignore"):
        numbers: Any = [full(**attrs | {"shape": ()}) for attrs in sources]
        number = numbers[0] if is_view else node.op(*numbers, **node.attrs)
    attrs = {"shape": kind.shape, "value": number._data.item(), "dtype": kind.dtype.name}
    return Node(full, (), attrs, node.outputs, node.scope)

"""Constant analysis: what depends only on the weights, and what on the data."""

from __future__ import annotations

from collections.abc import Collection

from minigluon.core.sizes import hint
from minigluon.graph.ir import Graph, Node, Value


def constant_values(
    graph: Graph, fixed: Collection[Value], at_any_size: bool = False
) -> set[Value]:
    """Return the fixed inputs, and all values computed from them alone.

    Those that follow a symbolic size count too, unless they must be constant `at_any_size`.
    """
    found = set(fixed)
    for node in graph.nodes:
        is_constant = node.op.pure and not node.bodies and found.issuperset(node.reads())
        if is_constant and not (at_any_size and hint(node.attrs) is not node.attrs):
            found.update(node.outputs)
    return found


def split_constants(
    graph: Graph, fixed: Collection[Value], at_any_size: bool = False
) -> tuple[Graph, Graph]:
    """Split a graph in two: one computes the constants, one takes them after the other inputs.

    Views of constants stay in the second graph, where they are free and keep their strides.
    """
    constant = constant_values(graph, fixed, at_any_size)
    needed = dict.fromkeys(graph.roots())
    main: list[Node] = []
    for node in reversed(graph.nodes):
        if node.output not in constant or (node.op.view and node.output in needed):
            main.append(node)
            needed.update(dict.fromkeys(node.reads()))
            needed.pop(node.output, None)
    frontier = [value for value in reversed(needed) if value in constant]
    weights = [value for value in graph.inputs if value in constant]
    data = [value for value in graph.inputs if value not in constant]
    return (
        Graph(weights, graph.nodes, frontier).pruned(keep_effects=False),
        Graph([*data, *frontier], main[::-1], graph.outputs, graph.guards),
    )

"""The interpreter: calls a graph's operators one by one, which inside a trace inlines the graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from minigluon.core.array import ndarray
from minigluon.core.op import Attrs, Op
from minigluon.graph import sizes
from minigluon.graph.ir import Graph, Guard, Node, Value, measured

Environment = Mapping[Value, ndarray]
NodeResult = ndarray | Sequence[ndarray]


def run_node(node: Node, arrays: Environment) -> NodeResult:
    op: Op[NodeResult] = node.op
    return op(*(arrays[value] for value in node.inputs), **resolved_attrs(node, arrays))


def resolved_attrs(node: Node, arrays: Environment) -> Attrs:
    return {name: sizes.resolve(value, arrays) for name, value in node.attrs.items()}


def interpret(
    graph: Graph,
    inputs: Sequence[ndarray],
    visit: Callable[[Node, Environment], NodeResult] = run_node,
) -> list[ndarray]:
    """Run a graph and return its outputs. `visit` computes a node from the arrays so far."""
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    due: dict[Node | None, list[Guard]] = defaultdict(list)
    if graph.guards:  # each is checked as soon as it can be, ahead of errors that would follow
        made = {value: index for index, node in enumerate(graph.nodes) for value in node.outputs}
        for guard in graph.guards:
            last = max((made.get(value, -1) for value in measured(guard.expr)), default=-1)
            due[graph.nodes[last] if last >= 0 else None].append(guard)
    for node in (None, *graph.nodes):
        if node is not None:
            arrays.update(zip(node.outputs, node.op.results(visit(node, arrays)), strict=True))
        for guard in due.get(node, ()):
            sizes.check(guard, arrays)
    return [arrays[value] for value in graph.outputs]

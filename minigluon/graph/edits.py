"""Graph edits that need no retracing, and so are cheap and work without types."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from minigluon.core.expressions import Expr
from minigluon.core.op import AnyOp
from minigluon.graph.ir import Graph, Guard, Node, Value, map_dimensions

Renaming = Mapping[Value, Value]


def new_node(op: AnyOp, inputs: Iterable[Value], scope: str, /, **attrs: Any) -> Node:
    """A node with new, untyped results. Attributes that are left out get their defaults."""
    attrs = op.attrs | attrs
    outputs = tuple(Value() for _ in range(op.count_outputs(attrs)))
    return Node(op, tuple(inputs), attrs, outputs, scope)


def moved(attribute: Any, renaming: Renaming) -> Any:
    """Substitute the values that an attribute's size expressions measure."""
    return map_dimensions(lambda each: each.of(renaming.get(each.value, each.value)), attribute)


def moved_guards(guards: Iterable[Guard], renaming: Renaming) -> list[Guard]:
    """Substitute the values that guards measure, and drop those that then always hold."""
    pairs = ((moved(guard.expr, renaming), guard.source) for guard in guards)
    return [Guard(expr, source) for expr, source in pairs if type(expr) is Expr]


def redirected(node: Node, renaming: Renaming) -> Node:
    """Substitute the values that a node reads. If none changes, return the same node."""
    if not renaming or not any(value in renaming for value in node.reads()):
        return node
    attrs = {name: moved(value, renaming) for name, value in node.attrs.items()}
    return replace(node, inputs=tuple([renaming.get(x, x) for x in node.inputs]), attrs=attrs)


def with_nodes(graph: Graph, nodes: list[Node], renaming: Renaming) -> Graph:
    """The graph with other nodes, and with its outputs and guards following `renaming`."""
    guards = moved_guards(graph.guards, renaming)
    outputs = [renaming.get(value, value) for value in graph.outputs]
    return Graph(list(graph.inputs), nodes, outputs, guards, symbols=graph.symbols)


def renamed(graph: Graph, renaming: Renaming) -> Graph:
    """Substitute the values that the graph's nodes, outputs and guards read."""
    return with_nodes(graph, [redirected(node, renaming) for node in graph.nodes], renaming)


def with_bodies(node: Node, transform: Callable[[Graph], Graph]) -> Node:
    """The node with `transform` applied to each graph that it holds."""
    bodies = {name: transform(body) for name, body in node.bodies.items()}
    return replace(node, attrs=node.attrs | bodies) if bodies else node


def all_nodes(graph: Graph, inside: Container[AnyOp] | None = None) -> Iterator[Node]:
    """The graph's nodes, and those of the bodies in it: of all, or of the operators `inside`."""
    for node in graph.nodes:
        yield node
        for body in node.bodies.values() if inside is None or node.op in inside else ():
            yield from all_nodes(body, inside)


def bypassed(graph: Graph, is_identity: Callable[[Node], bool]) -> Graph:
    """Remove the chosen nodes, in bodies too. Their readers get their first input instead."""
    renaming: dict[Value, Value] = {}
    nodes = []
    for original in graph.nodes:
        node = redirected(original, renaming)
        if is_identity(node):
            renaming[node.output] = node.inputs[0]
        else:
            nodes.append(with_bodies(node, lambda body: bypassed(body, is_identity)))
    return with_nodes(graph, nodes, renaming)

"""Specialization: restating a graph with other sizes for its symbols."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from minigluon.core.sizes import ShapeEnv, substitution
from minigluon.graph.ir import Graph, Node, Value


def specialized(graph: Graph, sizes: Sequence[int]) -> Graph:
    """Put a size in the place of each symbol. The result lists no symbols of its own."""
    if not graph.symbols:
        return graph
    restate, copies = substitution(graph.symbols, sizes), dict[Value, Value]()

    def values(old: Sequence[Value]) -> list[Value]:
        copies.update({x: Value(restate(x.type), x.name) for x in old if x not in copies})
        return [copies[x] for x in old]

    def attribute(old: Any) -> Any:
        return copied(old) if isinstance(old, Graph) else restate(old)

    def node(old: Node) -> Node:
        attrs = {name: attribute(each) for name, each in old.attrs.items()}
        return Node(old.op, (*values(old.inputs),), attrs, (*values(old.outputs),), old.scope)

    def copied(old: Graph) -> Graph:
        return Graph(values(old.inputs), [*map(node, old.nodes)], values(old.outputs))

    return copied(graph)


def at_samples(graph: Graph) -> Graph:
    """Specialize a graph to the sizes at which it was traced."""
    return specialized(graph, [symbol.sample for symbol in graph.symbols])


def resampled(graph: Graph, sizes: Sequence[int]) -> tuple[ShapeEnv, Graph]:
    """Give a graph new symbols whose samples are `sizes`, in an environment without guards."""
    env = ShapeEnv()
    return env, replace(specialized(graph, [*map(env.symbol, sizes)]), symbols=(*env.symbols,))

"""A graph with its weights at hand, which is the form that conversion works on.

A weight is no input here. Any node may read it, however deep in loops and branches, so passes
add and drop weights freely. None of them needs shapes, so symbols convert without data.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.op import Arrays, Op
from minigluon.core.state import modes, state
from minigluon.formats.mxnet.model import Model
from minigluon.graph import sizes
from minigluon.graph.control_flow.branch import cond
from minigluon.graph.control_flow.loop import scan
from minigluon.graph.edits import all_nodes, new_node, redirected, renamed, with_bodies, with_nodes
from minigluon.graph.interpreter import interpret, run_node
from minigluon.graph.ir import Graph, Node, Value, measured

CONTROL_FLOW = (cond, scan)
Watcher = Callable[[ndarray], None]


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """The graph, and the bodies of its loops and branches."""
    yield graph
    for node in graph.nodes:
        for body in node.bodies.values() if node.op in CONTROL_FLOW else ():
            yield from graphs_in(body)


def nodes_in(graph: Graph) -> Iterator[Node]:
    """The nodes that conversion can reach: those in other kinds of body are left out."""
    return all_nodes(graph, inside=CONTROL_FLOW)


def everywhere(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """`transform` applied to the graph, then to the bodies in the result."""
    graph = transform(graph)
    nodes = [
        with_bodies(node, lambda body: everywhere(body, transform))
        if node.op in CONTROL_FLOW
        else node
        for node in graph.nodes
    ]
    return replace(graph, nodes=nodes)


def unused(name: str, taken: Container[str]) -> str:
    """`name`, with a number after it if it is taken."""
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name}#{number}"
    return candidate


@dataclass
class Network:
    graph: Graph  # its inputs are the data
    weights: dict[Value, ndarray]

    @staticmethod
    def of(graph: Graph, arrays: Mapping[str, ndarray]) -> Network:
        """With copies of the named inputs' arrays, and all that follows from them computed."""
        weights = {v: arrays[v.name].detach().copy() for v in graph.inputs if v.name in arrays}
        network = Network(graph, weights)
        data = [value for value in graph.inputs if value not in weights]
        network.graph = everywhere(replace(graph, inputs=data), network._folded)
        return network

    def add(self, name: str, array: ndarray) -> Value:
        value = Value(array.type, name)
        self.weights[value] = array
        return value

    def drop_unused(self) -> None:
        self.weights = {value: self.weights[value] for value in self._used([self.graph])}

    def _measures_weights(self, attribute: Any) -> bool:
        values = set(measured(attribute))
        return bool(values) and values <= self.weights.keys()

    def _folded(self, graph: Graph) -> Graph:
        nodes, renaming = [], dict[Value, Value]()
        for original in graph.nodes:
            node = redirected(original, renaming)
            settled = {
                name: sizes.resolve(value, self.weights)
                for name, value in node.attrs.items()
                if self._measures_weights(value)
            }
            node = replace(node, attrs=node.attrs | settled)
            repeatable = node.op.pure and not node.op.in_training and not node.bodies
            if repeatable and node.inputs and self.weights.keys() >= set(node.reads()):
                with modes(reference=True):
                    results = node.op.results(run_node(node, self.weights))
                for value, array in zip(node.outputs, results, strict=True):
                    renaming[value] = self.add(node.inputs[0].name, array)
            else:
                nodes.append(self._opened(node) if node.op in CONTROL_FLOW else node)
        graph = with_nodes(graph, nodes, renaming)
        guards = [guard for guard in graph.guards if not self._measures_weights(guard.expr)]
        return replace(graph, guards=guards)

    def _opened(self, node: Node) -> Node:
        """The last inputs of a loop or branch are those of its bodies, which keep them fixed."""
        first = 1 if node.op is cond else 2 + node.attrs["states"] + node.attrs["sequences"]
        passed = node.inputs[first:]

        def opened(body: Graph) -> Graph:
            pairs = zip(body.inputs[::-1], passed[::-1], strict=False)
            renaming = {inner: outer for inner, outer in pairs if outer in self.weights}
            inputs = [value for value in body.inputs if value not in renaming]
            return replace(renamed(body, renaming), inputs=inputs)

        kept = [value for value in passed if value not in self.weights]
        return replace(with_bodies(node, opened), inputs=(*node.inputs[:first], *kept))

    def closed(self) -> tuple[Graph, dict[Value, Value]]:
        """An ordinary graph, and for each weight in use the input that it has become."""
        weights = self._used([self.graph])
        graph = self._closed(self.graph, weights)
        taken = {value.name for value in self.graph.inputs}
        inputs = dict(zip(weights, graph.inputs[len(self.graph.inputs) :], strict=True))
        for weight, value in inputs.items():
            value.name, value.known_type = unused(weight.name, taken), self.weights[weight].type
            taken.add(value.name)
        return graph, inputs

    def as_model(self, original: Model) -> tuple[Model, dict[str, ndarray]]:
        """`original` with the closed graph, in which no weight trains, and the weights by name."""
        graph, inputs = self.closed()
        arrays = {value.name: self.weights[weight] for weight, value in inputs.items()}
        return replace(original, graph=graph, frozen=set(arrays)), arrays

    def _used(self, graphs: Sequence[Graph]) -> list[Value]:
        read = (value for graph in graphs for part in graphs_in(graph) for value in part.uses())
        return list(dict.fromkeys(value for value in read if value in self.weights))

    def _closed(self, graph: Graph, weights: Sequence[Value]) -> Graph:
        def closed(node: Node) -> Node:
            own = self._used(list(node.bodies.values()))
            node = with_bodies(node, lambda body: self._closed(body, own))
            return replace(node, inputs=(*node.inputs, *own))

        nodes = [closed(node) if node.op in CONTROL_FLOW else node for node in graph.nodes]
        fresh = {weight: Value() for weight in weights}
        return renamed(replace(graph, inputs=[*graph.inputs, *fresh.values()], nodes=nodes), fresh)

    def runner(
        self, watchers: Sequence[tuple[Value, Watcher]] = ()
    ) -> Callable[[Sequence[ndarray]], list[ndarray]]:
        """The network as an eager function that shows each watcher its value whenever it is made.

        A value is freed after its last use.
        """
        taps: dict[Value, list[Node]] = {}
        for value, watcher in watchers:
            taps.setdefault(value, []).append(new_node(_watch, [value], "", watcher=watcher))

        def tapped(graph: Graph) -> Graph:
            nodes = [tap for value in graph.inputs for tap in taps.get(value, ())]
            for node in graph.nodes:
                nodes += [node, *(tap for value in node.outputs for tap in taps.get(value, ()))]
            return replace(graph, nodes=nodes)

        graph, inputs = Network(everywhere(self.graph, tapped), self.weights).closed()
        last_reader = {value: node for node in graph.nodes for value in node.reads()}
        roots = set(graph.roots())

        def visit(node: Node, arrays: Any) -> Any:
            result = run_node(node, arrays)
            for value in set(node.reads()) - roots:
                if last_reader[value] is node:
                    del arrays[value]
            return result

        def run(data: Sequence[ndarray]) -> list[ndarray]:
            with modes(recording=False, training=False):
                return interpret(
                    graph, [*data, *(self.weights[weight] for weight in inputs)], visit
                )

        return run


def _show(x: ndarray, watcher: Watcher) -> tuple[()]:
    if state.trace is None and x.size:  # a loop of no steps traces its body, to learn its types
        watcher(x)
    return ()


_watch = Op[Arrays](
    "watch", attrs={"watcher": None}, formula=_show, outputs=lambda watcher: 0, in_files=False
)

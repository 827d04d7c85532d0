"""Graphs in which a size depends on the data, as that of `x[mask]` does.

Such a size is a symbol like any other, whose value is known once its operator has run. So the graph
is cut there, into segments that are compiled, and guards are checked between them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from minigluon.compiler.function import (
    Compile,
    GraphFunction,
    Invocation,
    apply_writes,
    check_writes,
)
from minigluon.compiler.variants import Pattern, Shapes, Sizes
from minigluon.core import random
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.sizes import hint, is_static, substitution
from minigluon.core.state import modes
from minigluon.core.types import ArrayType
from minigluon.graph.edits import all_nodes
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.specialization import at_samples
from minigluon.graph.tracer import COUNTER, NeedsEagerRun, Trace, as_counter


class OtherSizes(Exception):
    """The data gave sizes that the graph does not serve. The call has had no effect so far."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes  # of the arguments, and of the results that gave them


class Measure:
    """A trace's `measure`: it runs the graph so far on the call's own `arguments`, in NumPy."""

    def __init__(self, pattern: Pattern, arguments: Sequence[ndarray]) -> None:
        self._pattern, self._arguments = pattern, arguments
        self._arrays: dict[Value, ndarray] = {}
        self._done = 0  # nodes

    def __call__(
        self, trace: Trace, op: AnyOp, inputs: Sequence[Value], attrs: Attrs
    ) -> list[ArrayType]:
        with modes(trace=None, reference=True, recording=False, training=False):
            self._catch_up(trace)
            arrays = [self._arrays[value] for value in inputs]
            results = op.results(op(*arrays, **hint(attrs)))
        # An axis stays static if the type rule gives it the size of a static one.
        guesses = op.result_types([array.type for array in arrays], hint(attrs))
        sizes = [size for value in inputs for size in value.type.shape]
        static = {*filter(is_static, sizes)} - {hint(size) for size in sizes if not is_static(size)}
        varying = [
            (number, axis)
            for number, (result, guess) in enumerate(zip(results, guesses, strict=True))
            for axis, size in enumerate(result.shape)
            if size != guess.shape[axis] or size not in static
        ]
        shapes = self._pattern.extend(tuple(result.shape for result in results), varying)
        return [*map(ArrayType.with_shape, guesses, shapes)]

    def _catch_up(self, trace: Trace) -> None:
        counter = as_counter(random.current_stream().advance(0))
        captured = [counter if x is COUNTER else x for x, _ in trace.captured.values()]
        self._arrays |= zip(trace.inputs, [*self._arguments, *captured], strict=True)
        nodes, symbols = trace.nodes[self._done :], self._pattern.env.symbols
        made = [value for node in nodes for value in node.outputs]
        graph = at_samples(Graph(list(self._arrays), nodes, made, symbols=symbols))
        if not all(node.op.pure for node in all_nodes(graph)):  # it must run once, and no more
            raise NeedsEagerRun
        self._arrays |= zip(made, interpret(graph, list(self._arrays.values())), strict=True)
        self._done = len(trace.nodes)


class SegmentedFunction(Invocation):
    """Calls a graph with `dynamic` operators, whose results are the later stages of `pattern`.

    The other arguments are those of a `GraphFunction`.
    """

    def __init__(
        self,
        compile: Compile,
        graph: Graph,
        weights: Sequence[bool],
        written: Sequence[int],
        counter: int | None,
        pattern: Pattern,
    ) -> None:
        super().__init__(counter, keys=0)  # none are reserved, since the call may be given up
        self._compile, self.graph, self._written, self._pattern = compile, graph, written, pattern
        self._weights = set(itertools.compress(graph.inputs, weights))
        self._weights.difference_update(graph.inputs[number] for number in written)
        cuts = [n for n, node in enumerate(graph.nodes) if node.op.dynamic]
        self._dynamic = [graph.nodes[cut] for cut in cuts]
        self._segments = [
            _segment(graph, start + 1, stop)
            for start, stop in itertools.pairwise([-1, *cuts, len(graph.nodes)])
        ]
        self._functions: dict[Graph, GraphFunction] = {}

    def compile(self, arrays: list[ndarray], sizes: Sizes = ()) -> None:
        """Do nothing: a segment's sizes are known only when the one before it has run."""

    def _call(self, arrays: list[ndarray], sizes: Sizes) -> list[ndarray]:
        check_writes(arrays, self._written)
        # The tape must keep the values that are about to be overwritten.
        inputs = [x.copy() if n in self._written else x for n, x in enumerate(arrays)]
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        shapes = self._pattern.inputs_at(sizes)
        for segment, node in zip(self._segments, self._dynamic, strict=False):
            values |= zip(segment.outputs, self._run(segment, values, sizes), strict=True)
            attrs = substitution(self.graph.symbols[: len(sizes)], sizes)(node.attrs)
            results = node.op.results(node.op(*map(values.__getitem__, node.inputs), **attrs))
            values |= zip(node.outputs, results, strict=True)
            shapes += tuple(result.shape for result in results)
            if (found := self._pattern.match(shapes)) is None:
                raise OtherSizes(shapes)
            sizes = found
        return apply_writes(arrays, self._written, self._run(self._segments[-1], values, sizes))

    def _run(self, segment: Graph, values: dict[Value, ndarray], sizes: Sizes) -> list[ndarray]:
        if not segment.outputs:
            return []
        if segment not in self._functions:
            graph = replace(segment, symbols=self.graph.symbols[: len(sizes)])
            weights = [value in self._weights for value in segment.inputs]
            self._functions[segment] = GraphFunction(self._compile, graph, weights, (), None)
        return self._functions[segment]([values[value] for value in segment.inputs], sizes)


def _segment(graph: Graph, start: int, stop: int) -> Graph:
    """Cut out some nodes. The last segment gives all of the graph's outputs."""
    nodes: list[Node] = graph.nodes[start:stop]
    made = dict.fromkeys(value for node in nodes for value in node.outputs)
    later = Graph([], graph.nodes[stop:], graph.outputs).uses()
    outputs = graph.outputs if stop == len(graph.nodes) else [x for x in made if later[x]]
    inputs = [value for value in Graph([], nodes, outputs).uses() if value not in made]
    return Graph(inputs, nodes, outputs)

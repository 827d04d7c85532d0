"""Folding and packing weights on the CPU."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as onp

from minigluon.backends.cpu.kernels.target import current_target
from minigluon.backends.cpu.runtime.allocator import allocate
from minigluon.backends.cpu.runtime.program import Program
from minigluon.backends.cpu.winograd import transform
from minigluon.compiler.memory_plan import ALIGNMENT
from minigluon.compiler.primitives import laid_out
from minigluon.compiler.view import View
from minigluon.core.array import ndarray
from minigluon.core.dispatch import evaluate
from minigluon.core.state import modes
from minigluon.core.types import Data, rounded_up
from minigluon.graph.ir import Graph, Node, Value

_MANY_ELEMENTS = 1 << 17


def compute_weights(graph: Graph, weights: Sequence[ndarray]) -> Iterator[tuple[Value, Data]]:
    """Evaluate the graph node by node, so that each intermediate is freed after its last use."""
    arrays, values = dict(zip(graph.inputs, weights, strict=True)), dict[Value, Data]()
    uses, buffers = graph.uses(), _contiguous_buffers([x for x in graph.outputs if x not in arrays])

    def run(node: Node) -> None:
        inputs = [arrays[x]._data if x in arrays else values[x] for x in node.inputs]
        results = _evaluate(node, inputs, buffers.get(node.output))
        for value, data in zip(node.outputs, results, strict=True):
            values[value] = buffers.get(value, data)
            if values[value] is not data:
                values[value][...] = data
        uses.subtract(node.inputs)
        for value in node.inputs:
            if not uses[value]:
                values.pop(value, None)

    yield from ((x, onp.asarray(arrays[x]._data, order="C")) for x in graph.outputs if x in arrays)
    for node in graph.nodes:
        run(node)
        yield from ((value, buffers[value]) for value in node.outputs if value in buffers)


def _contiguous_buffers(values: Sequence[Value]) -> dict[Value, Data]:
    """Allocate buffers in the order of use, so that prefetching runs on into the next layer's."""
    sizes = [rounded_up(x.type.size * x.type.dtype.itemsize, ALIGNMENT) for x in values]
    memory = allocate(sum(sizes)).data
    offsets = itertools.accumulate(sizes, initial=0)
    return {x: onp.ndarray(*x.type, memory, at) for x, at in zip(values, offsets, strict=False)}


def _evaluate(node: Node, inputs: list[Data], buffer: Data | None) -> Sequence[Data]:
    """Evaluate a node in NumPy, as this runs once. Only large packs and transforms are compiled."""
    kind = node.output.type
    is_packing = node.op is laid_out and node.attrs["innermost"] is None
    if not (is_packing or node.op is transform) or kind.size < _MANY_ELEMENTS:
        with modes(reference=True):
            return node.op.results(evaluate(node.op, inputs, node.attrs))
    (source,), result = inputs, onp.empty(*kind) if buffer is None else buffer
    views = View.strided(node.inputs[0].type, source.strides), View.allocate(kind)
    graph = Graph([*node.inputs, Value(kind)], [node], [node.output])
    program = Program(graph, views, current_target(), written=[1])
    program.bind(program.layout).run([source, result], program.with_last([]))
    return [result]

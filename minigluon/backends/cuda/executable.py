"""A GPU's executable: runs a graph on arrays, compiling it on first use."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.backends.cuda.kernels import pointwise
from minigluon.backends.cuda.passes import indexing, products
from minigluon.backends.cuda.runtime.context import Context
from minigluon.backends.cuda.runtime.data import GpuData
from minigluon.backends.cuda.runtime.program import Binding, Program
from minigluon.compiler.capabilities import Capabilities
from minigluon.compiler.executable import CompiledGraph
from minigluon.compiler.passes import pooling
from minigluon.compiler.passes.fusion import fuse
from minigluon.compiler.primitives import laid_out
from minigluon.compiler.versions import Versions
from minigluon.compiler.view import View
from minigluon.core.array import ndarray
from minigluon.core.dispatch import evaluate
from minigluon.core.types import INT8, ArrayType, Data
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.rewrite import Match, rule
from minigluon.ops.creation import full
from minigluon.ops.shape import broadcast_to

_MOST_PREPARATIONS = 16


@rule(full)
def broadcast_fill(match: Match) -> ndarray | None:
    """Broadcast one number, instead of uploading an array of it."""
    shape = match.node.output.type.shape
    return broadcast_to(full(**match.attrs | {"shape": ()}), shape=shape) if shape else None


CAPABILITIES = Capabilities(
    can_emit=pointwise.can_emit,
    most_taps=sys.maxsize,
    int8_storage=INT8,
    fits_attention=lambda keys, features: False,
    layer_rules=lambda direct: [*products.RULES, broadcast_fill, *pooling.RULES, *indexing.RULES],
    fuse_kernels=lambda graph: graph,
)


class Preparer:
    """Computes what follows from weights, on the card. It keeps its latest programs, for weights
    that change between calls.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._bindings: dict[tuple[Any, ...], Binding] = {}

    def __call__(self, graph: Graph, weights: Sequence[ndarray]) -> list[tuple[Value, Any]]:
        uses, nodes = graph.uses(), [node for node in graph.nodes if node.inputs]
        known: dict[Value, Any] = {
            value: array._data
            for value, array in zip(graph.inputs, weights, strict=True)
            if uses[value]
        }
        known |= {x.output: evaluate(x.op, [], x.attrs) for x in graph.nodes if not x.inputs}
        known = {
            value: data if type(data) is GpuData else GpuData.of(self._context, data)
            for value, data in known.items()
        }
        due = [x for x in graph.outputs if x not in known or not known[x].view.is_row_major]
        if due:
            binding = self._binding(Graph(list(known), nodes, due), list(known.values()))
            known |= zip(due, binding.run(list(known.values()), []), strict=True)
        return [(value, known[value]) for value in graph.outputs]

    def _binding(self, graph: Graph, inputs: Sequence[GpuData]) -> Binding:
        key = *graph.outputs, *(data.strides for data in inputs)
        if key not in self._bindings:
            dense = [Node(laid_out, (x,), laid_out.attrs, (Value(x.type),)) for x in graph.outputs]
            graph = Graph(graph.inputs, graph.nodes + dense, [node.output for node in dense])
            views = [View.strided(ArrayType(x.shape, x.dtype), x.strides) for x in inputs]
            program = Program(self._context, fuse(graph, CAPABILITIES), views)
            if len(self._bindings) >= _MOST_PREPARATIONS:
                del self._bindings[next(iter(self._bindings))]
            self._bindings[key] = program.bind(program.layout)
        return self._bindings[key]


class CudaExecutable(CompiledGraph):
    """Runs a typed graph. See `Compile` for the last arguments.

    An input may also be a small array on the host, such as a learning rate, which is uploaded.
    """

    def __init__(
        self,
        context: Context,
        preparer: Preparer,
        graph: Graph,
        fixed: Sequence[bool] = (),
        written: Sequence[int] = (),
    ) -> None:
        self._context, fixed = context, list(fixed) or [False] * len(graph.inputs)
        build = functools.partial(Program, context)
        versions = Versions(graph, fixed, written, CAPABILITIES, True, build)
        super().__init__(graph, fixed, written, versions, preparer)

    def _interpret(self, graph: Graph, arrays: Sequence[ndarray]) -> list[Any]:
        results: list[Data] = super()._interpret(graph, arrays)
        return [GpuData.of(self._context, onp.asarray(values)) for values in results]

"""Replacing each operator that has no ONNX rule by its formula, with sizes kept symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import MXNetError
from minigluon.core.op import Attrs, Op
from minigluon.core.types import ArrayType, Shape
from minigluon.formats.onnx.table import has_rule
from minigluon.graph.branching import cond
from minigluon.graph.inference import name_layer
from minigluon.graph.interpreter import Arrays, interpret, run_node
from minigluon.graph.ir import Graph, Guard, Node, Value, map_leaves, sampled
from minigluon.graph.looping import scan
from minigluon.graph.sizes import as_formula, pinned
from minigluon.graph.tracer import Trace

FORMULA = "the formula of "  # starts the source of a guard that lowering has added


def body_types(op: Op, types: Sequence[ArrayType], attrs: Attrs) -> list[ArrayType]:
    """The types of the inputs of a loop's or a branch's bodies, from those of its own."""
    if op is cond:
        return list(types[1:])
    rows = range(attrs["states"], attrs["states"] + attrs["sequences"])
    return [x.with_shape(x.shape[1:]) if i in rows else x for i, x in enumerate(types[2:])]


def lower(graph: Graph, types: Sequence[ArrayType], origins: dict[Node, str]) -> Graph:
    """A portable graph for inputs of these types, of primitives and operators with rules.

    `origins` gets, for each new node, the name of the operator in `graph` that it came from.
    """
    trace = _Lowering(origins)
    with trace.plain():
        inputs = [trace.input(x, value.name) for x, value in zip(types, graph.inputs, strict=True)]
        return trace.graph(interpret(graph, inputs, trace.visit))


class _Lowering(Trace):
    def __init__(self, origins: dict[Node, str]) -> None:
        super().__init__(portable=True)
        self._origins, self._pinning = origins, False

    def visit(self, node: Node, arrays: Arrays) -> Any:
        self.scope, nodes, guards = node.scope, len(self.nodes), len(self.guards)
        try:
            result = self._expand(node, arrays)
        except MXNetError as error:
            name_layer(error, node)
            raise
        name = node.op.name.removeprefix("classic_")
        self._origins.update(dict.fromkeys(self.nodes[nodes:], name))
        self.guards[guards:] = [Guard(x.formula, FORMULA + name) for x in self.guards[guards:]]
        return result

    def _expand(self, node: Node, arrays: Arrays) -> Any:
        """A formula may need its sizes to be plain numbers, which fixes them."""
        try:
            return run_node(node, arrays)
        except TypeError:
            self._pinning = True
        try:
            return run_node(node, arrays)
        finally:
            self._pinning = False

    def shape_of(self, value: Value) -> Shape:
        shape = super().shape_of(value)
        return tuple(map(pinned, shape)) if self._pinning else shape

    def apply(self, op: Op, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        types = [array.type for array in inputs]
        plain = {name: sampled(map_leaves(as_formula, value)) for name, value in attrs.items()}
        if op.formula is not None and not has_rule(op, types, plain):
            if op.infer is not None:
                op.result_types(types, plain)
            return op.formula(*inputs, **attrs)
        if op in (cond, scan):
            inner = body_types(op, types, plain)
            bodies = {name: body for name, body in attrs.items() if isinstance(body, Graph)}
            attrs = attrs | {name: lower(x, inner, self._origins) for name, x in bodies.items()}
        return super().apply(op, inputs, attrs)

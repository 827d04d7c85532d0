"""Replacing each operator that has no ONNX rule by its formula, with sizes kept symbolic."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import MXNetError
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.sizes import hint, pinned
from minigluon.core.types import ArrayType, Shape
from minigluon.formats.onnx.table import has_rule
from minigluon.graph.control_flow.branch import cond
from minigluon.graph.control_flow.loop import scan
from minigluon.graph.interpreter import Environment, interpret, run_node
from minigluon.graph.ir import Graph, Guard, Node, Value
from minigluon.graph.shape_inference import name_layer
from minigluon.graph.tracer import Trace

IN_FORMULA = "an operator's formula"  # the source of the guards that lowering adds


class Lowering:
    """`source` for inputs of these types, as an exportable graph of primitives and ruled operators.

    With an `example`, it chooses between a rule and a formula just as that one did.
    """

    def __init__(
        self, source: Graph, types: Sequence[ArrayType], example: Lowering | None = None
    ) -> None:
        self.origins: dict[Node, str] = {}  # the operator of `source` that each node came from
        self._choices: list[bool] = []
        self._script: Iterator[bool] | None = iter(example._choices) if example else None
        self.source, self.graph = source, self.lower(source, types)

    def lower(self, graph: Graph, types: Sequence[ArrayType]) -> Graph:
        trace = _Trace(self)
        with trace.plain():
            inputs = list(map(trace.input, types, (value.name for value in graph.inputs)))
            return trace.graph(interpret(graph, inputs, trace.visit))

    def keeps(self, op: AnyOp, types: Sequence[ArrayType], attrs: Attrs) -> bool:
        chosen = has_rule(op, types, attrs) if self._script is None else next(self._script, False)
        self._choices.append(chosen)
        return chosen


class _Trace(Trace):
    def __init__(self, lowering: Lowering) -> None:
        super().__init__(exportable=True)
        self._lowering, self._pinning = lowering, False
        self._bodies: list[Graph] = []  # of the node that is being lowered

    def visit(self, node: Node, arrays: Environment) -> Any:
        nodes, guards = len(self.nodes), len(self.guards)
        self.scope, self._bodies = node.scope, list(node.bodies.values())
        try:
            result = self._expand(node, arrays)
        except MXNetError as error:
            name_layer(error, node)
            raise
        name = node.op.name.removeprefix("classic_")
        self._lowering.origins.update(dict.fromkeys(self.nodes[nodes:], name))
        self.guards[guards:] = _from_formula(self.guards[guards:])
        return result

    def _expand(self, node: Node, arrays: Environment) -> Any:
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

    def apply(self, op: AnyOp, inputs: Sequence[ndarray], attrs: Attrs) -> Any:
        types = [array.type for array in inputs]
        plain = {name: hint(value) for name, value in attrs.items()}
        if op.formula is not None and not self._lowering.keeps(op, types, plain):
            if op.infer is not None:
                op.result_types(types, plain)
            return op.formula(*inputs, **attrs)
        if op in (cond, scan):
            inner = types[1:] if op is cond else _step_types(types[2:], **plain)
            attrs = {name: self._lower_body(value, inner) for name, value in attrs.items()}
        return super().apply(op, inputs, attrs)

    def _lower_body(self, attribute: Any, types: Sequence[ArrayType]) -> Any:
        if not isinstance(attribute, Graph):
            return attribute
        if attribute not in self._bodies:
            attribute = replace(attribute, guards=_from_formula(attribute.guards))
        return self._lowering.lower(attribute, types)


def _from_formula(guards: Sequence[Guard]) -> list[Guard]:
    return [Guard(guard.expr, IN_FORMULA) for guard in guards]


def _step_types(
    types: Sequence[ArrayType], states: int, sequences: int, **_: Any
) -> list[ArrayType]:
    rows = range(states, states + sequences)
    return [x.with_shape(x.shape[1:]) if i in rows else x for i, x in enumerate(types)]

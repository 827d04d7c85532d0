"""The rewrite engine. A rule states some algebra; the engine traces the graph anew around it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.op import Attrs, Op
from minigluon.graph.constants import constant_values
from minigluon.graph.interpreter import Arrays, interpret, resolved_attrs, run_node
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.tracer import Trace


class _Facts:
    """What rules may ask about the old graph. Each is worked out when it is first asked for."""

    def __init__(self, graph: Graph, fixed: Sequence[bool]) -> None:
        self._graph, self._fixed = graph, list(compress(graph.inputs, fixed))

    @cached_property
    def producers(self) -> dict[Value, Node]:
        return self._graph.producers()

    @cached_property
    def uses(self) -> Counter[Value]:
        return self._graph.uses()

    @cached_property
    def constants(self) -> set[Value]:
        return constant_values(self._graph, self._fixed)


@dataclass
class Match:
    """A node of the old graph, as a rule sees it."""

    node: Node
    arrays: Arrays
    facts: _Facts
    trace: Trace

    @property
    def inputs(self) -> list[ndarray]:
        """The node's inputs in the new graph."""
        return [self.arrays[value] for value in self.node.inputs]

    @property
    def attrs(self) -> Attrs:
        return resolved_attrs(self.node, self.arrays)

    def producer(self, position: int, *ops: Op) -> Match | None:
        """The node behind an input, if it is one of `ops`, or of any operator without them."""
        node = self.facts.producers.get(self.node.inputs[position])
        return replace(self, node=node) if node and (not ops or node.op in ops) else None

    def source(self, position: int, *ops: Op) -> Match | None:
        """The same, if nothing else uses that input."""
        found = self.producer(position, *ops)
        return found if found and self.facts.uses[self.node.inputs[position]] == 1 else None

    def is_constant(self, position: int) -> bool:
        """Whether an input follows from the graph's fixed inputs alone."""
        return self.node.inputs[position] in self.facts.constants

    def scope(self) -> AbstractContextManager[None]:
        """Attribute new nodes to this node's block."""
        return self.trace.within(self.node.scope)


@dataclass(frozen=True)
class Rule:
    """`replace` builds a matched node's result from other operators, or declines with None."""

    ops: tuple[Op, ...]
    replace: Callable[[Match], Any]


def rule(*ops: Op) -> Callable[[Callable[[Match], Any]], Rule]:
    """Decorator for a rule that is offered every node of these operators."""
    return lambda function: Rule(ops, function)


def rewrite(
    graph: Graph, rules: Sequence[Rule], *, portable: bool = False, fixed: Sequence[bool] = ()
) -> Graph:
    """A graph with the same inputs and outputs in which no rule applies any more."""
    by_op: dict[Op, list[Rule]] = {}
    for each in rules:
        for op in each.ops:
            by_op.setdefault(op, []).append(each)
    changed = True
    while changed and any(node.op in by_op for node in graph.nodes):
        graph, changed = _sweep(graph, by_op, _Facts(graph, fixed), portable)
    return graph


def _sweep(
    graph: Graph, rules: dict[Op, list[Rule]], facts: _Facts, portable: bool
) -> tuple[Graph, bool]:
    trace, changed = Trace(portable=portable), False

    def visit(node: Node, arrays: Arrays) -> Any:
        nonlocal changed
        trace.scope = node.scope
        for each in rules.get(node.op, ()):
            result = each.replace(Match(node, arrays, facts, trace))
            if result is not None:
                types = [array.type for array in node.op.results(result)]
                assert types == [value.type for value in node.outputs], each.replace.__name__
                changed = True
                return result
        if portable:  # its formulas must come to name the new graph's values
            return run_node(node, arrays)
        return trace.repeat(node, [arrays[value] for value in node.inputs])

    with trace.plain():
        inputs = [trace.input(value.type, value.name) for value in graph.inputs]
        return trace.graph(interpret(graph, inputs, visit)), changed

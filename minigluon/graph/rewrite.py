"""The rewrite engine: rules replace single nodes, and the engine rebuilds the graph around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

from minigluon.core.array import ndarray
from minigluon.core.device import CPU
from minigluon.core.errors import ArgumentError
from minigluon.core.op import AnyOp, Attrs, Op
from minigluon.graph.constants import constant_values
from minigluon.graph.interpreter import Environment, NodeResult, interpret, resolved_attrs, run_node
from minigluon.graph.ir import Graph, Node, Value
from minigluon.graph.tracer import Trace, TracedArray


class _Facts:
    """Analyses of the old graph that rules may ask for, each computed on first use."""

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
    arrays: Environment
    facts: _Facts
    trace: Trace

    @property
    def inputs(self) -> list[ndarray]:
        """The node's inputs in the new graph."""
        return [self.arrays[value] for value in self.node.inputs]

    @property
    def attrs(self) -> Attrs:
        """The node's attributes, with symbolic sizes taken from the arrays of the new graph."""
        return resolved_attrs(self.node, self.arrays)

    def producer(self, position: int, *ops: AnyOp) -> Match | None:
        """Match the node that computes an input; given `ops`, only if it is one of them."""
        node = self.facts.producers.get(self.node.inputs[position])
        return replace(self, node=node) if node and (not ops or node.op in ops) else None

    def source(self, position: int, *ops: AnyOp) -> Match | None:
        """Like `producer`, but only if nothing else uses that input."""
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

    ops: tuple[AnyOp, ...]
    replace: Callable[[Match], NodeResult | None]


def rule(*ops: AnyOp) -> Callable[[Callable[[Match], NodeResult | None]], Rule]:
    """Decorator for a rule that is offered every node of these operators."""
    if not all(isinstance(op, Op) for op in ops):
        raise ArgumentError(f'a rule takes operators, not {ops}; write @rule(passes.OPS["gelu"])')
    return lambda function: Rule(ops, function)


def rewrite(
    graph: Graph, rules: Sequence[Rule], *, exportable: bool = False, fixed: Sequence[bool] = ()
) -> Graph:
    """Apply the rules until none matches. The graph's inputs and outputs stay the same."""
    by_op: dict[AnyOp, list[Rule]] = {}
    for each in rules:
        for op in each.ops:
            by_op.setdefault(op, []).append(each)
    sweep, changed = _retracing_sweep if exportable else _editing_sweep, True
    while changed and any(node.op in by_op for node in graph.nodes):
        graph, changed = sweep(graph, by_op, _Facts(graph, fixed))
    return graph


def _replacement(match: Match, rules: Sequence[Rule]) -> NodeResult | None:
    """Return the result of the first rule that applies to the node, or None."""
    match.trace.scope = match.node.scope
    for each in rules:
        if (result := each.replace(match)) is not None:
            types = [array.type for array in match.node.op.results(result)]
            assert types == [value.type for value in match.node.outputs], each.replace.__name__
            return result
    return None


def _retracing_sweep(
    graph: Graph, rules: dict[AnyOp, list[Rule]], facts: _Facts
) -> tuple[Graph, bool]:
    """Apply rules while retracing every node, so that size expressions name the new values."""
    trace, changed = Trace(exportable=True), False

    def visit(node: Node, arrays: Environment) -> NodeResult:
        nonlocal changed
        result = _replacement(Match(node, arrays, facts, trace), rules.get(node.op, ()))
        changed |= result is not None
        return run_node(node, arrays) if result is None else result

    with trace.plain():
        inputs = [trace.input(value.type, value.name) for value in graph.inputs]
        return trace.graph(interpret(graph, inputs, visit)), changed


class _LazyEnvironment(dict[Value, ndarray]):
    """Makes a traced array for each value of the old graph, or for its `moved` replacement."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.moved: dict[Value, Value] = {}

    def __missing__(self, value: Value) -> ndarray:
        return TracedArray(self.trace, self.moved.get(value, value), CPU)


def _editing_sweep(
    graph: Graph, rules: dict[AnyOp, list[Rule]], facts: _Facts
) -> tuple[Graph, bool]:
    """Apply rules and keep the other nodes as they are, which costs next to nothing."""
    trace = Trace()
    arrays = _LazyEnvironment(trace)
    moved = arrays.moved
    with trace.plain():
        for node in graph.nodes:
            own = rules.get(node.op)
            result = _replacement(Match(node, arrays, facts, trace), own) if own else None
            if result is not None:
                values = map(trace.value_of, node.op.results(result))
                moved.update(zip(node.outputs, values, strict=True))
            elif moved.keys().isdisjoint(node.inputs):
                trace.nodes.append(node)
            else:
                inputs = tuple([moved.get(value, value) for value in node.inputs])
                trace.nodes.append(Node(node.op, inputs, node.attrs, node.outputs, node.scope))
    if not moved:
        return graph, False
    outputs = [moved.get(value, value) for value in graph.outputs]
    return Graph([*graph.inputs, *trace.inputs], trace.nodes, outputs).pruned(), True

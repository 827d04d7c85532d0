"""Which variables each result of a graph would be connected to on the tape, had it run eagerly.

`backward` leaves the others alone. Across a branch, or a loop of unknown length, that is known only
when the graph has run, so the graph then also computes it, as a vector with a boolean for each
variable.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as onp

from minigluon.compiler.primitives import internal_op, required
from minigluon.core.op import Op
from minigluon.core.types import BOOL, ArrayType
from minigluon.graph.control_flow.branch import branch
from minigluon.graph.control_flow.checkpoint import checkpoint
from minigluon.graph.control_flow.loop import length_of, loop, parts
from minigluon.graph.ir import Graph, Node, Value
from minigluon.ops.elementwise import detach, logical_or

# A vector of `count` booleans, from the bits of an integer.
_bits = internal_op(
    "bits",
    attrs=required("bits", "count"),
    infer=lambda bits, count: ArrayType((count,), BOOL),
    compute=lambda bits, count: onp.array([bits >> n & 1 for n in range(count)], BOOL),
)


class Reach(NamedTuple):
    """A set of variables: those with a bit in `sure`, and those that the `vectors` mark."""

    sure: int = 0
    vectors: frozenset[Value] = frozenset()


def _union(reaches: Iterable[Reach]) -> Reach:
    return functools.reduce(lambda a, b: Reach(a[0] | b[0], a[1] | b[1]), reaches, Reach())


class _Tracker:
    """Copies a graph's `nodes`, and adds those that compute the vectors."""

    def __init__(self, graph: Graph, inputs: Sequence[Reach], count: int) -> None:
        self._count, self._kind = count, ArrayType((count,), BOOL)
        self._known = dict(zip(graph.inputs, inputs, strict=True))
        self.nodes: list[Node] = []
        for node in graph.nodes:
            if node.op is branch:
                self._add_tracking_bodies(node, node.inputs[1:])
            elif node.op is checkpoint:
                self._add_checkpoint(node)
            elif node.op is loop:
                self._add_loop(node)
            else:
                self.nodes.append(node)
                found = Reach() if node.op is detach else _union(map(self.of, node.inputs))
                self._known |= dict.fromkeys(node.outputs, found)

    def of(self, value: Value) -> Reach:
        return self._known[value] if value.type.dtype.kind == "f" else Reach()

    def vector(self, reach: Reach) -> Value:
        """Add the nodes that give a whole set as one vector."""
        result = self._emit(_bits, bits=reach.sure, count=self._count)
        for other in reach.vectors:
            result = self._emit(logical_or, result, other)
        return result

    def _emit(self, op: Op, *inputs: Value, **attrs: int) -> Value:
        self.nodes.append(Node(op, inputs, attrs, (Value(self._kind),)))
        return self.nodes[-1].output

    def _passed_in(self, values: Sequence[Value]) -> tuple[dict[Value, Value], list[Reach]]:
        """Make a body's inputs for the outer vectors, and restate some values' sets in those."""
        reaches = [*map(self.of, values)]
        inner = {vector: Value(self._kind) for vector in _union(reaches).vectors}
        return inner, [Reach(x.sure, frozenset(map(inner.__getitem__, x.vectors))) for x in reaches]

    def _new(self, values: Sequence[Value]) -> list[Value]:
        """Make the vectors that a node will give for some of its results."""
        vectors = [Value(self._kind) for _ in values]
        self._known |= {x: Reach(0, frozenset([y])) for x, y in zip(values, vectors, strict=True)}
        return vectors

    def _add_checkpoint(self, node: Node) -> None:
        body = node.attrs["body"]
        inner = _Tracker(body, [*map(self.of, node.inputs)], self._count)
        if inner.nodes == body.nodes:
            self.nodes.append(node)
            self._known |= zip(node.outputs, map(inner.of, body.outputs), strict=True)
        else:
            self._add_tracking_bodies(node, node.inputs)

    def _add_tracking_bodies(self, node: Node, inputs: Sequence[Value]) -> None:
        """Have each of a node's bodies, which take these inputs, give its results' vectors too."""
        inner, reaches = self._passed_in(inputs)
        bodies = {}
        for name, body in node.bodies.items():
            side = _Tracker(body, reaches, self._count)
            outputs = [*body.outputs, *(side.vector(side.of(x)) for x in body.outputs)]
            bodies[name] = Graph([*body.inputs, *inner.values()], side.nodes, outputs)
        results = *node.outputs, *self._new(node.outputs)
        self.nodes.append(Node(node.op, (*node.inputs, *inner), bodies, results, node.scope))

    def _add_loop(self, node: Node) -> None:
        """Keep a loop as it is if it surely takes a step, and later steps reach nothing new."""
        body = node.attrs["body"]
        states, sequences, constants = parts(node.inputs[2:], **node.attrs)
        others = [*map(self.of, (*sequences, *constants))]
        first = _Tracker(body, [*map(self.of, states), *others], self._count)
        found = [*map(first.of, body.outputs[1:])]
        shown = len(found) - node.attrs["saved"]
        length = length_of([x.type for x in sequences], node.attrs["length"])
        if node.attrs["whole"] and first.nodes == body.nodes and length != 0:
            second = _Tracker(body, [*found[: len(states)], *others], self._count)
            again = [*map(second.of, body.outputs[1 : 1 + shown])]
            if again[: len(states)] == found[: len(states)]:
                found[:shown] = map(_union, zip(found, again, strict=False))
                self.nodes.append(node)
                self._known |= zip(node.outputs, [Reach(), *found], strict=True)
                return
        self._add_tracking_loop(node)

    def _add_tracking_loop(self, node: Node) -> None:
        """Each state, and each stacked output that is no residual, gets its vector as a state."""
        body, count = node.attrs["body"], node.attrs["states"]
        states, *others = parts(node.inputs[2:], **node.attrs)
        inner, reaches = self._passed_in([x for values in others for x in values])
        results = node.outputs[1 : len(node.outputs) - node.attrs["saved"]]
        first = [*map(self.of, states), *[Reach()] * (len(results) - count)]
        entering = [Value(self._kind) for _ in results]
        so_far = [Reach(0, frozenset([vector])) for vector in entering]
        step = _Tracker(body, [*so_far[:count], *reaches], self._count)
        leaving = [
            step.vector(_union([step.of(value), *so_far[n : n + 1] * (n >= count)]))
            for n, value in enumerate(body.outputs[1 : 1 + len(results)])
        ]

        def inserted(old: Sequence[Value], at: int, new: Iterable[Value]) -> list[Value]:
            return [*old[: at + count], *new, *old[at + count :]]

        inputs = [*inserted(body.inputs, 0, entering), *inner.values()]
        attrs = node.attrs | {"states": count + len(results)}
        attrs["body"] = Graph(inputs, step.nodes, inserted(body.outputs, 1, leaving))
        given = *inserted(node.inputs, 2, map(self.vector, first)), *inner
        self._known |= dict.fromkeys(node.outputs, Reach())
        outputs = inserted(node.outputs, 1, self._new(results))
        self.nodes.append(Node(loop, given, attrs, tuple(outputs), node.scope))


def with_reach(
    graph: Graph, variables: Sequence[Value], heads: Sequence[Value]
) -> tuple[Graph, list[int | Value]]:
    """Find the variables behind each head: as bits, or as a vector that the new graph computes."""
    bits = {value: 1 << number for number, value in enumerate(variables)}
    tracker = _Tracker(graph, [Reach(bits.get(x, 0)) for x in graph.inputs], len(variables))
    every = (1 << len(variables)) - 1
    reaches = [*map(tracker.of, heads)]
    found = [tracker.vector(x) if x.vectors and x.sure != every else x.sure for x in reaches]
    return replace(graph, nodes=tracker.nodes) if Value in map(type, found) else graph, found

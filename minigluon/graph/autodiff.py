"""Reverse-mode differentiation of a graph, with the same rules that the tape uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from minigluon.core.array import ndarray
from minigluon.core.device import CPU
from minigluon.core.state import state
from minigluon.graph.ir import Graph, Value
from minigluon.graph.tracer import Trace, TracedArray
from minigluon.ops.elementwise import detach


@dataclass
class Backward:
    """A VJP as a graph. Its inputs are the head gradients, then the residuals `saved`."""

    graph: Graph
    saved: list[Value]  # the values of the forward graph that it reads
    reached: list[Value]  # the variables whose gradients are its outputs


def dependents(graph: Graph, variables: Sequence[Value]) -> set[Value]:
    """The variables and all float values that the tape would connect to them."""
    found = set(variables)
    for node in graph.nodes:
        if node.op is not detach and not found.isdisjoint(node.inputs):
            found.update(value for value in node.outputs if value.type.dtype.kind == "f")
    return found


def sources(graph: Graph, values: Sequence[Value]) -> set[Value]:
    """The values that the tape would reach from these: the converse of `dependents`."""
    found = {value for value in values if value.type.dtype.kind == "f"}
    for node in reversed(graph.nodes):
        if node.op is not detach and not found.isdisjoint(node.outputs):
            found.update(value for value in node.inputs if value.type.dtype.kind == "f")
    return found


def backpropagate(
    graph: Graph,
    variables: Sequence[Value],
    head_gradients: Iterable[tuple[Value, ndarray]],
    array_of: Callable[[Value], ndarray],
) -> dict[Value, ndarray]:
    """Apply the nodes' VJP rules in reverse, and return the gradients that reach `variables`.

    `array_of` gives the forward values: real arrays to compute, traced ones to trace.
    """
    useful, kept, sums = dependents(graph, variables), set(variables), dict[Value, ndarray]()

    def contribute(value: Value, gradient: ndarray | None) -> None:
        if gradient is not None and value in useful:
            sums[value] = sums[value] + gradient if value in sums else gradient

    for head, given in head_gradients:
        contribute(head, given)
    for node in reversed(graph.nodes):
        arrived = [sums.get(x) if x in kept else sums.pop(x, None) for x in node.outputs]
        if any(gradient is not None for gradient in arrived) and not useful.isdisjoint(node.inputs):
            if isinstance(state.trace, Trace):
                state.trace.scope = node.scope
            wanted = [value in useful for value in node.inputs]
            outputs, inputs = ([*map(array_of, each)] for each in (node.outputs, node.inputs))
            found = node.op.gradients(wanted, arrived, outputs, inputs, node.attrs)
            for value, gradient in zip(node.inputs, found, strict=True):
                contribute(value, gradient)
    return {value: sums[value] for value in variables if value in sums}


def differentiate(graph: Graph, variables: Sequence[Value], heads: Sequence[Value]) -> Backward:
    """Trace the VJP: a graph from a gradient for each of `heads` to those of `variables`."""
    trace = Trace()
    with trace.plain():
        given = [(head, trace.input(head.type)) for head in heads]
        found = backpropagate(graph, variables, given, lambda x: TracedArray(trace, x, CPU))
    assert not trace.captured, "a gradient rule made a real array"

    backward = trace.graph(found.values())
    own = {*backward.inputs, *backward.producers()}
    saved = [value for value in backward.uses() if value not in own]
    backward.inputs = [*backward.inputs, *saved]
    return Backward(backward, saved, list(found))

"""The verifier: checks the graph that a pass returns, since generated code trusts every type."""

from __future__ import annotations

from collections.abc import Sequence

from minigluon.core.errors import MXNetError
from minigluon.core.op import REQUIRED, Op
from minigluon.graph.ir import Graph, Node, Value, sampled
from minigluon.graph.tracer import result_types


class PassError(MXNetError):
    """A pass cannot run on a graph, or has returned a broken one."""


def is_typed(graph: Graph) -> bool:
    """Whether every value has a type."""
    return all(value.known_type is not None for value in (*graph.inputs, *graph.producers()))


def verify(graph: object, original: Graph) -> None:
    """Raise unless `graph` is well formed and can stand in for `original`."""
    if not isinstance(graph, Graph):
        raise PassError(f"it is {type(graph).__name__}; expected a Graph")
    _verify_nodes(graph, is_typed(original))
    for role in ("inputs", "outputs"):
        got, expected = (_types(getattr(each, role)) for each in (graph, original))
        if len(got) != len(expected) or (got != expected and is_typed(original)):
            raise PassError(f"its {role} are {got}; expected {expected}, as before")
    names, before = ([value.name for value in each.inputs] for each in (graph, original))
    if names != before:
        raise PassError(f"its inputs are named {names}; expected {before}, as before")


def _types(values: Sequence[Value]) -> list[str]:
    return [str(value.known_type or "untyped") for value in values]


def _verify_nodes(graph: Graph, typed: bool) -> None:
    defined: set[Value] = set()
    _define(graph.inputs, defined, "the graph")
    for index, node in enumerate(graph.nodes):
        if not isinstance(node, Node) or not isinstance(node.op, Op):
            raise PassError(f"node {index} is {node!r}; expected a Node with an Op")
        where = f"node {index} ({node.op.name})"
        if not all(isinstance(value, Value) and value in defined for value in node.reads()):
            raise PassError(f"{where} reads a value that is not defined before it")
        _define(node.outputs, defined, where)
        for body in node.bodies.values():
            _verify_nodes(body, typed and is_typed(body))
        _verify_call(node, where, typed)
    if not all(isinstance(value, Value) and value in defined for value in graph.roots()):
        raise PassError("it returns a value that no node defines")


def _define(values: Sequence[Value], defined: set[Value], where: str) -> None:
    for value in values:
        if not isinstance(value, Value) or value in defined:
            raise PassError(f"{where} defines something that is no new Value")
        defined.add(value)


def _verify_call(node: Node, where: str, typed: bool) -> None:
    given = {name for name, value in node.attrs.items() if value is not REQUIRED}
    if given != node.op.attrs.keys():
        raise PassError(f"{where} has attributes {sorted(given)}; expected {sorted(node.op.attrs)}")
    attrs = {name: sampled(value) for name, value in node.attrs.items()}
    if len(node.outputs) != (count := node.op.count_outputs(attrs)):
        raise PassError(f"{where} has {len(node.outputs)} results; expected {count}")
    if not typed:
        return
    if any(value.known_type is None for value in (*node.inputs, *node.outputs)):
        raise PassError(f"{where} has a value without a type")
    try:
        types = result_types(node.op, [value.type for value in node.inputs], attrs)
    except (MXNetError, TypeError) as error:
        raise PassError(f"{where} cannot take its inputs: {error}") from error
    if (declared := _types(node.outputs)) != (found := list(map(str, types))):
        raise PassError(f"{where} declares the results {declared}, but gives {found}")

"""Nodes and variables that know where their inputs come from, so that symbols can share them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from minigluon.core import tree
from minigluon.formats.mxnet.model import Label, Model
from minigluon.graph.edits import moved_guards, redirected
from minigluon.graph.ir import Graph, Guard, Node, Value, measured


@dataclass(eq=False, repr=False)
class Vertex:
    """`needs` are the vertices of the node's inputs, then those whose sizes it or a guard reads."""

    item: Node | Value
    label: Label
    needs: tuple[Vertex, ...] = ()
    guards: tuple[Guard, ...] = ()  # all of the file that it came from
    frozen: bool = False

    @property
    def heads(self) -> list[Head]:
        values = self.item.outputs if isinstance(self.item, Node) else [self.item]
        return [Head(self, value) for value in values]

    @property
    def inputs(self) -> list[Head]:
        values = self.item.inputs if isinstance(self.item, Node) else ()
        return list(map(Head, self.needs, values))


class Head(NamedTuple):
    """One output of a vertex."""

    vertex: Vertex
    value: Value

    @property
    def name(self) -> str:
        node, name = self.vertex.item, self.vertex.label.name
        if isinstance(node, Value):
            return name
        return f"{name}_output{node.outputs.index(self.value) if node.outputs[1:] else ''}"


def ordered(heads: Sequence[Head]) -> list[Vertex]:
    """What the heads need, depth first and inputs before their node, which is MXNet's order."""
    done: dict[Vertex, None] = {}
    pending = [(head.vertex, False) for head in reversed(heads)]
    while pending:
        vertex, ready = pending.pop()
        if ready:
            done[vertex] = None
        elif vertex not in done:
            pending += [(vertex, True), *((other, False) for other in reversed(vertex.needs))]
    return list(done)


def _guards(vertices: Iterable[Vertex]) -> list[Guard]:
    """Those that concern these vertices."""
    values = {head.value for vertex in vertices for head in vertex.heads}
    guards = dict.fromkeys(guard for vertex in vertices for guard in vertex.guards)
    return [guard for guard in guards if values.issuperset(measured(guard.expr))]


def to_model(heads: Sequence[Head], structure: tree.Structure) -> Model:
    vertices = ordered(heads)
    labels = {vertex.item: vertex.label for vertex in vertices}
    graph = Graph(
        [item for item in labels if isinstance(item, Value)],
        [item for item in labels if isinstance(item, Node)],
        [head.value for head in heads],
        _guards(vertices),
    )
    return Model(graph, structure, {v.label.name for v in vertices if v.frozen}, labels)


def from_model(model: Model) -> list[Head]:
    """The outputs of a model that has all its labels."""
    guards, home = tuple(model.graph.guards), dict[Value, Vertex]()
    for item, label in model.labels.items():
        needs = tuple(home[value] for value in item.reads()) if isinstance(item, Node) else ()
        vertex = Vertex(item, label, needs, guards, label.name in model.frozen)
        home |= {head.value: vertex for head in vertex.heads}
    heads = [Head(home[value], value) for value in model.graph.outputs]
    # A value may be there only for a guard to measure. An output then has to keep it.
    used = set(ordered(heads))
    extra = [home[value] for value in model.graph.roots() if home[value] not in used]
    keeper = next((head.vertex for head in reversed(heads) if head.vertex.needs), None)
    if keeper is not None:
        keeper.needs += tuple(v for v in extra if keeper not in ordered(v.heads))
    return heads


def substituted(heads: Sequence[Head], variables: Mapping[str, Head]) -> list[Head]:
    """A copy in which the variables of these names are other symbols."""
    new: dict[Value, Head] = {}
    renaming: dict[Value, Value] = {}
    vertices, copies = ordered(heads), []
    for vertex in vertices:
        item = vertex.item
        if isinstance(item, Value):
            new[item] = variables.get(item.name, vertex.heads[0])
            renaming[item] = new[item].value
            continue
        outputs = tuple(Value() for _ in item.outputs)
        node = replace(redirected(item, renaming), outputs=outputs)
        needs = tuple(new[other.heads[0].value].vertex for other in vertex.needs)
        copies.append(Vertex(node, vertex.label, needs))
        new |= zip(item.outputs, copies[-1].heads, strict=True)
        renaming |= zip(item.outputs, outputs, strict=True)
    guards = tuple(moved_guards(_guards(vertices), renaming))
    for copy in copies:
        copy.guards = guards
    return [new[head.value] for head in heads]

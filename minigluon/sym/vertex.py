"""Nodes and variables that know where their inputs come from, so that symbols can share them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from minigluon.core import tree
from minigluon.core.op import AnyOp
from minigluon.formats.mxnet.model import VARIABLE, Label, Model
from minigluon.graph.edits import moved_guards, redirected
from minigluon.graph.ir import Graph, Guard, Node, Value, measured

SERIALS = itertools.count()
# The operators whose outputs have names of their own, with a function from the attributes to those.
OUTPUT_NAMES: dict[AnyOp, Callable[..., Sequence[str]]] = {}


@dataclass(eq=False, repr=False)
class Vertex:
    """`needs` are the vertices of the node's inputs, then those whose sizes it or a guard reads."""

    item: Node | Value
    label: Label
    needs: tuple[Vertex, ...] = ()
    guards: tuple[Guard, ...] = ()  # all of the file that it came from
    frozen: bool = False
    serial: int = field(default_factory=SERIALS.__next__)  # tells what a loop's body has made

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
        if node.op in OUTPUT_NAMES:
            return f"{name}_{OUTPUT_NAMES[node.op](**node.attrs)[node.outputs.index(self.value)]}"
        return f"{name}_output{node.outputs.index(self.value) if node.outputs[1:] else ''}"


def ordered(
    heads: Sequence[Head], is_outside: Callable[[Vertex], bool] = lambda vertex: False
) -> list[Vertex]:
    """What the heads need, depth first and inputs before their node, which is MXNet's order.

    It does not look behind a vertex that `is_outside`.
    """
    done: dict[Vertex, None] = {}
    pending = [(head.vertex, False) for head in reversed(heads)]
    while pending:
        vertex, ready = pending.pop()
        if ready:
            done[vertex] = None
        elif vertex not in done:
            needs = () if is_outside(vertex) else vertex.needs
            pending += [(vertex, True), *((other, False) for other in reversed(needs))]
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
    vertices = ordered(heads)
    own = (vertex.heads[0] for vertex in vertices if isinstance(vertex.item, Value))
    return _copied(heads, vertices, {x.value: variables.get(x.name, x) for x in own})


def cut(
    heads: Sequence[Head], is_outside: Callable[[Vertex], bool]
) -> tuple[list[Head], dict[Head, Head]]:
    """A copy that has a new variable for each output that it uses of a vertex that `is_outside`."""
    inside = [vertex for vertex in ordered(heads, is_outside) if not is_outside(vertex)]
    used = dict.fromkeys([*(head for vertex in inside for head in vertex.inputs), *heads])
    stand_ins = {
        head: Vertex(Value(name=head.name), Label(head.name, VARIABLE, {})).heads[0]
        for head in used
        if is_outside(head.vertex)
    }
    return _copied(heads, inside, {old.value: new for old, new in stand_ins.items()}), stand_ins


def _copied(heads: Sequence[Head], vertices: list[Vertex], new: dict[Value, Head]) -> list[Head]:
    """Copy the nodes among `vertices`, with `new` in the place of all else that they read."""
    renaming, copies = {value: head.value for value, head in new.items()}, []
    for vertex in vertices:
        if isinstance(item := vertex.item, Node):
            outputs = tuple(Value() for _ in item.outputs)
            node = replace(redirected(item, renaming), outputs=outputs)
            kept = (other.heads[0].value for other in vertex.needs[len(item.inputs) :])
            needs = tuple(new[value].vertex for value in (*item.inputs, *kept))
            copies.append(Vertex(node, vertex.label, needs))
            new |= zip(item.outputs, copies[-1].heads, strict=True)
            renaming |= zip(item.outputs, outputs, strict=True)
    guards = tuple(moved_guards(_guards(vertices), renaming))
    for copy in copies:
        copy.guards = guards
    return [new[head.value] for head in heads]

"""The IR: a graph of nodes in execution order, the values between them, and its printer."""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from minigluon.core.expressions import Atom, Expr, Term, atoms_in, evaluate, of_atom, sample_of
from minigluon.core.op import AnyOp, Attrs
from minigluon.core.types import ArrayType


@dataclass(eq=False, repr=False)
class Value:
    """An input of a graph or a result of a node. In a graph read from a file it has no type."""

    known_type: ArrayType | None = None
    name: str = ""

    @property
    def type(self) -> ArrayType:
        """The shape and dtype, which the values of a traced graph all have."""
        assert self.known_type is not None
        return self.known_type


class Dimension(Atom):
    """The symbol for the size of one axis of a value. Make one with `dimension`.

    The attributes and guards of an exportable graph are expressions in these, so that the graph
    needs no types to serve other shapes.
    """

    __slots__ = ("axis", "value")

    def __init__(self, value: Value, axis: int, sample: int, owner: object) -> None:
        super().__init__(None, (), sample, (0, math.inf), owner, f"{value.name}.shape[{axis}]")
        self.value, self.axis = value, axis

    def of(self, value: Value) -> Expr:
        """Return the same axis of another value."""
        return dimension(value, self.axis, int(self.sample), self.owner)


_dimensions: weakref.WeakValueDictionary[object, Dimension] = weakref.WeakValueDictionary()


def dimension(value: Value, axis: int, sample: int, owner: object = None) -> Expr:
    """Return the expression for the size of an axis, which was `sample` when it was traced."""
    key = value, axis, sample
    return of_atom(_dimensions.get(key) or _dimensions.setdefault(key, Dimension(*key, owner)))


@dataclass(frozen=True)
class Guard:
    """A condition for a graph to hold: `expr`, which Python read at `source`, equals its sample."""

    expr: Expr
    source: str


@dataclass(eq=False)
class Node:
    """One call of `op`, with `attrs`, from the values `inputs` to the values `outputs`."""

    op: AnyOp
    inputs: tuple[Value, ...]
    attrs: Attrs
    outputs: tuple[Value, ...]
    scope: str = ""  # the path of the block that it came from
    _measured: tuple[Value, ...] | None = field(default=None, init=False, repr=False)

    @property
    def output(self) -> Value:
        """The first result, which for most operators is the only one."""
        return self.outputs[0]

    @property
    def label(self) -> str:
        """The operator's name; for a fused node, those of its parts."""
        if self.op.name != "fused":
            return self.op.name
        return "+".join(node.op.name for node in self.attrs["body"].nodes)

    @property
    def bodies(self) -> dict[str, Graph]:
        """The attributes that are graphs."""
        return {name: value for name, value in self.attrs.items() if isinstance(value, Graph)}

    def reads(self) -> tuple[Value, ...]:
        """The inputs, and the values that the attributes' size expressions measure."""
        if self._measured is None:
            self._measured = tuple(measured(tuple(self.attrs.values()))) if self.attrs else ()
        return self.inputs + self._measured


@dataclass(eq=False)
class Graph:
    """A function from `inputs` to `outputs`, as nodes in the order in which they run.

    It is valid for the sizes that meet its `guards`. Its types and attributes may hold sizes that
    follow from `symbols`, whose values each call then gives.
    """

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    guards: list[Guard] = field(default_factory=list)
    symbols: Sequence[Expr] = field(default=(), kw_only=True)

    def roots(self) -> list[Value]:
        """The values that are always live: the outputs, and those that guards measure."""
        return [*self.outputs, *(v for guard in self.guards for v in measured(guard.expr))]

    def producers(self) -> dict[Value, Node]:
        """The node that computes each value. Inputs have none."""
        return {value: node for node in self.nodes for value in node.outputs}

    def uses(self) -> Counter[Value]:
        """How often each value is read: by nodes, as an output or by a guard."""
        return Counter([*self.roots(), *(value for node in self.nodes for value in node.reads())])

    def pruned(self, outputs: Sequence[Value] | None = None, *, keep_effects: bool = True) -> Graph:
        """Return the graph without dead nodes; with other `outputs` if they are given."""
        graph = self if outputs is None else replace(self, outputs=list(outputs))
        live, kept = set(graph.roots()), []
        for node in reversed(self.nodes):
            if (keep_effects and not node.op.pure) or not live.isdisjoint(node.outputs):
                kept.append(node)
                live.update(node.reads())
        return replace(graph, nodes=kept[::-1])

    def __str__(self) -> str:
        return "\n".join(_lines(self))


def dimensions(attribute: object) -> list[Dimension]:
    """List the symbols of an attribute's size expressions."""
    found: list[Expr] = []
    pending = [attribute]
    while pending:
        if type(item := pending.pop()) is Expr:
            found.append(item)
        elif isinstance(item, tuple):
            pending += item
    return [atom for atom in atoms_in(found, {}) if isinstance(atom, Dimension)] if found else []


def measured(attribute: object) -> list[Value]:
    """List the values that an attribute's size expressions measure."""
    return [each.value for each in dimensions(attribute)]


def as_dimension(size: object) -> tuple[Value, int] | None:
    """Return the value and the axis, if a size is just that of one axis."""
    atom = size.atom if type(size) is Expr else None
    return (atom.value, atom.axis) if isinstance(atom, Dimension) else None


def map_dimensions(function: Callable[[Dimension], Term], attribute: Any) -> Any:
    """Evaluate an attribute's size expressions, with what `function` gives for each symbol."""
    values: dict[Atom, Any] = {each: function(each) for each in dimensions(attribute)}
    if all(type(new) is Expr and new.atom is old for old, new in values.items()):
        return attribute
    return map_leaves(lambda leaf: evaluate(leaf, values), attribute)


def map_leaves(function: Callable[[Any], Any], attribute: Any) -> Any:
    """Apply `function` to everything in an attribute that is not a tuple."""
    if type(attribute) is tuple:
        return tuple([map_leaves(function, item) for item in attribute])
    return function(attribute)


def sampled(attribute: Any) -> Any:
    """Replace each size expression in an attribute by its sample."""
    return map_leaves(sample_of, attribute)


def _lines(graph: Graph) -> Iterator[str]:
    results = [value for node in graph.nodes for value in node.outputs]
    names = {value: value.name or f"in{index}" for index, value in enumerate(graph.inputs)}
    names |= {value: f"%{index}" for index, value in enumerate(results)}

    def declare(values: Sequence[Value]) -> str:
        return ", ".join(f"{names[v]}: {v.type}" if v.known_type else names[v] for v in values)

    yield f"graph({declare(graph.inputs)}):"
    for node in graph.nodes:
        arguments = [names[value] for value in node.inputs]
        for name, attribute in node.attrs.items():
            if name not in node.bodies and attribute != node.op.attrs[name]:
                arguments.append(f"{name}={sampled(attribute)!r}")
        line = f"  {declare(node.outputs)} = {node.op.name}({', '.join(arguments)})"
        yield f"{line}  # {node.scope}" if node.scope else line
        for body in node.bodies.values():
            yield from (f"    {line}" for line in _lines(body))
    yield f"  return {', '.join(names[value] for value in graph.outputs)}"

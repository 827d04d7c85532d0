"""The IR: a graph of nodes in execution order, the values between them, and its printer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from minigluon.core.expressions import Expr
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


@dataclass(frozen=True, eq=False)
class SizeExpression:
    """A symbolic number in an attribute, so that a graph serves other input shapes.

    `operator` is "size", of a value and an axis, or a key of `sizes.OPERATORS`, of expressions
    and numbers. `sample` is its value when it was traced.
    """

    operator: str
    operands: tuple[Any, ...]
    sample: Any


@dataclass(frozen=True)
class Guard:
    """A condition for a graph to hold: the expression that Python read at `source` is unchanged."""

    formula: SizeExpression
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
        return [*self.outputs, *(v for guard in self.guards for v in measured(guard.formula))]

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


def measured(attribute: object) -> Iterator[Value]:
    """Yield the values that an attribute's size expressions measure."""
    if isinstance(attribute, Value):
        yield attribute
    elif isinstance(attribute, SizeExpression):
        yield from measured(attribute.operands)
    elif isinstance(attribute, tuple):
        for item in attribute:
            if isinstance(item, tuple | SizeExpression | Value):
                yield from measured(item)


def map_leaves(function: Callable[[Any], Any], attribute: Any) -> Any:
    """Apply `function` to everything in an attribute that is not a tuple."""
    if type(attribute) is tuple:
        return tuple([map_leaves(function, item) for item in attribute])
    return function(attribute)


def sampled(attribute: Any) -> Any:
    """Replace each size expression in an attribute by its sample."""
    return map_leaves(
        lambda leaf: leaf.sample if isinstance(leaf, SizeExpression) else leaf, attribute
    )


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

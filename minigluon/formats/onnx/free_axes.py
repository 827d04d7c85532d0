"""Finding the sizes that follow the inputs' free axes, by lowering the graph for other inputs.

A formula may look at sizes as it likes. What counts is that it gives the same nodes each time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from minigluon.core.errors import ShapeError
from minigluon.core.expressions import Atom, Expr, atoms_in
from minigluon.core.types import Shape
from minigluon.formats.onnx.builder import Layout
from minigluon.formats.onnx.lowering import Lowering
from minigluon.formats.onnx.variations import REFUSALS, Axis, Moved, Outcome, Variations, resized
from minigluon.graph.ir import Dimension, Graph, Node, Value, map_leaves


class FixedAxis(ShapeError):
    """An axis that was to be free serves only the example's size."""


class _Outline:
    """What a graph is apart from its sizes, and its values in an order that follows from that."""

    def __init__(self, graph: Graph) -> None:
        self.numbers: dict[Value, int] = {}
        self.rows: list[tuple[Node | None, Any]] = []
        self._atoms: dict[Atom, int] = {}
        self._add(graph)

    def _add(self, graph: Graph) -> None:
        self._define(graph.inputs)
        for node in graph.nodes:
            for body in node.bodies.values():
                self._add(body)
            attrs = self._plain((node.inputs, *map(node.attrs.get, node.op.attrs)))
            self.rows.append((node, (node.op, attrs, self._define(node.outputs))))
        self.rows.append((None, self._plain(tuple(graph.outputs))))

    def _define(self, values: Sequence[Value]) -> list[Any]:
        for value in values:
            self.numbers.setdefault(value, len(self.numbers))
        return [(value.type.ndim, value.type.dtype) for value in values]

    def _plain(self, attribute: Any) -> Any:
        def plain(leaf: Any) -> Any:
            if type(leaf) is Expr:
                return self._expression(leaf)
            if isinstance(leaf, Value):
                return self.numbers[leaf]
            return None if isinstance(leaf, Graph) else repr(leaf)

        return map_leaves(plain, attribute)

    def _expression(self, expr: Expr) -> Any:
        """Describe the atoms that are new in this expression, and its terms by atoms' numbers."""
        new = []
        for atom in atoms_in([expr], self._atoms):
            parts = (atom.value, atom.axis) if isinstance(atom, Dimension) else atom.operands
            new.append((atom.function, self._plain(parts)))
            self._atoms[atom] = len(self._atoms)
        return new, {tuple(sorted(self._atoms[x] for x in m)): n for m, n in expr.terms.items()}


class Probes:
    """The shapes of a lowered graph's values for the example, and for other sizes of `free` axes.

    A size that is the same for all of them is taken to be fixed. Free axes with the same name
    move together. If `lenient`, one that cannot vary stays fixed, as long as another can.
    """

    def __init__(self, example: Lowering, free: Mapping[Axis, str], lenient: bool) -> None:
        self._example, self._outline = example, _Outline(example.graph)
        self.unforeseen = _after_dynamic(example.graph, set())
        types = [value.type for value in example.graph.inputs]
        runs: list[tuple[Moved, list[Shape], str | None]] = []
        refusals: dict[Axis, Any] = {}

        def attempt(moved: Moved, is_pool: bool) -> Outcome:
            try:
                outline = _Outline(Lowering(example.source, resized(types, moved), example).graph)
            except REFUSALS as error:
                refusals.update(dict.fromkeys(moved, error))
                return "refused"
            if (culprit := self._culprit(outline)) and is_pool:
                return "another form"  # its axes are tried alone, to name the right one
            if culprit and 1 not in moved.values():  # an unrolled formula would only grow from here
                raise self._other_form(moved, culprit)
            runs.append((moved, [value.type.shape for value in outline.numbers], culprit))
            return "served"

        Variations(types, attempt).run(example.source, free)
        # Many an axis takes a size of 1, by broadcasting, and no other.
        varied = {axis for moved, _, _ in runs for axis, size in moved.items() if size != 1}
        self.free = {axis: name for axis, name in free.items() if axis in varied}
        runs = [run for run in runs if varied.issuperset(run[0])]
        for moved, _, culprit in runs:
            if culprit:
                raise self._other_form(moved, culprit)
        for axis in free:
            if axis not in varied and not (lenient and varied):
                raise self._refusal(axis, f"with another size, {refusals[axis]}")
        self._shapes = [[v.type.shape for v in self._outline.numbers], *(run[1] for run in runs)]
        self._own_names = {(example.graph.inputs[n], k): name for (n, k), name in self.free.items()}
        self._names = {
            self._history(*axis): name for axis, name in reversed(self._own_names.items())
        }

    def _culprit(self, other: _Outline) -> str | None:
        """The first operator that was lowered differently, if there is one."""
        pairs = zip_longest(self._outline.rows, other.rows, fillvalue=(None, None))
        before = None
        for (node, own), (_, found) in pairs:
            before = node or before
            if own != found:
                return self._example.origins[before] if before else "the model"
        return None

    def _other_form(self, moved: Moved, culprit: str) -> FixedAxis:
        axis, size = next(iter(moved.items()))
        return self._refusal(axis, f"for a size of {size}, {culprit} takes another form")

    def _refusal(self, axis: Axis, cause: str) -> FixedAxis:
        value = self._example.graph.inputs[axis[0]]
        return FixedAxis(
            f"axis {axis[1]} of the input '{value.name}' cannot be free in ONNX, so export it with "
            f"its size of {value.type.shape[axis[1]]} (dynamic=False fixes all axes): {cause}"
        )

    def _history(self, value: Value, axis: int) -> tuple[int | None, ...]:
        number = self._outline.numbers[value]
        if value in self.unforeseen:
            return (None,)
        return tuple([run[number][axis] for run in self._shapes])

    def layout(self, value: Value) -> Layout:
        seen = [set(self._history(value, axis)) for axis in range(value.type.ndim)]
        return Layout(tuple(x.pop() if len(x) == 1 else None for x in seen), value.type.dtype)

    def dimensions(self, value: Value) -> list[int | str | None]:
        """The sizes, with a free axis's name for each that always equals it."""
        return [
            self._own_names.get((value, axis)) or self._names.get(self._history(value, axis), size)
            for axis, size in enumerate(self.layout(value).sizes)
        ]


def _after_dynamic(graph: Graph, found: set[Value]) -> set[Value]:
    """`found`, with the values whose sizes may depend on the data, which no probe can foresee."""
    for node in graph.nodes:
        follows = node.op.dynamic or not found.isdisjoint(node.reads())
        for body in node.bodies.values():
            found.update(body.inputs if follows else ())
            follows = not _after_dynamic(body, found).isdisjoint(body.outputs) or follows
        found.update(node.outputs if follows else ())
    return found

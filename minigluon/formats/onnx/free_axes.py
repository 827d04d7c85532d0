"""Finding the sizes that follow the inputs' free axes, by lowering the graph for other inputs.

A formula may look at sizes as it likes. What counts is that it gives the same nodes each time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

from minigluon.core.errors import MXNetError, ShapeError
from minigluon.core.types import ArrayType, Shape
from minigluon.formats.onnx.builder import Layout
from minigluon.formats.onnx.lowering import Lowering
from minigluon.graph.ir import Graph, Node, SizeExpression, Value, map_leaves

Axis: TypeAlias = tuple[int, int]  # the position of an input, and of one of its axes

# From an example's size to others: the least, a half, a neighbour and a multiple.
_MOVES: tuple[Callable[[int], int], ...] = (
    lambda size: 1,
    lambda size: max(size // 2, 2),
    lambda size: size + 1,
    lambda size: 3 * size,
)


def _large(size: int) -> int:
    return size * max(8, 1000 // max(size, 1))


class FixedAxis(ShapeError):
    """An axis that was to be free serves only the example's size."""


class _Outline:
    """What a graph is apart from its sizes, and its values in an order that follows from that."""

    def __init__(self, graph: Graph) -> None:
        self.numbers: dict[Value, int] = {}
        self.rows: list[tuple[Node | None, Any]] = []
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
            if isinstance(leaf, SizeExpression):
                return leaf.operator, self._plain(leaf.operands)
            if isinstance(leaf, Value):
                return self.numbers[leaf]
            return None if isinstance(leaf, Graph) else repr(leaf)

        return map_leaves(plain, attribute)


class Probes:
    """The shapes of a lowered graph's values for the example, and for other sizes of `free` axes.

    A size that is the same for all of them is taken to be fixed. Free axes with the same name
    move together. If `lenient`, one that cannot vary stays fixed, as long as another can.
    """

    def __init__(self, example: Lowering, free: Mapping[Axis, str], lenient: bool) -> None:
        self._example, self._outline = example, _Outline(example.graph)
        self.unforeseen = _after_dynamic(example.graph, set())
        runs: list[tuple[dict[Axis, int], list[Shape], str | None]] = []
        refusals: dict[Axis, Any] = {}
        for moved, types in _variations([value.type for value in example.graph.inputs], free):
            try:
                outline = _Outline(Lowering(example.source, types, example).graph)
            except (MXNetError, IndexError, ValueError) as error:  # no input for this model
                refusals |= dict.fromkeys(moved, error)
                continue
            runs.append((moved, [v.type.shape for v in outline.numbers], self._culprit(outline)))
            if runs[-1][2] and 1 not in moved.values():
                break  # it is refused below, and an unrolled formula would only grow
        # Many an axis takes a size of 1, by broadcasting, and no other.
        varied = {axis for moved, _, _ in runs for axis, size in moved.items() if size != 1}
        self.free = {axis: name for axis, name in free.items() if axis in varied}
        runs = [run for run in runs if varied.issuperset(run[0])]
        for moved, _, culprit in runs:
            if culprit:
                axis, size = next(iter(moved.items()))
                raise self._refusal(axis, f"for a size of {size}, {culprit} takes another form")
        for axis in free:
            if axis not in varied and not (lenient and varied):
                raise self._refusal(axis, f"with another size, {refusals[axis]}")
        self._shapes = [[v.type.shape for v in self._outline.numbers], *(run[1] for run in runs)]

    def _culprit(self, other: _Outline) -> str | None:
        """The first operator that was lowered differently, if there is one."""
        pairs = zip_longest(self._outline.rows, other.rows, fillvalue=(None, None))
        before = None
        for (node, own), (_, found) in pairs:
            before = node or before
            if own != found:
                return self._example.origins[before] if before else "the model"
        return None

    def _refusal(self, axis: Axis, cause: str) -> FixedAxis:
        value = self._example.graph.inputs[axis[0]]
        return FixedAxis(
            f"axis {axis[1]} of the input '{value.name}' cannot be free in ONNX, so export it with "
            f"its size of {value.type.shape[axis[1]]} (dynamic=False fixes all axes): {cause}"
        )

    def _history(self, value: Value, axis: int) -> list[int | None]:
        number = self._outline.numbers[value]
        return [None] if value in self.unforeseen else [run[number][axis] for run in self._shapes]

    def layout(self, value: Value) -> Layout:
        seen = [set(self._history(value, axis)) for axis in range(value.type.ndim)]
        return Layout(tuple(x.pop() if len(x) == 1 else None for x in seen), value.type.dtype)

    def dimensions(self, value: Value) -> list[int | str | None]:
        """The sizes, with a free axis's name for each that always equals it."""
        found: list[int | str | None] = list(self.layout(value).sizes)
        for (position, axis), name in self.free.items():
            start = self._example.graph.inputs[position]
            for index in range(len(found)):
                same = self._history(value, index) == self._history(start, axis)
                if (start, axis) == (value, index) or (same and found[index] is None):
                    found[index] = name
        return found


def _variations(
    example: Sequence[ArrayType], free: Mapping[Axis, str]
) -> Iterator[tuple[dict[Axis, int], list[ArrayType]]]:
    """Other inputs, with the axes that moved: alone, or with those that may have to match them."""

    def size(axis: Axis) -> int:
        return example[axis[0]].shape[axis[1]]

    kinships: tuple[Callable[[Axis], Any], ...] = (
        free.get,
        lambda axis: (size(axis), axis[1]),
        size,
        lambda axis: None,
    )
    groups = [tuple(x for x in free if kin(x) == kin(axis)) for kin in kinships for axis in free]
    for group in dict.fromkeys(groups):
        # Typing an index takes a byte for each element, so no input is large on two axes.
        moves = (*_MOVES, _large) if len(dict(group)) == len(group) else _MOVES
        for new in dict.fromkeys(tuple(move(size(axis)) for axis in group) for move in moves):
            moved = {axis: n for axis, n in zip(group, new, strict=True) if n != size(axis)}
            shapes = [
                tuple(moved.get((position, axis), n) for axis, n in enumerate(kind.shape))
                for position, kind in enumerate(example)
            ]
            if moved:
                yield moved, list(map(ArrayType.with_shape, example, shapes))


def _after_dynamic(graph: Graph, found: set[Value]) -> set[Value]:
    """`found`, with the values whose sizes may depend on the data, which no probe can foresee."""
    for node in graph.nodes:
        follows = node.op.dynamic or not found.isdisjoint(node.reads())
        for body in node.bodies.values():
            found.update(body.inputs if follows else ())
            follows = not _after_dynamic(body, found).isdisjoint(body.outputs) or follows
        found.update(node.outputs if follows else ())
    return found

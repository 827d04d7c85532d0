"""Finding the sizes that follow the inputs' free axes, by typing the graph for other inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from minigluon.core.errors import MXNetError, ShapeError
from minigluon.core.types import ArrayType
from minigluon.formats.onnx.builder import Layout
from minigluon.formats.onnx.lowering import body_types
from minigluon.graph import sizes
from minigluon.graph.branching import cond
from minigluon.graph.ir import Graph, Value, measured
from minigluon.graph.looping import scan
from minigluon.graph.tracer import result_types

Axis: TypeAlias = tuple[int, int]  # the position of an input, and of one of its axes
Types: TypeAlias = dict[Value, Any]

# From an example's size to others: the least, a neighbour, multiples, and a large one.
_MOVES: tuple[Callable[[int], int], ...] = (
    lambda size: 1,
    lambda size: size + 1,
    lambda size: 2 * size,
    lambda size: 3 * size,
    lambda size: size * max(8, 1000 // max(size, 1)),
)
_MISFITS = (MXNetError, IndexError, ValueError, ZeroDivisionError)


class FixedAxis(ShapeError):
    """An axis that was to be free serves only the example's size."""


def _walk(graph: Graph, inputs: Sequence[ArrayType], *, into_bodies: bool) -> Types:
    """The type of every value. Raises if the graph does not hold for these inputs."""
    types: Types = dict(zip(graph.inputs, inputs, strict=True))
    waiting = list(graph.guards)
    try:
        for node in graph.nodes:
            given = [types[value] for value in node.inputs]
            attrs = {name: sizes.resolve(value, types) for name, value in node.attrs.items()}
            types.update(zip(node.outputs, result_types(node.op, given, attrs), strict=True))
            for body in node.bodies.values() if into_bodies and node.op in (cond, scan) else ():
                types |= _walk(body, body_types(node.op, given, attrs), into_bodies=True)
    finally:  # a guard explains a failure better than what follows from it
        typed = {value: _Typed(kind) for value, kind in types.items()} if waiting else {}
        for guard in waiting:
            if all(value in types for value in measured(guard.formula)):
                sizes.check(guard, typed)  # type: ignore[arg-type]
    return types


class _Typed:
    """As much of an array as a guard reads."""

    def __init__(self, kind: ArrayType) -> None:
        self.type, self.shape = kind, kind.shape


class Probes:
    """The types of a lowered graph's values for the example, and for other sizes of `free` axes.

    A size that is the same for all of them is taken to be fixed. Free axes with the same name
    move together. If `lenient`, one that cannot vary stays fixed, as long as another can.
    """

    def __init__(
        self, source: Graph, graph: Graph, free: Mapping[Axis, str], lenient: bool
    ) -> None:
        self._graph, self.free = graph, dict[Axis, str]()
        example = [value.type for value in graph.inputs]
        self._runs = [_walk(graph, example, into_bodies=True)]
        self._unforeseen = set(_after_dynamic(graph, set()))
        refusals: dict[Axis, Exception] = {}
        for moved, types in _variations(example, free):
            try:
                self._runs.append(_walk(graph, types, into_bodies=True))
                self.free |= {axis: free[axis] for axis in moved}
            except _MISFITS as error:
                refusals |= dict.fromkeys(moved, error)
                if _holds(source, types):  # the model serves them, but its ONNX form would not
                    raise self._refusal(moved[0], error) from None
        for axis in free:
            if axis not in self.free and not (lenient and self.free):
                raise self._refusal(axis, refusals[axis])

    def _refusal(self, axis: Axis, cause: Exception) -> FixedAxis:
        value = self._graph.inputs[axis[0]]
        return FixedAxis(
            f"axis {axis[1]} of the input '{value.name}' cannot be free in ONNX; export it with "
            f"the fixed size {value.type.shape[axis[1]]}. With another size: {cause}"
        )

    def _history(self, value: Value, axis: int) -> list[int | None]:
        shapes = [run[value].shape for run in self._runs]
        if odd := [shape for shape in shapes if len(shape) != value.type.ndim]:
            raise FixedAxis(
                f"an array has the shapes {shapes[0]} and {odd[0]} for different inputs, but in "
                "ONNX its number of axes is fixed; tell squeeze which axes to remove, or export "
                "with fixed sizes"
            )
        return [None] if value in self._unforeseen else [shape[axis] for shape in shapes]

    def layout(self, value: Value) -> Layout:
        seen = [set(self._history(value, axis)) for axis in range(value.type.ndim)]
        return Layout(tuple(x.pop() if len(x) == 1 else None for x in seen), value.type.dtype)

    def dimensions(self, value: Value) -> list[int | str | None]:
        """The sizes, with a free axis's name for each that always equals it."""
        found: list[int | str | None] = list(self.layout(value).sizes)
        for (position, axis), name in self.free.items():
            start = self._graph.inputs[position]
            for index in range(len(found)):
                same = self._history(value, index) == self._history(start, axis)
                if (start, axis) == (value, index) or (same and found[index] is None):
                    found[index] = name
        return found


def _holds(graph: Graph, types: Sequence[ArrayType]) -> bool:
    try:
        _walk(graph, types, into_bodies=False)
    except _MISFITS:
        return False
    return True


def _variations(
    example: Sequence[ArrayType], free: Mapping[Axis, str]
) -> Iterator[tuple[list[Axis], list[ArrayType]]]:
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
        for new in dict.fromkeys(tuple(move(size(axis)) for axis in group) for move in _MOVES):
            changed = {axis: n for axis, n in zip(group, new, strict=True) if n != size(axis)}
            if changed:
                shapes = [
                    tuple(changed.get((position, axis), n) for axis, n in enumerate(kind.shape))
                    for position, kind in enumerate(example)
                ]
                yield list(changed), list(map(ArrayType.with_shape, example, shapes))


def _after_dynamic(graph: Graph, found: set[Value]) -> set[Value]:
    """`found`, with the values whose sizes may depend on the data, which no probe can foresee."""
    for node in graph.nodes:
        follows = node.op.dynamic or not found.isdisjoint(node.reads())
        for body in node.bodies.values():
            found.update(body.inputs if follows else ())
            follows = not _after_dynamic(body, found).isdisjoint(body.outputs) or follows
        found.update(node.outputs if follows else ())
    return found

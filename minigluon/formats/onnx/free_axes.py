"""Finding the sizes that follow the inputs' free axes, by lowering the graph for other inputs.

A formula may look at sizes as it likes. What counts is that it gives the same nodes each time.
Each lowering walks the whole graph, so the axes of many inputs move in pools, as in group testing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Literal, TypeAlias, TypeVar

from minigluon.core.errors import MXNetError, ShapeError
from minigluon.core.expressions import Atom, Expr, atoms_in
from minigluon.core.sizes import ShapeEnv, solved
from minigluon.core.types import ArrayType, Shape
from minigluon.formats.onnx.builder import Layout
from minigluon.formats.onnx.lowering import Lowering
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Dimension, Graph, Node, Value, map_leaves
from minigluon.graph.tracer import Trace

Axis: TypeAlias = tuple[int, int]  # the position of an input, and of one of its axes
Group: TypeAlias = tuple[Axis, ...]  # axes that move together
Moved: TypeAlias = dict[Axis, int]
Outcome: TypeAlias = Literal["served", "refused", "another form"]
T = TypeVar("T")

REFUSALS = MXNetError, IndexError, ValueError  # of shapes that are no input for a model
_FEW = 6  # groups, for which pools would be no fewer

# From an example's size to others: the least, a half, a neighbour, a multiple and a large one.
_MOVES: tuple[Callable[[int], int], ...] = (
    lambda size: 1,
    lambda size: max(size // 2, 2),
    lambda size: size + 1,
    lambda size: 3 * size,
    lambda size: size * max(8, 1000 // max(size, 1)),
)


def resized(types: Sequence[ArrayType], moved: Mapping[Axis, int]) -> list[ArrayType]:
    """Return the inputs' types with other sizes on some axes."""
    return [
        kind.with_shape(tuple(moved.get((position, axis), n) for axis, n in enumerate(kind.shape)))
        for position, kind in enumerate(types)
    ]


class Variations:
    """Moves the free axes: alone, and with those that they may have to match.

    `attempt` gets the new sizes, and whether they are a pool's.
    """

    def __init__(
        self, types: Sequence[ArrayType], attempt: Callable[[Moved, bool], Outcome]
    ) -> None:
        self._types, self._attempt = types, attempt
        self._outcomes: dict[Hashable, Outcome] = {}

    def run(self, graph: Graph, free: Mapping[Axis, str]) -> None:
        names = _groups(free, free.__getitem__)
        kin = _groups(free, lambda axis: (self._size(axis), axis[1])), _groups(free, self._size)
        if len(names) <= _FEW:
            self._alone(names)
        else:
            ties = _ties(graph, self._types, free)
            self._alone([group for group in names if group[0] not in ties])
            self._pooled(_groups(ties, ties.__getitem__), all_vary=True)
            # These part axes that have to match, so most fail. Broadcasting lets some through.
            self._pooled([group for group in names if group[0] in ties])
        for groups in kin:
            self._pooled(groups)
        self._alone([tuple(free)])

    def _size(self, axis: Axis) -> int:
        return self._types[axis[0]].shape[axis[1]]

    def _alone(self, groups: Sequence[Group]) -> None:
        for group, move in itertools.product(groups, _MOVES):
            self._try(group, move, is_pool=False)

    def _pooled(self, groups: Sequence[Group], all_vary: bool = False) -> None:
        """Try a pool's groups one by one if it takes another form, or is refused unexpectedly."""
        for alike in _groups(groups, lambda group: frozenset(axis for _, axis in group)):
            if len(alike) <= _FEW:
                self._alone(alike)
                continue
            for pool, move in itertools.product(_pools(alike), _MOVES):
                outcome = self._try(tuple(itertools.chain(*pool)), move, is_pool=True)
                if outcome == "another form" or (all_vary and outcome == "refused"):
                    for group in pool:
                        self._try(group, move, is_pool=False)

    def _try(self, group: Group, move: Callable[[int], int], is_pool: bool) -> Outcome:
        # Typing an index takes a byte for each element, so no input is large on two axes.
        if move is _MOVES[-1] and len(dict(group)) < len(group):
            return "refused"
        sizes = {axis: self._size(axis) for axis in group}
        moved = {axis: move(size) for axis, size in sizes.items() if move(size) != size}
        if (key := (frozenset(moved.items()), is_pool)) not in self._outcomes:
            self._outcomes[key] = self._attempt(moved, is_pool) if moved else "served"
        return self._outcomes[key]


def _groups(items: Iterable[T], key: Callable[[T], Hashable]) -> list[tuple[T, ...]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return [*map(tuple, groups.values())]


def _pools(groups: Sequence[Group]) -> Iterator[list[Group]]:
    """Split by each bit of the groups' numbers, so that each moves once without any given other."""
    for bit, side in itertools.product(range((len(groups) - 1).bit_length()), (0, 1)):
        yield [group for number, group in enumerate(groups) if number >> bit & 1 == side]


def _ties(graph: Graph, types: Sequence[ArrayType], free: Mapping[Axis, str]) -> dict[Axis, Expr]:
    """Trace with a symbol for each name, and solve the guards: axes that must match get one size.

    An axis that a guard pins is left out. This only forms the pools; lowering has the last word.
    """
    env, trace = ShapeEnv(), Trace()
    samples = {name: types[position].shape[axis] for (position, axis), name in free.items()}
    symbols = {name: env.symbol(sample, lowest=0) for name, sample in samples.items()}
    inputs = resized(types, {axis: symbols[name] for axis, name in free.items()})
    trace.for_types = True
    try:
        with env, trace.plain():
            interpret(graph, [*map(trace.input, inputs)])
    except (*REFUSALS, TypeError):  # some decompositions take nothing but a real `int`
        return {}
    sizes = dict(zip(symbols, solved(env), strict=True))
    return {axis: sizes[name] for axis, name in free.items() if type(sizes[name]) is Expr}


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

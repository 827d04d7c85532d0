"""Choosing the other input shapes at which a graph is lowered, to see what follows its free axes.

Each lowering walks the whole graph, so the axes of many inputs move in pools, as in group testing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, TypeVar

from minigluon.core.errors import MXNetError
from minigluon.core.expressions import Expr
from minigluon.core.sizes import ShapeEnv, solved
from minigluon.core.types import ArrayType
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph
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

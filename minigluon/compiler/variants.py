"""Variants: the graphs of one function, each of which serves a range of input shapes.

The first shapes are traced as they are. An axis that is then seen to change is symbolic in every
later trace, unless its size is 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Generic, TypeAlias, TypeVar

from minigluon.core.expressions import Expr, atoms_in
from minigluon.core.size_functions import size_function
from minigluon.core.sizes import SMALLEST_SYMBOL, ShapeEnv, size_of, solved, substitution
from minigluon.core.types import Shape
from minigluon.graph.ir import Graph
from minigluon.graph.source import user_line
from minigluon.graph.specialization import specialized

T = TypeVar("T")
R = TypeVar("R")
Shapes: TypeAlias = tuple[Shape, ...]
Sizes: TypeAlias = tuple[int, ...]  # the values of a graph's symbols
Axis: TypeAlias = tuple[int, int]  # the number of an array, and of its axis

MOST_VARIANTS = 64


class Pattern:
    """The shapes for which one trace holds. Trace on `shapes`, inside `with pattern.env`.

    They are the inputs' shapes, and then those that operators get from the data, in stages.
    """

    def __init__(self, shapes: Shapes, varying: Iterable[Axis] = ()) -> None:
        self.env = ShapeEnv(user_line)
        self.shapes: Shapes = ()
        self._axes: list[Axis] = []  # of the symbols
        self._stages: dict[int, int] = {}  # from a number of shapes to their number of symbols
        self._functions: dict[int, Callable[..., tuple[Shapes, Sizes] | None]] = {}
        self._solution: list[int] = []
        self._solved_inputs: Shapes = ()  # the first stage, in the free symbols
        self._free: list[Expr] = []
        self.extend(shapes, varying)

    def extend(self, shapes: Shapes, varying: Iterable[Axis]) -> Shapes:
        """Add a stage. Return its shapes, with a symbol for each `varying` axis."""
        axes = [(n, axis) for n, axis in varying if shapes[n][axis] >= SMALLEST_SYMBOL]
        symbols = {(n, axis): self.env.symbol(shapes[n][axis]) for n, axis in axes}
        added = tuple(
            tuple(symbols.get((n, axis), size) for axis, size in enumerate(shape))
            for n, shape in enumerate(shapes)
        )
        self._axes += [(len(self.shapes) + n, axis) for n, axis in axes]
        self.shapes += added
        self._stages[len(self.shapes)] = len(self._axes)
        return added

    def finish(self) -> None:
        """Settle the graph's symbols, now that the trace has left all its guards."""
        solution, symbols = solved(self.env), self.env.symbols
        self._solution = [*map(size_of, solution)]
        inputs = self.shapes[: min(self._stages)]
        self._solved_inputs = substitution(symbols, self._solution)(inputs)
        self._free = [x for x, term in zip(symbols, solution, strict=True) if term is x]
        for length, count in self._stages.items():
            free = tuple(size_of(x) for x in symbols[:count] if x in self._free)
            self._functions[length] = size_function(self.env, (self.shapes[:length], free), count)

    def pinned_axes(self) -> set[Axis]:
        """Return the inputs' axes of which Python has needed the number itself."""
        atoms = atoms_in([guard for guard in self.env.guards if type(guard.sample) is not bool], {})
        pairs = zip(self._axes[: self._stages[min(self._stages)]], self.env.symbols, strict=False)
        return {axis for axis, symbol in pairs if symbol.atom in atoms}

    def simplified(self, graph: Graph) -> Graph:
        """Restate the traced graph in the symbols that the guards leave free."""
        graph = specialized(replace(graph, symbols=self.env.symbols), self._solution)
        return replace(graph, symbols=self._free)

    def inputs_at(self, sizes: Sizes) -> Shapes:
        """Return the shapes of the first stage, for which `match` gave these sizes."""
        shapes: Shapes = substitution(self._free[: len(sizes)], sizes)(self._solved_inputs)
        return shapes

    def match(self, shapes: Shapes) -> Sizes | None:
        """Given the shapes of some stages, return the values of their free symbols, if they fit."""
        values = self._values(shapes)
        found = None if values is None else self._functions[len(shapes)](*values)
        return found[1] if found and found[0] == shapes else None

    def failed_guard(self, shapes: Shapes) -> str:
        """Return the source of a guard that these shapes fail, if they have the pattern's form."""
        values = self._values(shapes)
        if values is None or min(values, default=0) < SMALLEST_SYMBOL:
            return ""
        restate = substitution(self.env.symbols[: len(values)], values)
        if restate(self.shapes[: len(shapes)]) != shapes:
            return ""
        guards = self.env.guards.items()
        return next((line for x, line in guards if restate(size_of(x)) != x.sample), "")

    def _values(self, shapes: Shapes) -> list[int] | None:
        try:
            return [shapes[n][axis] for n, axis in self._axes[: self._stages[len(shapes)]]]
        except LookupError:  # an earlier stage led to other operators
            return None


class Variants(Generic[T]):
    """What was built from the traces of one function, on arrays of the same ranks and dtypes."""

    def __init__(self) -> None:
        self._first: Shapes | None = None
        self._varying: set[Axis] = set()
        self._plain: set[Axis] = set()  # which are traced as numbers all the same
        self._variants: list[tuple[Pattern, T]] = []  # replaced whole, as threads read it

    def find(self, shapes: Shapes) -> tuple[T, Sizes] | None:
        """Return the oldest variant that serves these shapes, and the values of its symbols."""
        for pattern, variant in self._variants:
            if (sizes := pattern.match(shapes)) is not None:
                return variant, sizes
        return None

    def trace(self, shapes: Shapes, run: Callable[[Pattern], R]) -> tuple[Pattern, R]:
        """Call `run` on a pattern of these shapes, with symbols for the axes that have changed."""
        self._first = self._first or shapes
        for n, (first, shape) in enumerate(zip(self._first, shapes, strict=True)):
            self._varying |= {(n, axis) for axis, size in enumerate(shape) if size != first[axis]}
        # Some code takes nothing but a real `int`. So after an error, the axes that it pinned are
        # tried as numbers, and then all. Any other error comes again in the end.
        plain = set(self._plain)
        while (pattern := Pattern(shapes, sorted(self._varying - plain))).env.symbols:
            with suppress(Exception):
                result = _traced(pattern, run)
                self._plain = plain
                return result
            if not (axes := pattern.pinned_axes()):
                break
            plain |= axes
        result = _traced(Pattern(shapes), run)
        self._plain = plain
        return result

    def add(self, pattern: Pattern, variant: T) -> None:
        self._variants = [*self._variants[1 - MOST_VARIANTS :], (pattern, variant)]

    def discard(self, variant: T) -> None:
        self._variants = [each for each in self._variants if each[1] is not variant]

    def failed_guard(self, shapes: Shapes) -> str:
        """Return the source of the guard that keeps the latest similar variant from serving."""
        reasons = (pattern.failed_guard(shapes) for pattern, _ in reversed(self._variants))
        return next(filter(None, reasons), "")


def _traced(pattern: Pattern, run: Callable[[Pattern], R]) -> tuple[Pattern, R]:
    with pattern.env:
        result = run(pattern)
    pattern.finish()
    return pattern, result

"""The sizes of an exportable graph: how a trace hands them out, and how a call works them out."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as onp

from minigluon.core import expressions
from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.expressions import Expr, Function
from minigluon.core.sizes import ShapeEnv, Size, hint, pinned, size_of, term_of
from minigluon.graph.ir import Guard, Value, map_dimensions, measured
from minigluon.graph.source import is_ours, user_line

_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
# The functions that a file can hold, by the names that it has for them.
OPERATORS: dict[str, Function] = {
    name: getattr(operator, name) for name in (*_ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge")
}
_WRITABLE = {None, *OPERATORS.values()}

# The source of the guard that is being checked. A trace that copies the guard keeps it.
_checking: ContextVar[str] = ContextVar("guard", default="")


class DimensionEnv(ShapeEnv):
    """The owner of an exportable trace's sizes. It is open while it can `record` their guards.

    A file refuses what fails a guard, and cannot be traced again. So this leaves none in advance,
    such as for a divisor that might be 0.
    """

    scalars, in_object_arrays = (onp.integer, onp.floating), True

    def __init__(self, record: Callable[[Guard], None]) -> None:
        super().__init__()
        self.is_open, self.record = True, record

    def close(self) -> None:
        """Let go of the trace, which the graph's expressions would keep alive."""
        self.is_open = False
        del self.record

    def guard(self, expr: Expr) -> Any:
        self.record(Guard(expr, _checking.get() or user_line(with_folder=False)))
        return expr.sample

    def call(self, function: Function, *operands: Any) -> Any:
        """Apply a function. If `OPERATORS` cannot state the result, guard on what decides it."""
        if function is operator.neg:
            function, operands = operator.sub, (0, *operands)
        result = expressions.apply(function, *map(term_of, operands))
        atoms = () if function in _WRITABLE else expressions.atoms_in([result], {})
        if all(atom.function in _WRITABLE for atom in atoms):
            return size_of(result)
        return function(*(operands if function in (max, min) else map(pinned, operands)))

    def shown(self, size: Size) -> Any:
        """Leave no guard for a shape in one of minigluon's own messages."""
        caller = sys._getframe(2)  # of `Size.__repr__`
        return hint(size) if is_ours(caller.f_code.co_filename) else pinned(size)


def resolve(attribute: Any, arrays: Mapping[Value, ndarray]) -> Any:
    """Evaluate an attribute's size expressions for these arrays."""
    return map_dimensions(lambda each: arrays[each.value].shape[each.axis], attribute)


def check(guard: Guard, arrays: Mapping[Value, ndarray]) -> None:
    """Raise unless Python would have gone the same way with these arrays."""
    token = _checking.set(guard.source)
    try:
        found = pinned(resolve(guard.expr, arrays))
    finally:
        _checking.reset(token)
    if found != guard.expr.sample:
        shapes = " and ".join(str(arrays[value].type.shape) for value in measured(guard.expr))
        raise ShapeError(
            f"this graph does not hold for shape {shapes}: when it was traced, a size steered "
            f"Python at {guard.source}, giving {guard.expr.sample}; now it would give {found}. "
            "Pass sizes to operators only (x.shape[0], not len(x)) and branch with npx.cond; a "
            "graph from a file can also be exported again for this shape"
        )

"""Sizes that stay symbolic while a block is traced for export.

`x.shape[0]` is then a `Size`. Arithmetic on it builds a `Formula`, which an attribute can hold.
When Python needs the number itself, or the outcome of a comparison, it gets it, and the graph gets
a `Guard`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from minigluon.core import sizes
from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.graph.ir import Guard, SizeExpression, Value, map_leaves, measured
from minigluon.graph.source import user_line

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_UFUNCS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in (*_ARITHMETIC, *_COMPARISONS)
}

# The source of the guard that is being checked. A trace that copies the guard keeps it.
_checking: ContextVar[str] = ContextVar("guard", default="")


class Size:
    """A number that remembers how it came from shapes. `isinstance` takes it for that number."""

    __slots__ = ("formula", "guard")

    def __init__(self, formula: SizeExpression, guard: Callable[[Guard], None]) -> None:
        self.formula, self.guard = formula, guard

    def pin(self) -> Any:
        """The plain number. From now on the graph holds only where it is the same."""
        self.guard(Guard(self.formula, _checking.get() or user_line(with_folder=False)))
        return self.formula.sample

    def combine(self, name: str, *operands: Any) -> Any:
        operands = tuple(x.item() if getattr(x, "base", 0) is None else x for x in operands)
        if not all(isinstance(x, int | float) for x in operands):
            return NotImplemented
        parts = tuple(map(as_formula, operands))
        sample = OPERATORS[name](*(x.sample if isinstance(x, SizeExpression) else x for x in parts))
        result = Size(SizeExpression(name, parts, sample), self.guard)
        return result.pin() if name in _COMPARISONS else result

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.formula.sample)

    def __neg__(self) -> Any:
        return self.combine("sub", 0, self)

    def __bool__(self) -> bool:
        return bool(self.combine("ne", self, 0))

    def __index__(self) -> int:
        return operator.index(self.pin())

    def __getattr__(self, name: str) -> Any:
        getattr(self.formula.sample, name)  # what the number lacks raises before it is pinned
        return getattr(self.pin(), name)

    def __repr__(self) -> str:
        return repr(self.formula.sample)

    def __format__(self, spec: str) -> str:
        return format(self.pin(), spec)

    def __str__(self) -> str:
        return str(self.pin())

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = _UFUNCS.get(ufunc.__name__) if method == "__call__" and not options else None
        result = self.combine(name, *operands) if name else NotImplemented
        if result is NotImplemented:
            return getattr(ufunc, method)(*map(pinned, operands), **options)
        return result


def _define_operators() -> None:
    def symbolic(name: str, step: int) -> Callable[..., Any]:
        return lambda self, other: self.combine(name, *(self, other)[::step])

    def pinning(method: str) -> Callable[..., Any]:
        return lambda self, *others: getattr(self.pin(), method)(*others)

    for name in OPERATORS:
        setattr(Size, f"__{name}__", symbolic(name, 1))
    for name in _ARITHMETIC:
        setattr(Size, f"__r{name}__", symbolic(name, -1))
    for name in (
        *("int", "float", "hash", "abs", "pos", "round", "trunc", "floor", "ceil", "divmod"),
        *("rdivmod", "and", "rand", "or", "ror", "lshift", "rlshift", "rshift", "rrshift"),
    ):
        setattr(Size, f"__{name}__", pinning(f"__{name}__"))


_define_operators()


def as_formula(leaf: Any) -> Any:
    return leaf.formula if type(leaf) is Size else leaf


def pinned(leaf: Any) -> Any:
    return leaf.pin() if type(leaf) is Size else sizes.pinned(leaf)


def resolve(attribute: Any, arrays: Mapping[Value, ndarray]) -> Any:
    """An attribute with its formulas worked out for these arrays."""

    def work_out(leaf: Any) -> Any:
        if not isinstance(leaf, SizeExpression):
            return leaf
        if leaf.operator == "size":
            value, axis = leaf.operands
            return arrays[value].shape[axis]
        return OPERATORS[leaf.operator](*map(work_out, leaf.operands))

    return map_leaves(work_out, attribute)


def check(guard: Guard, arrays: Mapping[Value, ndarray]) -> None:
    """Raise unless Python would have gone the same way with these arrays."""
    token = _checking.set(guard.source)
    try:
        found = pinned(resolve(guard.formula, arrays))
    finally:
        _checking.reset(token)
    if found != guard.formula.sample:
        shapes = " and ".join(str(arrays[value].type.shape) for value in measured(guard.formula))
        raise ShapeError(
            f"this graph does not hold for shape {shapes}: when it was traced, a size steered "
            f"Python at {guard.source}, giving {guard.formula.sample}; now it would give {found}. "
            "Pass sizes to operators only (x.shape[0], not len(x)) and branch with npx.cond; a "
            "graph from a file can also be exported again for this shape"
        )

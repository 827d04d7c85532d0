"""Symbolic sizes: numbers in shapes and attributes that follow the sizes of a graph's inputs.

A `Size` acts as the `int` or `float` that it is in the traced call. Arithmetic on it gives another
`Size`. When Python needs the number itself, or the outcome of a comparison, it gets it, and the
`ShapeEnv` gets a *guard*: what is being built holds only for sizes that give the same answer. So
code that knows nothing of symbols stays right, and at worst is run again for other sizes.

Code that has a right way for any answer should ask without a guard: `same` for shortcuts, and
`hint` for cost models.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as onp

from minigluon.core import expressions
from minigluon.core.expressions import Atom, Expr, Function, Term

T = TypeVar("T")
SMALLEST_SYMBOL = 2  # 0 and 1 change what operators do, so they are never symbolic
_TYPICAL = 16
_sample_of = operator.attrgetter("expr.sample")

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_ROUNDINGS = (math.floor, math.ceil, math.trunc, round)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.pow, *_DIVISIONS)
_UFUNCS: dict[object, Function] = {
    onp.add: operator.add,
    onp.subtract: operator.sub,
    onp.multiply: operator.mul,
    onp.divide: operator.truediv,
    onp.floor_divide: operator.floordiv,
}


class ShapeEnv:
    """Some symbols, and the guards on them. Its sizes are symbolic only inside `with env:`.

    Outside, each is just its sample, as a number that Python had kept from that call would be.
    A guard is an expression that must equal its sample. `source` says where it was needed.
    """

    scalars: tuple[type, ...] = onp.int64, onp.float64  # NumPy's that compute as Python's numbers
    in_object_arrays = (
        False  # or else NumPy gets the number itself, and an array of the right dtype
    )

    def __init__(self, source: Callable[[], str] = str) -> None:
        self.symbols: list[Expr] = []
        self.guards: dict[Expr, str] = {}
        self.is_open, self._source = False, source

    def __enter__(self) -> ShapeEnv:
        self.is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False

    def symbol(self, sample: int, lowest: int = SMALLEST_SYMBOL) -> int:
        """Make a size that may be any integer from `lowest` on."""
        self.symbols.append(expressions.symbol(f"s{len(self.symbols)}", sample, lowest, self))
        size: int = size_of(self.symbols[-1])
        return size

    def guard(self, expr: Expr) -> Any:
        """Return an expression's sample, and require it from now on."""
        if expr.sample != expr.sample:  # NaN, which equals nothing: require the same symbols
            for atom in expressions.atoms_in([expr], {}):
                if atom.function is None:
                    self.guard(expressions.of_atom(atom))
        elif expr not in self.guards:
            self.guards[expr] = self._source()
        return expr.sample

    def call(self, function: Function, *operands: Any) -> Any:
        """Apply a function to this environment's sizes and Python's numbers."""
        # Guards come first for what would raise, or give a result of another type, at other sizes.
        if function in _DIVISIONS and not operands[1]:
            raise ZeroDivisionError("division by zero")
        if function is operator.pow and (operands[0] < 0 or operands[1] < 0 >= operands[0]):
            return function(*map(pinned, operands))
        return size_of(expressions.apply(function, *map(term_of, operands)))

    def shown(self, size: Size) -> Any:
        """Return the number for the `repr` of a size."""
        return pinned(size)


class Size:
    """A symbolic number. `isinstance` takes it for its sample.

    It `is_numpy` if a NumPy scalar went into it, and so stands for one.
    """

    __slots__ = ("expr", "is_numpy")

    def __init__(self, expr: Expr, is_numpy: bool = False) -> None:
        self.expr, self.is_numpy = expr, is_numpy

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.expr.sample)

    def __bool__(self) -> bool:
        return bool(_combined(operator.ne, self, 0))

    def __repr__(self) -> str:
        return repr(self.expr.owner.shown(self))

    def __pos__(self) -> Size:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return _combined(round, self) if digits is None else _combined(round, self, digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __getattr__(self, name: str) -> Any:
        if name == "__array__" and not self.expr.owner.in_object_arrays:
            return lambda dtype=None, copy=None: onp.array(pinned(self), dtype)
        getattr(self.expr.sample, name)  # what the number lacks raises before it is pinned
        return getattr(pinned(self), name)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self.__class__, (pinned(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        is_plain = all(type(x) in (Size, int, float) or isinstance(x, onp.number) for x in operands)
        if is_plain and ufunc in _UFUNCS and method == "__call__" and not options:
            return _combined(_UFUNCS[ufunc], *operands)
        return getattr(ufunc, method)(*map(pinned, operands), **options)


_CLOSED = ShapeEnv()


def _combined(function: Function, *operands: Any) -> Any:
    """Apply a function to sizes and numbers."""
    usual = None  # the environment, if there are only its sizes and Python's integers
    for each in operands:
        if type(each) is Size and not each.is_numpy and usual in (None, each.expr.owner):
            usual = each.expr.owner
        elif type(each) is not int:
            break
    else:
        if usual is not None and usual.is_open:
            result = usual.call(function, *operands)
            return pinned(result) if function in _COMPARISONS else result
    if Size not in map(type, operands):
        return function(*operands)
    owners = [x.expr.owner for x in operands if type(x) is Size and x.expr.owner.is_open]
    env = owners[0] if owners else _CLOSED
    plain = [x.item() if issubclass(type(x), env.scalars) else x for x in operands]
    is_plain = all(type(x) in (Size, int, float, bool) for x in plain)
    if not is_plain or owners.count(env) < len(owners):
        if not all(isinstance(x, numbers.Number | onp.generic) for x in operands):
            return NotImplemented
        return function(*map(pinned, operands))
    result = env.call(function, *plain)
    if function in _COMPARISONS:
        return pinned(result)
    if not any(x.is_numpy if type(x) is Size else isinstance(x, onp.generic) for x in operands):
        return result
    is_rounded = function in _ROUNDINGS and len(operands) == 1  # which gives Python's int
    return Size(result.expr, not is_rounded) if type(result) is Size else result


def _define_methods() -> None:
    def symbolic(function: Function, step: int = 1) -> Function:
        return lambda *operands: _combined(function, *operands[::step])

    def pinning(function: Function, step: int = 1) -> Function:
        return lambda *operands: function(*map(pinned, operands[::step]))

    unary = operator.neg, operator.abs, math.floor, math.ceil, math.trunc
    bitwise = operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift
    plain = int, float, complex, hash, str, format, operator.index, operator.invert
    for make, functions, reflected in (
        (symbolic, (*_ARITHMETIC, *_COMPARISONS, *unary), _ARITHMETIC),
        (pinning, (*bitwise, *plain), bitwise),
    ):
        for function in functions:
            name = function.__name__.rstrip("_")
            setattr(Size, f"__{name}__", make(function))
            if function in reflected:
                setattr(Size, f"__r{name}__", make(function, -1))


_define_methods()


def size_of(term: Term) -> Any:
    """Wrap an expression as a `Size`. A number stays as it is."""
    return Size(term) if type(term) is Expr else term


def term_of(value: Any) -> Term:
    """Unwrap a `Size`, to its expression or, outside its environment, its sample."""
    if type(value) is not Size:
        return value
    return value.expr if value.expr.owner.is_open else value.expr.sample


def pinned(value: Any) -> Any:
    """Return the plain number, and guard that it stays the same."""
    term = term_of(value)
    return term.owner.guard(term) if type(term) is Expr else term


def unwrapped(value: Any) -> Any:
    """Pin a size, and return what eager code would have in its place."""
    is_numpy = type(value) is Size and value.is_numpy
    return onp.array(pinned(value))[()] if is_numpy else pinned(value)


def is_static(*values: object) -> bool:
    """Whether none of the values is symbolic."""
    return not any(type(term_of(value)) is Expr for value in values)


def hint(value: T) -> T:
    """Replace sizes by their samples, without a guard. Only speed may depend on the result."""
    return value if type(value) is int else map_sizes(_sample_of, value)


def typical(value: T) -> T:
    """Like `hint`, but for a choice that is to suit all sizes, where the traced ones were tiny."""

    def estimate(size: Size) -> Any:
        symbols = (x for x in expressions.atoms_in([size.expr], {}) if x.function is None)
        found = expressions.evaluate(size.expr, {x: max(x.sample, _TYPICAL) for x in symbols})
        return max(found, size.expr.sample, key=abs) if found * size.expr.sample > 0 else hint(size)

    return map_sizes(lambda size: hint(size) if is_static(size) else estimate(size), value)


def same(first: object, second: object) -> bool:
    """Whether two sizes, or tuples with sizes, are surely equal. It leaves no guard."""
    if type(first) is int is type(second):
        return first == second
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return bool(term_of(first) == term_of(second))


def surely_at_most(size: int, bound: int) -> bool:
    """Whether `size <= bound` at all sizes. It leaves no guard."""
    return expressions.bounds_of(term_of(bound - size))[0] >= 0


def upper_bound(size: int) -> int:
    """Return a number that the size never exceeds, if there is one, or else the size itself."""
    highest = expressions.bounds_of(term_of(size))[1]
    return int(highest) if math.isfinite(highest) else size


def max_size(*sizes: int) -> int:
    """`max`, without a guard."""
    result: int = _combined(max, *sizes) if len(sizes) > 1 else sizes[0]
    return result


def min_size(*sizes: int) -> int:
    """`min`, without a guard."""
    result: int = _combined(min, *sizes) if len(sizes) > 1 else sizes[0]
    return result


def deferred(function: Callable[..., int], *sizes: int) -> int:
    """Call a pure function of integers once they are known, so that its branches need no guards."""
    result: int = _combined(function, *sizes)
    return result


def map_sizes(function: Callable[[Any], Any], value: T, kind: type = Size) -> T:
    """Apply a function to each `kind` in tuples, lists, dicts and frozen dataclasses.

    What holds none is returned as the same object.
    """
    own: Any = type(value)
    if own is kind:
        return function(value)  # type: ignore[no-any-return]
    if own is int or (parts := _parts_getter(own)) is None:
        return value
    old = parts(value)
    new = [item if type(item) is int else map_sizes(function, item, kind) for item in old]
    if all(map(operator.is_, new, old)):
        return value
    if own is dict:
        return dict(zip(value, new, strict=True))  # type: ignore[call-overload,return-value]
    return own(new) if own in (tuple, list) else own(*new)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def _parts_getter(kind: Any) -> Callable[[Any], Collection[Any]] | None:
    """Make the function that takes apart a value of a class in which sizes may lie."""
    if issubclass(kind, tuple | list):
        return tuple
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[union-attr]
        names = [field.name for field in dataclasses.fields(kind)]
        return lambda value: [getattr(value, name) for name in names]
    return dict.values if kind is dict else None


def substitution(symbols: Sequence[Expr], sizes: Sequence[int]) -> Callable[[Any], Any]:
    """Make a function that restates a value with these sizes, plain or symbolic, for symbols."""
    values: dict[Any, Term] = {
        symbol.atom: getattr(size, "expr", size)
        for symbol, size in zip(symbols, sizes, strict=True)
    }
    found: dict[Expr, Term] = {}

    def restate(size: Size) -> Any:
        if size.expr not in found:
            found[size.expr] = size_of(expressions.evaluate(size.expr, values))
        return found[size.expr]

    return lambda value: map_sizes(restate, value)


def solved(env: ShapeEnv) -> list[Term]:
    """Restate each symbol in as few symbols as the guards allow, such as one batch size for all."""
    known: dict[Any, Term] = {symbol.atom: symbol for symbol in env.symbols}

    def restated(term: Term) -> Term:
        """A solution may hold symbols that were solved after it."""
        while True:
            values = {x: known[x] for x in expressions.atoms_in([term], {}) if x in known}
            settled = all(type(value) is Expr and value.atom is x for x, value in values.items())
            term = expressions.evaluate(term, values)
            if settled:
                return term

    for guard in env.guards:
        if type(zero := restated(_difference(guard))) is Expr:
            known |= _solution(zero)
    for atom, term in known.items():  # oldest first, so that each takes one step
        known[atom] = restated(term)
    return list(known.values())


def _difference(guard: Expr) -> Term:
    """Return an integer expression that the guard requires to be 0; for an inequality, just 0."""
    if type(guard.sample) is int:
        return guard - guard.sample
    atom = guard.atom
    assert atom is not None
    is_equation = atom.function is (operator.eq if guard.sample else operator.ne)
    gap = atom.operands[0] - atom.operands[1] if is_equation else 0
    return gap if type(expressions.sample_of(gap)) is int else 0


def _solution(zero: Expr) -> dict[Atom, Term]:
    """Solve `zero == 0` for its newest symbol, if that is a whole multiple of the other terms."""
    atom = [each for each in expressions.atoms_in([zero], {}) if each.function is None][-1]
    factor = zero.terms.get((atom,), 0)
    rest = zero - factor * expressions.of_atom(atom)
    is_solved = atom not in expressions.atoms_in([rest], {}) and same(rest % factor, 0)
    return {atom: -rest // factor} if is_solved else {}

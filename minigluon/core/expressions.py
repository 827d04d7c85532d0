"""Expressions over symbols: the arithmetic of sizes that are not known until a graph is called.

An integer expression is a polynomial over *atoms*. An atom is a symbol, or a call that is no
polynomial, such as a floor division. Polynomials are canonical and interned, so two that are equal
term by term are one object, and a sum of any length is flat. Every expression has a `sample`, its
value in the call that was traced, and bounds. What the bounds decide is folded to a number.
What would grow long by being multiplied out stays a call, so that no expression blows up.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

Function: TypeAlias = Callable[..., Any]
Monomial: TypeAlias = "tuple[Atom, ...]"  # the newest atom first
Terms: TypeAlias = "dict[Monomial, int]"
Bounds: TypeAlias = tuple[float, float]
Term: TypeAlias = Any  # an `Expr` or a Python number

_UNBOUNDED: Bounds = -math.inf, math.inf
_HIGHEST_POWER = 4  # that is multiplied out
_LONG = 256  # the `length` beyond which simplifying may not make an expression longer
_serials = itertools.count()
_serial_of, _sample_of = operator.attrgetter("serial"), operator.attrgetter("sample")


class Atom:
    """A symbol, if `function` is None, or else a call. It is newer than the atoms that it reads.

    `owner` is whatever made the symbols in it.
    """

    __slots__ = (
        "__weakref__",
        "bounds",
        "function",
        "length",
        "name",
        "operands",
        "owner",
        "sample",
        "serial",
    )

    def __init__(
        self,
        function: Function | None,
        operands: tuple[Term, ...],
        sample: float,
        bounds: Bounds,
        owner: Any,
        name: str,
    ) -> None:
        self.function, self.operands, self.sample = function, operands, sample
        self.bounds, self.owner, self.name, self.serial = bounds, owner, name, next(_serials)
        self.length = sum(map(_length, operands)) or 1

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.operands))})" if self.function else self.name


def _binary(function: Function, step: int = 1) -> Callable[[Expr, Term], Term]:
    def method(self: Expr, other: Term) -> Term:
        is_term = type(other) in (Expr, int, float, bool)
        return apply(function, *(self, other)[::step]) if is_term else NotImplemented

    return method


class Expr:
    """A polynomial that is not a constant. `==` compares the terms, and there is no `<`.

    One whose sample is a float or a bool is a single atom. `length` counts the symbols that it
    would have if it were written out as a tree. `results` are those of the calls that it has been
    the first expression in: a compiler asks the same few questions about each size many times.
    """

    __slots__ = ("__weakref__", "length", "owner", "results", "sample", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms, self.results = terms, dict[object, Term]()
        self.owner = next(atom.owner for monomial in terms for atom in monomial)
        self.sample: Any = _total(terms, _sample_of)
        self.length: int = sum([atom.length for monomial in terms for atom in monomial])

    @property
    def bounds(self) -> Bounds:
        return _bounds(self.terms)

    @property
    def atom(self) -> Atom | None:
        """The atom that is all of this expression, if there is one."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if len(monomial) == 1 and factor == 1 and not others else None

    def __repr__(self) -> str:
        return " + ".join(
            "*".join([str(factor)] * (factor != 1 or not monomial) + [*map(repr, monomial)])
            for monomial, factor in sorted(self.terms.items(), key=_rank, reverse=True)
        ).replace("+ -", "- ")

    def __neg__(self) -> Term:
        return apply(operator.mul, self, -1)

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, -1)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, -1)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, -1)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _binary(operator.floordiv, -1)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, -1)


_KEYS = {Expr, int}  # a float or a bool would equal an integer
# Keys hold ids, since an atom's owner would keep the value alive.
_calls: weakref.WeakValueDictionary[object, Atom] = weakref.WeakValueDictionary()
_interned: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()


def symbol(name: str, sample: int, lowest: float, owner: object = None) -> Expr:
    """Make a new symbol for an integer of at least `lowest`."""
    return of_atom(Atom(None, (), sample, (lowest, math.inf), owner, name))


def sample_of(term: Term) -> Any:
    return term.sample if type(term) is Expr else term


def _length(term: Term) -> int:
    return term.length if type(term) is Expr else 0


def bounds_of(term: Term) -> Bounds:
    return term.bounds if type(term) is Expr else (term, term)


def _bounds(terms: Terms) -> Bounds:
    """Bound each term alone, and again using that `d * (x // d)` is within `d - 1` of `x`."""
    low: float = 0
    high: float = 0
    for monomial, factor in terms.items():
        least: float = factor
        most: float = factor
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in (least, most) for b in atom.bounds]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    if math.isfinite(low) or math.isfinite(high) or not (quotient := _quotient_in(terms)):
        return low, high
    factor, (top, step) = terms[quotient,], quotient.operands
    least, most = _bounds(_combination(terms | {(quotient,): 0}, step, top.terms, factor))
    slack = sorted((0, -factor * (step - 1)))
    return -_floor(-least - slack[0], step), _floor(most + slack[1], step)


def _quotient_in(terms: Terms) -> Atom | None:
    """Find the newest term that is a multiple of a floor division by a number."""
    if sum([atom.length for monomial in terms for atom in monomial]) > _LONG:
        return None  # the callers recurse for each one
    atoms = (monomial[0] for monomial in terms if len(monomial) == 1)
    found = (x for x in atoms if x.function is operator.floordiv and type(x.operands[1]) is int)
    return max(found, key=_serial_of, default=None)


def _floor(bound: float, divisor: int) -> float:
    return bound // divisor if math.isfinite(bound) else bound


def constant_of(term: Term) -> int:
    """The constant term of an integer expression."""
    return _terms(term).get((), 0)


def apply(function: Function, *operands: Term) -> Term:
    """Call a pure function on numbers and expressions, and simplify the result."""
    kinds = [*map(type, operands)]
    if Expr not in kinds:
        return function(*operands)
    if not _KEYS.issuperset(kinds):
        return _simplified(function, operands)
    results, key = operands[kinds.index(Expr)].results, (function, operands)
    if (result := results.get(key)) is None:
        result = results[key] = _simplified(function, operands)
    return result


def _simplified(function: Function, operands: tuple[Term, ...]) -> Term:
    if function in _ON_INTEGERS and all(type(sample_of(x)) in (int, bool) for x in operands):
        result = _ON_INTEGERS[function](*operands)
        if _length(result) > _LONG and result.length > sum(map(_length, operands)):
            return opaque(function, operands, result.bounds)
        return result
    quotient = operands[0].atom if function in (math.floor, math.ceil) else None
    if quotient and quotient.function is operator.truediv:
        sign, (top, bottom) = 1 if function is math.floor else -1, quotient.operands
        if type(sample_of(top)) is int and type(bottom) is int:
            return sign * (sign * top // bottom)
    return opaque(function, operands)


def opaque(function: Function, operands: tuple[Term, ...], bounds: Bounds = _UNBOUNDED) -> Expr:
    """Make the atom for a call, without simplifying it."""
    key = function, *(id(x) if type(x) is Expr else repr(x) for x in operands)
    if (found := _calls.get(key)) is None:
        owner = next(x.owner for x in operands if type(x) is Expr)
        sample, name = function(*map(sample_of, operands)), getattr(function, "__name__", "call")
        found = _calls[key] = Atom(function, operands, sample, bounds, owner, name)
    return of_atom(found)


def atoms_in(terms: Iterable[Term], known: Mapping[Atom, object]) -> list[Atom]:
    """List the atoms that are needed besides those `known`, each after those that it reads."""
    found, pending = set[Atom](), list(terms)
    while pending:
        if type(term := pending.pop()) is Expr:
            for atom in itertools.chain(*term.terms):
                if atom not in found and atom not in known:
                    found.add(atom)
                    pending += atom.operands
    return sorted(found, key=_serial_of)


def evaluate(term: Term, values: dict[Atom, Any], call: Function = apply) -> Any:
    """Compute an expression from its symbols' values, which may be of any class with + and *.

    A symbol without a value stands for its sample. The other atoms are added to `values`.
    """

    def value_of(term: Term) -> Any:
        return _total(term.terms, values.__getitem__) if type(term) is Expr else term

    for atom in atoms_in([term], values):
        operands = map(value_of, atom.operands)
        values[atom] = call(atom.function, *operands) if atom.function else atom.sample
    return value_of(term)


def _total(terms: Terms, value_of: Callable[[Atom], Any]) -> Any:
    """Add the terms in pairs, which keeps shallow whatever their values build."""
    parts: list[Any] = []
    for monomial, factor in terms.items():
        product = factor if factor != 1 or not monomial else None
        for atom in monomial:
            product = value_of(atom) if product is None else value_of(atom) * product
        parts.append(product)
    while len(parts) > 2:
        parts = [*map(operator.add, parts[::2], parts[1::2]), *parts[len(parts) // 2 * 2 :]]
    return parts[0] + parts[1] if parts[1:] else parts[0]


# Polynomials


def _terms(term: Term) -> Terms:
    return term.terms if type(term) is Expr else {(): int(term)} if term else {}


def _polynomial(terms: Terms) -> Term:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    key = frozenset([(factor, *map(id, monomial)) for monomial, factor in terms.items()])
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Expr(terms)
    return found


def of_atom(atom: Atom) -> Expr:
    found: Expr = _polynomial({(atom,): 1})
    return found


def _rank(term: tuple[Monomial, int]) -> tuple[int, ...]:
    """Order terms by degree and then by their atoms, which multiplying does not upset."""
    return len(term[0]), *map(_serial_of, term[0])


def _combination(a: Terms, times: int, b: Terms, other_times: int) -> Terms:
    terms = {monomial: times * factor for monomial, factor in a.items()}
    for monomial, factor in b.items():
        terms[monomial] = terms.get(monomial, 0) + other_times * factor
    return {monomial: factor for monomial, factor in terms.items() if factor}


def _add(a: Term, b: Term, sign: int = 1) -> Term:
    return a if b == 0 else _polynomial(_combination(_terms(a), 1, _terms(b), sign))


def _multiply(a: Term, b: Term) -> Term:
    if type(a) is not Expr or type(b) is not Expr:
        expr, number = (a, b) if type(a) is Expr else (b, a)
        return expr if number == 1 else _polynomial(_combination(expr.terms, number, {}, 0))
    if min(counts := (len(a.terms), len(b.terms))) > 1 and math.prod(counts) > _LONG:
        return opaque(operator.mul, (a, b))
    terms: Terms = {}
    for (left, x), (right, y) in itertools.product(_terms(a).items(), _terms(b).items()):
        monomial = tuple(sorted(left + right, key=_serial_of, reverse=True))
        terms[monomial] = terms.get(monomial, 0) + x * y
    return _polynomial(terms)


def _common_factor(term: Expr) -> int:
    return math.gcd(*(factor for monomial, factor in term.terms.items() if monomial))


def _exact_quotient(top: Term, bottom: Expr) -> Term:
    """Divide polynomials by long division. Return None for a remainder, or a long quotient."""
    quotient, (lead, unit) = 0, max(bottom.terms.items(), key=_rank)
    while terms := _terms(top):
        monomial, factor = max(terms.items(), key=_rank)
        rest = tuple((Counter(monomial) - Counter(lead)).elements())
        if len(rest) != len(monomial) - len(lead) or factor % unit or _length(quotient) > _LONG:
            return None
        part = _polynomial({rest: factor // unit})
        quotient, top = quotient + part, top - _multiply(bottom, part)
    return quotient


def _floor_divide(top: Term, bottom: Term) -> Term:
    if type(bottom) is Expr:
        if (quotient := _exact_quotient(top, bottom)) is not None:
            return quotient
        is_natural = min(bounds_of(top)[0], bottom.bounds[0]) >= 0
        return opaque(operator.floordiv, (top, bottom), (0, math.inf) if is_natural else _UNBOUNDED)
    if bottom < 0:
        return _floor_divide(-top, -bottom)
    if max(top.terms.items(), key=_rank)[1] < 0:
        return -((bottom - 1 - top) // bottom)
    # Multiples of the divisor come out whole, and a common factor of the rest cancels.
    whole = _polynomial({monomial: factor // bottom for monomial, factor in top.terms.items()})
    rest = top - whole * bottom
    if type(rest) is not Expr:
        return whole
    if (common := math.gcd(_common_factor(rest), bottom)) > 1:
        return whole + rest // common // (bottom // common)
    # (a // b + c) // d is (a + b c) // (b d), so a stack of strided layers has one division each.
    if (quotient := _quotient_in(rest.terms)) and rest.terms[quotient,] == 1:
        inner, step = quotient.operands
        return whole + (inner + step * (rest - of_atom(quotient))) // (step * bottom)
    low, high = (_floor(bound, bottom) for bound in rest.bounds)
    return whole + opaque(operator.floordiv, (rest, bottom), (low, high))


def _power(base: Term, exponent: Term) -> Term:
    if type(exponent) is int and 0 <= exponent <= _HIGHEST_POWER:
        return math.prod([base] * exponent)
    return opaque(operator.pow, (base, exponent))


def _extreme(function: Function, sign: int) -> Function:
    """Make `max` or `min`, which leave out what the bounds show can never win."""

    def beats(a: Term, b: Term) -> bool:
        is_ahead = sign * (sample_of(a) - sample_of(b)) >= 0  # which settles half of all pairs
        return is_ahead and _bounds(_combination(_terms(a), sign, _terms(b), -sign))[0] >= 0

    def extreme(*operands: Term) -> Term:
        kept: list[Term] = []
        for each in operands:
            if not any(beats(other, each) for other in kept):
                kept = [*(other for other in kept if not beats(each, other)), each]
        low, high = map(function, zip(*map(bounds_of, kept), strict=True))
        return kept[0] if len(kept) == 1 else opaque(function, tuple(kept), (low, high))

    return extreme


# Comparisons of integers are all stated as `x >= 0`, `x == 0` or `x != 0`.


def _at_least(a: Term, b: Term, margin: int = 0) -> Term:
    low, high = bounds_of(excess := a - b - margin)
    if low >= 0 or high < 0:
        return low >= 0
    return opaque(operator.ge, (excess // _common_factor(excess), 0))


def _equality(function: Function) -> Function:
    def compare(a: Term, b: Term) -> Term:
        low, high = bounds_of(gap := a - b)
        if low == high or low > 0 or high < 0:
            return function(low if low > 0 else high, 0)
        if constant_of(gap) % (common := _common_factor(gap)):
            return function(1, 0)
        sign = 1 if max(gap.terms.items(), key=_rank)[1] > 0 else -1
        return opaque(function, (gap // (sign * common), 0))

    return compare


_ON_INTEGERS: dict[Function, Function] = {
    operator.add: _add,
    operator.sub: lambda a, b: _add(a, b, -1),
    operator.mul: _multiply,
    operator.neg: lambda a: _multiply(a, -1),
    operator.floordiv: _floor_divide,
    operator.mod: lambda a, b: a - a // b * b,
    operator.pow: _power,
    operator.abs: lambda a: apply(max, a, -a),
    max: _extreme(max, 1),
    min: _extreme(min, -1),
    operator.ge: _at_least,
    operator.gt: lambda a, b: _at_least(a, b, 1),
    operator.le: lambda a, b: _at_least(b, a),
    operator.lt: lambda a, b: _at_least(b, a, 1),
    operator.eq: _equality(operator.eq),
    operator.ne: _equality(operator.ne),
    **dict.fromkeys((math.floor, math.ceil, math.trunc), lambda a: a),
}

"""Size functions: generated Python that checks an environment's guards and evaluates its sizes.

This is all that a compiled graph costs at new sizes, so it is straight-line code that computes each
distinct expression once.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

from minigluon.core.expressions import Atom, Expr, Function, Term, atoms_in
from minigluon.core.sizes import ShapeEnv, Size, hint

T = TypeVar("T")

_LONGEST_CHAIN = 16  # of additions; Python's compiler recurses into longer ones
_INFIX: dict[Function | None, str] = {
    operator.floordiv: "//",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


class _Source:
    """The lines of a function. Whatever is not an integer reaches them through `constants`."""

    def __init__(self, symbols: list[Expr]) -> None:
        self.atoms: dict[Any, str] = {x.atom: f"s{number}" for number, x in enumerate(symbols)}
        self.lines = [f"def sizes({', '.join(self.atoms.values())}):"]
        self.constants: dict[str, object] = {}
        self._names: dict[Expr, str] = {}

    def constant(self, value: object) -> str:
        if type(value) is int:
            return f"({value})"
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def _assign(self, text: str) -> str:
        self.lines.append(f" v{len(self.lines)} = {text}")
        return f"v{len(self.lines) - 1}"

    def name(self, term: Term) -> str:
        """Compute an expression, unless an earlier line has."""
        if type(term) is not Expr:
            return self.constant(term)
        if term not in self._names:
            for atom in atoms_in([term], self.atoms):
                self.atoms[atom] = self._call(atom)
            products = [
                " * ".join([*map(self.atoms.__getitem__, monomial), *[f"({n})"] * (n != 1)]) or "1"
                for monomial, n in term.terms.items()
            ]
            is_long = len(products) > _LONGEST_CHAIN
            text = f"sum(({', '.join(products)}))" if is_long else " + ".join(products)
            self._names[term] = text if term.atom else self._assign(text)
        return self._names[term]

    def _call(self, atom: Atom) -> str:
        if atom.function is None:  # of another environment, which is closed
            return self.constant(atom.sample)
        operands = [*map(self.name, atom.operands)]
        if atom.function in _INFIX:
            return self._assign(f" {_INFIX[atom.function]} ".join(operands))
        return self._assign(f"{self.constant(atom.function)}({', '.join(operands)})")

    def display(self, value: Any) -> str:
        """Write the expression that builds a value of nested tuples, lists and dicts."""
        if type(value) is Size:
            return self.name(value.expr)
        if type(value) is int or hint(value) is value:
            return self.constant(value)
        if isinstance(value, dict):
            pairs = (f"{self.constant(key)}: {self.display(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        items = "".join(f"{self.display(item)}, " for item in value)
        if type(value) in (tuple, list):
            return f"({items})" if type(value) is tuple else f"[{items}]"
        return f"{self.constant(type(value))}({items})"

    def function(self, result: str) -> Function:
        # The text holds nothing but integers and names made here.
        exec("\n".join([*self.lines, f" return {result}"]), self.constants)
        function: Any = self.constants["sizes"]
        return function  # type: ignore[no-any-return]


def size_function(env: ShapeEnv, result: T, count: int | None = None) -> Callable[..., T | None]:
    """Compile a function from the symbols' values to `result`, or to None if a guard fails.

    Given a `count`, it takes only the first so many symbols, and checks the guards on those.
    """
    symbols = env.symbols[:count]
    if not symbols:
        return lambda: result
    source, later = _Source(symbols), {symbol.atom for symbol in env.symbols[len(symbols) :]}
    for symbol in symbols:
        source.lines.append(f" if {source.name(symbol)} < {symbol.bounds[0]}: return None")
    for guard in env.guards:
        if not later or later.isdisjoint(atoms_in([guard], {})):
            test = f"{source.name(guard)} != {source.constant(guard.sample)}"
            source.lines.append(f" if {test}: return None")
    return source.function(source.display(result))

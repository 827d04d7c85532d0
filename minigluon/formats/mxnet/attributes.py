"""Attributes as the text that symbol files hold."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from minigluon.core.errors import FormatError
from minigluon.core.expressions import (
    Atom,
    Expr,
    Function,
    Term,
    atoms_in,
    evaluate,
    opaque,
    sample_of,
)
from minigluon.graph.ir import Dimension, Guard, Value, dimension, dimensions, map_leaves
from minigluon.graph.sizes import OPERATORS

_WORDS = {"None": None, "True": True, "true": True, "False": False, "false": False}
_MOST_BITS = 2**16
# Of a size expression that is written. Python's JSON recurses twice for each level.
_DEEPEST, _LONGEST = 350, 100_000
_NAMES = {function: name for name, function in OPERATORS.items()}
_ROW = re.compile(r"[(\[][^()\[\]]*[)\]]")
_INTEGER = re.compile(r"[-+]?\d+L?")
_FLOAT = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf|nan)", re.IGNORECASE)


def to_mxnet(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(to_mxnet, value))}{',' * (len(value) == 1)})"
    return str(value)


def from_mxnet(text: str) -> Any:
    """None, a boolean, a number, a tuple or one of tuples, as MXNet spells them; or text."""
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        if rows := _ROW.findall(text, 1, len(text) - 1):
            if _ROW.sub("", text[1:-1]).strip(", "):
                return text
            return tuple(map(from_mxnet, rows))
        return tuple(_scalar(item.strip()) for item in text[1:-1].split(",") if item.strip())
    return _scalar(text)


def _scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text.removesuffix("L"))
    return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text, text)


@dataclass
class _Tree:
    """A size expression as the JSON object that a file holds for it."""

    item: dict[str, Any]
    depth: int = 1

    @staticmethod
    def call(function: Function, *operands: Any) -> _Tree:
        items = [x.item if isinstance(x, _Tree) else x for x in operands]
        sample = function(*(x["sample"] if isinstance(x, dict) else x for x in items))
        depth = 1 + max(x.depth for x in operands if isinstance(x, _Tree))
        return _Tree({"operator": _NAMES[function], "operands": items, "sample": sample}, depth)

    def __add__(self, other: _Tree | int) -> _Tree:
        return self.call(operator.add, self, other)

    def __mul__(self, other: _Tree | int) -> _Tree:
        return self.call(operator.mul, self, other)

    __radd__ = __add__


class Encoder:
    """Writes one graph's attributes, and then its guards, as JSON. A value is its entry.

    An expression that is too large for a file is written as its sample, and its axes get guards.
    """

    def __init__(self, entries: Mapping[Value, Any]) -> None:
        self._entries = entries
        self._trees: dict[Atom, _Tree] = {}
        self._pinned: dict[Dimension, None] = {}

    def attribute(self, value: Any) -> str:
        return json.dumps(map_leaves(self._encoded, value))

    def guards(self, guards: Iterable[Guard]) -> str:
        rows = [(self._encoded(guard.expr), guard.source) for guard in guards]
        rows += [(self._trees[x].item, "arithmetic too long for a file") for x in self._pinned]
        return json.dumps([row for row in rows if isinstance(row[0], dict)])

    def _encoded(self, leaf: Any) -> Any:
        if type(leaf) is not Expr:
            return leaf
        for atom in atoms_in([leaf], self._trees):
            if isinstance(atom, Dimension):
                operands = [self._entries[atom.value], atom.axis]
                item = {"operator": "size", "operands": operands, "sample": atom.sample}
                self._trees[atom] = _Tree(item)
        tree = evaluate(leaf, self._trees, _Tree.call)
        if tree.depth <= _DEEPEST and leaf.length <= _LONGEST:
            return tree.item
        self._pinned |= dict.fromkeys(dimensions(leaf))
        return leaf.sample


def _check_power(base: Term, exponent: Term) -> None:
    """Python would work on a huge power of integers until it has no memory left."""
    number, times = sample_of(base), sample_of(exponent)
    if isinstance(number, int) and isinstance(times, int):
        grows = type(base) is Expr or abs(number) > 1
        if grows and max(number.bit_length(), 1) * times > _MOST_BITS:
            raise FormatError(f"a size is {number} to the power of {times}")


def _expression(item: dict[str, Any], value_at: Callable[[Any], Value]) -> Term:
    """Decode one call. It is not simplified, so that reading takes linear time."""
    name, (first, second), sample = item["operator"], item["operands"], item["sample"]
    if not isinstance(sample, int | float):
        raise FormatError(f"a size is {sample!r}; expected a number")
    if name == "size":
        if type(sample) is not int or sample < 0:
            raise FormatError(f"an axis has the size {sample}; expected a whole number from 0")
        return dimension(value_at(first), int(second), sample)
    if name not in OPERATORS:
        raise FormatError(f"a size has the unknown operator {name!r}")
    numbers = sample_of(first), sample_of(second)
    if not all(isinstance(number, int | float) for number in numbers):
        raise FormatError(f"a size is made of {numbers[0]!r} and {numbers[1]!r}; expected numbers")
    if name == "pow":
        _check_power(first, second)
    found = OPERATORS[name](*numbers)
    if isinstance(found, int) and found.bit_length() > _MOST_BITS:
        raise FormatError(f"a size has more than {_MOST_BITS} bits")
    is_symbolic = Expr in (type(first), type(second))
    return opaque(OPERATORS[name], (first, second)) if is_symbolic else found


def from_json(text: str, value_at: Callable[[Any], Value]) -> Any:
    """Read what `Encoder.attribute` wrote."""

    def frozen(item: Any) -> Any:
        return tuple(map(frozen, item)) if isinstance(item, list) else item

    return frozen(json.loads(text, object_hook=lambda item: _expression(item, value_at)))


def guards_from_json(text: str, value_at: Callable[[Any], Value]) -> list[Guard]:
    """Read what `Encoder.guards` wrote."""
    guards = []
    for (expr, source), (item, _) in zip(from_json(text, value_at), json.loads(text), strict=True):
        if type(expr) is not Expr:
            raise FormatError("a guard is not a formula of sizes")
        if expr.sample != item["sample"]:
            raise FormatError(f"a guard expects {item['sample']}; its sizes give {expr.sample}")
        guards.append(Guard(expr, str(source)))
    return guards

"""The operator table. Each file in `cases/` adds rows to it in a list named `CASES`."""

import importlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as onp

import minigluon as mx

from support import block_of


def normal(*shape, dtype="float32"):
    return lambda rng: onp.asarray(rng.standard_normal(shape), dtype)


def uniform(low, high, *shape, dtype="float32"):
    return lambda rng: onp.asarray(rng.uniform(low, high, shape), dtype)


def integers(low, high, *shape, dtype="int32"):
    return lambda rng: rng.integers(low, high, shape).astype(dtype)


def fixed(values, dtype="float32"):
    return lambda rng: onp.array(values, dtype)


OPERANDS = {
    "a": normal(3, 4),
    "b": normal(3, 4),
    "v": normal(4),
    "s": normal(),
    "t": normal(2, 3, 4),
    "p": uniform(0.5, 2, 3, 4),
    "u": uniform(0.1, 0.9, 3, 4),
    "I": integers(1, 9, 3, 4),
    "J": integers(1, 9, 4),
    "M": fixed([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 0]], "bool"),
}


@dataclass(frozen=True)
class Case:
    """An expression in `np`, `npx` and operands, of which lower-case float ones get gradients.

    Attributes:
        expected: An expression or function in NumPy's terms. By default it is `source` itself,
            with NumPy as `np`.
        operands: More operands than `OPERANDS`.
        smooth: Finite differences apply.
        traceable: It can be hybridized; if not, it must raise there.
        training: It runs in training mode.
    """

    source: str
    expected: str | Callable | None = None
    operands: dict | None = None
    tolerance: float = 1e-5
    smooth: bool = True
    traceable: bool = True
    training: bool = False

    def __str__(self):
        return self.source

    def draw(self):
        """The NumPy operands that the source names."""
        known = OPERANDS | (self.operands or {})
        names = compile(self.source, "<case>", "eval").co_names
        rng = onp.random.default_rng(zlib.crc32(self.source.encode()))
        return {name: known[name](rng) for name in sorted(names) if name in known}

    def run(self, arrays):
        return eval(self.source, {"mx": mx, "np": mx.np, "npx": mx.npx, "assign": assign, **arrays})

    def expectation(self, operands):
        if callable(self.expected):
            return self.expected(**operands)
        return eval(self.expected or self.source, {"np": onp, "assign": assign, **operands})


def assign(array, key, value):
    """`array[key] = value` on a copy, as an expression."""
    array = array.copy()
    array[key] = value
    return array


def like_numpy(sources, **options):
    """A case for each line: an expression that means the same in NumPy."""
    return [Case(line.strip(), **options) for line in sources.strip().splitlines()]


def all_cases():
    paths = sorted(Path(__file__).with_name("cases").glob("*.py"))
    return [case for x in paths for case in importlib.import_module(f"ops.cases.{x.stem}").CASES]


def variables_of(operands):
    return [name for name, x in operands.items() if name.islower() and x.dtype.kind == "f"]


def as_block(case, names):
    return block_of(lambda self, *inputs: case.run(dict(zip(names, inputs, strict=True))))

"""Proves that the keys which a mask hides add nothing to attention, so a kernel may skip them.

Their weights are zero, but zero times infinity is NaN. So the proof assumes bounds on some values,
which the kernel checks as it runs.
"""

from __future__ import annotations

import math

from minigluon.compiler.passes.attention.program import BOUND_BITS, Mask, ScoreProgram
from minigluon.core.types import BOOL, FLOAT32
from minigluon.ops import elementwise as ops
from minigluon.ops.reduction import max_, sum_

_FINITE_BITS = 127
_PRODUCT_BITS = 2 * BOUND_BITS + 16  # scratch holds fewer than 2¹⁶ features


def find_mask(program: ScoreProgram, zeros: set[int]) -> Mask | None:
    """Find a `where` before the softmax, and show that all is 0 after it for what that hides.

    Args:
        zeros: The inputs that are zero throughout.
    """
    steps = dict(enumerate(program.body.instructions, len(program.body.inputs)))
    largest, *later = (n for n, each in steps.items() if each.op in (max_, sum_))
    choice, per_key = steps.get(steps[largest].operands[0]), program.per_key()
    if steps[largest].op is not max_ or choice is None or choice.op is not ops.where:
        return None
    test, *sides = choice.operands
    shows = sides[0] in per_key
    is_early = all(program.products <= n < largest for n in program.closure([test]))
    if sides[shows] in per_key or test not in per_key or not is_early:
        return None
    hidden = _HiddenKey(program, test, shows, {*zeros, largest + 2})  # with the exponentials
    sums = (steps[n].op is sum_ and steps[n].operands[0] in hidden.zeros for n in later)
    if not (all(sums) and hidden.zeros.issuperset(program.body.outputs)):
        return None
    return Mask(test, shows, sides[shows], (*sorted(hidden.factors),), (*sorted(hidden.divisors),))


class _HiddenKey:
    """Finds the values that are zero for a hidden key, and what must be bounded for that."""

    def __init__(self, program: ScoreProgram, test: int, shows: bool, zeros: set[int]) -> None:
        self._program, self._test, self._shows = program, test, shows
        self._per_key, self._first = program.per_key(), len(program.body.inputs)
        self._known_bits: dict[int, float] = {}
        self.zeros, self.factors, self.divisors = zeros, set[int](), set[int]()
        for value in range(self._first, self._first + len(program.body.instructions)):
            if self._is_zero(value):
                zeros.add(value)

    def _is_zero(self, value: int) -> bool:
        op, operands, dtype = self._program.body.instructions[value - self._first]
        if op is ops.where:
            return self.zeros.issuperset(self._choices(operands))
        if op in (ops.add, ops.subtract):
            return self.zeros.issuperset(operands)
        if dtype != FLOAT32 or self.zeros.isdisjoint(operands):
            return False
        if op is ops.true_divide:
            return operands[0] in self.zeros and self._divisor_bits(operands[1]) < _FINITE_BITS
        return op is ops.multiply and max(map(self._bits, operands)) < _FINITE_BITS

    def _choices(self, operands: tuple[int, ...]) -> tuple[int, ...]:
        return (operands[1 + self._shows],) if operands[0] == self._test else operands[1:]

    def _divisor_bits(self, value: int) -> float:
        if value in self._per_key or value in self.zeros:
            return math.inf
        self.divisors.add(value)
        return BOUND_BITS

    def _bits(self, value: int) -> float:
        """Return a bound on log₂|value|, which is infinite if there is none or it may be NaN."""
        if value not in self._known_bits:
            bits = self._derive_bits(value)
            self._known_bits[value] = bits if bits < _FINITE_BITS else math.inf
        return self._known_bits[value]

    def _derive_bits(self, value: int) -> float:
        dtype = self._program.dtype(value)
        if value in self.zeros or dtype == BOOL:
            return 0
        if value < self._program.products or value not in self._per_key:
            self.factors.add(value)
            return _PRODUCT_BITS if value in self._per_key else BOUND_BITS
        if value < self._first or dtype != FLOAT32:
            return math.inf
        op, operands, _ = self._program.body.instructions[value - self._first]
        if op is ops.where:
            return max(map(self._bits, self._choices(operands)))
        if op is ops.multiply:
            return sum(map(self._bits, operands))
        if op is ops.true_divide:
            return self._bits(operands[0]) + self._divisor_bits(operands[1])
        if op in (ops.add, ops.subtract, ops.negative, ops.cast):
            return 1 + max(map(self._bits, operands))
        return math.inf

"""The sets in which parameters and samples lie."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from minigluon import np
from minigluon.core.array import as_array, call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError
from minigluon.np.noise import as_floats

# fmt: off
__all__ = [
    "Boolean", "Cat", "Constraint", "GreaterThan", "GreaterThanEq", "HalfOpenInterval",
    "IntegerGreaterThan", "IntegerGreaterThanEq", "IntegerHalfOpenInterval", "IntegerInterval",
    "IntegerLessThan", "IntegerLessThanEq", "IntegerOpenInterval", "Interval", "LessThan",
    "LessThanEq", "LowerCholesky", "LowerTriangular", "NonNegative", "NonNegativeInteger",
    "OpenInterval", "Positive", "PositiveDefinite", "PositiveInteger", "Real", "Simplex", "Stack",
    "UnitInterval", "dependent_property", "is_dependent",
]
# fmt: on


class Constraint:
    """A set of values. A subclass defines `check`."""

    _expected = ""

    def check(self, value: Any) -> ndarray:
        """`value`, or an error if any of it is outside the set.

        A hybridized block tests on every call, provided that it uses the result.
        """
        array = as_array(value)
        message = f"constraint violated: expected {self._expected}"
        return call("checked", array, self._holds(array), message=message)

    def _holds(self, value: ndarray) -> ndarray:
        raise UnsupportedError(f"{type(self).__name__} must define check")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._expected})"


class dependent_property(property, Constraint):
    """A `support` that depends on the parameters, so that the class alone does not know it."""

    def __init__(self, fget: Any = None, *others: Any, **named: Any) -> None:
        super().__init__(fget, *others, **named)
        if getattr(fget, "__doc__", None) is None:
            self.__doc__ = "The `Constraint` that outcomes meet, given these parameters."


def is_dependent(constraint: object) -> bool:
    """Whether this stands for a constraint that only an instance of a distribution has."""
    return isinstance(constraint, dependent_property)


class Real(Constraint):
    """Anything but NaN."""

    _expected = "numbers, not NaN"

    def _holds(self, value: ndarray) -> ndarray:
        return ~np.isnan(value)


class Boolean(Constraint):
    """0 and 1."""

    _expected = "0 or 1"

    def _holds(self, value: ndarray) -> ndarray:
        return (value == 0) | (value == 1)


class Range(Constraint):
    """The numbers between two bounds. Each is a number, an array, or None for no bound."""

    _brackets = "[]"
    _integer = False

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self._lower_bound, self._upper_bound = lower_bound, upper_bound
        low, high = (
            default if bound is None else bound if type(bound) in (int, float) else "its bound"
            for bound, default in ((lower_bound, "-inf"), (upper_bound, "inf"))
        )
        kind = "integers" if self._integer else "numbers"
        self._expected = f"{kind} in {self._brackets[0]}{low}, {high}{self._brackets[1]}"

    def _holds(self, value: ndarray) -> ndarray:
        low, high = self._lower_bound, self._upper_bound
        holds = value == (np.floor(value) if self._integer else value)
        if low is not None:
            holds = holds & (value >= low if self._brackets[0] == "[" else value > low)
        if high is not None:
            holds = holds & (value <= high if self._brackets[1] == "]" else value < high)
        return holds

    def _clip(self, value: ndarray) -> ndarray:
        return value.clip(self._lower_bound, self._upper_bound)

    def _middle(self) -> Any:
        """A number that is well inside."""
        low, high = self._lower_bound, self._upper_bound
        return high - 1 if low is None else low + 1 if high is None else (low + high) / 2


class Interval(Range):
    """lower_bound ≤ x ≤ upper_bound"""


class OpenInterval(Range):
    """lower_bound < x < upper_bound"""

    _brackets = "()"


class HalfOpenInterval(Range):
    """lower_bound ≤ x < upper_bound"""

    _brackets = "[)"


class GreaterThan(OpenInterval):
    """x > lower_bound"""

    def __init__(self, lower_bound: Any) -> None:
        super().__init__(lower_bound, None)


class GreaterThanEq(GreaterThan):
    """x ≥ lower_bound"""

    _brackets = "[)"


class LessThan(OpenInterval):
    """x < upper_bound"""

    def __init__(self, upper_bound: Any) -> None:
        super().__init__(None, upper_bound)


class LessThanEq(LessThan):
    """x ≤ upper_bound"""

    _brackets = "(]"


class IntegerInterval(Interval):
    """Integers with lower_bound ≤ x ≤ upper_bound"""

    _integer = True


class IntegerOpenInterval(OpenInterval):
    """Integers with lower_bound < x < upper_bound"""

    _integer = True


class IntegerHalfOpenInterval(HalfOpenInterval):
    """Integers with lower_bound ≤ x < upper_bound"""

    _integer = True


class IntegerGreaterThan(GreaterThan):
    """Integers with x > lower_bound"""

    _integer = True


class IntegerGreaterThanEq(GreaterThanEq):
    """Integers with x ≥ lower_bound"""

    _integer = True


class IntegerLessThan(LessThan):
    """Integers with x < upper_bound"""

    _integer = True


class IntegerLessThanEq(LessThanEq):
    """Integers with x ≤ upper_bound"""

    _integer = True


class UnitInterval(Interval):
    """0 ≤ x ≤ 1"""

    def __init__(self) -> None:
        super().__init__(0, 1)


class Positive(GreaterThan):
    """x > 0"""

    def __init__(self) -> None:
        super().__init__(0)


class NonNegative(GreaterThanEq):
    """x ≥ 0"""

    def __init__(self) -> None:
        super().__init__(0)


class PositiveInteger(IntegerGreaterThan):
    """1, 2, 3 and so on."""

    def __init__(self) -> None:
        super().__init__(0)


class NonNegativeInteger(IntegerGreaterThanEq):
    """0, 1, 2 and so on."""

    def __init__(self) -> None:
        super().__init__(0)


def _close(a: ndarray, b: ndarray | float) -> ndarray:
    """Equal but for what rounding may have gathered."""
    (a,) = as_floats(a)
    return abs(a - b) <= math.sqrt(np.finfo(a.dtype).eps) * (1 + abs(a))


class Simplex(Constraint):
    """Probabilities along the last axis."""

    _expected = "numbers of at least 0 that sum to 1 along the last axis"

    def _holds(self, value: ndarray) -> ndarray:
        return (value >= 0).all(-1) & _close(value.sum(-1), 1)


class LowerTriangular(Constraint):
    """Matrices with zeros above the diagonal."""

    _expected = "lower triangular matrices"

    def _holds(self, value: ndarray) -> ndarray:
        return (np.triu(value, 1) == 0).all((-2, -1))


class LowerCholesky(LowerTriangular):
    """Lower triangular matrices with a positive diagonal."""

    _expected = "lower triangular matrices with a positive diagonal"

    def _holds(self, value: ndarray) -> ndarray:
        return super()._holds(value) & (np.linalg.diagonal(value) > 0).all(-1)


class PositiveDefinite(Constraint):
    """Symmetric matrices with positive eigenvalues."""

    _expected = "symmetric positive definite matrices"

    def _holds(self, value: ndarray) -> ndarray:
        return _close(value, value.mT).all((-2, -1)) & (np.linalg.eigvalsh(value) > 0).all(-1)


class Cat(Constraint):
    """One constraint for each stretch of an axis. The stretches have `lengths`, by default 1."""

    def __init__(
        self,
        constraint_seq: Sequence[Constraint],
        axis: int = 0,
        lengths: Sequence[int] | None = None,
    ) -> None:
        self._parts, self._axis = list(constraint_seq), axis
        self._lengths = [1] * len(self._parts) if lengths is None else list(lengths)
        if len(self._lengths) != len(self._parts):
            raise ArgumentError(f"got {len(self._parts)} constraints but the lengths {lengths}")

    def check(self, value: Any) -> ndarray:
        array = as_array(value)
        *cuts, total = itertools.accumulate(self._lengths)
        if np.moveaxis(array, self._axis, 0).type.shape[0] != total:
            raise ShapeError(f"got shape {array.type.shape}; expected {total} on axis {self._axis}")
        pieces = zip(self._parts, np.split(array, cuts, self._axis), strict=True)
        return np.concatenate([self._check_piece(*pair) for pair in pieces], self._axis)

    def _check_piece(self, part: Constraint, piece: ndarray) -> ndarray:
        return part.check(piece)


class Stack(Cat):
    """One constraint for each position on an axis. It sees its slice without that axis."""

    def __init__(self, constraint_seq: Sequence[Constraint], axis: int = 0) -> None:
        super().__init__(constraint_seq, axis)

    def _check_piece(self, part: Constraint, piece: ndarray) -> ndarray:
        return np.expand_dims(part.check(piece.squeeze(self._axis)), self._axis)

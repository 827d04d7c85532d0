"""What the vector functions are made of: the bits of a float, polynomials, and exact constants."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as onp

from minigluon.backends.cpu.kernels.builder import Reg
from minigluon.core.types import FLOAT32, FLOAT64, INT32, INT64, DType


class Format(NamedTuple):
    """A kind of float, and the integer that holds its bits."""

    dtype: DType
    word: DType
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """A sum with this has no room for a fraction, and has the integer in its lowest bits."""
        return math.ldexp(1.5, self.fraction_bits)

    def bits_of(self, value: float) -> int:
        return int(self.dtype.type(value).view(self.word))

    def power_of_two(self, exponent: Reg) -> Reg:
        return ((exponent + self.bias) << self.fraction_bits).bits_as(self.dtype)


_FORMATS = {FLOAT32: Format(FLOAT32, INT32, 23, 127), FLOAT64: Format(FLOAT64, INT64, 52, 1023)}


def format_of(x: Reg) -> Format:
    return _FORMATS[x.dtype]


def nearest(x: Reg) -> tuple[Reg, Reg]:
    """Round a float that has a bit to spare. Return it as a float, and as an integer."""
    own = format_of(x)
    shifted = x + own.rounder
    return shifted - own.rounder, shifted.bits_as(own.word) - own.bits_of(own.rounder)


def is_finite(x: Reg) -> Reg:
    return abs(x) < math.inf


def with_sign_of(x: Reg, size: Reg) -> Reg:
    return size.intrinsic("copysign", x)


def is_negative(x: Reg) -> Reg:
    """Whether the sign bit is set, as it is in -0.0."""
    return x.bits_as(format_of(x).word) < 0


def _interpolated(points: list[float], values: list[float]) -> list[float]:
    """Newton's method, with so many digits that it adds no error. The highest power is first."""
    with decimal.localcontext(decimal.Context(prec=80)):
        xs, slopes = [*map(decimal.Decimal, points)], [*map(decimal.Decimal, values)]
        for order in range(1, len(xs)):
            for n in reversed(range(order, len(xs))):
                slopes[n] = (slopes[n] - slopes[n - 1]) / (xs[n] - xs[n - order])
        result: list[decimal.Decimal] = []
        for x, slope in zip(xs[::-1], slopes[::-1], strict=True):
            result = [
                a - x * b
                for a, b in zip([*result, slope], [decimal.Decimal(), *result], strict=True)
            ]
    return [*map(float, result)]


def fit(
    function: Callable[[float], float], low: float, high: float, *degrees: int
) -> Callable[[Reg], Reg]:
    """Make an emitter of the polynomial that interpolates `function` at Chebyshev points.

    The degrees are those for float32 and for float64.
    """

    @functools.cache
    def coefficients(degree: int) -> list[float]:
        unit = onp.polynomial.chebyshev.chebpts1(degree + 1)
        points = (low + (unit + 1) * (high - low) / 2).tolist()
        return _interpolated(points, [*map(function, points)])

    def emit(x: Reg) -> Reg:
        first, *rest = coefficients(degrees[x.dtype == FLOAT64])
        return functools.reduce(
            lambda total, next: total.multiply_add(x, next), rest, x.like(first)
        )

    return emit


def series(coefficient: Callable[[int], float]) -> Callable[[float], float]:
    """Sum a power series. It samples the tail of a function, where a formula would cancel."""
    return lambda x: math.fsum(coefficient(k) * x**k for k in range(60))


_EXACT_BITS = 1280


def _arctangent(inverse: int, sign: int = -1) -> Fraction:
    """atan(1 / inverse), or with a `sign` of 1, atanh."""
    term, total, k = (1 << _EXACT_BITS) // inverse, 0, 0
    while term:
        total += sign**k * (term // (2 * k + 1))
        term, k = term // inverse**2, k + 1
    return Fraction(total, 1 << _EXACT_BITS)


@functools.cache
def exact(name: str) -> Fraction:
    """Return "pi", "ln 2" or "ln 10", to more digits than any float needs."""
    if name == "pi":
        return 16 * _arctangent(5) - 4 * _arctangent(239)
    return 2 * _arctangent(3, 1) if name == "ln 2" else 3 * exact("ln 2") + 2 * _arctangent(9, 1)


def parts_of(value: Fraction, bits: int, count: int) -> list[float]:
    """Split a number into floats of so many bits, whose small multiples are exact, and the rest."""
    parts, unit = [], Fraction(2) ** math.frexp(value)[1]
    for _ in range(count - 1):
        unit /= 2**bits
        parts.append(float(value // unit * unit))
        value %= unit
    return [*parts, float(value)]

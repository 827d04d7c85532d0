"""Functions of float32 vectors.

exp, log, tanh and erf are within 3e-7 of the true value, relatively; expm1 and log1p within 5e-7.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as onp

from minigluon.backends.cpu.kernels.builder import Reg
from minigluon.core.random import HASH_ROUNDS
from minigluon.core.types import FLOAT32, INT32

_FRACTION_BITS, _EXPONENT_BIAS = 23, 127
_ROUNDER: float = 1.5 * 2**_FRACTION_BITS
_LN2_HIGH = round(math.log(2) * 2**9) / 2**9  # so short that its multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH


def _rounded(x: Reg) -> Reg:
    """The nearest integer, for |x| < 2**22: a sum this large has no room for a fraction."""
    return (x + _ROUNDER) - _ROUNDER


def _fit(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> Callable[[Reg], Reg]:
    """Make an emitter of the polynomial that interpolates `function` at Chebyshev points."""

    @functools.cache
    def coefficients() -> list[float]:
        series = onp.polynomial.Chebyshev.interpolate(onp.vectorize(function), degree, [low, high])
        return list(series.convert(kind=onp.polynomial.Polynomial).coef[::-1])

    def emit(x: Reg) -> Reg:
        first, *rest = coefficients()
        return functools.reduce(
            lambda total, next: total.multiply_add(x, next), rest, x.like(first)
        )

    return emit


_exp_near_0 = _fit(lambda r: math.expm1(r) / r, -0.35, 0.35, 5)
_atanh_over_x = _fit(lambda s: math.atanh(s**0.5) / s**0.5, 0, 0.03, 3)
_tanh_over_x = _fit(lambda s: math.tanh(s**0.5) / s**0.5, 0, 0.6**2, 5)
_erf_over_x = _fit(lambda s: math.erf(s**0.5) / s**0.5, 0, 1, 6)
_log_erfc_from_1 = _fit(lambda t: math.log(math.erfc(t + 1)), 0, 3, 9)


def exp(x: Reg) -> Reg:
    """exp(x) = 2**n exp(r). 2**n is applied in halves, so that it can overflow and underflow."""
    x = x.at_least(-104).at_most(89)
    n = _rounded(x * (1 / math.log(2)))
    r = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, x))
    whole = n.equals(n).select(n, 0).to(INT32)
    result = _exp_near_0(r).multiply_add(r, 1)
    for half in (whole >> 1, whole - (whole >> 1)):
        result = result * ((half + _EXPONENT_BIAS) << _FRACTION_BITS).bits_as(FLOAT32)
    return result


def expm1(x: Reg) -> Reg:
    return (abs(x) < 0.35).select(x * _exp_near_0(x), exp(x) - 1)


def log1p(x: Reg) -> Reg:
    """log(1 + x), times a quotient that makes up for what is lost in rounding 1 + x."""
    whole = 1 + x
    return (whole.equals(1) | x.equals(math.inf)).select(x, log(whole) * (x / (whole - 1)))


def log(x: Reg) -> Reg:
    """log(2**n m) = n log 2 + 2 atanh((m - 1) / (m + 1)), with m between √½ and √2."""
    subnormal = x < 2.0 ** (1 - _EXPONENT_BIAS)
    word = subnormal.select(x * 2.0**_FRACTION_BITS, x).bits_as(INT32)
    exponent = (word - int(onp.float32(0.5**0.5).view(INT32))) >> _FRACTION_BITS
    m = (word - (exponent << _FRACTION_BITS)).bits_as(FLOAT32)
    n = exponent.to(FLOAT32) - subnormal.select(x.like(_FRACTION_BITS), 0)
    s = (m - 1) / (m + 1)
    result = n.multiply_add(_LN2_HIGH, n.multiply_add(_LN2_LOW, 2 * s * _atanh_over_x(s * s)))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def tanh(x: Reg) -> Reg:
    """1 - 2 / (exp(2x) + 1), but a polynomial near 0, where that cancels."""
    far = (1 - 2 / (exp(2 * abs(x)) + 1)).intrinsic("copysign", x)
    return (abs(x) < 0.6).select(x * _tanh_over_x(x * x), far)


def erf(x: Reg) -> Reg:
    far = (1 - exp(_log_erfc_from_1(abs(x).at_most(4) - 1))).intrinsic("copysign", x)
    return (abs(x) < 1).select(x * _erf_over_x(x * x), far)


def narrow_bfloat16(x: Reg) -> Reg:
    """Round to bfloat16, the upper half of a float32. Ties go to even."""
    word = x.bits_as(INT32)
    upper = (word + 0x7FFF + (word >> 16 & 1)) & -0x10000
    return x.equals(x).select(upper.bits_as(FLOAT32), math.nan)


def narrow_float16(x: Reg) -> Reg:
    """Round to float16: adding 2**13 times
    x
     pushes out all but 10 bits of its fraction.
    """
    size = abs(x)
    power = size.at_least(2.0**-14).at_most(2.0**16).bits_as(INT32) >> _FRACTION_BITS
    large = (power + 13 << _FRACTION_BITS).bits_as(FLOAT32)
    return (size >= 65520).select(math.inf, (size + large) - large).intrinsic("copysign", x)


def uniform_at(first: Reg, second: Reg, *offsets: Reg) -> Reg:
    """The same as `core.random.unit_interval`."""
    words = functools.reduce(Reg.__add__, offsets).to(first.dtype)
    for half in (first, second):
        words = words + half
        for shift, multiplier in HASH_ROUNDS:
            words = (words ^ words >> shift) * multiplier
    digits = _FRACTION_BITS + 1
    return (words >> 32 - digits).to(INT32).to(FLOAT32) * 2.0**-digits

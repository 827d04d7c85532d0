"""Exponentials, logarithms and their relatives, on vectors of float32 or float64.

Where a result that is a float should come out exactly, as 10² does, the work is done on pairs: a
float, and what its rounding has left out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from minigluon.backends.cpu.kernels.approximation import (
    exact,
    fit,
    format_of,
    is_finite,
    nearest,
    parts_of,
    series,
    with_sign_of,
)
from minigluon.backends.cpu.kernels.builder import Reg
from minigluon.core.types import FLOAT32, INT32

Pair = tuple[Reg, Reg]

_expm1_over_x = fit(lambda r: math.expm1(r) / r, -0.35, 0.35, 5, 11)
_exp_tail = fit(series(lambda k: 1 / math.factorial(k + 2)), -0.35, 0.35, 5, 11)
_atanh_tail = fit(series(lambda k: 1 / (2 * k + 3)), 0, 0.03, 2, 7)
_tanh_over_x = fit(lambda s: math.tanh(s**0.5) / s**0.5, 0, 0.6**2, 5, 11)
_erf_over_x = fit(lambda s: math.erf(s**0.5) / s**0.5, 0, 1, 6, 12)
_log_erfc_around_2 = fit(lambda t: math.log(math.erfc(t + 2)), -1, 2, 9)
_scaled_erfc = fit(lambda t: math.erfc(x := 1 / (t + 0.5)) * math.exp(x * x), -1 / 3, 0.5, 0, 28)


def _ln2(x: Reg) -> list[float]:
    return parts_of(exact("ln 2"), 12 if x.dtype == FLOAT32 else 40, 2)


def _clipped(x: Reg) -> Reg:
    """Clip an exponent to just beyond those that give 0 and infinity."""
    own = format_of(x)
    lowest, highest = -(own.bias + own.fraction_bits + 1), own.bias + 2
    return x.at_least(lowest * math.log(2)).at_most(highest * math.log(2))


def _scaled(x: Reg, exponent: Reg) -> Reg:
    """x 2ⁿ. The power is applied in halves, so that it can overflow and underflow."""
    half, power = exponent >> 1, format_of(x).power_of_two
    return x * power(half) * power(exponent - half)


def exp(x: Reg) -> Reg:
    """exp(x) = 2ⁿ exp(r)."""
    x, (high, low) = _clipped(x), _ln2(x)
    n, whole = nearest(x * (1 / math.log(2)))
    r = n.multiply_add(-low, n.multiply_add(-high, x))
    return _scaled(_expm1_over_x(r).multiply_add(r, 1), whole)


def _exp_of_pair(given: Reg, rest: Reg) -> Reg:
    x, (high, low) = _clipped(given), _ln2(given)
    n, whole = nearest(x * (1 / math.log(2)))
    r, lost = _sum(n.multiply_add(-high, x), n.multiply_add(-low, x.equals(given).select(rest, 0)))
    head, tail = _sum(r.like(1), r)
    return _scaled(head + (tail + (r * r).multiply_add(_exp_tail(r), lost * head)), whole)


def _sum(larger: Reg, smaller: Reg) -> Pair:
    total = larger + smaller
    return total, (larger - total) + smaller


def _product(pair: Pair, factor: Reg | float) -> Pair:
    head = pair[0] * factor
    return head, pair[1].multiply_add(factor, pair[0].intrinsic("fma", factor, -head))


def expm1(x: Reg) -> Reg:
    return (abs(x) < 0.35).select(x * _expm1_over_x(x), exp(x) - 1)


def _split(x: Reg) -> Pair:
    """Return n and m of x = 2ⁿ m, with m between √½ and √2."""
    own = format_of(x)
    subnormal = x < 2.0 ** (1 - own.bias)
    word = subnormal.select(x * 2.0**own.fraction_bits, x).bits_as(own.word)
    exponent = (word - own.bits_of(0.5**0.5)) >> own.fraction_bits
    n = exponent.to(INT32).to(x.dtype) - subnormal.select(x.like(own.fraction_bits), 0)
    return n, (word - (exponent << own.fraction_bits)).bits_as(x.dtype)


def _with_limits(x: Reg, logarithm: Reg) -> Reg:
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(logarithm, special)


def log(x: Reg) -> Reg:
    """log(2ⁿ m) = n log 2 + 2 atanh((m - 1) / (m + 1))."""
    (n, m), (high, low) = _split(x), _ln2(x)
    s = (m - 1) / (m + 1)
    atanh = (s * s * s).multiply_add(_atanh_tail(s * s), s)
    return _with_limits(x, n.multiply_add(high, n.multiply_add(low, 2 * atanh)))


def _log_as_pair(x: Reg) -> Pair:
    (n, m), (high, low) = _split(x), _ln2(x)
    divisor = m + 1
    s = (m - 1) / divisor
    lost = ((-s).intrinsic("fma", divisor, m - 1) - s * (m - (divisor - 1))) / divisor
    head, tail = _sum(n * high, 2 * s)
    rest = 2 * (s * s).multiply_add(s.multiply_add(_atanh_tail(s * s), lost), lost)
    head, tail = _sum(head, tail + n.multiply_add(low, rest))
    return _with_limits(x, head), tail


def _log_times(x: Reg, factor: Fraction) -> Pair:
    high, low = parts_of(factor, format_of(x).fraction_bits, 2)
    head, tail = _product(logarithm := _log_as_pair(x), high)
    return head, is_finite(head).select(logarithm[0].multiply_add(low, tail), 0)


def log_to_base(base: int) -> Callable[[Reg], Reg]:
    return lambda x: Reg.__add__(*_log_times(x, 1 / exact(f"ln {base}")))


def log1p(x: Reg) -> Reg:
    """log(1 + x), times a quotient that makes up for what is lost in rounding 1 + x."""
    whole = 1 + x
    return (whole.equals(1) | x.equals(math.inf)).select(x, log(whole) * (x / (whole - 1)))


def power(x: Reg, y: Reg) -> Reg:
    size = abs(x).equals(1).select(1, _exp_of_pair(*_product(_log_as_pair(abs(x)), y)))
    is_whole, is_even = (each.intrinsic("floor").equals(each) for each in (y, y * 0.5))
    signed = (is_whole & ~is_even).select(with_sign_of(x, size), size)
    return y.equals(0).select(1, ((x < 0) & is_finite(x) & ~is_whole).select(math.nan, signed))


def cbrt(x: Reg) -> Reg:
    return with_sign_of(x, _exp_of_pair(*_log_times(abs(x), Fraction(1, 3))))


def ldexp(x: Reg, exponent: Reg) -> Reg:
    return x * power(x.like(2), exponent)


def logaddexp(a: Reg, b: Reg) -> Reg:
    gap = a.equals(b).select(0, abs(a - b))  # of two infinities too
    return a.at_least(b) + log1p(exp(-gap))


def tanh(x: Reg) -> Reg:
    """1 - 2 / (exp(2x) + 1), but a polynomial near 0, where that cancels."""
    far = with_sign_of(x, 1 - 2 / (exp(2 * abs(x)) + 1))
    return (abs(x) < 0.6).select(x * _tanh_over_x(x * x), far)


def cosh(x: Reg) -> Reg:
    root = exp(abs(x) * 0.5)  # whose square may overflow before the result does
    half = root * 0.5 * root
    return half + 0.25 / half


def sinh(x: Reg) -> Reg:
    """2 sinh(x / 2) cosh(x / 2), in terms of e = exp(x / 2) - 1, which neither cancels."""
    e = expm1(abs(x) * 0.5)
    inverse = 1 / (e + 1)
    return with_sign_of(x, e * (0.5 + 0.5 * inverse) * (e + 1 + inverse))


def _inverse_hyperbolic(x: Reg, excess: Reg) -> Reg:
    """log(1 + excess), which is log(2x) wherever the square of x might overflow."""
    is_large = x > 2.0**28
    return log1p(is_large.select(x - 1, excess)) + is_large.select(x.like(math.log(2)), 0)


def arcsinh(x: Reg) -> Reg:
    excess = abs(x) + x * x / (1 + x.multiply_add(x, 1).intrinsic("sqrt"))
    return with_sign_of(x, _inverse_hyperbolic(abs(x), excess))


def arccosh(x: Reg) -> Reg:
    excess = (x - 1) + ((x - 1) * (x + 1)).intrinsic("sqrt")
    return (x < 1).select(math.nan, _inverse_hyperbolic(x, excess))


def arctanh(x: Reg) -> Reg:
    return with_sign_of(x, 0.5 * log1p(2 * (abs(x) / (1 - abs(x)))))


def erf(x: Reg) -> Reg:
    if x.dtype == FLOAT32:
        complement = exp(_log_erfc_around_2(abs(x).at_most(4) - 2))
    else:
        complement = exp(-x * x) * _scaled_erfc(1 / abs(x).at_most(6) - 0.5)
    return (abs(x) < 1).select(x * _erf_over_x(x * x), with_sign_of(x, 1 - complement))

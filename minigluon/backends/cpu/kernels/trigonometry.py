"""Circular functions and their inverses, on vectors of float32 or float64."""

from __future__ import annotations

import math

from minigluon.backends.cpu.kernels.approximation import (
    exact,
    fit,
    format_of,
    is_negative,
    nearest,
    parts_of,
    series,
    with_sign_of,
)
from minigluon.backends.cpu.kernels.builder import Reg, Type, Variable
from minigluon.core.types import FLOAT64, INT64

_HALF_BITS = 26  # a product of two such numbers is exact in float64
_SHIFT = 200  # bits, which keep the last digits of 2 / π from underflowing

_sin_tail = fit(series(lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3)), 0, 0.64, 2, 6)
_cos_tail = fit(series(lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 2)), 0, 0.64, 3, 7)
_atan_tail = fit(series(lambda k: (-1) ** (k + 1) / (2 * k + 3)), 0, 0.25, 5, 13)


def _quarter_turns(x: Reg) -> tuple[Reg, Reg]:
    """Return an integer n and the float r of x = n π / 2 + r."""
    bits = (format_of(x).fraction_bits + 1) // 2
    n, whole = nearest(x * (2 / math.pi))
    r = x
    for part in parts_of(exact("pi") / 2, bits, 4):
        r = n.multiply_add(-part, r)
    results, is_huge = [Variable(whole), Variable(r)], abs(x) > 2.0**bits
    with x.code.when(is_huge.any()):
        for result, value in zip(results, _quarter_turns_of_huge(x), strict=True):
            result.set(is_huge.select(value, result.get()))
    return results[0].get(), results[1].get()


def _quarter_turns_of_huge(x: Reg) -> tuple[Reg, Reg]:
    """Payne and Hanek's way: multiply by 2 / π piece by piece, and drop whole turns from each."""
    code, own = x.code, format_of(x)
    count = (own.bias + 3 * own.fraction_bits) // _HALF_BITS + 1
    digits = parts_of(2 ** (_SHIFT + 1) / exact("pi"), _HALF_BITS, count)
    table = code.table(f"two_over_pi_{count}", FLOAT64, digits)
    wide = x.to(FLOAT64) * 2.0**-_SHIFT
    upper = (wide.bits_as(INT64) & -(2 << _HALF_BITS)).bits_as(FLOAT64)
    coarse, fine = Variable(wide.like(0)), Variable(wide.like(0))
    for index in code.loop(0, count):
        factor = table.plus(index * 8).load(Type(FLOAT64)).splat(x.lanes)
        for product in (upper * factor, (wide - upper) * factor):
            rest = product - 4 * (product * 0.25).intrinsic("rint")
            head = (rest + 768) - 768  # so short that their sum is exact
            coarse.set(coarse.get() + head)
            fine.set(fine.get() + (rest - head))
    n, whole = nearest(coarse.get())
    return whole.to(own.word), ((coarse.get() - n + fine.get()) * (math.pi / 2)).to(x.dtype)


def _sin_and_cos(x: Reg) -> tuple[Reg, Reg]:
    n, r = _quarter_turns(x)
    s = r * r
    sine, cosine = (r * s).multiply_add(_sin_tail(s), r), s.multiply_add(_cos_tail(s), 1)
    is_odd = (n & 1).differs(0)
    sine, cosine = is_odd.select(cosine, sine), is_odd.select(-sine, cosine)
    is_opposite = (n & 2).differs(0)
    return x.equals(0).select(x, is_opposite.select(-sine, sine)), is_opposite.select(
        -cosine, cosine
    )


def sin(x: Reg) -> Reg:
    return _sin_and_cos(x)[0]


def cos(x: Reg) -> Reg:
    return _sin_and_cos(x)[1]


def tan(x: Reg) -> Reg:
    sine, cosine = _sin_and_cos(x)
    return sine / cosine


def arctan2(y: Reg, x: Reg) -> Reg:
    """Find the angle in the first octant, from 0 or from π / 4, and mirror it."""
    is_steep = abs(y) > abs(x)
    rise, run = is_steep.select(abs(x), abs(y)), is_steep.select(abs(y), abs(x))
    slope = rise.equals(run).select((run > 0).to(x.dtype), rise / run)  # for 0 / 0 and ∞ / ∞
    is_upper = slope > 0.5
    t = is_upper.select((slope - 1) / (slope + 1), slope)
    angle = (t * t * t).multiply_add(_atan_tail(t * t), t) + is_upper.select(x.like(math.pi / 4), 0)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return with_sign_of(y, is_negative(x).select(math.pi - angle, angle))


def arctan(x: Reg) -> Reg:
    return arctan2(x, x.like(1))


def _other_leg(x: Reg) -> Reg:
    return ((1 - x) * (1 + x)).intrinsic("sqrt")


def arcsin(x: Reg) -> Reg:
    return arctan2(x, _other_leg(x))


def arccos(x: Reg) -> Reg:
    return arctan2(_other_leg(x), x)


def hypot(a: Reg, b: Reg) -> Reg:
    """Scale by a power of two, which is exact, where the squares might leave the range."""
    bias = format_of(a).bias
    larger, limit, step = abs(a).at_least(abs(b)), 2.0 ** (bias // 3), 2.0 ** (bias * 3 // 4)

    def factor(step: float) -> Reg:
        return (larger > limit).select(1 / step, (larger < 1 / limit).select(a.like(step), 1))

    x, y = a * factor(step), b * factor(step)
    length = x.multiply_add(x, y * y).intrinsic("sqrt") * factor(1 / step)
    return (abs(a).equals(math.inf) | abs(b).equals(math.inf)).select(math.inf, length)

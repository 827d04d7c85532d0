"""Whole quotients, remainders and shifts of vectors, with NumPy's results in every corner."""

from __future__ import annotations

import math
from collections.abc import Callable

from minigluon.backends.cpu.kernels.approximation import format_of, is_finite, with_sign_of
from minigluon.backends.cpu.kernels.builder import Reg, Variable
from minigluon.core.types import FLOAT64


def _float_remainder(a: Reg, b: Reg) -> Reg:
    """It is exact. A quotient with more digits than a float is taken off in several rounds."""
    code, longest = a.code, 2.0 ** (format_of(a).fraction_bits - 1)
    is_plain = is_finite(a) & is_finite(b) & b.differs(0)
    rest, divisor = Variable(is_plain.select(abs(a), 0)), is_plain.select(abs(b), 1)
    with code.forever() as again:
        step = Variable(divisor)
        with code.forever() as carry_on:
            is_short = rest.get() > step.get() * longest
            carry_on(is_short.any())
            step.set(is_short.select(step.get() * longest, step.get()))
        count = (rest.get() / step.get()).intrinsic("floor")  # or by rounding, one more
        left = (-count).intrinsic("fma", step.get(), rest.get())
        rest.set((left < 0).select(left + step.get(), left))
        again((rest.get() >= divisor).any())
    special = (is_finite(a) & abs(b).equals(math.inf)).select(a, math.nan)
    return is_plain.select(with_sign_of(a, rest.get()), special)


def _truncated_quotient(a: Reg, b: Reg) -> Reg:
    """Of integers. The CPU would trap on a divisor of 0, and could on one of -1."""
    negates = b.equals(-1) & (b < 0)
    divisor = (b.equals(0) | negates).select(1, b)
    if a.dtype.itemsize < 8 and a.dtype.kind == "i":  # float64 is exact here, and has vector code
        quotient = (a.to(FLOAT64) / divisor.to(FLOAT64)).to(a.dtype)
    else:
        instruction = "sdiv" if a.dtype.kind == "i" else "udiv"
        quotient = a.code.emit(a.type, f"{instruction} {a}, {divisor.name}")
    return b.equals(0).select(0, negates.select(-a, quotient))


def fmod(a: Reg, b: Reg) -> Reg:
    """The remainder with the sign of `a`."""
    if a.dtype.kind == "f":
        return _float_remainder(a, b)
    return b.equals(0).select(0, a - _truncated_quotient(a, b) * b)


def _is_opposed(remainder: Reg, b: Reg) -> Reg:
    return remainder.differs(0) & ((remainder < 0) ^ (b < 0))


def mod(a: Reg, b: Reg) -> Reg:
    """The remainder with the sign of `b`."""
    rest = fmod(a, b)
    rest = _is_opposed(rest, b).select(rest + b, rest)
    return with_sign_of(b, rest) if a.dtype.kind == "f" else rest


def floor_divide(a: Reg, b: Reg) -> Reg:
    if a.dtype.kind != "f":
        quotient = _truncated_quotient(a, b)
        return quotient - (b.differs(0) & _is_opposed(a - quotient * b, b)).to(a.dtype)
    rest = fmod(a, b)
    nearly = (a - rest) / b - _is_opposed(rest, b).to(a.dtype)
    whole = nearly.intrinsic("floor")
    whole = with_sign_of(a / b, whole + (nearly - whole > 0.5).to(a.dtype))
    return b.equals(0).select(a / b, whole)


def shift(operation: Callable[[Reg, Reg | int], Reg]) -> Callable[[Reg, Reg], Reg]:
    """Make a shift that is defined for any distance: beyond the width, all bits are gone."""

    def shifted(x: Reg, distance: Reg) -> Reg:
        last = 8 * x.dtype.itemsize - 1
        is_inside = (distance >= 0) & (distance <= last)
        return is_inside.select(operation(x, distance & last), operation(operation(x, last), 1))

    return shifted

"""Rounding vectors of float32 to 16 bits, and converting float16, on any CPU."""

from __future__ import annotations

import math

from minigluon.backends.cpu.kernels.approximation import format_of, with_sign_of
from minigluon.backends.cpu.kernels.builder import Reg
from minigluon.core.types import FLOAT16, FLOAT32, INT16, INT32

_DROPPED = 13  # bits of a float32's fraction that a float16 lacks
_REBIASED = 2.0 ** (127 - 15)


def narrow_bfloat16(x: Reg) -> Reg:
    """Round to bfloat16, the upper half of a float32. Ties go to even."""
    word = x.bits_as(INT32)
    upper = (word + 0x7FFF + (word >> 16 & 1)) & -0x10000
    return x.equals(x).select(upper.bits_as(FLOAT32), math.nan)


def narrow_float16(x: Reg) -> Reg:
    """Round to float16: adding 2**13 times a number pushes out all but 10 bits of its fraction."""
    size, bits = abs(x), format_of(x).fraction_bits
    power = size.at_least(2.0**-14).at_most(2.0**16).bits_as(INT32) >> bits
    large = (power + _DROPPED << bits).bits_as(FLOAT32)
    return with_sign_of(x, (size >= 65520).select(math.inf, (size + large) - large))


def to_float16(x: Reg) -> Reg:
    word = (narrow_float16(x) * (1 / _REBIASED)).bits_as(INT32)
    return (word >> _DROPPED & 0x7FFF | word >> 16 & 0x8000).to(INT16).bits_as(FLOAT16)


def from_float16(x: Reg) -> Reg:
    word = x.bits_as(INT16).to(INT32)
    size = (word & 0x7FFF) << _DROPPED
    special = (size | 0x7F800000).bits_as(FLOAT32)
    value = (size >= 0x7C00 << _DROPPED).select(special, size.bits_as(FLOAT32) * _REBIASED)
    return with_sign_of(word.bits_as(FLOAT32), value)

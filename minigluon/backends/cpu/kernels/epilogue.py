"""Elementwise operators as vector code: the body of a map, and the output stage of a product."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from minigluon.backends.cpu.kernels import vector_math
from minigluon.backends.cpu.kernels.builder import Reg
from minigluon.core.types import (
    BFLOAT16_BITS,
    BOOL,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    DType,
)

DTYPES = (FLOAT32, BOOL, INT8, UINT8, INT16, BFLOAT16_BITS, INT32, INT64)


def _extreme(beats: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Any]:
    """As in NumPy, a NaN on either side wins."""

    def extreme(a: Reg, b: Reg) -> Reg:
        result = beats(a, b).select(a, b)
        if a.dtype != FLOAT32:
            return result
        all_ones = a.differs(a).select(a.bits_as(INT32).like(-1), 0)  # which is a NaN
        bits: Reg = result.bits_as(INT32) | all_ones
        return bits.bits_as(FLOAT32)

    return extreme


# Operands are first converted to the result's dtype.
_ANY_NUMBER: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "square": lambda x: x * x,
    "relu": lambda x: x.at_least(0),
    "at_least": Reg.at_least,
    "at_most": Reg.at_most,
}
_FLOAT_ONLY: dict[str, Callable[..., Any]] = {
    "true_divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, abs(x))),
    **{
        name: operator.methodcaller("intrinsic", name)
        for name in ("sqrt", "floor", "ceil", "rint", "trunc")
    },
    "expm1": vector_math.expm1,
    "log1p": vector_math.log1p,
    "narrow_bfloat16": vector_math.narrow_bfloat16,
    "narrow_float16": vector_math.narrow_float16,
    "exp": vector_math.exp,
    "log": vector_math.log,
    "tanh": vector_math.tanh,
    "erf": vector_math.erf,
    "sigmoid": lambda x: 1 / (1 + vector_math.exp(-x)),
}
_CONVERSIONS: dict[str, Callable[..., Any]] = dict.fromkeys(
    ("copy", "cast", "exact_cast"), lambda x: x
)
_CONVERTING = _ANY_NUMBER | _FLOAT_ONLY | _CONVERSIONS

# Operands have one dtype and stay in it.
COMPARISONS: dict[str, Callable[..., Any]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Reg.equals,
    "not_equal": Reg.differs,
}


def _round_to(dtype: DType, x: Reg, low: Reg, high: Reg) -> Reg:
    inside: Reg = (x > low).select(x, low).at_most(high)
    return inside.intrinsic("rint") if dtype == FLOAT32 else inside.nearest(dtype)


def _where(dtype: DType, test: Reg, a: Reg, b: Reg) -> Reg:
    return test.to(BOOL).select(a.to(dtype), b.to(dtype))


_OWN_RULES: dict[str, Callable[..., Reg]] = {
    "round_to": _round_to,
    "where": _where,
    "logical_and": lambda _, a, b: a.to(BOOL) & b.to(BOOL),
    "logical_or": lambda _, a, b: a.to(BOOL) | b.to(BOOL),
    "logical_xor": lambda _, a, b: a.to(BOOL) ^ b.to(BOOL),
    "logical_not": lambda _, x: x.to(BOOL) ^ 1,
    "isnan": lambda _, x: x.differs(x),
    "upper_half": lambda dtype, x: (x.bits_as(INT32) >> 16).to(dtype),
    "uniform_at": lambda _, *operands: vector_math.uniform_at(*operands),
}


def can_emit(name: str, operands: Sequence[DType], result: DType) -> bool:
    """Whether the operator of this name has vector code for these dtypes."""
    if not all(dtype in DTYPES for dtype in (*operands, result)):
        return name == "uniform_at"  # of a key's unsigned words
    if name in _CONVERSIONS:  # no instruction makes a narrow integer of a float
        return operands[0] != FLOAT32 or result in (FLOAT32, BOOL, INT32, INT64)
    if name in COMPARISONS:
        return operands[0] == operands[1]
    if name in _FLOAT_ONLY:
        return result == FLOAT32
    return name in _OWN_RULES or (name in _ANY_NUMBER and result != BOOL)


def emit(name: str, dtype: DType, *operands: Reg) -> Reg:
    if name in _OWN_RULES:
        return _OWN_RULES[name](dtype, *operands)
    if name in COMPARISONS:
        result: Reg = COMPARISONS[name](*operands)
    else:
        result = _CONVERTING[name](*(operand.to(dtype) for operand in operands))
    return result

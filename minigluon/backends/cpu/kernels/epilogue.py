"""Vector code for pointwise programs: an elementwise kernel's body, a prologue or an epilogue."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as onp

from minigluon.backends.cpu.kernels import vector_math
from minigluon.backends.cpu.kernels.builder import Reg, Type
from minigluon.backends.cpu.kernels.kernel import Axis
from minigluon.compiler import primitives
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.core.op import AnyOp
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
from minigluon.ops import activation, elementwise as ops

DTYPES = (FLOAT32, BOOL, INT8, UINT8, INT16, BFLOAT16_BITS, INT32, INT64)


def _extreme(beats: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Reg]:
    """Make a maximum or a minimum. As in NumPy, a NaN on either side wins."""

    def extreme(a: Reg, b: Reg) -> Reg:
        result = beats(a, b).select(a, b)
        if a.dtype.kind != "f":
            return result
        word = INT32 if a.dtype == FLOAT32 else INT64
        all_ones = a.differs(a).select(a.bits_as(word).like(-1), 0)  # which is a NaN
        return (result.bits_as(word) | all_ones).bits_as(a.dtype)

    return extreme


# Operands are first converted to the result's dtype.
_ANY_NUMBER: dict[AnyOp, Callable[..., Reg]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.maximum: _extreme(operator.gt),
    ops.minimum: _extreme(operator.lt),
    ops.square: lambda x: x * x,
    activation.relu: lambda x: x.at_least(0),
    primitives.at_least: Reg.at_least,
    primitives.at_most: Reg.at_most,
}
_FLOAT_ONLY: dict[AnyOp, Callable[..., Reg]] = {
    ops.true_divide: operator.truediv,
    ops.negative: operator.neg,
    ops.absolute: abs,
    ops.reciprocal: lambda x: 1 / x,
    ops.sign: lambda x: (x > 0).select(1, (x < 0).select(-1, abs(x))),
    **{
        op: operator.methodcaller("intrinsic", op.name)
        for op in (ops.sqrt, ops.floor, ops.ceil, ops.rint, ops.trunc)
    },
    ops.expm1: vector_math.expm1,
    ops.log1p: vector_math.log1p,
    primitives.NARROWINGS["bfloat16"]: vector_math.narrow_bfloat16,
    primitives.NARROWINGS["float16"]: vector_math.narrow_float16,
    ops.exp: vector_math.exp,
    ops.log: vector_math.log,
    ops.tanh: vector_math.tanh,
    ops.erf: vector_math.erf,
    activation.sigmoid: lambda x: 1 / (1 + vector_math.exp(-x)),
}
_CONVERSIONS: dict[AnyOp, Callable[..., Reg]] = dict.fromkeys(
    (ops.copy, ops.cast, primitives.exact_cast), lambda x: x
)
_CONVERTING = _ANY_NUMBER | _FLOAT_ONLY | _CONVERSIONS

# Operands have one dtype and stay in it.
COMPARISONS: dict[AnyOp, Callable[..., Reg]] = {
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.greater: operator.gt,
    ops.greater_equal: operator.ge,
    ops.equal: Reg.equals,
    ops.not_equal: Reg.differs,
}


def _round_to(dtype: DType, x: Reg, low: Reg, high: Reg) -> Reg:
    inside = (x > low).select(x, low).at_most(high)
    return inside.intrinsic("rint") if dtype == FLOAT32 else inside.nearest(dtype)


def _where(dtype: DType, test: Reg, a: Reg, b: Reg) -> Reg:
    return test.to(BOOL).select(a.to(dtype), b.to(dtype))


_OWN_RULES: dict[AnyOp, Callable[..., Reg]] = {
    primitives.round_to: _round_to,
    ops.where: _where,
    ops.logical_and: lambda _, a, b: a.to(BOOL) & b.to(BOOL),
    ops.logical_or: lambda _, a, b: a.to(BOOL) | b.to(BOOL),
    ops.logical_xor: lambda _, a, b: a.to(BOOL) ^ b.to(BOOL),
    ops.logical_not: lambda _, x: x.to(BOOL) ^ 1,
    ops.isnan: lambda _, x: x.differs(x),
    primitives.upper_half: lambda dtype, x: (x.bits_as(INT32) >> 16).to(dtype),
    primitives.uniform_at: lambda _, *operands: vector_math.uniform_at(*operands),
}


def can_emit(op: AnyOp, operands: Sequence[DType], result: DType) -> bool:
    """Whether the operator has vector code for these dtypes."""
    if not all(dtype in DTYPES for dtype in (*operands, result)):
        return op is primitives.uniform_at  # of a key's unsigned words
    if op in _CONVERSIONS:  # no instruction makes a narrow integer of a float
        return operands[0] != FLOAT32 or result in (FLOAT32, BOOL, INT32, INT64)
    if op in COMPARISONS:
        return operands[0] == operands[1]
    if op in _FLOAT_ONLY:
        return result == FLOAT32
    return op in _OWN_RULES or (op in _ANY_NUMBER and result != BOOL)


def emit(op: AnyOp, dtype: DType, *operands: Reg) -> Reg:
    if op in _OWN_RULES:
        return _OWN_RULES[op](dtype, *operands)
    if op in COMPARISONS:
        return COMPARISONS[op](*operands)
    return _CONVERTING[op](*(operand.to(dtype) for operand in operands))


def neutral_value(combine: AnyOp, dtype: DType) -> float:
    """What a reduction starts from."""
    if combine is ops.add:
        return 0
    if dtype.kind == "f":
        return -math.inf if combine is ops.maximum else math.inf
    return onp.iinfo(dtype).min if combine is ops.maximum else onp.iinfo(dtype).max


def emit_program(
    program: PointwiseProgram, inputs: Sequence[Reg], emit: Callable[..., Reg] = emit
) -> list[Reg]:
    """Emit a program on vectors that are in registers, and return its outputs."""
    values = list(inputs)
    for op, operands, dtype in program.instructions:
        values.append(emit(op, dtype, *(values[index] for index in operands)))
    return [values[index] for index in program.outputs]


def emit_epilogue(
    program: PointwiseProgram,
    totals: Sequence[Reg],
    places: Sequence[Sequence[Reg]],
    vector: Axis,
    lanes: int,
    skipped: int,
) -> None:
    """Emit a program on each total, as its first input: load the others and store the outputs.

    A place holds their addresses, after `skipped` others. An address that places share is loaded
    once.
    """
    load = functools.cache(Reg.gather)
    kinds = [Type(dtype, lanes) for dtype in program.inputs[1:]]
    for total, place in zip(totals, places, strict=True):
        arrays = list(zip(place, vector.strides, strict=True))[skipped:]
        inputs = [load(at, kind, step) for (at, step), kind in zip(arrays, kinds, strict=False)]
        results = emit_program(program, [total, *inputs])
        for (at, step), result in zip(arrays[len(kinds) :], results, strict=True):
            at.scatter(result, step)

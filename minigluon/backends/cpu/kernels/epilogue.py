"""Vector code for pointwise programs: an elementwise kernel's body, a prologue or an epilogue."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as onp

from minigluon.backends.cpu.kernels import (
    division,
    narrow_floats,
    random_bits,
    trigonometry,
    vector_math,
)
from minigluon.backends.cpu.kernels.approximation import is_finite
from minigluon.backends.cpu.kernels.builder import Reg, Type, Variable
from minigluon.backends.cpu.kernels.kernel import Axis
from minigluon.compiler import primitives
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.core.op import AnyOp
from minigluon.core.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT32,
    UINT64,
    DType,
)
from minigluon.ops import activation, elementwise as ops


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
    ops.negative: operator.neg,
    ops.absolute: abs,
    ops.sign: lambda x: (x > 0).select(1, (x < 0).select(-1, abs(x))),
    ops.fmax: lambda a, b: (a.differs(a) | (a < b)).select(b, a),
    ops.fmin: lambda a, b: (a.differs(a) | (a > b)).select(b, a),
    ops.mod: division.mod,
    ops.fmod: division.fmod,
    ops.floor_divide: division.floor_divide,
    activation.relu: lambda x: x.at_least(0),
    primitives.at_least: Reg.at_least,
    primitives.at_most: Reg.at_most,
}
_INTEGER_ONLY: dict[AnyOp, Callable[..., Reg]] = {
    ops.bitwise_and: operator.and_,
    ops.bitwise_or: operator.or_,
    ops.bitwise_xor: operator.xor,
    ops.bitwise_not: operator.invert,
    ops.bitwise_left_shift: division.shift(operator.lshift),
    ops.bitwise_right_shift: division.shift(operator.rshift),
}
_FLOAT_ONLY: dict[AnyOp, Callable[..., Reg]] = {
    ops.true_divide: operator.truediv,
    ops.reciprocal: lambda x: 1 / x,
    ops.copysign: lambda a, b: a.intrinsic("copysign", b),
    **{
        op: operator.methodcaller("intrinsic", op.name)
        for op in (ops.sqrt, ops.floor, ops.ceil, ops.rint, ops.trunc)
    },
    **{
        op: getattr(vector_math, op.name)
        for op in (
            *(
                ops.exp,
                ops.expm1,
                ops.log,
                ops.log1p,
                ops.logaddexp,
                ops.power,
                ops.cbrt,
                ops.ldexp,
            ),
            *(ops.sinh, ops.cosh, ops.tanh, ops.arcsinh, ops.arccosh, ops.arctanh, ops.erf),
        )
    },
    **{
        op: getattr(trigonometry, op.name)
        for op in (
            *(ops.sin, ops.cos, ops.tan, ops.hypot),
            *(ops.arcsin, ops.arccos, ops.arctan, ops.arctan2),
        )
    },
    ops.log2: vector_math.log_to_base(2),
    ops.log10: vector_math.log_to_base(10),
    primitives.NARROWINGS["bfloat16"]: narrow_floats.narrow_bfloat16,
    primitives.NARROWINGS["float16"]: narrow_floats.narrow_float16,
    activation.sigmoid: lambda x: 1 / (1 + vector_math.exp(-x)),
}
_CONVERTING = _ANY_NUMBER | _INTEGER_ONLY | _FLOAT_ONLY
_CONVERSIONS = ops.copy, ops.cast, primitives.exact_cast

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


def _convert(dtype: DType, x: Reg) -> Reg:
    if (x.dtype == FLOAT16) != (dtype == FLOAT16):
        return (narrow_floats.to_float16 if dtype == FLOAT16 else narrow_floats.from_float16)(x)
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype not in (INT32, INT64):
        x = x.to(INT64 if dtype == UINT32 else INT32)  # and then it wraps around, as in NumPy
    return x.to(dtype)


def _test(condition: Callable[[Reg], Reg]) -> Callable[[DType, Reg], Reg]:
    return lambda _, x: condition(x if x.dtype.kind == "f" else x.to(FLOAT32))


_OWN_RULES: dict[AnyOp, Callable[..., Reg]] = {
    **dict.fromkeys(_CONVERSIONS, _convert),
    primitives.round_to: _round_to,
    ops.where: _where,
    ops.logical_and: lambda _, a, b: a.to(BOOL) & b.to(BOOL),
    ops.logical_or: lambda _, a, b: a.to(BOOL) | b.to(BOOL),
    ops.logical_xor: lambda _, a, b: a.to(BOOL) ^ b.to(BOOL),
    ops.logical_not: lambda _, x: ~x.to(BOOL),
    ops.isnan: _test(lambda x: x.differs(x)),
    ops.isfinite: _test(is_finite),
    ops.isinf: _test(lambda x: abs(x).equals(math.inf)),
    ops.isposinf: _test(lambda x: x.equals(math.inf)),
    ops.isneginf: _test(lambda x: x.equals(-math.inf)),
    primitives.upper_half: lambda dtype, x: (x.bits_as(INT32) >> 16).to(dtype),
    primitives.bits_of: lambda dtype, x: x.bits_as(dtype),
    primitives.word_at: lambda _, *operands: random_bits.word_at(*operands),
    primitives.uniform_at: lambda _, *operands: random_bits.uniform_at(*operands),
}


def can_emit(op: AnyOp, operands: Sequence[DType], result: DType) -> bool:
    """Whether the operator has vector code for these dtypes."""
    dtypes = {*operands, result}
    if FLOAT16 in dtypes:  # which is only stored
        return op in _CONVERSIONS and dtypes <= {FLOAT16, FLOAT32}
    if op in _CONVERSIONS:
        return operands[0].kind != "f" or result != UINT64
    if op in COMPARISONS:
        return operands[0] == operands[1]
    if op in _FLOAT_ONLY:
        return result in (FLOAT32, FLOAT64)
    return op in _OWN_RULES or (op in _CONVERTING and result != BOOL)


def emit(op: AnyOp, dtype: DType, *operands: Reg) -> Reg:
    if op in _OWN_RULES:
        return _OWN_RULES[op](dtype, *operands)
    if op in COMPARISONS:
        return COMPARISONS[op](*operands)
    return _CONVERTING[op](*(operand.to(dtype) for operand in operands))


def neutral_value(combine: AnyOp, dtype: DType) -> float:
    """What a reduction starts from."""
    if combine in (ops.add, ops.multiply):
        return int(combine is ops.multiply)
    if dtype.kind == "f":
        return -math.inf if combine is ops.maximum else math.inf
    return onp.iinfo(dtype).min if combine is ops.maximum else onp.iinfo(dtype).max


def put_aside(total: Variable, aside: Variable) -> None:
    """Move a partial sum into a second one, and keep only what rounding left out of that."""
    both = aside.get() + total.get()
    total.set(is_finite(both).select(total.get() - (both - aside.get()), 0))
    aside.set(both)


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

"""Rules that spell out the conversions which NumPy makes by itself, so that kernels need few."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.compiler.primitives import COMBINERS, at_least, at_most
from minigluon.core.array import ndarray
from minigluon.core.op import Trait
from minigluon.core.registry import OPS
from minigluon.core.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType
from minigluon.graph.rewrite import Match, Rule, rule
from minigluon.ops import elementwise as ops, indexing, pooling, reduction
from minigluon.ops.creation import full

# For each form of an operator with a number: the operator of two arrays, and the number's place.
SCALAR_FORMS = {
    form: (op, 1 - side)
    for op in list(OPS.values())
    for side, form in enumerate(op.scalar_forms or ())
}

_BOUNDS = {ops.maximum: at_least, ops.minimum: at_most}
_COMPARISONS = ops.less, ops.less_equal, ops.greater, ops.greater_equal, ops.equal, ops.not_equal
_POINTWISE = [op for op in OPS.values() if Trait.POINTWISE in op.traits and op.compute]
_POOLING = pooling.pooling, pooling.pool_winners, pooling.unpool


def _compared_dtype(dtype: DType, scalar: float) -> DType | None:
    """Choose a dtype in which integers and a number compare exactly."""
    if scalar % 1 == 0 and abs(scalar) < 2**31 and onp.can_cast(dtype, INT64):
        return INT32 if onp.can_cast(dtype, INT32) else INT64
    return FLOAT64 if dtype.itemsize < INT64.itemsize or scalar % 1 else None


@rule(*SCALAR_FORMS)
def scalar_as_array(match: Match) -> ndarray | None:
    """Turn a number into an operand, so that kernels which differ only in numbers share code."""
    (x,), scalar, (op, place) = match.inputs, match.attrs["scalar"], SCALAR_FORMS[match.node.op]
    dtype: DType | None = x.dtype if x.dtype.kind == "f" else match.node.output.type.dtype
    if op in _COMPARISONS and x.dtype.kind != "f":
        dtype = _compared_dtype(x.dtype, scalar)
    if dtype is None:
        return None
    number = full(shape=(), value=scalar, dtype=dtype.name)
    x = x.astype(dtype, copy=False) if op in _COMPARISONS or op in _BOUNDS else x
    if op in _BOUNDS and scalar == scalar and dtype not in (BOOL, FLOAT16):  # `isnan` would pin
        return _BOUNDS[op](x, number)
    result: ndarray = op(x, number) if place else op(number, x)
    return result


@rule(*_COMPARISONS)
def compare_in_one_dtype(match: Match) -> ndarray | None:
    dtypes = [x.dtype for x in match.inputs]
    common = onp.result_type(*dtypes)
    if dtypes[0] == dtypes[1] or (common.kind == "f" and "f" not in [x.kind for x in dtypes]):
        return None
    result: ndarray = match.node.op(*(x.astype(common, copy=False) for x in match.inputs))
    return result


def in_float32(match: Match) -> ndarray | None:
    """Each result is rounded, as in NumPy. The casts fuse, so memory holds only float16."""
    op, dtype = match.node.op, match.node.output.type.dtype
    dtypes = [*(x.dtype for x in match.inputs), dtype]
    if FLOAT16 not in dtypes or op in SCALAR_FORMS or op is ops.copy:
        return None
    if op is ops.cast and (FLOAT32 in dtypes or dtypes[0] == FLOAT64):  # rounding twice would err
        return None
    attrs: dict[str, Any] = match.attrs
    if attrs.get("dtype") == FLOAT16.name:
        attrs |= {"dtype": FLOAT32.name}
    wide = (x.astype(FLOAT32) if x.dtype == FLOAT16 else x for x in match.inputs)
    result: ndarray = op(*wide, **attrs)
    return result.astype(dtype, copy=False)


@rule(reduction.sum_, reduction.prod)
def cast_before_total(match: Match) -> ndarray | None:
    (x,), dtype = match.inputs, match.node.output.type.dtype
    return None if x.dtype == dtype else match.node.op(x.astype(dtype), **match.attrs)


RULES = [
    scalar_as_array,
    Rule((*_POINTWISE, *COMBINERS, *_POOLING, indexing.pick), in_float32),
    compare_in_one_dtype,
    cast_before_total,
]

"""Rules that restate small operators in those with kernels.

On the CPU these run in NumPy, which costs little. On a GPU that would be a trip through the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon.backends.cpu.kernels.epilogue import COMPARISONS
from minigluon.compiler.primitives import COMBINERS
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp, Trait
from minigluon.core.registry import OPS
from minigluon.core.sizes import is_static
from minigluon.core.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, normalize_axis
from minigluon.graph.rewrite import Match, Rule, rule
from minigluon.ops import elementwise as ops, indexing, pooling, reduction
from minigluon.ops.creation import coordinates, full, scalar_like
from minigluon.ops.elementwise import select
from minigluon.ops.shape import broadcast_to

# For each form of an operator with a number: the operator of two arrays, and the number's place.
SCALAR_FORMS = {
    form: (op, 1 - side)
    for op in list(OPS.values())
    for side, form in enumerate(op.scalar_forms or ())
}

_POINTWISE = [op for op in OPS.values() if Trait.POINTWISE in op.traits and op.compute]
_OF_FLOATS: dict[AnyOp, Callable[[ndarray], ndarray]] = {
    ops.isinf: lambda x: abs(x) == math.inf,
    ops.isfinite: lambda x: abs(x) < math.inf,
    ops.isposinf: lambda x: x == math.inf,
    ops.isneginf: lambda x: x == -math.inf,
}
_OF_INTEGERS: dict[AnyOp, Callable[[ndarray], ndarray]] = {
    ops.negative: lambda x: scalar_like(0, x) - x,
    ops.absolute: lambda x: select(x < scalar_like(0, x), -x, x),
}


@rule(full)
def broadcast_fill(match: Match) -> ndarray | None:
    """Broadcast one number, instead of uploading an array of it."""
    shape = match.node.output.type.shape
    return broadcast_to(full(**match.attrs | {"shape": ()}), shape=shape) if shape else None


@rule(*SCALAR_FORMS)
def scalar_as_array(match: Match) -> ndarray | None:
    """As in canonicalization, for the other dtypes."""
    (x,), scalar, (op, place) = match.inputs, match.attrs["scalar"], SCALAR_FORMS[match.node.op]
    dtype = x.dtype if x.dtype.kind == "f" else match.node.output.type.dtype
    if op in COMPARISONS and x.dtype.kind != "f":
        is_exact = x.dtype.itemsize < INT64.itemsize
        dtype, x = FLOAT64 if is_exact else INT64, x.astype(FLOAT64) if is_exact else x
        if not is_exact and not (x.dtype == INT64 and abs(scalar) < 2**53 and scalar % 1 == 0):
            return None
    elif dtype == BOOL:
        return None
    operands = [x]
    operands.insert(place, full(shape=(), value=scalar, dtype=dtype.name))
    return op(*operands)  # type: ignore[no-any-return]


@rule(ops.power)
def expand_powers(match: Match) -> ndarray | None:
    x, number = match.inputs[0], match.producer(1, full)
    if number is None or x.type != match.node.output.type or x.dtype.kind != "f":
        return None
    if not is_static(exponent := number.attrs["value"]):
        return None
    if exponent in (0.5, -0.5):
        return ops.sqrt(x) if exponent > 0 else 1 / ops.sqrt(x)
    return math.prod([x] * (int(exponent) - 1), start=x) if exponent in (1, 2, 3, 4) else None


@rule(*COMPARISONS)
def compare_in_one_dtype(match: Match) -> ndarray | None:
    dtypes = [x.dtype for x in match.inputs]
    common = onp.result_type(*dtypes)
    if dtypes[0] == dtypes[1] or (common.kind == "f" and "f" not in [x.kind for x in dtypes]):
        return None
    return match.node.op(*(x.astype(common, copy=False) for x in match.inputs))  # type: ignore[no-any-return]


@rule(*_OF_FLOATS, *_OF_INTEGERS)
def restate_unary(match: Match) -> ndarray | None:
    (x,) = match.inputs
    formula = (_OF_FLOATS if x.dtype.kind == "f" else _OF_INTEGERS).get(match.node.op)
    return formula and formula(x)


@rule(*_POINTWISE, *COMBINERS, pooling.pooling, pooling.pool_winners, pooling.unpool, indexing.pick)
def compute_float16_in_float32(match: Match) -> ndarray | None:
    """Each result is rounded, as in NumPy. The casts fuse, so memory holds only float16."""
    op, dtype = match.node.op, match.node.output.type.dtype
    dtypes = [*(x.dtype for x in match.inputs), dtype]
    if FLOAT16 not in dtypes or op in SCALAR_FORMS or op is ops.copy:
        return None
    if op is ops.cast and (FLOAT32 in dtypes or dtypes[0] == FLOAT64):
        return None
    attrs: dict[str, Any] = match.attrs
    if attrs.get("dtype") == FLOAT16.name:
        attrs |= {"dtype": FLOAT32.name}
    wide = (x.astype(FLOAT32) if x.dtype == FLOAT16 else x for x in match.inputs)
    result: ndarray = op(*wide, **attrs)
    return result.astype(dtype, copy=False)


@rule(reduction.sum_)
def cast_before_sum(match: Match) -> ndarray | None:
    (x,), dtype = match.inputs, match.node.output.type.dtype
    return None if x.dtype == dtype else reduction.sum_(x.astype(dtype), **match.attrs)


@rule(reduction.argmax, reduction.argmin)
def find_first_extreme(match: Match) -> ndarray | None:
    """The first position that holds the extreme. As in NumPy, that is a NaN if there is one."""
    (x,), axis = match.inputs, match.attrs["axis"]
    if x.dtype == BOOL or not x.size:
        return None
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    extreme = (x.max if match.node.op is reduction.argmax else x.min)(axis, keepdims=True)
    positions = select((x == extreme) | (x != x), coordinates(x.shape, axis), x.shape[axis])
    return positions.min(axis).reshape(match.node.output.type.shape)


@rule(indexing.one_hot)
def one_hot_by_comparing(match: Match) -> ndarray | None:
    (x,), attrs, (shape, dtype) = match.inputs, match.attrs, match.node.output.type
    values = (full(shape=(), value=attrs[x], dtype=dtype.name) for x in ("on_value", "off_value"))
    return select(x.astype(INT64)[..., None] == coordinates(shape, x.ndim), *values)


RULES: list[Rule] = [
    broadcast_fill,
    expand_powers,
    scalar_as_array,
    compute_float16_in_float32,
    compare_in_one_dtype,
    restate_unary,
    cast_before_sum,
    find_first_extreme,
    one_hot_by_comparing,
]

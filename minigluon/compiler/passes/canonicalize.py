"""Canonicalization: rules that restate small operators as those that kernels have code for."""

from __future__ import annotations

import math
from collections.abc import Callable

from minigluon.compiler.primitives import NARROWINGS, at_least, at_most, uniform_at
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp, Op
from minigluon.core.registry import OPS
from minigluon.core.sizes import is_static
from minigluon.core.types import BOOL, FLOAT32, INT32, INT64, UINT8
from minigluon.graph.rewrite import Match, Rule, rule
from minigluon.ops import elementwise, precision, reduction
from minigluon.ops.creation import coordinates, full
from minigluon.ops.random import standard_uniform
from minigluon.ops.shape import broadcast_to

_BOUNDS = {elementwise.maximum: at_least, elementwise.minimum: at_most}
_COMPARISONS = (
    *(elementwise.less, elementwise.less_equal, elementwise.greater, elementwise.greater_equal),
    *(elementwise.equal, elementwise.not_equal),
)
_LOGICAL = {
    elementwise.bitwise_and: elementwise.logical_and,
    elementwise.bitwise_or: elementwise.logical_or,
    elementwise.bitwise_xor: elementwise.logical_xor,
    elementwise.bitwise_not: elementwise.logical_not,
}
_POWERS: dict[float, Callable[[ndarray], ndarray]] = {
    2: elementwise.square,
    3: lambda x: x * x * x,
    -1: elementwise.reciprocal,
}


@rule(precision.narrow)
def specialize_narrow(match: Match) -> ndarray | None:
    return NARROWINGS[match.attrs["dtype"]](*match.inputs)


def narrowed_operands(match: Match) -> str | None:
    """Return the 16-bit format to which a node's first two inputs have been rounded, if any."""

    def rounding(user: Match, position: int) -> AnyOp | None:
        if (source := user.producer(position)) is None:
            return None
        return rounding(source, 0) if source.node.op.view else source.node.op

    both = rounding(match, 0), rounding(match, 1)
    return next((dtype for dtype, op in NARROWINGS.items() if both == (op, op)), None)


@rule(full)
def broadcast_symbolic_fill(match: Match) -> ndarray | None:
    """Broadcast one number, instead of filling an array for each new size."""
    shape = match.node.output.type.shape
    return (
        None
        if is_static(*shape)
        else broadcast_to(full(**match.attrs | {"shape": ()}), shape=shape)
    )


@rule(standard_uniform)
def draw_pointwise(match: Match) -> ndarray | None:
    """Make a uniform draw pointwise, so that a dropout mask fuses into the kernel that uses it."""
    (key,), (shape, dtype) = match.inputs, match.node.output.type
    if dtype != FLOAT32 or not shape or not 0 < math.prod(shape) < 2**31:
        return None
    offsets = [
        coordinates(shape, axis) * math.prod(shape[axis + 1 :]) for axis in range(len(shape))
    ]
    return uniform_at(key[0], key[1], *(offset.astype(INT32) for offset in offsets))


@rule(OPS["power_scalar"])
def expand_small_powers(match: Match) -> ndarray | None:
    (x,), exponent = match.inputs, match.attrs["scalar"]
    power = _POWERS.get(exponent) if is_static(exponent) else None
    return power(x) if power and x.dtype == FLOAT32 else None


@rule(reduction.any_, reduction.all_)
def reduce_bools_as_bytes(match: Match) -> ndarray | None:
    (x,) = match.inputs
    extreme = reduction.max_ if match.node.op is reduction.any_ else reduction.min_
    return extreme(x.astype(BOOL).astype(UINT8), **match.attrs).astype(BOOL) if x.size else None


@rule(*_LOGICAL)
def bitwise_to_logical(match: Match) -> ndarray | None:
    logical = _LOGICAL[match.node.op]
    return logical(*match.inputs) if match.node.output.type.dtype == BOOL else None


@rule(*_COMPARISONS)
def promote_compared_integers(match: Match) -> ndarray | None:
    if {x.dtype for x in match.inputs} != {INT32, INT64}:
        return None
    compare: Op = match.node.op
    return compare(*(x.astype(INT64) for x in match.inputs))


def _scalar_as_array(binary: Op, side: int) -> Rule:
    """Turn a scalar into an operand, so that kernels which differ only in numbers share code."""

    def replace(match: Match) -> ndarray | None:
        (x,), scalar, result = match.inputs, match.attrs["scalar"], match.node.output.type.dtype
        dtype = x.dtype if x.dtype.kind == "f" or result == BOOL else result
        is_small_integer = dtype in (INT32, INT64) and abs(scalar) < 2**31 and scalar % 1 == 0
        if dtype != FLOAT32 and not is_small_integer:
            return None
        number = full(shape=(), value=scalar, dtype=dtype.name)
        if binary in _BOUNDS and scalar == scalar:  # not NaN; `isnan` would pin a size
            return _BOUNDS[binary](x, number)
        return binary(number, x) if side else binary(x, number)

    assert binary.scalar_forms is not None
    return Rule((binary.scalar_forms[side],), replace)


RULES = [
    specialize_narrow,
    broadcast_symbolic_fill,
    draw_pointwise,
    expand_small_powers,
    reduce_bools_as_bytes,
    bitwise_to_logical,
    promote_compared_integers,
    *(
        _scalar_as_array(op, side)
        for op in list(OPS.values())
        if op.scalar_forms
        for side in (0, 1)
    ),
]

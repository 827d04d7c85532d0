"""Canonicalization: rules that restate small operators as those that kernels have code for."""

from __future__ import annotations

from collections.abc import Callable

from minigluon.compiler.primitives import NARROWINGS
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp
from minigluon.core.registry import OPS
from minigluon.core.sizes import is_static
from minigluon.core.types import BOOL, FLOAT16, FLOAT32, INT32, UINT8, normalize_axis
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import elementwise, indexing, precision, reduction
from minigluon.ops.creation import coordinates, full, scalar_like
from minigluon.ops.elementwise import select
from minigluon.ops.shape import broadcast_to

_EXACT_DECIMALS = 22  # the largest power of ten that float64 holds
_LOGICAL = {
    elementwise.bitwise_and: elementwise.logical_and,
    elementwise.bitwise_or: elementwise.logical_or,
    elementwise.bitwise_xor: elementwise.logical_xor,
    elementwise.bitwise_not: elementwise.logical_not,
    **dict.fromkeys((elementwise.add, elementwise.maximum), elementwise.logical_or),
    **dict.fromkeys((elementwise.multiply, elementwise.minimum), elementwise.logical_and),
}
_POWERS: dict[float, Callable[[ndarray], ndarray]] = {
    0: lambda x: broadcast_to(scalar_like(1, x), shape=x.shape),
    1: lambda x: x,
    2: elementwise.square,
    3: lambda x: x * x * x,
    4: lambda x: elementwise.square(x * x),
    -1: elementwise.reciprocal,
    0.5: elementwise.sqrt,
    -0.5: lambda x: 1 / elementwise.sqrt(x + 0),  # the sum makes 0.0 of -0.0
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


@rule(OPS["power_scalar"])
def expand_small_powers(match: Match) -> ndarray | None:
    (x,), exponent = match.inputs, match.attrs["scalar"]
    power = _POWERS.get(exponent) if is_static(exponent) else None
    if not power or x.dtype != match.node.output.type.dtype or x.dtype == FLOAT16:
        return None
    return power(x) if x.dtype.kind == "f" or exponent >= 0 else None


@rule(elementwise.floor, elementwise.ceil, elementwise.rint, elementwise.trunc)
def drop_rounding_of_integers(match: Match) -> ndarray | None:
    return match.inputs[0] if match.inputs[0].dtype.kind != "f" else None


@rule(elementwise.around)
def round_scaled(match: Match) -> ndarray | None:
    (x,), decimals = match.inputs, match.attrs["decimals"]
    if x.dtype.kind != "f":
        return x if decimals >= 0 else None
    if not decimals or abs(decimals) > _EXACT_DECIMALS:
        return None if decimals else elementwise.rint(x)
    wide, unit = x.astype("float64"), 10.0 ** abs(decimals)
    whole = elementwise.rint(wide * unit if decimals > 0 else wide / unit)
    rounded: ndarray = whole / unit if decimals > 0 else whole * unit
    return rounded.astype(x.dtype)


@rule(reduction.any_, reduction.all_)
def reduce_bools_as_bytes(match: Match) -> ndarray | None:
    (x,) = match.inputs
    extreme = reduction.max_ if match.node.op is reduction.any_ else reduction.min_
    return extreme(x.astype(BOOL).astype(UINT8), **match.attrs).astype(BOOL) if x.size else None


@rule(*_LOGICAL)
def bitwise_to_logical(match: Match) -> ndarray | None:
    logical = _LOGICAL[match.node.op]
    return logical(*match.inputs) if match.node.output.type.dtype == BOOL else None


@rule(reduction.max_, reduction.min_)
def find_extreme_of_bools(match: Match) -> ndarray | None:
    test = reduction.any_ if match.node.op is reduction.max_ else reduction.all_
    return test(*match.inputs, **match.attrs) if match.inputs[0].dtype == BOOL else None


@rule(reduction.argmax, reduction.argmin)
def find_first_extreme(match: Match) -> ndarray | None:
    """The first position that holds the extreme. As in NumPy, that is a NaN if there is one."""
    (x,), axis, result = match.inputs, match.attrs["axis"], match.node.output.type
    if not x.size:
        return None
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    extreme = (x.max if match.node.op is reduction.argmax else x.min)(axis, keepdims=True)
    steps = coordinates(x.shape, axis)
    steps = steps.astype(INT32) if x.shape[axis] < 2**31 else steps
    positions = select((x == extreme) | (x != x), steps, x.shape[axis])
    return positions.min(axis).reshape(result.shape).astype(result.dtype, copy=False)


@rule(reduction.cumsum, reduction.cumprod)
def scan_in_result_dtype(match: Match) -> ndarray | None:
    """Give a running sum or product an axis, and terms that need no conversion."""
    (x,), axis, dtype = match.inputs, match.attrs["axis"], match.node.output.type.dtype
    wide = FLOAT32 if dtype == FLOAT16 else dtype
    if axis is not None and x.dtype == wide == dtype:
        return None
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    result: ndarray = match.node.op(x.astype(wide, copy=False), axis=axis, dtype=wide.name)
    return result.astype(dtype, copy=False)


@rule(indexing.one_hot)
def one_hot_by_comparing(match: Match) -> ndarray | None:
    (x,), attrs, (shape, dtype) = match.inputs, match.attrs, match.node.output.type
    values = (full(shape=(), value=attrs[x], dtype=dtype.name) for x in ("on_value", "off_value"))
    return select(x.astype("int64")[..., None] == coordinates(shape, x.ndim), *values)


RULES = [
    specialize_narrow,
    broadcast_symbolic_fill,
    expand_small_powers,
    drop_rounding_of_integers,
    round_scaled,
    reduce_bools_as_bytes,
    bitwise_to_logical,
    find_extreme_of_bools,
    find_first_extreme,
    scan_in_result_dtype,
    one_hot_by_comparing,
]

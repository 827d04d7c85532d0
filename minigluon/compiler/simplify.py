"""Rules that leave fewer kinds of node for the later passes to know about."""

from __future__ import annotations

from typing import Any

from minigluon.compiler.primitives import assemble, round_to
from minigluon.core.registry import OPS
from minigluon.core.types import FLOAT32, INT32
from minigluon.graph.custom import custom_gradient
from minigluon.graph.rewrite import Match, Rule, rule
from minigluon.ops import elementwise, indexing, quantized, reduction, shape
from minigluon.ops.creation import full, scalar_like
from minigluon.ops.pooling import pooling


@rule(elementwise.copy, elementwise.cast, elementwise.stop_gradient, elementwise.detach)
def drop_identity(match: Match) -> Any:
    """Values are never overwritten in a graph, and its gradient has been taken by now."""
    (x,) = match.inputs
    return x if x.type == match.node.output.type else None


@rule(custom_gradient)
def drop_custom_gradient(match: Match) -> Any:
    return match.inputs[: match.attrs["results"]]


@rule(reduction.sum_, reduction.max_, reduction.min_)
def drop_empty_reduction(match: Match) -> Any:
    (x,), result = match.inputs, match.node.output.type
    if reduction.reduced_count(x.shape, match.attrs["axis"]) != 1:
        return None
    return x.reshape(result.shape).astype(result.dtype, copy=False)


@rule(OPS["power_scalar"])
def square_by_multiplying(match: Match) -> Any:
    (x,) = match.inputs
    return elementwise.square(x) if match.attrs["scalar"] == 2 and x.dtype == FLOAT32 else None


def scalars_as_arrays() -> list[Rule]:
    """A number becomes an operand, so that kernels which differ only in numbers share code."""

    def for_form(binary: Any, side: int) -> Rule:
        def replace(match: Match) -> Any:
            (x,), result = match.inputs, match.node.output.type.dtype
            dtype = x.dtype if x.dtype.kind == "f" else result
            if dtype not in (FLOAT32, INT32):
                return None
            number = full(shape=(), value=match.attrs["scalar"], dtype=dtype.name)
            return binary(number, x) if side else binary(x, number)

        return Rule((binary.scalar_forms[side],), replace)

    return [for_form(op, side) for op in OPS.values() if op.scalar_forms for side in (0, 1)]


def inline_formulas() -> Rule:
    composites = tuple(op for op in OPS.values() if op.formula is not None)

    def inline(match: Match) -> Any:
        assert match.node.op.formula is not None
        return match.node.op.formula(*match.inputs, **match.attrs)

    return Rule(composites, inline)


@rule(shape.concatenate)
def concatenate_in_place(match: Match) -> Any:
    result = match.node.output.type
    parts = [part.astype(result.dtype, copy=False) for part in match.inputs]
    regions = tuple(shape.ranges(parts, match.attrs["dim"]))
    return assemble(scalar_like(0, parts[0]), *parts, shape=result.shape, regions=regions)


@rule(indexing.unslice)
def unslice_in_place(match: Match) -> Any:
    values, *positions = match.inputs
    if positions:
        return None
    regions = (match.attrs["subscript"],)
    return assemble(scalar_like(0, values), values, shape=match.attrs["shape"], regions=regions)


@rule(quantized.quantize)
def quantize_before_max_pooling(match: Match) -> Any:
    """Rounding keeps order, so it can move up to the layer that made the values, and fuse."""
    pool = match.source(0, pooling)
    if pool is None or pool.attrs["pool_type"] != "max":
        return None
    integers, scale = quantized.quantize(pool.inputs[0], match.inputs[1], **match.attrs)
    return pooling(integers, **pool.attrs), scale


@rule(quantized.quantize)
def quantize_in_stages(match: Match) -> Any:
    x, scale = match.inputs
    low, high = (scalar_like(bound, x) for bound in quantized.limits(match.node.output.type.dtype))
    return round_to(x * (1 / scale).reshape(()), low, high, **match.attrs), scale


def rules() -> list[Rule]:
    return [
        drop_identity,
        drop_custom_gradient,
        drop_empty_reduction,
        square_by_multiplying,
        *scalars_as_arrays(),
        inline_formulas(),
        concatenate_in_place,
        unslice_in_place,
        quantize_in_stages,
    ]

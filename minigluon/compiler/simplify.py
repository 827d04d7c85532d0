"""Rules that leave fewer kinds of node for the later passes to know about."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from minigluon.compiler.primitives import assemble, at_least, at_most
from minigluon.core.op import Op
from minigluon.core.registry import OPS
from minigluon.core.types import BOOL, FLOAT32, INT32, INT64
from minigluon.graph.custom import custom_gradient
from minigluon.graph.rewrite import Match, Rule, rule
from minigluon.ops import elementwise, indexing, reduction, shape
from minigluon.ops.creation import coordinates, full, scalar_like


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


_BOUNDS = {elementwise.maximum: at_least, elementwise.minimum: at_most}


def _is_int32(number: float) -> bool:
    return abs(number) < 2**31 and number == int(number)


def scalars_as_arrays() -> list[Rule]:
    """A number becomes an operand, so that kernels which differ only in numbers share code."""

    def for_form(binary: Any, side: int) -> Rule:
        def replace(match: Match) -> Any:
            (x,), scalar, result = match.inputs, match.attrs["scalar"], match.node.output.type.dtype
            dtype = x.dtype if x.dtype.kind == "f" or result == BOOL else result
            if dtype != FLOAT32 and not (dtype in (INT32, INT64) and _is_int32(scalar)):
                return None
            number = full(shape=(), value=scalar, dtype=dtype.name)
            if binary in _BOUNDS and not math.isnan(scalar):
                return _BOUNDS[binary](x, number)
            return binary(number, x) if side else binary(x, number)

        return Rule((binary.scalar_forms[side],), replace)

    return [for_form(op, side) for op in OPS.values() if op.scalar_forms for side in (0, 1)]


def inline_formulas(kept: Collection[Op]) -> Rule:
    composites = tuple(op for op in OPS.values() if op.formula is not None and op not in kept)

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


@rule(indexing.pick)
def pick_by_comparing(match: Match) -> Any:
    """It reads the whole row, as the softmax before it has just done, but needs no gather."""
    (x, positions), attrs = match.inputs, match.attrs
    if x.dtype != FLOAT32 or attrs["mode"] != "clip" or not x.size:
        return None
    axis = attrs["axis"] % x.ndim
    chosen = positions.astype(INT64).clip(0, x.shape[axis] - 1).astype(INT32)
    chosen = chosen.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])
    here = chosen == coordinates(x.shape, axis).astype(INT32)
    return elementwise.select(here, x, 0).sum(axis, keepdims=attrs["keepdims"])


def tidying(*kept: Op) -> list[Rule]:
    """The rules after which an elementwise node is one that kernels know. `kept` stay whole."""
    return [
        drop_identity,
        drop_custom_gradient,
        drop_empty_reduction,
        square_by_multiplying,
        *scalars_as_arrays(),
        inline_formulas(kept),
        pick_by_comparing,
    ]


IN_PLACE = [concatenate_in_place, unslice_in_place]

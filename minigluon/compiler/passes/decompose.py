"""Decomposition: rules that inline composites and drop no-ops, leaving fewer kinds of node."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from minigluon.compiler.primitives import assemble
from minigluon.core.array import ndarray
from minigluon.core.op import AnyOp
from minigluon.core.registry import OPS
from minigluon.core.sizes import same
from minigluon.graph.control_flow.body import replay
from minigluon.graph.control_flow.branch import tied
from minigluon.graph.control_flow.checkpoint import checkpoint
from minigluon.graph.control_flow.custom_gradient import custom_gradient
from minigluon.graph.rewrite import Match, Rule, rule
from minigluon.ops import elementwise, indexing, reduction, shape
from minigluon.ops.creation import scalar_like


@rule(elementwise.copy, elementwise.cast, elementwise.stop_gradient, elementwise.detach, tied)
def drop_identity(match: Match) -> ndarray | None:
    """Drop a copy or a detach: a graph overwrites no value, and is differentiated by now."""
    x = match.inputs[0]
    return x if x.dtype == match.node.output.type.dtype else None


@rule(custom_gradient)
def drop_custom_gradient(match: Match) -> list[ndarray]:
    return match.inputs[: match.attrs["results"]]


@rule(checkpoint)
def inline_checkpoint(match: Match) -> list[ndarray]:
    """Its gradient has been taken by now. This comes first, since its body may hold loops."""
    return replay(match.attrs["body"], match.inputs)


@rule(reduction.sum_, reduction.max_, reduction.min_)
def drop_empty_reduction(match: Match) -> ndarray | None:
    (x,), result = match.inputs, match.node.output.type
    if not same(reduction.reduced_count(x.shape, match.attrs["axis"]), 1):
        return None
    return x.reshape(result.shape).astype(result.dtype, copy=False)


def inline_composites(kept: Collection[AnyOp]) -> Rule:
    composites = tuple(op for op in OPS.values() if op.formula is not None and op not in kept)

    def inline(match: Match) -> Any:
        assert match.node.op.formula is not None
        return match.node.op.formula(*match.inputs, **match.attrs)

    return Rule(composites, inline)


@rule(shape.concatenate)
def concatenate_in_place(match: Match) -> ndarray:
    result = match.node.output.type
    parts = [part.astype(result.dtype, copy=False) for part in match.inputs]
    regions = tuple(shape.ranges(parts, match.attrs["dim"]))
    return assemble(scalar_like(0, parts[0]), *parts, shape=result.shape, regions=regions)


@rule(indexing.unslice)
def unslice_in_place(match: Match) -> ndarray | None:
    values, *positions = match.inputs
    if positions:
        return None
    regions = (match.attrs["subscript"],)
    return assemble(scalar_like(0, values), values, shape=match.attrs["shape"], regions=regions)


def rules(*kept: AnyOp) -> list[Rule]:
    """The rules after which a graph has no composite operators but the `kept` ones."""
    return [
        drop_identity,
        drop_custom_gradient,
        drop_empty_reduction,
        inline_composites(kept),
    ]


IN_PLACE = [concatenate_in_place, unslice_in_place]

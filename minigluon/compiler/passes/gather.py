"""Rules that give kernels to gathers and scatters whose indices cannot be out of range."""

from __future__ import annotations

import math

import numpy as onp

from minigluon.compiler.primitives import internal_op
from minigluon.core.array import ndarray
from minigluon.core.op import REQUIRED, Trait
from minigluon.core.registry import OPS
from minigluon.core.sizes import hint, same
from minigluon.core.subscripts import ARRAY, selected_shape
from minigluon.core.types import FLOAT32, INT8, INT64, Data, Shape
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import indexing
from minigluon.ops.creation import scalar_like
from minigluon.ops.elementwise import add, select
from minigluon.ops.shape import broadcast_to

_FEWEST_SLICES = 8


def _add_rows(rows: Data, numbers: Data, fill: Data, height: int) -> Data:
    table = onp.full((height, rows.shape[1]), fill)
    onp.add.at(table, numbers, rows)
    return table


# Gather and scatter-add of whole rows, with no check of the indices.
take_rows = internal_op(
    "take_rows",
    traits=Trait.INFALLIBLE,
    infer=lambda table, numbers: table.with_shape((*numbers.shape, *table.shape[1:])),
    compute=lambda table, numbers: table[numbers],
)
add_rows = internal_op(
    "add_rows",
    attrs={"height": REQUIRED},
    infer=lambda rows, numbers, fill, height: rows.with_shape((height, rows.shape[1])),
    compute=_add_rows,
)


def _indexes_rows(match: Match) -> bool:
    has_kernel = [x.dtype for x in match.inputs] in ([FLOAT32, INT64], [INT8, INT64])
    is_empty = not (match.node.output.type.size and match.inputs[0].size)
    return match.attrs["subscript"] == (ARRAY,) and has_kernel and not is_empty


@rule(indexing.gather)
def gather_clipped_rows(match: Match) -> ndarray | None:
    """Gather rows by clipped indices, as an embedding does. Others need NumPy's range check."""
    top = match.producer(1, OPS["minimum_scalar"]) if _indexes_rows(match) else None
    floor = top and top.producer(0, OPS["maximum_scalar"])
    table, numbers, *_ = match.inputs
    if not (top and floor and floor.attrs["scalar"] >= 0 <= top.attrs["scalar"] < table.shape[0]):
        return None
    rows = take_rows(table.reshape(table.shape[0], -1), numbers.reshape(-1))
    return rows.reshape(match.node.output.type.shape)


@rule(indexing.unslice)
def scatter_add_rows(match: Match) -> ndarray | None:
    """Scatter-add rows. This is a gather's gradient, so the indices have been checked."""
    if not _indexes_rows(match):
        return None
    (rows, numbers), (height, *rest) = match.inputs, match.attrs["shape"]
    rows = broadcast_to(rows, shape=(*numbers.shape, *rest)).reshape(-1, math.prod(rest))
    table = add_rows(rows, numbers.reshape(-1), scalar_like(0, rows), height=height)
    return table.reshape(height, *rest)


@rule(indexing.pick)
def pick_by_mask(match: Match) -> ndarray | None:
    """Pick by masking and summing. It reads the whole row, as the softmax before it just has."""
    (x, positions), attrs = match.inputs, match.attrs
    if x.dtype != FLOAT32 or attrs["mode"] != "clip" or not x.size:
        return None
    chosen = indexing.chosen_in_rows(x.shape, positions, attrs["axis"], attrs["mode"])
    return select(chosen, x, 0).sum(attrs["axis"], keepdims=attrs["keepdims"])


def without_extra_axes(values: ndarray, shape: Shape) -> ndarray:
    """Drop the leading axes of size 1 that an assignment allows."""
    extra = values.ndim - len(shape)
    return values.reshape(values.shape[extra:]) if extra > 0 else values


@rule(indexing.scatter)
def fit_written_values(match: Match) -> ndarray | None:
    """Make a write to a slice a plain copy."""
    (x, values, *positions), subscript = match.inputs, match.attrs["subscript"]
    fitted = values.astype(x.dtype, copy=False)
    if not positions:
        fitted = without_extra_axes(fitted, selected_shape(subscript, x.shape))
    return (
        None if fitted is values else indexing.scatter(x, fitted, *positions, subscript=subscript)
    )


@rule(add)
def accumulate_in_slice(match: Match) -> ndarray | None:
    """Add a small slice's gradient to that slice alone, or a loop over rows would be quadratic."""
    total, kind = match.inputs[0], match.node.output.type
    spread = match.source(1, indexing.unslice)
    if not spread or len(spread.inputs) > 1 or not all(same(x.type, kind) for x in match.inputs):
        return None
    (values,), subscript = spread.inputs, spread.attrs["subscript"]
    if hint(math.prod(selected_shape(subscript, kind.shape))) * _FEWEST_SLICES > hint(kind.size):
        return None
    own = indexing.slice_(total, subscript=subscript)
    return indexing.scatter(total, own + values, subscript=subscript)


RULES = [
    gather_clipped_rows,
    scatter_add_rows,
    pick_by_mask,
    fit_written_values,
    accumulate_in_slice,
]

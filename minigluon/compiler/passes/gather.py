"""Rules that restate gathers and scatters as cheaper operators."""

from __future__ import annotations

import math

from minigluon.core.array import ndarray
from minigluon.core.sizes import hint, same
from minigluon.core.subscripts import ARRAY, selected_shape
from minigluon.core.types import BOOL, FLOAT16, Shape
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import indexing
from minigluon.ops.elementwise import add, select

_FEWEST_SLICES = 8


@rule(indexing.pick)
def pick_by_mask(match: Match) -> ndarray | None:
    """Pick by masking and summing. It reads the whole row, as the softmax before it just has."""
    (x, positions), attrs = match.inputs, match.attrs
    if x.dtype in (BOOL, FLOAT16) or not x.size:
        return None
    chosen = indexing.chosen_in_rows(x.shape, positions, attrs["axis"], attrs["mode"])
    return select(chosen, x, 0).sum(attrs["axis"], keepdims=attrs["keepdims"])


def without_extra_axes(values: ndarray, shape: Shape) -> ndarray:
    """Drop the leading axes of size 1 that an assignment allows."""
    extra = values.ndim - len(shape)
    return values.reshape(values.shape[extra:]) if extra > 0 else values


@rule(indexing.scatter)
def fit_written_values(match: Match) -> ndarray | None:
    """Give written values the dtype of the array, and no more axes than their place."""
    (x, values, *positions), subscript = match.inputs, match.attrs["subscript"]
    fitted = values.astype(x.dtype, copy=False)
    if all(each.dtype != BOOL for each in positions):
        shapes = [each.shape for each in positions]
        fitted = without_extra_axes(fitted, selected_shape(subscript, x.shape, shapes))
    return (
        None if fitted is values else indexing.scatter(x, fitted, *positions, subscript=subscript)
    )


@rule(indexing.scatter)
def write_number_through_mask(match: Match) -> ndarray | None:
    (x, value, *masks), subscript = match.inputs, match.attrs["subscript"]
    if subscript != (ARRAY,) or masks[0].dtype != BOOL or value.ndim or value.dtype != x.dtype:
        return None
    (mask,) = masks
    spread = mask.shape + (1,) * (x.ndim - mask.ndim)
    return select(mask.reshape(spread), value, x) if mask.shape == x.shape[: mask.ndim] else None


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
    write_number_through_mask,
    pick_by_mask,
    fit_written_values,
    accumulate_in_slice,
]

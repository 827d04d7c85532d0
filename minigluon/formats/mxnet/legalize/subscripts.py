"""Rules that put NumPy's subscripts into the simpler operators that MXNet has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.subscripts import ARRAY, ELLIPSIS, Subscript
from minigluon.core.types import BOOL, INT64
from minigluon.formats.mxnet.operators import slice_assign
from minigluon.graph.rewrite import Match, rule
from minigluon.ops.creation import arange, full, full_like
from minigluon.ops.elementwise import where
from minigluon.ops.indexing import (
    argwhere,
    gather,
    gather_nd,
    index_update,
    masked,
    scatter,
    slice_,
)
from minigluon.ops.regions import slice_ranges
from minigluon.ops.shape import expand_dims, reshape_like, squeeze, stack

_ALL = (None, None, None)


def with_axes(x: ndarray, ndim: int) -> ndarray:
    """With axes of size one in front, as broadcasting adds them."""
    for _ in range(ndim - x.ndim):
        x = expand_dims(x, axis=0)
    return x


def broadcast_against(x: ndarray, *others: ndarray) -> ndarray:
    """It names no sizes, so that it holds for all of them in MXNet too."""
    for other in others:
        x = where(full_like(other, fill_value=1, dtype="bool"), x, x)
    return x


def _is(item: Any, word: str) -> bool:
    return isinstance(item, str) and item == word  # comparing a size would pin it


def _picks(item: Any) -> bool:
    """It is an integer, or stands for an array of them."""
    return not (item is None or isinstance(item, tuple) or _is(item, ELLIPSIS))


def _spelled_out(subscript: Subscript, ndim: int) -> list[Any]:
    """Without the ellipsis."""
    skipped = ndim - sum(item is not None and not _is(item, ELLIPSIS) for item in subscript)
    return [i for item in subscript for i in ([_ALL] * skipped if _is(item, ELLIPSIS) else [item])]


def _ranges(items: Sequence[Any]) -> dict[str, Any]:
    indices = [item for item in items if item is not None] or [_ALL]
    ranges = [i if isinstance(i, tuple) else (i, None if i == -1 else i + 1, None) for i in indices]
    return dict(zip(("begin", "end", "step"), zip(*ranges, strict=True), strict=True))


@rule(slice_)
def index_by_ranges(match: Match) -> Any:
    """MXNet's `slice` keeps every axis; those that an integer removes or None adds come after."""
    (x,) = match.inputs
    items = _spelled_out(match.attrs["subscript"], x.ndim)
    indices = [item for item in items if item is not None]
    x = slice_ranges(x, **_ranges(items)) if indices else x
    removed = tuple(axis for axis, item in enumerate(indices) if not isinstance(item, tuple))
    x = squeeze(x, axis=removed) if removed else x
    for axis, item in enumerate(i for i in items if i is None or isinstance(i, tuple)):
        x = expand_dims(x, axis=axis) if item is None else x
    return x


@rule(gather)
def index_by_coordinates(match: Match) -> Any:
    """`gather_nd` picks along the first axes, so those with positions go to the front.

    As in NumPy, the picks take their place if they stood side by side, and otherwise stay there.
    """
    (x, *positions), subscript = match.inputs, match.attrs["subscript"]
    items, given = _spelled_out(subscript, x.ndim), iter(positions)
    picked = [axis for axis, item in enumerate(items) if _picks(item)]
    columns = [
        next(given).astype(INT64, copy=False)
        if _is(items[axis], ARRAY)
        else full(shape=(), value=items[axis], dtype="int64")
        for axis in picked
    ]
    columns = [broadcast_against(c, *(p for p in positions if p is not c)) for c in columns]
    x = slice_(x, subscript=tuple(_ALL if i in picked else item for i, item in enumerate(items)))
    x = x.transpose(*picked, *(axis for axis in range(x.ndim) if axis not in picked))
    count = columns[0].ndim
    y: ndarray = gather_nd(x, stack(*(with_axes(column, 1) for column in columns)))
    y = y if count else squeeze(y, axis=0)
    places = [place for place, item in enumerate(subscript) if _picks(item)]
    if places[-1] - places[0] >= len(places) or not picked[0]:
        return y
    end = count + picked[0]
    return y.transpose(*range(count, end), *range(count), *range(end, y.ndim))


@rule(masked)
def index_by_a_mask(match: Match) -> Any:
    x, *masks = match.inputs
    if len(match.attrs["subscript"]) != 1 or len(masks) != 1 or not masks[0].ndim:
        return None
    return gather_nd(x, argwhere(masks[0]).transpose())


@rule(scatter)
def assign_to_ranges(match: Match) -> Any:
    x, values, *positions = match.inputs
    subscript = match.attrs["subscript"]
    if positions or not x.ndim:
        return None
    ranges = _ranges(_spelled_out(subscript, x.ndim))
    values = broadcast_against(values.astype(x.dtype, copy=False), slice_(x, subscript=subscript))
    return slice_assign(x, reshape_like(values, slice_ranges(x, **ranges)), **ranges)


@rule(scatter)
def assign_to_positions(match: Match) -> Any:
    """By the flat number of each element that the subscript picks."""
    x, values, *positions = match.inputs
    if not positions or any(each.dtype == BOOL for each in positions):
        return None
    numbers = reshape_like(arange(stop=x.size, dtype="int64"), x)
    numbers = gather(numbers, *positions, **match.attrs)
    values = broadcast_against(values.astype(x.dtype, copy=False), numbers)
    return reshape_like(index_update(x.reshape(-1), numbers.reshape(1, -1), values.reshape(-1)), x)


@rule(scatter)
def assign_under_a_mask(match: Match) -> Any:
    x, values, *masks = match.inputs
    if len(match.attrs["subscript"]) != 1 or [m.dtype for m in masks] != [BOOL] or values.ndim:
        return None
    mask = masks[0][(..., *[None] * (x.ndim - masks[0].ndim))]
    return where(mask, values.astype(x.dtype, copy=False), x)


RULES = [
    index_by_ranges,
    index_by_coordinates,
    index_by_a_mask,
    assign_to_ranges,
    assign_to_positions,
    assign_under_a_mask,
]

"""Rules that turn every gather, scatter and scatter-add into work on the rows of a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigluon.backends.cuda.primitives import binade, check_bounds, combine_rows, take_rows
from minigluon.compiler.passes.gather import without_extra_axes
from minigluon.compiler.primitives import at_least, at_most
from minigluon.core.array import ndarray
from minigluon.core.sizes import same, surely_at_most
from minigluon.core.subscripts import ARRAY, ELLIPSIS, Selection, Subscript, by_axis
from minigluon.core.types import BOOL, FLOAT32, FLOAT64, INT64, Shape
from minigluon.graph.rewrite import Match, rule
from minigluon.ops import indexing
from minigluon.ops.creation import arange, full, scalar_like
from minigluon.ops.elementwise import cast, isnan, rint, select
from minigluon.ops.shape import broadcast_to, move_axis

_FRACTION_BITS = 34  # of a term in fixed point, whose magnitude is below 2
_MOST_TERMS = 2 ** (62 - _FRACTION_BITS)


class _Table:
    """An array seen as a table, with a row for each place that a subscript's index arrays can name.

    `numbers` are the rows that they do name.
    """

    def __init__(self, shape: Shape, subscript: Subscript, positions: Sequence[ndarray]) -> None:
        own = Selection.of(subscript, shape, [x.shape for x in positions])
        self.basic, self.selected, self._axes = own.basic, own.shape, own.indexed
        self._rest, self._picked, self._place = own.rest, own.picked, tuple(own.place)
        self._sizes = tuple(n for n, x in zip(shape, own.items, strict=True) if x == ARRAY)
        self.height = math.prod(self._sizes)
        number = None
        for x, size in zip(positions, self._sizes, strict=True):
            inside = select(x < 0, x + size, x)
            number = inside if number is None else number * size + inside
        assert number is not None
        self.numbers = number.reshape(-1)

    def of(self, x: ndarray) -> ndarray:
        moved = move_axis(indexing.slice_(x, subscript=self.basic), self._axes, self._front())
        return moved.reshape(self.height, *self._rest)

    def as_array(self, table: ndarray) -> ndarray:
        """Undo `of`, but for the `basic` subscript."""
        return move_axis(table.reshape(self._sizes + self._rest), self._front(), self._axes)

    def rows_of(self, values: ndarray) -> ndarray:
        """Make a row for each number, from what is assigned or added to the selection."""
        values = broadcast_to(without_extra_axes(values, self.selected), shape=self.selected)
        moved = move_axis(values, self._place, tuple(range(len(self._place))))
        return moved.reshape(self.numbers.size, *self._rest)

    def as_selection(self, rows: ndarray) -> ndarray:
        """Undo `rows_of`."""
        front = tuple(range(len(self._place)))
        return move_axis(rows.reshape(self._picked + self._rest), front, self._place)

    def _front(self) -> tuple[int, ...]:
        return tuple(range(len(self._axes)))


def _constant(match: Match, position: int) -> Any:
    source = match.producer(position, full)
    return source and source.attrs["value"]


def _is_surely_inside(match: Match, position: int, size: int) -> bool:
    """Whether indices were clipped to their axis, or count along it."""
    source = match.producer(position)
    if source is None:
        return False
    op, attrs = source.node.op, source.attrs
    if op.view or (op is cast and attrs["dtype"] == INT64.name):
        return _is_surely_inside(source, 0, size)
    if op is arange:
        return same((attrs["start"], attrs["step"]), (0, 1)) and surely_at_most(attrs["stop"], size)
    floor = source.producer(0, at_least) if op is at_most else None
    if floor is None or source.node.output.type.dtype.kind != "i":
        return False
    top = _constant(source, 1)
    return same(_constant(floor, 1), 0) and top is not None and 0 <= top < size


def _checked(match: Match, first: int) -> list[ndarray]:
    """Return a node's index arrays, from input `first` on, once the host has seen their range."""
    shape = match.inputs[0].shape
    items = by_axis(match.attrs["subscript"], shape)
    own = (item for item in items if item is not None and item != ELLIPSIS)
    axes = [axis for axis, item in enumerate(own) if item == ARRAY]
    positions = []
    for number, axis in enumerate(axes, first):
        x = match.inputs[number].astype(INT64, copy=False)
        if not _is_surely_inside(match, number, shape[axis]):
            x = x + check_bounds(x.min(), x.max(), axis=axis, size=shape[axis])
        positions.append(x)
    return positions


def _has_kernel(match: Match, first: int) -> bool:
    """Whether a node has index arrays from input `first` on, no mask, and no empty array."""
    positions, values = match.inputs[first:], (*match.node.inputs, match.node.output)
    is_empty = not all(value.type.size for value in values)
    return bool(positions) and not is_empty and all(x.dtype != BOOL for x in positions)


@rule(indexing.gather)
def gather_rows(match: Match) -> ndarray | None:
    if not _has_kernel(match, 1):
        return None
    x = match.inputs[0]
    table = _Table(x.shape, match.attrs["subscript"], _checked(match, 1))
    return table.as_selection(take_rows(table.of(x), table.numbers))


@rule(indexing.scatter)
def scatter_rows(match: Match) -> ndarray | None:
    """Where a place is named twice, the last value wins, as in NumPy."""
    (x, values, *_), subscript = match.inputs, match.attrs["subscript"]
    if not _has_kernel(match, 2):
        return None
    table = _Table(x.shape, subscript, _checked(match, 2))
    tickets, old = arange(stop=table.numbers.size, dtype="int64"), table.of(x)
    if not old.size:
        return None
    none = scalar_like(-1, tickets)
    winners = combine_rows(tickets, table.numbers, none, height=table.height, combine="max")
    is_named = (winners >= 0).reshape(table.height, *[1] * (old.ndim - 1))
    new = select(is_named, take_rows(table.rows_of(values), winners), old)
    return indexing.scatter(x, table.as_array(new), subscript=table.basic)


def _sum_rows(rows: ndarray, numbers: ndarray, height: int) -> ndarray:
    """Sum the rows that have the same number, with the same result in any order.

    Floats are summed in fixed point, whose unit for each element follows from its largest term.
    Where that is infinite or NaN, the halves of the integer count the terms of either sign.
    """

    def combined(values: ndarray, fill: float, combine: str) -> ndarray:
        start = scalar_like(fill, values)
        return combine_rows(values, numbers, start, height=height, combine=combine)

    if rows.dtype.kind != "f":
        return combined(rows.astype(INT64), 0, "add").astype(rows.dtype)
    x = rows.astype(FLOAT32)
    units = combined(binade(x), 2.0**-126, "max")
    unit, is_nan = take_rows(units, numbers), isnan(x)
    up, down = ((is_nan | (x == limit)).astype(INT64) for limit in (math.inf, -math.inf))
    fixed = rint(x / unit * 2.0**_FRACTION_BITS).astype(INT64)
    totals = combined(select(unit < math.inf, fixed, up + down * 2**30), 0, "add")
    finite = totals.astype(FLOAT32) * 2.0**-_FRACTION_BITS * units
    downs = (totals.astype(FLOAT64) * 2.0**-30).astype(INT64)
    zero = scalar_like(0, units)
    infinite = select(totals > downs * 2**30, math.inf, zero) - select(downs > 0, math.inf, zero)
    return select(units < math.inf, finite, infinite).astype(rows.dtype)


@rule(indexing.unslice)
def scatter_add_rows(match: Match) -> ndarray | None:
    """This is a gather's gradient, so the indices have been checked."""
    (values, *positions), shape = match.inputs, match.attrs["shape"]
    if not _has_kernel(match, 1) or values.dtype == FLOAT64 or values.size >= _MOST_TERMS:
        return None
    table = _Table(shape, match.attrs["subscript"], [x.astype(INT64) for x in positions])
    sums = _sum_rows(table.rows_of(values), table.numbers, table.height)
    return indexing.unslice(table.as_array(sums), subscript=table.basic, shape=shape)


RULES = [gather_rows, scatter_rows, scatter_add_rows]

"""Subscripts as operator attributes.

An encoded subscript is a tuple of integers, None, `ELLIPSIS`, `(start, stop, step)` for a slice,
and `ARRAY` in the place of each index array, which becomes an input of the operator.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from minigluon.core.errors import ShapeError
from minigluon.core.types import Data, Shape, broadcast_shapes, ceil_div

Subscript: TypeAlias = tuple[Any, ...]
ELLIPSIS = "..."
ARRAY = "array"


def decode(subscript: Subscript, arrays: Iterable[Data] = ()) -> tuple[Any, ...]:
    """Convert to a NumPy subscript, with an ellipsis so that the result is never a scalar."""
    remaining = iter(arrays)
    items: list[Any] = []
    for item in subscript:
        if isinstance(item, tuple):
            items.append(slice(*item))
        elif item == ARRAY:
            positions = next(remaining)
            items.append(positions.astype("int64") if positions.dtype.kind == "f" else positions)
        else:
            items.append(... if item == ELLIPSIS else item)
    return tuple(items) if ELLIPSIS in subscript else (*items, ...)


class Span(NamedTuple):
    """The elements that a slice takes along an axis."""

    start: int
    step: int
    count: int  # type: ignore[assignment]


def span_of(item: tuple[Any, ...], size: int) -> Span:
    """Do `slice.indices` for an encoded slice, in arithmetic that symbolic sizes can follow."""
    start, stop, step = *item[:2], 1 if item[2] is None else item[2]
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clipped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return max(bound + size, low) if bound < 0 else min(bound, high)

    ends = (low, high) if step > 0 else (high, low)
    first, last = clipped(start, ends[0]), clipped(stop, ends[1])
    return Span(
        first, step, max(ceil_div(last - first if step > 0 else first - last, abs(step)), 0)
    )


def by_axis(subscript: Subscript, shape: Shape) -> list[Any]:
    """Give each axis its item: a `Span`, a position from the front, or `ARRAY`.

    None stands between them for a new axis, and `ELLIPSIS` where one stood.
    """
    ellipses = sum(item == ELLIPSIS for item in subscript)
    indexed = sum(item is not None for item in subscript) - ellipses
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    if indexed > len(shape):
        raise IndexError(f"too many indices: {indexed}, for an array of shape {shape}")
    axes, items = enumerate(shape), list[Any]()
    for item in subscript if ellipses else (*subscript, ELLIPSIS):
        if item is None:
            items.append(None)
        elif item == ELLIPSIS:
            skipped = itertools.islice(axes, len(shape) - indexed)
            items += [ELLIPSIS, *(Span(0, 1, size) for _, size in skipped)]
        else:
            axis, size = next(axes)
            if not isinstance(item, int):
                items.append(span_of(item, size) if isinstance(item, tuple) else item)
            elif -size <= item < size:
                items.append(item + size if item < 0 else item)
            else:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {size}")
    return items


class Selection(NamedTuple):
    """What a subscript selects.

    As in NumPy, its index arrays broadcast together. Their axes stand where they did, unless
    something separates two of them, or one from an integer: then their axes come first.

    Attributes:
        items: For each axis of the array, as in `by_axis`.
        basic: The subscript with a whole axis for each index array.
        indexed: Those axes, among the ones that `basic` selects.
        rest: The sizes of the others.
        picked: The shape of the index arrays.
        first: The first of their axes in the selection.
    """

    items: list[Any]
    basic: Subscript
    indexed: tuple[int, ...]
    rest: Shape
    picked: Shape
    first: int

    @staticmethod
    def of(subscript: Subscript, shape: Shape, positions: Sequence[Shape] = ()) -> Selection:
        items = by_axis(subscript, shape)
        kept = [x for x in items if x is None or isinstance(x, Span) or x == ARRAY]
        indexed = tuple(axis for axis, item in enumerate(kept) if item == ARRAY)
        try:
            picked = broadcast_shapes(*positions) if positions else ()
        except ShapeError as error:
            raise IndexError(f"index arrays of {error}") from None
        places = [n for n, item in enumerate(items) if isinstance(item, int) or item == ARRAY]
        return Selection(
            [item for item in items if item is not None and item != ELLIPSIS],
            tuple((None, None, None) if item == ARRAY else item for item in subscript),
            indexed,
            tuple(x.count if x else 1 for x in kept if x != ARRAY),
            picked,
            indexed[0] if indexed and places[-1] - places[0] < len(places) else 0,
        )

    @property
    def shape(self) -> Shape:
        return self.rest[: self.first] + self.picked + self.rest[self.first :]

    @property
    def place(self) -> range:
        """The axes of the selection that come from the index arrays."""
        return range(self.first, self.first + len(self.picked))


def selected_shape(subscript: Subscript, shape: Shape, positions: Sequence[Shape] = ()) -> Shape:
    """Return the shape of what a subscript selects, given the shapes of its index arrays."""
    if positions:
        return Selection.of(subscript, shape, positions).shape
    items = by_axis(subscript, shape)
    return tuple(x.count if x else 1 for x in items if x is None or isinstance(x, Span))


def is_contiguous(subscript: Subscript) -> bool:
    """Test whether a subscript picks a contiguous run of a row-major array, which can be a view."""
    leading = True
    for item in subscript:
        if isinstance(item, tuple):
            start, stop, step = item
            whole = start is None and stop is None
            if step not in (None, 1) or not (leading or whole):
                return False
            leading = False
        elif isinstance(item, str):
            if item == ARRAY:
                return False
            leading = False
        elif item is not None and not leading:
            return False
    return True

"""Operators that read or write selected elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigluon.core.subscripts import ARRAY, ELLIPSIS, Subscript
from minigluon.core.types import BOOL, INT64
from minigluon.formats.onnx.builder import Builder, Extent, Inexpressible, Layout, Tensor, product
from minigluon.formats.onnx.rules.elementwise import working
from minigluon.formats.onnx.rules.reduction import sortable
from minigluon.formats.onnx.rules.shape import broadcast_with
from minigluon.formats.onnx.table import writes
from minigluon.ops.indexing import largest_position

_ALL = (None, None, None)
_FAR = 2**63 - 1


class _Index:
    """Positions on one axis, in `ndim` dimensions."""

    def __init__(self, positions: Any, ndim: int) -> None:
        self.positions, self.ndim = positions, ndim


def _items(g: Builder, ndim: int, subscript: Subscript, arrays: Sequence[Tensor]) -> list[Any]:
    """A range or an `_Index` for each axis, None for each new one, and `ELLIPSIS` where it was."""
    remaining, items = iter(arrays), list[Any]()
    for item in subscript:
        if item != ARRAY:
            items.append(_Index(item, 0) if isinstance(item, int | Tensor) else item)
        elif (array := next(remaining)).dtype == BOOL:
            if not array.ndim:
                raise Inexpressible("with a mask that has no axes")
            found = g("NonZero", array)
            items += [_Index(g("Gather", found, axis), 1) for axis in range(array.ndim)]
        else:
            items.append(_Index(array.cast(INT64), array.ndim))
    at = items.index(ELLIPSIS) if ELLIPSIS in items else len(items)
    items[at:at] = [_ALL] * (ndim - sum(isinstance(item, tuple | _Index) for item in items))
    return items


def _cut(g: Builder, x: Tensor, ranges: Sequence[Any]) -> Tensor:
    rows = []
    for axis, item in enumerate(ranges):
        if isinstance(item, tuple) and item != _ALL:
            start, stop, step = item[0], item[1], 1 if item[2] is None else item[2]
            first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
            stop = last if stop is None else stop
            if step < 0 and start is not None:  # from before the start, ONNX would give a row
                stop = (x.measure(axis) + start < 0).where(0, g.tensor(stop))
            rows.append((first if start is None else start, stop, axis, step))
    return g("Slice", x, *zip(*rows, strict=True)) if rows else x


def select(
    g: Builder, x: Tensor, ndim: int, subscript: Subscript, arrays: Sequence[Tensor] = ()
) -> Tensor:
    """`x[subscript]` by NumPy's rules."""
    spelled = _items(g, ndim, subscript, arrays)
    items = [item for item in spelled if item != ELLIPSIS]
    x = _cut(g, x, [item for item in items if item is not None])
    x = x.unsqueeze(*(axis for axis, item in enumerate(items) if item is None))
    indices = {axis: item for axis, item in enumerate(items) if isinstance(item, _Index)}
    places = [at for at, item in enumerate(spelled) if isinstance(item, _Index)]
    adjacent = not places or places[-1] - places[0] < len(places)
    wide = sum(index.ndim > 0 for index in indices.values())
    if not wide or (wide == 1 and adjacent):
        for axis, index in reversed(indices.items()):
            x = g("Gather", x, index.positions, axis=axis)
        return x
    positions = [g.tensor(index.positions) for index in indices.values()]
    columns = [broadcast_with(g, None, each, *positions).unsqueeze(-1) for each in positions]
    others = [axis for axis in range(len(items)) if axis not in indices]
    x = g("GatherND", x.transpose([*indices, *others]), g("Concat", *columns, axis=-1))
    # The indices' axes now come first. They belong where the indices were, if those adjoin.
    count, before = max(index.ndim for index in indices.values()), min(indices) * adjacent
    rest = range(count, count + len(others))
    return x.transpose([*rest[:before], *range(count), *rest[before:]])


@writes("slice", "gather", "masked")
def _read(g: Builder, y: Layout, x: Tensor, *arrays: Tensor, subscript: Subscript) -> Tensor:
    return select(g, x, x.ndim, subscript, arrays)


def _write(
    x: Tensor,
    shape: Sequence[Extent],
    values: Tensor,
    subscript: Subscript,
    arrays: Sequence[Tensor],
    reduction: str,
) -> Tensor:
    """Reading the subscript from the elements' numbers tells where each value goes."""
    g, dtype = x.graph, working(x.dtype)
    places = select(g, g.range(product(shape)).reshape(shape), len(shape), subscript, arrays)
    spread = broadcast_with(g, None, values.cast(x.dtype).cast(dtype), places)
    operands = (each.reshape([-1]) for each in (x.cast(dtype), places, spread))
    return g("ScatterElements", *operands, reduction=reduction).reshape(shape)


@writes("scatter")
def _scatter(
    g: Builder, y: Layout, x: Tensor, values: Tensor, *arrays: Tensor, subscript: Any
) -> Any:
    return _write(x, x.shape, values, subscript, arrays, "none")


@writes("unslice")
def _unslice(g: Builder, y: Layout, x: Tensor, *arrays: Tensor, subscript: Any, shape: Any) -> Any:
    return _write(g.full(shape, 0, y.dtype), shape, x, subscript, arrays, "add")


def _bounds(x: Tensor, start: Tensor, size: Extent, axis: int) -> tuple[Tensor, Tensor]:
    """Where a slice starts and ends, from the front. ONNX would cut one that is out of range."""
    start, length = start.cast(INT64), x.graph.tensor(x.shape[axis])
    first = (start < 0).where(start + length, start)
    broken = (first < 0) | (first + size > length) | ((start < 0) & (start + size >= 0))
    first = first.unless(broken & (x.graph.tensor(size) > 0), "a slice is out of bounds")
    return first, first + size


@writes("dynamic_slice")
def _dynamic_slice(g: Builder, y: Layout, x: Tensor, start: Tensor, axis: int, size: Extent) -> Any:
    first, last = _bounds(x, start, size, axis)
    return g("Slice", x, [first], [last], [axis])


@writes("dynamic_update_slice")
def _dynamic_update_slice(
    g: Builder, y: Layout, x: Tensor, values: Tensor, start: Tensor, axis: int
) -> Tensor:
    first, last = _bounds(x, start, values.shape[axis], axis)
    before, after = g("Slice", x, [0], [first], [axis]), g("Slice", x, [last], [_FAR], [axis])
    return g("Concat", before, values, after, axis=axis)


@writes("take_along_axis")
def _take_along_axis(g: Builder, y: Layout, x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """ONNX does not broadcast the other axes by itself."""

    def stretched(a: Tensor, b: Tensor) -> Tensor:
        sizes = [1 if each == axis % x.ndim else size for each, size in enumerate(b.shape)]
        return g("Expand", a, sizes)

    indices = stretched(positions.cast(INT64), x)
    return g("GatherElements", stretched(x, positions), indices, axis=axis)


@writes("pick")
def _pick(
    g: Builder, y: Layout, x: Tensor, positions: Tensor, axis: int, keepdims: bool, mode: str
) -> Tensor:
    shape = list(x.shape)
    size, shape[axis] = g.tensor(shape[axis]), 1
    if mode == "clip" and positions.dtype.kind == "f":
        positions = g("Min", positions, positions.like(largest_position(positions.dtype)))
    rows = positions.cast(INT64).reshape(shape)
    inside = g("Mod", rows, size) if mode == "wrap" else g("Clip", rows, 0, size - 1)
    picked = g("GatherElements", x, inside, axis=axis)
    return picked if keepdims else picked.squeeze(axis)


@writes("one_hot")
def _one_hot(
    g: Builder, y: Layout, x: Tensor, depth: Extent, on_value: float, off_value: float, dtype: str
) -> Tensor:
    """ONNX's own counts a negative class from the end."""
    hot = x.cast(INT64).unsqueeze(-1).equals(g.range(depth))
    return hot.where(*(g.tensor(x, y.dtype).cast(working(y.dtype)) for x in (on_value, off_value)))


@writes("unravel_index")
def _unravel_index(g: Builder, y: Layout, x: Tensor, shape: Sequence[Extent]) -> list[Tensor]:
    numbers = x.cast(INT64)
    return [g("Mod", numbers / product(shape[i + 1 :]), size) for i, size in enumerate(shape)]


@writes("argwhere")
def _argwhere(g: Builder, y: Layout, x: Tensor) -> Tensor:
    return g("NonZero", (x if x.ndim else x.unsqueeze(0)).cast(BOOL)).transpose([1, 0])


@writes("distinct")
def _distinct(g: Builder, y: Layout, x: Tensor, axis: int) -> list[Tensor]:
    wide = sortable(x)
    return g.several("Unique", [wide.dtype, INT64, INT64, INT64], wide, axis=axis)[1:]

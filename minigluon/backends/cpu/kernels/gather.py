"""The kernel for subscripts with index arrays: gather, scatter and scatter-add."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from minigluon.backends.cpu.kernels.builder import Builder, Reg, Type
from minigluon.backends.cpu.kernels.kernel import (
    CACHE_LINE,
    STATUS,
    Axis,
    Call,
    merged,
    open_kernel,
    report_bad_index,
    strips,
    strips_between,
)
from minigluon.compiler.view import View
from minigluon.core.sizes import hint, same, typical
from minigluon.core.subscripts import ARRAY, Selection, Subscript
from minigluon.core.types import INT64, UINT64, DType, ceil_div

Mode = Literal["read", "write", "add"]
_FIRST_INDEX = 2  # among the arrays
_LOOKUP_CYCLES = 3


class Index(NamedTuple):
    """An index array, and the axis of the table along which it points."""

    dtype: DType
    axis: int
    stride: int


@dataclass(frozen=True)
class GatherKernel:
    """A loop nest over the selection. The arrays are the table, the selection, the index arrays and
    `STATUS`. Each index is loaded in the innermost loop along which it changes.

    Tasks are blocks of the loop `divided`. For a write that is never a loop of an index, so no two
    threads meet at an element, and the order of the writes is fixed.
    """

    mode: Mode
    dtypes: tuple[DType, DType]
    indices: tuple[Index, ...]
    loops: tuple[Axis, ...]
    divided: int | None

    def generate(self) -> Builder:
        count = len(self.indices)
        code, _, (*addresses, status), sizes = open_kernel(self, count + 3, count + 3)
        (outermost, length, block, *bounds), (begin, end) = sizes, code.parameters[2:4]
        spans = {0: (code.index(0), outermost)}
        if self.divided is not None:
            spans[self.divided] = begin * block, (end * block).at_most(length)

        def nest(level: int, here: list[Reg]) -> None:
            for number, index in enumerate(self.indices):
                if level == self._level_of(number):
                    position = _position(here[_FIRST_INDEX + number], index, bounds[number], status)
                    here[0] = here[0].plus(position * index.stride)
            if level == len(self.loops):
                self._move(here, 1, (0, 0))
                return
            axis, span = self.loops[level], spans.get(level)
            if level + 1 < len(self.loops) or _has_index(axis):
                for step in code.loop(*span) if span else code.repeat(axis.size):
                    nest(level + 1, axis.advance(here, step))
                return
            width = CACHE_LINE // max(dtype.itemsize for dtype in self.dtypes)
            width = width if axis.strides[:2] == tuple(x.itemsize for x in self.dtypes) else 1
            own = strips_between(*span, width) if span else strips(code, axis.size, width)
            for start, lanes in own:
                self._move(axis.advance(here, start), lanes, axis.strides)

        nest(0, addresses)
        return code

    def _level_of(self, number: int) -> int:
        changes = (n for n, x in enumerate(self.loops, 1) if x.strides[_FIRST_INDEX + number] != 0)
        return max(changes, default=0)

    def _move(self, here: list[Reg], lanes: int, strides: Sequence[int]) -> None:
        def load(which: int) -> Reg:
            return here[which].gather(Type(self.dtypes[which], lanes), strides[which])

        target = int(self.mode == "read")
        value = load(1 - target).to(self.dtypes[target])
        step = strides[target] if lanes > 1 else self.dtypes[target].itemsize
        here[target].scatter(load(target) + value if self.mode == "add" else value, step)


def _has_index(axis: Axis) -> bool:
    return not all(same(stride, 0) for stride in axis.strides[_FIRST_INDEX:])


def _position(address: Reg, index: Index, size: Reg, status: Reg) -> Reg:
    """Load an index. A negative one counts from the end. A bad one is reported, and taken as 0."""
    given = address.load(Type(index.dtype)).to(INT64)
    position = (given < 0).select(given + size, given)
    is_bad = position.to(UINT64) >= size.to(UINT64)
    with address.code.when(is_bad):
        report_bad_index(status, given, index.axis, size)
    return is_bad.select(0, position)


def _split_table(table: View, selection: Selection) -> tuple[View, list[Axis]]:
    """Return the table at index 0 in the shape of the selection, and the axes that are indexed."""
    whole = table[selection.basic]
    axes = [Axis(size, (stride,)) for size, stride in zip(whole.shape, whole.strides, strict=True)]
    strides = [x.strides[0] for n, x in enumerate(axes) if n not in selection.indexed]
    strides[selection.first : selection.first] = [0] * len(selection.picked)
    origin = replace(whole, shape=selection.shape, strides=tuple(strides))
    return origin, [axes[n] for n in selection.indexed]


def selection_order(
    table: View, subscript: Subscript, positions: Sequence[View], in_turn: bool = False
) -> list[int]:
    """Order the selection's axes as the table's lie, with those of the index arrays in a row.

    These follow the memory of the largest, unless they must be visited `in_turn`.
    """
    selection = Selection.of(subscript, table.shape, [x.shape for x in positions])
    origin, indexed = _split_table(table, selection)
    longest = max(abs(hint(axis.strides[0])) for axis in indexed)
    steps = max(positions, key=lambda x: hint(x.size)).broadcast_to(selection.picked).strides

    def reach(axis: int) -> tuple[float, float]:
        if axis not in selection.place:
            return abs(hint(origin.strides[axis])), 0
        own = abs(hint(steps[axis - selection.first])) or math.inf
        return longest + 0.5, 0 if in_turn else own

    return sorted(range(len(origin.shape)), key=reach, reverse=True)


def plan_gather(
    mode: Mode, table: View, subscript: Subscript, positions: Sequence[View], values: View
) -> Call:
    """Plan `values = table[subscript]`, `table[subscript] = values`, or the same with `+=`."""
    selection = Selection.of(subscript, table.shape, [x.shape for x in positions])
    origin, indexed = _split_table(table, selection)
    after = len(origin.shape) - selection.place.stop
    spread = (x[("...", *[None] * after)] for x in positions)
    views = [origin, *(x.broadcast_to(origin.shape) for x in (values, *spread))]
    order = selection_order(table, subscript, positions, in_turn=mode == "write")
    loops = merged(Axis(origin.shape[n], tuple(x.strides[n] for x in views)) for n in order)
    loops = loops or [Axis(1, (0,) * len(views))]

    # An axis of the table that no index reaches has a stride there.
    free = (n for n, x in enumerate(loops) if mode == "read" or not same(x.strides[0], 0))
    divided, length, block = next(free, None), 1, 1
    if divided is not None:
        length = loops[divided].size
        if divided == len(loops) - 1:
            block = 2 * CACHE_LINE // table.dtype.itemsize
            divided = divided if typical(length) >= 2 * block or not divided else None
    tasks = 1 if divided is None else ceil_div(length, block)
    sizes = loops[0].size, length, block, *(axis.size for axis in indexed)
    numbers = [n for n, item in enumerate(selection.items) if item == ARRAY]
    kernel = GatherKernel(
        mode,
        (table.dtype, values.dtype),
        tuple(
            Index(view.dtype, number, *axis.strides)
            for view, number, axis in zip(positions, numbers, indexed, strict=True)
        ),
        tuple(x.opened() if n in (0, divided) else x for n, x in enumerate(loops)),
        divided,
    )
    lookups = math.prod(axis.size for axis in loops[: None if _has_index(loops[-1]) else -1])
    work = origin.size // 2 + _LOOKUP_CYCLES * lookups
    return Call(kernel, [*views, STATUS], sizes, tasks, work)

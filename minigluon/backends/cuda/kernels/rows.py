"""The kernel that gathers a table's rows, or combines values into them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from minigluon.backends.cpu.kernels.builder import INDEX, Type
from minigluon.backends.cuda.kernels.kernel import (
    Code,
    Launch,
    Loops,
    Thread,
    Variant,
    Walk,
    axes_of,
    count_numbers,
    describe,
    elements,
    load,
    store,
)
from minigluon.backends.cuda.nvidia import THREADS
from minigluon.compiler.view import View
from minigluon.core.types import INT32, INT64, DType, ceil_div


@dataclass(frozen=True)
class RowKernel:
    """The arrays are the table, the row numbers, and a row for each number.

    The numbers start with the table's height and stride. A negative row counts from the end, and
    all are clipped. `combine` is "add" or "max", as an atomic operation on integers, whose result
    does not depend on the order. Floats that are not negative are ordered as their bits are.
    """

    dtype: DType
    loops: Loops
    combine: str | None

    def generate(self) -> Code:
        thread = Thread(3, 2 + count_numbers(self.loops))
        code, height, stride = thread.code, next(thread.numbers), next(thread.numbers)
        walk, position = Walk(self.loops, thread.numbers), thread.block * THREADS + thread.lane
        with code.when(position < walk.size):
            table, at, row = walk.locate(thread.addresses, position)
            number = load(at, INT64).reinterpreted(INDEX)
            number = (number < 0).select(number + height, number).at_least(0).at_most(height - 1)
            place = table.plus(number * stride)
            if self.combine is None:
                store(row, load(place, self.dtype))
            else:
                word = Type(INT32 if self.dtype.itemsize == INT32.itemsize else INT64)
                value = load(row, self.dtype).reinterpreted(word)
                order = f"monotonic, align {self.dtype.itemsize}"
                code.emit(word, f"atomicrmw {self.combine} {place}, {value} {order}")
        return Code(code)


def plan_rows(table: View, numbers: View, rows: View, combine: str | None) -> Launch:
    """Plan `rows = table[numbers]`, or with `combine`, the other way."""
    views = [
        replace(table, shape=rows.shape, strides=(0, *table.strides[1:])),
        replace(numbers, shape=rows.shape, strides=(*numbers.strides, *[0] * len(rows.shape[1:]))),
        rows,
    ]
    axes = axes_of(views, range(len(rows.shape)))
    loops, own = describe(axes, [view.dtype for view in views])
    variant = Variant(RowKernel(table.dtype, loops, combine), ceil_div(elements(axes), THREADS))
    return Launch(variant, (table.shape[0], table.strides[0], *own))

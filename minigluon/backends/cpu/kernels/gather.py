"""The kernel that gathers a table's rows or scatter-adds to them: embedding, and its gradient."""

from __future__ import annotations

from dataclasses import dataclass

from minigluon.backends.cpu.kernels.builder import INDEX, Builder, Reg, Type
from minigluon.backends.cpu.kernels.kernel import CACHE_LINE, OPEN, Axis, Call, open_kernel, strips
from minigluon.backends.cpu.kernels.microkernel import panels_in
from minigluon.compiler.view import View
from minigluon.core.types import DType, ceil_div


@dataclass(frozen=True)
class GatherKernel:
    """The arrays are the table, the row numbers, and a row for each number.

    To look up, a task is one number. To add, it is a cache line of columns for all numbers in
    turn, so that no two threads add to one element, and the order of a sum is fixed.
    """

    dtype: DType
    table_stride: int
    rows: Axis  # strides of the numbers and their rows
    columns: Axis  # strides of the table and the rows
    adds: bool

    def generate(self) -> Builder:
        code, tasks, (table, *arrays), (height, count) = open_kernel(self, 3, 2)
        width = CACHE_LINE // self.dtype.itemsize

        def pair(index: Reg) -> list[Reg]:
            """Both rows' addresses. A negative number counts from the end; all are clipped."""
            at, row = self.rows.advance(arrays, index)
            number = at.load(INDEX)
            number = (number < 0).select(number + height, number).at_least(0).at_most(height - 1)
            return [table.plus(number * self.table_stride), row]

        def loaded(here: list[Reg], which: int, lanes: int) -> Reg:
            return here[which].gather(Type(self.dtype, lanes), self.columns.strides[which])

        for task in tasks:
            if not self.adds:
                origin = pair(task)
                for start, lanes in strips(code, self.columns.size, width):
                    here = self.columns.advance(origin, start)
                    here[1].scatter(loaded(here, 0, lanes), self.columns.strides[1])
                continue
            for _, lanes in panels_in((task, task + 1), self.columns.size, width):
                for index in code.loop(0, count):
                    here = self.columns.advance(pair(index), task * width)
                    total = loaded(here, 0, lanes) + loaded(here, 1, lanes)
                    here[0].scatter(total, self.columns.strides[0])
        return code


def plan_gather(table: View, numbers: View, rows: View, *, adds: bool) -> Call:
    """`rows = table[numbers]`, or `table[numbers] += rows`. The table and the rows are matrices."""
    (height, size), (count,) = table.shape, numbers.shape
    columns = Axis(size, (table.strides[1], rows.strides[1]))
    steps = Axis(OPEN, (numbers.strides[0], rows.strides[0]))
    kernel = GatherKernel(table.dtype, table.strides[0], steps, columns, adds)
    tasks = ceil_div(size * table.dtype.itemsize, CACHE_LINE) if adds else count
    return Call(kernel, [table, numbers, rows], (height, count), tasks, rows.size // 2)

"""The kernel for running sums and products along an axis."""

from __future__ import annotations

import math
from dataclasses import dataclass

from minigluon.backends.cpu.kernels import epilogue
from minigluon.backends.cpu.kernels.builder import Builder, Reg, Type, Variable
from minigluon.backends.cpu.kernels.elementwise import loops_over
from minigluon.backends.cpu.kernels.kernel import (
    Axis,
    Call,
    flattened,
    locate,
    open_kernel,
    strips_between,
)
from minigluon.backends.cpu.kernels.target import Target
from minigluon.compiler.view import View
from minigluon.core.op import AnyOp
from minigluon.core.sizes import hint, typical
from minigluon.core.types import FLOAT64, DType, ceil_div
from minigluon.ops.elementwise import add

_RUN = 32  # terms, after which a sum of float64 is put aside


@dataclass(frozen=True)
class ScanKernel:
    """A task is one cell of `grid` and one strip of `vector`, along the whole `axis`.

    As in the reference, floats are summed in float64, and float64 in runs.
    """

    combine: AnyOp
    dtype: DType
    grid: tuple[Axis, ...]
    vector: Axis
    axis: Axis
    width: int

    def generate(self) -> Builder:
        code, tasks, addresses, (length, size, parts) = open_kernel(self, 2, 3)
        for task in tasks:
            cell, part = divmod(task, parts)
            origin, first = locate(addresses, cell, self.grid), part * self.width
            for start, lanes in strips_between(
                first, (first + self.width).at_most(size), self.width
            ):
                self._scan(self.vector.advance(origin, start), lanes, length)
        return code

    def _scan(self, origin: list[Reg], lanes: int, length: Reg) -> None:
        code, adds = length.code, self.combine is add
        wide = FLOAT64 if adds and self.dtype.kind == "f" else self.dtype
        neutral, in_runs = (
            code.constant(Type(wide, lanes), not adds),
            adds and self.dtype == FLOAT64,
        )
        total, aside = Variable(neutral), Variable(neutral)
        for step in code.loop(0, length):
            source, result = self.axis.advance(origin, step)
            term = source.gather(Type(self.dtype, lanes), self.vector.strides[0]).to(wide)
            total.set(epilogue.emit(self.combine, wide, total.get(), term))
            so_far = aside.get() + total.get() if in_runs else total.get()
            result.scatter(so_far.to(self.dtype), self.vector.strides[1])
            if in_runs:
                with code.when((step & _RUN - 1).equals(_RUN - 1)):
                    epilogue.put_aside(total, aside)


def plan_scan(target: Target, combine: AnyOp, source: View, result: View, axis: int) -> Call:
    along = Axis(source.shape[axis], (source.strides[axis], result.strides[axis]))
    views = [view[(*[(None, None, None)] * axis, 0)] for view in (source, result)]
    grid = loops_over(views, views[1])
    is_across = hint(grid[-1].size) > 1 and abs(hint(grid[-1].strides[1])) < abs(
        hint(along.strides[1])
    )
    vector = grid.pop() if is_across else Axis(1, (result.dtype.itemsize,) * 2)
    width = min(2 * target.lanes, 1 << (typical(vector.size) - 1).bit_length())
    kernel = ScanKernel(
        combine, result.dtype, flattened(grid), vector.opened(), along.opened(), width
    )
    parts = ceil_div(vector.size, width)
    tasks = parts * math.prod(each.size for each in grid)
    return Call(kernel, [source, result], (along.size, vector.size, parts), tasks, 2 * result.size)

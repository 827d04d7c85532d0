"""The kernel for a copy that changes which axis is dense in memory, such as packing weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from minigluon.backends.cpu.kernels.builder import Builder, Reg, Type, transposed
from minigluon.backends.cpu.kernels.elementwise import loops_over
from minigluon.backends.cpu.kernels.kernel import Axis, Call, flattened, locate, open_kernel
from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.compiler.view import View
from minigluon.core.types import FLOAT32, ceil_div

_BLOCK = 64  # the side of a task


@dataclass(frozen=True)
class TransposeKernel:
    """Transposes squares of words in registers. The last along a side overlaps its neighbour.

    `rows` together are dense in the source, and `columns` in the destination.
    """

    grid: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    side: int

    def generate(self) -> Builder:
        code, tasks, addresses, (rows, columns) = open_kernel(2, 2)

        def starts(block: Reg, size: Reg) -> Iterator[Reg]:
            for start in code.loop(block * _BLOCK, ((block + 1) * _BLOCK).at_most(size), self.side):
                yield start.at_most(size - self.side)

        for task in tasks:
            rest, across = divmod(task, (columns + (_BLOCK - 1)) // _BLOCK)
            cell, down = divmod(rest, (rows + (_BLOCK - 1)) // _BLOCK)
            origin = locate(addresses, cell, self.grid)
            for row in starts(down, rows):
                lines = [locate(origin, row + n, self.rows)[1] for n in range(self.side)]
                source = [origin[0].plus(row * WORD), origin[1]]
                for column in starts(across, columns):
                    loads = (locate(source, column + n, self.columns)[0] for n in range(self.side))
                    square = transposed([at.load(Type(FLOAT32, self.side)) for at in loads])
                    for line, vector in zip(lines, square, strict=True):
                        line.plus(column * WORD).store(vector)
        return code


def plan_transpose(target: Target, source: View, destination: View) -> Call | None:
    """Plan a copy as a transpose, or return None if it is not one."""
    if source.dtype.itemsize != WORD or source.shape != destination.shape:
        return None
    if min(source.strides, default=0) < 0:
        flip = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in source.strides)
        source, destination = source[flip], destination[flip]
    grid, side = loops_over([source, destination], destination), min(8, target.lanes)
    chains: tuple[list[Axis], list[Axis]] = [], []

    def length(which: int) -> int:
        return math.prod(axis.size for axis in chains[which])

    def extend(which: int) -> bool:
        found = [axis for axis in grid if axis.strides[which] == length(which) * WORD]
        if found and length(which) < _BLOCK:
            chains[which].insert(0, grid.pop(grid.index(found[0])))
            return True
        return False

    while any(extend(which) for which in sorted((0, 1), key=length)):
        pass
    sizes = length(0), length(1)
    if min(sizes) < side:
        return None
    kernel = TransposeKernel(flattened(grid), flattened(chains[0]), flattened(chains[1]), side)
    tasks = math.prod(axis.size for axis in grid) * math.prod(ceil_div(n, _BLOCK) for n in sizes)
    return Call(kernel, [source, destination], sizes, tasks, source.size // 2)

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
from minigluon.core.sizes import hint, is_static, same, surely_at_most, typical
from minigluon.core.types import FLOAT32, FLOAT64, DType, ceil_div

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
    dtype: DType  # of the words
    may_be_small: bool  # whether a side may turn out shorter than a square's

    def generate(self) -> Builder:
        code, tasks, addresses, (rows, columns) = open_kernel(self, 2, 2)
        for task in tasks:
            rest, across = divmod(task, (columns + (_BLOCK - 1)) // _BLOCK)
            cell, down = divmod(rest, (rows + (_BLOCK - 1)) // _BLOCK)
            block = locate(addresses, cell, self.grid), (down, rows), (across, columns)
            if not self.may_be_small:
                self._emit_block(*block, self.side)
                continue
            with code.either(rows.at_most(columns) >= self.side) as otherwise:
                self._emit_block(*block, self.side)
                otherwise()
                self._emit_block(*block, 1)
        return code

    def _emit_block(
        self, origin: list[Reg], down: tuple[Reg, Reg], across: tuple[Reg, Reg], side: int
    ) -> None:
        def starts(block: Reg, size: Reg) -> Iterator[Reg]:
            for start in size.code.loop(block * _BLOCK, ((block + 1) * _BLOCK).at_most(size), side):
                yield start.at_most(size - side)

        for row in starts(*down):
            lines = [locate(origin, row + n, self.rows)[1] for n in range(side)]
            source = [origin[0].plus(row * self.dtype.itemsize), origin[1]]
            for column in starts(*across):
                loads = (locate(source, column + n, self.columns)[0] for n in range(side))
                square = [at.load(Type(self.dtype, side)) for at in loads]
                for line, vector in zip(
                    lines, transposed(square) if side > 1 else square, strict=True
                ):
                    line.plus(column * self.dtype.itemsize).store(vector)


def plan_transpose(target: Target, source: View, destination: View) -> Call | None:
    """Plan a copy as a transpose, or return None if it is not one."""
    word = source.dtype.itemsize
    if word < WORD or not same(source.shape, destination.shape):
        return None
    if min(strides := hint(source.strides), default=0) < 0:
        flip = tuple((None, None, -1 if stride < 0 else 1) for stride in strides)
        source, destination = source[flip], destination[flip]
    grid, side = (
        loops_over([source, destination], destination),
        max(4, min(8, target.lanes * WORD // word)),
    )
    chains: tuple[list[Axis], list[Axis]] = [], []

    def length(which: int) -> int:
        return math.prod(axis.size for axis in chains[which])

    def extend(which: int) -> bool:
        found = [
            n for n, axis in enumerate(grid) if same(axis.strides[which], length(which) * word)
        ]
        if found and surely_at_most(length(which), _BLOCK - 1):
            chains[which].insert(0, grid.pop(found[0]))
            return True
        return False

    while any(extend(which) for which in sorted((0, 1), key=lambda which: typical(length(which)))):
        pass
    sizes = length(0), length(1)
    if any(surely_at_most(size, side - 1) for size in sizes):
        return None
    kernel = TransposeKernel(
        flattened(grid),
        flattened(chains[0]),
        flattened(chains[1]),
        side,
        FLOAT32 if word == WORD else FLOAT64,
        not is_static(*sizes),
    )
    tasks = math.prod(axis.size for axis in grid) * math.prod(ceil_div(n, _BLOCK) for n in sizes)
    return Call(kernel, [source, destination], sizes, tasks, source.size // 2)

"""The GEMM kernel, for matmul and direct convolution in float32, bfloat16 and INT8:

    outputs[batch, row, column] = epilogue(Σ a[batch, row, depth] × b[batch, depth, column], ...)

Batch, row and depth may each be several strided axes, so `a` can be the overlapping windows of an
image and im2col is never stored. `b` is packed into panels as wide as a tile. A tile's accumulators
stay in registers from the first multiply to the end of the epilogue.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from minigluon.backends.cpu.kernels.builder import Builder, Reg, joined
from minigluon.backends.cpu.kernels.epilogue import emit_epilogue
from minigluon.backends.cpu.kernels.kernel import (
    CACHE_LINE,
    Axis,
    Call,
    flattened,
    locate,
    merged,
    open_kernel,
    scratch_of,
    share,
)
from minigluon.backends.cpu.kernels.microkernel import (
    Accumulators,
    Depth,
    Microkernel,
    Rows,
    first_row,
    panels_in,
    rows_of,
)
from minigluon.backends.cpu.kernels.target import WORD, Target, group_of
from minigluon.backends.cpu.kernels.weight_only import widening_microkernel
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.sizes import deferred, hint, is_static, max_size, min_size, same, typical
from minigluon.core.types import ceil_div

_CHUNK_BYTES = 128 * 1024  # of `a` in a chunk of rows, to stay in the L2 cache
_CHUNK_TILES = 11, 80  # enough to pay for fetching the weights, and the most that scratch is for
_GROUP_BYTES = 64 * 1024  # of the panels that a tile of rows meets before the next tile starts
PANEL_BYTES = 100 * 1024  # a deeper panel is used a block at a time
_STRIDED_DEPTH = 48, 192  # the same in steps, when each step reads a new cache line of `a`
_STRIDED_BYTES = 384 * 1024  # of the L2 cache, for those lines
_ENOUGH_TASKS = 16
_BYTES_PER_CYCLE = 16  # that one core reads from beyond its own caches
_SHARING_COST = 3  # of a byte that threads hand over, in bytes that they only read


@dataclass(frozen=True)
class GemmKernel:
    """The loops around the micro-kernel. A task is one group of panels for one chunk of rows.

    The arrays are a, b, the epilogue's other inputs, and the outputs. If it is `blocked`, a group
    is one panel, and partial sums wait in scratch from one block of the depth to the next.
    """

    tile: Microkernel
    height: int
    epilogue: PointwiseProgram  # its first input is the sum
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: Axis
    line: Rows | None  # the tiles along the last axis of `rows`, if none runs on into the next
    blocked: bool = False
    in_cache: bool = False  # whether the outputs are in cache, and so need no prefetch
    last_row: int | None = None  # of a line or of all, if a tile may hang over the end

    def generate(self) -> Builder:
        code, tasks, addresses, sizes = open_kernel(self, len(self.columns.strides), 7)
        tiles, tall, chunks, groups, runs, block, panel_bytes = sizes
        for task in tasks:
            rest, group = divmod(task, groups)
            batch, chunk = divmod(rest, chunks)
            origin, own = locate(addresses, batch, self.batch), share(chunk, chunks, tiles)
            panels = share(group, groups, ceil_div(self.columns.size, self.tile.width))
            others = tall, panels, runs, block, panel_bytes
            if not self.line or self.last_row is None:
                self.emit(origin, code.index(0), own, *others)
                continue
            with code.either(code.index(self.last_row) >= self.height - 1) as otherwise:
                self.emit(origin, code.index(0), own, *others)
                otherwise()  # each line is one tile, and too short for it
                length = self.last_row + 1
                single = replace(self, height=1, line=Rows(1, length, length), last_row=None)
                for tile in code.loop(*own):
                    single.emit(
                        origin, code.index(0), (tile * length, (tile + 1) * length), *others
                    )
        return code

    def emit(
        self,
        origin: list[Reg],
        top: Reg,
        tiles: tuple[Reg, Reg],
        tall: Reg,
        panels: tuple[Reg, Reg],
        runs: Reg,
        block: Reg,
        panel_bytes: Reg,
    ) -> None:
        """Multiply a range of the tiles that start at the row `top` by a range of panels."""
        code = top.code
        for start in code.loop(0, runs, block) if self.blocked else [code.index(0)]:
            span = start, (start + block).at_most(runs)
            due = (panels[1] - 1) * panel_bytes + span[1] * self.tile.run_bytes
            fetch = self.tile.prefetcher(origin[1].plus(due), tiles[1] - tiles[0])
            for tile in code.loop(*tiles):
                lines, is_tall = self._locate(origin, top, tile, tall)
                a = [line[0] for line in lines]
                for panel, columns in panels_in(
                    panels, self.columns.size, self.tile.width, self.tile.lanes
                ):
                    here = [self.columns.advance(x, panel * self.tile.width) for x in lines]
                    if not self.in_cache:
                        self._prefetch_operands(here, columns)
                    b = origin[1].plus(panel * panel_bytes)
                    sums = self.tile.multiply(a, b, columns, span, is_tall=is_tall, fetch=fetch)
                    if self.blocked:
                        sums = self._carry(code, tile - tiles[0], sums, start)
                    with code.when(not self.blocked or span[1].equals(runs)):
                        self._emit_epilogue(here, sums, columns)

    def _locate(
        self, origin: list[Reg], top: Reg, tile: Reg, tall: Reg
    ) -> tuple[list[list[Reg]], Reg]:
        """The addresses of each row of a tile, and whether it has the full height."""
        if self.line:
            number, tile = divmod(tile, self.line.tiles)
            top, tall = top + number * self.rows[-1].size, top.like(self.line.tall)
        first, is_tall = first_row(tile, self.height, tall), tile < tall
        rows = rows_of(self.height, is_tall)
        if self.last_row is not None and self.line:  # move back, to keep the rows evenly spaced
            first = first.at_most(self.last_row - rows[-1])
        elif self.last_row is not None:
            rows = [row.at_most(self.last_row - first) for row in rows]
        first = top + first
        if self.line or len(self.rows) == 1:
            start = locate(origin, first, self.rows)
            return [self.rows[-1].advance(start, row) for row in rows], is_tall
        return [locate(origin, first + row, self.rows) for row in rows], is_tall

    def _prefetch_operands(self, lines: list[list[Reg]], columns: int) -> None:
        """Prefetch what the epilogue reads and writes, so that it arrives during the multiply."""
        for index, stride in enumerate(self.columns.strides):
            is_dense = isinstance(stride, int) and 0 < stride <= self.tile.word
            if is_dense and any(axis.strides[index] for axis in self.rows):
                for line in lines:
                    for offset in range(0, columns * stride, CACHE_LINE):
                        line[index].plus(offset).prefetch()

    def _carry(self, code: Builder, tile: Reg, sums: Accumulators, start: Reg) -> Accumulators:
        """Add the sums of the earlier blocks, and keep the result for the next."""
        width, lanes = self.tile.width, self.tile.lanes
        slots = scratch_of(code).plus(tile * (self.height * self.tile.row_bytes))

        def carried(total: Reg, row: int, vector: int) -> Reg:
            slot = slots.plus((row * width + vector * lanes) * self.tile.word)
            so_far = (start > 0).select(total + slot.load(total.type), total)
            slot.store(so_far)
            return so_far

        return [[carried(x, r, v) for v, x in enumerate(row)] for r, row in enumerate(sums)]

    def _emit_epilogue(self, lines: list[list[Reg]], sums: Accumulators, columns: int) -> None:
        totals = [joined(row).shuffle(range(columns)) for row in sums]
        emit_epilogue(self.epilogue, totals, lines, self.columns, columns, skipped=2)


def microkernel_for(target: Target, a: View, b: View, outer: int) -> tuple[Microkernel, int]:
    """The micro-kernel, and its steps over the depth: all but the first `outer` axes of `a`."""
    if a.dtype.kind == "f" and b.dtype.kind == "i":
        return widening_microkernel(target, a, b)
    axes = [Axis(size, (stride,)) for size, stride in zip(a.shape, a.strides, strict=True)][outer:]
    group = group_of(a.dtype)
    if group > 1:
        assert same((*axes[-1].strides, axes[-1].size % group), (a.dtype.itemsize, 0))
        axes[-1] = Axis(axes[-1].size // group, (WORD,))
    return Microkernel(
        target.dot_for(a.dtype), target.lanes, b.shape[-2], Depth.over(axes)
    ), b.shape[-3]


def _block_depth(tile: Microkernel, stride: int) -> int:
    """The most steps in a block. Lines a power of two apart can use only some of a cache's sets."""
    if stride < CACHE_LINE:
        return PANEL_BYTES // tile.row_bytes
    fewest, most = _STRIDED_DEPTH
    return min(max(fewest, _STRIDED_BYTES // (stride & -stride)), most)


def _cached_groups(width: int, panels: int, steps: int) -> int:
    return ceil_div(panels, max(1, _GROUP_BYTES // (steps * width * WORD)))


def _count_chunks(
    width: int, height: int, tiles: int, batches: int, panels: int, row_bytes: int, steps: int
) -> int:
    """Count the chunks of rows, which threads divide before they divide the panels."""
    fewest, most = _CHUNK_TILES
    chunks = ceil_div(tiles, min(max(fewest, _CHUNK_BYTES // (height * max(row_bytes, 1))), most))
    # Threads that divide the rows all read `b`. Those that divide the columns all read `a`, and
    # leave each row of the result in several caches.
    columns, others = panels * width, batches * _cached_groups(width, panels, steps)
    if steps * columns >= _SHARING_COST * tiles * height * (steps + columns):
        return chunks
    unit = max(2, _ENOUGH_TASKS // math.gcd(_ENOUGH_TASKS, others))
    wanted = unit * ceil_div(chunks, unit)  # whole rounds, so that threads finish together
    return min(tiles, wanted, max(chunks, 2 * ceil_div(_ENOUGH_TASKS, others)))


def _count_groups(width: int, chunks: int, panels: int, steps: int) -> int:
    """Count the groups of panels, given the chunks of the whole batch."""
    return min(panels, max(_cached_groups(width, panels, steps), ceil_div(_ENOUGH_TASKS, chunks)))


def plan_gemm(
    target: Target,
    epilogue: PointwiseProgram,
    roles: str,
    a: View,
    b: View,
    inputs: Sequence[View],
    outputs: Sequence[View],
) -> Call:
    """Plan a GEMM. `roles` marks each output axis as a batch "b", a row "r" or the column "c".

    `a` has the output's axes without the column, then the depth axes. `b` has the batch axes, then
    packed panels, each of which is row-major.
    """
    shape = outputs[0].shape
    rest = [*(view.broadcast_to(shape) for view in inputs), *outputs]
    a_strides, b_strides = iter(a.strides), iter(b.strides)
    axes: dict[str, list[Axis]] = {"b": [], "r": [], "c": []}
    for index, role in enumerate(roles):
        operands = next(a_strides) if role != "c" else 0, next(b_strides) if role == "b" else 0
        axes[role].append(Axis(shape[index], (*operands, *(view.strides[index] for view in rest))))
    batch, (columns,) = merged(axes["b"]), axes["c"]
    row_axes = merged(sorted(axes["r"], key=lambda axis: -abs(hint(axis.strides[0]))))
    batches, row_count = (math.prod(axis.size for axis in own) for own in (batch, row_axes))

    tile, steps = microkernel_for(target, a, b, len(roles) - 1)
    panels, width = b.shape[-4], tile.width
    most = target.most_rows(width)
    rows = Rows.split(row_count, most)
    line = Rows.of_line(row_axes[-1].size, most, steps) if len(row_axes) > 1 else None
    if line:
        rows = line._replace(tiles=row_count // row_axes[-1].size * line.tiles)
    runs = steps // tile.depth.run_length
    blocks = min_size(runs, ceil_div(steps, _block_depth(tile, abs(typical(a.strides[-1])))))
    row_bytes = abs(row_axes[-1].strides[0]) if row_axes else 0
    given = width, rows.height, rows.tiles, batches, panels, row_bytes, steps
    chunks, is_blocked = deferred(_count_chunks, *given), not same(blocks, 1)
    groups = (
        panels if is_blocked else deferred(_count_groups, width, chunks * batches, panels, steps)
    )
    in_tiles = row_axes[-1].size if line else row_count

    kernel = GemmKernel(
        tile,
        rows.height,
        epilogue,
        flattened(batch),
        flattened(row_axes),
        columns,
        line,
        is_blocked,
        last_row=None if is_static(in_tiles) else in_tiles - 1,
    )
    sizes = rows.tiles, rows.tall, chunks, groups, runs, ceil_div(runs, blocks), b.strides[-4]
    # With few rows, fetching the panels takes longer than multiplying by them.
    work = max_size(
        outputs[0].size * (steps + 8) // (2 * target.lanes),
        b.size * b.dtype.itemsize // _BYTES_PER_CYCLE,
    )
    return Call(kernel, [a, b, *rest], sizes, batches * chunks * groups, work)

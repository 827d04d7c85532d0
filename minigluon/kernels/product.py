"""The kernel for every matrix product and convolution, in float32 and INT8:

    outputs[batch, row, column] = stages(Σ a[batch, row, depth] × b[batch, depth, column], ...)

Batch, row and depth may each be several strided axes, so `a` can be the overlapping windows of an
image and nothing like im2col is ever stored. `b` is packed into panels as wide as a tile. A tile
of sums stays in registers from the first multiply to the last stage.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from minigluon.core.types import FLOAT32, INT32
from minigluon.kernels.code import Code, Reg, Type, Variable
from minigluon.kernels.kernel import Axis, Call, flattened, locate, merged, open_kernel
from minigluon.kernels.stages import Stages
from minigluon.kernels.target import Target
from minigluon.kernels.view import View

WORD = 4  # bytes in a float32, or in a group of small integers

_SCRATCH = 32768  # bytes of stack for a chunk's unfinished sums
_CHUNK_BYTES = 128 * 1024  # of `a` and the output in a chunk of rows, to stay in the L2 cache
_PANEL_BYTES = 100 * 1024  # of `b` that tiles share; a deeper panel is used a block at a time
_STRIDED_DEPTH = 192  # the same in steps, when each step reads a new cache line of `a`
_ENOUGH_TASKS = 16
_CACHE_LINE, _TURNS = 64, 4

Tile = list[list[Reg]]  # the vectors of each row


@dataclass(frozen=True)
class ProductKernel:
    """A task is one panel of columns for one chunk of rows.

    The arrays are a, b, the stages' other inputs, and the outputs. Depth is `runs` (a flat index
    whose range is open) times `run`; those axes have a stride for `a` alone.
    """

    target: Target
    body: Stages  # its first input is the sum
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: Axis
    runs: tuple[Axis, ...]
    run: Axis
    tile_rows: int
    blocked: bool

    @property
    def width(self) -> int:
        return self.target.panel_width(self.columns.size)

    @property
    def vector(self) -> Type:
        return Type(self.body.inputs[0], self.target.lanes)

    def generate(self) -> Code:
        code, tasks, addresses, sizes = open_kernel(len(self.columns.strides), 5)
        rows, chunk_rows, chunks, runs, block_runs = sizes
        whole, rest = divmod(self.columns.size, self.width)
        for task in tasks:
            task, panel = divmod(task, whole + bool(rest))  # noqa: PLW2901
            batch, chunk = divmod(task, chunks)
            origin = self.columns.advance(locate(addresses, batch, self.batch), panel * self.width)
            origin[1] = origin[1].plus(panel * runs * (self.run.size * self.width * WORD))
            first = chunk * chunk_rows
            span = first, (first + chunk_rows).at_most(rows)
            if whole:
                with code.when(panel < whole):
                    self._chunk(code, origin, span, self.width, runs, block_runs)
            if rest:
                with code.when(panel.equals(whole)):
                    self._chunk(code, origin, span, rest, runs, block_runs)
        return code

    def _chunk(
        self,
        code: Code,
        origin: list[Reg],
        span: tuple[Reg, Reg],
        columns: int,
        runs: Reg,
        step: Reg,
    ) -> None:
        first, stop = span
        vectors = -(-columns // self.target.lanes)
        scratch = code.stack(Type(INT32), _SCRATCH // WORD) if self.blocked else None
        for start in code.loop(0, runs, step) if self.blocked else [code.index(0)]:
            end = (start + step).at_most(runs)
            for row in code.loop(first, stop, self.tile_rows):
                # A tile that hangs over the end repeats the last row, and needs no special code.
                tile = [(row + offset).at_most(stop - 1) for offset in range(self.tile_rows)]
                lines = [locate(origin, position, self.rows)[0] for position in tile]
                turn = (row - first) // self.tile_rows
                sums = self._multiply(code, lines, origin[1], vectors, start, end, turn)
                if scratch is None:
                    self._finish(origin, tile, sums, columns)
                    continue
                sums = self._carry(
                    code, scratch.plus((row - first) * (self.width * WORD)), sums, start
                )
                with code.when(end.equals(runs)):
                    self._finish(origin, tile, sums, columns)

    def _multiply(
        self,
        code: Code,
        lines: list[Reg],
        panel: Reg,
        vectors: int,
        start: Reg,
        end: Reg,
        turn: Reg,
    ) -> Tile:
        """The micro-kernel: each step broadcasts an element of every row against a row of `b`."""
        zero = code.constant(self.vector, 0)
        sums = [[Variable(zero) for _ in range(vectors)] for _ in lines]
        multiply_add = Reg.multiply_add if self.vector.dtype == FLOAT32 else self.target.dot.emit
        size, (stride,), b_stride = *self.run, self.width * WORD
        unroll = size if size <= 9 else next(n for n in (4, 3, 2, 1) if size % n == 0)
        if self.vector.dtype == INT32 and not self.target.dot.accumulates:
            unroll = 1  # LLVM would regroup a chain of integer additions, and spill
        # Weights mostly come from memory. Tiles take turns to fetch the ones that are due next.
        ahead = (end - start) * (size * b_stride) + (turn & (_TURNS - 1)) * _CACHE_LINE
        for run in code.loop(start, end):
            starts = [locate([line], run, self.runs)[0] for line in lines]
            weights = panel.plus(run * (size * b_stride))
            for group in code.repeat(size // unroll):
                a = [line.plus(group * (unroll * stride)) for line in starts]
                b = weights.plus(group * (unroll * b_stride))
                for offset in range(0, unroll * b_stride, _TURNS * _CACHE_LINE):
                    b.plus(ahead + offset).prefetch()
                for step in range(unroll):
                    offsets = (
                        step * b_stride + v * self.target.lanes * WORD for v in range(vectors)
                    )
                    factors = [b.plus(offset).load(self.vector) for offset in offsets]
                    for line, row in zip(a, sums, strict=True):
                        element = line.plus(step * stride).gather(self.vector, 0)
                        for factor, total in zip(factors, row, strict=True):
                            total.set(multiply_add(element, factor, total.get()))
        return [[total.get() for total in row] for row in sums]

    def _carry(self, code: Code, scratch: Reg, sums: Tile, start: Reg) -> Tile:
        """Add the sums of the earlier blocks, and keep the result for the next."""

        def carried(total: Reg, row: int, vector: int) -> Reg:
            slot = scratch.plus((row * self.width + vector * self.target.lanes) * WORD)
            so_far: Reg = (start > 0).select(total + slot.load(self.vector), total)
            slot.store(so_far)
            return so_far

        return [[carried(x, r, v) for v, x in enumerate(row)] for r, row in enumerate(sums)]

    def _finish(self, origin: list[Reg], tile: list[Reg], sums: Tile, columns: int) -> None:
        others = len(self.body.inputs) - 1
        for position, row in zip(tile, sums, strict=True):
            line = locate(origin, position, self.rows)
            for column, total in zip(range(0, columns, self.target.lanes), row, strict=True):
                lanes = min(self.target.lanes, columns - column)
                here = self.columns.advance(line, column)
                arrays = list(zip(here, self.columns.strides, strict=True))[2:]
                loads = zip(arrays, self.body.inputs[1:], strict=False)
                inputs = [at.gather(Type(kind, lanes), step) for (at, step), kind in loads]
                results = self.body.emit([total.shuffle(range(lanes)), *inputs])
                for (at, step), result in zip(arrays[others:], results, strict=True):
                    at.scatter(result, step)


def _depth_loops(a: View, depth: int) -> tuple[list[Axis], Axis]:
    """The depth axes as runs and one run, in words."""
    axes = [Axis(size, (stride,)) for size, stride in zip(a.shape, a.strides, strict=True)][-depth:]
    group = WORD // a.dtype.itemsize
    if group > 1:
        assert axes[-1].strides == (a.dtype.itemsize,) and axes[-1].size % group == 0
        axes[-1] = Axis(axes[-1].size // group, (WORD,))
    *runs, run = merged(axes) or [Axis(1, (WORD,))]
    if runs and run.size <= 2048:
        return runs, run
    # Leave most of a single axis open: it may be the batch, and blocks are whole runs.
    size = next(n for n in (4, 3, 2, 1) if run.size % n == 0)
    return [*runs, Axis(run.size // size, (size * run.strides[0],))], Axis(size, run.strides)


def _tile_rows(target: Target, width: int, rows: int) -> int:
    """The tallest tile, unless one of nearly that height wastes clearly fewer rows."""
    most = target.most_rows(width)
    if rows <= most:
        return rows
    heights = range(most, most - 2, -1)
    return min(
        heights, key=lambda height: -(-rows // height) * height * (1 + 0.03 * (most - height))
    )


def plan_product(
    target: Target,
    body: Stages,
    roles: str,
    a: View,
    b: View,
    inputs: Sequence[View],
    outputs: Sequence[View],
) -> Call:
    """`roles` says of each output axis whether it is a batch "b", a row "r" or the column "c".

    `a` has the output's axes without the column, then the depth axes. `b` has the batch axes, then
    packed panels, which are row-major.
    """
    shape = outputs[0].shape
    rest = [*(view.broadcast_to(shape) for view in inputs), *outputs]
    a_strides, b_strides = iter(a.strides), iter(b.strides)
    axes: dict[str, list[Axis]] = {"b": [], "r": [], "c": []}
    for index, role in enumerate(roles):
        operands = next(a_strides) if role != "c" else 0, next(b_strides) if role == "b" else 0
        axes[role].append(Axis(shape[index], (*operands, *(view.strides[index] for view in rest))))
    batch, (columns,) = merged(axes["b"]), axes["c"]
    rows = merged(sorted(axes["r"], key=lambda axis: -abs(axis.strides[0])))
    runs, run = _depth_loops(a, len(a.shape) - len(roles) + 1)
    batches, row_count, run_count = (math.prod(x.size for x in xs) for xs in (batch, rows, runs))

    width = target.panel_width(columns.size)
    tile_rows = _tile_rows(target, width, row_count)
    longest = (
        _STRIDED_DEPTH if abs(run.strides[0]) >= _CACHE_LINE else _PANEL_BYTES // (width * WORD)
    )
    blocks = min(run_count, -(-run_count * run.size // longest))

    panels = -(-columns.size // width)
    row_bytes = sum(map(abs, rows[-1].strides)) if rows else 0
    if rows and abs(rows[-1].strides[0]) <= WORD:  # rows lie side by side, as in a weight gradient
        row_bytes = 0
    chunk_rows = min(
        max(64, _CHUNK_BYTES // max(row_bytes, 1)), _SCRATCH // (width * WORD) - tile_rows
    )
    chunks = max(-(-row_count // chunk_rows), -(-_ENOUGH_TASKS // (batches * panels)))
    chunk_rows = -(-row_count // (chunks * tile_rows)) * tile_rows
    chunks = -(-row_count // chunk_rows)

    kernel = ProductKernel(
        target,
        body,
        flattened(batch),
        flattened(rows),
        columns,
        flattened(runs),
        run,
        tile_rows,
        blocks > 1,
    )
    sizes = row_count, chunk_rows, chunks, run_count, -(-run_count // blocks)
    work = outputs[0].size * (run_count * run.size + 8) // (2 * target.lanes)
    return Call(kernel, [a, b, *rest], sizes, batches * chunks * panels, work)

"""The kernel for Winograd convolutions, in float32 and exactly in INT8.

The image is cut into overlapping patches. Each of a transformed patch's positions has a matrix
product of its own, over the channels; transforming those sums gives a small square of outputs,
which goes through the stages. Nothing in between needs to leave the thread's scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from minigluon.core.types import FLOAT32, DType
from minigluon.kernels.code import Code, Number, Reg, Type
from minigluon.kernels.kernel import (
    ALARM,
    CACHE_LINE,
    SCRATCH_BYTES,
    Axis,
    Call,
    FiniteCheck,
    ceil_div,
    flattened,
    locate,
    open_kernel,
    scratch_of,
    share,
)
from minigluon.kernels.minimal_filtering import Algorithm
from minigluon.kernels.stages import Stages
from minigluon.kernels.target import WORD, Target
from minigluon.kernels.tile import Depth, Rows, Tile, first_row, panels_in
from minigluon.kernels.transform import Transform, times
from minigluon.kernels.view import View

_CHUNK_BYTES = 240 * 1024  # of a chunk's transformed patches and sums, to stay in the L2 cache
_FEWEST_TILES = 3  # in a chunk, to pay for fetching the weights
_AHEAD = 8192  # bytes of weights that are fetched before their use, at least
_ENOUGH_CHUNKS, _ENOUGH_TASKS = 8, 16


@dataclass(frozen=True)
class WinogradKernel:
    """A task is one group of panels for one chunk of patches, which are the products' rows.

    The arrays are the patches, the weights, the stages' other inputs, the outputs and `ALARM`.
    Without `transform` the patches come transformed, as (position, patch, channel).
    """

    tile: Tile
    height: int
    algorithms: tuple[Algorithm, ...]
    transform: Transform | None
    body: Stages
    patches: tuple[Axis, ...]  # image, down and across
    pixels: tuple[Axis, ...]  # of the whole output: down and across
    columns: Axis
    words: int  # in a patch's channels
    chunk_tiles: int

    @property
    def positions(self) -> int:
        return math.prod(algorithm.size for algorithm in self.algorithms)

    @property
    def sums_bytes(self) -> int:
        """For one patch and one panel."""
        return self.positions * self.tile.width * WORD

    def generate(self) -> Code:
        code, tasks, (*addresses, alarm), sizes = open_kernel(len(self.columns.strides) + 1, 5)
        tiles, tall, chunks, groups, count = sizes
        sums, check, row_bytes = scratch_of(code), FiniteCheck(code), self.words * WORD
        for task in tasks:
            chunk, group = divmod(task, groups)
            own = share(chunk, chunks, tiles)
            first, stop = (first_row(tile, self.height, tall) for tile in own)
            plane: Number = count * row_bytes
            data = addresses[0].plus(first * row_bytes)
            if self.transform:
                data = sums.plus(self.chunk_tiles * self.height * self.sums_bytes)
                plane = self.transform.strides[1][1]
                for patch in code.loop(first, stop):
                    source = locate(addresses, patch, self.patches)[0]
                    self.transform.emit(source, data.plus((patch - first) * row_bytes))
            span = share(group, groups, ceil_div(self.columns.size, self.tile.width))
            for panel in code.loop(*span):
                weights = addresses[1].plus(panel * (self.words * self.sums_bytes))
                self._multiply(data, plane, weights, own, tall)
                origin = self.columns.advance(addresses, panel * self.tile.width)
                for _, columns in panels_in((panel, panel + 1), self.columns.size, self.tile.width):
                    for patch in code.loop(first, stop):
                        own_sums = sums.plus((patch - first) * self.sums_bytes)
                        self._finish(origin, patch, own_sums, columns, check)
        check.report(alarm)
        return code

    def _multiply(
        self, data: Reg, plane: Number, weights: Reg, tiles: tuple[Reg, Reg], tall: Reg
    ) -> None:
        """Leaves the sums in scratch memory, as (patch, position, column)."""
        code, tile, row_bytes = data.code, self.tile, self.words * WORD
        first, block = first_row(tiles[0], self.height, tall), tile.width * row_bytes
        for position in code.loop(0, self.positions):
            panel, rows = weights.plus(position * block), data.plus(position * plane)
            due = panel.plus(max(block, _AHEAD))
            fetch = tile.prefetcher(due, tiles[1] - tiles[0], min(self.chunk_tiles, _FEWEST_TILES))
            for index in code.loop(*tiles):
                start = first_row(index, self.height, tall) - first
                lines = [
                    rows.plus(start * row_bytes).plus(n * row_bytes) for n in range(self.height)
                ]
                found = tile.multiply(
                    lines,
                    panel,
                    tile.width,
                    (0, self.words // tile.depth.run_length),
                    is_tall=index < tall,
                    fetch=fetch,
                )
                # What a short tile stores in its last row, the next tile stores over.
                slots = scratch_of(code).plus(
                    start * self.sums_bytes + position * tile.width * WORD
                )
                for row, vectors in enumerate(found):
                    for n, vector in enumerate(vectors):
                        slots.plus(row * self.sums_bytes + n * tile.lanes * WORD).store(vector)

    def _finish(
        self, origin: list[Reg], patch: Reg, sums: Reg, columns: int, check: FiniteCheck
    ) -> None:
        """The patch's outputs, as far as they lie inside the image."""
        code, (vertical, horizontal), (down, across) = sums.code, self.algorithms, self.pixels
        kind = Type(self.tile.dot.sums, columns)

        def slot(row: Number, column: Number) -> Reg:
            return sums.plus((row * horizontal.size + column) * (self.tile.width * WORD))

        for column in code.repeat(horizontal.size):
            vectors = [slot(row, column).load(kind) for row in range(vertical.size)]
            for row, vector in enumerate(times(vertical.result, vectors)):
                slot(row, column).store(vector)

        above, left = divmod(patch, self.patches[2].size)
        top = divmod(above, self.patches[1].size)[1] * vertical.outputs
        corner = locate(origin, patch, self.patches)
        for line in code.loop(0, (down.size - top).at_most(vertical.outputs)):
            vectors = [slot(line, column).load(kind) for column in range(horizontal.size)]
            outputs = times(horizontal.result, vectors)
            if kind.dtype == FLOAT32:  # between them, these two depend on all of the row
                check.add(outputs[0] + outputs[-1])
            for column, total in enumerate(outputs):
                inside = left * horizontal.outputs + column < across.size
                always = column <= (across.size - 1) % horizontal.outputs
                with code.when(always or inside):
                    here = across.advance(down.advance(corner, line), column)
                    self.body.apply_to_each(
                        [self._divided(total)], [here], self.columns, columns, 2
                    )

    def _divided(self, total: Reg) -> Reg:
        """Integers have wrapped around. The odd part of the divisor has an inverse modulo 2**32."""
        divisor = math.prod(algorithm.divisor for algorithm in self.algorithms)
        twos = divisor & -divisor
        if divisor > twos:
            total = total * pow(divisor // twos, -1, 2**32)
        result: Reg = total >> twos.bit_length() - 1 if twos > 1 else total
        return result


def _bytes_per_tile(target: Target, positions: int, width: int, row_bytes: int) -> int:
    return target.most_rows(width) * positions * (row_bytes + width * WORD)


def can_transform_on_the_way(
    target: Target, patches: int, positions: int, channels: int, dtype: DType, columns: int
) -> bool:
    """Whether there are enough chunks that no two tasks need one, and a chunk fits in scratch."""
    width = target.panel_width(columns)
    chunk = _FEWEST_TILES * _bytes_per_tile(target, positions, width, channels * dtype.itemsize)
    enough = _ENOUGH_CHUNKS * _FEWEST_TILES * target.most_rows(width)
    return patches >= enough and chunk <= 0.9 * SCRATCH_BYTES


def plan_winograd(
    target: Target,
    body: Stages,
    algorithms: tuple[Algorithm, ...],
    patches: View,
    weights: View,
    inputs: Sequence[View],
    outputs: Sequence[View],
    transformed: bool,
) -> Call:
    """`patches` is (position..., image, down, across, channel), and row-major if `transformed`.

    `weights` are panels whose depth is (position..., channel).
    """
    shape = outputs[0].shape
    rest = [*(view.broadcast_to(shape) for view in inputs), *outputs]

    def axis(size: int, of_patches: int, index: int, step: int = 1) -> Axis:
        return Axis(size, (of_patches, 0, *(view.strides[index] * step for view in rest)))

    steps = 1, *(algorithm.outputs for algorithm in algorithms)
    grid = list(map(axis, patches.shape[2:5], patches.strides[2:5], (0, 2, 3), steps))
    count, positions = math.prod(patches.shape[2:5]), math.prod(patches.shape[:2])
    (panels, _, width, _), row_bytes = weights.shape, patches.shape[5] * patches.dtype.itemsize
    depth = Depth.over([Axis(row_bytes // WORD, (WORD,))])
    tile = Tile(target.dot_for(patches.dtype), target.lanes, width, depth)
    rows = Rows.split(count, target.most_rows(width))

    per_tile = _bytes_per_tile(target, positions, width, 0 if transformed else row_bytes)
    chunk_tiles = min(rows.tiles, max(_FEWEST_TILES, _CHUNK_BYTES // per_tile))
    chunks, groups, transform = ceil_div(rows.tiles, chunk_tiles), panels, None
    if not transformed:
        rounds = ceil_div(chunks, _ENOUGH_CHUNKS)
        chunks, groups = min(rows.tiles, rounds * _ENOUGH_CHUNKS), 1
        plane = (
            ceil_div(chunk_tiles * rows.height * row_bytes, CACHE_LINE) * CACHE_LINE + CACHE_LINE
        )
        strides = (patches.strides[0], patches.shape[1] * plane), (patches.strides[1], plane)
        channels = Axis(patches.shape[5], (patches.strides[5], patches.dtype.itemsize))
        transform = Transform(tuple(x.data for x in algorithms), strides, channels, patches.dtype)
    elif chunks * groups < _ENOUGH_TASKS:
        chunks = max(chunks, min(ceil_div(_ENOUGH_TASKS, groups), rows.tiles // _FEWEST_TILES))
    kernel = WinogradKernel(
        tile,
        rows.height,
        algorithms,
        transform,
        body,
        flattened(grid),
        (axis(shape[2], 0, 2), axis(shape[3], 0, 3)),
        axis(shape[1], 0, 1),
        row_bytes // WORD,
        chunk_tiles,
    )
    work = count * positions * shape[1] * (row_bytes // WORD + 8) // (2 * target.lanes)
    sizes = rows.tiles, rows.tall, chunks, groups, count
    return Call(kernel, [patches, weights, *rest, ALARM], sizes, chunks * groups, work)

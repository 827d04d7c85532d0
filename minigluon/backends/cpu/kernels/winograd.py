"""The kernel for Winograd convolutions, in float32 and exactly in INT8.

The image is cut into overlapping patches. Each of a transformed patch's positions has a GEMM of
its own, over the channels; transforming those sums gives a small square of outputs, which goes
through the epilogue. Nothing in between needs to leave the thread's scratch memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from minigluon.backends.cpu.kernels.builder import Builder, Number, Reg, Type
from minigluon.backends.cpu.kernels.epilogue import emit_epilogue
from minigluon.backends.cpu.kernels.kernel import (
    CACHE_LINE,
    REPEAT_FLAG,
    SCRATCH_BYTES,
    Axis,
    Call,
    FiniteCheck,
    flattened,
    locate,
    memo_of,
    open_kernel,
    scratch_of,
    share,
)
from minigluon.backends.cpu.kernels.microkernel import (
    Depth,
    Microkernel,
    Rows,
    first_row,
    panels_in,
    rows_of,
)
from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.backends.cpu.kernels.winograd_matrices import Algorithm
from minigluon.backends.cpu.kernels.winograd_rounding import Rounding
from minigluon.backends.cpu.kernels.winograd_transform import Transform, times
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.sizes import deferred, is_static
from minigluon.core.types import FLOAT32, Shape, ceil_div

_CHUNK_BYTES = 240 * 1024  # of a chunk's transformed patches and sums, to stay in the L2 cache
_MOST_BYTES = SCRATCH_BYTES * 3 // 4  # the rest is for padding, and a block of weights
_FEWEST_TILES = 3  # in a chunk, to pay for fetching the weights
_BLOCK_BYTES = 4096  # of a panel, in a block that is transformed on the way
_AHEAD = 8192  # bytes of weights that are fetched before their use, at least


@dataclass(frozen=True)
class WinogradKernel:
    """A task is one panel for one chunk of patches, which are the GEMMs' rows.

    The arrays are the patches, the weights, the epilogue's other inputs, the outputs and
    `REPEAT_FLAG`. Threads that share a chunk each transform it: that is cheaper than passing it on.

    With `filters`, it transforms the weights too, a block of channels at a time. That takes a
    little longer than fetching transformed ones, but those take up to four times the memory.
    """

    tile: Microkernel
    height: int
    algorithms: tuple[Algorithm, ...]
    transform: Transform  # of a block, to (position, patch, channel)
    filters: Transform | None  # to (position, word of channels, column)
    epilogue: PointwiseProgram
    patches: tuple[Axis, ...]  # image, down and across
    pixels: tuple[Axis, ...]  # of the whole output: down and across
    columns: Axis
    words: int  # in a patch's channels
    block: int  # of those words, which is all of them without `filters`
    checks_range: bool

    @property
    def positions(self) -> int:
        return math.prod(algorithm.size for algorithm in self.algorithms)

    @property
    def sums_bytes(self) -> int:
        """The size of the sums of one patch and one panel."""
        return self.positions * self.tile.width * WORD

    @property
    def plane_bytes(self) -> int:
        """The size of one position of a chunk's patches."""
        return self.transform.strides[1][1]

    @property
    def block_plane_bytes(self) -> int:
        """The size of one position of a block's weights."""
        return self.filters.strides[1][1] if self.filters else self.words * self.tile.width * WORD

    @property
    def block_offset(self) -> int:
        """Scratch memory holds the patches, then a block of weights, then the sums."""
        return self.words // self.block * self.positions * self.plane_bytes

    @property
    def sums_offset(self) -> int:
        return self.block_offset + (self.positions * self.block_plane_bytes if self.filters else 0)

    def generate(self) -> Builder:
        code, tasks, (*addresses, repeat_flag), sizes = open_kernel(
            self, len(self.columns.strides) + 1, 5
        )
        (count, tiles, tall, chunks, panel_bytes), check = sizes, FiniteCheck(code)
        block, sums = (scratch_of(code).plus(at) for at in (self.block_offset, self.sums_offset))
        for task in tasks:
            chunk, panel = divmod(task, ceil_div(self.columns.size, self.tile.width))
            own = share(chunk, chunks, tiles)
            # What a tile makes of rows past the end stays in scratch memory.
            first, stop = (first_row(tile, self.height, tall).at_most(count) for tile in own)
            with code.when(memo_of(code).word(0).differs(chunk + 1)):
                memo_of(code).store(chunk + 1)
                for patch in code.loop(first, stop):
                    source = locate(addresses, patch, self.patches)[0]
                    row = scratch_of(code).plus((patch - first) * (self.block * WORD))
                    for number in code.repeat(self.words // self.block):
                        plane = number * (self.positions * self.plane_bytes)
                        self.transform.emit(
                            source.plus(number * (self.block * WORD)), row.plus(plane)
                        )
            weights = addresses[1].plus(panel * panel_bytes)
            if self.filters:
                self._multiply_by_blocks(self.filters, weights, block, sums, own, tall)
            else:
                due = weights.plus(max(self.block_plane_bytes, _AHEAD))
                fetch = self.tile.prefetcher(due, own[1] - own[0], _FEWEST_TILES)
                self._multiply(scratch_of(code), weights, sums, own, tall, fetch)
            origin = self.columns.advance(addresses, panel * self.tile.width)
            for _, columns in panels_in((panel, panel + 1), self.columns.size, self.tile.width):
                for patch in code.loop(first, stop):
                    own_sums = sums.plus((patch - first) * self.sums_bytes)
                    self._emit_outputs(origin, patch, own_sums, columns, check)
        check.report(repeat_flag)
        return code

    def _multiply_by_blocks(
        self,
        filters: Transform,
        weights: Reg,
        block: Reg,
        sums: Reg,
        tiles: tuple[Reg, Reg],
        tall: Reg,
    ) -> None:
        code, row_bytes = sums.code, self.tile.width * WORD
        taps = math.prod(len(matrix[0]) for matrix in filters.matrices)
        first, stop = (first_row(tile, self.height, tall) for tile in tiles)
        for offset in code.loop(0, (stop - first) * self.sums_bytes, row_bytes):
            sums.plus(offset).store(code.constant(Type(self.tile.dot.sums, self.tile.width), 0))
        for start in code.loop(0, self.words, self.block):
            own = weights.plus(start * (taps * row_bytes))
            for word in code.loop(0, self.block):
                filters.emit(own.plus(word * (taps * row_bytes)), block.plus(word * row_bytes))
            reads = (tiles[1] - tiles[0]) * self.positions // taps  # for each byte that is fetched
            fetch = self.tile.prefetcher(own.plus(self.block * taps * row_bytes), reads)
            data = scratch_of(code).plus(start // self.block * (self.positions * self.plane_bytes))
            self._multiply(data, block, sums, tiles, tall, fetch)

    def _multiply(
        self,
        data: Reg,
        weights: Reg,
        sums: Reg,
        tiles: tuple[Reg, Reg],
        tall: Reg,
        fetch: Callable[[], None],
    ) -> None:
        """Emit one block's GEMMs. The sums lie as (patch, position, column)."""
        code, tile, first = sums.code, self.tile, first_row(tiles[0], self.height, tall)
        for position in code.loop(0, self.positions):
            plane = data.plus(position * self.plane_bytes)
            own = sums.plus(position * (tile.width * WORD))
            for index in code.loop(*tiles):
                top = first_row(index, self.height, tall) - first
                rows = rows_of(self.height, index < tall)
                lines, corner = (
                    plane.plus(top * (self.block * WORD)),
                    own.plus(top * self.sums_bytes),
                )
                offsets = range(0, tile.width * WORD, tile.lanes * WORD)
                slots = [[corner.plus(row * self.sums_bytes + n) for n in offsets] for row in rows]
                so_far = [[at.load(tile.vector) for at in row] for row in slots if self.filters]
                found = tile.multiply(
                    [lines.plus(row * (self.block * WORD)) for row in rows],
                    weights.plus(position * self.block_plane_bytes),
                    tile.width,
                    (0, self.block // tile.depth.run_length),
                    is_tall=index < tall,
                    initial=so_far,
                    fetch=fetch,
                )
                for at, vector in zip(chain(*slots), chain(*found), strict=True):
                    at.store(vector)

    def _emit_outputs(
        self, origin: list[Reg], patch: Reg, sums: Reg, columns: int, check: FiniteCheck
    ) -> None:
        """Emit a patch's output transform and epilogue, for the pixels inside the image."""
        code, (vertical, horizontal), (down, across) = sums.code, self.algorithms, self.pixels
        kind = Type(self.tile.dot.sums, columns)
        rounding = Rounding(code.constant(kind, 0), self.tile.lanes)
        is_float = kind.dtype == FLOAT32

        def slot(row: Number, column: Number) -> Reg:
            return sums.plus((row * horizontal.size + column) * (self.tile.width * WORD))

        for column in code.repeat(horizontal.size):
            vectors = [slot(row, column).load(kind) for row in range(vertical.size)]
            if is_float:
                rounding.add(vectors)
            for row, vector in enumerate(times(vertical.result, vectors)):
                slot(row, column).store(vector)

        above, left = divmod(patch, self.patches[2].size)
        top = divmod(above, self.patches[1].size)[1] * vertical.outputs
        corner = locate(origin, patch, self.patches)
        height = (down.size - top).at_most(vertical.outputs)
        width = (across.size - left * horizontal.outputs).at_most(horizontal.outputs)
        for line in code.loop(0, height):
            vectors = [slot(line, column).load(kind) for column in range(horizontal.size)]
            for column, total in enumerate(times(horizontal.result, vectors)):
                if is_float:
                    rounding.watch(total)
                slot(line, column).store(total if is_float else self._divide(total))

        def pixels() -> Iterator[tuple[Reg, Reg]]:
            return ((y, x) for y in code.loop(0, height) for x in code.loop(0, width))

        if is_float:
            check.add(rounding.squares)
            pairs = zip(self.algorithms, self.transform.strides, strict=True)
            taps = [Axis(len(each.filter[0]), strides[:1]) for each, strides in pairs]
            with code.when(rounding.has_faint_pixel.get()):
                for y, x in pixels():
                    (window,) = taps[1].advance(taps[0].advance(corner[:1], y), x)
                    with code.when(rounding.is_blank(window, taps, self.words)):
                        slot(y, x).store(code.constant(kind, 0))
                if self.checks_range:
                    check.fail_if(rounding.is_too_wide)
            rounding.flush(lambda: (slot(y, x) for y, x in pixels()))
        for y, x in pixels():
            here = across.advance(down.advance(corner, y), x)
            emit_epilogue(self.epilogue, [slot(y, x).load(kind)], [here], self.columns, columns, 2)

    def _divide(self, total: Reg) -> Reg:
        """Divide sums that may have wrapped: the divisor's odd part has an inverse mod 2**32."""
        divisor = math.prod(algorithm.divisor for algorithm in self.algorithms)
        twos = divisor & -divisor
        if divisor > twos:
            total = total * pow(divisor // twos, -1, 2**32)
        return total >> twos.bit_length() - 1 if twos > 1 else total


def _tiles_in(size: int, target: Target, positions: int, row_bytes: int, columns: int) -> int:
    """How many tiles of patches fit in so many bytes, with their sums."""
    width = target.panel_width(columns)
    return size // (positions * target.most_rows(width) * (row_bytes + width * WORD))


def fits_in_scratch(target: Target, positions: int, row_bytes: int, columns: int) -> bool:
    return _tiles_in(_MOST_BYTES, target, positions, row_bytes, columns) >= _FEWEST_TILES


def _count_chunks(tiles: int, best: int, most: int) -> int:
    """Count the chunks for so many tiles. None has more than `most`, or than twice the `best`."""
    chunks = ceil_div(tiles, best)
    if chunks < 8:  # a power of two, so that few threads have to share one
        chunks = max(1 << chunks.bit_length() - 1, ceil_div(tiles, most))
    return chunks


def _strides(source: Shape, across: int, plane: int) -> tuple[Shape, ...]:
    """The strides of a `Transform` that writes a plane for each position.

    An odd number of lines in a plane keeps the positions in different sets of the cache.
    """
    plane = (ceil_div(plane, CACHE_LINE) | 1) * CACHE_LINE
    return (source[0], across * plane), (source[1], plane)


def plan_winograd(
    target: Target,
    epilogue: PointwiseProgram,
    algorithms: tuple[Algorithm, ...],
    patches: View,
    weights: View,
    inputs: Sequence[View],
    outputs: Sequence[View],
    transformed: bool,
    checks_range: bool,
) -> Call:
    """Plan the kernel. `patches` is (position..., image, down, across, dense channels).

    `weights` are row-major panels, whose depth is (position..., channel) if they are `transformed`,
    and otherwise (word of channels, tap..., channel in the word).
    """
    assert patches.strides[-1] == patches.dtype.itemsize
    shape = outputs[0].shape
    rest = [*(view.broadcast_to(shape) for view in inputs), *outputs]

    def axis(size: int, of_patches: int, index: int, step: int = 1) -> Axis:
        return Axis(size, (of_patches, 0, *(view.strides[index] * step for view in rest)))

    steps = 1, *(algorithm.outputs for algorithm in algorithms)
    grid = list(map(axis, patches.shape[2:5], patches.strides[2:5], (0, 2, 3), steps))
    count, positions = math.prod(patches.shape[2:5]), math.prod(patches.shape[:2])
    (panels, _, width, _), row_bytes = weights.shape, patches.shape[5] * patches.dtype.itemsize
    words = block = row_bytes // WORD
    filters = None
    if not transformed:
        block = max(n for n in range(1, _BLOCK_BYTES // (width * WORD) + 1) if words % n == 0)
        taps_across, line = len(algorithms[1].filter[0]), width * WORD
        steps_of = _strides((taps_across * line, line), algorithms[1].size, block * line)
        vector = Axis(line // weights.dtype.itemsize, (weights.dtype.itemsize,) * 2)
        filters = Transform(
            tuple(x.filter for x in algorithms),
            steps_of,
            vector,
            weights.dtype,
            target.lanes * WORD,
        )
    depth = Depth.over([Axis(block, (WORD,))])
    tile = Microkernel(target.dot_for(patches.dtype), target.lanes, width, depth)
    rows = Rows.split(count, target.most_rows(width))

    best, most = (
        _tiles_in(size, target, positions, row_bytes, shape[1])
        for size in (_CHUNK_BYTES, _MOST_BYTES)
    )
    best = max(best, _FEWEST_TILES)
    chunks = deferred(_count_chunks, rows.tiles, best, most)
    most_tiles = ceil_div(rows.tiles, chunks) if is_static(chunks) else min(2 * best, most)
    in_chunk = most_tiles * rows.height  # patches, at most
    strides = _strides(patches.strides[:2], algorithms[1].size, in_chunk * block * WORD)
    channels = Axis(block * WORD // patches.dtype.itemsize, (patches.dtype.itemsize,) * 2)
    kernel = WinogradKernel(
        tile,
        rows.height,
        algorithms,
        Transform(
            tuple(x.data for x in algorithms), strides, channels, patches.dtype, target.lanes * WORD
        ),
        filters,
        epilogue,
        flattened(grid),
        (axis(shape[2], 0, 2), axis(shape[3], 0, 3)),
        axis(shape[1], 0, 1),
        words,
        block,
        checks_range,
    )
    assert kernel.sums_offset + in_chunk * kernel.sums_bytes <= SCRATCH_BYTES
    work = count * positions * shape[1] * (words + 8) // (2 * target.lanes)
    views = [patches, weights, *rest, REPEAT_FLAG]
    sizes = count, rows.tiles, rows.tall, chunks, weights.strides[0]
    return Call(kernel, views, sizes, chunks * panels, work)

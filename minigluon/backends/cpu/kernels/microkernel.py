"""The GEMM micro-kernel: a tile of accumulators that stays in registers.

Each step broadcasts a word of every row of `a` against a row of a packed panel of `b`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minigluon.backends.cpu.kernels.builder import Number, Reg, Type, Variable
from minigluon.backends.cpu.kernels.kernel import CACHE_LINE, Axis, flattened, locate, merged
from minigluon.backends.cpu.kernels.target import Dot
from minigluon.core.sizes import is_static, max_size, same, surely_at_most, typical
from minigluon.core.types import ceil_div

_MOST_STEPS = 9  # that are unrolled
_LONGEST_RUN = 2048
_SHORT_SUM = 256  # steps

Accumulators = list[list[Reg]]  # the vectors of each row


@dataclass(frozen=True)
class Depth:
    """The loops over the depth of `a`: `runs` (a flat index of open range), `run`, `steps`."""

    runs: tuple[Axis, ...]
    run: Axis
    steps: tuple[int, ...]  # offsets

    @property
    def run_length(self) -> int:
        return self.run.size * len(self.steps)

    @staticmethod
    def over(axes: Sequence[Axis]) -> Depth:
        """The loops for axes that count words. The outermost stays open: it may be the batch."""
        runs, steps = merged(axes), [0]
        while runs and is_static(runs[-1].size) and runs[-1].size * len(steps) <= _MOST_STEPS:
            size, (stride,) = runs.pop()
            steps = [index * stride + step for index in range(size) for step in steps]
        run = Axis(1, (0,))
        if runs and len(steps) == 1:
            size, (stride,) = runs.pop()
            unrolled = next(n for n in (4, 3, 2, 1) if same(size % n, 0))
            steps = [index * stride for index in range(unrolled)]
            runs.append(Axis(size // len(steps), (len(steps) * stride,)))
        if len(runs) > 1 and typical(runs[-1].size) * len(steps) <= _LONGEST_RUN:
            run = runs.pop()
        return Depth(flattened(runs), run, tuple(steps))


class Rows(NamedTuple):
    """Rows in tiles of `height`, then in tiles of one less, so that none hangs over the end.

    A symbolic count gets the greatest height. If it turns out small, the last tile does hang over.
    """

    height: int
    tiles: int
    tall: int  # tiles of the full height

    @staticmethod
    def split(count: int, most: int) -> Rows:
        tiles = ceil_div(count, most)
        height = ceil_div(count, tiles) if is_static(count) else most
        return Rows(height, tiles, max_size(count - tiles * (height - 1), 0))

    @staticmethod
    def of_line(count: int, most: int, steps: int) -> Rows | None:
        """Tile one line of an image, or return None unless it pays to tile each line by itself.

        More tiles are then short, but their rows lie at constant distances. For the shortest sums,
        finding unrelated rows in every array takes a third of a tile's instructions.
        """
        pays = typical(count) >= 2 * most and surely_at_most(steps, _SHORT_SUM)
        return Rows.split(count, most) if pays else None


def first_row(tile: Reg, height: int, tall: Reg) -> Reg:
    return tile * (height - 1) + tile.at_most(tall)


def rows_of(height: int, is_tall: Reg) -> list[Reg]:
    """The rows of a tile, counted from its first. A short one repeats its last."""
    rows = [*map(is_tall.code.index, range(height))]
    return [*rows[:-1], is_tall.select(rows[-1], rows[-2])] if height > 1 else rows


def panels_in(
    span: tuple[Reg, Reg], columns: int, width: int, lanes: int = 0
) -> Iterator[tuple[Reg, int]]:
    """Yield each panel of a range and its columns: whole ones, then a narrow or masked tail.

    Given `lanes`, a tail that turns out to fit one vector has code of its own.
    """
    code, whole, rest = span[0].code, columns // width, columns % width
    if whole:
        for panel in code.loop(span[0], span[1].at_most(whole)):
            yield panel, width
    if rest:
        with code.when(span[1] > whole):
            if isinstance(rest, int):
                yield code.index(whole), rest
            elif 0 < 2 * lanes < width:
                with (
                    code.masked(code.index(rest)),
                    code.either(code.index(rest) > lanes) as otherwise,
                ):
                    yield code.index(whole), width
                    otherwise()
                    yield code.index(whole), lanes
            else:
                with code.masked(code.index(rest)):
                    yield code.index(whole), width


@dataclass(frozen=True)
class Microkernel:
    dot: Dot
    lanes: int
    width: int  # of a panel
    depth: Depth

    @property
    def vector(self) -> Type:
        return Type(self.dot.sums, self.lanes)

    @property
    def word(self) -> int:
        return self.dot.sums.itemsize

    @property
    def row_bytes(self) -> int:
        """The bytes of a panel that one step reads."""
        return self.width * self.word

    @property
    def run_bytes(self) -> int:
        """The bytes of a panel that one run reads."""
        return self.depth.run_length * self.row_bytes

    def prefetcher(self, start: Reg, tiles: Reg, fewest: int = 4) -> Callable[[], None]:
        """Make `multiply`'s `fetch`, which spreads the next weights' prefetch over `tiles`.

        Weights mostly come from memory, and a tile that had to wait for them would be several
        times slower than the others. It keeps up if there are at least `fewest` tiles.
        """
        consumed = len(self.depth.steps) * self.row_bytes  # between two calls
        count, tiles = ceil_div(consumed, fewest * CACHE_LINE), tiles.at_least(fewest)
        address, stride = Variable(start), (tiles + (ceil_div(consumed, count) - 1)) // tiles

        def fetch() -> None:
            for _ in range(count):
                address.get().prefetch()
                address.set(address.get().plus(stride))

        return fetch

    def multiply(
        self,
        lines: Sequence[Reg],
        panel: Reg,
        columns: int,
        runs: tuple[Number, Number],
        *,
        is_tall: Reg | None = None,
        initial: Accumulators | None = None,
        fetch: Callable[[], None] | None = None,
    ) -> Accumulators:
        """Accumulate over a range of runs. Unless `is_tall`, the last row repeats the previous."""
        code = panel.code
        zero = code.constant(self.vector, 0)
        initial = initial or [[zero] * ceil_div(columns, self.lanes)] * len(lines)
        sums = [[*map(Variable, row)] for row in initial]
        if is_tall is None or len(lines) == 1:
            self._accumulate(sums, lines, panel, runs, fetch)
        else:
            with code.either(is_tall) as otherwise:
                self._accumulate(sums, lines, panel, runs, fetch)
                otherwise()
                self._accumulate(sums[:-1], lines[:-1], panel, runs, fetch)
                for last, before in zip(sums[-1], sums[-2], strict=True):
                    last.set(before.get())
        return [[total.get() for total in row] for row in sums]

    def _accumulate(
        self,
        sums: list[list[Variable]],
        lines: Sequence[Reg],
        panel: Reg,
        runs: tuple[Number, Number],
        fetch: Callable[[], None] | None,
    ) -> None:
        code, depth, row_bytes = panel.code, self.depth, self.row_bytes
        for run in code.loop(*runs):
            starts = [locate([line], run, depth.runs)[0] for line in lines]
            for turn in code.repeat(depth.run.size):
                a = [depth.run.advance([start], turn)[0] for start in starts]
                b = panel.plus(run * self.run_bytes).plus(turn * (len(depth.steps) * row_bytes))
                if fetch:
                    fetch()
                for index, offset in enumerate(depth.steps):
                    self._step(sums, [line.plus(offset) for line in a], b.plus(index * row_bytes))

    def _step(self, sums: list[list[Variable]], a: Sequence[Reg], b: Reg) -> None:
        factors = [
            b.plus(v * self.lanes * self.word).load(self.vector) for v in range(len(sums[0]))
        ]
        for address, row in zip(a, sums, strict=True):
            word = address.gather(self.vector, 0)
            for factor, total in zip(factors, row, strict=True):
                total.set(self.dot.emit(word, factor, total.get()))
        b.code.fence()  # or LLVM would load the next step early, into registers that are not there

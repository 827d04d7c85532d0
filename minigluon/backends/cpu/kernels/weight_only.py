"""Micro-kernels for floats times weights of 8 or 4 bits, which they widen in registers.

With few rows a GEMM only streams its weights, so its speed is that of memory, or of the three
instructions for each vector of weights. A panel is a sequence of runs, each for some of the depth:

| Bits | A run |
|---|---|
| 8 | a row of bytes for each step |
| 4 | a row of words for each 8 steps, the first in the lowest bits; then a row of scales |

A scale is a float32 whose lowest four bits have been replaced by the zero point.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from minigluon.backends.cpu.kernels.builder import Number, Reg, Type, Variable
from minigluon.backends.cpu.kernels.kernel import CACHE_LINE, OPEN, Axis
from minigluon.backends.cpu.kernels.microkernel import Depth, Microkernel
from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.compiler.view import View
from minigluon.core.types import FLOAT32, INT8, INT32, UINT32, ceil_div

NIBBLES = 8  # in a word
# Masking a number out of its word saves a shift. Only the last, which has the sign, is shifted.
PLACE_VALUES = (*(16**k for k in range(NIBBLES - 1)), 1)
BYTE_RUN = 8  # steps
_CHAINS = 6  # of dependent multiply-adds: enough to hide their latency, and to leave registers
_AHEAD = 4096  # bytes. The CPU's own prefetcher stops at the end of a page

Sums = list[list[Variable]]


def _total(parts: Sequence[Reg]) -> Reg:
    return functools.reduce(Reg.__add__, parts)


@dataclass(frozen=True)
class _Widening(Microkernel):
    def prefetcher(self, start: Reg, tiles: Reg, fewest: int = 4) -> Callable[[], None]:
        """It prefetches its own stream of weights instead."""
        return lambda: None

    def _run_at(self, panel: Reg, run: Reg) -> Reg:
        start = panel.plus(run * self.run_bytes)
        for offset in range(0, self.run_bytes, CACHE_LINE):
            start.plus(_AHEAD + offset).prefetch()
        return start

    def _new_chains(self, sums: Sums, zero: Reg) -> list[Sums]:
        """Sets of accumulators for the steps to take turns with. A small tile needs several."""
        count = ceil_div(_CHAINS, len(sums) * len(sums[0]))
        return [[[Variable(zero) for _ in row] for row in sums] for _ in range(count)]

    def _multiply_add(self, sums: Sums, a: Sequence[Reg], factors: Sequence[Reg]) -> None:
        for address, row in zip(a, sums, strict=True):
            number = address.gather(self.vector, 0)
            for factor, total in zip(factors, row, strict=True):
                total.set(number.multiply_add(factor, total.get()))
        a[0].code.fence()


@dataclass(frozen=True)
class ByteMicrokernel(_Widening):
    """The scales are left to the epilogue."""

    @property
    def run_bytes(self) -> int:
        return BYTE_RUN * self.width

    def _accumulate(
        self,
        sums: Sums,
        lines: Sequence[Reg],
        panel: Reg,
        runs: tuple[Number, Number],
        fetch: Callable[[], None] | None,
    ) -> None:
        code, kind = panel.code, Type(INT8, self.lanes)
        chains = [sums, *self._new_chains(sums, code.constant(self.vector, 0))[1:]]
        for run in code.loop(*runs):
            a, b = [line.plus(run * (BYTE_RUN * WORD)) for line in lines], self._run_at(panel, run)
            for step in range(BYTE_RUN):
                places = (b.plus(step * self.width + v * self.lanes) for v in range(len(sums[0])))
                factors = [place.load(kind).to(INT32).to(FLOAT32) for place in places]
                self._multiply_add(
                    chains[step % len(chains)], [x.plus(step * WORD) for x in a], factors
                )
        for row, totals in enumerate(sums):
            for v, total in enumerate(totals):
                total.set(_total([chain[row][v].get() for chain in chains]))


@dataclass(frozen=True)
class NibbleMicrokernel(_Widening):
    """A run is a group of weights with one scale: Σ x (q - zero) scale = (Σ x q - zero Σ x) scale.

    A row of `a` has each group's numbers divided by `PLACE_VALUES`, and then their plain sum.
    """

    @property
    def run_bytes(self) -> int:
        return (self.depth.run_length // NIBBLES + 1) * self.width * WORD

    def _accumulate(
        self,
        sums: Sums,
        lines: Sequence[Reg],
        panel: Reg,
        runs: tuple[Number, Number],
        fetch: Callable[[], None] | None,
    ) -> None:
        code, group, row_bytes = panel.code, self.depth.run_length, self.width * WORD
        words, vectors = Type(INT32, self.lanes), range(len(sums[0]))
        # The totals wait in memory, since a tile's partial sums fill the registers.
        waiting = [[code.stack(self.vector) for _ in row] for row in sums]
        for row, places in zip(sums, waiting, strict=True):
            for total, place in zip(row, places, strict=True):
                place.store(total.get())
        for run in code.loop(*runs):
            starts = [line.plus(run * ((group + 1) * WORD)) for line in lines]
            b = self._run_at(panel, run)
            chains = self._new_chains(sums, code.constant(self.vector, 0))
            for word in code.loop(0, group // NIBBLES):
                a = [start.plus(word * (NIBBLES * WORD)) for start in starts]
                at = [b.plus(word * row_bytes).plus(v * self.lanes * WORD) for v in vectors]
                for k in range(NIBBLES):
                    factors = [_nibble(place.load(words), k).to(FLOAT32) for place in at]
                    self._multiply_add(
                        chains[k % len(chains)], [x.plus(k * WORD) for x in a], factors
                    )
            for v in vectors:
                both = b.plus(group // NIBBLES * row_bytes + v * self.lanes * WORD).load(words)
                zero, scale = (both & 15).to(FLOAT32), (both & -16).bits_as(FLOAT32)
                for line_number, start in enumerate(starts):
                    partial = _total([chain[line_number][v].get() for chain in chains])
                    partial = (-zero).multiply_add(
                        start.plus(group * WORD).gather(self.vector, 0), partial
                    )
                    place = waiting[line_number][v]
                    place.store(partial.multiply_add(scale, place.load(self.vector)))
        for row, places in zip(sums, waiting, strict=True):
            for total, place in zip(row, places, strict=True):
                total.set(place.load(self.vector))


def _nibble(words: Reg, k: int) -> Reg:
    """The k-th number of each word, times `PLACE_VALUES[k]`."""
    if k < NIBBLES - 1:
        return words & (15 << 4 * k)
    return (words.bits_as(UINT32) >> 4 * k).bits_as(INT32)


def widening_microkernel(target: Target, a: View, b: View) -> tuple[Microkernel, int]:
    """The micro-kernel and its steps, for panels of (panel, run, row, column)."""
    _, runs, rows, width = b.shape
    steps = rows if b.dtype == INT8 else (rows - 1) * NIBBLES
    depth = Depth(
        (Axis(OPEN, (steps * WORD,)),), Axis(1, (0,)), tuple(range(0, steps * WORD, WORD))
    )
    kind = ByteMicrokernel if b.dtype == INT8 else NibbleMicrokernel
    return kind(target.dot_for(a.dtype), target.lanes, width, depth), runs * steps

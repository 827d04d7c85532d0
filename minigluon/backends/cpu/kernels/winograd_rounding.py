"""Keeping Winograd's rounding from showing. Its error is relative to the largest value in a patch.

Outputs that cannot be told from that error are flushed to zero if the patch has several. True zeros
come in groups; one alone is small by chance, and a zero there would make `log(abs(y))` infinite.

A pixel whose outputs are all faint has its window looked at: a blank one gives exact zeros, and
one that is tiny beside its neighbours has the call repeated by the direct method.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from minigluon.backends.cpu.kernels.builder import Reg, Type, Variable
from minigluon.backends.cpu.kernels.kernel import Axis, strips
from minigluon.backends.cpu.kernels.target import WORD
from minigluon.core.types import BOOL, FLOAT32, INT32

# As shares of the 2-norm of a patch's sums in one column:
_NOISE = 2.0**-19  # the error of an output, nearly always
_FAINT = 2.0**-8

_FEWEST_ZEROS = 3  # in a patch of one panel; chance gives two in about one patch of 10,000
_WIDEST_RANGE = 2.0**11  # between the largest pixels of two windows in a patch


def sum_of_squares(vectors: Sequence[Reg]) -> Reg:
    first, *rest = vectors
    return functools.reduce(lambda total, x: x.multiply_add(x, total), rest, first * first)


def has_cancelled(given: Reg, made: Reg) -> Reg:
    """From sums of squares: whether a transform has left next to nothing, in all of its lanes."""
    return (made * _WIDEST_RANGE**2 <= given).all() & (given > 0).any()


class Rounding:
    """Follows one patch of one panel: `add` each of its sums, `watch` each output, then `flush`."""

    def __init__(self, zeros: Reg, lanes: int) -> None:
        code, self._lanes = zeros.code, lanes
        self._squares = Variable(zeros)
        self._least_square = Variable(code.constant(Type(FLOAT32, zeros.lanes), math.inf))
        self.has_faint_pixel = Variable(code.constant(Type(BOOL), 0))
        self._least, self._most = (Variable(code.constant(Type(FLOAT32), x)) for x in (math.inf, 0))

    @property
    def squares(self) -> Reg:
        """The sum of the sums' squares. If it is finite, so is each output."""
        return self._squares.get()

    def add(self, sums: Sequence[Reg]) -> None:
        self._squares.set(self.squares + sum_of_squares(sums))

    def watch(self, outputs: Reg) -> None:
        squared, first = outputs * outputs, range(min(self._lanes, outputs.lanes))
        is_faint = squared.shuffle(first) <= self.squares.shuffle(first) * _FAINT**2
        self.has_faint_pixel.set(self.has_faint_pixel.get() | is_faint.all())
        self._least_square.set(self._least_square.get().at_most(squared))

    def flush(self, slots: Callable[[], Iterable[Reg]]) -> None:
        """`slots` emits a loop over the addresses of the outputs that lie inside the image.

        Exact zeros are not counted: those of a blank window say nothing of its neighbours.
        """
        noise = self.squares * _NOISE**2
        code, kind = noise.code, noise.type
        with code.when((self._least_square.get() < noise).any()):
            counts = Variable(code.constant(Type(INT32, kind.lanes), 0))
            for slot in slots():
                outputs = slot.load(kind)
                is_noise = (outputs * outputs < noise) & outputs.differs(0)
                counts.set(counts.get() + is_noise.to(INT32))
            with code.when(counts.get().reduced("add") >= _FEWEST_ZEROS):
                for slot in slots():
                    outputs = slot.load(kind)
                    slot.store((outputs * outputs < noise).select(0, outputs))

    def is_blank(self, window: Reg, taps: Sequence[Axis], channels: int) -> Reg:
        """Find a window's largest magnitude, by comparing bits, and tell whether it is zero."""
        code, (down, across), lanes = window.code, taps, self._lanes
        largest = Variable(code.constant(Type(INT32, lanes), 0))
        for row in code.loop(0, down.size):
            for column in code.loop(0, across.size):
                pixel = window.plus(row * down.strides[0] + column * across.strides[0])
                for start, count in strips(code, channels, lanes):
                    bits = pixel.plus(start * WORD).load(Type(INT32, count)) & 0x7FFFFFFF
                    bits = bits.shuffle([lane % count for lane in range(lanes)])
                    largest.set(largest.get().at_least(bits))
        found = largest.get().reduced("smax")
        size, least = found.reinterpreted(Type(FLOAT32)), self._least.get()
        self._most.set(self._most.get().at_least(size))
        self._least.set((size > 0).select(least.at_most(size), least))
        return found.equals(0)

    @property
    def is_too_wide(self) -> Reg:
        """Whether one of those windows is far smaller than another, and yet not blank."""
        return self._least.get() * _WIDEST_RANGE < self._most.get()

"""The elementwise kernel: a pointwise program over strided arrays, then perhaps a reduction.

With the right views it is also a copy, a transpose, pooling or a depthwise convolution.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from minigluon.backends.cpu.kernels import epilogue
from minigluon.backends.cpu.kernels.builder import Builder, Reg, Type, Variable, joined
from minigluon.backends.cpu.kernels.epilogue import emit_program
from minigluon.backends.cpu.kernels.kernel import (
    CACHE_LINE,
    OPEN,
    Axis,
    Call,
    flattened,
    locate,
    merged,
    open_kernel,
    strips,
    strips_between,
)
from minigluon.backends.cpu.kernels.target import Target
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.op import AnyOp
from minigluon.core.sizes import is_static, same, surely_at_most, typical
from minigluon.core.types import UINT8, DType, ceil_div

_TOO_FEW_LANES = 4
_SMALLEST_TASK = 512  # elements; below this, locating a task costs more than doing it
_BLOCK = 4096  # elements of a long axis in one task
JAM = 4  # results of a reduction that are computed side by side
LONGEST_RUN = 32  # terms that are added one after another


class _Totals:
    """Reductions in each lane. A long sum is put aside after each run, so it keeps its digits."""

    def __init__(self, neutral: Reg, count: int, combine: AnyOp, is_long_sum: bool) -> None:
        self._totals, self._combine = [Variable(neutral) for _ in range(count)], combine
        self._asides = [Variable(neutral) for _ in range(count * is_long_sum)]
        self._steps = Variable(neutral.code.index(0))

    def add(self, *terms: Reg) -> None:
        code = terms[0].code
        for total, term in zip(self._totals, terms, strict=True):
            old = total.get()
            new = epilogue.emit(self._combine, old.dtype, old, term)
            total.set(code.mask(new.type).select(new, old) if code.is_masked else new)
        if self._asides:
            self._steps.set(self._steps.get() + 1)
            with code.when((self._steps.get() & LONGEST_RUN - 1).equals(0)):
                code.fence()  # or LLVM would do this for every term, to save the branch
                for total, aside in zip(self._totals, self._asides, strict=True):
                    epilogue.put_aside(total, aside)

    def get(self, number: int = 0) -> Reg:
        total = self._totals[number].get()
        return self._asides[number].get() + total if self._asides else total


@dataclass(frozen=True)
class ElementwiseKernel:
    """A loop nest over `grid`, `outer`, `vector` in strips of `width` lanes, and `inner`.

    The arrays are the inputs, then the outputs. A task is one cell of `grid` and one block of the
    open axis, if there is one. With `combine`, the last output is reduced over `inner`, and with
    `across` over `vector` too, which is then the innermost loop. If it `accumulates`, the result is
    added to what the output holds. Several steps along `jammed` share one pass over `inner`, and
    the loads of the inputs that do not change along it.
    """

    body: PointwiseProgram
    grid: tuple[Axis, ...]
    outer: tuple[Axis, ...]
    vector: Axis
    inner: tuple[Axis, ...]
    width: int
    lanes: int  # of one register, in which a varying `vector` ends
    combine: AnyOp | None = None
    across: bool = False
    is_long_sum: bool = False
    accumulates: bool = False
    jammed: Axis | None = None

    def generate(self) -> Builder:
        code, tasks, addresses, sizes = open_kernel(self, len(self.vector.strides), 4)
        cells, length, block_length, part_stride = sizes
        has_blocks = any(axis.size == OPEN for axis in (*self.outer, self.vector, *self.inner))
        for task in tasks:
            block, cell = divmod(task, cells) if has_blocks else (code.index(0), task)
            start = block * block_length
            span = start, (start + block_length).at_most(length)
            origin = locate(addresses, cell, self.grid)
            origin[-1] = origin[-1].plus(block * part_stride)
            for here in _nest(code, origin, self.outer, span):
                if self.across:
                    self._reduce_across(code, here, span)
                elif self.jammed:
                    self._along_jammed(code, here, span, self.jammed)
                else:
                    self._along_strips(code, here, span)
        return code

    def _along_strips(self, code: Builder, origin: list[Reg], span: tuple[Reg, Reg]) -> None:
        for strip, lanes in self._strips(code, origin, span):
            if self._interleaves and not code.is_masked:
                self._interleave(strip, lanes)
                continue
            total = self._neutral(code, lanes) if self.combine else None
            if total is not None and self.accumulates:
                total.add(strip[-1].gather(Type(self._last_dtype, lanes), self.vector.strides[-1]))
            for here in _nest(code, strip, self.inner, span):
                self._element(here, lanes, total)
            if total is not None:
                strip[-1].scatter(total.get(), self.vector.strides[-1])

    def _along_jammed(
        self, code: Builder, origin: list[Reg], span: tuple[Reg, Reg], axis: Axis
    ) -> None:
        """The addresses of all steps stand in one list. Steps beyond the end repeat the last."""
        vector, *inner = (Axis(x.size, x.strides * JAM) for x in (self.vector, *self.inner))
        count, last = len(origin), code.index(axis.size - 1)
        for first in code.loop(0, axis.size, JAM):
            starts = [
                x for n in range(JAM) for x in axis.advance(origin, (first + n).at_most(last))
            ]
            for strip, lanes in replace(self, vector=vector)._strips(code, starts, span):
                totals = self._neutral(code, lanes, JAM)
                for here in _nest(code, strip, inner, span):
                    rows = (
                        [here[n * count * (x != 0) + i] for i, x in enumerate(axis.strides)]
                        for n in range(JAM)
                    )
                    totals.add(*[self._results(row, lanes)[0] for row in rows])
                for n, result in enumerate(strip[count - 1 :: count]):
                    result.scatter(totals.get(n), vector.strides[-1])

    @property
    def _interleaves(self) -> bool:
        """Whether a short `inner` fills the gaps between the lanes of the only output."""
        if self.combine or len(self.body.outputs) > 1 or len(self.inner) != 1:
            return False
        (size, strides), step = self.inner[0], self._last_dtype.itemsize
        is_dense = (strides[-1], self.vector.strides[-1]) == (step, size * step)
        return is_dense and isinstance(size, int) and 0 < size <= _TOO_FEW_LANES

    def _interleave(self, strip: list[Reg], lanes: int) -> None:
        (axis,) = self.inner
        parts = [self._results(axis.advance(strip, n), lanes)[0] for n in range(axis.size)]
        order = [n * lanes + lane for lane in range(lanes) for n in range(axis.size)]
        strip[-1].scatter(joined(parts).shuffle(order), axis.strides[-1])

    def _reduce_across(self, code: Builder, origin: list[Reg], span: tuple[Reg, Reg]) -> None:
        totals = {lanes: self._neutral(code, lanes) for lanes in self._widths()}
        for row in _nest(code, origin, self.inner, span):
            for here, lanes in self._strips(code, row, span):
                self._element(here, lanes, totals[lanes])
        pieces, result = [total.get() for total in totals.values()], self._neutral(code, 1).get()
        while pieces:  # fold each vector in half until one lane is left
            piece = pieces.pop()
            half = piece.lanes // 2
            if piece.lanes % 2:
                result = self._combined(result, piece.shuffle([piece.lanes - 1]))
            if half:
                halves = piece.shuffle(range(half)), piece.shuffle(range(half, 2 * half))
                pieces.append(self._combined(*halves))
        origin[-1].scatter(result, 0)

    def _results(self, here: list[Reg], lanes: int) -> list[Reg]:
        loads = zip(here, self.vector.strides, self.body.inputs, strict=False)
        return emit_program(
            self.body, [at.gather(Type(kind, lanes), step) for at, step, kind in loads]
        )

    def _element(self, here: list[Reg], lanes: int, total: _Totals | None) -> None:
        arrays = list(zip(here, self.vector.strides, strict=True))
        results = self._results(here, lanes)
        if total is not None:
            total.add(results.pop())
        for (at, step), result in zip(arrays[len(self.body.inputs) :], results, strict=False):
            at.scatter(result, step)

    def _widths(self) -> list[int]:
        if self.vector.size == OPEN or not isinstance(self.vector.size, int):
            return [self.width, self.lanes]
        whole, rest = divmod(self.vector.size, self.width)
        return [self.width] * bool(whole) + [rest] * bool(rest)

    def _strips(
        self, code: Builder, origin: list[Reg], span: tuple[Reg, Reg]
    ) -> Iterator[tuple[list[Reg], int]]:
        """Yield each strip's addresses and lanes."""
        size = self.vector.size
        if size != OPEN and isinstance(size, int):
            own = strips(code, size, self.width)
        else:
            ends = span if size == OPEN else (code.index(0), code.index(size))
            own = strips_between(*ends, self.width, self.lanes)
        for offset, lanes in own:
            yield self.vector.advance(origin, offset), lanes

    def _combined(self, a: Reg, b: Reg) -> Reg:
        assert self.combine is not None
        return epilogue.emit(self.combine, a.dtype, a, b)

    @property
    def _last_dtype(self) -> DType:
        dtypes = (*self.body.inputs, *(each.dtype for each in self.body.instructions))
        return dtypes[self.body.outputs[-1]]

    def _neutral(self, code: Builder, lanes: int, count: int = 1) -> _Totals:
        assert self.combine is not None
        dtype = self._last_dtype
        neutral = code.constant(Type(dtype, lanes), epilogue.neutral_value(self.combine, dtype))
        return _Totals(neutral, count, self.combine, self.is_long_sum)


def _nest(
    code: Builder, origin: list[Reg], axes: Sequence[Axis], span: tuple[Reg, Reg]
) -> Iterator[list[Reg]]:
    if not axes:
        yield origin
        return
    size = axes[0].size
    for position in code.loop(*span) if size == OPEN else code.repeat(size, 3 if axes[1:] else 2):
        yield from _nest(code, axes[0].advance(origin, position), axes[1:], span)


def loops_over(views: Sequence[View], leader: View) -> list[Axis]:
    """The axes that `views` share, in the order in which `leader` lies in memory."""
    order = leader.order
    order = [axis for axis in range(len(leader.shape)) if axis not in order] + order
    axes = [Axis(leader.shape[i], tuple(view.strides[i] for view in views)) for i in order]
    return merged(axes) or [Axis(1, tuple(view.dtype.itemsize for view in views))]


def split_off_outer(axes: list[Axis], elements: int) -> tuple[list[Axis], list[Axis]]:
    """Split axes into a grid of tasks, and enough loops in each task to be worth locating."""
    outer: list[Axis] = []
    while len(axes) > 1 and typical(elements) < _SMALLEST_TASK:
        outer.insert(0, axes.pop())
        elements *= outer[0].size
    return axes, outer


def work_of(body: PointwiseProgram, elements: int) -> int:
    return elements * (len(body.inputs) + len(body.outputs) + len(body.instructions)) // 4


def plan_elementwise(
    target: Target, body: PointwiseProgram, inputs: Sequence[View], outputs: Sequence[View]
) -> Call:
    """Plan `outputs = body(inputs)`, with the inputs broadcast."""
    shape = outputs[0].shape
    views = [*(view.broadcast_to(shape) for view in inputs), *outputs]
    *axes, vector = loops_over(views, outputs[0])
    inner: list[Axis] = []
    is_narrow = surely_at_most(vector.size, _TOO_FEW_LANES)
    if is_narrow and len(body.instructions) < _TOO_FEW_LANES:  # gathering would cost more
        steps = zip(vector.strides, views, strict=True)
        is_narrow = not all(same(step, 0) or same(step, x.dtype.itemsize) for step, x in steps)
    if is_narrow and axes and not surely_at_most(axes[-1].size, 2 * target.lanes - 1):
        inner, vector = [vector], axes.pop()  # as when an image's three colours move last
    for index, view in enumerate(views):
        # In a transpose, a strip gathers from many cache lines; use them up before moving on.
        dense = [n for n, axis in enumerate(axes) if same(axis.strides[index], view.dtype.itemsize)]
        if abs(typical(vector.strides[index])) >= CACHE_LINE and dense and not inner:
            inner = [axes.pop(dense[0])]
    length = block = vector.size
    blocks = 1
    if not surely_at_most(length, _BLOCK) or not (axes or inner):
        vector, block = vector.opened(), _BLOCK // 64 if inner else _BLOCK
        blocks = ceil_div(length, block)
    in_block = block if is_static(length) else min(typical((block, length)))
    grid, outer = split_off_outer(axes, in_block * math.prod(axis.size for axis in inner))
    cells = math.prod(axis.size for axis in grid)
    kernel = ElementwiseKernel(
        body, flattened(grid), tuple(outer), vector, tuple(inner), 2 * target.lanes, target.lanes
    )
    work = work_of(body, outputs[0].size)
    return Call(kernel, views, (cells, length, block, 0), cells * blocks, work, is_elementwise=True)


@dataclass(frozen=True)
class ClearingKernel:
    """Fills its one array with zeros. A task is a block of bytes."""

    def generate(self) -> Builder:
        code, _, (address,), (size,) = open_kernel(self, 1, 1)
        start, stop = ((task * _BLOCK).at_most(size) for task in code.parameters[2:4])
        for first, lanes in strips_between(start, stop, CACHE_LINE, 1):
            address.plus(first).store(code.constant(Type(UINT8, lanes), 0))
        return code


def plan_clearing(view: View) -> Call:
    size = view.buffer.size
    return Call(ClearingKernel(), [view], (size,), ceil_div(size, _BLOCK), size // 16)

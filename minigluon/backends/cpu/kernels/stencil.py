"""The stencil kernel, for depthwise convolution and pooling: short reductions within each lane.

    outputs = epilogue(combine over the taps of prologue(inputs), ...)

It works on several neighbouring pixels at once. All their offsets are known while the code is
written, so whatever two of them have in common, a weight or an overlapping input, is loaded once.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from minigluon.backends.cpu.kernels.builder import Builder, Number, Reg, Type
from minigluon.backends.cpu.kernels.elementwise import loops_over
from minigluon.backends.cpu.kernels.epilogue import emit, emit_epilogue
from minigluon.backends.cpu.kernels.kernel import Axis, Call, flattened, locate, open_kernel, strips
from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.expressions import sample_of
from minigluon.core.op import AnyOp
from minigluon.core.sizes import is_static, same, surely_at_most, typical
from minigluon.core.types import FLOAT32, ceil_div
from minigluon.ops.elementwise import add, multiply

MOST_TAPS = 49
_MOST_PIXELS, _MOST_TERMS = 8, 200


@dataclass(frozen=True)
class StencilKernel:
    """A task is `line.size` pixels in one cell of the grid. The last ones of a line may overlap.

    The arrays are the prologue's inputs, the epilogue's other inputs, and its outputs.
    """

    prologue: PointwiseProgram
    combine: AnyOp
    epilogue: PointwiseProgram
    grid: tuple[Axis, ...]
    line: Axis
    vector: Axis
    window: tuple[Axis, ...]
    width: int
    may_be_short: bool  # whether a line may turn out to have fewer pixels than a task

    def generate(self) -> Builder:
        code, tasks, addresses, (parts, length) = open_kernel(self, len(self.vector.strides), 2)
        for task in tasks:
            if not self.may_be_short:
                self._emit_task(addresses, task, parts, length)
                continue
            with code.either(length >= self.line.size) as otherwise:
                self._emit_task(addresses, task, parts, length)
                otherwise()
                single = replace(self, line=Axis(1, self.line.strides))
                for pixel in code.loop(task * length, (task + 1) * length):
                    single._emit_task(addresses, pixel, length, length)
        return code

    def _emit_task(self, addresses: Sequence[Reg], task: Reg, parts: Reg, length: Reg) -> None:
        origin = self.locate(addresses, task, parts, length)
        for start, lanes in strips(task.code, self.vector.size, self.width):
            self.emit(origin, start, lanes)

    def _taps(self) -> Iterator[list[int]]:
        """Yield each tap's offset in every input of the prologue."""
        for tap in itertools.product(*(range(axis.size) for axis in self.window)):
            yield [
                sum(n * axis.strides[index] for n, axis in zip(tap, self.window, strict=True))
                for index in range(len(self.prologue.inputs))
            ]

    def locate(self, addresses: Sequence[Reg], task: Reg, parts: Reg, length: Number) -> list[Reg]:
        cell, part = divmod(task, parts)
        first = (part * self.line.size).at_most(length - self.line.size)
        return self.line.advance(locate(addresses, cell, self.grid), first)

    def emit(self, origin: list[Reg], start: Number, lanes: int) -> None:
        """Emit one strip of a task."""
        here = self.vector.advance(origin, start)
        places = [self.line.advance(here, pixel) for pixel in range(self.line.size)]
        for place in places if self.grid else ():  # the next line's memory can be on its way
            place[-1].plus(self.grid[-1].strides[-1]).prefetch()
        totals = self._reduce(here, lanes)
        emit_epilogue(self.epilogue, totals, places, self.vector, lanes, len(self.prologue.inputs))

    def _reduce(self, origin: list[Reg], lanes: int) -> list[Reg]:
        @functools.cache
        def load(index: int, offset: int) -> Reg:
            kind = Type(self.prologue.inputs[index], lanes)
            return origin[index].plus(offset).gather(kind, self.vector.strides[index])

        compute = functools.cache(emit)
        steps = self.line.strides[: len(self.prologue.inputs)]
        terms = [
            ([offset + pixel * step for offset, step in zip(tap, steps, strict=True)], pixel)
            for pixel in range(self.line.size)
            for tap in self._taps()
        ]
        # In the order of the image's memory, an element's uses follow each other.
        image = next((index for index, step in enumerate(steps) if step), 0)
        totals: dict[int, Reg] = {}
        for offsets, pixel in sorted(terms, key=lambda term: sample_of(term[0][image])):
            values = [load(index, offset) for index, offset in enumerate(offsets)]
            for op, operands, dtype in self.prologue.instructions:
                values.append(compute(op, dtype, *(values[index] for index in operands)))
            term = values[self.prologue.outputs[0]]
            if pixel not in totals:
                totals[pixel] = term
            elif self._is_dot_product:
                a, b = (
                    values[index].to(FLOAT32) for index in self.prologue.instructions[-1].operands
                )
                totals[pixel] = a.multiply_add(b, totals[pixel])
            else:
                totals[pixel] = emit(self.combine, term.dtype, totals[pixel], term)
        return [totals[pixel] for pixel in range(self.line.size)]

    @property
    def _is_dot_product(self) -> bool:
        last = [(each.op, each.dtype) for each in self.prologue.instructions[-1:]]
        return self.combine is add and last == [(multiply, FLOAT32)]


def stencil_over(
    target: Target,
    prologue: PointwiseProgram,
    combine: AnyOp,
    epilogue: PointwiseProgram,
    grid: Sequence[Axis],
    line: Axis,
    vector: Axis,
    reduced: Sequence[Axis],
) -> tuple[StencilKernel, int]:
    """The kernel for these axes, and the number of tasks in a line."""
    taps, length = math.prod(axis.size for axis in reduced), typical(line.size)
    # The length of the code for one pixel.
    terms = taps * max(1, len(prologue.instructions) - 2) + len(epilogue.instructions)
    parts = ceil_div(length, min(_MOST_PIXELS, max(1, _MOST_TERMS // terms)))
    pixels = Axis(ceil_div(length, parts), line.strides)
    width = target.lanes * WORD // min(WORD, epilogue.inputs[0].itemsize)
    may_be_short = not surely_at_most(pixels.size, line.size)
    kernel = StencilKernel(
        prologue,
        combine,
        epilogue,
        flattened(grid),
        pixels,
        vector,
        (*reduced,),
        width,
        may_be_short,
    )
    return kernel, ceil_div(line.size, pixels.size)


def plan_stencil(
    target: Target,
    prologue: PointwiseProgram,
    inputs: Sequence[View],
    combine: AnyOp,
    epilogue: PointwiseProgram,
    others: Sequence[View],
    leader: View,
) -> Call | None:
    """Plan a reduction as a stencil, or return None if it is not one.

    `others` are the epilogue's arrays, with size 1 on the reduced axes of `leader`.
    """
    views = [view.broadcast_to(leader.shape) for view in (*inputs, *others)]
    axes = loops_over(views, leader)
    reduced = [axis for axis in axes if same(axis.strides[-1], 0)]
    grid = [axis for axis in axes if not same(axis.strides[-1], 0)]
    taps = math.prod(axis.size for axis in reduced)
    if not is_static(taps) or taps > MOST_TAPS or len(prologue.outputs) > 1 or not grid:
        return None
    if same(axes[-1].strides[-1], 0) and axes[-1].size >= target.lanes:  # along whole vectors
        return None
    vector, line = grid.pop(), grid.pop() if grid else Axis(1, (0,) * len(views))
    kernel, parts = stencil_over(target, prologue, combine, epilogue, grid, line, vector, reduced)
    tasks = parts * math.prod(axis.size for axis in grid)
    return Call(kernel, views, (parts, line.size), tasks, leader.size // 6 + others[-1].size // 2)

"""The reduction kernel: a pointwise prologue, a sum or an extreme, and a pointwise epilogue.

The order of every sum follows from the sizes alone, so results repeat from run to run.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from minigluon.backends.cpu.kernels import epilogue
from minigluon.backends.cpu.kernels.builder import Reg, Type, Variable
from minigluon.backends.cpu.kernels.kernel import Axis
from minigluon.backends.cuda.kernels.kernel import (
    LANES,
    Code,
    Launch,
    Loops,
    Thread,
    Variant,
    Walk,
    axes_of,
    count_numbers,
    describe,
    elements,
    load,
    store,
    widened,
)
from minigluon.backends.cuda.kernels.pointwise import run_program
from minigluon.backends.cuda.nvidia import THREADS
from minigluon.compiler.fused_operands import Reduction
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.op import AnyOp
from minigluon.core.sizes import is_static, max_size, min_size, same, typical
from minigluon.core.types import ArrayType, DType, ceil_div

_MANY_BLOCKS = 1024  # fill the largest cards
_FAN_IN = 16  # totals that a thread combines in one phase
_SHORT = 32  # elements that one thread takes in about the time of a launch
_FEWEST = 8  # elements for a thread, in a reduction of several parts
_LONG = 1 << 14  # what a symbolic length is taken for, at least


@dataclass(frozen=True)
class ReductionKernel:
    """The arrays are the prologue's, then the epilogue's. The numbers start with two for the parts.

    A block makes `THREADS / depth` results, or vectors of them. Each has `depth` threads, which
    take turns along the `reduced` loops and then combine their totals in shared memory. Blocks
    take turns too if there are several parts, each with results of its own, a stride apart. With
    `across`, neighbouring threads and a vector's lanes lie along the reduced loops.
    """

    prologue: PointwiseProgram
    combine: AnyOp
    epilogue: PointwiseProgram
    kept: Loops
    reduced: Loops
    across: bool
    depth: int
    lanes: int

    def generate(self) -> Code:
        thread = Thread(len(self.kept[0]), 2 + count_numbers(self.kept + self.reduced))
        code, parts, part_stride = thread.code, next(thread.numbers), next(thread.numbers)
        kept, reduced = (Walk(loops, thread.numbers) for loops in (self.kept, self.reduced))
        width, lanes = THREADS // self.depth, 1 if self.across else self.lanes  # of the results
        part, tile = divmod(thread.block, (kept.size + (width * lanes - 1)) // (width * lanes))
        if self.across:
            column, row = divmod(thread.lane, self.depth)
        else:
            row, column = divmod(thread.lane, width)
        position, dtype = (tile * width + column) * lanes, self.epilogue.inputs[0]
        first = len(self.prologue.inputs) + len(self.prologue.outputs) - 1  # of the epilogue
        size = lanes * dtype.itemsize
        own = thread.shared.plus(thread.lane * size)

        def finish(total: Reg, is_last: bool) -> None:
            if not is_last:
                store(own, total, dtype.itemsize)
                return
            here = kept.locate(thread.addresses, position)
            here[-1] = here[-1].plus(part * part_stride)
            run_program(
                self.epilogue, [total], [*zip(here, kept.steps, strict=True)][first:], lanes
            )

        with code.when(position < kept.size):
            with code.when(thread.phase.equals(0)):
                origin = kept.locate(thread.addresses, position)
                turn = part * self.depth + row, parts * self.depth
                finish(self._total(origin, kept, reduced, turn, first), self.depth == 1)
            phase, rows = 0, self.depth
            while rows > 1:
                count = min(rows, _FAN_IN)
                phase, rows = phase + 1, rows // count
                gap = rows * size * (1 if self.across else width)
                with code.when(thread.phase.equals(phase) & (row < rows)):
                    places = (own.plus(n * gap) for n in range(count))
                    totals = [load(at, dtype, lanes, dtype.itemsize) for at in places]
                    finish(self._combined(*totals), rows == 1)
        return Code(code, phase + 1, THREADS * size * bool(phase))

    def _total(
        self, origin: list[Reg], kept: Walk, reduced: Walk, turn: tuple[Reg, Reg], arrays: int
    ) -> Reg:
        """Reduce one thread's share. Its `turn` is its number, and that of all who share."""
        code, dtype = origin[0].code, self.epilogue.inputs[0]
        steps, scale = (reduced.steps, self.lanes) if self.across else (kept.steps, 1)
        start = code.constant(Type(dtype, self.lanes), epilogue.neutral_value(self.combine, dtype))
        total = Variable(start)
        for position in code.loop(turn[0] * scale, reduced.size, turn[1] * scale):
            here = [*zip(reduced.locate(origin, position), steps, strict=True)]
            (value,) = run_program(self.prologue, [], here[:arrays], self.lanes)
            total.set(self._combined(total.get(), value))
        if not self.across:
            return total.get()
        return self._combined(*(total.get().shuffle([lane]) for lane in range(self.lanes)))

    def _combined(self, *totals: Reg) -> Reg:
        return functools.reduce(
            functools.partial(epilogue.emit, self.combine, totals[0].dtype), totals
        )


def _depth(count: int, length: int, across: bool) -> int:
    """Choose how many threads of a block share each of `count` results."""
    if across:
        wanted = length // (2 * LANES) if count < _MANY_BLOCKS else length // _SHORT
        return next(depth for depth in (THREADS, 32, 8, 1) if depth <= max(wanted, 1))
    if length <= _SHORT or count >= _MANY_BLOCKS * THREADS:
        return 1
    return THREADS if count <= LANES else 32 if length >= 4 * _SHORT else 8


def plan_reduction(own: Reduction) -> list[tuple[Launch, list[View]]]:
    """Plan a launch with its views, or two if few results have to keep the card busy."""
    views = [x.broadcast_to(own.leader.shape) for x in (*own.inputs, *own.stored)]
    order = [axis for axis in own.order if not same(own.leader.shape[axis], 1)]
    across = bool(order) and order[-1] in own.reduced
    count, length = own.outputs[0].size, elements(axes_of(views, own.reduced))
    usual = typical((count, length))
    depth = _depth(*usual, across)
    tiles = ceil_div(count, THREADS // depth * (1 if across else LANES))
    is_long = (length if is_static(length) else max(usual[1], _LONG)) > depth * _SHORT
    if not (is_long and typical(tiles) <= _MANY_BLOCKS // 4):
        return [_plan(own, views, across, depth, 1, 0)]

    parts = max_size(1, min_size(_MANY_BLOCKS // tiles, length // (depth * _FEWEST)))
    total = View.allocate(ArrayType(own.outputs[0].shape, own.leader.dtype), own.order)
    stride, identity = total.buffer.size, PointwiseProgram.identity(total.dtype)
    total.buffer.size *= parts
    first = own._replace(epilogue=identity, others=[], outputs=[total])
    partials = _with_front_axis(total, parts, stride)
    second = own._replace(
        prologue=identity,
        inputs=[partials],
        stored=[],
        leader=partials,
        order=[0, *(axis + 1 for axis in own.order)],
        reduced=(0,),
        others=[_with_front_axis(view, 1, 0) for view in own.others],
        outputs=[_with_front_axis(view, 1, 0) for view in own.outputs],
    )
    last = _plan(second, [partials], False, _depth(usual[0], max(typical(parts), 64), False), 1, 0)
    return [_plan(first, views, across, depth, parts, stride), last]


def _with_front_axis(view: View, size: int, stride: int) -> View:
    return replace(view, shape=(size, *view.shape), strides=(stride, *view.strides))


def _plan(
    own: Reduction, before: Sequence[View], across: bool, depth: int, parts: int, part_stride: int
) -> tuple[Launch, list[View]]:
    views = [*before, *own.others, *own.outputs]
    kept = axes_of(views, [axis for axis in own.order if axis not in own.reduced])
    reduced = axes_of(views, [axis for axis in own.order if axis in own.reduced])
    dtypes: list[DType] = [view.dtype for view in views]
    (outer, first), (inner, second) = describe(kept, dtypes), describe(reduced, dtypes)

    def variant(lanes: int) -> Variant:
        programs = own.prologue, own.combine, own.epilogue
        tiles = ceil_div(elements(kept), THREADS // depth * (1 if across else lanes))
        return Variant(
            ReductionKernel(*programs, outer, inner, across, depth, lanes), tiles * parts
        )

    launch = Launch(variant(1), (parts, part_stride, *first, *second))
    *others, vector = (*kept, *reduced) if across else (*reduced, *kept)
    of_parts = Axis(parts, (*[0] * (len(views) - 1), part_stride))
    return widened(launch, variant(LANES), vector, [*others, of_parts], dtypes), views

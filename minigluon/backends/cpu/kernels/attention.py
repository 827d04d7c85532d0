"""The kernel for attention and for its gradient; see `ScoreProgram`.

It takes one panel of queries at a time, and works on transposed scores, in scratch memory: keys are
rows and queries are lanes. So softmax needs no sum across lanes, the scores are a packed panel
already, and keys and values are read where they lie. Both lengths are left open. The last keys are
skipped if a mask hides them from the whole panel, as a causal one does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minigluon.backends.cpu.kernels import epilogue
from minigluon.backends.cpu.kernels.builder import Builder, Number, Reg, Type, Variable, joined
from minigluon.backends.cpu.kernels.kernel import (
    OPEN,
    SCRATCH_BYTES,
    Axis,
    Call,
    open_kernel,
    scratch_of,
    strips,
)
from minigluon.backends.cpu.kernels.microkernel import Depth, Microkernel
from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.compiler.passes.attention.program import BOUND_BITS, Mask, ScoreProgram, Stage
from minigluon.compiler.primitives import COMBINERS
from minigluon.compiler.view import View
from minigluon.core.sizes import same
from minigluon.core.types import BOOL, FLOAT32, INT32, ceil_div, rounded_up
from minigluon.ops.elementwise import maximum

_UNDERFLOW = -104  # the exponent below which a float32 is zero
_BOUND = 2.0**BOUND_BITS
_SCALAR = Type(FLOAT32)


class Layout(NamedTuple):
    """What is known of a matrix when the kernel is written."""

    features: int
    row_stride: int
    column_stride: int


@dataclass(frozen=True)
class _Matrix:
    address: Reg
    row_stride: Reg
    column_stride: Reg

    def at(self, row: Number, column: Number) -> Reg:
        return self.address.plus(self.row_stride * row + self.column_stride * column)


@dataclass(frozen=True)
class AttentionKernel:
    """The arrays are the inputs of `attention`, then its outputs. A task is one panel of queries,
    or all of them if an output sums over those; such an output must start as zeros.

    The sizes are those of the batch axes and the two lengths, then each array's strides.
    """

    target: Target
    program: ScoreProgram
    width: int  # of a panel
    batch_axes: int
    matrices: tuple[Layout, ...]
    follows_queries: tuple[bool, ...]  # for each of the other inputs

    def generate(self) -> Builder:
        count = len(self.matrices) + len(self.follows_queries) + len(self.program.sums_queries)
        rank, is_whole = self.batch_axes + 2, any(self.program.sums_queries)
        code, tasks, addresses, sizes = open_kernel(self, count, rank * (1 + count))
        (*batch, queries, keys), *strides = (
            sizes[n : n + rank] for n in range(0, len(sizes), rank)
        )
        panels = (queries + (self.width - 1)) // self.width
        for task in tasks:
            rest, own_panel = (task, task) if is_whole else divmod(task, panels)
            here = addresses
            for axis in reversed(range(self.batch_axes)):
                rest, step = divmod(rest, batch[axis])
                here = [at.plus(step * own[axis]) for at, own in zip(here, strides, strict=True)]
            arrays = [_Matrix(at, *own[-2:]) for at, own in zip(here, strides, strict=True)]
            for panel in code.loop(0, panels) if is_whole else [own_panel]:
                _Panel(self, arrays, panel * self.width, queries, keys).emit()
        return code


class _Panel:
    """Emits the work for the queries from `first` on. Lanes past the last query repeat it."""

    def __init__(
        self, kernel: AttentionKernel, arrays: list[_Matrix], first: Reg, queries: Reg, keys: Reg
    ) -> None:
        self._kernel, self._program, self._width = kernel, kernel.program, kernel.width
        self._arrays, self._first, self._keys, self._code = arrays, first, keys, keys.code
        self._count = (queries - first).at_most(kernel.width)
        self._features = scratch_of(keys.code)  # of the queries, for the product at hand
        self._slots = self._features.plus(_feature_bytes(kernel.matrices, kernel.width))
        self._per_query: dict[int, Reg] = {}
        self._per_key = self._program.per_key()

    def emit(self) -> None:
        mask, stages, seen = self._program.mask, self._program.stages(), self._keys
        if mask is None:
            for stage in stages:
                self._run(stage, seen)
        else:
            limit = Variable(self._keys_to_run(mask))
            with self._code.forever() as again:  # a second time with all keys, if the others count
                seen = limit.get()
                for stage in stages:
                    self._run(stage, seen)
                limit.set(self._keys)
                again((seen < self._keys) & ~self._hides_all(mask, stages[0]))
        last = stages[-1].loaded | stages[-1].stored
        for number, value in enumerate(self._program.body.outputs):
            mix = self._sum_queries if self._program.sums_queries[number] else self._sum_keys
            result = self._arrays[number - len(self._program.sums_queries)]
            mix(self._row(last[value], 0), 2 * self._program.products + number, result, seen)

    def _row(self, slot: int, key: Number) -> Reg:
        return self._slots.plus((self._keys * slot + key) * (self._width * WORD))

    # Skipping keys; `Mask` has the conditions

    def _keys_to_run(self, mask: Mask) -> Reg:
        program, visible = self._program, self._visible_keys(mask)
        # For each matrix that must be bounded, whether its rows are the queries.
        sides = dict(enumerate(program.sums_queries, 2 * program.products))
        for product in set(range(program.products)).intersection(mask.factors):
            sides |= {2 * product: True, 2 * product + 1: False}
        queries, hidden = (self._first, self._first + self._count), (visible, self._keys)
        count = Variable(visible)
        with self._code.when(visible < self._keys):
            for number, has_queries in sides.items():
                is_bounded = self._are_bounded(number, *(queries if has_queries else hidden))
                count.set(is_bounded.select(count.get(), self._keys))
        return count.get()

    def _visible_keys(self, mask: Mask) -> Reg:
        needed, count = self._program.closure([mask.value]), Variable(self._keys)
        self._prepare(needed)
        with self._code.forever() as carry_on:
            carry_on(count.get() > 1)
            test = self._compute(needed, count.get() - 1, {})[mask.value].to(BOOL)
            carry_on(~(test if mask.shows else ~test).any())
            count.set(count.get() - 1)
        return count.get()

    def _are_bounded(self, number: int, first: Reg, stop: Reg) -> Reg:
        """Check rows of a matrix. Magnitudes are compared as integers, where NaN is the largest."""
        (count, _, step), code = self._kernel.matrices[number], self._code
        width = self._kernel.target.lanes
        largest = Variable(code.constant(Type(INT32, width), 0))
        for row in code.loop(first, stop):
            for start, lanes in strips(code, count, width):
                strip = self._arrays[number].at(row, start).gather(Type(FLOAT32, lanes), step)
                wide = strip.shuffle([n % lanes for n in range(width)])
                largest.set(largest.get().at_least(abs(wide).bits_as(INT32)))
        return (largest.get().bits_as(FLOAT32) < _BOUND).all()

    def _hides_all(self, mask: Mask, first: Stage) -> Reg:
        """Check the values that are the same for all keys, once the stages have run."""

        def value(number: int) -> Reg:
            return self._value(number, {}).to(FLOAT32)

        assert first.reduction is not None
        holds = value(mask.fill) - value(first.reduction) < _UNDERFLOW
        for factor in set(mask.factors) - self._per_key:
            holds &= abs(value(factor)) < _BOUND
        for divisor in mask.divisors:
            holds &= abs(value(divisor)) > 1 / _BOUND
        return holds.all()

    # The program

    def _value(self, value: int, known: dict[int, Reg], key: Number = 0) -> Reg:
        """Return a value for one key. One that is the same for all is computed once."""
        known = known if value in self._per_key else self._per_query
        if value not in known:
            first = len(self._program.body.inputs)
            if value < first:
                known[value] = self._load(value, key)
            else:
                op, operands, dtype = self._program.body.instructions[value - first]
                known[value] = epilogue.emit(op, dtype, *(self._value(n, known) for n in operands))
        return known[value]

    def _load(self, value: int, key: Number) -> Reg:
        number, dtype, code = value - self._program.products, self._program.dtype(value), self._code
        matrix, kind = self._arrays[len(self._kernel.matrices) + number], Type(dtype, self._width)
        if not self._kernel.follows_queries[number]:
            return matrix.at(0, key).gather(kind, 0)
        lanes, size = code.stack(Type(FLOAT32, self._width), 2), dtype.itemsize
        for lane in code.loop(0, self._width):
            at = matrix.at(self._first + lane.at_most(self._count - 1), key)
            lanes.plus(lane * size).scatter(at.gather(Type(dtype, 1), size), size)
        return lanes.gather(kind, size)

    def _prepare(self, values: Sequence[int]) -> None:
        """Ahead of a loop over the keys, compute what is the same for all of them."""
        for value in values:
            for operand in self._program.operands(value):
                if operand not in self._per_key:
                    self._value(operand, {})

    def _compute(self, values: Sequence[int], key: Reg, known: dict[int, Reg]) -> dict[int, Reg]:
        for value in values:
            self._value(value, known, key)
        return known

    def _run(self, stage: Stage, keys: Reg) -> None:
        code, body = self._code, self._program.body
        for product, slot in stage.products.items():
            self._score(product, self._row(slot, 0), keys)
        self._prepare(stage.computed)
        if stage.reduction is not None:
            op, (term,), _ = body.instructions[stage.reduction - len(body.inputs)]
            neutral = epilogue.neutral_value(COMBINERS[op], FLOAT32)
            total = Variable(code.constant(Type(FLOAT32, self._width), neutral))
        for key in code.loop(0, keys) if stage.computed or stage.reduction else ():
            known = {}
            for value, slot in stage.loaded.items():
                dtype = self._program.dtype(value)
                known[value] = self._row(slot, key).gather(Type(dtype, self._width), dtype.itemsize)
            self._compute(stage.computed, key, known)
            for value, slot in stage.stored.items():
                self._row(slot, key).scatter(known[value], known[value].dtype.itemsize)
            if stage.reduction is not None:  # a NaN that the maximum misses spreads through the sum
                combine = Reg.at_least if COMBINERS[op] is maximum else Reg.__add__
                total.set(combine(total.get(), known[term].to(FLOAT32)))
        if stage.reduction is not None:
            self._per_query[stage.reduction] = total.get()

    # The products

    def _tile(self, width: int, depth: Depth) -> tuple[Microkernel, int]:
        target = self._kernel.target
        return Microkernel(target.dot_for(FLOAT32), target.lanes, width, depth), target.most_rows(
            width
        )

    def _multiply(
        self, a: _Matrix, rows: Reg, depth: Depth, runs: Number, panel: Reg, result: Reg
    ) -> None:
        """Emit `result = a · panel`. A tile that hangs over the end repeats the last row."""
        tile, height = self._tile(self._width, depth)
        for top in rows.code.loop(0, rows, height):
            own = [(top + offset).at_most(rows - 1) for offset in range(height)]
            sums = tile.multiply([a.at(row, 0) for row in own], panel, self._width, (0, runs))
            for row, vectors in zip(own, sums, strict=True):
                for index, vector in enumerate(vectors):
                    result.plus((row * self._width + index * tile.lanes) * WORD).store(vector)

    def _feature(self, feature: Reg, lane: Reg) -> Reg:
        return self._features.plus((feature * self._width + lane) * WORD)

    def _score(self, product: int, scores: Reg, keys: Reg) -> None:
        count, _, step = self._kernel.matrices[2 * product + 1]
        for lane in self._code.loop(0, self._width):
            query = self._first + lane.at_most(self._count - 1)
            for feature in self._code.loop(0, count):
                element = self._arrays[2 * product].at(query, feature).load(_SCALAR)
                self._feature(feature, lane).store(element)
        depth, others = Depth.over([Axis(count, (step,))]), self._arrays[2 * product + 1]
        self._multiply(others, keys, depth, count // depth.run_length, self._features, scores)

    def _sum_keys(self, scores: Reg, number: int, result: _Matrix, keys: Reg) -> None:
        (count, step, _), matrix = self._kernel.matrices[number], self._arrays[number]
        turned = _Matrix(matrix.address, matrix.column_stride, matrix.row_stride)
        self._multiply(turned, self._code.index(count), _open(step), keys, scores, self._features)
        for lane in self._code.loop(0, self._count):
            for feature in self._code.loop(0, count):
                element = self._feature(feature, lane).load(_SCALAR)
                result.at(self._first + lane, feature).store(element)

    def _sum_queries(self, scores: Reg, number: int, result: _Matrix, keys: Reg) -> None:
        """Add this panel's share to each key's row, a strip of features at a time."""
        (count, _, step), code = self._kernel.matrices[number], self._code
        width = self._kernel.target.panel_width(count)
        tile, height = self._tile(width, _open(WORD))
        for start, lanes in strips(code, count, width):
            kind = Type(FLOAT32, lanes)
            for lane in code.loop(0, self._count):
                row = self._arrays[number].at(self._first + lane, start).gather(kind, step)
                wide = row.shuffle([n % lanes for n in range(width)])
                self._features.plus(lane * (width * WORD)).store(wide)
            for top in code.loop(0, keys, height):
                own = [(top + offset).at_most(keys - 1) for offset in range(height)]
                lines = [scores.plus(key * (self._width * WORD)) for key in own]
                sums = tile.multiply(lines, self._features, lanes, (0, self._count))
                places = [result.at(key, start) for key in own]
                pairs = zip(places, sums, strict=True)
                totals = [at.load(kind) + joined(x).shuffle(range(lanes)) for at, x in pairs]
                for at, total in zip(places, totals, strict=True):
                    at.store(total)


def _open(stride: int) -> Depth:
    return Depth(runs=(Axis(OPEN, (stride,)),), run=Axis(1, (0,)), steps=(0,))


def _feature_bytes(matrices: Sequence[Layout], width: int) -> int:
    return rounded_up(max(each.features for each in matrices), 64) * width * WORD


def panel_width(target: Target, rows: int, features: int) -> int:
    """Choose the widest panel for which scratch holds so many rows of scores, or return 0."""
    widths = (target.lanes * vectors for vectors in (target.tile_vectors, 1))
    room = rows + rounded_up(features, 64)
    return next((width for width in widths if room * width * WORD <= SCRATCH_BYTES), 0)


def plan_attention(
    target: Target, inputs: Sequence[View], outputs: Sequence[View], program: ScoreProgram
) -> Call:
    """Plan the kernel. An output that sums over the queries must have dense rows."""
    count = 2 * program.products + len(outputs)
    shape = (*inputs[0].shape[:-1], inputs[1].shape[-2])
    others = [view.broadcast_to(shape) for view in inputs[count:]]
    views = [*inputs[:count], *others, *outputs]
    matrices = tuple(Layout(view.shape[-1], *view.strides[-2:]) for view in inputs[:count])
    features = [each.features for each in matrices]
    width = panel_width(target, shape[-1] * program.slots(), max(features))
    follows_queries = tuple(not same(view.strides[-2], 0) for view in others)
    kernel = AttentionKernel(target, program, width, len(shape) - 2, matrices, follows_queries)
    sizes = [*shape, *(stride for view in views for stride in view.strides)]
    tasks = math.prod(shape[:-2]) * (1 if any(program.sums_queries) else ceil_div(shape[-2], width))
    work = math.prod(shape) * (sum(features[program.products :]) + 32) // (2 * target.lanes)
    return Call(kernel, views, sizes, tasks, work)

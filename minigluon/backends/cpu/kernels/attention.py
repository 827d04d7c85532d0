"""The kernel for attention:  after(softmax(before(queries · keysᵀ))) · values

A task is one panel of queries. It works on transposed scores, in scratch memory: keys are rows and
queries are lanes. So softmax needs no sum across lanes, the weights are a packed panel already,
and keys and values are read where they lie. Both lengths are left open.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from minigluon.backends.cpu.kernels import vector_math
from minigluon.backends.cpu.kernels.builder import Builder, Number, Reg, Type, Variable
from minigluon.backends.cpu.kernels.epilogue import emit_program
from minigluon.backends.cpu.kernels.kernel import (
    OPEN,
    SCRATCH_BYTES,
    Axis,
    Call,
    open_kernel,
    scratch_of,
)
from minigluon.backends.cpu.kernels.microkernel import Depth, Microkernel
from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.sizes import same
from minigluon.core.types import FLOAT32, ceil_div

_QUERIES, _KEYS, _VALUES, _OUTPUT, _OPERANDS = range(5)


@dataclass(frozen=True)
class _Matrix:
    address: Reg
    row_stride: Reg
    column_stride: Reg

    def at(self, row: Number, column: Number) -> Reg:
        return self.address.plus(self.row_stride * row + self.column_stride * column)


@dataclass(frozen=True)
class AttentionKernel:
    """The arrays are queries, keys, values, the output, and the other inputs of both programs.

    The sizes are those of the batch axes and the two lengths, then each array's strides.
    """

    target: Target
    before: PointwiseProgram
    after: PointwiseProgram
    batch_axes: int
    key_features: Axis
    value_features: int
    value_stride: int  # from one key to the next
    follows_queries: tuple[bool, ...]  # for each of the other inputs

    @property
    def width(self) -> int:
        return self.target.lanes * self.target.tile_vectors

    def generate(self) -> Builder:
        count, rank = _OPERANDS + len(self.follows_queries), self.batch_axes + 2
        code, tasks, addresses, sizes = open_kernel(self, count, rank * (1 + count))
        (*batch, queries, keys), *strides = (
            sizes[n : n + rank] for n in range(0, len(sizes), rank)
        )
        for task in tasks:
            rest, panel = divmod(task, (queries + (self.width - 1)) // self.width)
            here = addresses
            for axis in reversed(range(self.batch_axes)):
                rest, step = divmod(rest, batch[axis])
                here = [at.plus(step * own[axis]) for at, own in zip(here, strides, strict=True)]
            matrices = [_Matrix(at, *own[-2:]) for at, own in zip(here, strides, strict=True)]
            self._panel(code, matrices, panel * self.width, queries, keys)
        return code

    def _panel(
        self, code: Builder, arrays: list[_Matrix], first: Reg, queries: Reg, keys: Reg
    ) -> None:
        row_bytes, scalar = self.width * WORD, Type(FLOAT32)
        features = scratch_of(code)  # the queries, and later the result, transposed
        scores = features.plus(max(self.key_features.size, self.value_features) * row_bytes)
        for lane in code.loop(0, self.width):
            query = (first + lane).at_most(queries - 1)
            for feature in code.loop(0, self.key_features.size):
                element = arrays[_QUERIES].at(query, feature).load(scalar)
                features.plus(feature * row_bytes + lane * WORD).store(element)

        depth = Depth.over([self.key_features])
        runs = self.key_features.size // depth.run_length
        self._multiply(arrays[_KEYS], keys, depth, runs, features, scores)
        self._softmax(scores, keys, arrays[_OPERANDS:], first, queries)
        values = arrays[_VALUES]
        depth = Depth(runs=(Axis(OPEN, (self.value_stride,)),), run=Axis(1, (0,)), steps=(0,))
        by_feature = _Matrix(values.address, values.column_stride, values.row_stride)
        self._multiply(by_feature, code.index(self.value_features), depth, keys, scores, features)

        for lane in code.loop(0, (queries - first).at_most(self.width)):
            for feature in code.loop(0, self.value_features):
                element = features.plus(feature * row_bytes + lane * WORD).load(scalar)
                arrays[_OUTPUT].at(first + lane, feature).store(element)

    def _multiply(
        self, a: _Matrix, rows: Reg, depth: Depth, runs: Number, panel: Reg, result: Reg
    ) -> None:
        """Emit `result = a · panel`. A tile that hangs over the end repeats the last row."""
        lanes, height = self.target.lanes, self.target.tile_rows
        tile = Microkernel(self.target.dot_for(FLOAT32), lanes, self.width, depth)
        for top in rows.code.loop(0, rows, height):
            own = [(top + offset).at_most(rows - 1) for offset in range(height)]
            sums = tile.multiply([a.at(row, 0) for row in own], panel, self.width, (0, runs))
            for row, vectors in zip(own, sums, strict=True):
                for index, vector in enumerate(vectors):
                    result.plus((row * self.width + index * lanes) * WORD).store(vector)

    def _softmax(
        self, scores: Reg, keys: Reg, operands: list[_Matrix], first: Reg, queries: Reg
    ) -> None:
        code, kind = scores.code, Type(FLOAT32, self.width)

        def rows() -> Iterator[tuple[Reg, Reg]]:
            return ((key, scores.plus(key * (self.width * WORD))) for key in code.loop(0, keys))

        def loaded(program: PointwiseProgram, skipped: int, key: Reg) -> Iterator[Reg]:
            for index, dtype in enumerate(program.inputs[1:], skipped):
                if not self.follows_queries[index]:
                    yield operands[index].at(0, key).gather(Type(dtype, self.width), 0)
                    continue
                lanes, size = code.stack(kind, 2), dtype.itemsize
                for lane in code.loop(0, self.width):
                    at = operands[index].at((first + lane).at_most(queries - 1), key)
                    lanes.plus(lane * size).scatter(at.gather(Type(dtype, 1), size), size)
                yield lanes.gather(Type(dtype, self.width), size)

        largest, total = (Variable(code.constant(kind, value)) for value in (-math.inf, 0))
        for key, row in rows():
            (score,) = emit_program(self.before, [row.load(kind), *loaded(self.before, 0, key)])
            row.store(score)
            largest.set(largest.get().at_least(score))  # a NaN spreads through the total
        for _, row in rows():
            power = vector_math.exp(row.load(kind) - largest.get())
            row.store(power)
            total.set(total.get() + power)
        scale, skipped = 1 / total.get(), len(self.before.inputs) - 1
        for key, row in rows():
            inputs = [row.load(kind) * scale, *loaded(self.after, skipped, key)]
            row.store(*emit_program(self.after, inputs))


def fits_in_scratch(target: Target, keys: int, features: int) -> bool:
    return (keys + features) * target.lanes * target.tile_vectors * WORD <= SCRATCH_BYTES


def plan_attention(
    target: Target,
    inputs: Sequence[View],
    output: View,
    before: PointwiseProgram,
    after: PointwiseProgram,
) -> Call:
    """Plan the kernel. `inputs` are queries, keys, values (of one batch shape), then operands."""
    queries, keys, values, *operands = inputs
    shape = (*queries.shape[:-1], keys.shape[-2])
    operands = [view.broadcast_to(shape) for view in operands]
    views = [queries, keys, values, output, *operands]
    kernel = AttentionKernel(
        target,
        before,
        after,
        len(shape) - 2,
        Axis(keys.shape[-1], keys.strides[-1:]),
        values.shape[-1],
        values.strides[-2],
        tuple(not same(view.strides[-2], 0) for view in operands),
    )
    sizes = [*shape, *(stride for view in views for stride in view.strides)]
    tasks = math.prod(shape[:-2]) * ceil_div(shape[-2], kernel.width)
    work = math.prod(shape) * (keys.shape[-1] + values.shape[-1] + 32) // (2 * target.lanes)
    return Call(kernel, views, sizes, tasks, work)

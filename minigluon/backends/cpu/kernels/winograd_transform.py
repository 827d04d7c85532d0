"""The kernel that multiplies two short axes by a fixed matrix each: Winograd's transforms."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from minigluon.backends.cpu.kernels.builder import Builder, Reg, Type
from minigluon.backends.cpu.kernels.kernel import (
    CACHE_LINE,
    REPEAT_FLAG,
    Axis,
    Call,
    FiniteCheck,
    flattened,
    locate,
    merged,
    open_kernel,
    strips,
)
from minigluon.backends.cpu.kernels.winograd_matrices import Matrix
from minigluon.backends.cpu.kernels.winograd_rounding import has_cancelled, sum_of_squares
from minigluon.compiler.view import View
from minigluon.core.types import FLOAT32, DType

Terms = dict[int, float]  # a sum: the number of each value in it, and its factor


@functools.cache
def _factored(matrix: Matrix) -> tuple[list[Terms], list[Terms]]:
    """Factor out common subexpressions: the shared sums of two, as new values, then the rows."""
    rows = [{index: x for index, x in enumerate(row) if x} for row in matrix]
    shared: list[Terms] = []
    is_whole = all(x == int(x) for row in matrix for x in row)

    def pairs(row: Terms) -> list[tuple[int, int, float]]:
        order = sorted(row, key=lambda index: (abs(row[index]) != 1, abs(row[index])))
        ratios = [(i, j, row[j] / row[i]) for i, j in itertools.combinations(order, 2)]
        return [pair for pair in ratios if not is_whole or pair[2] == int(pair[2])]

    while True:
        counts = Counter(pair for row in rows for pair in pairs(row)).most_common(1)
        if not counts or counts[0][1] < 2:
            return shared, rows
        (base, other, ratio), _ = counts[0]
        for row in rows:
            if (base, other, ratio) in pairs(row):
                row[len(matrix[0]) + len(shared)] = row.pop(base)
                del row[other]
        shared.append({base: 1, other: ratio})


def times(matrix: Matrix, vectors: Sequence[Reg]) -> list[Reg]:
    """The matrix times a column of vectors. Integers wrap around."""
    values = list(vectors)

    def total(terms: Terms) -> Reg:
        (index, factor), *rest = sorted(terms.items(), key=lambda term: term[1] != 1)
        result = values[index] if factor == 1 else values[index] * factor
        for index, factor in rest:
            if abs(factor) == 1:
                result = result + values[index] if factor > 0 else result - values[index]
            elif result.dtype == FLOAT32:
                result = values[index].multiply_add(factor, result)
            else:
                result = result + values[index] * factor
        return result

    shared, rows = _factored(matrix)
    for terms in shared:
        values.append(total(terms))
    return [total(row) for row in rows]


@dataclass(frozen=True)
class Transform:
    """The transform of one cell. Strides are for the source and the destination."""

    matrices: tuple[Matrix, ...]
    strides: tuple[tuple[int, ...], ...]  # of the two axes
    vector: Axis
    dtype: DType
    width: int  # in bytes, of the vectors that it works on

    def emit(self, source: Reg, destination: Reg, check: FiniteCheck | None = None) -> None:
        (first, second), (down, across) = self.matrices, self.strides
        (read, written), width = self.vector.strides, self.width // self.dtype.itemsize
        for start, lanes in strips(source.code, self.vector.size, width):
            origin = self.vector.advance([source, destination], start)
            kind, halfway, given, made = Type(self.dtype, lanes), [], [], []
            for column in range(len(second[0])):
                offsets = (row * down[0] + column * across[0] for row in range(len(first[0])))
                vectors = [origin[0].plus(offset).gather(kind, read) for offset in offsets]
                halfway.append(times(first, vectors))
                given += vectors
            for row, line in enumerate(zip(*halfway, strict=True)):
                for column, vector in enumerate(times(second, line)):
                    offset = row * down[1] + column * across[1]
                    origin[1].plus(offset).scatter(vector, written)
                    made.append(vector)
            if check:
                check.add(squares := sum_of_squares(given))
                check.fail_if(has_cancelled(squares, sum_of_squares(made)))


@dataclass(frozen=True)
class TransformKernel:
    """A task is one cell of the grid. The arrays are the source, destination and `REPEAT_FLAG`."""

    transform: Transform
    grid: tuple[Axis, ...]
    checked: bool

    def generate(self) -> Builder:
        code, tasks, addresses, _ = open_kernel(self, 2 + self.checked, 0)
        check = FiniteCheck(code) if self.checked else None
        for task in tasks:
            source, destination = locate(addresses[:2], task, self.grid)
            self.transform.emit(source, destination, check)
        if check:
            check.report(addresses[2])
        return code


def plan_transform(
    source: View, destination: View, matrices: tuple[Matrix, ...], axis: int, checked: bool
) -> Call:
    """Transform `axis` and the next. If `checked`, a result that is lost sets `REPEAT_FLAG`."""
    strides = list(zip(source.strides, destination.strides, strict=True))
    *others, vector = (
        Axis(size, strides[n]) for n, size in enumerate(source.shape) if n not in (axis, axis + 1)
    )
    # Whole cache lines, since those of a cell may all compete for one set.
    transform = Transform(matrices, (*strides[axis : axis + 2],), vector, source.dtype, CACHE_LINE)
    kernel = TransformKernel(transform, flattened(merged(others)), checked)
    views, cells = (
        [source, destination, *[REPEAT_FLAG] * checked],
        math.prod(x.size for x in others),
    )
    return Call(kernel, views, (), cells, (source.size + destination.size) // 4)

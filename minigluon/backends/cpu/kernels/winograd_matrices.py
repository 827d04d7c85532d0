"""Winograd's minimal filtering: m outputs of an r-tap filter from m + r - 1 multiplications.

    y = result · ((filter · g) × (data · d)) / divisor

This is Toom-Cook's polynomial product, transposed: evaluate at some points and at infinity,
multiply there, and interpolate. Two axes nest, so that 4×4 outputs of a 3×3 filter take 36
multiplications, not 144.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as onp

from minigluon.core.types import Data

Matrix = tuple[tuple[float, ...], ...]

# By the number of multiplications. Near 1, and on both sides of it, they round the least.
_FLOAT_POINTS = {1: (), 4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}
_WHOLE_POINTS = {**_FLOAT_POINTS, 6: (0, 1, -1, 2, -2)}
_MOST_WHOLE_GROWTH = 15  # of a filter along one axis, so that two leave an int8 within an int16


@dataclass(frozen=True)
class Algorithm:
    data: Matrix
    filter: Matrix
    result: Matrix
    divisor: int

    @property
    def outputs(self) -> int:
        return len(self.result)

    @property
    def size(self) -> int:
        """The number of inputs, and of multiplications."""
        return len(self.data)


def growth(matrix: Matrix) -> float:
    """The most by which a matrix can multiply the largest magnitude: its infinity norm."""
    return max(sum(map(abs, row)) for row in matrix)


def transpose(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


@functools.cache
def algorithms(taps: int, *, whole: bool) -> tuple[Algorithm, ...]:
    """The algorithms for a filter of `taps`. With `whole`, their matrices hold only integers."""
    sizes = [1] if taps == 1 else [size for size in _FLOAT_POINTS if size > taps]
    return tuple(_toom_cook(size, taps, whole) for size in sizes)


def _toom_cook(size: int, taps: int, whole: bool) -> Algorithm:
    points = (_WHOLE_POINTS if whole else _FLOAT_POINTS)[size]

    def powers(count: int) -> Data:
        return onp.vstack([onp.vander(points, count, increasing=True), onp.eye(count)[-1]])

    others = [[other for other in points if other != point] for point in points]
    data = onp.zeros((size, size))
    for row, roots in zip(data, [*others, points], strict=True):
        row[: len(roots) + 1] = onp.polynomial.polynomial.polyfromroots(roots)
    gaps = [math.prod(p - q for q in qs) for p, qs in zip(points, others, strict=True)] + [1]
    filters, results = powers(taps), powers(size - taps + 1)
    if not whole:
        return Algorithm(_matrix(data), _matrix(filters / onp.c_[gaps]), _matrix(results.T), 1)
    # Multiply by the gaps' common multiple: in the filter as far as it fits, since that is free.
    divisor = math.lcm(*map(int, gaps))
    for n, gap in enumerate(gaps):
        factor, room = divisor // int(gap), max(1, int(_MOST_WHOLE_GROWTH // abs(filters[n]).sum()))
        early = max(d for d in range(1, room + 1) if factor % d == 0) * (1 if factor > 0 else -1)
        filters[n] *= early
        results[n] *= factor // early
    return Algorithm(_matrix(data), _matrix(filters), _matrix(results.T), divisor)


def _matrix(values: Data) -> Matrix:
    return tuple(tuple(row) for row in values.tolist())

"""Rules that make random draws pointwise, so that they fuse into the kernel that uses them."""

from __future__ import annotations

import math

import numpy as onp

from minigluon.compiler.primitives import uniform_at, word_at
from minigluon.core.array import ndarray
from minigluon.core.types import FLOAT32, FLOAT64, INT32, UINT64
from minigluon.graph.rewrite import Match, rule
from minigluon.ops.creation import coordinates, full
from minigluon.ops.elementwise import cos, floor, log1p, sqrt
from minigluon.ops.random import standard_normal, standard_uniform


@rule(standard_uniform)
def draw_pointwise(match: Match) -> ndarray | None:
    (key,), (shape, dtype) = match.inputs, match.node.output.type
    words = 2 if dtype == FLOAT64 else 1  # for each element
    if not 0 < words * math.prod(shape) < 2**31:
        return None
    offsets = [
        (coordinates(shape, axis) * (words * math.prod(shape[axis + 1 :]))).astype(INT32)
        for axis in range(len(shape))
    ]
    given = key[0], key[1], *(offsets or [full(shape=(), value=0, dtype="int32")])
    digits = onp.finfo(dtype).nmant + 1
    if dtype == FLOAT32:
        return uniform_at(*given)
    if dtype != FLOAT64:
        return (floor(uniform_at(*given) * 2.0**digits) * 2.0**-digits).astype(dtype)
    low, high = (x.astype(UINT64) for x in (word_at(*given), word_at(*given[:-1], given[-1] + 1)))
    result: ndarray = ((high << 32 | low) >> 64 - digits).astype(dtype) * 2.0**-digits
    return result


@rule(standard_normal)
def draw_normal_from_uniform(match: Match) -> ndarray:
    """Box and Muller's method, as in the reference."""
    shape, dtype = match.node.output.type
    wide = onp.promote_types(dtype, FLOAT32).name
    both = standard_uniform(*match.inputs, shape=(2, *shape), dtype=wide)
    return (sqrt(-2 * log1p(-both[0])) * cos(2 * math.pi * both[1])).astype(dtype, copy=False)


RULES = [draw_pointwise, draw_normal_from_uniform]

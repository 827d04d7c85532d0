"""Planning the sum of overlapping windows as a call of the elementwise kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from minigluon.backends.cpu.kernels.elementwise import ElementwiseKernel
from minigluon.backends.cpu.kernels.kernel import Axis, Call, flattened, merged
from minigluon.backends.cpu.kernels.target import Target
from minigluon.compiler.pointwise import Instruction, PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.sizes import hint, same, typical
from minigluon.core.types import Shape, broadcast_shapes
from minigluon.ops.elementwise import add, multiply


def plan_overlap_add(
    target: Target, factors: Sequence[View], result: View, stride: Shape, dilate: Shape
) -> Call:
    """Plan the operator `overlap_add`, on a result of zeros. Tasks never share a window's axis."""
    shape, rank, dtype = broadcast_shapes(*(x.shape for x in factors)), len(stride), result.dtype
    leading, image = result.strides[:-rank], result.strides[-rank:]
    steps = *leading, *map(operator.mul, stride, image), *map(operator.mul, dilate, image), 0
    views = [*(x.broadcast_to(shape) for x in factors), replace(result, shape=shape, strides=steps)]
    *axes, summed = (Axis(size, tuple(x.strides[n] for x in views)) for n, size in enumerate(shape))
    # Channels that lie innermost go with the windows, with whose last taps they may merge.
    apart = [x for x in axes[: len(leading)] if hint(x.strides[-1]) > hint(image[0])]
    others = [x for x in axes[: len(leading)] if hint(x.strides[-1]) <= hint(image[0])]
    outer = merged([*axes[len(leading) :], *others]) or [Axis(1, (dtype.itemsize,) * len(views))]

    def speed(number: int) -> float:
        size, strides = outer[number]
        gathers = sum(
            not same(x, 0) and not same(x, dtype.itemsize) for x in (*strides, strides[-1])
        )
        return min(typical(size), 4 * target.lanes) / (1 + gathers * target.lanes)

    vector, grid = outer.pop(max(reversed(range(len(outer))), key=speed)), merged(apart)
    product = (Instruction(multiply, (0, 1), dtype),)[: len(factors) - 1]
    body = PointwiseProgram((dtype,) * len(factors), product, (2 * len(product),))
    loops = flattened(grid), tuple(outer), vector, tuple(merged([summed]))
    kernel = ElementwiseKernel(body, *loops, 4 * target.lanes, target.lanes, add, accumulates=True)
    cells = math.prod(axis.size for axis in grid)
    return Call(kernel, views, (cells, 1, 1, 0), cells, math.prod(shape) // 4)

"""Planning a reduction as calls of the elementwise kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from minigluon.backends.cpu.kernels.elementwise import (
    _BLOCK,
    JAM,
    LONGEST_RUN,
    ElementwiseKernel,
    loops_over,
    split_off_outer,
    work_of,
)
from minigluon.backends.cpu.kernels.kernel import CACHE_LINE, Axis, Call, flattened
from minigluon.backends.cpu.kernels.target import Target
from minigluon.compiler.pointwise import PointwiseProgram
from minigluon.compiler.view import View
from minigluon.core.op import AnyOp
from minigluon.core.sizes import max_size, same, surely_at_most, typical
from minigluon.core.types import ArrayType, ceil_div
from minigluon.ops.elementwise import add

_PART = 32768  # elements behind one partial result of a long reduction
_ENOUGH_TASKS = 32


def _is_reduced(axis: Axis) -> bool:
    return same(axis.strides[-1], 0)


def _axis_to_jam(kept: list[Axis], reduced: list[Axis]) -> Axis | None:
    """Find neighbouring results that share an input, as those of a wide depthwise filter do."""
    if len(kept) < 2 or typical(math.prod(axis.size for axis in reduced)) < LONGEST_RUN:
        return None
    changing = [n for n, x in enumerate(reduced[-1].strides) if not same(x, 0)]
    sharing = [
        axis
        for axis in kept
        if typical(axis.size) >= JAM - 1 and any(same(axis.strides[n], 0) for n in changing)
    ]
    return sharing[-1] if sharing else None


def plan_reduction(
    target: Target,
    body: PointwiseProgram,
    inputs: Sequence[View],
    outputs: Sequence[View],
    combine: AnyOp,
    leader: View,
    *,
    in_parts: bool = True,
) -> list[Call]:
    """Plan `body` over the shape of `leader`, reducing the last output on its axes of size 1.

    A long reduction to few results goes through partial ones. Their number
    does not depend on the number of threads, so neither does the result.
    """
    result = outputs[-1]
    views = [view.broadcast_to(leader.shape) for view in (*inputs, *outputs)]
    *axes, vector = loops_over(views, leader)
    is_short = _is_reduced(vector) and surely_at_most(vector.size, target.lanes - 1)
    if is_short and not same(result.size, 1):
        # Too short to fill a vector: gather along the nearest kept axis instead.
        nearest = max(index for index, axis in enumerate(axes) if not _is_reduced(axis))
        axes, vector = [*axes[:nearest], *axes[nearest + 1 :], vector], axes[nearest]
    across = _is_reduced(vector)
    inner = [axis for axis in axes if _is_reduced(axis)]
    kept = [axis for axis in axes if not _is_reduced(axis)]
    per_cell = vector.size * math.prod(axis.size for axis in inner)
    jammed = None if across or len(outputs) > 1 else _axis_to_jam(kept, inner)
    if jammed:
        kept = [axis for axis in kept if axis is not jammed]
        per_cell *= jammed.size
    grid, outer = split_off_outer(kept, per_cell)
    cells = math.prod(axis.size for axis in grid)

    width = 4 * target.lanes if len(body.instructions) < 4 and not jammed else 2 * target.lanes
    terms = per_cell // width if across else math.prod(axis.size for axis in inner)  # in each lane
    is_short_sum = (
        combine is not add or result.dtype.kind != "f" or surely_at_most(terms, 2 * LONGEST_RUN)
    )
    length, is_long = 1, len(inner) == 1 and typical(vector.size) > _PART
    if inner and not surely_at_most(inner[0].size, 8):
        length, inner[0] = inner[0].size, inner[0].opened()
    elif across and (is_long if inner else not (surely_at_most(vector.size, _BLOCK) and grid)):
        length, vector = vector.size, vector.opened()
    wants_parts = in_parts and typical(cells) < _ENOUGH_TASKS
    block = max_size(32, _PART // (per_cell // length)) if wants_parts else length
    parts = 1 if surely_at_most(length, block) else ceil_div(length, block)

    kernel = ElementwiseKernel(
        body,
        flattened(grid),
        tuple(outer),
        vector,
        tuple(inner),
        width,
        target.lanes,
        combine,
        across,
        not is_short_sum,
        jammed=jammed,
    )
    work = work_of(body, leader.size)
    if same(parts, 1):
        return [Call(kernel, views, (cells, length, block, 0), cells, work)]
    # Each partial result has the strides of the whole, so the same kernel writes either.
    reach = View.strided(result.type, result.strides).buffer.size
    part_stride = ceil_div(reach, CACHE_LINE) * CACHE_LINE
    partials = View.strided(
        ArrayType((parts, *result.shape), result.dtype), (part_stride, *result.strides)
    )
    whole = replace(result, shape=(1, *result.shape), strides=(0, *result.strides))
    sizes = (cells, length, block, part_stride)
    identity = PointwiseProgram.identity(result.dtype)
    return [
        Call(kernel, [*views[:-1], partials], sizes, cells * parts, work),
        *plan_reduction(target, identity, [partials], [whole], combine, partials, in_parts=False),
    ]

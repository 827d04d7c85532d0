"""Convolutions by Winograd's minimal filtering, wherever a cost model finds it faster."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.backends.cpu.kernels.target import WORD, Target
from minigluon.backends.cpu.kernels.winograd import fits_in_scratch
from minigluon.backends.cpu.kernels.winograd_matrices import (
    Algorithm,
    Matrix,
    algorithms,
    growth,
    transpose,
)
from minigluon.backends.cpu.primitives import gemm, pack
from minigluon.compiler.passes import sliding_window
from minigluon.compiler.primitives import internal_op, padded_to, required, windows
from minigluon.core.array import ndarray
from minigluon.core.op import REQUIRED, Trait
from minigluon.core.sizes import is_static, typical, upper_bound
from minigluon.core.types import (
    FLOAT32,
    INT16,
    INT32,
    ArrayType,
    Data,
    DType,
    Shape,
    ceil_div,
    rounded_up,
)
from minigluon.ops.window import Slide

Plan = tuple[Algorithm, ...]  # one for each axis

# The cost model counts one core's cycles. It ignores the number of threads, as results must.
_BYTES_PER_CYCLE = 4  # from memory, where weights come from, while the other cores read too
_TRANSFORM_CYCLES = 3  # for each vector that is transformed
_FEW_ROWS, _LARGE_WEIGHTS = 36, 1 << 18
_MARGIN = 0.85  # less than this of the direct method's cost is worth the rounding


def _transform(x: Data, matrices: Sequence[Matrix], axis: int, **_: Any) -> Data:
    """Apply a matrix to each axis from `axis` on, in float64, which holds the integers exactly."""
    for own, matrix in enumerate(matrices, axis):
        x = onp.moveaxis(onp.tensordot(matrix, x, (1, own)), 0, own)
    return x


def _transformed_type(x: ArrayType, matrices: Sequence[Matrix], axis: int, **_: Any) -> ArrayType:
    assert x.shape[axis : axis + 2] == tuple(len(matrix[0]) for matrix in matrices)
    return x.with_shape((*x.shape[:axis], *map(len, matrices), *x.shape[axis + 2 :]))


# Multiplies `axis` and the next by a matrix each. The result is row-major.
transform = internal_op(
    "transform",
    traits=Trait.INFALLIBLE,
    attrs={"matrices": REQUIRED, "axis": 0, "checked": False},
    infer=_transformed_type,
    compute=_transform,
)


def _taps(plan: Plan) -> Shape:
    return tuple(each.size - each.outputs + 1 for each in plan)


def _convolve(
    patches: Data, panels: Data, plan: Plan, shape: Shape, transformed: bool, **_: bool
) -> Data:
    patches = _transform(patches, [each.data for each in plan], 0)
    if not transformed:
        filters = panels.reshape(len(panels), -1, *_taps(plan), *panels.shape[2:])
        filters = _transform(onp.moveaxis(filters, 1, 3), [each.filter for each in plan], 1)
        panels = filters.reshape(len(panels), -1, *panels.shape[2:])
    weights = panels.transpose(1, 3, 0, 2).reshape(*patches.shape[:2], 1, 1, patches.shape[-1], -1)
    sums = patches.astype(float) @ weights[..., : shape[1]]
    squares = _transform(sums, [each.result for each in plan], 0).transpose(2, 5, 3, 0, 4, 1)
    image = squares.reshape(*shape[:2], math.prod(squares.shape[2:4]), -1)
    return image[..., : shape[2], : shape[3]] / math.prod(each.divisor for each in plan)


# A Winograd convolution. See `kernels.winograd.plan_winograd`.
winograd = internal_op(
    "winograd",
    traits=Trait.GEMM,
    attrs=required("plan", "shape", "transformed", "checks_range"),
    infer=lambda x, panels, shape, **_: ArrayType(shape, FLOAT32 if x.dtype == FLOAT32 else INT32),
    compute=_convolve,
)


def plans_for(x: ArrayType, axes: Sequence[Slide], largest: int) -> list[Plan]:
    """The plans that can convolve `x`. If it holds integers, `largest` is their magnitude."""
    taps, is_plain = math.prod(a.kernel for a in axes), all(a.stride == a.dilate == 1 for a in axes)
    if x.dtype not in (FLOAT32, INT16) or len(axes) != 2 or not is_plain or taps == 1:
        return []
    plans = itertools.product(*(algorithms(axis.kernel, whole=x.dtype == INT16) for axis in axes))
    return [p for p in plans if x.dtype == FLOAT32 or _is_exact(p, taps * x.shape[1], largest)]


def _is_exact(plan: Plan, products: int, largest: int) -> bool:
    """Whether transforms of INT8 fit an int16, and the sums survive their shift in an int32."""
    divisor = math.prod(each.divisor for each in plan)
    return (
        largest * math.prod(growth(each.data) for each in plan) < 2**15
        and 128 * math.prod(growth(each.filter) for each in plan) < 2**15
        and 128 * largest * products * (divisor & -divisor) < 2**31
    )


def _patches(plan: Plan, axes: Sequence[Slide]) -> Shape:
    return tuple(ceil_div(axis.count, each.outputs) for each, axis in zip(plan, axes, strict=True))


def _cost(
    target: Target, dtype: DType, rows: int, products: int, stored: int, fixed: bool
) -> float:
    """The cycles to multiply `rows` by `products` weights, held as `stored` elements."""
    per_cycle = target.lanes * (2 if dtype == FLOAT32 else 3)
    computing = max(rows, 4) * products / per_cycle  # a tile of few rows waits for its own sums
    fetching = stored * dtype.itemsize / _BYTES_PER_CYCLE
    if fixed:  # one goes on during the other, nearly
        return max(computing, fetching) + min(computing, fetching) / 2
    return computing + 2 * fetching


def _transforms_weights_itself(rows: int, weights: ArrayType) -> bool:
    """Whether the kernel transforms the weights: for few patches and uncacheable weights."""
    is_large = weights.dtype == FLOAT32 and weights.size >= _LARGE_WEIGHTS
    return rows <= _FEW_ROWS and is_large and weights.shape[1] % 16 == 0


def choose(
    target: Target, x: ArrayType, filters: int, axes: Sequence[Slide], fixed: bool, largest: int
) -> Plan | None:
    """The cheapest plan, or None for the direct method."""
    if not is_static(x.shape[1], filters, *(axis.kernel for axis in axes)):
        return None
    (batch, channels), size, axes = typical(x.shape[:2]), x.dtype.itemsize, typical(axes)
    weights = x.with_shape((filters, channels, *(axis.kernel for axis in axes)))
    matrix = channels * rounded_up(filters, target.panel_width(filters))
    taps, pixels = math.prod(weights.shape[2:]), math.prod(axis.count for axis in axes)

    def cost(plan: Plan) -> float:
        rows, positions = batch * math.prod(_patches(plan, axes)), math.prod(p.size for p in plan)
        if not fits_in_scratch(target, positions, rounded_up(channels * size, WORD), filters):
            return math.inf
        words, stored = rows * positions * (channels * size / WORD + filters), positions * matrix
        if _transforms_weights_itself(rows, weights):
            words, stored = words + stored * size / WORD, taps * matrix
        products = _cost(target, x.dtype, rows, positions * matrix, stored, fixed)
        return products + words / target.lanes * _TRANSFORM_CYCLES

    best = min(plans_for(x, axes, largest), key=cost, default=None)
    if best is None or channels < target.lanes:
        return None
    direct = _cost(target, x.dtype, batch * pixels, taps * matrix, taps * matrix, fixed)
    return best if cost(best) < _MARGIN * direct else None


def _cut(x: ndarray, padding: Sequence[int], counts: Shape, plan: Plan, sizes: Shape) -> ndarray:
    """Patches of `sizes`, as (position..., image, down, across, channel), in whole words."""
    stride = tuple(each.outputs for each in plan)
    margins = [
        (before, max(0, upper_bound((count - 1) * step + size - before - length)))
        for before, count, step, size, length in zip(
            padding, counts, stride, sizes, x.shape[2:], strict=True
        )
    ]
    halo = sliding_window.with_halo(x, margins, 0, rounded_up(x.shape[1], WORD // x.dtype.itemsize))
    views = windows(halo, start=(0, 0), count=counts, stride=stride, kernel=sizes, dilate=(1, 1))
    return views.transpose(4, 5, 0, 2, 3, 1)


def _input_patches(x: ndarray, axes: Sequence[Slide], plan: Plan) -> ndarray:
    sizes = tuple(each.size for each in plan)
    return _cut(x, [axis.pad for axis in axes], _patches(plan, axes), plan, sizes)


def convolve(
    target: Target,
    x: ndarray,
    weight: ndarray,
    axes: Sequence[Slide],
    plan: Plan,
    *,
    is_gradient: bool = False,
) -> ndarray:
    """Gradients often span a wide range, and only their large elements count in a sum."""
    patches, (filters, _, *taps) = _input_patches(x, axes, plan), weight.shape
    padded = padded_to(weight, (filters, patches.shape[5], *taps))
    in_words = padded.reshape(filters, -1, WORD // x.dtype.itemsize, *taps)
    panels = pack(in_words.transpose(1, 3, 4, 2, 0), 0, target)
    transformed = not _transforms_weights_itself(
        typical(math.prod(patches.shape[2:5])), weight.type
    )
    if transformed:
        count, _, width, group = panels.shape
        cells = panels.reshape(count, -1, *taps, width * group).transpose(0, 2, 3, 1, 4)
        cells = transform(cells, matrices=tuple(each.filter for each in plan), axis=1)
        panels = cells.reshape(count, -1, width, group)
    shape = (x.shape[0], filters, *(axis.count for axis in axes))
    return winograd(
        patches,
        panels,
        plan=plan,
        shape=shape,
        transformed=transformed,
        checks_range=not is_gradient,
    )


def weight_gradient(
    target: Target, dy: ndarray, x: ndarray, axes: Sequence[Slide], plan: Plan
) -> ndarray:
    """The transpose of `convolve` in its weights: each position's GEMM sums over the patches."""
    filters, width = dy.shape[1], target.panel_width(dy.shape[1])
    patches = transform(_input_patches(x, axes, plan), matrices=tuple(each.data for each in plan))
    squares = _cut(dy, (0, 0), _patches(plan, axes), plan, tuple(each.outputs for each in plan))
    squares = squares.reshape(*squares.shape[:-1], -1, width).transpose(5, 0, 1, 2, 3, 4, 6)
    panels = transform(squares, matrices=tuple(transpose(each.result) for each in plan), axis=1)
    sums = gemm(
        patches.reshape(*patches.shape[:2], -1, x.shape[1]).swapaxes(2, 3),
        panels.reshape(*panels.shape[:3], -1, width, 1).transpose(1, 2, 0, 3, 4, 5),
        roles="bbrc",
        columns=filters,
    )
    back = tuple(transpose(each.filter) for each in plan)
    gradient = transform(sums, matrices=back, checked=True)
    return gradient.transpose(3, 2, 0, 1)

"""The few operators that kernels are made from. Passes rewrite all others into these and views.

Each has a NumPy reference like any operator, so a graph can be run after every pass.
"""

from __future__ import annotations

import functools

import numpy as onp
from numpy.lib.stride_tricks import as_strided

from minigluon.core import random
from minigluon.core.array import ndarray, wrap
from minigluon.core.op import REQUIRED, Arrays, Op, Rule, Trait
from minigluon.core.sizes import same
from minigluon.core.subscripts import Subscript, decode
from minigluon.core.types import (
    BFLOAT16_BITS,
    FLOAT32,
    INT32,
    UINT32,
    ArrayType,
    Data,
    DType,
    Shape,
    as_dtype,
    broadcast_shapes,
)
from minigluon.graph.interpreter import interpret
from minigluon.graph.ir import Graph
from minigluon.ops import precision, reduction
from minigluon.ops.creation import scalar_like
from minigluon.ops.elementwise import add, cast, maximum, minimum, multiply

internal_op = functools.partial(Op[ndarray], in_files=False)

# The binary operator of each reduction that has a kernel.
COMBINERS = {
    reduction.sum_: add,
    reduction.max_: maximum,
    reduction.min_: minimum,
    reduction.prod: multiply,
}


def required(*names: str) -> dict[str, object]:
    return dict.fromkeys(names, REQUIRED)


def _windows_type(
    x: ArrayType, start: Shape, count: Shape, stride: Shape, kernel: Shape, dilate: Shape
) -> ArrayType:
    for size, first, n, step, taps, gap in zip(
        x.shape[2:], start, count, stride, kernel, dilate, strict=True
    ):
        assert 0 <= first <= first + (n - 1) * step + (taps - 1) * gap < size
    return x.with_shape(x.shape[:2] + count + kernel)


def _windows(
    x: Data, start: Shape, count: Shape, stride: Shape, kernel: Shape, dilate: Shape
) -> Data:
    x = x[tuple(slice(first, None) for first in (0, 0, *start))]
    steps = [
        step * own
        for steps in (stride, dilate)
        for step, own in zip(steps, x.strides[2:], strict=True)
    ]
    return as_strided(x, x.shape[:2] + count + kernel, (*x.strides[:2], *steps))


# (batch, channels, ...) seen as (batch, channels, window positions..., taps...).
windows = internal_op(
    "windows",
    attrs=required("start", "count", "stride", "kernel", "dilate"),
    infer=_windows_type,
    compute=_windows,
    view=True,
)


def _assemble(
    fill: Data, *pieces: Data, shape: Shape, regions: tuple[Subscript, ...], **_: object
) -> Data:
    result = onp.full(shape, fill)
    for piece, region in zip(pieces, regions, strict=True):
        result[decode(region)] = piece
    return result


# Disjoint pieces at their regions, and `fill` elsewhere: padding, concatenation and interleaving.
# Lowering has the pieces computed in place. `innermost` asks for an axis to be dense in memory.
assemble = internal_op(
    "assemble",
    traits=Trait.INFALLIBLE,
    attrs={**required("shape", "regions"), "innermost": None},
    infer=lambda fill, *pieces, shape, **_: fill.with_shape(shape),
    compute=_assemble,
)

# The same values with the `innermost` axis dense in memory, or if that is None, row-major.
laid_out = internal_op(
    "laid_out",
    traits=Trait.INFALLIBLE,
    attrs={"innermost": None},
    infer=lambda x, innermost: x,
    compute=lambda x, innermost: x.copy(),
)

round_to = internal_op(
    "round_to",
    attrs=required("dtype"),
    infer=lambda x, low, high, dtype: x.with_dtype(as_dtype(dtype)),
    compute=lambda x, low, high, dtype: onp.rint(onp.fmin(onp.fmax(x, low), high)),
)


# A cast of integers that the new dtype holds.
exact_cast = internal_op(
    "exact_cast", attrs=required("dtype"), infer=cast.infer, compute=cast.compute
)

# `maximum` and `minimum` with a bound that is not NaN, which makes them one instruction.
at_least = internal_op("at_least", infer=maximum.infer, compute=onp.maximum)
at_most = internal_op("at_most", infer=minimum.infer, compute=onp.minimum)


def padded_to(x: ndarray, shape: Shape, innermost: int | None = None) -> ndarray:
    """Pad the end of each axis of `x` with zeros, up to `shape`."""
    if same(shape, x.shape):
        return x
    region = tuple((0, size, 1) for size in x.shape)
    return assemble(scalar_like(0, x), x, shape=shape, regions=(region,), innermost=innermost)


def _run_body(*inputs: Data, body: Graph) -> list[Data]:
    return [array._data for array in interpret(body, [wrap(data) for data in inputs])]


# What one kernel computes: pointwise nodes alone, as a GEMM's epilogue, or around a reduction.
fused = Op[Arrays](
    "fused",
    traits=Trait.INFALLIBLE,
    attrs=required("body"),
    infer=lambda *inputs, body: [value.type for value in body.outputs],
    compute=_run_body,
    in_files=False,
    outputs=lambda body: len(body.outputs),
)


def _word_at(first: Data, second: Data, *offsets: Data) -> Data:
    return random.hashed(onp.asarray(sum(offsets)).astype(UINT32), (first, second))


def _drawn(dtype: DType) -> Rule:
    return lambda *inputs: ArrayType(broadcast_shapes(*(x.shape for x in inputs)), dtype)


# One element of a draw, from the key's two halves and offsets that sum to its position.
word_at = internal_op("word_at", infer=_drawn(UINT32), compute=_word_at)
uniform_at = internal_op(
    "uniform_at",
    infer=_drawn(FLOAT32),
    compute=lambda *inputs: random.as_unit_interval(_word_at(*inputs), FLOAT32),
)

# The bits of floats, as signed integers of the same width.
bits_of = internal_op(
    "bits_of",
    infer=lambda x: x.with_dtype(onp.dtype(f"i{x.dtype.itemsize}")),
    compute=lambda x: x.view(f"i{x.dtype.itemsize}"),
)


def _narrowing(dtype: str) -> Op:
    def compute(x: Data) -> object:
        assert precision.narrow.compute is not None
        return precision.narrow.compute(x, dtype)

    return internal_op(f"narrow_{dtype}", infer=lambda x: x, compute=compute)


NARROWINGS = {dtype: _narrowing(dtype) for dtype in precision.NARROW_DTYPES}

# The bits of floats that are bfloat16 already.
upper_half = internal_op(
    "upper_half", infer=lambda x: x.with_dtype(BFLOAT16_BITS), compute=lambda x: x.view(INT32) >> 16
)

"""The operators that only a GPU's passes emit. Each has a NumPy reference like any other."""

from __future__ import annotations

from dataclasses import replace

import numpy as onp

from minigluon.compiler.primitives import internal_op, required
from minigluon.core.errors import out_of_range
from minigluon.core.op import Op, Trait
from minigluon.core.types import BFLOAT16_BITS, FLOAT32, FLOAT64, INT32, INT64, ArrayType, Data
from minigluon.ops import convolution


def _product_type(a: ArrayType | Data, b: ArrayType | Data, tf32: bool) -> ArrayType:
    return ArrayType((*a.shape[:-1], b.shape[-1]), FLOAT64 if a.dtype == FLOAT64 else FLOAT32)


def _product(a: Data, b: Data, tf32: bool) -> Data:
    if a.dtype == BFLOAT16_BITS:
        a, b = ((x.astype(INT32) << 16).view(FLOAT32) for x in (a, b))
    result: Data = onp.matmul(a, b, dtype=_product_type(a, b, tf32).dtype)
    return result


# A matmul in cuBLAS, of matrices with the same batch axes. See `nvidia.Matmul`.
product = internal_op(
    "product", traits=Trait.INFALLIBLE, attrs={"tf32": False}, infer=_product_type, compute=_product
)


def _in_cudnn(op: Op) -> Op:
    name = f"cudnn_{op.name}"
    return replace(op, name=name, grad=None, mxnet=(), in_files=False, traits=Trait.INFALLIBLE)


# Convolution without a bias, and its gradients, on arrays that cuDNN takes.
IN_CUDNN = {
    op: _in_cudnn(op)
    for op in (
        convolution.convolution,
        convolution.convolution_data_grad,
        convolution.convolution_weight_grad,
    )
}


# A gather of whole rows, with no check of the indices.
take_rows = internal_op(
    "take_rows",
    traits=Trait.INFALLIBLE,
    infer=lambda table, numbers: table.with_shape((*numbers.shape, *table.shape[1:])),
    compute=lambda table, numbers: table[numbers],
)


def _combine_rows(rows: Data, numbers: Data, fill: Data, height: int, combine: str) -> Data:
    table = onp.full((height, *rows.shape[1:]), fill)
    (onp.add if combine == "add" else onp.maximum).at(table, numbers, rows)
    return table


# A table of `fill`, with each row added to that of its number, or its maximum taken. See
# `RowKernel` for the dtypes.
combine_rows = internal_op(
    "combine_rows",
    attrs=required("height", "combine"),
    infer=lambda rows, numbers, fill, height, combine: rows.with_shape((height, *rows.shape[1:])),
    compute=_combine_rows,
)

# The largest power of two up to |x|, of float32: 0 for a subnormal, and infinity for NaN.
binade = internal_op(
    "binade", infer=lambda x: x, compute=lambda x: (x.view(INT32) & 0x7F800000).view(FLOAT32)
)


def _check_bounds(lowest: Data, highest: Data, axis: int, size: int) -> int:
    if lowest < -size or highest >= size:
        index = highest if highest >= size else lowest
        raise out_of_range(int(index), axis, size)
    return 0


# Zero, if the extremes of some indices lie on their axis. It runs on the host, which can raise.
check_bounds = internal_op(
    "check_bounds",
    attrs=required("axis", "size"),
    infer=lambda *_, **attrs: ArrayType((), INT64),
    compute=_check_bounds,
)

"""Weight-only quantization: a weight is stored in 8 or 4 bits, and its layer computes in floats.

| Bits | Inputs | Row r, column c stands for |
|---|---|---|
| 8 | int8 (rows, ...); scales (rows,) | q[r, c] × scale[r] |
| 4 | int8 (rows, groups, group / 2); scales, int8 zero points (rows, groups) | (q - zero) × scale |

A byte holds two numbers from 0 to 15, the earlier in its low half. The last group of a row may
reach past the weight's `columns`.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import Op, Trait
from minigluon.core.types import FLOAT32, INT8, ArrayType
from minigluon.ops.checks import expect_dtype, expect_shape
from minigluon.ops.convolution import per_channel
from minigluon.ops.creation import arange
from minigluon.ops.elementwise import floor


def _weight_type(
    integers: ArrayType, scales: ArrayType, *zeros: ArrayType, columns: int | None
) -> ArrayType:
    expect_dtype("the weight", integers, INT8)
    expect_dtype("the scales", scales, FLOAT32)
    if not zeros and columns is None and integers.ndim:
        expect_shape("the scales", scales, integers.shape[:1])
        return integers.with_dtype(FLOAT32)
    if len(zeros) != 1 or not isinstance(columns, int) or integers.ndim != 3:
        raise ShapeError(
            f"the weight has shape {integers.shape}; expected rows of 8 bits, or (rows, groups, "
            "bytes) of 4 bits with zero points and a number of columns"
        )
    rows, groups, half = integers.shape
    expect_shape("the scales", scales, (rows, groups))
    expect_shape("the zero points", zeros[0], (rows, groups))
    expect_dtype("the zero points", zeros[0], INT8)
    if not (groups - 1) * 2 * half < columns <= groups * 2 * half:
        raise ShapeError(f"{columns} columns do not go with {groups} groups of {2 * half}")
    return ArrayType((rows, columns), FLOAT32)


def _dequantize(integers: ndarray, scales: ndarray, *zeros: ndarray, columns: int | None) -> Any:
    """The halves of a byte are taken apart in floats, which every back end and ONNX can do."""
    if not zeros:
        return integers.astype(FLOAT32) * per_channel(scales, integers.ndim, axis=0)
    rows, groups, half = integers.shape
    shifts = 1 - arange(start=0, stop=2, dtype="float32") * (15 / 16)
    shifted = floor(integers.astype(FLOAT32)[..., None] * shifts)
    numbers = shifted - 16 * floor(shifted * (1 / 16))
    weight = (numbers - zeros[0].astype(FLOAT32)[..., None, None]) * scales[..., None, None]
    return weight.reshape(rows, groups * 2 * half)[:, :columns]


def _restored_type(matrix: ArrayType, spread: ArrayType, mean: ArrayType) -> ArrayType:
    for kind in matrix, spread, mean:
        expect_dtype("each input", kind, FLOAT32)
    for kind in spread, mean:
        expect_shape("a vector for the columns", kind, matrix.shape[-1:])
    return matrix


# The compiler merges it into the dense layer or the embedding that reads it.
dequantize_weight = Op(
    "dequantize_weight",
    attrs={"columns": None},
    infer=_weight_type,
    formula=_dequantize,
    grad=(),
    traits=Trait.QUANTIZED,
)
# From a matrix whose columns were standardized before rounding, their spreads and their means.
# It too is merged into its reader.
restore_columns = Op(
    "restore_columns",
    infer=_restored_type,
    grad=(),
    formula=lambda matrix, spread, mean: matrix * spread + mean,
    traits=Trait.QUANTIZED,
)

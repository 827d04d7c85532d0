"""Dynamic INT8: each row of an activation finds its own scale when it is computed.

A row is a token for a dense layer, and a sample for a convolution. So no result depends on what
else is in its batch, and a row that holds NaN gives NaN.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import check_choice
from minigluon.core.op import Arrays, Op, Trait
from minigluon.core.types import FLOAT32, INT8, INT32, UINT8, ArrayType, as_dtype, normalize_axes
from minigluon.ops import quantized
from minigluon.ops.activation import round_ste
from minigluon.ops.checks import expect_dtype
from minigluon.ops.convolution import CONVOLUTION, per_channel
from minigluon.ops.creation import full_like
from minigluon.ops.elementwise import detach, rint
from minigluon.ops.linear import DENSE, dense_split
from minigluon.ops.quantized_ranges import number, scale_of_largest

# A row is all that lies along the axes from `axis` on.
ROWS = {"axis": -1, "out_type": "uint8"}


def _row_axes(ndim: int, axis: int) -> tuple[int, ...]:
    return () if axis == ndim else tuple(range(normalize_axes(axis, ndim)[0], ndim))


def _rows_type(x: ArrayType, axis: int, out_type: str) -> tuple[ArrayType, ...]:
    check_choice("out_type", out_type, "int8", "uint8")
    expect_dtype("the input", x, FLOAT32)
    count = len(_row_axes(x.ndim, axis))
    each = x.with_shape((*x.shape[: x.ndim - count], *[1] * count))
    return x.with_dtype(as_dtype(out_type)), each, each


def _grid(x: ndarray, axis: int, out_type: str) -> tuple[ndarray, ndarray]:
    """Each row's scale and zero point."""
    axes = _row_axes(x.ndim, axis)
    if not x.type.size:
        nothing = x.sum(axes, keepdims=True)
        return nothing + 1, nothing
    if out_type == "int8":
        scale = scale_of_largest(INT8, abs(x).max(axes, keepdims=True))
        return scale, full_like(scale, fill_value=0)
    high = call("maximum_scalar", x.max(axes, keepdims=True), scalar=0)
    low = call("minimum_scalar", x.min(axes, keepdims=True), scalar=0)
    scale = scale_of_largest(UINT8, high - low)
    return scale, rint(-low / scale)


def _quantize_rows(x: ndarray, axis: int, out_type: str) -> Arrays:
    scale, zero = _grid(x, axis, out_type)
    steps = x * (1 / scale) + zero if out_type == "uint8" else x * (1 / scale)
    return quantized.quantize(steps, number(1), dtype=out_type)[0], scale, zero


# Gives integers q, and a scale and a zero point for each row: x ≈ (q - zero) × scale.
# int8 is symmetric. uint8 spans the row's own extremes, and 0.
quantize_rows = Op[Arrays](
    "quantize_rows",
    attrs=ROWS,
    infer=_rows_type,
    formula=_quantize_rows,
    outputs=3,
    grad=quantized.refuse_gradient,
    traits=Trait.QUANTIZED,
)


def _simulate(x: ndarray, axis: int, out_type: str) -> Any:
    scale, zero = _grid(detach(x), axis, out_type)
    steps = (x / scale + zero).clip(*quantized.limits(as_dtype(out_type)))
    return (round_ste(steps) - zero) * scale


# The floats that `quantize_rows` leaves of x, with a gradient that passes straight through.
simulate_int8_rows = Op("simulate_int8_rows", attrs=ROWS, formula=_simulate)


def _dense(
    x: ndarray,
    scale: ndarray,
    zero: ndarray,
    weight: ndarray,
    scales: ndarray,
    *bias: ndarray,
    **attrs: Any,
) -> Any:
    column = (*dense_split(x.shape, attrs["flatten"])[0], 1)
    sums = quantized.fully_connected_sums(x, weight, **attrs)
    excess = zero.reshape(column).astype(INT32) * weight.astype(INT32).sum(1).astype(INT32)
    y = (sums - excess).astype(FLOAT32) * scales * scale.reshape(column)
    return y + bias[0] if bias else y


def _convolution(
    x: ndarray, scale: ndarray, weight: ndarray, scales: ndarray, *bias: ndarray, **attrs: Any
) -> Any:
    sums = quantized.convolution_sums(x, weight, **attrs)
    y = sums.astype(FLOAT32) * per_channel(scales, x.ndim) * scale
    return y + per_channel(bias[0], x.ndim) if bias else y


def _batch_dot(a: ndarray, b: ndarray) -> Any:
    """What rounding leaves of `a` is rounded too: a long softmax is mostly less than one step."""
    right, columns, _ = quantize_rows(b.mT, out_type="int8")
    coarse, step, _ = quantize_rows(a, out_type="int8")
    fine, substep, _ = quantize_rows(a - coarse.astype(FLOAT32) * step, out_type="int8")
    first, second = (
        quantized.quantized_batch_dot(digit, number(1), right.mT, number(1))
        for digit in (coarse, fine)
    )
    return (first * step + second * substep) * columns.mT


# The layers take the results of `quantize_rows`, then what the static ones take after their data.
# A convolution pads with zeros, so it takes no zero point.
dynamic_fully_connected = Op(
    "dynamic_fully_connected", attrs=DENSE | quantized.PAIRS, formula=_dense, traits=Trait.QUANTIZED
)
dynamic_convolution = Op(
    "dynamic_convolution",
    attrs=CONVOLUTION | quantized.PAIRS,
    formula=_convolution,
    traits=Trait.QUANTIZED,
)
# `matmul` of floats, in integers with a scale for each row of a and each column of b.
dynamic_batch_dot = Op("dynamic_batch_dot", formula=_batch_dot, traits=Trait.QUANTIZED)

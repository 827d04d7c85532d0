"""INT8 operators. An integer q stands for (q - zero_point) × scale, with a positive scale.

Only uint8 activations may have a zero point other than 0.

A quantized layer takes (data, the data's scale, weight, a scale per output channel, [bias]). It
sums the integer products exactly, then scales them and adds the bias in float32, where a bias of
any size fits. The compiler fuses the next `quantize` into it, so that only integers reach memory.

Its `small_pairs` says that the weights of input channels 2k and 2k + 1 add up to at most 128 in
magnitude, so that the sum of their two products fits an int16. That makes x86 without VNNI a third
faster. No result depends on it: the compiler checks the weights.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, GradientError, ShapeError
from minigluon.core.op import Arrays, Op, Rule, Trait
from minigluon.core.types import (
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    ArrayType,
    Data,
    DType,
    Shape,
    as_dtype,
)
from minigluon.ops.checks import expect_bias, expect_dtype, expect_shape
from minigluon.ops.convolution import CONVOLUTION, convolve, convolved_shape, per_channel
from minigluon.ops.linear import DENSE, dense, dense_shape, matmul

# The most products of a uint8 and an int8 that an int32 can always sum.
LONGEST_SUM = (2**31 - 1) // (255 * 128)
EXACT_IN_FLOAT = 2**24 // (255 * 128)  # and that a float32 can
LARGEST_PAIR = (2**15 - 1) // 255
PAIRS = {"small_pairs": False}


def limits(dtype: DType) -> tuple[int, int]:
    """The integers in use. int8 leaves out -128, to be symmetric; int32 ends on a float32."""
    if dtype == INT32:
        return -(2**31 - 256), 2**31 - 256
    return (0, 255) if dtype == UINT8 else (-127, 127)


def refuse_gradient(*arguments: Any, **attrs: Any) -> Any:
    raise GradientError(
        "a quantized network has no gradient with respect to its input; "
        "differentiate the float network, or detach() the input"
    )


def _expect_zero_point(zero_point: int, dtype: DType) -> None:
    if zero_point not in range(256 if dtype == UINT8 else 1):
        raise ArgumentError(
            f"the zero point of {dtype} is {zero_point!r}; expected 0, or up to 255 for uint8"
        )


def _quantized_type(
    x: ArrayType, scale: ArrayType, dtype: str, zero_point: int
) -> tuple[ArrayType, ArrayType]:
    _expect_zero_point(zero_point, as_dtype(dtype))
    expect_dtype("the input", x, FLOAT32)
    expect_dtype("the scale", scale, FLOAT32)
    expect_shape("the scale", scale, (1,))
    result = x.with_dtype(as_dtype(dtype))
    expect_dtype("the result", result, INT8, UINT8, INT32)
    return result, scale


def _quantize(x: Data, scale: Data, dtype: str, zero_point: int) -> Any:
    low, high = limits(as_dtype(dtype))
    with onp.errstate(all="ignore"):
        steps = x * (1 / scale)[0] + FLOAT32.type(zero_point)
        return onp.rint(onp.fmin(onp.fmax(steps, low), high)), scale.copy()


# Rounds to the nearest step and saturates. NaN, which no integer can hold, becomes the lowest.
# It hands on the scale too. Being a float, that keeps a gradient from being dropped in silence.
quantize = Op[Arrays](
    "quantize",
    attrs={"dtype": "int8", "zero_point": 0},
    infer=_quantized_type,
    compute=_quantize,
    outputs=2,
    grad=refuse_gradient,
    traits=Trait.QUANTIZED,
)


def _dequantize(integers: ndarray, scale: ndarray, zero_point: int) -> ndarray:
    steps = integers.astype(FLOAT32) - zero_point if zero_point else integers.astype(FLOAT32)
    return steps * (scale if integers.ndim else scale.reshape(()))


dequantize = Op("dequantize", attrs={"zero_point": 0}, formula=_dequantize, traits=Trait.QUANTIZED)


def _expect_summable(count: int, what: str, shape: Shape) -> None:
    if count > LONGEST_SUM:
        raise ShapeError(f"sums over {what} of shape {shape} could overflow int32")


def _expect_scale(what: str, scale: ArrayType, size: int = 1) -> None:
    expect_shape(f"the scale of the {what}", scale, (size,))
    expect_dtype(f"the scale of the {what}", scale, FLOAT32)


def _layer(
    name: str, attrs: dict[str, Any], shape_of: Rule, sums_of: Rule, axis: int
) -> tuple[Op, Op]:
    """The layer, and its int32 sums alone, of (data, weight)."""

    def infer_sums(x: ArrayType, weight: ArrayType, **attrs: Any) -> ArrayType:
        shape: Shape = shape_of(x, weight, **attrs)
        expect_dtype("the input", x, INT8, UINT8)
        expect_dtype("the weight", weight, INT8)
        _expect_summable(math.prod(weight.shape[1:]), "a weight", weight.shape)
        return ArrayType(shape, INT32)

    def infer(
        x: ArrayType,
        scale: ArrayType,
        weight: ArrayType,
        scales: ArrayType,
        *bias: ArrayType,
        zero_point: int,
        **attrs: Any,
    ) -> ArrayType:
        _expect_zero_point(zero_point, x.dtype)
        sums = infer_sums(x, weight, **attrs)
        _expect_scale("input", scale)
        _expect_scale("weight", scales, sums.shape[axis])
        expect_bias(bias, attrs["no_bias"], sums.shape[axis], FLOAT32)
        return sums.with_dtype(FLOAT32)

    def compute_sums(x: Data, weight: Data, **attrs: Any) -> Any:
        # float64 holds every int32 exactly, and has a fast matrix product.
        return sums_of(x.astype(onp.float64), weight.astype(onp.float64), **attrs)

    def compute(x: Data, scale: Data, weight: Data, scales: Data, *bias: Data, **attrs: Any) -> Any:
        sums = compute_sums(x.astype(INT32) - attrs.pop("zero_point"), weight, **attrs)
        sums = sums.astype(FLOAT32)
        y = sums * per_channel(scale * scales, sums.ndim, axis)
        return y + per_channel(bias[0], sums.ndim, axis) if bias else y

    return (
        Op(
            f"quantized_{name}",
            attrs=attrs | {"zero_point": 0},
            infer=infer,
            compute=compute,
            grad=refuse_gradient,
            traits=Trait.QUANTIZED,
        ),
        Op(f"{name}_sums", attrs=attrs, infer=infer_sums, compute=compute_sums, grad=()),
    )


quantized_convolution, convolution_sums = _layer(
    "convolution", CONVOLUTION | PAIRS, convolved_shape, convolve, 1
)
quantized_fully_connected, fully_connected_sums = _layer(
    "fully_connected",
    DENSE | PAIRS,
    lambda x, weight, num_hidden, flatten, **_: dense_shape(x, weight, num_hidden, flatten),
    dense,
    -1,
)


def scaled_sums(sums_of: Rule, axis: int, *inputs: ndarray, **attrs: Any) -> ndarray:
    """Compute a quantized layer from a back end's way to get its sums, given the zero point."""
    x, scale, weight, scales, *bias = inputs
    sums = sums_of(x, weight, **attrs)
    y: ndarray = sums.astype(FLOAT32) * per_channel(scale * scales, sums.ndim, axis)
    return y + per_channel(bias[0], y.ndim, axis) if bias else y


def _batch_dot_type(a: ArrayType, a_scale: ArrayType, b: ArrayType, b_scale: ArrayType) -> Any:
    (result,) = matmul.result_types([a, b], {})
    expect_dtype("the left operand", a, INT8, UINT8)
    expect_dtype("the right operand", b, INT8)
    _expect_scale("left operand", a_scale)
    _expect_scale("right operand", b_scale)
    _expect_summable(a.shape[-1], "the last axis", a.shape)
    return result.with_dtype(FLOAT32)


def _batch_dot(a: Data, a_scale: Data, b: Data, b_scale: Data) -> Any:
    sums = onp.matmul(a.astype(onp.float64), b.astype(onp.float64))
    return sums.astype(FLOAT32) * (a_scale * b_scale)[0]


# `matmul` of (a, its scale, b, its scale). Like a weight, b is signed.
quantized_batch_dot = Op(
    "quantized_batch_dot",
    infer=_batch_dot_type,
    compute=_batch_dot,
    grad=refuse_gradient,
    traits=Trait.QUANTIZED,
)

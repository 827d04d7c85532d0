"""INT8 operators. An integer q stands for q × scale; there is no zero point.

A quantized layer takes (data, the data's scale, weight, a scale per output channel, [bias]). It
sums the integer products exactly, then scales them and adds the bias in float32, where a bias of
any size fits. The compiler fuses the next `quantize` into it, so that only integers reach memory.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.errors import GradientError, ShapeError
from minigluon.core.op import Op, Rule
from minigluon.core.types import FLOAT32, INT8, UINT8, ArrayType, Data, DType, Shape, as_dtype
from minigluon.ops.checks import expect_bias, expect_dtype, expect_shape
from minigluon.ops.convolution import CONVOLUTION, convolve, convolved_shape, per_channel
from minigluon.ops.linear import DENSE, dense, dense_shape

# The most products of a uint8 and an int8 that an int32 can always sum.
LONGEST_SUM = (2**31 - 1) // (255 * 128)


def limits(dtype: DType) -> tuple[int, int]:
    """The integers in use. int8 leaves out -128, to be symmetric."""
    return (0, 255) if dtype == UINT8 else (-127, 127)


def _refuse_gradient(*arguments: Any, **attrs: Any) -> Any:
    raise GradientError(
        "a quantized network has no gradient with respect to its input; "
        "differentiate the float network, or detach() the input"
    )


def _quantized_type(x: ArrayType, scale: ArrayType, dtype: str) -> tuple[ArrayType, ArrayType]:
    expect_dtype("the input", x, FLOAT32)
    expect_dtype("the scale", scale, FLOAT32)
    expect_shape("the scale", scale, (1,))
    result = x.with_dtype(as_dtype(dtype))
    expect_dtype("the result", result, INT8, UINT8)
    return result, scale


def _quantize(x: Data, scale: Data, dtype: str) -> Any:
    low, high = limits(as_dtype(dtype))
    with onp.errstate(all="ignore"):
        return onp.rint(onp.fmin(onp.fmax(x * (1 / scale)[0], low), high)), scale.copy()


# Rounds to the nearest step and saturates. NaN, which no integer can hold, becomes the lowest.
# It hands on the scale too. Being a float, that keeps a gradient from being dropped in silence.
quantize = Op(
    "quantize",
    attrs={"dtype": "int8"},
    infer=_quantized_type,
    compute=_quantize,
    outputs=2,
    grad=_refuse_gradient,
)


def _layer(name: str, attrs: dict[str, Any], shape_of: Rule, sums_of: Rule, axis: int) -> Op:
    def infer(
        x: ArrayType,
        scale: ArrayType,
        weight: ArrayType,
        scales: ArrayType,
        *bias: ArrayType,
        **attrs: Any,
    ) -> ArrayType:
        shape: Shape = shape_of(x, weight, **attrs)
        expect_dtype("the input", x, INT8, UINT8)
        expect_dtype("the weight", weight, INT8)
        for what, array, size in (("input", scale, 1), ("weight", scales, shape[axis])):
            expect_shape(f"the scale of the {what}", array, (size,))
            expect_dtype(f"the scale of the {what}", array, FLOAT32)
        expect_bias(bias, attrs["no_bias"], shape[axis], FLOAT32)
        if math.prod(weight.shape[1:]) > LONGEST_SUM:
            raise ShapeError(f"sums over a weight of shape {weight.shape} could overflow int32")
        return ArrayType(shape, FLOAT32)

    def compute(x: Data, scale: Data, weight: Data, scales: Data, *bias: Data, **attrs: Any) -> Any:
        # float64 holds every int32 exactly, and has a fast matrix product.
        sums = sums_of(x.astype(onp.float64), weight.astype(onp.float64), **attrs).astype(FLOAT32)
        y = sums * per_channel(scale * scales, sums.ndim, axis)
        return y + per_channel(bias[0], sums.ndim, axis) if bias else y

    return Op(name, attrs=attrs, infer=infer, compute=compute, grad=_refuse_gradient)


quantized_convolution = _layer("quantized_convolution", CONVOLUTION, convolved_shape, convolve, 1)
quantized_fully_connected = _layer(
    "quantized_fully_connected",
    DENSE,
    lambda x, weight, num_hidden, flatten, **_: dense_shape(x, weight, num_hidden, flatten),
    dense,
    -1,
)

"""To and from MXNet's form of a quantized tensor: a triple of integers, min and max.

real = integer × max(|min|, |max|) / T, where T is 127 for int8, 255 for uint8 and 2³¹ - 1 for
int32. Both ends are float32 arrays of one element.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.op import Arrays, Op, Rule, Trait
from minigluon.core.types import FLOAT32, INT8, INT32, UINT8, ArrayType, DType, as_dtype
from minigluon.ops.activation import round_ste
from minigluon.ops.checks import expect_dtype
from minigluon.ops.convolution import per_channel
from minigluon.ops.creation import full, full_like
from minigluon.ops.elementwise import detach
from minigluon.ops.quantized import dequantize, limits, quantize, refuse_gradient
from minigluon.ops.shape import move_axis

Triple: TypeAlias = tuple[ndarray, ndarray, ndarray]

CALIBRATED = {"min_calib_range": None, "max_calib_range": None}
_SMALLEST_SCALE = float(onp.finfo(FLOAT32).tiny)  # for values that are all zero
_LARGEST = float(onp.finfo(FLOAT32).max)
_END = ArrayType((1,), FLOAT32)


def steps(dtype: DType) -> float:
    """T: the integer that stands for the end of a range."""
    return float(onp.iinfo(dtype).max)


def number(value: float) -> ndarray:
    """A number as an end of a range."""
    return full(shape=(1,), value=float(value), dtype="float32")


def _expect_end(end: ArrayType) -> None:
    expect_dtype("an end of a range", end, FLOAT32)
    if end.size != 1:
        raise ShapeError(f"an end of a range has shape {end.shape}; expected one element")


def magnitude(low: ndarray, high: ndarray) -> ndarray:
    _expect_end(low.type)
    _expect_end(high.type)
    return call("maximum", abs(low.reshape(1)), abs(high.reshape(1)))


def scale_of_largest(dtype: DType, largest: ndarray) -> ndarray:
    return call("maximum_scalar", largest / steps(dtype), scalar=_SMALLEST_SCALE)


def scale_of(dtype: DType, low: ndarray, high: ndarray) -> ndarray:
    """What one step of such integers stands for."""
    return scale_of_largest(dtype, magnitude(low, high))


def real(integers: ndarray, low: ndarray, high: ndarray) -> ndarray:
    """The floats that a triple stands for."""
    expect_dtype("a quantized input", integers.type, INT8, UINT8, INT32)
    return dequantize(integers, scale_of(integers.dtype, low, high))


def rounded(x: ndarray, dtype: DType, low: ndarray, high: ndarray) -> Triple:
    """Floats as a triple with this range, which signed integers make symmetric."""
    integers = quantize(x, scale_of(dtype, low, high), dtype=dtype.name)[0]
    if dtype == UINT8:
        return integers, low.reshape(1).copy(), high.reshape(1).copy()
    return integers, -magnitude(low, high), magnitude(low, high)


def is_range(low: float, high: float) -> bool:
    """Whether they are in order, and finite in float32."""
    return -_LARGEST <= low <= high <= _LARGEST


def is_calibrated(min_calib_range: float | None, max_calib_range: float | None, **_: Any) -> bool:
    if min_calib_range is None and max_calib_range is None:
        return False
    low, high = min_calib_range, max_calib_range
    if low is None or high is None or not is_range(low, high):
        raise ArgumentError(
            f"min_calib_range is {low} and max_calib_range is {high}; expected two finite "
            "numbers in order, or neither"
        )
    return True


def chosen_dtype(out_type: str, **calibration: Any) -> DType:
    """The type "auto" is uint8 if the calibrated minimum is not negative, and otherwise int8."""
    check_choice("out_type", out_type, "auto", "int8", "uint8")
    unsigned = is_calibrated(**calibration) and calibration["min_calib_range"] >= 0
    return (UINT8 if unsigned else INT8) if out_type == "auto" else as_dtype(out_type)


def range_of(x: ndarray, **calibration: Any) -> tuple[ndarray, ndarray]:
    if is_calibrated(**calibration):
        return number(calibration["min_calib_range"]), number(calibration["max_calib_range"])
    return (x.min().reshape(1), x.max().reshape(1)) if x.type.size else (number(0), number(0))


def to_triple(x: ndarray, out_type: str, **calibration: Any) -> Triple:
    """Floats as a triple with the calibrated range, or else with their own."""
    return rounded(x, chosen_dtype(out_type, **calibration), *range_of(x, **calibration))


def zero_point_for(low: float, high: float) -> int:
    """The uint8 that stands for 0 if the integers span a range which holds negative numbers."""
    return min(max(round(255 * low / (low - max(high, 0))), 1), 254)


def scale_for(dtype: DType, low: ndarray, high: ndarray, zero_point: int) -> ndarray:
    """The least scale with which the integers on both sides of the zero point reach so far."""
    if 0 < zero_point < 255:
        low, high = low * (255 / zero_point), high * (255 / (255 - zero_point))
    return scale_of(dtype, low, high)


def _to_range(x: ndarray, out_type: str, zero_point: int, **calibration: Any) -> Any:
    dtype = chosen_dtype(out_type, **calibration)
    scale = scale_for(dtype, *range_of(x, **calibration), zero_point)
    return quantize(x, scale, dtype=dtype.name, zero_point=zero_point)


# `quantize_v2` with the results of `quantize`: integers and their scale. The converter emits it.
quantize_to_range = Op[Arrays](
    "quantize_to_range",
    attrs={"out_type": "int8", **CALIBRATED, "zero_point": 0},
    formula=_to_range,
    outputs=2,
    traits=Trait.QUANTIZED,
)
# x itself. It notes the range of a result that stays in float here, for runtimes whose INT8
# layers can only give integers.
calibrated_range = Op("calibrated_range", attrs=CALIBRATED, formula=lambda x, **_: x.copy())


def _converter(
    name: str, formula: Rule, dtype_of: Rule, takes: list[DType], **attrs: Any
) -> Op[Arrays]:
    """An operator from data, and perhaps its range, to a triple."""

    def infer(x: ArrayType, *ends: ArrayType, **attrs: Any) -> tuple[ArrayType, ...]:
        expect_dtype("the input", x, *takes)
        for end in ends:
            _expect_end(end)
        return x.with_dtype(dtype_of(x, **attrs)), _END, _END

    return Op[Arrays](
        f"contrib_{name}",
        attrs=attrs,
        infer=infer,
        formula=formula,
        grad=refuse_gradient,
        weights=lambda shape, **_: [(1,), (1,)],
        outputs=3,
        mxnet=f"_contrib_{name}",
        traits=Trait.QUANTIZED,
    )


def _fixed_dtype(x: ArrayType, out_type: str) -> DType:
    check_choice("out_type", out_type, "int8", "uint8")
    return as_dtype(out_type)


def _quantize_v2(x: ndarray, **attrs: Any) -> Triple:
    """Integers stay as they are. Without a calibrated range they stand for themselves."""
    if x.dtype == FLOAT32:
        return to_triple(x, **attrs)
    if is_calibrated(**attrs):
        return x.copy(), *range_of(x, **attrs)
    return x.copy(), number(0 if x.dtype == UINT8 else -127), number(steps(x.dtype))


contrib_quantize = _converter(
    "quantize",
    lambda x, low, high, out_type: rounded(x, as_dtype(out_type), low, high),
    _fixed_dtype,
    [FLOAT32],
    out_type="uint8",
)
contrib_quantize_v2 = _converter(
    "quantize_v2",
    _quantize_v2,
    lambda x, **attrs: chosen_dtype(**attrs) if x.dtype == FLOAT32 else x.dtype,
    [FLOAT32, INT8, UINT8],
    out_type="int8",
    **CALIBRATED,
)
contrib_requantize = _converter(
    "requantize",
    lambda sums, low, high, **attrs: to_triple(real(sums, low, high), **attrs),
    lambda x, **attrs: chosen_dtype(**attrs),
    [INT32],
    out_type="int8",
    **CALIBRATED,
)


def _dequantize(integers: ndarray, low: ndarray, high: ndarray, out_type: str) -> ndarray:
    check_choice("out_type", out_type, "float32")
    return real(integers, low, high)


contrib_dequantize = Op(
    "contrib_dequantize",
    attrs={"out_type": "float32"},
    formula=_dequantize,
    weights=lambda shape, **_: [(1,), (1,)],
    mxnet="_contrib_dequantize",
    traits=Trait.QUANTIZED,
)


# Rounding to INT8 and back in floats, with a gradient that passes straight through it.


def weight_scales(weight: ndarray, per_row: bool, small_pairs: bool) -> ndarray:
    """A scale for each row, which maps its largest value, or that of all rows, to 127.

    With `small_pairs`, the sum of two neighbours counts as a value too. With an odd number of
    channels, as in an image, any two may come to be a pair.
    """
    largest = abs(weight).max(range(1, weight.ndim))
    if small_pairs:
        rows = move_axis(weight, 1, -1).reshape(weight.shape[0], -1)
        step = 1 if weight.shape[1] % 2 else 2
        largest = call("maximum", largest, abs(rows[:, :-1:step] + rows[:, 1::step]).max(1))
    if not per_row:
        largest = full_like(largest, fill_value=0) + largest.max()
    return scale_of_largest(INT8, largest)


def _simulate_weight(weight: ndarray, **attrs: bool) -> Any:
    scales = per_channel(detach(weight_scales(weight, **attrs)), weight.ndim, axis=0)
    return round_ste(weight / scales) * scales


def _simulate(x: ndarray, out_type: str, zero_point: int, **calibration: Any) -> Any:
    dtype = chosen_dtype(out_type, **calibration)
    scale = detach(scale_for(dtype, *range_of(x, **calibration), zero_point)).reshape(())
    low, high = limits(dtype)
    return round_ste((x / scale).clip(low - zero_point, high - zero_point)) * scale


# What `quantize_to_range` and `dequantize` make of x. No gradient reaches values that saturate.
simulate_int8 = Op("simulate_int8", attrs=quantize_to_range.attrs, formula=_simulate)
simulate_int8_weight = Op(
    "simulate_int8_weight", attrs={"per_row": True, "small_pairs": False}, formula=_simulate_weight
)

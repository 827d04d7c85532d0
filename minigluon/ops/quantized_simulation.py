"""Rounding to INT8 and back in floats, with a gradient that passes straight through it."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import ndarray
from minigluon.core.op import Op
from minigluon.core.types import INT8
from minigluon.ops import quantized_ranges as ranges
from minigluon.ops.activation import round_ste
from minigluon.ops.convolution import per_channel
from minigluon.ops.creation import full_like
from minigluon.ops.elementwise import detach
from minigluon.ops.quantized import limits


def weight_scales(weight: ndarray, per_row: bool) -> ndarray:
    """A scale for each row, which maps its largest value, or that of all rows, to 127."""
    largest = abs(weight).max(range(1, weight.ndim))
    if not per_row:
        largest = full_like(largest, fill_value=0) + largest.max()
    return ranges.scale_of_largest(INT8, largest)


def _simulate_weight(weight: ndarray, per_row: bool) -> Any:
    scales = per_channel(detach(weight_scales(weight, per_row)), weight.ndim, axis=0)
    return round_ste(weight / scales) * scales


def _simulate(x: ndarray, out_type: str, **calibration: Any) -> Any:
    dtype = ranges.chosen_dtype(out_type, **calibration)
    scale = detach(ranges.scale_of(dtype, *ranges.range_of(x, **calibration))).reshape(())
    return round_ste((x / scale).clip(*limits(dtype))) * scale


# What `quantize_to_range` and `dequantize` make of x. No gradient reaches values that saturate.
simulate_int8 = Op("simulate_int8", attrs=ranges.quantize_to_range.attrs, formula=_simulate)
simulate_int8_weight = Op("simulate_int8_weight", attrs={"per_row": True}, formula=_simulate_weight)

"""The `intgemm` operators, with which Sockeye computes in INT8.

A prepared weight is a plain row-major matrix here. In MXNet its layout depends on the CPU, which
is why files hold weights from before `prepare_weight`.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.op import REQUIRED
from minigluon.core.types import FLOAT32, FLOAT64, INT8
from minigluon.ops.checks import expect_dtype
from minigluon.ops.classic.define import classic


def _prepare(x: ndarray, largest: ndarray) -> ndarray:
    return call("rint", x * (127 / largest)).clip(-127, 127).astype(INT8)


def _prepare_weight(weight: ndarray, *largest: ndarray, already_quantized: bool) -> ndarray:
    if bool(largest) == bool(already_quantized):
        raise ArgumentError("intgemm_prepare_weight takes either maxabs or already_quantized=True")
    expect_dtype("the weight", weight.type, INT8 if already_quantized else FLOAT32)
    return weight.copy() if already_quantized else _prepare(weight, *largest)


def _fully_connected(
    x: ndarray, weight: ndarray, *others: ndarray, no_bias: bool, out_type: str, **attrs: Any
) -> Any:
    """`others` are the scale, for a float result, and the bias. Float data is quantized first."""
    check_choice("out_type", out_type, "float32", "int32")
    expect_dtype("the weight", weight.type, INT8)
    expect_dtype("the data", x.type, INT8, *[FLOAT32] * (out_type == "float32"))
    if len(others) != (out_type == "float32") + (not no_bias):
        raise ArgumentError("expected a scale for a float32 result, and a bias unless no_bias")
    step: Any = 1
    if x.dtype == FLOAT32:
        largest = abs(x).max().clip(1e-30)
        x, step = _prepare(x, largest), largest / 127
    # float64 holds the sums exactly.
    sums = call("fully_connected", x.astype(FLOAT64), weight.astype(FLOAT64), no_bias=True, **attrs)
    y = sums.astype(FLOAT32) * (others[0] * step) if out_type == "float32" else sums.astype("int32")
    return y if no_bias else y + others[-1]


classic("_contrib_intgemm_maxabsolute", lambda x: abs(x).max().reshape(1))
classic("_contrib_intgemm_prepare_data", _prepare)
classic("_contrib_intgemm_prepare_weight", _prepare_weight, already_quantized=False)
classic("_contrib_intgemm_take_weight", lambda weight, rows: weight.take(rows, 0))
classic(
    "_contrib_intgemm_fully_connected",
    _fully_connected,
    num_hidden=REQUIRED,
    no_bias=False,
    flatten=True,
    out_type="float32",
)

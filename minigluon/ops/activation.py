"""Activation functions and softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import binary, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import ANY_VALUE, Op, Rule, Spelling
from minigluon.core.types import ArrayType, floating, normalize_axis
from minigluon.ops.checks import expect_float
from minigluon.ops.elementwise import erf, exp, expm1, log, log1p, quiet, same, select, tanh, unary

# The fixed point at which SELU keeps mean 0 and variance 1.
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _activation(act_type: str) -> Spelling:
    return Spelling("Activation", {"act_type": act_type})


def _leaky(act_type: str, *, has_slope: bool = False) -> Spelling:
    unused = ["lower_bound", "upper_bound", *["slope"] * (not has_slope)]
    return Spelling("LeakyReLU", {"act_type": act_type}, dict.fromkeys(unused, ANY_VALUE))


relu = unary(
    "relu",
    lambda x: onp.maximum(x, x.dtype.type(0)),
    same,
    lambda dy, y, x: dy * (y > 0),
    _activation("relu"),
    "_npx_relu",
)
sigmoid = unary(
    "sigmoid",
    quiet(lambda x: 1 / (1 + onp.exp(-x))),
    floating,
    lambda dy, y, x: dy * y * (1 - y),
    _activation("sigmoid"),
    "_npx_sigmoid",
)
softrelu = Op(
    "softrelu",
    infer=lambda x: x.with_dtype(floating(x.dtype)),
    formula=lambda x: relu(x) + log1p(exp(-abs(x))),
    grad=[lambda dy, y, x: dy * sigmoid(x)],
    mxnet=_activation("softrelu"),
)
softsign = Op(
    "softsign", formula=lambda x: x / (1 + abs(x)), mxnet=[_activation("softsign"), "softsign"]
)
log_sigmoid = Op("log_sigmoid", formula=lambda x: -softrelu(-x), mxnet=_activation("log_sigmoid"))
mish = Op("mish", formula=lambda x: x * tanh(softrelu(x)), mxnet=_activation("mish"))

leaky_relu = Op(
    "leaky_relu",
    attrs={"slope": 0.25},
    formula=lambda x, slope: select(x > 0, x, x * slope),
    mxnet=_leaky("leaky", has_slope=True),
)
elu = Op(
    "elu",
    attrs={"slope": 0.25},
    formula=lambda x, slope: select(x > 0, x, slope * expm1(binary("minimum", x, 0))),
    mxnet=_leaky("elu", has_slope=True),
)
selu = Op("selu", formula=lambda x: SELU_SCALE * elu(x, slope=SELU_ALPHA), mxnet=_leaky("selu"))
gelu = Op("gelu", formula=lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))), mxnet=_leaky("gelu"))


def _prelu(x: ndarray, slopes: ndarray) -> ndarray:
    if slopes.ndim == 1 and x.ndim > 1:
        if slopes.size not in (1, x.shape[1]):
            raise ShapeError(f"prelu: the input {x.shape} has no {slopes.size} channels on axis 1")
        slopes = slopes.reshape(-1, *[1] * (x.ndim - 2))
    return select(x > 0, x, x * slopes)


prelu = Op("prelu", formula=_prelu, mxnet=_leaky("prelu"))


def _softmax_type(x: ArrayType, axis: int) -> ArrayType:
    normalize_axis(axis, x.ndim)
    return expect_float("the input", x)


def _softmax_op(name: str, of_shifted: Rule, grad: Rule) -> Op:
    def formula(x: ndarray, axis: int) -> Any:
        # Subtracting the maximum changes no result, and keeps exp from overflowing.
        return of_shifted(x - x.max(axis, keepdims=True), axis) if x.size else x.copy()

    defaults = {"temperature": (None, 1), "dtype": (None,), "use_length": (False, None)}
    return Op(
        name,
        attrs={"axis": -1},
        infer=_softmax_type,
        formula=formula,
        grad=[grad],
        mxnet=Spelling(name, {}, defaults),
    )


def _shares(powers: ndarray, axis: int) -> ndarray:
    return powers / powers.sum(axis, keepdims=True)


softmax = _softmax_op(
    "softmax",
    lambda x, axis: _shares(exp(x), axis),
    lambda dy, y, x, axis: y * (dy - (dy * y).sum(axis, keepdims=True)),
)
log_softmax = _softmax_op(
    "log_softmax",
    lambda x, axis: x - log(exp(x).sum(axis, keepdims=True)),
    lambda dy, y, x, axis: dy - exp(y) * dy.sum(axis, keepdims=True),
)

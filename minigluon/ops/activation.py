"""Activation functions and softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as onp

from minigluon.core.array import binary, call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import ANY_VALUE, Op, Rule, Spelling, Trait
from minigluon.core.types import BOOL, INT64, ArrayType, broadcast_shapes, floating, normalize_axis
from minigluon.ops.checks import expect_float, expect_shape
from minigluon.ops.creation import coordinates, scalar_like
from minigluon.ops.elementwise import erf, exp, expm1, log, log1p, quiet, same, select, tanh, unary
from minigluon.ops.random import random_key, standard_uniform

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
    traits=Trait.NON_NEGATIVE,
)
sigmoid = unary(
    "sigmoid",
    quiet(lambda x: 1 / (1 + onp.exp(-x))),
    floating,
    lambda dy, y, x: dy * y * (1 - y),
    _activation("sigmoid"),
    "_npx_sigmoid",
    traits=Trait.NON_NEGATIVE,
)
softrelu = Op(
    "softrelu",
    infer=lambda x: x.with_dtype(floating(x.dtype)),
    formula=lambda x: relu(x) + log1p(exp(-abs(x))),
    grad=[lambda dy, y, x: dy * sigmoid(x)],
    mxnet=_activation("softrelu"),
    traits=Trait.POINTWISE,
)
softsign = Op(
    "softsign",
    formula=lambda x: x / (1 + abs(x)),
    mxnet=[_activation("softsign"), "softsign"],
    traits=Trait.POINTWISE,
)
log_sigmoid = Op(
    "log_sigmoid",
    formula=lambda x: -softrelu(-x),
    mxnet=_activation("log_sigmoid"),
    traits=Trait.POINTWISE,
)
mish = Op(
    "mish",
    formula=lambda x: x * tanh(softrelu(x)),
    mxnet=_activation("mish"),
    traits=Trait.POINTWISE,
)

leaky_relu = Op(
    "leaky_relu",
    attrs={"slope": 0.25},
    formula=lambda x, slope: select(x > 0, x, x * slope),
    mxnet=_leaky("leaky", has_slope=True),
    traits=Trait.POINTWISE,
)
elu = Op(
    "elu",
    attrs={"slope": 0.25},
    formula=lambda x, slope: select(x > 0, x, slope * expm1(binary("minimum", x, 0))),
    mxnet=_leaky("elu", has_slope=True),
    traits=Trait.POINTWISE,
)
selu = Op(
    "selu",
    formula=lambda x: SELU_SCALE * elu(x, slope=SELU_ALPHA),
    mxnet=_leaky("selu"),
    traits=Trait.POINTWISE,
)
gelu = Op(
    "gelu",
    formula=lambda x: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
    mxnet=_leaky("gelu"),
    traits=Trait.POINTWISE,
)
gelu_tanh = Op(
    "gelu_tanh",  # (1 + tanh u) / 2 is sigmoid 2u, which does not cancel for negative u
    formula=lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    traits=Trait.POINTWISE,
)
silu = Op("silu", formula=lambda x: x * sigmoid(x), traits=Trait.POINTWISE)
relu6 = Op("relu6", formula=lambda x: select(x >= 6, 6, relu(x)), traits=Trait.POINTWISE)
hardswish = Op("hardswish", formula=lambda x: x * relu6(x + 3) / 6, traits=Trait.POINTWISE)


def _prelu(x: ndarray, slopes: ndarray) -> ndarray:
    if slopes.ndim == 1 and x.ndim > 1:
        if slopes.size not in (1, x.shape[1]):
            raise ShapeError(f"prelu: the input {x.shape} has no {slopes.size} channels on axis 1")
        slopes = slopes.reshape(-1, *[1] * (x.ndim - 2))
    elif slopes.shape == x.shape[: slopes.ndim] != x.shape[-slopes.ndim :]:  # for each sample too
        slopes = slopes.reshape(*slopes.shape, *[1] * (x.ndim - slopes.ndim))
    return select(x > 0, x, x * slopes)


prelu = Op(
    "prelu", formula=_prelu, weights=lambda shape: [shape[1:2] or shape], mxnet=_leaky("prelu")
)


def _random_slopes(x: ndarray, lower_bound: float, upper_bound: float) -> ndarray:
    draws = standard_uniform(random_key(), shape=x.shape, dtype=x.dtype.name)
    return select(x > 0, x, x * (lower_bound + (upper_bound - lower_bound) * draws))


rrelu = Op(
    "rrelu",
    attrs={"lower_bound": 0.125, "upper_bound": 0.334},
    formula=lambda x, lower_bound, upper_bound: leaky_relu(
        x, slope=(lower_bound + upper_bound) / 2
    ),
    in_training=_random_slopes,
    mxnet=_leaky("rrelu"),
)


def _smooth_l1(x: ndarray, scalar: float) -> ndarray:
    if not scalar:
        raise ArgumentError("smooth_l1: scalar is 0; expected a positive number")
    knee = 1 / scalar**2
    near = abs(x) <= knee
    return select(near, select(near, x, 0) * x * (0.5 / knee), abs(x) - 0.5 * knee)


smooth_l1 = Op(
    "smooth_l1",
    attrs={"scalar": 1.0},
    formula=_smooth_l1,
    mxnet="smooth_l1",
    traits=Trait.POINTWISE,
)


def _straight_through(name: str, formula: Rule) -> Op:
    """A step function whose gradient is taken to be that of the identity."""
    return Op(
        name,
        infer=lambda x: expect_float("the input", x),
        formula=formula,
        grad=[lambda dy, y, x: dy],
        mxnet=f"_contrib_{name}",
    )


def _round_away(x: ndarray) -> ndarray:
    """Adding one half first would round the float just below a half up."""
    whole = call("floor", abs(x))
    return call("sign", x) * (whole + (abs(x) >= whole + 0.5) * (abs(x) != whole))


sign_ste = _straight_through("sign_ste", lambda x: call("sign", x))
round_ste = _straight_through("round_ste", _round_away)


def _masked(name: str, excluded: float) -> Op:
    def formula(x: ndarray, mask: ndarray, axis: int, temperature: float) -> ndarray:
        expect_float(f"the input of masked_{name}", x.type)
        if broadcast_shapes(x.shape, mask.shape) != x.shape:
            raise ShapeError(f"masked_{name}: the mask {mask.shape} does not fit into {x.shape}")
        mask = mask.astype(BOOL, copy=False).reshape((1,) * (x.ndim - mask.ndim) + mask.shape)
        # A row that is -inf throughout would give NaN, in the gradient too.
        filler = select(mask.any(axis, keepdims=True), scalar_like(-math.inf, x), 0)
        scores = select(mask, x if temperature == 1 else x / temperature, filler)
        return select(mask, call(name, scores, axis=axis), excluded)

    return Op(
        f"masked_{name}",
        attrs={"axis": -1, "temperature": 1.0},
        formula=formula,
        mxnet=Spelling(f"masked_{name}", {}, {"normalize": ANY_VALUE}),
    )


masked_softmax = _masked("softmax", 0)
masked_log_softmax = _masked("log_softmax", -math.inf)


def _of_prefixes(name: str, *mxnet: Spelling) -> Op:
    """Softmax over the first `lengths` elements of each row."""

    def formula(x: ndarray, lengths: ndarray, axis: int, temperature: float) -> ndarray:
        axis = normalize_axis(axis, x.ndim)
        expect_shape(f"{name}: length", lengths.type, x.shape[:axis] + x.shape[axis + 1 :])
        mask = coordinates(x.shape, axis) < call("expand_dims", lengths.astype(INT64), axis=axis)
        return call(f"masked_{name}", x, mask, axis=axis, temperature=temperature)

    return Op(f"{name}_of_prefixes", attrs=masked_softmax.attrs, formula=formula, mxnet=mxnet)


# Ahead of `softmax`, because a file's node is matched with the spellings in this order.
_of_prefixes("softmax", Spelling("softmax", {"use_length": True}, {"dtype": (None,)}))
_of_prefixes("log_softmax")


def _softmax_type(x: ArrayType, axis: int) -> ArrayType:
    normalize_axis(axis, x.ndim)
    return expect_float("the input", x)


def _softmax_op(name: str, of_shifted: Rule, grad: Rule, traits: Trait = Trait.NONE) -> Op:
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
        traits=traits,
    )


def _shares(powers: ndarray, axis: int) -> ndarray:
    return powers / powers.sum(axis, keepdims=True)


softmax = _softmax_op(
    "softmax",
    lambda x, axis: _shares(exp(x), axis),
    lambda dy, y, x, axis: y * (dy - (dy * y).sum(axis, keepdims=True)),
    Trait.NON_NEGATIVE,
)
log_softmax = _softmax_op(
    "log_softmax",
    lambda x, axis: x - log(exp(x).sum(axis, keepdims=True)),
    lambda dy, y, x, axis: dy - exp(y) * dy.sum(axis, keepdims=True),
)

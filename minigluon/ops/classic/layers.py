"""Layers that Gluon dropped, among them the outputs that bring their own loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.op import ANY_VALUE, REQUIRED, Op, Spelling, Trait
from minigluon.core.types import ArrayType, Shape, as_tuple
from minigluon.ops.activation import leaky_relu, log_softmax, prelu, sigmoid, softmax
from minigluon.ops.checks import expect_float
from minigluon.ops.classic.define import also_spelled, classic
from minigluon.ops.creation import full
from minigluon.ops.pooling import pooling
from minigluon.ops.shape import concatenate, move_axis


def _softmax_activation(x: ndarray, mode: str) -> Any:
    check_choice("mode", mode, "instance", "channel")
    return softmax(x, axis=1 if mode == "channel" else -1)


def _lrn(x: ndarray, nsize: int, alpha: float, beta: float, knorm: float) -> Any:
    """x / (knorm + alpha × the mean square of the `nsize` nearest channels) ** beta."""
    if nsize < 1 or nsize % 2 == 0:
        raise ArgumentError(f"LRN: nsize is {nsize}; expected an odd number of channels")
    margin = full(shape=(x.shape[0], nsize // 2, *x.shape[2:]), value=0, dtype=x.dtype.name)
    squares = concatenate(margin, x * x, margin, dim=1)
    total = sum(squares[:, first : first + x.shape[1]] for first in range(nsize))
    return x * (knorm + alpha / nsize * total) ** -beta


def _first_pooling(x: ndarray, pool_type: str, **attrs: Any) -> Any:
    """Unlike later ones, its mean divides by the whole kernel even where that hangs over."""
    if pool_type != "avg" or attrs["global_pool"]:
        return pooling(x, pool_type=pool_type, **attrs)
    return pooling(x, pool_type="sum", **attrs) / math.prod(as_tuple(attrs["kernel"]))


def _tempered(name: str, function: Op, sign: int) -> None:
    """For the attributes that `softmax` and `log_softmax` themselves do not take."""

    def formula(x: ndarray, axis: int, temperature: float, dtype: str | None) -> Any:
        return function(x.astype(dtype or x.dtype, copy=False) / (sign * temperature), axis=axis)

    spelling = Spelling(name, {}, {"use_length": (False, None)})
    classic(spelling, formula, axis=-1, temperature=1.0, dtype=None)


_tempered("softmax", softmax, 1)
_tempered("log_softmax", log_softmax, 1)
_tempered("softmin", softmax, -1)
# Without an `act_type`, it is the leaky one.
also_spelled(
    leaky_relu, Spelling("LeakyReLU", {"act_type": None}, leaky_relu.spellings[0].tolerated)
)
prelu.weights = lambda shape: [shape[1:2] or shape]
classic("SoftmaxActivation", _softmax_activation, mode="instance")
classic(
    "Pooling_v1",
    _first_pooling,
    **{name: value for name, value in pooling.attrs.items() if name != "count_include_pad"},
)
classic("LRN", _lrn, nsize=REQUIRED, alpha=1e-4, beta=0.75, knorm=2)

# The outputs give a prediction. Backward sends on the gradient of a loss, whatever arrives.


def _regression_output(name: str, predict: Op | None, slope: Callable[[ndarray], ndarray]) -> None:
    def grad(dy: ndarray, y: ndarray, x: ndarray, label: ndarray, grad_scale: float) -> ndarray:
        return slope(y - label.reshape(y.shape)) * (grad_scale / math.prod(y.shape[1:]))

    Op(
        f"classic_{name}",
        attrs={"grad_scale": 1.0},
        infer=lambda x, label, grad_scale: expect_float("the input", x),
        formula=lambda x, label, grad_scale: predict(x) if predict else x.copy(),
        grad=[grad],
        weights=lambda shape, grad_scale: [shape[:1] if shape[1:] == (1,) else shape],
        mxnet=name,
        traits=Trait.LOSS_HEAD,
    )


_regression_output("LinearRegressionOutput", None, lambda error: error)
_regression_output("LogisticRegressionOutput", sigmoid, lambda error: error)
_regression_output("MAERegressionOutput", None, lambda error: call("sign", error))


def _classes_last(x: ndarray, multi_output: bool, preserve_shape: bool, **_: Any) -> ndarray:
    if multi_output:
        return move_axis(x, 1, -1)
    return x if preserve_shape else call("flatten", x)


def _like_input(rows: ndarray, x: ndarray, multi_output: bool, **_: Any) -> ndarray:
    return move_axis(rows, -1, 1) if multi_output else rows.reshape(x.shape)


def _label_shapes(shape: Shape, multi_output: bool, preserve_shape: bool, **_: Any) -> list[Shape]:
    if multi_output:
        return [shape[:1] + shape[2:]]
    return [shape[:-1] if preserve_shape else shape[:1]]


def _softmax_output_type(x: ArrayType, label: ArrayType, **attrs: Any) -> ArrayType:
    check_choice("normalization", attrs["normalization"], "null", "batch", "valid")
    return expect_float("the input", x)


def _cross_entropy_grad(dy: ndarray, y: ndarray, x: ndarray, label: ndarray, **attrs: Any) -> Any:
    """The probabilities less the label, which is a class number or, if of their shape, theirs."""
    scale = attrs["grad_scale"] * (dy if attrs["out_grad"] else 1)
    if label.shape == y.shape:
        return (y - label) * scale
    rows = _classes_last(y, **attrs)
    label = label.reshape(rows.shape[:-1])
    target = call("one_hot", label, depth=rows.shape[-1], dtype=y.dtype.name)
    if (alpha := attrs["smooth_alpha"]) and not attrs["multi_output"]:  # as in MXNet
        target = target * (1 - alpha) + (1 - target) * alpha / (rows.shape[-1] - 1)
    error = rows - target
    count: Any = label.size
    if attrs["use_ignore"]:
        counted = (label != attrs["ignore_label"]).astype(y.dtype)
        error, count = error * counted[..., None], counted.sum().clip(1)
    places = math.prod(y.shape[2:]) if attrs["multi_output"] else 1
    divisor = {"null": places, "batch": label.size, "valid": count}[attrs["normalization"]]
    return _like_input(error, x, **attrs) * scale / divisor


Op(
    "classic_SoftmaxOutput",
    attrs={
        "grad_scale": 1.0,
        "ignore_label": -1,
        "multi_output": False,
        "use_ignore": False,
        "preserve_shape": False,
        "normalization": "null",
        "out_grad": False,
        "smooth_alpha": 0.0,
    },
    infer=_softmax_output_type,
    formula=lambda x, label, **attrs: _like_input(softmax(_classes_last(x, **attrs)), x, **attrs),
    grad=[_cross_entropy_grad],
    weights=_label_shapes,
    mxnet=["SoftmaxOutput", "Softmax"],
    traits=Trait.LOSS_HEAD,
)


def _make_loss_grad(
    dy: ndarray, y: ndarray, x: ndarray, grad_scale: float, valid_thresh: float, normalization: str
) -> Any:
    count: Any = x.shape[0] if normalization == "batch" else 1
    if normalization == "valid":
        count = (x > valid_thresh).astype(x.dtype).sum().clip(1)
    return full(shape=x.shape, value=grad_scale, dtype=x.dtype.name) / count


def _loss_type(x: ArrayType, *_: ArrayType, normalization: str, **attrs: Any) -> ArrayType:
    check_choice("normalization", normalization, "null", "batch", "valid")
    return expect_float("the input", x)


Op(
    "classic_MakeLoss",
    attrs={"grad_scale": 1.0, "valid_thresh": 0.0, "normalization": "null"},
    infer=_loss_type,
    formula=lambda x, **_: x.copy(),
    grad=[_make_loss_grad],
    mxnet=["MakeLoss", "make_loss"],
)


def _hinge_grad(dy: ndarray, y: ndarray, x: ndarray, label: ndarray, **attrs: Any) -> Any:
    """One class against all: the right score should exceed the margin, the others its negative."""
    sign = call("one_hot", label, depth=x.shape[1], off_value=-1.0, dtype=x.dtype.name)
    shortfall = (attrs["margin"] - sign * x).clip(0)
    slope = shortfall > 0 if attrs["use_linear"] else 2 * shortfall
    return -sign * slope * attrs["regularization_coefficient"]


Op(
    "classic_SVMOutput",
    attrs={"margin": 1.0, "regularization_coefficient": 1.0, "use_linear": False},
    infer=lambda x, label, **_: expect_float("the input", x),
    formula=lambda x, label, **_: x.copy(),
    grad=[_hinge_grad],
    weights=lambda shape, **_: [shape[:1]],
    mxnet="SVMOutput",
    traits=Trait.LOSS_HEAD,
)
Op(
    "classic_gradientmultiplier",
    attrs={"scalar": 1.0},
    infer=lambda x, scalar: x,
    formula=lambda x, scalar: x.copy(),
    grad=[lambda dy, y, x, scalar: dy * scalar],
    mxnet=Spelling("_contrib_gradientmultiplier", {}, {"is_int": ANY_VALUE}),
)
classic(
    "softmax_cross_entropy", lambda x, label: -call("pick", log_softmax(x), label).sum().reshape(1)
)

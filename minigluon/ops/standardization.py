"""Normalization within each sample."""

from __future__ import annotations

import math

from minigluon.core.array import ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import Op, Spelling
from minigluon.core.types import ArrayType, Axes, Shape, normalize_axes
from minigluon.ops.checks import expect_at_least, expect_float
from minigluon.ops.convolution import per_channel
from minigluon.ops.elementwise import sqrt, square
from minigluon.ops.normalization import channel_vectors, normalized_type, statistics_dtype

WITHOUT_MOMENTS = {"output_mean_var": (False, None)}


def moments(x: ndarray, axis: Axes, eps: float) -> tuple[ndarray, ndarray]:
    """The mean and √(var + eps), shaped to broadcast against `x`."""
    mean = x.mean(axis, statistics_dtype(x.dtype), keepdims=True)
    return mean, sqrt(square(x - mean).mean(axis, keepdims=True) + eps)


def _standardized_type(x: ArrayType, axis: Axes, eps: float) -> ArrayType:
    normalize_axes(axis, x.ndim)
    return expect_float("the input", x).with_dtype(statistics_dtype(x.dtype))


def _standardize(x: ndarray, axis: Axes, eps: float) -> ndarray:
    mean, spread = moments(x, axis, eps)
    return (x - mean) * (1 / spread)


def _standardize_grad(dy: ndarray, y: ndarray, x: ndarray, axis: Axes, eps: float) -> ndarray:
    """`dy` without what would shift the mean or stretch the variance, over the spread."""
    shift, stretch = dy.mean(axis, keepdims=True), (dy * y).mean(axis, keepdims=True)
    return (dy - shift - y * stretch) * (1 / moments(x, axis, eps)[1])


# (x - mean) / √(var + eps) over some axes, in float32 for float16 data.
standardize = Op(
    "standardize",
    attrs={"axis": -1, "eps": 1e-5},
    infer=_standardized_type,
    formula=_standardize,
    grad=[_standardize_grad],
)


def _rescaled(unit: ndarray, x: ndarray, gamma: ndarray, beta: ndarray, axis: int) -> ndarray:
    normalized_type(x.type, gamma.type, beta.type, axis=axis)
    y: ndarray = unit * per_channel(gamma, x.ndim, axis) + per_channel(beta, x.ndim, axis)
    return y.astype(x.dtype, copy=False)


layer_norm = Op(
    "layer_norm",
    attrs=standardize.attrs,
    formula=lambda x, gamma, beta, axis, eps: _rescaled(
        standardize(x, axis=axis, eps=eps), x, gamma, beta, axis
    ),
    weights=lambda shape, axis, eps: channel_vectors(shape, axis, 2),
    mxnet=Spelling("LayerNorm", {}, WITHOUT_MOMENTS),
)


def _rms_norm(x: ndarray, gamma: ndarray, axis: int, eps: float) -> ndarray:
    normalized_type(x.type, gamma.type, axis=axis)
    wide = x.astype(statistics_dtype(x.dtype), copy=False)
    unit = wide * (1 / sqrt(square(wide).mean(axis, keepdims=True) + eps))
    y: ndarray = unit * per_channel(gamma, x.ndim, axis)
    return y.astype(x.dtype, copy=False)


rms_norm = Op(
    "rms_norm",
    attrs=standardize.attrs,
    formula=_rms_norm,
    weights=lambda shape, axis, eps: channel_vectors(shape, axis, 1),
)


def by_group(x: ndarray, groups: int) -> ndarray:
    """(batch, channels, ...) as (batch, groups, the elements of a group)."""
    return x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)


def _group_norm(x: ndarray, gamma: ndarray, beta: ndarray, num_groups: int, eps: float) -> ndarray:
    expect_at_least("num_groups", num_groups, 1)
    if x.ndim < 2 or x.shape[1] % num_groups:
        raise ShapeError(
            f"group_norm: the input has shape {x.shape}; expected (batch, channels, ...) with "
            f"channels that form {num_groups} equal groups"
        )
    unit = standardize(by_group(x, num_groups), eps=eps).reshape(x.shape)
    return _rescaled(unit, x, gamma, beta, 1)


def _instance_norm(x: ndarray, gamma: ndarray, beta: ndarray, eps: float) -> ndarray:
    if x.ndim < 3:
        raise ShapeError(
            f"instance_norm: the input has shape {x.shape}; expected batch, channels and more axes"
        )
    return _rescaled(standardize(x, axis=tuple(range(2, x.ndim)), eps=eps), x, gamma, beta, 1)


def _on_second_axis(shape: Shape, **_: object) -> list[Shape]:
    return channel_vectors(shape, 1, 2)


group_norm = Op(
    "group_norm",
    attrs={"num_groups": 1, "eps": 1e-5},
    formula=_group_norm,
    weights=_on_second_axis,
    mxnet=Spelling("GroupNorm", {}, WITHOUT_MOMENTS),
)
instance_norm = Op(
    "instance_norm",
    attrs={"eps": 1e-3},
    formula=_instance_norm,
    weights=_on_second_axis,
    mxnet="InstanceNorm",
)

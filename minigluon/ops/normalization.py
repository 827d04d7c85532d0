"""Batch normalization."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import DTypeError, ParameterShapeError
from minigluon.core.op import ANY_VALUE, Arrays, Op, Spelling
from minigluon.core.state import modes
from minigluon.core.types import FLOAT32, ArrayType, DType, Shape, normalize_axis
from minigluon.ops.checks import expect_float
from minigluon.ops.convolution import per_channel
from minigluon.ops.elementwise import detach, sqrt, square
from minigluon.ops.reduction import reduced_count


def statistics_dtype(dtype: DType) -> DType:
    """Statistics are kept in float32 even for float16 data."""
    return onp.promote_types(dtype, FLOAT32)


def normalized_type(x: ArrayType, *vectors: ArrayType, axis: int, **_: Any) -> ArrayType:
    channels = x.shape[normalize_axis(axis, x.ndim)]
    expect_float("the input", x)
    for vector in vectors:
        if vector.shape != (channels,):
            raise ParameterShapeError(
                f"the input of shape {x.shape} has {channels} channels on axis {axis}; "
                f"expected {vector.size}, for parameters of shape {vector.shape}"
            )
        if vector.dtype not in (x.dtype, statistics_dtype(x.dtype)):
            raise DTypeError(
                f"the input is {x.dtype}; expected {vector.dtype}, like the parameters"
            )
    return x


def _other_axes(x: ndarray, axis: int) -> tuple[int, ...]:
    return tuple(index for index in range(x.ndim) if index != axis % x.ndim)


def gain(gamma: ndarray, var: ndarray, eps: float, fix_gamma: bool = False, **_: Any) -> ndarray:
    """What each channel's distance from its mean is multiplied by."""
    return (1 if fix_gamma else gamma) / sqrt(var + eps)


def _normalize(
    x: ndarray, gamma: ndarray, beta: ndarray, mean: ndarray, var: ndarray, axis: int, **attrs: Any
) -> ndarray:
    center, scale, shift = (
        per_channel(vector, x.ndim, axis) for vector in (mean, gain(gamma, var, **attrs), beta)
    )
    y: ndarray = (x - center) * scale + shift
    return y.astype(x.dtype, copy=False)


def _batch_norm_grad(
    wanted: list[bool], dy: ndarray, y: ndarray, *inputs: ndarray, axis: int, **attrs: Any
) -> list[ndarray | None]:
    """With fixed statistics, which get no gradient."""
    x, gamma, _, mean, var = inputs
    others = _other_axes(x, axis)
    dx = dgamma = None
    if wanted[0]:
        dx = dy * per_channel(gain(gamma, var, **attrs), x.ndim, axis)
    if wanted[1] and not attrs["fix_gamma"]:
        centered = x - per_channel(mean, x.ndim, axis)
        dgamma = (dy * centered).sum(others) / sqrt(var + attrs["eps"])
    return [dx, dgamma, dy.sum(others) if wanted[2] else None, None, None]


def _statistics(x: ndarray, axis: int) -> tuple[ndarray, ndarray]:
    others = _other_axes(x, axis)
    mean = x.mean(others, statistics_dtype(x.dtype))
    return mean, square(x - per_channel(mean, x.ndim, axis)).mean(others)


def _with_batch_statistics(
    x: ndarray, gamma: ndarray, beta: ndarray, axis: int, **attrs: Any
) -> tuple[ndarray, ndarray, ndarray]:
    mean, var = _statistics(x, axis)
    return _normalize(x, gamma, beta, mean, var, axis, **attrs), mean, var


def _batch_statistics_grad(
    wanted: list[bool],
    heads: tuple[Any, Any, Any],
    results: tuple[ndarray, ndarray, ndarray],
    x: ndarray,
    gamma: ndarray,
    beta: ndarray,
    axis: int,
    **attrs: Any,
) -> list[ndarray | None]:
    """The gradient reaches x directly and through the batch's mean and variance."""
    (dy, dmean, dvar), (_, mean, var) = heads, results
    others = _other_axes(x, axis)

    def spread(vector: ndarray) -> Any:
        return per_channel(vector, x.ndim, axis)

    # `x - spread(mean)` is written twice on purpose: recomputing it is cheaper than storing it.
    dx = dgamma = dbeta = None
    dmean, dvar = (0 * mean if head is None else head for head in (dmean, dvar))
    scale = gain(gamma, var, **attrs)
    if dy is not None:
        dbeta, moment = dy.sum(others, mean.dtype), (dy * (x - spread(mean))).sum(others)
        dgamma = None if attrs["fix_gamma"] else moment / sqrt(var + attrs["eps"])
        dmean = dmean - dbeta * scale
        dvar = dvar - 0.5 * moment * scale / (var + attrs["eps"])
    if wanted[0]:
        count = reduced_count(x.shape, others)
        dx = spread(dmean / count) + spread(2 * dvar / count) * (x - spread(mean))
        dx = dx if dy is None else dx + dy * spread(scale)
    return [dx, dgamma, dbeta]


def _statistics_types(x: ArrayType, *vectors: ArrayType, **attrs: Any) -> tuple[ArrayType, ...]:
    statistic = vectors[0].with_dtype(statistics_dtype(x.dtype))
    return normalized_type(x, *vectors, **attrs), statistic, statistic


NORMALIZE = {"axis": 1, "eps": 1e-3, "fix_gamma": True}

# The normalized batch, with its own mean and biased variance.
batch_norm_training = Op[Arrays](
    "batch_norm_training",
    attrs=NORMALIZE,
    infer=_statistics_types,
    formula=_with_batch_statistics,
    grad=_batch_statistics_grad,
    outputs=3,
)


def _train(*inputs: ndarray, momentum: float, use_global_stats: bool, **attrs: Any) -> Any:
    if use_global_stats or not inputs[0].type.size:  # an empty batch has no statistics
        return None
    batch_norm.result_types([array.type for array in inputs], attrs)
    y, *statistics = batch_norm_training(*inputs[:3], **attrs)
    with modes(recording=False):
        for running, current in zip(inputs[3:], statistics, strict=True):
            moved = detach(running * momentum + current * (1 - momentum))
            running._assign(moved.astype(running.dtype, copy=False))
    return y


def channel_vectors(shape: Shape, axis: int, count: int) -> list[Shape]:
    """The shapes of `count` parameters with a value for each channel."""
    return [(shape[normalize_axis(axis, len(shape))],)] * count


_TOLERATED = {
    "output_mean_var": (False,),
    **dict.fromkeys(["cudnn_off", "min_calib_range", "max_calib_range"], ANY_VALUE),
}


# Inputs: data, gamma, beta, running mean, running variance. Training updates the last two.
batch_norm: Op = Op(
    "batch_norm",
    attrs={**NORMALIZE, "momentum": 0.9, "use_global_stats": False},
    infer=normalized_type,
    formula=_normalize,
    grad=_batch_norm_grad,
    weights=lambda shape, axis, **_: channel_vectors(shape, axis, 4),
    in_training=_train,
    statistics=(3, 4),
    mxnet=[
        Spelling("BatchNorm", {}, _TOLERATED),
        Spelling("_contrib_SyncBatchNorm", {}, _TOLERATED | {"ndev": ANY_VALUE, "key": ANY_VALUE}),
    ],
)

# The mean and variance that `batch_norm` uses, from its data and its running statistics.
batch_statistics = Op[Arrays](
    "batch_statistics",
    attrs={"axis": 1, "use_global_stats": False},
    formula=lambda x, mean, var, **_: (mean.copy(), var.copy()),
    in_training=lambda x, mean, var, axis, use_global_stats: (
        None if use_global_stats else _statistics(x, axis)
    ),
    outputs=2,
)

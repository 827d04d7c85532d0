"""The operators behind the layers.

`workspace`, `cudnn_tune` and `cudnn_off` tune MXNet's own kernels and have no effect here.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, UnsupportedError, check_choice
from minigluon.core.types import as_dtype, as_tuple
from minigluon.ops.shape import move_axis
from minigluon.ops.window import CHANNELS_FIRST, CHANNELS_LAST

__all__ = ["batch_norm", "convolution", "dropout", "embedding", "fully_connected", "pooling"]


def _sizes(value: Any, rank: int = 1) -> tuple[int, ...]:
    return () if value is None else as_tuple(as_attribute(value), rank)


def _is_channels_last(layout: str | None, data: ndarray) -> bool:
    check_choice("layout", layout, None, *CHANNELS_FIRST, *CHANNELS_LAST)
    if layout and isinstance(data, ndarray) and data.ndim != len(layout):
        raise ShapeError(
            f"the input has shape {data.type.shape}; expected {len(layout)} dimensions, {layout}"
        )
    return layout in CHANNELS_LAST


def _biases(bias: ndarray | None, no_bias: bool) -> list[ndarray]:
    if bias is None and not no_bias:
        raise ArgumentError("no_bias is False, but there is no bias")
    return [] if bias is None else [bias]


def fully_connected(
    x: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    num_hidden: int | None = None,
    no_bias: bool = True,
    flatten: bool = True,
) -> ndarray:
    """x Wᵀ + b, over all axes but the first, or without `flatten` over the last.

    As in MXNet, a bias is added only with `no_bias=False`.
    """
    biases = [] if no_bias else _biases(bias, no_bias)
    units = weight.type.shape[0] if num_hidden is None else as_attribute(num_hidden)
    return call(
        "fully_connected", x, weight, *biases, num_hidden=units, no_bias=no_bias, flatten=flatten
    )


def convolution(
    data: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    kernel: Any = None,
    stride: Any = None,
    dilate: Any = None,
    pad: Any = None,
    num_filter: int = 1,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: str | None = None,
) -> ndarray:
    """Cross-correlation in one to three dimensions; the weight has the layout of the data.

    `workspace`, `cudnn_tune` and `cudnn_off` have no effect.
    """
    biases = [] if no_bias else _biases(bias, no_bias)
    last = _is_channels_last(layout, data)
    if last:
        data, weight = move_axis(data, -1, 1), move_axis(weight, -1, 1)
    kernel = _sizes(kernel)
    y = call(
        "convolution",
        data,
        weight,
        *biases,
        kernel=kernel,
        stride=_sizes(stride, len(kernel)),
        pad=_sizes(pad, len(kernel)),
        dilate=_sizes(dilate, len(kernel)),
        num_filter=as_attribute(num_filter),
        num_group=as_attribute(num_group),
        no_bias=no_bias,
    )
    return move_axis(y, 1, -1) if last else y


def pooling(
    data: ndarray,
    kernel: Any = None,
    stride: Any = None,
    pad: Any = None,
    pool_type: str = "max",
    pooling_convention: str = "valid",
    global_pool: bool = False,
    cudnn_off: bool = False,
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
) -> ndarray:
    """The "max", "avg", "sum" or "lp" norm of each window, or with `global_pool` of each channel.

    The convention "full" keeps a last window that hangs over the edge; "valid" drops it.
    `cudnn_off` has no effect.
    """
    if pool_type == "lp" and not p_value:
        raise ArgumentError("pool_type='lp' needs a p_value")
    exponent = p_value if pool_type == "lp" else None
    last = _is_channels_last(layout, data)
    data = move_axis(data, -1, 1) if last else data
    kernel = _sizes(kernel)
    y = call(
        "pooling",
        abs(data) ** exponent if exponent else data,
        pool_type="sum" if exponent else pool_type,
        kernel=kernel,
        stride=_sizes(stride, len(kernel)),
        pad=_sizes(pad, len(kernel)),
        pooling_convention=pooling_convention,
        global_pool=global_pool,
        count_include_pad=count_include_pad,
    )
    y = y ** (1 / exponent) if exponent else y
    return move_axis(y, 1, -1) if last else y


def batch_norm(
    x: ndarray,
    gamma: ndarray,
    beta: ndarray,
    running_mean: ndarray,
    running_var: ndarray,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
) -> ndarray:
    """(x - mean) / √(var + eps) × gamma + beta, for each channel along `axis`.

    Training uses the batch's statistics and moves the running ones towards them, unless
    `use_global_stats` is set. With `fix_gamma`, gamma counts as 1. `cudnn_off` has no effect.
    """
    if output_mean_var:
        raise UnsupportedError("output_mean_var is not supported; use x.mean() and x.var()")
    return call(
        "batch_norm",
        *(x, gamma, beta, running_mean, running_var),
        axis=axis,
        eps=eps,
        fix_gamma=fix_gamma,
        momentum=momentum,
        use_global_stats=use_global_stats,
    )


def dropout(
    data: ndarray, p: float = 0.5, mode: str = "training", axes: Any = None, cudnn_off: bool = False
) -> ndarray:
    """Zeroes each element with probability `p` and scales the rest up, in "training" or "always".

    One choice serves all along `axes`. `cudnn_off` has no effect.
    """
    check_choice("mode", mode, "training", "always")
    return call("dropout", data, p=p, mode=mode, axes=_sizes(axes))


def embedding(
    data: ndarray,
    weight: ndarray,
    input_dim: int | None = None,
    output_dim: int | None = None,
    dtype: Any = "float32",
    sparse_grad: bool = False,
) -> ndarray:
    """The rows of `weight` at the indices in `data`, which are clipped to its range.

    The result has the weight's dtype, so `dtype` has no effect.
    """
    as_dtype(dtype)
    if sparse_grad:
        raise UnsupportedError("gradients are always dense; pass sparse_grad=False")
    rows, columns = weight.type.shape
    return call(
        "embedding", data, weight, input_dim=input_dim or rows, output_dim=output_dim or columns
    )

"""Normalization."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, call, dtype_name, ndarray
from minigluon.core.errors import UnsupportedError
from minigluon.npx.faces import into, takes_out
from minigluon.ops.normalization import batch_statistics
from minigluon.ops.standardization import by_group, moments

__all__ = [
    "batch_norm",
    "batch_norm_with_relu",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "norm",
    "sync_batch_norm",
]


@takes_out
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
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """(x - mean) / √(var + eps) × gamma + beta, for each channel along `axis`.

    Training uses the batch's statistics and moves the running ones towards them, unless
    `use_global_stats` is set. With `fix_gamma`, gamma counts as 1. With `output_mean_var`, the
    result is [y, mean, 1 / √(var + eps)]. `cudnn_off` and the calibration range, which only
    MXNet's integer kernels read, have no effect.
    """
    options = {"axis": axis, "use_global_stats": use_global_stats}
    inputs = x, gamma, beta, running_mean, running_var
    y = call("batch_norm", *inputs, eps=eps, fix_gamma=fix_gamma, momentum=momentum, **options)
    if not output_mean_var:
        return into(out, y)
    mean, var = batch_statistics(x, running_mean, running_var, **options)
    return into(out, [y, mean, (var + eps) ** -0.5])


@takes_out
def batch_norm_with_relu(
    data: ndarray,
    gamma: ndarray,
    beta: ndarray,
    moving_mean: ndarray,
    moving_var: ndarray,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """`batch_norm` followed by `relu`. `cudnn_off` and the calibration range have no effect."""
    options = eps, momentum, fix_gamma, use_global_stats, output_mean_var, axis
    result = batch_norm(data, gamma, beta, moving_mean, moving_var, *options)
    if isinstance(result, list):
        return into(out, [call("relu", result[0]), *result[1:]])
    return into(out, call("relu", result))


def require_one_device(count: int) -> None:
    if count != 1:
        raise UnsupportedError(
            f"statistics cannot be shared among {count} devices; give one device the whole batch"
        )


@takes_out
def sync_batch_norm(
    data: ndarray,
    gamma: ndarray,
    beta: ndarray,
    moving_mean: ndarray,
    moving_var: ndarray,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: Any = None,
    *,
    out: Any = None,
    name: str | None = None,
) -> Any:
    """`batch_norm` on axis 1. With `output_mean_var`, the result is [y, mean, var].

    `ndev` must be 1, so `key`, by which devices would find each other, has no effect.
    """
    require_one_device(ndev)
    running = moving_mean, moving_var
    y = batch_norm(data, gamma, beta, *running, eps, momentum, fix_gamma, use_global_stats)
    if not output_mean_var:
        return into(out, y)
    return into(out, [y, *batch_statistics(data, *running, use_global_stats=use_global_stats)])


def layer_norm(
    data: ndarray,
    gamma: ndarray,
    beta: ndarray,
    axis: int | None = None,
    eps: float | None = None,
    output_mean_var: bool | None = None,
) -> Any:
    """(x - mean) / √(var + eps) × gamma + beta, with all four taken along `axis`.

    By default that is the last one, and `eps` is 1e-5. With `output_mean_var`, the result is
    [y, mean, √(var + eps)].
    """
    axis, eps = -1 if axis is None else as_attribute(axis), 1e-5 if eps is None else float(eps)
    y = call("layer_norm", data, gamma, beta, axis=axis, eps=eps)
    return [y, *moments(data, axis, eps)] if output_mean_var else y


def group_norm(
    data: ndarray,
    gamma: ndarray,
    beta: ndarray,
    num_groups: int = 1,
    eps: float = 1e-3,
    output_mean_var: bool = False,
) -> Any:
    """Standardizes each group of channels of each sample; then each channel × gamma + beta.

    With `output_mean_var`, the result is [y, mean, √(var + eps)], the last two (batch, groups).
    """
    y = call("group_norm", data, gamma, beta, num_groups=as_attribute(num_groups), eps=float(eps))
    if not output_mean_var:
        return y
    return [y, *(moment.squeeze(2) for moment in moments(by_group(data, num_groups), 2, eps))]


@takes_out
def instance_norm(
    data: ndarray,
    gamma: ndarray,
    beta: ndarray,
    eps: float = 1e-3,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Standardizes each channel of each sample; then each channel × gamma + beta."""
    return into(out, call("instance_norm", data, gamma, beta, eps=float(eps)))


@takes_out
def norm(
    data: ndarray,
    ord: int = 2,
    axis: Any = None,
    out_dtype: Any = None,
    keepdims: bool = False,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Σ|x| or √Σx² over the given axes, or all. As in MXNet, a single number has shape (1,)."""
    options = {"axis": as_attribute(axis), "out_dtype": dtype_name(out_dtype)}
    return into(out, call("entrywise_norm", data, ord=ord, keepdims=bool(keepdims), **options))

"""Convolutions and pooling."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.npx.faces import biases, into, sizes, takes_out
from minigluon.ops.norms import root
from minigluon.ops.pooling import padded_for_same
from minigluon.ops.shape import move_axis
from minigluon.ops.window import CHANNELS_FIRST, CHANNELS_LAST

__all__ = [
    "convolution",
    "deconvolution",
    "deformable_convolution",
    "modulated_deformable_convolution",
    "pooling",
    "roi_pooling",
]


def _is_channels_last(layout: str | None, data: ndarray) -> bool:
    check_choice("layout", layout, None, *CHANNELS_FIRST, *CHANNELS_LAST)
    if layout and isinstance(data, ndarray) and data.ndim != len(layout):
        raise ShapeError(
            f"the input has shape {data.type.shape}; expected {len(layout)} dimensions, {layout}"
        )
    return layout in CHANNELS_LAST


def _geometry(kernel: Any, **others: Any) -> dict[str, Any]:
    """Each as a tuple, for which one number may stand."""
    kernel = sizes(kernel)
    return {"kernel": kernel} | {name: sizes(value, len(kernel)) for name, value in others.items()}


def _convolve(
    name: str, inputs: list[ndarray], bias: list[ndarray], layout: str | None, **attrs: Any
) -> ndarray:
    last = _is_channels_last(layout, inputs[0])
    if last:
        inputs = [move_axis(array, -1, 1) for array in inputs]
    attrs = {key: as_attribute(value) for key, value in attrs.items()}
    y = call(name, *inputs, *bias, no_bias=not bias, **attrs)
    return move_axis(y, 1, -1) if last else y


@takes_out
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
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """Cross-correlation in one to three dimensions; the weight has the layout of the data.

    `workspace`, `cudnn_tune` and `cudnn_off` have no effect.
    """
    attrs = _geometry(kernel, stride=stride, pad=pad, dilate=dilate)
    attrs |= {"num_filter": num_filter, "num_group": num_group}
    return into(
        out, _convolve("convolution", [data, weight], biases(bias, no_bias), layout, **attrs)
    )


@takes_out
def deconvolution(
    data: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    kernel: Any = None,
    stride: Any = None,
    dilate: Any = None,
    pad: Any = None,
    adj: Any = None,
    target_shape: Any = None,
    num_filter: int = 1,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: str | None = None,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The transpose of `convolution`, with a weight of (channels, num_filter / num_group, ...).

    Each size becomes (size - 1) stride + (kernel - 1) dilate + 1 - 2 pad + adj. A `target_shape`
    replaces `pad` and `adj`: the result is cropped to it around its middle.
    `workspace`, `cudnn_tune` and `cudnn_off` have no effect.
    """
    attrs = _geometry(
        kernel, stride=stride, pad=pad, dilate=dilate, adj=adj, target_shape=target_shape
    )
    attrs |= {"num_filter": num_filter, "num_group": num_group}
    return into(
        out, _convolve("deconvolution", [data, weight], biases(bias, no_bias), layout, **attrs)
    )


@takes_out
def deformable_convolution(
    data: ndarray,
    offset: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    kernel: Any = None,
    stride: Any = None,
    dilate: Any = None,
    pad: Any = None,
    num_filter: int = 1,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: str | None = None,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """A 2-D convolution whose taps are moved by `offset`, and read the image bilinearly.

    `offset` has the output's size, and a (down, right) pair of channels for each tap of each of
    the `num_deformable_group` groups of input channels. A tap above or left of the image's first
    pixel reads 0; one less than a pixel past its last reads that pixel. `workspace` has no effect.
    """
    attrs = _geometry(kernel, stride=stride, pad=pad, dilate=dilate)
    attrs |= {"num_filter": num_filter, "num_group": num_group}
    attrs["num_deformable_group"] = num_deformable_group
    inputs = [data, offset, weight]
    return into(
        out, _convolve("deformable_convolution", inputs, biases(bias, no_bias), layout, **attrs)
    )


@takes_out
def modulated_deformable_convolution(
    data: ndarray,
    offset: ndarray,
    mask: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    kernel: Any = None,
    stride: Any = None,
    dilate: Any = None,
    pad: Any = None,
    num_filter: int = 1,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: str | None = None,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """`deformable_convolution` with each tap also scaled by its channel of `mask`.

    Here the image is interpolated as if it lay among zeros. `workspace` and `im2col_step` have no
    effect.
    """
    attrs = _geometry(kernel, stride=stride, pad=pad, dilate=dilate)
    attrs |= {"num_filter": num_filter, "num_group": num_group}
    attrs["num_deformable_group"] = num_deformable_group
    operator, inputs = "modulated_deformable_convolution", [data, offset, mask, weight]
    return into(out, _convolve(operator, inputs, biases(bias, no_bias), layout, **attrs))


@takes_out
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
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The "max", "avg", "sum" or "lp" norm of each window, or with `global_pool` of each channel.

    The convention "full" keeps a last window that hangs over the edge; "valid" drops it. "same",
    for "max" without padding, keeps every window that starts inside. `cudnn_off` has no effect.
    """
    check_choice("pooling_convention", pooling_convention, "valid", "full", "same")
    check_choice("pool_type", pool_type, "max", "avg", "sum", "lp")
    if pool_type == "lp" and (p_value is None or p_value <= 0):
        raise ArgumentError(f"pool_type='lp' needs a p_value above 0; got {p_value}")
    exponent = p_value if pool_type == "lp" else None
    last = _is_channels_last(layout, data)
    data = move_axis(data, -1, 1) if last else data
    geometry = _geometry(kernel, stride=stride, pad=pad)
    if pooling_convention == "same":
        data = padded_for_same(data, pool_type, geometry["kernel"], geometry["pad"])
        pooling_convention = "valid"
    y = call(
        "pooling",
        abs(data) ** exponent if exponent else data,
        pool_type="sum" if exponent else pool_type,
        pooling_convention=pooling_convention,
        global_pool=global_pool,
        count_include_pad=count_include_pad,
        **geometry,
    )
    y = root(y, exponent) if exponent else y
    return into(out, move_axis(y, 1, -1) if last else y)


@takes_out
def roi_pooling(
    data: ndarray,
    rois: ndarray,
    pooled_size: Any,
    spatial_scale: float,
    *,
    out: ndarray | None = None,
    name: str | None = None,
) -> ndarray:
    """The largest value in each cell of a `pooled_size` grid laid over each region.

    A row of `rois` is (image, x1, y1, x2, y2). Its corners are multiplied by `spatial_scale` and
    rounded, and both belong to the region. Cells outside the image or the batch give 0.
    """
    size = sizes(pooled_size, 2)
    return into(
        out, call("roi_pooling", data, rois, pooled_size=size, spatial_scale=float(spatial_scale))
    )

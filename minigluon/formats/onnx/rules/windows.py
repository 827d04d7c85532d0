"""Convolution, pooling and upsampling."""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.types import as_tuple
from minigluon.formats.onnx.builder import Builder, Layout, Tensor
from minigluon.formats.onnx.table import writes
from minigluon.ops.pooling import lowest
from minigluon.ops.window import per_axis


def _geometry(rank: int, attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes that ONNX's sliding operators share."""
    return {
        "kernel_shape": per_axis("kernel", attrs["kernel"], rank, 1),
        "strides": per_axis("stride", attrs["stride"], rank, 1),
        "pads": per_axis("pad", attrs["pad"], rank, 0) * 2,
    }


def filtering(rank: int, attrs: dict[str, Any]) -> dict[str, Any]:
    dilations = per_axis("dilate", attrs["dilate"], rank, 1)
    return _geometry(rank, attrs) | {"dilations": dilations, "group": attrs["num_group"]}


@writes("convolution")
def convolution(g: Builder, y: Layout, *inputs: Tensor, **attrs: Any) -> Tensor:
    return g("Conv", *inputs, **filtering(len(y.sizes) - 2, attrs))


@writes("deconvolution", fits=lambda *types, target_shape, **_: not any(as_tuple(target_shape)))
def _deconvolution(g: Builder, y: Layout, *inputs: Tensor, adj: Any, **attrs: Any) -> Tensor:
    rank = len(y.sizes) - 2
    extra = per_axis("adj", adj, rank, 0)
    return g("ConvTranspose", *inputs, output_padding=extra, **filtering(rank, attrs))


@writes("convolution_data_grad")
def _data_grad(g: Builder, y: Layout, dy: Tensor, weight: Tensor, shape: Any, **attrs: Any) -> Any:
    """All that the windows reach, padded or cut to `shape`."""
    rank = len(shape) - 2
    options = filtering(rank, attrs)
    whole = g("ConvTranspose", dy, weight, **options | {"pads": None})
    starts, axes = options["pads"][:rank], list(range(2, rank + 2))
    room = g("Pad", whole, [0] * rank + list(options["strides"]), None, axes)
    ends = [start + size for start, size in zip(starts, shape[2:], strict=True)]
    return g("Slice", room, starts, ends, axes)


def _padded(x: Tensor, pads: list[int], value: float = 0) -> Tensor:
    axes = list(range(2, len(pads) // 2 + 2))
    return x.graph("Pad", x, pads, x.like(value), axes) if any(pads) else x


@writes("pooling")
def _pooling(g: Builder, y: Layout, x: Tensor, pool_type: str, **attrs: Any) -> Tensor:
    """ONNX's `ceil_mode` drops some windows that "full" keeps, so that is written as padding."""
    rank = x.ndim - 2
    if x.dtype.kind != "f":
        x = x.cast("float32" if x.dtype.itemsize < 4 else float)
    if attrs["global_pool"]:
        if pool_type == "sum":
            return g("ReduceSum", x, list(range(2, x.ndim)))
        return g("GlobalMaxPool" if pool_type == "max" else "GlobalAveragePool", x)
    window = _geometry(rank, attrs)
    declared, kernel = list(window.pop("pads")), window["kernel_shape"]
    full = attrs["pooling_convention"] == "full"
    overhang = [0] * rank + [(stride - 1) * full for stride in window["strides"]]
    pads = [pad + extra for pad, extra in zip(declared, overhang, strict=True)]
    narrow = all(pad < size for pad, size in zip(pads, kernel * 2, strict=True))  # as ONNX needs
    if pool_type == "max":
        if narrow:
            return g("MaxPool", x, pads=pads, **window)
        return g("MaxPool", _padded(x, pads, lowest(y.dtype)), **window)
    counted = attrs["count_include_pad"] is None or bool(attrs["count_include_pad"])
    counted = counted and any(declared)
    if pool_type == "avg" and narrow and not (counted and any(overhang)):
        return g("AveragePool", x, pads=pads, count_include_pad=int(counted), **window)

    def sums(padded: Tensor) -> Tensor:
        return g("AveragePool", padded, **window) * math.prod(kernel)

    # Negating before and after keeps a runtime from merging the padding into the pooling.
    total = -sums(-_padded(x, pads))
    if pool_type == "sum":
        return total
    ones = g.full([1, 1, *x.shape[2:]], -1, x.dtype)
    counts = sums(
        -(_padded(_padded(ones, declared, -1), overhang) if counted else _padded(ones, pads))
    )
    return total / g("Max", g("Round", counts), x.like(1))

"""Resizing images, and the operators of detection."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as onp

from minigluon.core.types import BOOL, FLOAT32, FLOAT64, INT64, Shape, as_tuple
from minigluon.formats.onnx.builder import Builder, Extent, Inexpressible, Layout, Tensor
from minigluon.formats.onnx.rules.reduction import best
from minigluon.formats.onnx.table import add_rules, of_floats, writes
from minigluon.ops.image.filters import CUBIC, LINEAR, NEAREST
from minigluon.ops.multibox import anchor_grid
from minigluon.ops.window import per_axis

_FILTERS = {
    NEAREST: {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    LINEAR: {"mode": "linear"},
    CUBIC: {"mode": "cubic"},
}


def _resized(x: Tensor, size: Sequence[Extent], **options: Any) -> Tensor:
    """NCHW images at another height and width."""
    g = x.graph
    sizes = g("Concat", g("Shape", x, end=2), size, axis=0)
    return g("Resize", x, None, None, sizes, **options)


@writes("classic_UpSampling", fits=lambda *types, **_: of_floats(*types) and len(types) == 1)
def _upsampling(g: Builder, y: Layout, x: Tensor, scale: int, **_: Any) -> Tensor:
    return g("Resize", x, None, g.tensor([1, 1, scale, scale], FLOAT32), **_FILTERS[NEAREST])


@writes(
    "classic_contrib_BilinearResize2D",
    fits=lambda x, *like, mode, **_: mode in ("size", "like") and x.dtype.itemsize <= 4,
)
def _bilinear(g: Builder, y: Layout, x: Tensor, *like: Tensor, **attrs: Any) -> Tensor:
    size: Any = like[0].shape[2:] if like else y.sizes[2:]
    if not like and None in size:
        size = attrs["height"], attrs["width"]
        if attrs["scale_height"] is not None:
            scales = attrs["scale_height"], attrs["scale_width"] or attrs["scale_height"]
            size = (g.tensor(x.shape[2:], FLOAT32) * scales).cast(INT64)
    places = "align_corners" if attrs["align_corners"] else "pytorch_half_pixel"
    return _resized(x, size, mode="linear", coordinate_transformation_mode=places)


@writes("classic_contrib_AdaptiveAvgPooling2D")
def _adaptive_average(g: Builder, y: Layout, x: Tensor, output_size: Shape) -> Tensor:
    if y.sizes[2:] == (1, 1):
        return g("GlobalAveragePool", x)

    def shares(old: Extent, new: Extent) -> Tensor:
        pixel, cell = g.range(old).unsqueeze(1), g.range(new)
        inside = (((pixel + 1) * new > cell * old) & (pixel * new < (cell + 1) * old)).cast(y.dtype)
        return inside / g("ReduceSum", inside, [0])

    down, across = map(shares, x.shape[2:], as_tuple(output_size, 2))
    return g("MatMul", down.transpose([1, 0]), g("MatMul", x, across))


@writes("image_resample")
def _resample(g: Builder, y: Layout, x: Tensor, box: Tensor, size: Shape, interp: int) -> Tensor:
    if interp not in _FILTERS:
        raise Inexpressible(f"with the interpolation {interp}")
    starts = g("Gather", box, [1, 0])
    part = g("Slice", x, starts, starts + g("Gather", box, [3, 2]), [-3, -2])
    if interp == NEAREST:  # Resize rounds in another way, and so picks other pixels at some sizes
        for axis, side, new in zip((-3, -2), (3, 2), size, strict=True):
            ratio = g.tensor(new, FLOAT64) / g("Gather", box, side).cast(FLOAT64)
            positions = g.range(new).cast(FLOAT64) * g("Reciprocal", ratio)
            part = g("Gather", part, positions.cast(INT64), axis=axis)
        return part
    added = range(4 - x.ndim)
    images = part.cast(FLOAT32).unsqueeze(*added).transpose([0, 3, 1, 2])
    # Each channel becomes an image. Or ONNX Runtime would drop the transposes, and then refuse to
    # shrink with the cubic filter.
    planes = images.reshape(g("Concat", [-1, 1], g("Shape", images, start=2), axis=0))
    sizes = g("Concat", g("Shape", images, end=2), size, axis=0)
    images = _resized(planes, size, **_FILTERS[interp]).reshape(sizes)
    result = images.transpose([0, 2, 3, 1]).squeeze(*added)
    if y.dtype.kind == "f":
        return result
    limits = onp.iinfo(y.dtype)
    return g("Clip", g("Round", result), result.like(limits.min), result.like(limits.max))


@writes("anchor_grid")
def _anchor_grid(g: Builder, y: Layout, shape: Sequence[Extent], **attrs: Any) -> Tensor:
    """The boxes of one pixel at the origin, moved to each pixel."""
    alone = attrs | {"shape": (1, 1, 1, 1), "clip": False, "offsets": (0, 0)}
    boxes = g.tensor(anchor_grid.compute(**alone), float)  # type: ignore[misc]
    height, width = (g.tensor(size, float) for size in shape[2:])
    ys, xs = (
        (g.range(count).cast(float) + offset) * (step if step > 0 else 1 / g.tensor(count, float))
        for count, step, offset in zip(shape[2:], attrs["steps"], attrs["offsets"], strict=True)
    )
    centers = ys.unsqueeze(1, 2, 3) * (0, 1, 0, 1) + xs.unsqueeze(1, 2) * (1, 0, 1, 0)
    anchors = (centers + boxes * ((height / width, 1) * 2)).reshape([1, -1, 4])
    return g("Clip", anchors, anchors.like(0), anchors.like(1)) if attrs["clip"] else anchors


@writes("survivors")
def _survivors(
    g: Builder, y: Layout, scores: Tensor, ids: Tensor, boxes: Tensor, **attrs: Any
) -> Tensor:
    """ONNX gets each box's rank for its score, so ties keep their order, and a row per class."""
    limit = onp.float32(min(attrs["limit"], 1))
    limit = onp.nextafter(limit, onp.float32(-1)) if attrs["inclusive"] else limit
    if limit < 0:
        raise Inexpressible("with a negative threshold")
    count = g.tensor(scores.shape[-1])
    rows, classes = scores.reshape([-1, count]), ids.cast(INT64).reshape([-1, 1, count])
    ranks = best(best(rows, -1, count, True, -math.inf), -1, count, False, 0)
    entered = rows.equals(rows) & (ranks < (attrs["topk"] if attrs["topk"] > 0 else count))
    merits = entered.where((count - ranks).cast(FLOAT32), 0).unsqueeze(1)
    low, high = g.several("Split", [boxes.dtype] * 2, boxes, axis=-1, num_outputs=2)
    upright = g("Concat", low, g("Max", low, high), axis=-1)  # an inverted box overlaps nothing
    (chosen,) = g.several(
        "NonMaxSuppression",
        [INT64],
        upright.cast(FLOAT32).reshape([-1, count, 4]),
        classes.equals(g("Unique", classes).unsqueeze(1)).where(merits, 0),
        *([count], g.tensor([limit], FLOAT32), g.tensor([0.5], FLOAT32)),
    )
    places = g("Gather", chosen, 0, axis=1) * count + g("Gather", chosen, 2, axis=1)
    blank, ones = g.full([g("Size", rows)], 0, INT64), g.full(g("Shape", places), 1, INT64)
    return g("ScatterElements", blank, places, ones).reshape(scores.shape).cast(BOOL)


def _in_regions(operator: str) -> Any:
    def write(g: Builder, y: Layout, x: Tensor, rois: Tensor, **attrs: Any) -> Tensor:
        """A region of an image that is not in the batch gives zeros."""
        height, width = per_axis("pooled_size", attrs["pooled_size"], 2, 1)
        images = g("Gather", rois, 0, axis=1).cast(INT64)
        known = (images >= 0) & (images < x.shape[0])
        images, corners = known.where(images, 0), g("Slice", rois, [1], [5], [1]).cast(x.dtype)
        if operator == "MaxRoiPool":
            inputs = [g("Concat", images.unsqueeze(1).cast(x.dtype), corners, axis=1)]
            options: dict[str, Any] = {"pooled_shape": (height, width)}
        else:
            inputs = [corners, images]
            options = {
                "output_height": height,
                "output_width": width,
                "sampling_ratio": max(attrs["sample_ratio"], 0),
                "coordinate_transformation_mode": "output_" * (not attrs["aligned"]) + "half_pixel",
            }
        pooled = g(operator, x, *inputs, spatial_scale=attrs["spatial_scale"] * 1.0, **options)
        return known.unsqueeze(1, 2, 3).where(pooled, 0)

    return write


add_rules(
    {
        "roi_align": _in_regions("RoiAlign"),
        "roi_pooling": _in_regions("MaxRoiPool"),
        "image_constants": lambda g, y, values, dtype: g.tensor(values, y.dtype),
    }
)

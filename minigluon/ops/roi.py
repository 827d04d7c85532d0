"""Pooling over regions of interest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED, Op, Spelling
from minigluon.core.types import INT64, ArrayType, Data, Shape
from minigluon.ops.checks import expect_float
from minigluon.ops.elementwise import select
from minigluon.ops.window import per_axis

_ATTRS = {"pooled_size": REQUIRED, "spatial_scale": REQUIRED}


def _winners_type(x: ArrayType, rois: ArrayType, pooled_size: Shape, **_: float) -> ArrayType:
    if x.ndim != 4 or not x.size or rois.shape[1:] != (5,):
        raise ShapeError(
            f"got shapes {x.shape} and {rois.shape}; expected NCHW images and rows of "
            "(image, x1, y1, x2, y2)"
        )
    return ArrayType(
        (rois.shape[0], x.shape[1], *per_axis("pooled_size", pooled_size, 2, 1)), INT64
    )


def _cells(first: int, last: int, count: int) -> list[slice]:
    """`count` ranges that cover the pixels from `first` to `last`, and overlap where one is cut."""
    size = max(last - first + 1, 1)
    edges = [(cell * size // count, -(-(cell + 1) * size // count)) for cell in range(count)]
    return [slice(max(first + start, 0), max(first + stop, 0)) for start, stop in edges]


def _expect_finite(rois: Data) -> None:
    if not onp.isfinite(rois).all():
        raise ArgumentError("a region of interest has a coordinate that is not finite")


def _winners(x: Data, rois: Data, pooled_size: Shape, spatial_scale: float) -> Data:
    _expect_finite(rois)
    height, width = per_axis("pooled_size", pooled_size, 2, 1)
    winners = onp.full((len(rois), x.shape[1], height, width), -1, INT64)
    channels = onp.arange(x.shape[1])
    for found, image, corners in zip(winners, rois[:, 0].astype(int), rois[:, 1:], strict=True):
        if not 0 <= image < len(x):
            continue
        x1, y1, x2, y2 = (
            int(v + math.copysign(0.5, v)) for v in (corners * spatial_scale).tolist()
        )
        cells = itertools.product(
            enumerate(_cells(y1, y2, height)), enumerate(_cells(x1, x2, width))
        )
        for (i, rows), (j, columns) in cells:
            patch = x[image, :, rows, columns]
            if patch.size:
                down, right = divmod(patch.reshape(len(patch), -1).argmax(1), patch.shape[2])
                place = image, channels, rows.start + down, columns.start + right
                found[:, i, j] = onp.ravel_multi_index(place, x.shape)
    return winners


# Where in the flattened images each cell has its maximum; -1 for an empty cell.
roi_winners = Op("roi_winners", attrs=_ATTRS, infer=_winners_type, compute=_winners, grad=())


def _roi_pooling(x: ndarray, rois: ndarray, **attrs: object) -> ndarray:
    winners = roi_winners(x, rois, **attrs)
    return select(winners >= 0, x.reshape(-1)[select(winners >= 0, winners, 0)], 0)


roi_pooling = Op("roi_pooling", attrs=_ATTRS, formula=_roi_pooling, mxnet="ROIPooling")


def _aligned_type(x: ArrayType, rois: ArrayType, pooled_size: Shape, **_: float) -> ArrayType:
    return expect_float("the input", x).with_shape(_winners_type(x, rois, pooled_size).shape)


def _shares(start: float, length: float, cells: int, samples: int, size: int) -> tuple[slice, Data]:
    """Along one axis: the pixels that a region reads, and the share of each in each cell."""
    samples = samples if samples > 0 else max(math.ceil(length / cells), 1)
    places = start + (onp.arange(cells * samples) + 0.5) * (length / (cells * samples))
    inside, places = (places >= -1) & (places <= size), places.clip(0, size - 1)
    pixels = onp.arange(int(places.min()), math.ceil(places.max()) + 1)
    weights = (1 - abs(places[:, None] - pixels)).clip(0) * inside[:, None]
    return slice(pixels[0], pixels[-1] + 1), weights.reshape(cells, samples, -1).mean(1)


def _regions(
    shape: Shape,
    rois: Data,
    pooled_size: Shape,
    spatial_scale: float,
    sample_ratio: int,
    aligned: bool,
) -> Iterator[tuple[int, tuple[Any, ...], Data, Data]]:
    """Each region's number, its patch of the images, and the shares of its rows and columns."""
    _expect_finite(rois)
    height, width = per_axis("pooled_size", pooled_size, 2, 1)
    starts = rois[:, 1:3] * spatial_scale - 0.5 * aligned
    lengths = rois[:, 3:] * spatial_scale - rois[:, 1:3] * spatial_scale
    lengths = lengths if aligned else lengths.clip(1)
    for number, image in enumerate(rois[:, 0].astype(int)):
        if 0 <= image < shape[0]:
            (left, top), (wide, high) = starts[number], lengths[number]
            rows, down = _shares(top, high, height, sample_ratio, shape[2])
            columns, across = _shares(left, wide, width, sample_ratio, shape[3])
            yield number, (image, ..., rows, columns), down, across


def _align(x: Data, rois: Data, **attrs: Any) -> Data:
    cells = per_axis("pooled_size", attrs["pooled_size"], 2, 1)
    y = onp.zeros((len(rois), x.shape[1], *cells), x.dtype)
    for number, patch, down, across in _regions(x.shape, rois, **attrs):
        y[number] = down.astype(x.dtype) @ x[patch] @ across.astype(x.dtype).T
    return y


def _spread(dy: Data, rois: Data, shape: Shape, **attrs: Any) -> Data:
    dx = onp.zeros(shape, dy.dtype)
    for number, patch, down, across in _regions(shape, rois, **attrs):
        dx[patch] += down.astype(dy.dtype).T @ dy[number] @ across.astype(dy.dtype)
    return dx


_ALIGN = {**_ATTRS, "sample_ratio": -1, "aligned": False}

# Each cell is the mean of bilinear samples: `sample_ratio` a side, or by default one per pixel.
roi_align: Op = Op(
    "roi_align",
    attrs=_ALIGN,
    infer=_aligned_type,
    compute=_align,
    grad=[lambda dy, y, x, rois, **attrs: roi_spread(dy, rois, shape=x.shape, **attrs)],
    mxnet=Spelling("_contrib_ROIAlign", {}, {"position_sensitive": (False,)}),
)

# The transpose of `roi_align`, to images of `shape`.
roi_spread: Op = Op(
    "roi_spread",
    attrs={**_ALIGN, "shape": REQUIRED},
    infer=lambda dy, rois, shape, **_: dy.with_shape(shape),
    compute=_spread,
    grad=[lambda ddx, dx, dy, rois, shape, **attrs: roi_align(ddx, rois, **attrs)],
    in_files=False,
)


def _position_sensitive(x: ndarray, rois: ndarray, **attrs: Any) -> ndarray:
    """Each cell has channels of its own."""
    y = roi_align(x, rois, **attrs)
    count, channels, height, width = y.shape
    if channels % (height * width):
        raise ShapeError(f"ROIAlign: {height} × {width} cells cannot share {channels} channels")
    square = y.reshape(count, channels // (height * width), height * width, height * width)
    return square.diagonal(0, 2, 3).reshape(*square.shape[:2], height, width)


Op(
    "roi_align_by_position",
    attrs=_ALIGN,
    formula=_position_sensitive,
    mxnet=Spelling("_contrib_ROIAlign", {"position_sensitive": True}),
)

"""Max pooling over regions of interest."""

from __future__ import annotations

import itertools
import math

import numpy as onp

from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED, Op
from minigluon.core.types import INT64, ArrayType, Data, Shape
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


def _winners(x: Data, rois: Data, pooled_size: Shape, spatial_scale: float) -> Data:
    if not onp.isfinite(rois).all():
        raise ArgumentError("roi_pooling: a region has a coordinate that is not finite")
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

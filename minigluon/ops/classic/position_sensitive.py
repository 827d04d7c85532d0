"""R-FCN's pooling, in which each part of a region reads channels of its own."""

from __future__ import annotations

from typing import Any

import numpy as onp

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError
from minigluon.core.op import REQUIRED, Op
from minigluon.core.types import INT64, ArrayType, Data, Shape
from minigluon.ops.checks import expect_at_least, expect_float, expect_shape
from minigluon.ops.classic.define import classic
from minigluon.ops.creation import coordinates
from minigluon.ops.deformable import neighbours
from minigluon.ops.elementwise import select, stop_gradient

_ATTRS = {
    **dict.fromkeys(["spatial_scale", "output_dim", "pooled_size"], REQUIRED),
    "group_size": 0,
}
_LEAST_SIDE = 0.1  # of a region, in pixels


def _pooled_type(
    x: ArrayType, rois: ArrayType, output_dim: int, pooled_size: int, group_size: int, **_: float
) -> ArrayType:
    expect_at_least("pooled_size", pooled_size, 1)
    expect_at_least("group_size", group_size, 0)
    channels = output_dim * (group_size or pooled_size) ** 2
    if x.ndim != 4 or not x.size or x.shape[1] != channels or rois.shape[1:] != (5,):
        raise ShapeError(
            f"got shapes {x.shape} and {rois.shape}; expected NCHW images with output_dim × "
            f"group_size² = {channels} channels, and rows of (image, x1, y1, x2, y2)"
        )
    cells = (rois.shape[0], output_dim, pooled_size, pooled_size)
    return expect_float("the input", x).with_shape(cells)


def _memberships(
    shape: Shape, rois: Data, spatial_scale: float, pooled_size: int, group_size: int, **_: int
) -> tuple[tuple[Any, ...], tuple[Any, ...], Data]:
    """List each pixel of each cell: the cell's subscript, the pixel's, and its share of the mean.

    The pixels are those of the images as (batch, output_dim, groups, groups, height, width).
    """
    if not onp.isfinite(rois).all() or ((rois[:, 0] < 0) | (rois[:, 0] >= shape[0])).any():
        raise ArgumentError(f"a region is not finite, or is in none of the {shape[0]} images")
    corners = onp.trunc(rois[:, 1:] + onp.copysign(0.5, rois[:, 1:]))
    start, stop = corners[:, :2] * spatial_scale, (corners[:, 2:] + 1) * spatial_scale
    steps = onp.arange(pooled_size + 1, dtype=corners.dtype)[:, None, None]
    edges = steps * ((stop - start).clip(_LEAST_SIDE) / pooled_size) + start
    first, last = (
        rounded.clip(0, (shape[3], shape[2])).astype(int)
        for rounded in (onp.floor(edges[:-1]), onp.ceil(edges[1:]))
    )
    sides = (last - first).clip(0)  # (cell, region, x and y)

    roi, i, j = onp.indices((len(rois), pooled_size, pooled_size)).reshape(3, -1)
    areas = sides[i, roi, 1] * sides[j, roi, 0]
    roi, i, j, area, before = (x.repeat(areas) for x in (roi, i, j, areas, areas.cumsum() - areas))
    down, across = divmod(onp.arange(len(roi)) - before, sides[j, roi, 0])
    groups = [cell * (group_size or pooled_size) // pooled_size for cell in (i, j)]
    rows, columns = first[i, roi, 1] + down, first[j, roi, 0] + across
    pixels = rois[roi, 0].astype(int), slice(None), *groups, rows, columns
    return (roi, slice(None), i, j), pixels, 1 / area[:, None]


def _by_group(x: Any, output_dim: int, pooled_size: int, group_size: int, **_: float) -> Any:
    return x.reshape(x.shape[0], output_dim, *[group_size or pooled_size] * 2, *x.shape[2:])


def _pool(x: Data, rois: Data, **attrs: Any) -> Data:
    cells, pixels, shares = _memberships(x.shape, rois, **attrs)
    y = onp.zeros((len(rois), attrs["output_dim"], *[attrs["pooled_size"]] * 2))
    onp.add.at(y, cells, _by_group(x, **attrs)[pixels] * shares)
    return y


def _spread(dy: Data, rois: Data, shape: Shape, **attrs: Any) -> Data:
    cells, pixels, shares = _memberships(shape, rois, **attrs)
    dx = onp.zeros(shape)
    onp.add.at(_by_group(dx, **attrs), pixels, dy[cells] * shares)
    return dx


psroi_pooling: Op = Op(
    "psroi_pooling",
    attrs=_ATTRS,
    infer=_pooled_type,
    compute=_pool,
    grad=[lambda dy, y, x, rois, **attrs: psroi_spread(dy, rois, shape=x.shape, **attrs)],
    mxnet="_contrib_PSROIPooling",
)

# The transpose of `psroi_pooling`, to images of `shape`.
psroi_spread: Op = Op(
    "psroi_spread",
    attrs={**_ATTRS, "shape": REQUIRED},
    infer=lambda dy, rois, shape, **_: dy.with_shape(shape),
    compute=_spread,
    grad=[lambda ddx, dx, dy, rois, shape, **attrs: psroi_pooling(ddx, rois, **attrs)],
    in_files=False,
)


def _deformable(
    x: ndarray,
    rois: ndarray,
    trans: ndarray | None = None,
    *,
    part_size: int,
    sample_per_part: int,
    trans_std: float,
    no_trans: bool,
    **attrs: Any,
) -> Any:
    """Each cell is the mean of those of its bilinear samples that lie in the image."""
    count, channels, cells, _ = _pooled_type(x.type, rois.type, **attrs).shape
    expect_at_least("sample_per_part", sample_per_part, 1)
    if (trans is None) != bool(no_trans):
        raise ArgumentError("DeformablePSROIPooling takes either `trans` or no_trans=True")
    classes, parts = 1, part_size or cells
    if trans is not None:
        classes = max(1, trans.shape[1] // 2) if trans.ndim == 4 else 1
        expect_shape("trans", trans.type, (count, 2 * classes, parts, parts))
        if channels % classes:
            raise ShapeError(f"the {classes} classes of trans cannot share {channels} channels")

    grid = (count, classes, cells, cells, sample_per_part, sample_per_part)
    roi, category, i, j, *samples = (coordinates(grid, axis) for axis in range(len(grid)))
    regions = stop_gradient(rois).astype(x.dtype).reshape(count, 5, 1, 1, 1, 1, 1)
    corners, sides, inside = call("classic_round", regions), [], []
    for axis, cell, sample in zip((1, 0), (i, j), samples, strict=True):  # of y, then of x
        start = corners[:, 1 + axis] * attrs["spatial_scale"] - 0.5
        stop = (corners[:, 3 + axis] + 1) * attrs["spatial_scale"] - 0.5
        length, size = (stop - start).clip(_LEAST_SIDE), x.shape[3 - axis]
        at = cell * (length / cells) + start
        if trans is not None:
            shift = trans[roi, 2 * category + axis, i * parts // cells, j * parts // cells]
            at = at + shift * trans_std * length
        at = at + sample * (length / cells / sample_per_part)
        inside.append((at >= -0.5) & (at <= size - 0.5))
        sides.append(neighbours(at.clip(0, size - 1), size, fades=False))

    groups = attrs["group_size"] or cells
    maps = x.reshape(x.shape[0], classes, channels // classes, groups, groups, *x.shape[2:])
    maps = maps.transpose(0, 1, 3, 4, 5, 6, 2)
    place = regions[:, 0].astype(INT64), category, i * groups // cells, j * groups // cells
    values = sum(
        maps[(*place, row, column)] * (row_share * column_share)[..., None]
        for row, row_share in sides[0]
        for column, column_share in sides[1]
    )
    counted = (inside[0] & inside[1])[..., None]
    means = select(counted, values, 0).sum((4, 5)) / counted.sum((4, 5)).clip(1)
    return means.transpose(0, 1, 4, 2, 3).reshape(count, channels, cells, cells)


classic(
    "_contrib_DeformablePSROIPooling",
    _deformable,
    **_ATTRS,
    part_size=0,
    sample_per_part=1,
    trans_std=0.0,
    no_trans=False,
)

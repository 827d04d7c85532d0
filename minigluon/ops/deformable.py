"""Deformable convolution: each tap reads the image at a learned, fractional distance."""

from __future__ import annotations

import math
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError
from minigluon.core.op import ANY_VALUE, Op, Spelling, Trait
from minigluon.core.types import INT64
from minigluon.ops import convolution as conv, window
from minigluon.ops.checks import expect_at_least, expect_shape
from minigluon.ops.creation import coordinates
from minigluon.ops.elementwise import select
from minigluon.ops.normalization import statistics_dtype


def neighbours(at: ndarray, size: int, fades: bool) -> list[tuple[ndarray, ndarray]]:
    """The pixel on either side of each position on an axis, with its share.

    With `fades` the image lies among zeros. Without, it covers [0, size) and is 0 elsewhere.
    """
    inside = ((at > -1) if fades else (at >= 0)) & (at < size)
    at = select(inside, at, 0)
    low = call("floor", at)
    pairs = []
    for pixel, share in ((low, low + 1 - at), (low + 1, at - low)):
        counts = inside & (pixel >= 0) & (pixel < size) if fades else inside
        pairs.append((pixel.clip(0, size - 1).astype(INT64), select(counts, share, 0)))
    return pairs


def _sample(x: ndarray, offset: ndarray, axes: tuple[window.Slide, ...], fades: bool) -> Any:
    """From offsets (batch, groups, kh, kw, 2, h, w) to values (batch, groups, kh, kw, h, w, c)."""
    grid = offset.shape[:4] + offset.shape[5:]
    sides = []
    for index, axis in enumerate(axes):
        taps, starts = coordinates(grid, 2 + index), coordinates(grid, 4 + index)
        regular = starts * axis.stride + taps * axis.dilate - axis.pad
        sides.append(neighbours(regular + offset[:, :, :, :, index], axis.size, fades))
    grouped = x.reshape(*grid[:2], x.shape[1] // grid[1], *x.shape[2:]).transpose(0, 1, 3, 4, 2)
    sample, group = coordinates(grid, 0), coordinates(grid, 1)
    return sum(
        grouped[sample, group, row, column] * (row_share * column_share)[..., None]
        for row, row_share in sides[0]
        for column, column_share in sides[1]
    )


def _deformed(
    x: ndarray,
    offset: ndarray,
    mask: ndarray | None,
    weight: ndarray,
    *bias: ndarray,
    num_deformable_group: int,
    **attrs: Any,
) -> Any:
    """Each window's samples become channels, which a 1×1 convolution then sums."""
    expect_at_least("num_deformable_group", num_deformable_group, 1)
    if x.ndim != 4 or x.shape[1] % num_deformable_group:
        raise ShapeError(
            f"the input has shape {x.shape}; expected NCHW, with channels that form "
            f"{num_deformable_group} equal deformable groups"
        )
    batch, _, *size = conv.convolved_shape(x.type, weight.type, **attrs)
    taps = (num_deformable_group, *weight.shape[2:])
    expect_shape("the offset", offset.type, (batch, 2 * math.prod(taps), *size))
    moves = offset.astype(statistics_dtype(offset.dtype), copy=False).reshape(
        batch, *taps, 2, *size
    )
    values = _sample(x, moves, window.slides(x.shape, **attrs), fades=mask is not None)
    if mask is not None:
        expect_shape("the mask", mask.type, (batch, math.prod(taps), *size))
        values = values * mask.reshape(batch, *taps, *size, 1)
    columns = values.astype(x.dtype, copy=False).transpose(0, 1, 6, 2, 3, 4, 5)
    return conv.convolution(
        columns.reshape(batch, math.prod(columns.shape[1:5]), *size),
        weight.reshape(weight.shape[0], -1, 1, 1),
        *bias,
        **attrs | {"kernel": (1, 1), "stride": (), "pad": (), "dilate": ()},
    )


def _spellings(*names: str) -> list[Spelling]:
    tolerated = {**conv.TUNING, **conv.LAYOUT, "im2col_step": ANY_VALUE}
    return [Spelling(name, {}, tolerated) for name in names]


_ATTRS = {**conv.CONVOLUTION, "num_deformable_group": 1}

deformable_convolution = Op(
    "deformable_convolution",
    attrs=_ATTRS,
    formula=lambda x, offset, *weights, **attrs: _deformed(x, offset, None, *weights, **attrs),
    mxnet=_spellings("_npx_deformable_convolution", "_contrib_DeformableConvolution"),
    traits=Trait.LAYER,
)
modulated_deformable_convolution = Op(
    "modulated_deformable_convolution",
    attrs=_ATTRS,
    formula=_deformed,
    mxnet=_spellings(
        "_npx_modulated_deformable_convolution", "_contrib_ModulatedDeformableConvolution"
    ),
    traits=Trait.LAYER,
)

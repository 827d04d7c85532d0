"""Cutting a box out of an image and bringing it to another size, with OpenCV's filters.

Along each axis a new pixel is a weighted sum of a few old ones, its taps. Pillow's filters would
give other values: they widen when shrinking, and so blur what MXNet's models were trained on.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as onp

from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import REQUIRED, Op
from minigluon.core.types import INT64, ArrayType, Data, Shape
from minigluon.ops.checks import expect_at_least, expect_dtype, expect_shape
from minigluon.ops.image.pixels import as_floats, expect_image, saturated

NEAREST, LINEAR, CUBIC, AREA, LANCZOS, AUTO, RANDOM = 0, 1, 2, 3, 4, 9, 10
AREA_PAIR = -1  # what AREA means, along both axes, if either of them grows


def _cubic(d: Data) -> Data:
    """Keys' kernel with a = -3/4."""
    return onp.where(d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)


# The radius of each filter, and the weight of a tap at distance d.
_FILTERS: dict[int, tuple[int, Callable[[Data], Data]]] = {
    LINEAR: (1, lambda d: 1 - d),
    CUBIC: (2, _cubic),
    LANCZOS: (4, lambda d: onp.sinc(d) * onp.sinc(d / 4)),
}


@functools.lru_cache(maxsize=1024)
def _taps(old: int, new: int, method: int) -> tuple[Data, Data]:
    """Positions and weights, both of shape (taps, new)."""
    # OpenCV rounds the scale twice, which decides the pixel wherever a product should be whole.
    scale, pixels = 1 / (new / old), onp.arange(new)
    left = pixels * scale
    weights: Data
    if method == NEAREST:
        positions, weights = onp.floor(left)[None], onp.ones((1, new))
    elif method == AREA_PAIR:  # the second tap gets the share of a pixel that is past the first
        positions = onp.floor(left) + onp.arange(2)[:, None]
        past = (pixels + 1 - positions[1] * (new / old)).astype(onp.float32).clip(0) % 1
        weights = onp.stack([1 - past, past]).astype(float)
    elif method == AREA:  # how much of each old pixel the new one covers
        positions = onp.floor(left) + onp.arange(math.ceil(scale) + 1)[:, None]
        weights = (onp.minimum(positions + 1, left + scale) - onp.maximum(positions, left)).clip(0)
    else:
        radius, weight = _FILTERS[method]
        centre = (pixels + 0.5) * scale - 0.5
        positions = onp.floor(centre) + onp.arange(1 - radius, 1 + radius)[:, None]
        weights = weight(abs(positions - centre))
    return positions.clip(0, old - 1).astype(INT64), weights / weights.sum(0)


def method_for(interp: int, old: Shape, new: Shape) -> int:
    if interp != AUTO:
        return interp
    change = tuple(onp.sign(onp.subtract(new, old)))
    return {(1, 1): CUBIC, (-1, -1): AREA}.get(change, LINEAR)


def _filter_for(interp: int, old: Shape, new: Shape) -> int:
    method = method_for(interp, old, new)
    return AREA_PAIR if method == AREA and onp.greater(new, old).any() else method


def _inside(box: Data, shape: Shape) -> tuple[Any, ...]:
    left, top, width, height = box.tolist()
    if not (0 <= left < left + width <= shape[-2] and 0 <= top < top + height <= shape[-3]):
        raise ShapeError(
            f"a box {width} wide and {height} high at x={left}, y={top} does not lie in an image "
            f"{shape[-2]} wide and {shape[-3]} high"
        )
    return ..., slice(top, top + height), slice(left, left + width), slice(None)


def _along(weights: Data, axis: int, like: Data) -> Data:
    """Weights that broadcast along the height (-3) or width (-2) of `like`."""
    column = weights.astype(like.dtype)[:, None]
    # NumPy is slow when its innermost loop is over three channels.
    return column[..., None] if axis == -3 else column.repeat(like.shape[-1], 1)


def _resample(x: Data, box: Data, size: Shape, interp: int) -> Data:
    part: Data = x[_inside(box, x.shape)]
    if part.shape[-3:-1] == size:
        return part.copy()
    method = _filter_for(interp, part.shape[-3:-1], size)
    for axis, new in zip((-3, -2), size, strict=True):
        positions, weights = _taps(part.shape[axis], new, method)
        taps = (as_floats(part.take(where, axis)) for where in positions)
        terms = (tap * _along(w, axis, tap) for tap, w in zip(taps, weights, strict=True))
        part = functools.reduce(onp.add, terms)
    return saturated(part, x.dtype)


def _spread(dy: Data, box: Data, size: Shape, interp: int) -> Data:
    result = onp.zeros((*dy.shape[:-3], *size, dy.shape[-1]), dy.dtype)
    target = result[_inside(box, result.shape)]
    method = _filter_for(interp, target.shape[-3:-1], dy.shape[-3:-1])
    for axis in (-3, -2):
        old, new = target.shape[axis], dy.shape[axis]
        positions, weights = _taps(old, new, method)
        matrix = onp.zeros((old, new))
        onp.add.at(matrix, (positions, onp.arange(new)), weights)
        dy = onp.moveaxis(onp.tensordot(matrix, dy, (1, axis)), 0, axis)
    target[...] = dy
    return result


def _resampled_type(x: ArrayType, box: ArrayType, size: Shape, interp: int) -> ArrayType:
    check_choice("the interpolation", interp, NEAREST, AREA, *_FILTERS, AUTO)
    expect_at_least("the size", size, 1)
    expect_shape("the box", box, (4,))
    expect_dtype("the box", box, INT64)
    height, width = size
    return expect_image(x).with_shape((*x.shape[:-3], height, width, x.shape[-1]))


_ATTRS = {"size": REQUIRED, "interp": LINEAR}

# The part of an image in `box` (left, top, width, height), at `size` (height, width).
resample: Op = Op(
    "image_resample",
    attrs=_ATTRS,
    infer=_resampled_type,
    compute=_resample,
    grad=[lambda dy, y, x, box, size, interp: spread(dy, box, size=x.shape[-3:-1], interp=interp)],
)

# The transpose of `resample`, to an image of `size`.
spread: Op = Op(
    "image_spread",
    attrs=_ATTRS,
    infer=_resampled_type,
    compute=_spread,
    grad=[
        lambda dy, y, x, box, size, interp: resample(dy, box, size=x.shape[-3:-1], interp=interp)
    ],
    in_files=False,
)

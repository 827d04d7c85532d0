"""Resizing, sampling on a grid, and pooling to a given size. Channels come first."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from minigluon.core.arguments import listed
from minigluon.core.array import as_attribute, call, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.npx.faces import sizes
from minigluon.ops import resampling
from minigluon.ops.checks import expect_at_least, expect_float
from minigluon.ops.creation import arange, full

__all__ = ["adaptive_pooling", "affine_grid", "grid_sample", "interpolate", "roi_align"]

MODES = {
    "nearest": "nearest",
    **dict.fromkeys(("linear", "bilinear", "trilinear"), "linear"),
    **dict.fromkeys(("cubic", "bicubic"), "cubic"),
}


def _per_axis(name: str, value: Any, data: ndarray) -> list[Any]:
    """One value for all axes after the channels, or one for each."""
    values = listed(value) if isinstance(value, list | tuple) else [value] * (data.ndim - 2)
    if data.ndim < 3 or len(values) != data.ndim - 2:
        raise ShapeError(
            f"{name} is {value} and the input has shape {data.type.shape}; expected batch, "
            "channels, and one or more axes to resize, with one value for all or one for each"
        )
    return values


def interpolate(
    data: ndarray,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> ndarray:
    """Resize the axes after the channels, to `size` or to ⌊old size × scale_factor⌋.

    Args:
        mode: "nearest", "linear" or "cubic", for any number of axes. "bilinear", "trilinear"
            and "bicubic" mean the same. None of them smooths before shrinking.
        align_corners: The centres of the first and last elements stay in place. Otherwise
            their outer edges do. Not for "nearest".
    """
    check_choice("mode", mode, *MODES)
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate needs either a size or a scale_factor")
    if align_corners and mode == "nearest":
        raise ArgumentError("align_corners=True needs a mode that is not 'nearest'")
    name, given = ("scale_factor", scale_factor) if size is None else ("size", as_attribute(size))
    for axis, value in enumerate(_per_axis(name, given, data), 2):
        if size is None:
            scale = Fraction(float(value)).limit_denominator(10**6)
            ratio = scale.denominator, scale.numerator
            count = data.shape[axis] * scale.numerator // scale.denominator
        else:
            ratio, count = (data.shape[axis], value), value
        if count < 1 or not data.type.shape[axis]:
            raise ShapeError(f"{name} {given} leaves nothing of an input of shape {data.shape}")
        if mode == "nearest" and size is None and ratio[0] == 1:
            data = resampling.repeated(data, axis, ratio[1])
        else:
            data = resampling.resized(data, axis, count, ratio, MODES[mode], align_corners)
    return data


def adaptive_pooling(data: ndarray, output_size: Any, pool_type: str = "avg") -> ndarray:
    """The "avg" or "max" of each of `output_size` cells, along the axes after the channels.

    Cell i of n reaches from ⌊i × size / n⌋ to ⌈(i + 1) × size / n⌉. None keeps an axis's size.
    """
    counts = tuple(_per_axis("output_size", as_attribute(output_size), data))
    expect_at_least("output_size", tuple(n for n in counts if n is not None), 1)
    return resampling.adaptive_pooling(data, output_size=counts, pool_type=pool_type)


def grid_sample(
    data: ndarray,
    grid: ndarray,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> ndarray:
    """Read NCHW images at the places in `grid`, which is (batch, rows, columns, 2).

    A place is x and then y, each from -1 to 1 across the image.

    Args:
        mode: "bilinear" or "nearest".
        padding_mode: What lies outside: "zeros", the "border", or the image's "reflection".
        align_corners: -1 and 1 are the centres of the outer pixels, not their outer edges.
    """
    check_choice("mode", mode, "bilinear", "nearest")
    check_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    images, places = expect_float("the input", data.type), expect_float("the grid", grid.type)
    if images.ndim != 4 or places.ndim != 4 or places.shape[::3] != (images.shape[0], 2):
        raise ShapeError(
            f"grid_sample: got shapes {images.shape} and {places.shape}; expected NCHW images and "
            "a grid of (batch, rows, columns, 2)"
        )
    across, down = grid[:, None, ..., 0], grid[:, None, ..., 1]
    return resampling.sampled(data, across, down, mode, padding_mode, align_corners)


def affine_grid(theta: ndarray, size: Any, align_corners: bool = False) -> ndarray:
    """A grid for `grid_sample`, with theta · (x, y, 1) for each pixel of the result.

    `theta` is (batch, 2, 3). `size` is (rows, columns), or an NCHW shape that ends in them.
    """
    size = sizes(size, 2)
    if theta.type.shape[1:] != (2, 3) or len(size) not in (2, 4):
        raise ShapeError(
            f"affine_grid: theta has shape {theta.type.shape} and the size is {size}; expected "
            "(batch, 2, 3) and (rows, columns)"
        )
    dtype = expect_float("theta", theta.type).dtype.name

    def centres(count: int) -> ndarray:
        span = full(shape=(), value=count - bool(align_corners), dtype=dtype).clip(1)
        return (2 * arange(stop=count, dtype=dtype) - (count - 1)) / span

    by_x, by_y, shift = (theta[:, None, None, :, column] for column in range(3))
    return by_x * centres(size[-1])[:, None] + by_y * centres(size[-2])[:, None, None] + shift


def roi_align(
    data: ndarray,
    rois: ndarray,
    pooled_size: Any,
    spatial_scale: float = 1.0,
    sample_ratio: int = -1,
    aligned: bool = False,
) -> ndarray:
    """As `roi_pooling`, but nothing is rounded: each cell is the mean of bilinear samples.

    Args:
        sample_ratio: The samples along each side of a cell; by default one for each pixel.
        aligned: Move the regions by half a pixel, so that pixel i reaches from i to i + 1.
    """
    return call(
        "roi_align",
        data,
        rois,
        pooled_size=sizes(pooled_size, 2),
        spatial_scale=float(spatial_scale),
        sample_ratio=as_attribute(sample_ratio),
        aligned=bool(aligned),
    )

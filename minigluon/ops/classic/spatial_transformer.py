"""Spatial transformers. A grid has shape (batch, 2, height, width): x, then y, from -1 to 1."""

from __future__ import annotations

import itertools
from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ShapeError, check_choice
from minigluon.core.op import ANY_VALUE, REQUIRED, Spelling
from minigluon.core.types import INT64, Shape
from minigluon.ops.classic.define import classic
from minigluon.ops.classic.resize import image_size
from minigluon.ops.creation import coordinates
from minigluon.ops.shape import stack
from minigluon.ops.window import per_axis


def _neighbours(places: ndarray, size: int) -> list[tuple[ndarray, ndarray]]:
    """The pixel before each place and the one after, with shares that are 0 outside the image."""
    places = (places + 1) * ((size - 1) / 2)
    before = call("floor", places)
    return [
        (pixel.clip(0, size - 1).astype(INT64), share * ((pixel >= 0) & (pixel < size)))
        for pixel, share in ((before, 1 - (places - before)), (before + 1, places - before))
    ]


def _sample(x: ndarray, grid: ndarray) -> Any:
    height, width = image_size("BilinearSampler", x)
    if grid.ndim != 4 or grid.shape[:2] != (x.shape[0], 2):
        raise ShapeError(
            f"the grid has shape {grid.shape}; expected ({x.shape[0]}, 2, rows, columns)"
        )
    image, channel = coordinates(x.shape, 0), coordinates(x.shape, 1)
    corners = itertools.product(_neighbours(grid[:, 1:], height), _neighbours(grid[:, :1], width))
    return sum(
        x[image, channel, row, column] * (down * across)
        for (row, down), (column, across) in corners
    )


def _grid(data: ndarray, transform_type: str, target_shape: Shape) -> Any:
    """From an affine matrix of 2 × 3 for each image, or from each pixel's shift ("warp")."""
    check_choice("transform_type", transform_type, "affine", "warp")
    is_affine = transform_type == "affine"
    size = per_axis("target_shape", target_shape, 2, 1) if is_affine else image_size("warp", data)
    down, across = (2 / max(side - 1, 1) for side in size)
    y, x = (coordinates(size, axis).astype(data.dtype) for axis in (0, 1))
    if not is_affine:
        return stack((data[:, 0] + x) * across - 1, (data[:, 1] + y) * down - 1, axis=1)
    by_x, by_y, shift = data.reshape(data.shape[0], 2, 3, 1, 1).transpose(2, 0, 1, 3, 4)
    return by_x * (x * across - 1) + by_y * (y * down - 1) + shift


_ON_THE_CPU = {"cudnn_off": ANY_VALUE}

classic(Spelling("BilinearSampler", {}, _ON_THE_CPU), _sample)
classic("GridGenerator", _grid, transform_type=REQUIRED, target_shape=(0, 0))
classic(
    Spelling(
        "SpatialTransformer", {"transform_type": "affine", "sampler_type": "bilinear"}, _ON_THE_CPU
    ),
    lambda x, matrices, target_shape: _sample(x, _grid(matrices, "affine", target_shape)),
    target_shape=REQUIRED,
)

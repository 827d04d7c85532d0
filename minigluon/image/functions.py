"""Reading and reshaping images.

Sizes are (width, height). `interp` is 0 nearest, 1 linear, 2 cubic, 3 area, 4 Lanczos, 9 cubic to
enlarge and area to shrink, or 10 any of the first five at random. The crops return the image and
its box, (left, top, width, height).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as onp

from minigluon.core import random
from minigluon.core.array import adopted, as_attribute, deliver, from_argument, ndarray
from minigluon.core.errors import ArgumentError, ShapeError, check_choice
from minigluon.core.files import PathLike, open_to_read
from minigluon.core.types import Shape, as_tuple
from minigluon.formats import images
from minigluon.formats.validation import reading
from minigluon.graph.faces import call_plainly
from minigluon.ops.checks import expect_at_least, expect_float
from minigluon.ops.creation import scalar_like
from minigluon.ops.image import filters, geometry
from minigluon.ops.image.geometry import Box, scale_down
from minigluon.ops.random import random_key

__all__ = [
    "as_size",
    "center_crop",
    "check_zoom",
    "color_normalize",
    "copyMakeBorder",
    "crop_ranges",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "imrotate",
    "random_crop",
    "random_rotate",
    "random_size_crop",
    "resize_short",
    "scale_down",
]

# OpenCV's kinds of border, from 1, as modes of `numpy.pad`.
_BORDERS = ("edge", "symmetric", "wrap", "reflect")


Function = TypeVar("Function", bound=Callable[..., Any])


def _on_either_face(function: Function) -> Function:
    """Have `function` give `mx.nd` arrays if it is given any."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return call_plainly(lambda args, kwargs: function(*args, **kwargs), args, kwargs)

    return cast("Function", call)


def as_size(size: Any) -> Shape:
    """(width, height), from those or from the side of a square."""
    pair = as_tuple(as_attribute(size), 2)
    if len(pair) != 2:
        raise ArgumentError(f"the size is {size}; expected one number or (width, height)")
    expect_at_least("the size", pair, 1)
    return pair


def _get_interp_method(interp: int, sizes: Shape = ()) -> int:
    """The filter, 0 to 4, for `sizes` (old height, width, new height, width). GluonCV calls it."""
    check_choice("interp", interp, *range(filters.LANCZOS + 1), filters.AUTO, filters.RANDOM)
    if interp == filters.RANDOM:
        return int(random.generator(random.next_key()).integers(filters.LANCZOS + 1))
    return filters.method_for(interp, sizes[:2] or (1, 1), sizes[2:] or (2, 2))


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: ndarray | None = None) -> ndarray:
    """The uint8 image in the bytes of a file: colour (`flag` 1), gray (0) or as stored (-1).

    Colours are in the order RGB, or without `to_rgb` BGR.
    """
    content = memoryview(buf.asnumpy() if hasattr(buf, "asnumpy") else buf).tobytes()
    pixels = images.decode(content, flag)
    return deliver(adopted(pixels if to_rgb else images.swap_red_and_blue(pixels)), out)


def imread(
    filename: PathLike, flag: int = 1, to_rgb: bool = True, out: ndarray | None = None
) -> ndarray:
    """`imdecode` of a file."""
    with open_to_read(filename) as file:
        content = file.read()
    with reading(filename):
        return imdecode(content, flag, to_rgb, out)


@_on_either_face
def imresize(src: ndarray, w: int, h: int, interp: int = 1, out: ndarray | None = None) -> ndarray:
    """The image at another width and height."""
    return deliver(geometry.resize(src, size=as_size((w, h)), interp=interp), out)


@_on_either_face
def resize_short(src: ndarray, size: int, interp: int = 2) -> ndarray:
    """The image in proportion, with its shorter side at `size`."""
    return geometry.resize(src, size=as_attribute(size), keep_ratio=True, interp=interp)


@_on_either_face
def fixed_crop(
    src: ndarray, x0: int, y0: int, w: int, h: int, size: Any = None, interp: int = 2
) -> ndarray:
    """The box with its top left at (`x0`, `y0`), resized if a `size` is given."""
    box = as_attribute((x0, y0, w, h))
    return geometry.cut(src, box, as_size((w, h) if size is None else size), interp)


def center_crop(src: ndarray, size: Any, interp: int = 2) -> tuple[ndarray, Box]:
    """The middle of the image. If that is too small, a box of the same proportions is enlarged."""
    box = geometry.centred_box(geometry.size_of(src), as_size(size))
    return fixed_crop(src, *box, size, interp), box


def random_crop(src: ndarray, size: Any, interp: int = 2) -> tuple[ndarray, Box]:
    """As `center_crop`, anywhere in the image."""
    drawn = geometry.placed_box(random_key(), image=geometry.size_of(src), size=as_size(size))
    box: Box = tuple(drawn.tolist())
    return fixed_crop(src, *box, size, interp), box


def crop_ranges(area: Any, ratio: Any) -> dict[str, tuple[float, ...]]:
    """The attributes of a crop of random size. A single `area` is the least."""
    bounds = {"area": (*as_tuple(area), 1)[:2], "ratio": as_tuple(ratio, 2)}
    return {name: tuple(map(float, pair)) for name, pair in bounds.items()}


def random_size_crop(
    src: ndarray, size: Any, area: Any, ratio: Any, interp: int = 2
) -> tuple[ndarray, Box]:
    """A box with a random share in `area` of the image and width / height in `ratio`, resized."""
    drawn = geometry.sized_box(
        random_key(), image=geometry.size_of(src), size=as_size(size), **crop_ranges(area, ratio)
    )
    box: Box = tuple(drawn.tolist())
    return fixed_crop(src, *box, size, interp), box


@_on_either_face
def color_normalize(src: ndarray, mean: Any, std: Any = None) -> ndarray:
    """(src - mean) / std, as floats. Either may be None, a number or one for each channel."""
    result = src.astype(src.dtype if src.dtype.kind == "f" else "float32")
    if mean is not None:
        result = result - from_argument(mean, result.dtype)
    return result if std is None else result / from_argument(std, result.dtype)


@_on_either_face
def copyMakeBorder(
    src: ndarray,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Any = (),
    out: ndarray | None = None,
) -> ndarray:
    """The image with a border, whose `type` is OpenCV's.

    0 fills it with `value`, or channel by channel with `values` and then zeros. Left of `abc`,
    1 puts `aa`, 2 `ba`, 3 `bc` and 4 `cb`.
    """
    check_choice("type", type, *range(len(_BORDERS) + 1))
    margins, (width, height) = as_attribute((top, bot, left, right)), geometry.size_of(src)
    if type == 0:
        given, channels = tuple(map(float, as_tuple(values))), src.shape[-1]
        colour = (given + (0,) * channels)[:channels] if given else float(value)
        return deliver(geometry.frame(src, margins=margins, value=colour), out)
    expect_at_least("the margins", margins, 0)
    mode: Any = _BORDERS[type - 1]
    rows = onp.pad(onp.arange(int(height)), margins[:2], mode)
    columns = onp.pad(onp.arange(int(width)), margins[2:], mode)
    return deliver(src[..., rows[:, None], columns, :], out)


def check_zoom(zoom_in: bool, zoom_out: bool) -> None:
    """Raise if a rotation is asked to zoom both in and out."""
    if zoom_in and zoom_out:
        raise ArgumentError("zoom_in and zoom_out exclude each other")


@_on_either_face
def imrotate(
    src: ndarray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
) -> ndarray:
    """A float image of shape (channels, height, width), turned anticlockwise about its centre.

    A batch takes one angle or one for each image. What comes from outside is 0; `zoom_in` enlarges
    until nothing does, and `zoom_out` shrinks until the whole image shows.
    """
    check_zoom(zoom_in, zoom_out)
    angles = onp.radians(onp.asarray(rotation_degrees, float)).reshape(-1, 1, 1)
    batch = src[None] if src.ndim == 3 else src
    if batch.ndim != 4 or len(angles) not in (1, len(batch)):
        raise ShapeError(
            f"got {len(angles)} angles for shape {src.shape}; expected (channels, height, width) "
            "or a batch of those, and one angle or one for each image"
        )
    expect_float("the image to rotate (as after ToTensor)", src.type)
    height, width = map(int, src.shape[-2:])
    cos, sin = onp.cos(angles), onp.sin(angles)
    overhang = abs(cos) + abs(sin) * max(height / width, width / height)
    scale = overhang if zoom_out else 1 / overhang if zoom_in else 1
    down, across = onp.ogrid[:height, :width]
    y, x = scale * (down - (height - 1) / 2), scale * (across - (width - 1) / 2)
    rows, columns = x * sin + y * cos + (height - 1) / 2, x * cos - y * sin + (width - 1) / 2

    which, result = onp.arange(len(batch)).reshape(-1, 1, 1), scalar_like(0, src)
    for row, row_share in _neighbours(rows, height):
        for column, column_share in _neighbours(columns, width):
            share = from_argument((row_share * column_share)[..., None], src.dtype)
            result = result + batch[which, :, row, column] * share
    return result.transpose(0, 3, 1, 2).reshape(src.shape)


def _neighbours(places: Any, size: int) -> list[tuple[Any, Any]]:
    """The pixel before each place and the one after, with shares that are 0 outside the image."""
    before = onp.floor(places).astype(int)
    return [
        (pixel.clip(0, size - 1), (1 - abs(places - pixel)) * ((pixel >= 0) & (pixel < size)))
        for pixel in (before, before + 1)
    ]


def random_rotate(
    src: ndarray, angle_limits: Any, zoom_in: bool = False, zoom_out: bool = False
) -> ndarray:
    """`imrotate` by an angle between two limits, drawn for each image."""
    low, high = angle_limits
    shares = random.generator(random_key().asnumpy()).random(src.shape[:-3])
    return imrotate(src, low + (high - low) * shares, zoom_in, zoom_out)

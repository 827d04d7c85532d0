"""Resizing, cropping, padding and flipping. One random choice serves a whole batch.

Sizes are (width, height), as in MXNet, and boxes are (left, top, width, height).
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as onp

from minigluon.core import random
from minigluon.core.array import ndarray
from minigluon.core.errors import ArgumentError, check_choice
from minigluon.core.op import REQUIRED, Op, Rule
from minigluon.core.sizes import deferred, is_static, min_size
from minigluon.core.state import state
from minigluon.core.types import INT64, ArrayType, Data, Shape, as_tuple
from minigluon.ops.checks import expect_at_least
from minigluon.ops.creation import full
from minigluon.ops.elementwise import select
from minigluon.ops.image.filters import AUTO, LANCZOS, LINEAR, RANDOM, resample
from minigluon.ops.image.pixels import expect_image, image_constants
from minigluon.ops.indexing import scatter
from minigluon.ops.random import random_integers, random_key, standard_uniform
from minigluon.ops.shape import flip

Box: TypeAlias = tuple[int, int, int, int]
Range: TypeAlias = tuple[float, float]


def size_of(x: ndarray) -> Shape:
    expect_image(x.type)
    return x.shape[-2], x.shape[-3]


def cut(x: ndarray, box: ndarray | Box, size: Shape, interp: int) -> ndarray:
    """The part of `x` in `box`, brought to `size`."""
    check_choice("the interpolation", interp, *range(LANCZOS + 1), AUTO, RANDOM)
    where = box if isinstance(box, ndarray) else image_constants(values=box, dtype="int64")
    result: ndarray = resample(
        x, where._beside(x), size=size[::-1], interp=0 if interp == RANDOM else interp
    )
    if interp == RANDOM:  # a graph has to compute them all
        choice = random_integers(random_key(), high=LANCZOS + 1, shape=())
        for method in range(1, LANCZOS + 1):
            result = select(choice == method, cut(x, where, size, method), result)
    return result


def _resize(x: ndarray, size: Any, keep_ratio: bool, interp: int) -> ndarray:
    old, new = size_of(x), as_tuple(size)
    if len(new) == 1:
        new = tuple(side * new[0] // min_size(*old) for side in old) if keep_ratio else new * 2
    return cut(x, (0, 0, old[0], old[1]), new, interp)


# With `keep_ratio`, a single size is that of the shorter side.
resize = Op(
    "image_resize",
    attrs={"size": REQUIRED, "keep_ratio": False, "interp": LINEAR},
    formula=_resize,
    mxnet="_image_resize",
)

crop = Op(
    "image_crop",
    attrs=dict.fromkeys(("x", "y", "width", "height"), REQUIRED),
    formula=lambda image, x, y, width, height: cut(
        image, (x, y, width, height), (width, height), LINEAR
    ),
    mxnet="_image_crop",
)


def scale_down(src_size: Shape, size: Shape) -> Shape:
    """`size`, shrunk in proportion if it does not fit in `src_size`. Both are (width, height)."""
    expect_at_least("the size", tuple(size), 1)
    (most_wide, most_high), (width, height) = src_size, size
    if not is_static(most_wide, most_high):
        return tuple(deferred(_scaled_side, axis, *src_size, *size) for axis in (0, 1))
    if width <= most_wide and height <= most_high:
        return width, height
    if width * most_high > height * most_wide:
        return most_wide, max(1, height * most_wide // width)
    return max(1, width * most_high // height), most_high


def _scaled_side(axis: int, *sizes: int) -> int:
    return scale_down(sizes[:2], sizes[2:])[axis]


def centred_box(image: Shape, size: Shape) -> Box:
    width, height = scale_down(image, size)
    return (image[0] - width) // 2, (image[1] - height) // 2, width, height


def _placed_box(key: Data, image: Shape, size: Shape, ranges: tuple[Range, Range]) -> Box:
    size, rng = scale_down(image, size), random.generator(key)
    left, top = (
        int(rng.integers(int(low * (whole - part)), int(high * (whole - part)), endpoint=True))
        for whole, part, (low, high) in zip(image, size, ranges, strict=True)
    )
    return left, top, size[0], size[1]


def _sized_box(key: Data, image: Shape, size: Shape, area: Range, ratio: Range, trials: int) -> Box:
    for name, (low, high) in (("area", area), ("ratio", ratio)):
        if not 0 <= low <= high or (name == "ratio" and not low):
            raise ArgumentError(f"the {name} is {(low, high)}; expected positive (least, most)")
    rng = random.generator(key)
    for _ in range(trials):
        pixels = rng.uniform(*area) * math.prod(image)
        aspect = math.exp(rng.uniform(math.log(ratio[0]), math.log(ratio[1])))
        width, height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < width <= image[0] and 0 < height <= image[1]:
            left, top = rng.integers((image[0] - width + 1, image[1] - height + 1)).tolist()
            return left, top, width, height
    return centred_box(image, size)


def _random_box(name: str, compute: Rule, **attrs: Any) -> Op:
    return Op(
        name,
        attrs={"image": REQUIRED, "size": REQUIRED, **attrs},
        infer=lambda key, **_: ArrayType((4,), INT64),
        compute=lambda key, **attrs: onp.array(compute(key, **attrs)),
    )


# A box of `size`. `ranges` bound its left and top, as shares of the room that it has.
placed_box = _random_box("image_placed_box", _placed_box, ranges=((0, 1), (0, 1)))

# A box with a share in `area` of the image's, and a width / height in `ratio`. If `trials` of them
# do not fit, it is the one of `size` at the centre.
sized_box = _random_box("image_sized_box", _sized_box, area=REQUIRED, ratio=REQUIRED, trials=10)


def _random_crop(
    x: ndarray, width: int, height: int, xrange: Range, yrange: Range, interp: int
) -> ndarray:
    image, size = size_of(x), (width, height)
    if xrange == yrange == (0.5, 0.5):  # how MXNet writes CenterCrop
        return cut(x, centred_box(image, size), size, interp)
    box = placed_box(random_key(), image=image, size=size, ranges=(xrange, yrange))
    return cut(x, box, size, interp)


def _random_resized_crop(
    x: ndarray, width: int, height: int, area: Range, ratio: Range, max_trial: int, interp: int
) -> ndarray:
    size = width, height
    box = sized_box(
        random_key(), image=size_of(x), size=size, area=area, ratio=ratio, trials=max_trial
    )
    return cut(x, box, size, interp)


_CROP = {"width": REQUIRED, "height": REQUIRED, "interp": LINEAR}

random_crop = Op(
    "image_random_crop",
    attrs={**_CROP, "xrange": (0, 1), "yrange": (0, 1)},
    formula=_random_crop,
    mxnet="_image_random_crop",
)

random_resized_crop = Op(
    "image_random_resized_crop",
    attrs={**_CROP, "area": (0.08, 1.0), "ratio": (3 / 4, 4 / 3), "max_trial": 10},
    formula=_random_resized_crop,
    mxnet="_image_random_resized_crop",
)


def _frame(x: ndarray, margins: Shape, value: Any) -> ndarray:
    expect_at_least("the margins", margins, 0)
    (width, height), (top, bottom, left, right) = size_of(x), margins
    shape = (*x.shape[:-3], top + height + bottom, left + width + right, x.shape[-1])
    inner = (top, top + height, None), (left, left + width, None)
    subscript = (*[(None, None, None)] * (x.ndim - 3), *inner)
    colour = image_constants(values=as_tuple(value), dtype=x.dtype.name)
    canvas = full(shape=shape, value=0, dtype=x.dtype.name) + colour
    return scatter(canvas, x, subscript=subscript)


# Adds `margins` (top, bottom, left, right) of one value, or of one for each channel.
frame = Op("image_frame", attrs={"margins": REQUIRED, "value": 0}, formula=_frame)


def by_chance(p: float) -> ndarray:
    """True with probability `p`."""
    return standard_uniform(random_key(), shape=()) < p


def _random_flip(name: str, axis: int) -> Op:
    def formula(x: ndarray, p: float) -> ndarray:
        expect_image(x.type)
        if state.trace is None:
            return flip(x, axis=axis) if by_chance(p) else x.copy()
        return select(by_chance(p), flip(x, axis=axis), x)

    return Op(name, attrs={"p": 0.5}, formula=formula, mxnet=f"_{name}")


random_flip_left_right = _random_flip("image_random_flip_left_right", -2)
random_flip_top_bottom = _random_flip("image_random_flip_top_bottom", -3)

"""Operators on an image of (height, width, channels), or on a batch with one random choice.

Sizes and `interp` are as in `mx.image`. Integer images are rounded, and stay in their range.
"""

from __future__ import annotations

from typing import Any

from minigluon.core.array import as_attribute, call, ndarray
from minigluon.core.types import as_tuple
from minigluon.ops import classic  # noqa: F401 (registers the colour operators)

# fmt: off
__all__ = [
    "adjust_lighting", "crop", "flip_left_right", "flip_top_bottom", "normalize",
    "random_brightness", "random_color_jitter", "random_contrast", "random_crop",
    "random_flip_left_right", "random_flip_top_bottom", "random_hue", "random_lighting",
    "random_resized_crop", "random_saturation", "resize", "to_tensor",
]
# fmt: on


def _floats(values: Any) -> tuple[float, ...]:
    return tuple(map(float, as_tuple(values)))


def to_tensor(data: ndarray) -> ndarray:
    """Channels moved before height and width, and the values as float32 / 255."""
    return call("image_to_tensor", data)


def normalize(data: ndarray, mean: Any = 0.0, std: Any = 1.0) -> ndarray:
    """(x - mean) / std for each channel, after `to_tensor`."""
    return call("image_normalize", data, mean=_floats(mean), std=_floats(std))


def resize(data: ndarray, size: Any, keep_ratio: bool = False, interp: int = 1) -> ndarray:
    """The image at `size`. With `keep_ratio`, a single number is the shorter side."""
    return call("image_resize", data, size=as_attribute(size), keep_ratio=keep_ratio, interp=interp)


def crop(data: ndarray, x: int, y: int, width: int, height: int) -> ndarray:
    """The `width` × `height` pixels whose top left corner is (x, y)."""
    x, y, width, height = as_attribute((x, y, width, height))
    return call("image_crop", data, x=x, y=y, width=width, height=height)


def random_crop(
    data: ndarray,
    xrange: Any = (0, 1),
    yrange: Any = (0, 1),
    width: int = 0,
    height: int = 0,
    interp: int = 1,
) -> ndarray:
    """A box at a random place, which the ranges bound as shares of the room that the box has."""
    ranges = {"xrange": _floats(xrange), "yrange": _floats(yrange)}
    width, height = as_attribute((width, height))
    return call("image_random_crop", data, width=width, height=height, interp=interp, **ranges)


def random_resized_crop(
    data: ndarray,
    width: int,
    height: int,
    area: Any = (0.08, 1.0),
    ratio: Any = (3 / 4, 4 / 3),
    interp: int = 1,
    max_trial: int = 10,
) -> ndarray:
    """A box with a random share in `area` of the image and width / height in `ratio`, resized."""
    attrs = {"area": _floats(area), "ratio": _floats(ratio), "max_trial": max_trial}
    width, height = as_attribute((width, height))
    return call(
        "image_random_resized_crop", data, width=width, height=height, interp=interp, **attrs
    )


def flip_left_right(data: ndarray) -> ndarray:
    """The columns reversed."""
    return call("classic_image_flip_left_right", data)


def flip_top_bottom(data: ndarray) -> ndarray:
    """The rows reversed."""
    return call("classic_image_flip_top_bottom", data)


def random_flip_left_right(data: ndarray, p: float = 0.5) -> ndarray:
    """`flip_left_right` with the probability `p`."""
    return call("image_random_flip_left_right", data, p=p)


def random_flip_top_bottom(data: ndarray, p: float = 0.5) -> ndarray:
    """`flip_top_bottom` with the probability `p`."""
    return call("image_random_flip_top_bottom", data, p=p)


def _by_a_factor(quality: str, data: ndarray, low: float, high: float) -> ndarray:
    return call(f"classic_image_random_{quality}", data, min_factor=low, max_factor=high)


def random_brightness(data: ndarray, min_factor: float, max_factor: float) -> ndarray:
    """The values times a random factor."""
    return _by_a_factor("brightness", data, min_factor, max_factor)


def random_contrast(data: ndarray, min_factor: float, max_factor: float) -> ndarray:
    """The distance from the mean gray times a random factor."""
    return _by_a_factor("contrast", data, min_factor, max_factor)


def random_saturation(data: ndarray, min_factor: float, max_factor: float) -> ndarray:
    """Each pixel's distance from its gray times a random factor."""
    return _by_a_factor("saturation", data, min_factor, max_factor)


def random_hue(data: ndarray, min_factor: float, max_factor: float) -> ndarray:
    """The colours moved by a random number of turns of their circle."""
    return _by_a_factor("hue", data, min_factor, max_factor)


def random_color_jitter(
    data: ndarray, brightness: float, contrast: float, saturation: float, hue: float
) -> ndarray:
    """The four random changes of colour, each by up to the given amount, in a random order."""
    limits = {"brightness": brightness, "contrast": contrast, "saturation": saturation, "hue": hue}
    return call("classic_image_random_color_jitter", data, **limits)


def adjust_lighting(data: ndarray, alpha: Any) -> ndarray:
    """Plus ImageNet's three principal colours, times `alpha`."""
    return call("classic_image_adjust_lighting", data, alpha=_floats(alpha))


def random_lighting(data: ndarray, alpha_std: float = 0.05) -> ndarray:
    """`adjust_lighting` with normally distributed `alpha`."""
    return call("classic_image_random_lighting", data, alpha_std=alpha_std)

"""The classic operators that change an image's colours."""

from __future__ import annotations

from typing import Any

from minigluon.core.array import call, ndarray
from minigluon.core.errors import ArgumentError
from minigluon.core.op import REQUIRED
from minigluon.core.types import FLOAT32, as_tuple
from minigluon.ops.classic.define import classic
from minigluon.ops.image import color
from minigluon.ops.image.pixels import expect_image, image_constants
from minigluon.ops.random import random_key, standard_uniform


def _by_a_random_factor(quality: str) -> None:
    def formula(x: ndarray, min_factor: float, max_factor: float) -> ndarray:
        factor = standard_uniform(random_key(), shape=()) * (max_factor - min_factor) + min_factor
        return color.adjust(x, factor - 1, quality=quality)

    classic(f"_image_random_{quality}", formula, min_factor=REQUIRED, max_factor=REQUIRED)


def _adjust_lighting(x: ndarray, alpha: Any) -> ndarray:
    if len(as_tuple(alpha)) != len(color.EIGENVALUES):
        raise ArgumentError(f"alpha is {alpha}; expected a number for each of three components")
    shift = tuple(((color.EIGENVALUES * alpha) @ color.COMPONENTS).tolist())
    if expect_image(x.type, 3).dtype.kind == "f":
        return x + image_constants(values=shift, dtype=x.dtype.name)
    moved = x + image_constants(values=shift, dtype=FLOAT32.name)
    return call("rint", moved).clip(0, 255).astype(x.dtype)


for _quality in color.jitter.attrs:
    _by_a_random_factor(_quality)
classic(
    "_image_random_color_jitter",
    lambda x, **limits: color.jitter(random_key(), x, **limits),
    **dict.fromkeys(color.jitter.attrs, REQUIRED),
)
classic(
    "_image_random_lighting",
    lambda x, alpha_std: color.lighting(random_key(), x, std=alpha_std),
    alpha_std=0.05,
)
classic("_image_adjust_lighting", _adjust_lighting, alpha=REQUIRED)
